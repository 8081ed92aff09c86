//! Saves the gateway's settings, and writes changes to them.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use anyhow::Context;
use chrono::Utc;
use serde_json::{Value, json};

use super::unsafe_settings::{Change, name};
use crate::gateway::client::GatewayClient;
use crate::plugin::ID;
use crate::value::{items, members};

/// What the gateway shows in place of a secret.
const MASK: &str = "__OPENCLAW_REDACTED__";
const MAX_RELOAD_ATTEMPTS: u32 = 30;

/// Writes `openclaw.json` as it stands to a new file in the current folder, and returns its name.
pub fn save(snapshot: &Value) -> anyhow::Result<String> {
    let text = original_text(snapshot);
    let name = format!("openclaw-before-{}.json5", Utc::now().timestamp_millis());
    let file = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&name);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| {
            format!(
                "cannot save them as {name}; run `check --fix` in a folder that you can write to"
            )
        })?;
    Ok(name)
}

/// The file itself, if it is on this host. The gateway's copy has its secrets masked, and where
/// that cannot be done in the text, it has no comments either.
fn original_text(snapshot: &Value) -> String {
    let masked = snapshot["raw"].as_str();
    let is_the_same = |text: &String| {
        masked.is_none_or(|masked| masked.split(MASK).all(|part| text.contains(part)))
    };
    let local = snapshot["path"]
        .as_str()
        .and_then(|path| fs::read_to_string(path).ok());
    let text = local.filter(is_the_same).or(masked.map(str::to_owned));
    text.unwrap_or_else(|| format!("{:#}\n", snapshot["parsed"]))
}

/// The changes to each file, in the order of their first. The gateway writes one file at a time.
pub fn by_file<'a>(changes: &'a [Change], snapshot: &Value) -> Vec<Vec<&'a Change>> {
    let file_of = |change: &Change| {
        let keys = Vec::from_iter(change.pointer.split('/').skip(1).map(Value::from));
        let paths = items(&snapshot["includeProvenance"]).filter_map(|it| it["path"].as_array());
        paths
            .filter(|path| keys.starts_with(path))
            .max_by_key(|path| path.len())
    };
    let mut files: Vec<Vec<&Change>> = Vec::new();
    for change in changes {
        match files
            .iter_mut()
            .find(|file| file_of(file[0]) == file_of(change))
        {
            Some(file) => file.push(change),
            None => files.push(vec![change]),
        }
    }
    files
}

/// The gateway refuses the patch if its settings no longer have this `hash`. Returns their new one.
pub async fn patch(
    client: &mut GatewayClient,
    changes: &[&Change],
    settings: &Value,
    hash: &Value,
) -> anyhow::Result<Value> {
    let mut patch = json!({});
    // A patch cannot name one item of a list.
    if changes
        .iter()
        .any(|it| it.pointer.starts_with("/agents/list/"))
    {
        patch["agents"]["list"] = settings["agents"]["list"].clone();
    }
    for change in changes {
        change.apply(&mut patch);
    }
    let mut params = json!({"raw": patch.to_string()});
    if hash.is_string() {
        params["baseHash"] = hash.clone();
    }
    // The newer gateway shortens a list only if it is told that this is meant.
    if client.hello.is_newer() {
        let paths = changes.iter().flat_map(|it| paths(settings, &it.pointer));
        params["replacePaths"] = paths.collect();
    }
    let patched = client.call_for_value("config.patch", params).await;
    Ok(patched.context("make the changes below in openclaw.json yourself")?["hash"].take())
}

/// The names of a setting, and of all that it holds.
fn paths(settings: &Value, pointer: &str) -> Vec<String> {
    let inner = settings.pointer(pointer).into_iter().flat_map(members);
    let inner = inner.flat_map(|(key, _)| paths(settings, &format!("{pointer}/{key}")));
    inner.chain([name(pointer)]).collect()
}

/// The gateway takes a plugin's internal hooks only as it loads the plugin.
pub async fn reload_plugin(client: &mut GatewayClient) -> anyhow::Result<String> {
    let params = json!({"plugins": [{"pluginId": ID}]});
    for _ in 0..MAX_RELOAD_ATTEMPTS {
        match client.call("plugins.reload", params.clone()).await {
            // It is still applying the patch, and tells nobody when that ends.
            Err(error) if format!("{error:#}").contains("already running") => {}
            answer => return answer.context("restart the gateway"),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    anyhow::bail!("the gateway stayed busy; restart it")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_on_this_host_is_saved_only_if_it_is_the_gateways() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "// Mine.\n{token: 'secret'}").unwrap();
        let saved = |path: &std::path::Path, raw: Option<&str>| {
            original_text(&json!({"path": path, "raw": raw, "parsed": {}}))
        };
        let [same, other] = ["Mine", "Theirs"].map(|it| format!("// {it}.\n{{token: '{MASK}'}}"));
        assert!(saved(file.path(), Some(&same)).contains("secret"));
        assert_eq!(saved(file.path(), Some(&other)), other);
        assert_eq!(saved(&file.path().join("absent"), None), "{}\n");
    }
}
