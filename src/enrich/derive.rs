//! Reduces an account to what the agent may know of it, and counts what had to be left out.

use chrono::{DateTime, Utc};

use super::Enricher;
use crate::context::Derived;
use crate::context::account::Account;

impl Enricher {
    pub fn derive(&self, account: &Account, now: DateTime<Utc>) -> Derived {
        let safe_owners = self.safe_owners.load();
        let derived = self.config.block.derive(account, &safe_owners, now);
        let metrics = &self.telemetry.metrics;
        if let Some(reason) = derived.style_left_out {
            metrics.count_style_left_out(reason);
        }
        for field in &derived.outside_kind {
            metrics.count_field_left_out(field);
        }
        derived
    }
}
