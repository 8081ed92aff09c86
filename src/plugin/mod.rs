//! The gateway plugin: its files, which are in `js/`, and the listener that it calls. `docs/plugin.md` has
//! the whole path of a run.

mod access;
mod allowance;
mod billing;
mod channel;
mod facts;
pub mod files;
mod http;
mod link;
pub mod package;
mod record;
mod refusals;
mod run;
mod senders;
mod text;
mod tools;

use std::sync::Arc;

pub use access::is_offered;
pub use http::router;

use crate::broker::Broker;
use crate::rate::CallLimits;
use crate::state::LiveState;
use crate::telemetry::Telemetry;

/// The plugin's id in `openclaw.json`.
pub const ID: &str = "context-proxy";
/// A plugin has the version of the binary that wrote it.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What the plugin's calls are answered with.
pub struct PluginApi {
    pub state: LiveState,
    pub broker: Arc<Broker>,
    pub telemetry: Arc<Telemetry>,
    pub link_limits: CallLimits,
}
