//! What an operation acts with, once its caller has been let in.

use proxy_core::run::Origin;
use proxy_core::run::token::Grant;

use crate::config::BrokerSettings;
use crate::state::State;

pub struct Permitted<'a> {
    pub state: &'a State,
    pub settings: &'a BrokerSettings,
    pub grant: &'a Grant,
    /// Where the run takes place, for the plugin's tools. A token carries only a part of this.
    pub origin: Option<&'a Origin>,
}
