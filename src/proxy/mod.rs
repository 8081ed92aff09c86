//! The proxy's edges: a client's connection, the gateway's, and the HTTP and WebSocket relays between.

mod body;
mod budget;
mod connection;
mod credentials;
mod default_agent;
mod exchange;
mod gateway;
mod headers;
mod http;
mod pipeline;
mod relay;
mod response;
mod upgrade;
mod upload;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsStream};
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::config::Config;
use crate::enrich::Enricher;
use crate::telemetry::Telemetry;
use crate::tls;
pub use body::{Body, full};
use budget::Budget;
use credentials::Credentials;
pub use gateway::Gateway;

/// Boxed, so that a plain socket does not pay for the size of a TLS session.
pub type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// A connection that has been quiet for less than this may be about to start a turn.
const IDLE_AFTER: Duration = Duration::from_secs(5);

/// How many HTTP turns from callers not yet admitted may be in the pipeline at once.
const STRANGERS_TURNS: usize = 8;

pub struct Proxy {
    /// Each request keeps the one that it started with.
    setup: ArcSwap<ProxySetup>,
    budget: Arc<Budget>,
    credentials: Credentials,
    strangers_turns: Semaphore,
    accepted: AtomicU64,
    telemetry: Arc<Telemetry>,
    shutdown: Shutdown,
}

/// One accepted connection.
#[derive(Clone, Copy)]
struct Client {
    /// The number by which the log knows it.
    connection: u64,
    address: IpAddr,
    /// It is past `limits.connections`, and will only be told so.
    is_one_too_many: bool,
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
            gateway: Gateway::new(&config.gateway)?.with_stall_timeout(config.limits.stall),
            config,
            enricher,
        })
    }
}

impl Proxy {
    pub fn new(setup: ProxySetup, telemetry: Arc<Telemetry>, shutdown: Shutdown) -> Self {
        let gauge = telemetry.metrics.buffered_bytes.clone();
        Self {
            budget: Arc::new(Budget::new(setup.config.limits.buffered_bytes, gauge)),
            setup: ArcSwap::from_pointee(setup),
            credentials: Credentials::default(),
            strangers_turns: Semaphore::new(STRANGERS_TURNS),
            accepted: AtomicU64::new(0),
            telemetry,
            shutdown,
        }
    }

    pub fn reload(&self, setup: ProxySetup) {
        self.budget.set_limit(setup.config.limits.buffered_bytes);
        self.setup.store(Arc::new(setup));
    }

    pub fn accept(self: &Arc<Self>, tcp: TcpStream, address: IpAddr) {
        let connections = &self.shutdown.connections;
        let client = Client {
            connection: self.accepted.fetch_add(1, Ordering::Relaxed) + 1,
            address,
            is_one_too_many: connections.len() >= self.setup.load().config.limits.connections,
        };
        let serving = connection::serve(self.clone(), tcp, client);
        if client.is_one_too_many {
            // Long enough to say why, and no longer.
            tokio::spawn(timeout(Duration::from_secs(1), serving));
        } else {
            connections.spawn(serving);
        }
    }
}
