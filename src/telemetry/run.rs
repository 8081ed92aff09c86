//! What is reported of one run: a log line, its metrics and a span.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use lru::LruCache;
use parking_lot::Mutex;
use proxy_core::block::label::Label;
use proxy_core::block::style::LeftOut;
use proxy_core::block::{AccountId, Derived, Profile};
use proxy_core::protocol::refusal::Refusal;
use proxy_core::run::owner::sha256_hex;
use proxy_core::run::{Run, SessionKey};
use proxy_core::{markup, protocol};
use tokio::time::Instant;

use super::{Telemetry, UsageCounts};

const MAX_UNANSWERED: NonZeroUsize = NonZeroUsize::new(1024).expect("it is not zero");

#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Treatment {
    Enriched,
    Anonymous,
    Skipped,
    /// The plugin will ask for the block when the run starts.
    Ticketed,
    /// `enrich = false`.
    Passed,
    Refused,
}

pub struct RunReport {
    /// Shared by all of a run's lines.
    pub id: String,
    pub connection: Option<u64>,
    pub method: &'static str,
    pub arrived: Instant,
    pub outcome: Treatment,
    /// Never an id that the database does not know, which could be anything.
    pub account: Option<AccountId>,
    pub conversation: Option<String>,
    pub tier: Option<Label>,
    /// The names of the block's lines, and of those that were left out, each with its reason.
    pub lines: Option<String>,
    pub left_out: Vec<(String, &'static str)>,
    pub segments: Vec<(String, &'static str)>,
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
            outcome: Treatment::Passed,
            account: None,
            conversation: None,
            tier: None,
            lines: None,
            left_out: Vec::new(),
            segments: Vec::new(),
            cause: None,
            detail: None,
            run_id: None,
            traceparent: None,
            forgeries: 0,
        }
    }

    pub fn note_run(&mut self, run: &Run) {
        self.account = run.account().cloned().or(self.account.take());
        let conversation = run.origin.conversation.as_ref();
        self.conversation = conversation.map(SessionKey::fingerprint);
        self.tier = run.profile.as_ref().map(|profile| profile.tier.clone());
        self.lines = run.profile.as_ref().map(line_names);
        self.outcome = match (run.account(), &run.profile) {
            (Some(_), _) => Treatment::Enriched,
            (None, Some(_)) => Treatment::Anonymous,
            (None, None) => Treatment::Skipped,
        };
    }

    pub fn note_left_out(&mut self, derived: &Derived) {
        let style = |reason: LeftOut| (markup::COMMUNICATION_STYLE.into(), reason.into());
        let field = |name: &String| (name.clone(), "unreadable");
        self.left_out = Vec::from_iter(derived.style_left_out.map(style));
        self.left_out.extend(derived.outside_kind.iter().map(field));
    }

    /// For the line that says how the gateway answered.
    pub fn ending(&self, telemetry: &Arc<Telemetry>) -> RunEnding {
        RunEnding {
            id: self.id.clone(),
            account: self.account.clone(),
            tier: self.tier.clone(),
            counts_usage: self.outcome != Treatment::Ticketed,
            arrived: self.arrived,
            outcome: protocol::outcome::Outcome {
                status: "unanswered".into(),
                ..Default::default()
            },
            telemetry: telemetry.clone(),
        }
    }

    /// The id that a ticket takes to the plugin. A retry must get the same ticket, and so the same id.
    pub fn ticket_id(
        &mut self,
        conversation: Option<&SessionKey>,
        idempotency_key: Option<&str>,
    ) -> String {
        if let Some(key) = idempotency_key {
            let conversation = conversation.map(SessionKey::fingerprint);
            let whose = (&self.account, conversation, key);
            self.id = sha256_hex(&format!("{whose:?}"))[..16].to_owned();
        }
        self.id.clone()
    }

    /// The plugin's line will report the tier and the block, so that the run is counted only once.
    pub fn note_ticket(&mut self) {
        self.outcome = Treatment::Ticketed;
        self.tier = None;
        self.lines = None;
        self.left_out.clear();
    }

