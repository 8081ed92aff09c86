//! Tests the gateway's side of the plugin: that it is loaded, and that the settings let it guard runs.

use anyhow::{bail, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use url::Url;

use super::Report;
use crate::config::{Config, PluginSettings};
use crate::gateway::client::GatewayClient;
use crate::plugin::{ID, VERSION};

const SUBJECT: &str = "plugin";
/// In the gateway's other queue modes, a second person's message joins the first one's run.
const QUEUE_MODES: [&str; 2] = ["followup", "interrupt"];

pub async fn check(report: &mut Report, client: &mut GatewayClient, config: &Config, _fix: bool) {
    let settings = config.plugin.as_ref();
    let status = status(client, settings).await;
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
    report.note(
        SUBJECT,
        "each message gets a run of its own",
        queue(&status["queue"]),
    );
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
        status["version"] == VERSION,
        "it is version {}, and the proxy is \"{VERSION}\"; run `context-proxy plugin FOLDER` again, \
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
        "the gateway drops its hooks, so no run gets a block; set \
         plugins.entries.{ID}.hooks.{setting} to true in openclaw.json"
    )
}

fn queue(queue: &Value) -> anyhow::Result<()> {
    let mut modes = vec![("mode".to_owned(), &queue["mode"])];
    let by_channel = queue["byChannel"].as_object().into_iter().flatten();
    modes.extend(by_channel.map(|(channel, mode)| (format!("byChannel.{channel}"), mode)));
    for (setting, mode) in modes {
        ensure!(
            QUEUE_MODES.iter().any(|safe| mode == safe),
            "a second person's message can run under the first one's block; set \
             messages.queue.{setting} to \"followup\" in openclaw.json"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_setting_that_lets_a_run_go_unguarded_fails_with_its_fix() {
        let printed = crate::plugin::package::gateway_settings("folder");
        hooks(&printed["plugins"]["entries"][ID]["hooks"]).unwrap();
        queue(&printed["messages"]["queue"]).unwrap();
        let no_injection = json!({"allowConversationAccess": true, "allowPromptInjection": false});
        let on_discord = json!({"mode": "followup", "byChannel": {"discord": "steer"}});
        for (result, fix) in [
            (hooks(&json!({})), "hooks.allowConversationAccess to true"),
            (hooks(&no_injection), "hooks.allowPromptInjection to true"),
            (queue(&json!({})), "messages.queue.mode to"),
            (queue(&json!({"mode": "collect"})), "messages.queue.mode to"),
            (queue(&on_discord), "messages.queue.byChannel.discord to"),
            (
                agrees(&json!({"version": "0.0.1"})),
                "it is version \"0.0.1\"",
            ),
        ] {
            assert!(result.unwrap_err().to_string().contains(fix), "{fix}");
        }
    }
}
