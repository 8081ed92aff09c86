//! The proxy's edges: a client's connection, the gateway's, and the HTTP and WebSocket relays between.

mod body;
mod gateway;
mod headers;
mod http;
mod pipeline;
mod relay;
mod upgrade;

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_rustls::{TlsAcceptor, TlsStream};
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::config::Config;
use crate::enrich::Enricher;
use crate::protocol::refusal::Refusal;
use crate::telemetry::Telemetry;
use crate::tls;
pub use body::{Body, full};
pub use gateway::Gateway;

/// Boxed, so that a plain socket does not pay for the size of a TLS session.
pub type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// A connection that has been quiet for less than this may be about to start a turn.
const IDLE_AFTER: Duration = Duration::from_secs(5);

pub struct Proxy {
    /// Each request keeps the one that it started with.
    setup: ArcSwap<ProxySetup>,
    telemetry: Arc<Telemetry>,
    shutdown: Shutdown,
}

/// What a reload replaces.
pub struct ProxySetup {
    config: Arc<Config>,
    enricher: Arc<Enricher>,
    tls: Option<TlsAcceptor>,
    gateway: Gateway,
}

#[derive(Clone, Default)]
pub struct Shutdown {
    /// Clients' connections, which a drain waits for.
    pub connections: TaskTracker,
    pub draining: CancellationToken,
    /// Cancelled when the drain's deadline has passed.
    pub out_of_time: CancellationToken,
}

impl ProxySetup {
    pub fn new(config: Arc<Config>, enricher: Arc<Enricher>) -> anyhow::Result<Self> {
        let tls = config.tls.as_ref().map(tls::server).transpose()?;
        Ok(Self {
            tls: tls.map(|server| Arc::new(server).into()),
            gateway: Gateway::new(&config.gateway)?,
            config,
            enricher,
        })
    }
}

impl Proxy {
    pub fn new(setup: ProxySetup, telemetry: Arc<Telemetry>, shutdown: Shutdown) -> Self {
        Self {
            setup: ArcSwap::from_pointee(setup),
            telemetry,
            shutdown,
        }
    }

    pub fn reload(&self, setup: ProxySetup) {
        self.setup.store(Arc::new(setup));
    }

    pub fn accept(self: &Arc<Self>, tcp: TcpStream, peer: IpAddr) {
        let connections = &self.shutdown.connections;
        if connections.len() < self.setup.load().config.limits.connections {
            connections.spawn(serve(self.clone(), tcp, peer, true));
        } else {
            // Long enough to say why, and no longer.
            tokio::spawn(timeout(
                Duration::from_secs(1),
                serve(self.clone(), tcp, peer, false),
            ));
        }
    }
}

/// Errors here are clients that left or never spoke HTTP, such as a bare TCP probe, and are not logged.
async fn serve(proxy: Arc<Proxy>, tcp: TcpStream, peer: IpAddr, has_room: bool) {
    let accepted = Instant::now();
    let (tls, handshake) = {
        let setup = proxy.setup.load();
        // The kernel ends a connection whose peer takes nothing, so no write needs a timer.
        #[cfg(target_os = "linux")]
        rustix::net::sockopt::set_tcp_user_timeout(
            &tcp,
            setup.config.limits.stall.as_millis().min(i32::MAX as u128) as u32,
        )
        .ok();
        (setup.tls.clone(), setup.config.limits.handshake)
    };
    tcp.set_nodelay(true).ok();
    let stream = match tls {
        None => Stream::Left(tcp),
        Some(acceptor) => match Box::pin(timeout(handshake, acceptor.accept(tcp))).await {
            Ok(Ok(stream)) => Stream::Right(Box::new(stream.into())),
            Ok(Err(error)) => return tracing::debug!(%error, "a client's TLS handshake failed"),
            Err(_) => return,
        },
    };
    let service = service_fn(|request| {
        let proxy = proxy.clone();
        Box::pin(async move {
            let handled = if has_room {
                http::handle(&proxy, peer, request).await
            } else {
                Err(Refusal::Busy)
            };
            Ok::<_, Infallible>(handled.unwrap_or_else(|refusal| http::refuse(&proxy, &refusal)))
        })
    });
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(handshake)
        .preserve_header_case(true)
        .auto_date_header(false);
    let mut connection = pin!(
        builder
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades()
    );
    let drained = async {
        proxy.shutdown.draining.cancelled().await;
        sleep_until(accepted + IDLE_AFTER).await;
    };
    tokio::select! {
        _ = &mut connection => return,
        () = drained => connection.as_mut().graceful_shutdown(),
    }
    proxy
        .shutdown
        .out_of_time
        .run_until_cancelled(connection)
        .await;
}
