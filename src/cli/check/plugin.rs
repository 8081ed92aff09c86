//! Tests the gateway's side of the plugin: that it is loaded, and that the settings let it guard runs.

use anyhow::{bail, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use url::Url;

use super::unsafe_settings::unbilled_providers;
use super::{Report, gateway};
use crate::config::{Config, PluginSettings};
use crate::gateway::client::GatewayClient;
use crate::plugin::{ID, VERSION};

const SUBJECT: &str = "plugin";

pub async fn check(report: &mut Report, client: &mut GatewayClient, config: &Config, fix: bool) {
    let settings = config.plugin.as_ref();
    // It is asked first, since a change of settings may restart the gateway.
    let status = status(client, settings).await;
    let gateway_settings = gateway::check(report, client, config, fix).await;
    let Some(settings) = settings else {
        if status.is_ok() {
            let fix =
                "the gateway runs it, and it will refuse every run; add [plugin] to proxy.toml";
            report.note::<()>(SUBJECT, "", Err(anyhow::anyhow!(fix)));
        }
        return;
    };
    let Some(status) = report.note(SUBJECT, "the gateway has loaded it", status) else {
        return;
    };
    report.note(
        SUBJECT,
        "it has the proxy's version and secret",
        agrees(&status),
    );
    report.note(SUBJECT, "its hooks are allowed", hooks(&status["hooks"]));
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

async fn status(
    client: &mut GatewayClient,
    settings: Option<&PluginSettings>,
) -> anyhow::Result<Value> {
    let digest = settings.map(|settings| Sha256::digest(settings.secret.expose()));
    let hex: String = digest
        .iter()
        .flatten()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    let method = format!("{ID}.status");
    let frame = client.call(&method, json!({"secretSha256": hex})).await?;
    let mut answer: Value = serde_json::from_str(&frame)?;
    ensure!(
        answer["ok"] == true && answer["payload"]["hasSecret"].is_boolean(),
        "the gateway has not loaded it; on OpenClaw 2026.9.6 or later, run `context-proxy plugin \
         FOLDER`, merge what it prints into openclaw.json, add \"{ID}\" to plugins.allow if there is \
         such a list, and restart the gateway"
    );
    Ok(answer["payload"].take())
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

fn hooks(hooks: &Value) -> anyhow::Result<()> {
    let setting = if hooks["allowConversationAccess"] != true {
        "allowConversationAccess"
    } else if hooks["allowPromptInjection"] == false {
        "allowPromptInjection"
    } else {
        return Ok(());
    };
    bail!(
        "the gateway drops its hooks, so every turn is refused; set \
         plugins.entries.{ID}.hooks.{setting} to true in openclaw.json"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_setting_that_lets_a_run_go_unguarded_fails_with_its_fix() {
        let printed = crate::plugin::package::gateway_settings("folder");
        hooks(&printed["plugins"]["entries"][ID]["hooks"]).unwrap();
        let no_injection = json!({"allowConversationAccess": true, "allowPromptInjection": false});
        for (result, fix) in [
            (hooks(&json!({})), "hooks.allowConversationAccess to true"),
            (hooks(&no_injection), "hooks.allowPromptInjection to true"),
            (
                agrees(&json!({"version": "0.0.1"})),
                "it is version \"0.0.1\"",
            ),
        ] {
            assert!(result.unwrap_err().to_string().contains(fix), "{fix}");
        }
    }
}
