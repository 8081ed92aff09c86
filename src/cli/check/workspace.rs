//! Warns of what a new workspace has for the agent's owner, and would now give to every user.

use serde_json::json;

use super::Report;
use super::unsafe_settings::{Agent, Setup};
use crate::gateway::client::GatewayClient;
use crate::value::items;

pub async fn check(
    report: &Report,
    client: &mut GatewayClient,
    setup: &Setup<'_>,
    agent: &Agent<'_>,
) -> anyhow::Result<()> {
    let id = agent.id.as_str();
    let (subject, params) = (format!("agent {id}"), json!({"agentId": id}));
    let listed = client
        .call_for_value("agents.files.list", params.clone())
        .await?;
    // The gateway writes its first files into an empty workspace on the first run.
    let will_be_written = setup.for_agent(agent, "skipBootstrap") != true
        && items(&listed["files"]).all(|file| file["missing"] == true);
    let bootstrap = items(&listed["files"]).find(|file| file["name"] == "BOOTSTRAP.md");
    if let Some(file) = bootstrap.filter(|file| file["missing"] != true || will_be_written) {
        let warning = format!(
            "it asks users to give it a name; write its SOUL.md and IDENTITY.md yourself, and delete {}",
            file["path"]
        );
        report.warn(&subject, &warning);
    }

    // Whoever has written the list has chosen them.
    if setup.for_agent(agent, "skills").is_null() {
        let status = client.call_for_value("skills.status", params).await?;
        let offered = items(&status["skills"]).filter(|skill| skill["eligible"] == true);
        let count = offered
            .filter(|skill| skill["modelVisible"] != false)
            .count();
        let setting = match setup.is_older {
            true => "its `skills` in agents.list",
            false => "`openclaw config set agents.defaults.skills '[]'`",
        };
        if count > 0 {
            let warning = format!(
                "it offers users {count} of your skills; list those that are for them, or none, with {setting}"
            );
            report.warn(&subject, &warning);
        }
    }
    Ok(())
}
