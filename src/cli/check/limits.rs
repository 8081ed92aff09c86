//! Says what the plugin's limits take away on this gateway, and where they do not hold.

use itertools::Itertools;
use proxy_core::run::{AgentId, SessionKey};
use serde_json::{Value, json};

use super::Report;
use super::unsafe_settings::Setup;
use crate::config::PluginSettings;
use crate::gateway::client::GatewayClient;
use crate::plugin::files::{is_personal, is_shared};
use crate::value::{items, members};

const TESTED_CHANNELS: [&str; 1] = ["telegram"];

pub async fn check(
    report: &Report,
    client: &mut GatewayClient,
    plugin: &PluginSettings,
    setup: &Setup<'_>,
    jobs: &Value,
) -> anyhow::Result<()> {
    let warn = |subject: &str, names: Vec<String>, warning: &str| {
        if !names.is_empty() {
            report.warn(
                subject,
                &format!("{warning}: {}", names.iter().unique().join(", ")),
            );
        }
    };
    for agent in setup.users_agents().iter().filter(|_| !setup.shares_tools) {
        let agent = agent.id.as_str();
        let params = json!({"agentId": agent});
        let workspace = client
            .call_for_value("agents.workspace.list", params)
            .await?;
        let warning =
            format!("users' runs of {agent} cannot read these, unless plugin.readable lists them");
        warn("files", unreadable(&workspace, plugin), &warning);
    }

    let warning = "scheduled runs in these conversations get a user's limits, unless plugin.scheduled \
                   lists them and no user has written there";
    warn("jobs", unproven(jobs, setup.settings, plugin), warning);

    let untested = setup
        .channels()
        .filter(|name| !TESTED_CHANNELS.contains(name));
    let warning =
        "the plugin was not tested with these, so the model may learn a sender's name there";
    warn("channels", untested.map(str::to_owned).collect(), warning);

    if setup.channels().next().is_some() {
        let commands = client.call_for_value("commands.list", json!({})).await?;
        let commands = items(&commands["commands"]).filter(|command| command["source"] == "plugin");
        let names = commands.filter_map(|command| Some(format!("/{}", command["name"].as_str()?)));
        let warning = "a channel may hand these to other plugins, past ours, so each must check its own sender";
        warn("commands", names.collect(), warning);
    }
    Ok(())
}

/// What stands at the top of a workspace, and could be opened to users but is not.
fn unreadable(workspace: &Value, plugin: &PluginSettings) -> Vec<String> {
    let is_lost = |name: &&str| {
        let is_apart = name.starts_with('.') || *name == "skills" || is_personal(name);
        !is_apart && !is_shared(name, &plugin.readable)
    };
    let names = items(&workspace["entries"]).filter_map(|entry| entry["name"].as_str());
    names.filter(is_lost).map(str::to_owned).collect()
}

/// The conversations that jobs, heartbeats and hooks are set to run in, but are not listed for them.
fn unproven(jobs: &Value, settings: &Value, plugin: &PluginSettings) -> Vec<String> {
    let mut named = Vec::new();
    for job in items(&jobs["jobs"]) {
        let key = match job["sessionTarget"].as_str() {
            Some("main") => job["sessionKey"].as_str(),
            target => target.and_then(|target| target.strip_prefix("session:")),
        };
        named.push((job["effectiveAgentId"].as_str(), key));
    }
    let agents = members(&settings["agents"]["entries"]).map(|(id, agent)| (Some(id), agent));
    for (id, agent) in agents.chain([(None, &settings["agents"]["defaults"])]) {
        named.push((id, agent["heartbeat"]["session"].as_str()));
    }
    for hook in items(&settings["hooks"]["mappings"]) {
        named.push((hook["agentId"].as_str(), hook["sessionKey"].as_str()));
    }
    named.push((None, settings["hooks"]["defaultSessionKey"].as_str()));

    let keys = named.into_iter().filter_map(|(agent, key)| {
        Some(SessionKey::parse(key?)?.or_agent(agent.and_then(AgentId::parse)))
    });
    let unlisted = keys.filter(|key| !plugin.scheduled.contains(key));
    unlisted.map(|key| key.to_string()).collect()
}
