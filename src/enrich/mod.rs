//! The enricher. `identify` turns what a request claims into a run, and `render` turns a run into text.
//!
//! Every listener and `preview` use these two. Neither knows of a frame, an offset or a socket.

mod deliveries;
mod identify;
mod order;
mod render;
mod retries;
mod safe;
mod token;

use std::net::SocketAddr;
use std::sync::Arc;

pub use deliveries::{Deliveries, Delivery};
pub use identify::{Fallbacks, Identity};
use order::Order;
pub use order::Position;
pub use render::{Placement, Queues};
use retries::Retries;
pub use retries::RunKey;
pub use safe::SafeOwners;

use crate::config::Config;
use crate::sources::Sources;
use crate::telemetry::Telemetry;

pub struct Enricher {
    config: Arc<Config>,
    pub sources: Sources,
    /// Where the broker really listens, which `broker.listen` does not say if its port is 0.
    pub broker_address: Option<SocketAddr>,
    pub memory: Arc<Memory>,
    telemetry: Arc<Telemetry>,
}

/// What outlasts a reload. Each part is bounded, and losing it costs only a repeat.
#[derive(Default)]
pub struct Memory {
    pub deliveries: Deliveries,
    pub safe_owners: Arc<SafeOwners>,
    pub retries: Retries,
    order: Arc<Order>,
}

impl Enricher {
    pub fn new(config: Arc<Config>, telemetry: Arc<Telemetry>) -> anyhow::Result<Self> {
        Ok(Self {
            sources: Sources::new(&config, None)?,
            config,
            broker_address: None,
            memory: Arc::default(),
            telemetry,
        })
    }

    /// An enricher with new settings and new connections, which remembers what this one does.
    pub fn reloaded(&self, config: Arc<Config>) -> anyhow::Result<Self> {
        Ok(Self {
            sources: Sources::new(&config, Some(&self.sources))?,
            config,
            broker_address: self.broker_address,
            memory: self.memory.clone(),
            telemetry: self.telemetry.clone(),
        })
    }
}

#[cfg(test)]
mod tests;
