//! `preview`: what the agent would be given for an account, from the same enricher as a run.

use std::sync::Arc;

use anyhow::Context;
use chrono::Utc;
use clap::Args;
use proxy_core::block::tier::{Condition, Standing};
use proxy_core::block::{AccountId, BlockRules, Derived, Medium};
use proxy_core::hide;
use proxy_core::run::caller::Caller;
use proxy_core::run::{AgentId, Claims, Origin};
use tokio::time::Instant;

use super::{ConfigFile, account, choice, say};
use crate::config::Config;
use crate::enrich::{Enricher, Fallbacks, Placement, Queues};
use crate::telemetry::RunReport;

#[derive(Args)]
pub struct Options {
    /// The account's id
    #[arg(value_parser = account)]
    account: AccountId,
    #[command(flatten)]
    file: ConfigFile,
    /// Also explain the tier and any missing line, with figures that the agent never sees
    #[arg(long)]
    explain: bool,
    /// The agent that the run is for [default: gateway.default_agent, or else main]
    #[arg(long, value_name = "NAME", value_parser = crate::config::agent)]
    agent: Option<AgentId>,
    /// The run's medium [default: block.websocket_medium]
    #[arg(long, value_parser = choice(&Medium::ALL))]
    medium: Option<Medium>,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let mut config = Config::load(&options.file.config)?;
    config.telemetry.level = tracing::level_filters::LevelFilter::WARN;
    config.telemetry.json_logs = Some(false);
    crate::telemetry::start_logging(&config.telemetry);
    if !std::mem::replace(&mut config.enrich, true) {
        tracing::warn!("enrich is false, so runs get nothing; this is what they would get");
    }
    let config = Arc::new(config);
    let enricher = Enricher::new(config.clone(), Arc::default())?;
    if let Some(settings) = &config.safe
        && let Err(error) = enricher.memory.safe_owners.refresh(settings).await
    {
        tracing::warn!("the Safe's owners could not be read, so they are not counted: {error:#}");
    }
    let found = enricher.sources.accounts.find(&options.account).await?;
    let account = found.context("unknown account")?;

    let medium = options.medium.unwrap_or(config.requests.socket_medium);
    let agent = options.agent.or(config.gateway.default_agent.clone());
    let claims = Claims {
        caller: Caller::Known(options.account),
        origin: Origin::new(medium, agent.unwrap_or_default()),
    };
    let mut report = RunReport::new("preview", Instant::now());
    let run = enricher
        .identify(claims, Fallbacks::REJECT, &mut report)
        .await?;
    let placement = match config.plugin {
        Some(_) => Placement::SystemPrompt,
        None => Placement::Message {
            idempotency_key: None,
            queues: &mut Queues::default(),
        },
    };
    let context = enricher.render(&run, placement).await?.text;
    // With the token masked, the output is safe to paste.
    let masked = hide::for_client(context.as_bytes(), false);
    say(&masked.map_or(Ok(context), String::from_utf8)?)?;
    if options.explain {
        let derived = enricher.derive(&account, Utc::now());
        say(&format!(
            "\n{}",
            explanation(&config.block, &derived).join("\n")
        ))?;
    }
    Ok(())
}

/// Why the account has its tier, and why a line is missing. It quotes no stored text.
fn explanation(rules: &BlockRules, derived: &Derived) -> Vec<String> {
    let standing = &derived.standing;
    let figures = figures(standing, rules.count_limit());
    let mut lines = vec![format!("The tier is {}{figures}.", derived.profile.tier)];
    let tiers = &rules.tiers.ranked;
    let widths = tiers.iter().map(|tier| tier.name.as_str().chars().count());
    let width = widths.max().unwrap_or(0);
    for tier in tiers {
        let needs = tier.conditions.iter().map(|each| needed(each, standing));
        let needs = needs.collect::<Vec<_>>().join(" and ");
        lines.push(format!("  {:width$}  needs {needs}", tier.name.as_str()));
    }
    if let Some(reason) = derived.style_left_out {
        lines.push(format!("The style is left out: {}.", reason.name()));
    }
    for name in &derived.outside_kind {
        lines.push(format!(
            "The value of {name} is outside its kind, and is not used."
        ));
    }
    for name in rules.fields.iter().map(|field| &field.name) {
        let is_shown = derived
            .profile
            .fields
            .iter()
            .any(|line| line.name() == name);
        let name = name.as_str();
        if !is_shown && !derived.outside_kind.iter().any(|other| other == name) {
            lines.push(format!("The value of {name} is null, so it has no line."));
        }
    }
    lines
}

fn figures(standing: &Standing, count_limit: u32) -> String {
    // With a limit of zero, nothing was counted.
    let counted = standing.interactions.filter(|_| count_limit > 0);
    let interactions = counted.map(|count| {
        let has_stopped = count == u64::from(count_limit);
        let at_least = if has_stopped { "at least " } else { "" };
        format!("{at_least}{count} interactions")
    });
    match (interactions, standing.days) {
        (Some(interactions), Some(days)) => format!(": {interactions} in {days} days"),
        (Some(interactions), None) => format!(": {interactions}"),
        (None, Some(days)) => format!(": the account is {days} days old"),
        (None, None) => String::new(),
    }
}

fn needed(condition: &Condition, standing: &Standing) -> String {
    let not = if standing.meets(condition) {
        ""
    } else {
        " not"
    };
    match condition {
        Condition::Founder => format!("a founder's wallet, which the owner has{not}"),
        Condition::Flag(column) => format!("{column} to be true, which it is{not}"),
        Condition::Interactions(least) => format!("{least} interactions"),
        Condition::Days(least) => format!("{least} days"),
    }
}
