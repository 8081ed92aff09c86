//! What a running proxy shares between its connections.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::broker;
use crate::config::Config;
use crate::context::tier::Wallet;
use crate::pipeline::Memory;
use crate::proxy::Gateway;
use crate::sources::accounts::Accounts;
use crate::sources::database::Database;
use crate::sources::segments::Segments;
use crate::telemetry::{Metrics, Traces};
use crate::tls;

pub struct App {
    /// Replaced whole by a reload. Each request keeps the one that it started with.
    pub setup: ArcSwap<Setup>,
    pub safe_owners: ArcSwap<HashSet<Wallet>>,
    pub memory: Memory,
    /// Where the broker really listens, which `broker.listen` does not say if its port is 0.
    pub broker_address: Option<SocketAddr>,
    pub metrics: Metrics,
    pub traces: Option<Traces>,
    /// Clients' connections, which a drain waits for.
    pub connections: TaskTracker,
    pub draining: CancellationToken,
    /// Cancelled when the drain's deadline has passed.
    pub out_of_time: CancellationToken,
}

impl App {
    pub fn new(config: Config) -> anyhow::Result<Self> {
        Ok(Self {
            setup: ArcSwap::from_pointee(Setup::new(config, None)?),
            safe_owners: ArcSwap::default(),
            memory: Memory::default(),
            broker_address: None,
            metrics: Metrics::new(),
            traces: None,
            connections: TaskTracker::new(),
            draining: CancellationToken::new(),
            out_of_time: CancellationToken::new(),
        })
    }
}

/// A configuration and everything built from it.
pub struct Setup {
    pub config: Config,
    pub tls: Option<TlsAcceptor>,
    pub gateway: Gateway,
    pub accounts: Accounts,
    pub segments: Segments,
    pub broker_limits: Arc<broker::Limits>,
}

impl Setup {
    /// Keeps the `previous` setup's connections and rate limits where their settings are unchanged.
    pub fn new(config: Config, previous: Option<&Self>) -> anyhow::Result<Self> {
        let database = match previous.map(|previous| &previous.accounts.database) {
            Some(database) if database.settings == config.database => database.clone(),
            _ => Arc::new(Database::new(config.database.clone())?),
        };
        let rate = |config: &Config| config.broker.as_ref().map(|broker| broker.calls_per_minute);
        let broker_limits = match previous {
            Some(previous) if rate(&previous.config) == rate(&config) => {
                previous.broker_limits.clone()
            }
            _ => Arc::new(broker::Limits::new(rate(&config))),
        };
        Ok(Self {
            tls: config
                .tls
                .as_ref()
                .map(tls::server)
                .transpose()?
                .map(|server| Arc::new(server).into()),
            gateway: Gateway::new(&config.gateway)?,
            accounts: Accounts::new(database, config.tiers.enough_interactions()),
            segments: Segments::default(),
            broker_limits,
            config,
        })
    }
}
