//! A proxy's life: building its parts, listening, reloading on SIGHUP, and draining on SIGTERM.

mod listener;
mod reload;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use listener::Listener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::admin::{self, Readiness};
use crate::broker::{self, Broker};
use crate::config::{BrokerSettings, Config, PluginSettings, SafeSettings};
use crate::enrich::Enricher;
use crate::plugin::{self, PluginApi};
use crate::proxy::{self, Proxy, Shutdown};
use crate::state::{LiveState, State};
use crate::telemetry::{Telemetry, Traces};

pub struct Server {
    pub address: SocketAddr,
    parts: Reloadable,
    shutdown: Shutdown,
    accepting: JoinHandle<()>,
    hangup: Signal,
    stop: [Signal; 2],
}

/// What a reload gives new settings to.
struct Reloadable {
    state: LiveState,
    proxy: Arc<Proxy>,
    safe: watch::Sender<Option<SafeSettings>>,
    telemetry: Arc<Telemetry>,
}

impl Server {
    /// With `replaces`, it shares the ports of a running proxy until that one is stopped.
    pub async fn start(config: Config, replaces: bool) -> anyhow::Result<Self> {
        let hangup = signal(SignalKind::hangup())?;
        let stop = [
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        ];
        listener::raise_file_limit();
        let config = Arc::new(config);
        let collector = config.telemetry.otlp.as_ref();
        let traces = Traces::start(collector.map(|url| url.expose()))?;
        let telemetry = Arc::new(Telemetry::new(traces));
        let mut enricher = Enricher::new(config.clone(), telemetry.clone())?;
        reload::inspect(&config, &enricher, None).await?;

        let bind = |setting, address| Listener::bind(setting, address, replaces);
        let bind_broker = |broker: &BrokerSettings| bind("broker.listen", broker.listen);
        let broker_listener = config.broker.as_ref().map(bind_broker).transpose()?;
        let broker_address = broker_listener.as_ref().map(|listener| listener.address);
        enricher.broker_address = broker_address;
        let safe_owners = enricher.memory.safe_owners.clone();
        let state = State::new(config.clone(), enricher)?.into_live();
        let shutdown = Shutdown::default();
        let proxy = Proxy::new(state.clone(), telemetry.clone(), shutdown.clone());
        let proxy = Arc::new(proxy);
        let broker = Arc::new(Broker::new(state.clone(), telemetry.clone()));
        let plugin = Arc::new(PluginApi {
            state: state.clone(),
            broker: broker.clone(),
            telemetry: telemetry.clone(),
            link_limits: Default::default(),
        });

        let bind_plugin = |plugin: &PluginSettings| bind("plugin.listen", plugin.listen);
        let plugin_listener = config.plugin.as_ref().map(bind_plugin).transpose()?;
        let clients = bind("listen", config.listen)?;
        let admin_listener = bind("admin.listen", config.admin_listen)?;
        let address = clients.address;
        tracing::info!(
            listen = %address,
            admin = %admin_listener.address,
            broker = broker_address.map(|address| address.to_string()),
            plugin = plugin_listener.as_ref().map(|listener| listener.address.to_string()),
            gateway = format!("{}:{}", config.gateway.host, config.gateway.port),
            "listening"
        );

        // These serve on through a drain: probes must see it, and runs in flight use the others.
        let header_timeout = config.limits.handshake;
        let readiness = Readiness {
            started: safe_owners.first_read.clone(),
            draining: shutdown.draining.clone(),
        };
        let admin_routes = admin::router(telemetry.clone(), readiness);
        tokio::spawn(admin_listener.serve(admin_routes, header_timeout));
        if let Some(listener) = broker_listener {
            tokio::spawn(listener.serve(broker::router(broker.clone()), header_timeout));
        }
        if let Some(listener) = plugin_listener {
            tokio::spawn(listener.serve(plugin::router(plugin.clone()), header_timeout));
        }
        let (safe, safe_settings) = watch::channel(config.safe.clone());
        tokio::spawn(safe_owners.keep_fresh(safe_settings, telemetry.clone()));
        let drain_begins = shutdown.draining.clone().cancelled_owned();
        let serving = proxy.clone();
        let accept = move |tcp, peer: SocketAddr| proxy::accept(&serving, tcp, peer.ip());
        let accepting = tokio::spawn(clients.accept_until(drain_begins, accept));

        let parts = Reloadable {
            state,
            proxy,
            safe,
            telemetry,
        };
        Ok(Self {
            address,
            parts,
            shutdown,
            accepting,
            hangup,
            stop,
        })
    }

    /// Serves until SIGTERM or SIGINT, then drains. A second such signal ends the drain.
    pub async fn run(mut self, config_path: &Path) {
        loop {
            tokio::select! {
                _ = self.hangup.recv() => self.parts.reload(config_path).await,
                () = either(&mut self.stop) => break,
            }
        }
        let connections = &self.shutdown.connections;
        tracing::info!(connections = connections.len(), "draining");
        self.shutdown.draining.cancel();
        self.accepting.await.ok();
        connections.close();
        tokio::select! {
            _ = timeout(self.parts.state.load().config.limits.drain, connections.wait()) => {}
            () = either(&mut self.stop) => {}
        }
        if !connections.is_empty() {
            tracing::warn!(
                connections = connections.len(),
                "the drain is over; closing what is still open"
            );
            self.shutdown.out_of_time.cancel();
            timeout(Duration::from_secs(1), connections.wait())
                .await
                .ok();
        }
        if let Some(traces) = &self.parts.telemetry.traces {
            traces.flush().await;
        }
        tracing::info!("stopped");
    }
}

async fn either([one, other]: &mut [Signal; 2]) {
    tokio::select! {
        _ = one.recv() => {}
        _ = other.recv() => {}
    }
}
