//! The settings with which the gateway loads the plugin, and the plugin reaches the proxy.

use serde_json::{Value, json};

use super::{Change, Setup};
use crate::config::PluginSettings;
use crate::plugin::ID;
use crate::value::items;

const PLUGIN_ENTRY: &str = "/plugins/entries/context-proxy";

impl Setup<'_> {
    /// For a gateway that does not run the plugin yet. It must never run it without its hooks or its secret.
    pub fn loading_changes(&self, folder: &str, plugin: &PluginSettings) -> Vec<Change> {
        let reasons = ["the gateway has not loaded the plugin", "nothing"];
        let append = |pointer: &str, item: &str| {
            let list = items(self.at(pointer)).filter(|it| *it != item).cloned();
            let list: Value = list.chain([json!(item)]).collect();
            Change::new(pointer, list, reasons)
        };
        let enabled = Change::new(&format!("{PLUGIN_ENTRY}/enabled"), true, reasons);
        let mut settings = self.settings.clone();
        enabled.apply(&mut settings);
        let once_enabled = Setup {
            settings: &settings,
            ..self.clone()
        };
        let mut changes = vec![append("/plugins/load/paths", folder), enabled];
        // An empty list allows every plugin.
        if self.at("/plugins/allow/0").is_string() {
            changes.push(append("/plugins/allow", ID));
        }
        changes.extend(once_enabled.plugin_hook_changes());
        changes.extend(once_enabled.connection_changes(plugin));
        changes
    }

    /// `openclaw plugins install` loads the plugin, and leaves its hooks off.
    pub(super) fn plugin_hook_changes(&self) -> Vec<Change> {
        let is_installed = self.has_plugin && self.at(PLUGIN_ENTRY).is_object();
        let reasons = [
            "the gateway drops the plugin's hooks, so every turn is refused",
            "nothing",
        ];
        let switches = [
            ("allowConversationAccess", false),
            ("allowPromptInjection", true),
        ];
        let changes = switches.into_iter().filter_map(|(name, default)| {
            let pointer = format!("{PLUGIN_ENTRY}/hooks/{name}");
            let is_allowed = self.at(&pointer).as_bool().unwrap_or(default);
            (is_installed && !is_allowed).then(|| Change::new(&pointer, true, reasons))
        });
        changes.collect()
    }

    /// `openclaw plugins install` also leaves the plugin without the proxy's address and secret.
    pub fn connection_changes(&self, plugin: &PluginSettings) -> Vec<Change> {
        let (entry, port) = (self.at(PLUGIN_ENTRY), plugin.listen.port());
        let is_elsewhere = ![0, PluginSettings::DEFAULT_PORT].contains(&port);
        let url = is_elsewhere.then(|| format!("http://127.0.0.1:{port}"));
        let wanted = [
            ("url", url),
            ("secret", Some(plugin.secret.expose().clone())),
        ];
        let changes = wanted.into_iter().filter_map(|(name, value)| {
            let value = value.filter(|_| entry.is_object() && entry["config"][name].is_null())?;
            let reasons = ["the plugin cannot call the proxy", "nothing"];
            let pointer = format!("{PLUGIN_ENTRY}/config/{name}");
            Some(Change::new(&pointer, value, reasons))
        });
        changes.collect()
    }
}
