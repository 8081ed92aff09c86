//! Answers the plugin as a run starts: with its context, and with what it may use.

use std::sync::Arc;

use proxy_core::protocol::refusal::Refusal;
use proxy_core::run::caller::Caller;
use proxy_core::run::{Claims, SessionKey, ticket};
use serde::Serialize;
use tokio::time::Instant;

use super::access::{Permissions, RunLimits};
use super::billing::Payer;
use super::channel;
use super::facts::RunFacts;
use super::record::{Record, RunHandle};
use crate::config::{Config, PluginSettings};
use crate::enrich::Placement;
use crate::state::State;
use crate::telemetry::{RunReport, Telemetry};

/// Empty for the operator's own work.
#[derive(Default, Serialize)]
pub struct RunAnswer {
    /// For the system prompt.
    context: String,
    /// For this turn alone: what differs from run to run, and would spoil the prompt cache.
    note: Option<String>,
    owner: Option<RunHandle>,
    record: Option<Record>,
    payer: Option<Payer>,
    /// Whether the workspace's own `USER.md` and `MEMORY.md` stay out of the prompt.
    hides_shared_memory: bool,
    /// Absent from an operator's run in a conversation of their own.
    limits: Option<RunLimits>,
}

pub async fn start(
    state: &State,
    settings: &PluginSettings,
    facts: RunFacts,
    telemetry: &Arc<Telemetry>,
) -> Result<RunAnswer, Refusal> {
    let mut report = RunReport::new("plugin", Instant::now());
    let answer = answer(state, settings, &facts.without_hearsay(), &mut report).await;
    report.send(telemetry, answer.as_ref().err());
    answer
}

async fn answer(
    state: &State,
    settings: &PluginSettings,
    facts: &RunFacts,
    report: &mut RunReport,
) -> Result<RunAnswer, Refusal> {
    let (config, enricher) = (&state.config, &state.enricher);
    if facts.is_operators(&settings.scheduled, &config.conversations.ownership) {
        return Ok(RunAnswer::default());
    }
    let mut claims = claims(config, settings, facts)?;
    let id = claims.origin.run_id.get_or_insert(report.id.clone());
    report.id = id.clone();
    let mut fallbacks = enricher.fallbacks();
    if let Caller::Claimed(_) = claims.caller {
        fallbacks.on_unknown = settings.on_unknown;
    }
    let mut run = enricher.run(claims, fallbacks, report).await?;
    report.note_run(&run);
    let conversations = &config.conversations;
    let before = facts.record_for(run.account(), &conversations.ownership);
    let mut record = before.after(&run, facts.sender(), facts.has_ticket(), conversations)?;
    // Users could steer such a run, and read its tools' results, so it has only what a group's has.
    run.origin.is_group |= record.is_visited_by(&run, &conversations.ownership);
    let rendered = enricher.render(&run, Placement::SystemPrompt).await?;
    report.segments = rendered.segments;

    // The runs that inherit from this one reply to nothing.
    let mut heir = run.clone();
    let reply_to = heir.origin.reply_to.take();
    let reply_to = reply_to.filter(|_| config.broker.is_some());
    let inherited = facts.inherited();
    record.owner = Some(RunHandle {
        summary: ticket::summary(&heir, settings.secret.expose()),
        serial: inherited.map_or_else(rand::random, |run| run.serial),
    });
    let limits = Permissions::new(config, settings, run.account(), &run.origin).limits();
    let tier = run.profile.as_ref().map(|profile| profile.tier.as_str());
    Ok(RunAnswer {
        context: rendered.text,
        note: reply_to.map(|id| format!("(reply_to: {id})")),
        owner: record.owner.clone(),
        record: Some(record),
        payer: Some(Payer::new(settings, run.account(), tier, &run.origin)),
        hides_shared_memory: limits.is_some(),
        limits,
    })
}

pub fn claims(
    config: &Config,
    settings: &PluginSettings,
    facts: &RunFacts,
) -> Result<Claims, Refusal> {
    if let Some((_, sender)) = facts.sender() {
        channel::ensure_own_conversation(&facts.session, sender)?;
    }
    let mut claims = facts.claims(settings.secret.expose(), config.requests.socket_medium)?;
    if let Some(key) = SessionKey::parse(&facts.session) {
        let (ownership, has_sender) = (&config.conversations.ownership, facts.sender().is_some());
        // A client may put the word `group` in a key of its own.
        let is_group =
            (has_sender || key.is_reserved()) && channel::is_group(&facts.session, has_sender);
        claims.origin.is_group |= is_group || ownership.is_shared(&key);
        claims.origin.conversation = Some(key);
    }
    Ok(claims)
}
