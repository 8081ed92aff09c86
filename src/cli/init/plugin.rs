//! What `init` adds for the plugin.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::Context;
use serde_json::Value;

use super::text::string;
use crate::cli::plugin;

const VARIABLE: &str = "PLUGIN_SECRET";
const SECRET_FILE: &str = "plugin.secret";

pub struct PluginSection {
    pub text: String,
    /// What the operator must know or do.
    pub note: Option<String>,
}

/// Writes the plugin to `folder`, if there is one, and a secret to `home`, if one is needed. `entry`
/// is the plugin's in the gateway's settings, or null.
pub fn set_up(folder: Option<&Path>, entry: &Value, home: &Path) -> anyhow::Result<PluginSection> {
    let mut text =
        "\n# `check --fix` gives the gateway the plugin and this secret.\n[plugin]\n".to_owned();
    if let Some(folder) = folder {
        let folder = plugin::write(folder)?;
        text += &format!("folder = {}\n", string(&folder.to_string_lossy()));
    }
    let file = home.join(SECRET_FILE);
    let (in_variable, in_file) = (VARIABLE.to_owned(), format!("file:{SECRET_FILE}"));
    let (source, note) = if std::env::var(VARIABLE).is_ok_and(|it| !it.trim().is_empty()) {
        (in_variable, None)
    } else if file.exists() {
        (in_file, None)
    } else if entry["config"]["secret"].is_null() {
        write_secret(&file).with_context(|| format!("cannot write {}", file.display()))?;
        let note = format!(
            "The plugin's secret is in {}. Keep it out of version control.",
            file.display()
        );
        (in_file, Some(note))
    } else {
        let note = format!("Set {VARIABLE} to the secret that the plugin has in openclaw.json.");
        (in_variable, Some(note))
    };
    text += &format!("secret = \"${{{source}}}\"\n");
    Ok(PluginSection { text, note })
}

fn write_secret(path: &Path) -> std::io::Result<()> {
    let mut options = OpenOptions::new();
    let mut file = options
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)?;
    writeln!(file, "{:032x}", rand::random::<u128>())
}
