//! Logs and counts a run that the plugin refused by itself, after the proxy had served it or before.

use std::sync::Arc;

use proxy_core::protocol::refusal::Refusal;
use proxy_core::run::ticket;
use serde::Deserialize;
use tokio::time::Instant;

use super::record::RunHandle;
use crate::telemetry::{RunReport, Telemetry};

pub const LEDGER_FAILED: &str = "context-proxy: the plugin's ledger cannot be used";

#[derive(Deserialize)]
pub struct PluginsRefusal {
    /// One of the plugin's own sentences.
    message: String,
    owner: Option<RunHandle>,
    ticket: Option<String>,
    #[serde(default)]
    is_used_up: bool,
}

impl PluginsRefusal {
    pub fn report(self, secret: &str, telemetry: &Arc<Telemetry>) {
        let mut report = RunReport::new("plugin", Instant::now());
        let of_ticket = || ticket::sealed_claims(self.ticket.as_deref()?, secret);
        let of_owner = self.owner.as_ref().map(|owner| owner.claims("", secret));
        if let Some(claims) = of_owner.or_else(of_ticket) {
            report.account = claims.caller.account().cloned();
            report.id = claims.origin.run_id.unwrap_or(report.id);
        }
        let refusal = match self.message.starts_with(LEDGER_FAILED) {
            _ if self.is_used_up => Refusal::UsedUp,
            true => Refusal::LedgerFailed,
            false => Refusal::Unguarded("the plugin refused the run"),
        };
        report.detail = Some(self.message);
        telemetry.metrics.count_refusal(&refusal);
        report.send(telemetry, Some(&refusal));
    }
}
