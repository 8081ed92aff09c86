//! Tests the settings in `openclaw.json` that let one user reach another, and changes them on request.

use anyhow::ensure;
use proxy_core::run::caller::ClaimSource;
use serde_json::{Value, json};

use super::unsafe_settings::{Change, HOOKS_SWITCH, Setup};
use super::{Report, agents, fix, limits};
use crate::config::{BrokerSettings, Config};
use crate::gateway::client::GatewayClient;
use crate::plugin::ID;

const SUBJECT: &str = "gateway settings";
const NEWEST_TESTED: &str = "2026.9.6";

/// Returns the settings that were read.
pub async fn check(
    report: &mut Report,
    client: &mut GatewayClient,
    config: &Config,
    fix: bool,
) -> Option<Value> {
    let said = report.note(SUBJECT, "they can be read", SelfReport::ask(client).await)?;
    let version = said.schema["version"].as_str().unwrap_or_default();
    if is_untested(version) {
        let warning = format!(
            "{version} is newer than {NEWEST_TESTED}, the newest that was tested, and may share \
             more between users than `check` knows; look for a newer context-proxy"
        );
        report.warn("gateway", &warning);
    }
    let setup = Setup {
        settings: &said.snapshot["config"],
        schema: &said.schema["schema"],
        hooks: &said.hooks["hooks"],
        is_older: !client.hello.is_newer(),
        default_agent: client.hello.default_agent.clone().unwrap_or_default(),
        runs_plugin: said.runs_plugin,
        has_plugin: config.plugin.is_some(),
        shares_tools: config.conversations.shared_tools,
        listed_agents: config.conversations.agents.as_deref(),
        broker: config.broker.as_ref().map(mcp_url),
    };
    let (mut changes, mut faults) = (setup.changes(), setup.faults());
    let plugin = config.plugin.iter();
    changes.extend(plugin.flat_map(|plugin| setup.connection_changes(plugin)));
    // An app that has only sockets does without them, and so `check` alone does not ask for them.
    if fix || config.gateway.token.is_some() {
        changes.extend(setup.route_changes());
    }
    if !changes.is_empty() {
        changes.splice(..0, setup.default_agent_change());
    }

    // A gateway may restart when it is changed, so all questions come first.
    let mut fixed = setup.settings.clone();
    for change in &changes {
        change.apply(&mut fixed);
    }
    let once_fixed = Setup {
        settings: &fixed,
        ..setup.clone()
    };
    agents::check(report, client, config, &once_fixed).await;
    if let Some(plugin) = config.plugin.as_ref().filter(|_| setup.runs_plugin)
        && let Err(error) = limits::check(report, client, plugin, &setup, &said.jobs).await
    {
        report.warn(
            "plugin",
            &format!("what its limits take away was not checked: {error:#}"),
        );
    }

    let obstacle = setup.obstacle(&said.jobs["jobs"]);
    let mut left = Vec::from_iter(&changes);
    if fix && obstacle.is_none() && !changes.is_empty() {
        left = write(report, client, &changes, &said.snapshot).await;
    }
    faults.extend(obstacle);
    if changes.is_empty() && faults.is_empty() {
        report.pass(SUBJECT, "they keep users apart");
    }
    for change in left {
        let (danger, change) = (change.danger, change.describe(setup.settings));
        report.fail(
            SUBJECT,
            &format!("{danger}; `check --fix` will set {change}"),
        );
    }
    for fault in faults {
        report.fail(SUBJECT, &fault);
    }
    if config.link.is_some() {
        check_linking(report, config, &setup);
    }
    Some(setup.settings.clone())
}

