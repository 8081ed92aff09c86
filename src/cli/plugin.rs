//! `plugin`: writes the gateway plugin to a folder.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::{Args, ValueHint};
use serde_json::Value;

use super::check::unsafe_settings::Setup;
use super::say;
use crate::plugin::{self, package};

#[derive(Args)]
pub struct PluginOptions {
    /// A new or empty folder, or one that holds an earlier copy of the plugin
    #[arg(value_hint = ValueHint::DirPath)]
    folder: PathBuf,
}

/// Only the JSON goes to standard output, so that a script can merge it.
pub fn run(options: &PluginOptions) -> anyhow::Result<()> {
    let folder = write(&options.folder)?;
    eprintln!(
        "The plugin is in {}. Merge this into openclaw.json:\n",
        folder.display()
    );
    let mut settings = package::gateway_settings(&folder.to_string_lossy());
    let setup = Setup {
        settings: &settings,
        has_plugin: true,
        ..Setup::default()
    };
    for change in setup.changes() {
        change.apply(&mut settings);
    }
    say(&format!("{settings:#}"))?;
    eprintln!(
        "\nAdd this to proxy.toml:\n\n[plugin]\nsecret = \"${{PLUGIN_SECRET}}\"\n\n\
         Give the gateway and the proxy the same PLUGIN_SECRET (`openssl rand -hex 32` makes one),\n\
         restart both, and run `context-proxy check --fix --gateway-token TOKEN`."
    );
    Ok(())
}

/// Returns the folder's absolute path.
pub fn write(folder: &Path) -> anyhow::Result<PathBuf> {
    write_files(folder).with_context(|| format!("cannot write the plugin to {}", folder.display()))
}

fn write_files(folder: &Path) -> anyhow::Result<PathBuf> {
    fs::create_dir_all(folder)?;
    let files = package::files();
    if let Some((name, _)) = files.iter().find(|(name, _)| folder.join(name).exists()) {
        ensure!(
            holds_the_plugin(folder),
            "it would replace {name}, which is not the plugin's; name a folder of its own"
        );
    }
    for (name, content) in files {
        fs::write(folder.join(name), content)?;
    }
    Ok(folder.canonicalize()?)
}

fn holds_the_plugin(folder: &Path) -> bool {
    let manifest = fs::read(folder.join(package::MANIFEST)).unwrap_or_default();
    serde_json::from_slice::<Value>(&manifest).is_ok_and(|manifest| manifest["id"] == plugin::ID)
}
