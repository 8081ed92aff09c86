//! Tests the settings in `openclaw.json` that let one user reach another, and changes them on request.

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::Report;
use super::unsafe_settings::{Change, Setup, merge};
use crate::config::Config;
use crate::gateway::client::GatewayClient;

const SUBJECT: &str = "gateway settings";

/// Returns the settings that were read.
pub async fn check(
    report: &mut Report,
    client: &mut GatewayClient,
    config: &Config,
    fix: bool,
) -> Option<Value> {
    let mut snapshot = report.note(SUBJECT, "they can be read", read(client).await)?;
    let settings = snapshot["config"].take();
    let path = json!({"path": "tools"});
    let lookup = client.call_for_value("config.schema.lookup", path).await;
    let setup = Setup {
        settings: &settings,
        is_older: lookup.is_err_and(|error| format!("{error:#}").contains("unknown method")),
        has_plugin: config.plugin.is_some(),
        shares_tools: config.conversations.shared_tools,
    };
    let (mut changes, faults) = (setup.changes(), setup.faults());
    let plugin = config.plugin.iter();
    changes.extend(plugin.flat_map(|plugin| setup.connection_changes(plugin)));
    if changes.is_empty() && faults.is_empty() {
        report.pass(SUBJECT, "they keep users apart");
    }
    let mut is_fixed = false;
    if fix && !changes.is_empty() {
        let patched = patch(client, &changes, &snapshot["hash"]).await;
        is_fixed = report.note(SUBJECT, "they were changed", patched).is_some();
    }
    for change in changes {
        match is_fixed {
            true => report.pass(SUBJECT, &format!("set {change}")),
            false => {
                let failure = format!("{}; `check --fix` will set {change}", change.danger);
                report.fail(SUBJECT, &failure);
            }
        }
    }
    for fault in faults {
        report.fail(SUBJECT, &fault);
    }
    Some(settings)
}

pub async fn read(client: &mut GatewayClient) -> anyhow::Result<Value> {
    let snapshot = client.call_for_value("config.get", json!({})).await?;
    ensure!(
        snapshot["valid"] != false && snapshot["config"].is_object(),
        "the gateway says that openclaw.json is not valid; run `openclaw doctor`"
    );
    Ok(snapshot)
}

/// The gateway refuses the patch if its settings no longer have this `hash`.
async fn patch(client: &mut GatewayClient, changes: &[Change], hash: &Value) -> anyhow::Result<()> {
    let mut patch = json!({});
    for change in changes {
        merge(&mut patch, change.patch());
    }
    let mut params = json!({"raw": patch.to_string()});
    if hash.is_string() {
        params["baseHash"] = hash.clone();
    }
    let patched = client.call_for_value("config.patch", params).await;
    patched.context("make the changes below in openclaw.json yourself")?;
    Ok(())
}
