//! What is reported of one run: a log line, its metrics and a span.

use std::sync::Arc;
use std::time::Duration;

use proxy_core::block::AccountId;
use proxy_core::block::label::Label;
use proxy_core::protocol::refusal::Refusal;
use proxy_core::run::owner::sha256_hex;
use proxy_core::run::{Run, SessionKey};
use tokio::time::Instant;

use super::Telemetry;

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Enriched,
    Anonymous,
    Skipped,
    /// The plugin will ask for the block when the run starts.
    Ticketed,
    /// `enrich = false`.
    Passed,
    Refused,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Enriched => "enriched",
            Self::Anonymous => "anonymous",
            Self::Skipped => "skipped",
            Self::Ticketed => "ticketed",
            Self::Passed => "passed",
            Self::Refused => "refused",
        }
    }
}

pub struct RunReport {
    /// Shared by all of a run's lines.
    pub id: String,
    pub connection: Option<u64>,
    pub method: &'static str,
    pub arrived: Instant,
    pub outcome: Outcome,
    /// Never an id that the database does not know, which could be anything.
    pub account: Option<AccountId>,
    pub conversation: Option<String>,
    pub tier: Option<Label>,
    pub cause: Option<&'static str>,
    pub detail: Option<String>,
    pub run_id: Option<String>,
    pub traceparent: Option<String>,
    pub forgeries: usize,
}

impl RunReport {
    pub fn new(method: &'static str, arrived: Instant) -> Self {
        Self {
            id: format!("{:016x}", rand::random::<u64>()),
            connection: None,
            method,
            arrived,
            outcome: Outcome::Passed,
            account: None,
            conversation: None,
            tier: None,
            cause: None,
            detail: None,
            run_id: None,
            traceparent: None,
            forgeries: 0,
        }
    }

    pub fn note_run(&mut self, run: &Run) {
        self.account = run.account().cloned().or(self.account.take());
        self.conversation = run
            .origin
            .conversation
            .as_ref()
            .map(SessionKey::fingerprint);
        self.tier = run.profile.as_ref().map(|profile| profile.tier.clone());
        self.outcome = match (run.account(), &run.profile) {
            (Some(_), _) => Outcome::Enriched,
            (None, Some(_)) => Outcome::Anonymous,
            (None, None) => Outcome::Skipped,
        };
    }

    /// The tier is left to the plugin's line, so that a run is counted in it once. A retry must
    /// get the same ticket, and so has the same id.
    pub fn note_ticket(&mut self, run: &mut Run, idempotency_key: Option<&str>) {
        if let Some(key) = idempotency_key {
            let whose = (run.account(), &self.conversation, key);
            self.id = sha256_hex(&format!("{whose:?}"))[..16].to_owned();
        }
        run.origin.run_id = Some(self.id.clone());
        self.outcome = Outcome::Ticketed;
        self.tier = None;
    }

    /// Reports from a task of its own, which runs once the caller has forwarded the run.
    pub fn send(mut self, telemetry: &Arc<Telemetry>, refusal: Option<&Refusal>) {
        if let Some(refusal) = refusal {
            self.outcome = Outcome::Refused;
            self.cause = Some(refusal.cause());
        }
        let added = self.arrived.elapsed();
        let telemetry = telemetry.clone();
        tokio::spawn(async move { self.write(&telemetry, added) });
    }

    fn write(&self, telemetry: &Telemetry, added: Duration) {
        telemetry.metrics.count_run(
            self.outcome.name(),
            self.tier.as_ref().map_or("none", Label::as_str),
        );
        telemetry.metrics.added_seconds.observe(added.as_secs_f64());
        tracing::info!(
            run = self.id,
            account = self.account.as_ref().map(AccountId::as_str),
            tier = self.tier.as_ref().map(Label::as_str),
            conversation = self.conversation,
            method = self.method,
            outcome = self.outcome.name(),
            cause = self.cause,
            error = self.detail,
            run_id = self.run_id,
            forgeries = (self.forgeries > 0).then_some(self.forgeries),
            connection = self.connection,
            added_us = added.as_micros() as u64,
            "run"
        );
        if let Some(traces) = &telemetry.traces {
            traces.record(self, added);
        }
    }
}
