//! Reduces an account to what the agent may know of it.

use chrono::{DateTime, Utc};

use super::Enricher;
use crate::context::account::Account;
use crate::context::block::Member;
use crate::context::style::{LeftOut, Style};
use crate::telemetry::Metrics;

pub struct Derived {
    pub member: Member,
    pub style_left_out: Option<LeftOut>,
}

impl Derived {
    pub fn count(&self, metrics: &Metrics) {
        if let Some(reason) = self.style_left_out {
            metrics.count_style_left_out(reason);
        }
    }
}

impl Enricher {
    pub fn derive(&self, account: &Account, now: DateTime<Utc>) -> Derived {
        let config = &self.config;
        let style = Style::new(
            account.style.as_deref().unwrap_or_default(),
            account.owners_name.as_deref(),
            config.style_words.as_ref(),
            &config.requests.scrubber,
        );
        let style_left_out = style.as_ref().err().copied();
        let member = Member {
            account: account.id.clone(),
            tier: config
                .tiers
                .tier(&account.standing, &self.safe_owners.load(), now),
            since: account.standing.created_at.into(),
            style: style.ok().flatten(),
        };
        Derived {
            member,
            style_left_out,
        }
    }
}
