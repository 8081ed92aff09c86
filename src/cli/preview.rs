//! `preview`: what the agent would be given for an account, from the same enricher as a run.

use std::sync::Arc;

use anyhow::{Context, ensure};
use chrono::Utc;
use clap::Args;
use itertools::Itertools;
use proxy_core::block::tier::{Condition, Standing};
use proxy_core::block::{AccountId, BlockRules, Derived, Medium};
use proxy_core::hide;
use proxy_core::run::caller::{Caller, CallerKey, Claim, ClaimSource, Values};
use proxy_core::run::{AgentId, Claims, Origin};
use tokio::time::Instant;

use super::{ConfigFile, account, choice, say};
use crate::config::Config;
use crate::enrich::{Enricher, Fallbacks, Placement, Queues};
use crate::sources::Sources;
use crate::telemetry::RunReport;

#[derive(Args)]
pub struct Options {
    /// The account's id
    #[arg(value_parser = account, required_unless_present = "sender")]
    account: Option<AccountId>,
    /// In place of an account, a key of caller.resolve and its source, as in telegram:7700900123
    #[arg(long, value_name = "SOURCE:KEY", value_parser = pair(':'), conflicts_with = "account")]
    sender: Option<(String, String)>,
    /// One of caller.values, as in org=7
    #[arg(long = "value", value_name = "NAME=VALUE", value_parser = pair('='))]
    values: Vec<(String, String)>,
    #[command(flatten)]
    file: ConfigFile,
    /// Also explain the tier and any missing line, with figures that the agent never sees
    #[arg(long)]
    explain: bool,
    /// The agent that the run is for [default: gateway.default_agent, or else main]
    #[arg(long, value_name = "NAME", value_parser = crate::config::agent)]
    agent: Option<AgentId>,
    /// The run's medium [default: the sender's channel, or else block.websocket_medium]
    #[arg(long, value_parser = choice(&Medium::ALL))]
    medium: Option<Medium>,
}

fn pair(separator: char) -> impl Fn(&str) -> Result<(String, String), String> + Clone {
    move |text| match text.split_once(separator) {
        Some((name, value)) => Ok((name.trim().to_lowercase(), value.trim().to_owned())),
        None => Err(format!("it has no `{separator}`")),
    }
}

impl Options {
    fn values(&self, config: &Config) -> anyhow::Result<Values> {
        let mut values = Values::new();
        for (name, value) in &self.values {
            let is_declared = config.values.contains(name);
            ensure!(is_declared, "caller.values does not name `{name}`");
            values.insert(name.clone(), CallerKey::new(value));
        }
        Ok(values)
    }

    async fn account(&self, sources: &Sources, values: &Values) -> anyhow::Result<AccountId> {
        let Some((source, key)) = &self.sender else {
            return self.account.clone().context("name an account");
        };
        let claim = Claim::new(ClaimSource::Channel(source.clone()), key);
        let resolver = sources.resolver_for(&claim.source);
        let resolver =
            resolver.with_context(|| format!("no caller.resolve has the source `{source}`"))?;
        let found = resolver.account(&claim, values).await?;
        found.context("caller.resolve finds no account for that key")
    }

    fn medium(&self, config: &Config) -> Medium {
        let source = self.sender.as_ref().map(|(source, _)| source.as_str());
        let channel = source.filter(|source| !config.requests.caller.has_source(source));
        let chosen = self.medium.or(channel.and_then(Medium::of_channel));
        chosen.unwrap_or_else(|| {
            let (socket, http) = (config.requests.socket_medium, config.requests.http_medium);
            eprintln!(
                "This is the medium of a WebSocket client, {}. Over HTTP it is {}; choose with --medium.",
                socket.name(),
                http.name()
            );
            socket
        })
    }
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let mut config = Config::load(&options.file.config)?;
    config.telemetry.level = tracing::level_filters::LevelFilter::WARN;
    config.telemetry.json_logs = Some(false);
    crate::telemetry::start_logging(&config.telemetry);
    if !config.enrich {
        tracing::warn!("enrich is false, so runs get nothing; this is what they would get");
    }
    let config = Arc::new(config);
    let enricher = Enricher::new(config.clone(), Arc::default())?;
    if let Some(settings) = &config.safe
        && let Err(error) = enricher.memory.safe_owners.refresh(settings).await
    {
        tracing::warn!("the Safe's owners could not be read, so they are not counted: {error:#}");
    }
    let values = options.values(&config)?;
    let id = options.account(&enricher.sources, &values).await?;
    let found = enricher.sources.accounts.find(&id, &values).await?;
    let account = found.context("unknown account")?;

    let medium = options.medium(&config);
    let agent = options.agent.or(config.gateway.default_agent.clone());
    let claims = Claims {
        caller: Caller::Known(id),
        origin: Origin {
            values,
            ..Origin::new(medium, agent.unwrap_or_default())
        },
    };
    let mut report = RunReport::new("preview", Instant::now());
    let run = enricher.run(claims, Fallbacks::REJECT, &mut report).await?;
    let placement = match config.plugin {
        Some(_) => Placement::SystemPrompt,
        None => Placement::Message {
            idempotency_key: None,
            repeats_block: false,
            queues: &mut Queues::default(),
        },
    };
    let context = enricher.render(&run, placement).await?.text;
    // With the token masked, the output is safe to paste.
    let masked = hide::for_client(context.as_bytes(), false);
    say(&masked.map_or(Ok(context), String::from_utf8)?)?;
    if options.explain {
        let derived = enricher.derive(&account, Utc::now());
        let lines = explanation(&config.block, &derived).join("\n");
        say(&format!("\n{lines}"))?;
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
        let conditions = tier.conditions.iter();
        let needs = conditions.map(|each| needed(each, standing)).join(" and ");
        lines.push(format!("  {:width$}  needs {needs}", tier.name.as_str()));
    }
    if let Some(reason) = derived.style_left_out {
        let reason: &str = reason.into();
        lines.push(format!(
            "The style, or a clause of it, is left out: {reason}."
        ));
    }
    for name in &derived.outside_kind {
        lines.push(format!(
            "The value of {name} is outside its kind, and is not used."
        ));
    }
    for name in rules.fields.iter().map(|field| &field.name) {
        let mut shown = derived.profile.fields.iter();
        let is_shown = shown.any(|line| line.name() == name);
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
    let is_met = standing.meets(condition);
    let not = if is_met { "" } else { " not" };
    match condition {
        Condition::Founder => format!("a founder's wallet, which the owner has{not}"),
        Condition::Flag(column) => format!("{column} to be true, which it is{not}"),
        Condition::Interactions(least) => format!("{least} interactions"),
        Condition::Days(least) => format!("{least} days"),
    }
}
