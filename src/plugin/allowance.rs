//! What `[allowance]` leaves to a message or a run. The plugin keeps the count, and sets the model.

use chrono::Utc;
use proxy_core::protocol::commands;
use proxy_core::protocol::refusal::Refusal;
use proxy_core::run::caller::Caller;
use proxy_core::run::owner::{Owner, sha256_hex};
use proxy_core::run::{Claims, Run, ticket};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::facts::RunFacts;
use super::record::RunHandle;
use super::run;
use crate::config::{Fallback, PluginSettings};
use crate::enrich::Fallbacks;
use crate::state::State;
use crate::telemetry::RunReport;

const BAD_MODEL: &str =
    "this account's `model` is not written as PROVIDER/MODEL; tell the operator";
const OUTSIDE_A_RUN: &str = "this command could use another model than this account's, so it is off; send an ordinary message";

#[derive(Deserialize)]
pub struct TermsWanted {
    facts: RunFacts,
    /// A message that the gateway has not yet read. Without it, the question is about a run.
    message: Option<String>,
}

#[derive(Serialize)]
pub struct Terms {
    /// Absent where it is free.
    turn: Option<CountedTurn>,
    /// The provider's name, and the model's.
    model: Option<(String, String)>,
    owner: RunHandle,
}

#[derive(Serialize)]
struct CountedTurn {
    /// A digest of the account or the stranger.
    user: String,
    day: String,
    limit: Option<u32>,
    used_up: String,
}

impl TermsWanted {
    /// `None` where there is nothing to count or to enforce.
    pub async fn answer(
        self,
        state: &State,
        plugin: &PluginSettings,
    ) -> Result<Option<Terms>, Refusal> {
        let (config, facts) = (&state.config, self.facts.without_hearsay());
        let is_operators = facts.is_operators(&plugin.scheduled, &config.conversations.ownership);
        let Some(settings) = plugin.allowance.as_ref().filter(|_| !is_operators) else {
            return Ok(None);
        };
        let claims = run::claims(config, plugin, &facts)?;
        let run = look_up(state, with_known_user(claims, &facts)).await?;
        let is_counted = match &self.message {
            Some(message) => is_for_a_model(state, message, &facts, &run),
            None => facts.is_a_message(),
        };

        let own = run.profile.as_ref().map(|it| it.allowance.clone());
        let own = own.unwrap_or_default();
        let message = self.message.unwrap_or_default();
        if own.model.is_some() && commands::calls_model_itself(&message) {
            return Err(Refusal::Unguarded(OUTSIDE_A_RUN));
        }
        let user = user(&facts, &run).filter(|_| is_counted);
        let turn = user.map(|user| CountedTurn {
            user: sha256_hex(&user),
            day: Utc::now().date_naive().to_string(),
            limit: own.turns_per_day.or(settings.turns_per_day),
            used_up: settings.used_up.clone(),
        });
        Ok(Some(Terms {
            turn,
            model: own.model.as_deref().map(split_model).transpose()?,
            owner: RunHandle {
                summary: ticket::summary(&run, plugin.secret.expose()),
                serial: 0,
            },
        }))
    }
}

/// A command has no ticket, and a look-up that failed may have left an account anonymous.
/// Neither frees a user from their terms.
fn with_known_user(mut claims: Claims, facts: &RunFacts) -> Claims {
    let user = match &claims.caller {
        Caller::Claimed(claims) if claims.is_empty() => facts.conversations_user(),
        _ => claims.origin.visitor.as_deref().and_then(Owner::from_tag),
    };
    claims.origin.visitor = user.as_ref().map(Owner::tag);
    if let Some(account) = user.as_ref().and_then(Owner::account) {
        claims.caller = Caller::Known(account.clone());
    }
    claims
}

async fn look_up(state: &State, claims: Claims) -> Result<Run, Refusal> {
    let fallbacks = Fallbacks {
        on_unknown: Fallback::Anonymous,
        on_lookup_failure: Fallback::Reject,
    };
    let mut unsent = RunReport::new("", Instant::now());
    state.enricher.run(claims, fallbacks, &mut unsent).await
}

/// Whose count a turn goes to. A client that reached the gateway directly has none.
fn user(facts: &RunFacts, run: &Run) -> Option<String> {
    match (run.account(), facts.sender(), &run.origin.visitor) {
        (Some(account), ..) => Some(format!("account {}", account.as_str())),
        (_, Some((channel, id)), _) => Some(format!("sender {channel} {id}")),
        (_, _, Some(visitor)) => Some(format!("visitor {visitor}")),
        _ => facts.has_ticket().then(|| "unnamed".into()),
    }
}

/// A message that this misses is counted when it starts a run.
fn is_for_a_model(state: &State, message: &str, facts: &RunFacts, run: &Run) -> bool {
    if facts.has_ticket() || commands::calls_model_itself(message) {
        return true;
    }
    let rules = &state.config.requests;
    let ownership = &state.config.conversations.ownership;
    let is_operator = run.account().is_some_and(|id| ownership.is_operator(id));
    let is_obeyed = is_operator || commands::is_allowed_whole(message, &rules.user_methods);
    facts.sender().is_some() && !(is_obeyed && rules.commands.is_bare(message))
}

fn split_model(written: &str) -> Result<(String, String), Refusal> {
    match written.split_once('/') {
        Some((provider, model)) if !provider.is_empty() && !model.is_empty() => {
            Ok((provider.to_lowercase(), model.to_owned()))
        }
        _ => Err(Refusal::Unguarded(BAD_MODEL)),
    }
}
