//! `preview`: what the agent would be given for an account, from the same pipeline as a run.

use std::sync::Arc;

use anyhow::Context;
use chrono::Utc;
use clap::Args;
use serde_json::json;
use tokio::time::Instant;

use super::{ConfigFile, account, choice, say};
use crate::app::App;
use crate::config::Config;
use crate::context::block::{AccountId, Medium};
use crate::context::tier::{Minimum, Tier};
use crate::pipeline;
use crate::protocol::json;
use crate::protocol::socket::{self, Socket};
use crate::scrub::hide;
use crate::sources::safe;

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
    let app = Arc::new(App::new(config)?);
    let setup = app.setup.load_full();
    if let Some(settings) = &setup.config.safe {
        match safe::owners(settings).await {
            Ok(owners) => app.safe_owners.store(owners.into()),
            Err(error) => tracing::warn!(
                "the Safe's owners could not be read, so they are not counted: {error:#}"
            ),
        }
    }
    let account = setup
        .accounts
        .find(&options.account, setup.accounts.database.deadline())
        .await?
        .context("unknown account")?;

    let headers = json!({&setup.config.requests.caller.header: options.account.as_str()});
    let params = json!({"message": ".", "agentId": options.agent, "channel": options.medium.map(Medium::name), "outboundHeaders": headers});
    let frame = json!({"type": "req", "id": "1", "method": "agent", "params": params}).to_string();
    let (_, request) = socket::read(frame, &Socket::default(), &setup.config.requests);
    let forward = pipeline::rewrite(&app, &setup, request?, Instant::now(), usize::MAX).await?;
    // With the token masked, the output is safe to paste.
    let frame = hide::for_client(forward.text.as_bytes(), false)
        .map_or(Ok(forward.text), String::from_utf8)?;
    let message = json::skim(&frame)
        .get("params")
        .and_then(|params| params.get("message")?.text());
    say(message.unwrap_or_default().trim_end_matches('.').trim_end())?;
    if !options.explain {
        return Ok(());
    }

    let (rules, now) = (&setup.config.tiers, Utc::now());
    let (member, left_out) = pipeline::derive(&app, &setup, &account, now);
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