    /// Reports from a task of its own, which runs once the caller has forwarded the run.
    pub fn send(mut self, telemetry: &Arc<Telemetry>, refusal: Option<&Refusal>) {
        if let Some(refusal) = refusal {
            self.outcome = Treatment::Refused;
            self.cause = Some(refusal.cause());
            if self.method == "plugin" {
                let mut causes = telemetry.plugins_refusals.0.lock();
                causes.put(self.id.clone(), refusal.cause());
            }
        }
        let added = self.arrived.elapsed();
        let telemetry = telemetry.clone();
        tokio::spawn(async move { self.write(&telemetry, added) });
    }

    fn write(&self, telemetry: &Telemetry, added: Duration) {
        let outcome: &str = self.outcome.into();
        let tier = self.tier.as_ref().map(Label::as_str);
        telemetry.metrics.count_run(outcome, tier.unwrap_or("none"));
        telemetry.metrics.added_seconds.observe(added.as_secs_f64());
        tracing::info!(
            run = self.id,
            account = self.account.as_ref().map(AccountId::as_str),
            tier,
            conversation = self.conversation,
            method = self.method,
            outcome,
            lines = self.lines,
            left_out = listed(&self.left_out),
            segments = listed(&self.segments),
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

fn line_names(profile: &Profile) -> String {
    let is_given = |name: &&str| match *name {
        markup::MEMBER_SINCE => profile.since.is_some(),
        markup::COMMUNICATION_STYLE => profile.style.is_some(),
        _ => true,
    };
    let built_in = markup::FIELDS.into_iter().filter(is_given);
    let own = profile.fields.iter().map(|line| line.name().as_str());
    built_in.chain(own).join(",")
}

/// As in `tickets:sent,rules:unchanged`.
fn listed(outcomes: &[(String, &str)]) -> Option<String> {
    let pair = |(name, outcome): &(String, &str)| format!("{name}:{outcome}");
    (!outcomes.is_empty()).then(|| outcomes.iter().map(pair).join(","))
}

/// The cause of each, by run, until the gateway has answered. Its answer may be a bare error, or a success.
pub(super) struct PluginsRefusals(Mutex<LruCache<String, &'static str>>);

impl Default for PluginsRefusals {
    fn default() -> Self {
        Self(Mutex::new(LruCache::sparse(MAX_UNANSWERED)))
    }
}

/// A run that has gone to the gateway. It is logged when it is dropped, with the last that was heard.
pub struct RunEnding {
    id: String,
    account: Option<AccountId>,
    tier: Option<Label>,
    /// The plugin reports more, where it is in use.
    counts_usage: bool,
    arrived: Instant,
    pub outcome: protocol::outcome::Outcome,
    telemetry: Arc<Telemetry>,
}

impl Drop for RunEnding {
    fn drop(&mut self) {
        let (run, account) = (&self.id, self.account.as_ref().map(AccountId::as_str));
        let elapsed_ms = self.arrived.elapsed().as_millis() as u64;
        let (status, reason) = match self.telemetry.plugins_refusals.0.lock().pop(run) {
            Some(cause) => ("refused", Some(cause)),
            None => (&*self.outcome.status, self.outcome.reason.as_deref()),
        };
        tracing::info!(run, account, status, reason, elapsed_ms, "answer");
        if let Some(used) = self.outcome.usage.as_ref().filter(|_| self.counts_usage) {
            let usage = UsageCounts {
                input_tokens: used.input_tokens,
                output_tokens: used.output_tokens,
                cost: used.cost,
            };
            let tier = self.tier.as_ref().map(Label::as_str);
            self.telemetry
                .report_usage(Some(run), account, tier, &used.model, usage);
        }
    }
}

impl Telemetry {
    pub fn report_usage(
        &self,
        run: Option<&str>,
        account: Option<&str>,
        tier: Option<&str>,
        model: &str,
        usage: UsageCounts,
    ) {
        self.metrics
            .count_usage(tier.unwrap_or("none"), model, usage);
        tracing::info!(
            run,
            account,
            tier,
            model,
            input_tokens = usage.input_tokens,
            output_tokens = usage.output_tokens,
            cost = usage.cost,
            "usage"
        );
    }
}
