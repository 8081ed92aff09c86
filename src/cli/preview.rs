//! `preview`: what the agent would be given for an account, from the same enricher as a run.

use std::sync::Arc;

use anyhow::Context;
use chrono::Utc;
use clap::Args;
use tokio::time::Instant;

use super::{ConfigFile, account, choice, say};
use crate::config::Config;
use crate::context::block::{AccountId, Medium};
use crate::context::tier::{Minimum, Tier};
use crate::enrich::{Enricher, Question};
use crate::scrub::hide;
use crate::telemetry::RunReport;
use crate::workers::Admission;

#[derive(Args)]
pub struct Options {
    /// The account's id
    #[arg(value_parser = account)]
    account: AccountId,
    #[command(flatten)]
    file: ConfigFile,
    /// Also explain the tier, with figures that the agent never sees
    #[arg(long)]
    explain: bool,
    /// The agent that the run is for
    #[arg(long, value_name = "NAME", default_value = "main")]
    agent: String,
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
        && let Err(error) = enricher.safe_owners().refresh(settings).await
    {
        tracing::warn!("the Safe's owners could not be read, so they are not counted: {error:#}");
    }
    let found = enricher
        .sources()
        .accounts
        .find(&options.account, Admission::Admitted)
        .await?;
    let account = found.context("unknown account")?;

    let medium = options.medium.unwrap_or(config.requests.socket_medium);
    let question = Question::new(
        Ok(options.account),
        medium,
        options.agent.trim().to_lowercase(),
    );
    let mut report = RunReport::new("preview", Instant::now());
    let context = enricher
        .answer(&question, &mut report)
        .await?
        .parts
        .join("\n\n");
    // With the token masked, the output is safe to paste.
    let masked = hide::for_client(context.as_bytes(), false);
    say(&masked.map_or(Ok(context), String::from_utf8)?)?;
    if !options.explain {
        return Ok(());
    }

    let (rules, now) = (&config.tiers, Utc::now());
    let derived = enricher.derive(&account, now);
    let (member, left_out) = (derived.member, derived.style_left_out);
    let (count, days) = (account.standing.interactions, account.standing.days(now));
    let at_least = if count == u64::from(rules.enough_interactions()) {
        "at least "
    } else {
        ""
    };
    let needs = |minimum: Minimum| {
        format!(
            "{} interactions and {} days",
            minimum.interactions, minimum.days
        )
    };
    let is_founder = member.tier == Tier::FoundingArchitect;
    say(&format!(
        "\nThe tier is {}: {at_least}{count} interactions in {days} days.",
        member.tier.name()
    ))?;
    say(&format!(
        "  founding_architect  needs a founder's wallet, which the owner {}",
        if is_founder { "has" } else { "has not" }
    ))?;
    say(&format!(
        "  established         needs {}",
        needs(rules.established)
    ))?;
    say(&format!(
        "  active              needs {}",
        needs(rules.active)
    ))?;
    left_out.map_or(Ok(()), |reason| {
        say(&format!("The style is left out: {}.", reason.name()))
    })
}
