//! Asks the gateway what users' runs get from each agent: which tools, and whose memory.

use proxy_core::run::owner::sha256_hex;
use serde_json::{Value, json};

use super::unsafe_settings::Setup;
use super::{Report, workspace};
use crate::config::Config;
use crate::gateway::client::GatewayClient;
use crate::plugin;
use crate::value::items;

const NO_MEMORY: &str =
    "users' runs cannot keep a memory without `write`; allow it under `tools` in openclaw.json";
const MEMORY_FILES: [&str; 2] = ["USER.MD", "MEMORY.MD"];
/// Digests of the `USER.md` that the gateway starts with: 2026.2.12, 2026.7.35, 2026.8.2 and 2026.9.6.
const TEMPLATES: [&str; 4] = [
    "178a5807bd2e6ace25b80a366f0f7d8d",
    "e418ca9a680553b3ad8f54aecb0d4033",
    "5f8e1a04861b95b659a907e3ad9ae449",
    "46e0d8c937df7b104de97a23c5853729",
];

pub async fn check(
    report: &mut Report,
    client: &mut GatewayClient,
    config: &Config,
    setup: &Setup<'_>,
) {
    for agent in setup.users_agents() {
        let id = agent.id.as_str();
        let subject = format!("agent {id}");
        let catalogue = client.call_if_known("tools.catalog", json!({"agentId": id}));
        let catalogue = catalogue.await.unwrap_or_else(|error| {
            report.warn(&subject, &format!("its tools were not listed: {error:#}"));
            Value::Null
        });
        let is_offered = |tool: &str| !setup.has_plugin || plugin::is_offered(config, tool);
        let withheld = setup.withheld_tools(&agent, &catalogue, is_offered);
        if !withheld.is_empty() {
            report.pass(
                &subject,
                &format!("users' runs will not get {}", withheld.join(", ")),
            );
        }
        if setup.has_plugin && withheld.iter().any(|tool| tool == "write") {
            report.warn(&subject, NO_MEMORY);
        }
        if let Err(error) = workspace::check(report, client, setup, &agent).await {
            report.warn(
                &subject,
                &format!("its workspace was not checked: {error:#}"),
            );
        }
        if setup.needs_closing() && setup.for_agent(&agent, "contextInjection") != "never" {
            let passed = "no shared memory is in users' prompts";
            report.note(&subject, passed, ensure_no_memory(client, id).await);
        }
    }
}

async fn ensure_no_memory(client: &mut GatewayClient, agent: &str) -> anyhow::Result<()> {
    let listed = client
        .call_for_value("agents.files.list", json!({"agentId": agent}))
        .await?;
    let names = items(&listed["files"]).filter_map(|file| file["name"].as_str());
    let mut written = Vec::new();
    for name in names.filter(|name| MEMORY_FILES.contains(&name.to_uppercase().as_str())) {
        let params = json!({"agentId": agent, "name": name});
        let file = client.call_for_value("agents.files.get", params).await?["file"].take();
        let text = file["content"].as_str().unwrap_or_default();
        if !text.trim().is_empty() && !TEMPLATES.contains(&sha256_hex(text).as_str()) {
            written.push(file["path"].clone());
        }
    }
    anyhow::ensure!(
        written.is_empty(),
        "every user's prompt has what was written in {}; move that out of the workspace, or add the plugin",
        Value::from(written)
    );
    Ok(())
}
