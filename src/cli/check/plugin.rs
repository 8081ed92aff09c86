//! Tests the gateway's side of the plugin: that it is loaded, and that the settings let it guard runs.

use std::path::Path;

use anyhow::{Context, ensure};
use proxy_core::protocol::reply::GatewayError;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use url::Url;

use super::unsafe_settings::{Setup, unbilled_providers};
use super::{Report, gateway};
use crate::cli;
use crate::config::{Config, PluginSettings};
use crate::gateway::client::GatewayClient;
use crate::plugin::{ID, VERSION};

const SUBJECT: &str = "plugin";

pub async fn check(report: &mut Report, client: &mut GatewayClient, config: &Config, fix: bool) {
    let settings = config.plugin.as_ref();
    if let Some(settings) = settings.filter(|_| fix)
        && let Some(folder) = &settings.folder
        && let Err(error) = load(report, client, settings, folder).await
    {
        report.fail(SUBJECT, &format!("{error:#}"));
    }
    let gateway_settings = gateway::check(report, client, config, fix).await;
    let status = status(client, settings).await;
    let Some(settings) = settings else {
        if status.is_ok() {
            let fix =
                "the gateway runs it, and it will refuse every run; add [plugin] to proxy.toml";
            report.fail(SUBJECT, fix);
        }
        return;
    };
    let Some(status) = report.note(SUBJECT, "the gateway has loaded it", status) else {
        return;
    };
    let agreed = agrees(&status);
    report.note(SUBJECT, "it has the proxy's version and secret", agreed);
    let hooks = (status["isReady"] == true).then_some(()).context(
        "the gateway drops its hooks, so every turn is refused; set \
         plugins.entries.context-proxy.hooks.allowConversationAccess to true in openclaw.json",
    );
    report.note(SUBJECT, "its hooks are allowed", hooks);
    match status["ledgerFault"].as_str() {
        None => report.pass(SUBJECT, "its ledger can be written"),
        Some(fault) => {
            let place = "it is context-proxy/conversations.sqlite in the gateway's state folder";
            report.fail(SUBJECT, &format!("users are told \"{fault}\"; {place}"));
        }
    }
    if let Some(gateway_settings) = gateway_settings.filter(|_| settings.bills()) {
        let failures = unbilled_providers(&gateway_settings, &status["providers"]);
        if failures.is_empty() {
            report.pass("billing", "each model in use can carry its headers");
        }
        for failure in failures {
            report.fail("billing", &failure);
        }
    }
    let url = status["url"].as_str().and_then(|url| Url::parse(url).ok());
    let port = settings.listen.port();
    if port != 0 && url.and_then(|url| url.port_or_known_default()) != Some(port) {
        report.warn(SUBJECT, "its `url` does not have the port of plugin.listen");
    }
}

/// This comes before the other changes, since which are needed depends on whether the plugin runs.
async fn load(
    report: &mut Report,
    client: &mut GatewayClient,
    settings: &PluginSettings,
    folder: &Path,
) -> anyhow::Result<()> {
    if !client.hello.is_newer() || status(client, None).await.is_ok() {
        return Ok(());
    }
    let folder = cli::plugin::write(folder)?;
    let snapshot = gateway::read(client).await?;
    let setup = Setup {
        settings: &snapshot["config"],
        default_agent: client.hello.default_agent.clone().unwrap_or_default(),
        has_plugin: true,
        ..Setup::default()
    };
    let mut changes = Vec::from_iter(setup.default_agent_change());
    changes.extend(setup.loading_changes(&folder.to_string_lossy(), settings));
    // What could not be changed is then said, for the operator to do.
    for change in gateway::write(report, client, &changes, &snapshot).await {
        report.fail(SUBJECT, &format!("set {}", change.describe(setup.settings)));
    }
    Ok(())
}

async fn status(
    client: &mut GatewayClient,
    settings: Option<&PluginSettings>,
) -> anyhow::Result<Value> {
    let digest = settings.map(|settings| Sha256::digest(settings.secret.expose()));
    let bytes = digest.iter().flatten();
    let hex: String = bytes.map(|byte| format!("{byte:02x}")).collect();
    let (method, params) = (format!("{ID}.status"), json!({"secretSha256": hex}));
    let status = match client.call_for_value(&method, params).await {
        Err(error) if error.is::<GatewayError>() => Value::Null,
        status => status?,
    };
    ensure!(
        status["hasSecret"].is_boolean(),
        "the gateway has not loaded it; on OpenClaw 2026.9.6 or later, set plugin.folder and run \
         `check --fix` on the gateway's host. If you have, see that plugins.enabled and plugins.deny in \
         openclaw.json allow it, and that the folder belongs to root or to the gateway's user"
    );
    Ok(status)
}

fn agrees(status: &Value) -> anyhow::Result<()> {
    ensure!(
        status["version"] == VERSION && status["providers"].is_array(),
        "it is version {}, written by another proxy than this \"{VERSION}\"; run `context-proxy plugin FOLDER` again, \
         and restart the gateway",
        status["version"]
    );
    ensure!(
        status["hasSecret"] == true,
        "it has another secret; set plugins.entries.{ID}.config.secret in openclaw.json to plugin.secret"
    );
    Ok(())
}