/// Opening a channel to everyone is the operator's decision, so `--fix` leaves it.
fn check_linking(report: &mut Report, config: &Config, setup: &Setup<'_>) {
    if config.resolve.is_none() {
        report.fail(
            "caller.link",
            "a linked sender is found only by [caller.resolve]; add it",
        );
    }
    let is_covered = |name: &&str| {
        let source = ClaimSource::Channel(name.to_lowercase());
        config.resolve.iter().all(|resolve| resolve.covers(&source))
    };
    for name in setup.channels().filter(is_covered) {
        let faults = setup.link_faults(name);
        if faults.is_empty() {
            report.pass(
                "caller.link",
                &format!("a stranger's code can arrive on {name}"),
            );
        }
        for fault in faults {
            report.fail("caller.link", &fault);
        }
    }
}

/// The gateway's answers about itself.
struct SelfReport {
    snapshot: Value,
    schema: Value,
    jobs: Value,
    /// Null from earlier releases, where an entry for one hook leaves the others on.
    hooks: Value,
    runs_plugin: bool,
}

impl SelfReport {
    async fn ask(client: &mut GatewayClient) -> anyhow::Result<Self> {
        let agent = client.hello.default_agent.clone().unwrap_or_default();
        let (agent, status) = (json!({"agentId": agent.as_str()}), format!("{ID}.status"));
        Ok(Self {
            snapshot: read(client).await?,
            schema: client.call_for_value("config.schema", json!({})).await?,
            jobs: client.call_for_value("cron.list", json!({})).await?,
            hooks: client.call_if_known("hooks.status", agent).await?,
            runs_plugin: client.call(&status, json!({})).await.is_ok(),
        })
    }
}

pub async fn read(client: &mut GatewayClient) -> anyhow::Result<Value> {
    let snapshot = client.call_for_value("config.get", json!({})).await?;
    ensure!(
        snapshot["valid"] != false && snapshot["config"].is_object(),
        "the gateway says that openclaw.json is not valid; run `openclaw doctor`"
    );
    Ok(snapshot)
}

/// Returns the changes that could not be made.
pub async fn write<'a>(
    report: &mut Report,
    client: &mut GatewayClient,
    changes: &'a [Change],
    snapshot: &Value,
) -> Vec<&'a Change> {
    if !report.has_saved_settings {
        let saved =
            fix::save(snapshot).map_err(|error| report.fail(SUBJECT, &format!("{error:#}")));
        let Ok(file) = saved else {
            return changes.iter().collect();
        };
        let saved = format!(
            "the old ones are saved in {file}, and the gateway keeps each file that it changes as NAME.bak"
        );
        report.pass(SUBJECT, &saved);
        report.has_saved_settings = true;
    }
    let (settings, mut hash) = (&snapshot["config"], snapshot["hash"].clone());
    let mut left = Vec::new();
    for changes in fix::by_file(changes, snapshot) {
        let patched = fix::patch(client, &changes, settings, &hash).await;
        let Some(new_hash) = report.note(SUBJECT, "they were changed", patched) else {
            left.extend(changes);
            continue;
        };
        hash = new_hash;
        for change in changes {
            report.pass(SUBJECT, &format!("set {}", change.describe(settings)));
        }
    }
    if changes.iter().any(|change| change.pointer == HOOKS_SWITCH) {
        report.note(
            "plugin",
            "it was loaded again",
            fix::reload_plugin(client).await,
        );
    }
    left
}

fn mcp_url(broker: &BrokerSettings) -> String {
    match &broker.url {
        Some(url) => format!("{}/mcp", url.as_str().trim_end_matches('/')),
        None => format!("http://{}/mcp", broker.listen),
    }
}

fn is_untested(version: &str) -> bool {
    let numbers = |version: &str| -> Vec<u32> {
        version
            .split(['.', '-'])
            .map_while(|part| part.parse().ok())
            .collect()
    };
    numbers(version) > numbers(NEWEST_TESTED)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_later_release_is_untested() {
        let later = ["2026.9.7", "2026.10.1", "2027.1.1-beta.1", "2026.9.6-1"];
        let others = ["2026.9.6", "2026.9.6-beta.2", "2026.7.35", "2026.2.12"];
        assert!(later.into_iter().all(super::is_untested));
        assert!(!others.into_iter().any(super::is_untested));
    }
}
