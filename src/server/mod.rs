//! A proxy's life: listening, reloading on SIGHUP, and draining on SIGTERM.

mod admin;
mod listener;
mod reload;
mod safe;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::app::App;
use crate::config::Config;
use crate::telemetry::Traces;
use crate::{broker, proxy};
use listener::Listener;

pub struct Server {
    app: Arc<App>,
    pub address: SocketAddr,
    accepting: JoinHandle<()>,
    safe_changed: Arc<Notify>,
    hangup: Signal,
    stop: [Signal; 2],
}

impl Server {
    pub async fn start(config: Config) -> anyhow::Result<Self> {
        let hangup = signal(SignalKind::hangup())?;
        let stop = [
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        ];
        listener::raise_file_limit();
        let traces = config
            .telemetry
            .otlp
            .as_ref()
            .map(|collector| Traces::start(collector.expose()))
            .transpose()?;
        let mut app = App {
            traces,
            ..App::new(config)?
        };
        let setup = app.setup.load_full();
        let config = &setup.config;
        reload::inspect(&setup, None).await?;

        let clients = Listener::bind("listen", config.listen)?;
        let admin = Listener::bind("admin.listen", config.admin_listen)?;
        let broker = config
            .broker
            .as_ref()
            .map(|broker| Listener::bind("broker.listen", broker.listen))
            .transpose()?;
        let address = clients.address;
        app.broker_address = broker.as_ref().map(|broker| broker.address);
        let app = Arc::new(app);
        tracing::info!(
            listen = %address,
            admin = %admin.address,
            broker = app.broker_address.map(|address| address.to_string()),
            gateway = setup.gateway.authority,
            "listening"
        );

        // These two serve on through a drain: probes must see it, and runs in flight use the broker.
        tokio::spawn(admin.serve(app.clone(), admin::handle));
        if let Some(broker) = broker {
            tokio::spawn(broker.serve(app.clone(), broker::handle));
        }
        let safe_changed = Arc::new(Notify::new());
        tokio::spawn(safe::keep_fresh(app.clone(), safe_changed.clone()));
        let shared = app.clone();
        let accepting = tokio::spawn(async move {
            clients
                .accept_until(shared.draining.cancelled(), |tcp, peer| {
                    proxy::accept(&shared, tcp, peer.ip())
                })
                .await;
        });
        Ok(Self {
            app,
            address,
            accepting,
            safe_changed,
            hangup,
            stop,
        })
    }

    /// Serves until SIGTERM or SIGINT, then drains. A second such signal ends the drain.
    pub async fn run(mut self, config_path: &Path) {
        loop {
            tokio::select! {
                _ = self.hangup.recv() => reload::reload(&self.app, config_path, &self.safe_changed).await,
                () = either(&mut self.stop) => break,
            }
        }
        let app = &self.app;
        tracing::info!(connections = app.connections.len(), "draining");
        app.draining.cancel();
        self.accepting.await.ok();
        app.connections.close();
        tokio::select! {
            _ = timeout(app.setup.load().config.limits.drain, app.connections.wait()) => {}
            () = either(&mut self.stop) => {}
        }
        if !app.connections.is_empty() {
            tracing::warn!(
                connections = app.connections.len(),
                "the drain is over; closing what is still open"
            );
            app.out_of_time.cancel();
            timeout(Duration::from_secs(1), app.connections.wait())
                .await
                .ok();
        }
        if let Some(traces) = &app.traces {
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
