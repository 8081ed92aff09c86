//! The gateway plugin: its files, which are in `js/`, and the door that it calls. `docs/plugin.md` has
//! the whole path of a run.

mod http;
pub mod package;
mod run;
mod tools;

use std::sync::Arc;

use arc_swap::ArcSwap;

use crate::broker::Broker;
use crate::config::Config;
use crate::enrich::Enricher;
use crate::telemetry::Telemetry;
pub use http::router;

/// The plugin's id in `openclaw.json`.
pub const ID: &str = "context-proxy";
/// A plugin has the version of the binary that wrote it.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub struct PluginDoor {
    setup: ArcSwap<PluginSetup>,
    broker: Arc<Broker>,
    telemetry: Arc<Telemetry>,
}

/// What a reload replaces.
struct PluginSetup {
    config: Arc<Config>,
    enricher: Arc<Enricher>,
}

impl PluginDoor {
    pub fn new(
        config: Arc<Config>,
        enricher: Arc<Enricher>,
        broker: Arc<Broker>,
        telemetry: Arc<Telemetry>,
    ) -> Self {
        Self {
            setup: ArcSwap::from_pointee(PluginSetup { config, enricher }),
            broker,
            telemetry,
        }
    }

    pub fn reload(&self, config: Arc<Config>, enricher: Arc<Enricher>) {
        self.setup.store(Arc::new(PluginSetup { config, enricher }));
    }
}
