//! Which of the gateway's settings let one user reach another, and what to set instead.

mod models;
#[cfg(test)]
mod tests;
mod tools;

use std::fmt;

pub use models::unbilled_providers;
use serde_json::{Value, json};

use crate::config::PluginSettings;
use crate::value::{items, members};

const PLUGIN_ENTRY: &str = "/plugins/entries/context-proxy";
const DM_SCOPES: [&str; 2] = ["per-channel-peer", "per-account-channel-peer"];
/// In the other modes, a second person's message joins the first one's run.
const QUEUE_MODES: [&str; 2] = ["followup", "interrupt"];

/// A gateway, and what the proxy knows besides.
pub struct Setup<'a> {
    pub settings: &'a Value,
    /// 2026.2.12 has fewer settings, and refuses the others.
    pub is_older: bool,
    pub has_plugin: bool,
    pub shares_tools: bool,
}

pub struct Change {
    /// A JSON pointer.
    pointer: String,
    value: Value,
    pub danger: &'static str,
    gives_up: &'static str,
}

impl Change {
    fn new(pointer: &str, value: impl Into<Value>, reasons: [&'static str; 2]) -> Self {
        let [danger, gives_up] = reasons;
        Self {
            pointer: pointer.to_owned(),
            value: value.into(),
            danger,
            gives_up,
        }
    }

    /// As `config.patch` takes it.
    pub fn patch(&self) -> Value {
        let keys = self.pointer.rsplit('/').filter(|key| !key.is_empty());
        keys.fold(self.value.clone(), |inner, key| json!({key: inner}))
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let setting = self.pointer[1..].replace('/', ".");
        let value = match setting.ends_with(".secret") {
            true => "the value of plugin.secret".into(),
            false => self.value.to_string(),
        };
        write!(f, "{setting} to {value}, which gives up {}", self.gives_up)
    }
}

/// Objects are merged, and anything else is replaced.
pub fn merge(target: &mut Value, patch: Value) {
    match patch {
        Value::Object(members) if target.is_object() => {
            for (key, value) in members {
                merge(&mut target[key], value);
            }
        }
        other => *target = other,
    }
}

impl Setup<'_> {
    pub fn changes(&self) -> Vec<Change> {
        let mut changes = self.conversation_changes();
        if !self.shares_tools {
            changes.extend(self.memory_changes());
        }
        if !self.shares_tools && !self.has_plugin {
            changes.extend(self.tool_changes());
        }
        changes.extend(self.maintenance_changes());
        changes.extend(self.runner_change());
        changes.extend(self.hook_changes());
        changes
    }

    /// What only the operator can decide how to mend.
    pub fn faults(&self) -> Vec<String> {
        let mut faults = self.runner_faults();
        for (name, channel) in members(self.at("/channels")) {
            let is_channel = !["defaults", "modelByChannel"].contains(&name);
            if is_channel && channel["enabled"] != false && !self.has_plugin {
                faults.push(format!(
                    "the channel {name} is on, and its users never cross the proxy; run \
                     `context-proxy plugin FOLDER`, or set channels.{name}.enabled to false"
                ));
            }
        }
        for (index, binding) in items(self.at("/bindings")).enumerate() {
            let dms = &binding["session"]["dmScope"];
            let groups = &binding["session"]["groupScope"];
            if !(dms.is_null() || is_one_of(dms, &DM_SCOPES)) || groups == "main" {
                faults.push(format!(
                    "bindings[{index}].session puts several people in one conversation; remove it"
                ));
            }
        }
        let memory = self.at("/plugins/slots/memory");
        if memory.is_string() && !is_one_of(memory, &["memory-core", "none"]) && !self.shares_tools
        {
            faults.push(format!(
                "the plugin {memory} keeps one memory for all users; remove plugins.slots.memory, \
                 or set conversations.shared_tools in proxy.toml"
            ));
        }
        faults
    }

    fn conversation_changes(&self) -> Vec<Change> {
        let mut changes = Vec::new();
        let mut require = |pointer: &str, safe: &[&str], default: &str, reasons| {
            if !safe.contains(&self.at(pointer).as_str().unwrap_or(default)) {
                changes.push(Change::new(pointer, safe[0], reasons));
            }
        };
        let mixed = [
            "several people's messages can share one conversation",
            "one history across senders and channels",
        ];
        require("/session/dmScope", &DM_SCOPES, "main", mixed);
        require("/session/groupScope", &["per-group"], "per-group", mixed);
        require("/session/scope", &["per-sender"], "per-sender", mixed);
        let steered = [
            "a second person's message can run under the first one's block",
            "steering a run that is under way",
        ];
        require("/messages/queue/mode", &QUEUE_MODES, "steer", steered);
        for (channel, _) in members(self.at("/messages/queue/byChannel")) {
            let pointer = format!("/messages/queue/byChannel/{channel}");
            require(&pointer, &QUEUE_MODES, "steer", steered);
        }
        changes
    }

    /// An archived conversation leaves its owner's list, and refuses their next turn.
    fn maintenance_changes(&self) -> Vec<Change> {
        let default = if self.is_older { "warn" } else { "enforce" };
        let mode = self.at("/session/maintenance/mode").as_str();
        let is_enforced = mode.unwrap_or(default) == "enforce";
        let reasons = [
            "the gateway locks users out of their conversations by age or by number",
            "the gateway's own clearing of old conversations",
        ];
        let mut limits = vec![
            ("pruneAfter", json!("36500d")),
            ("maxEntries", json!(100_000_000)),
        ];
        limits.extend((!self.is_older).then_some(("archiveDashboardAfter", json!(false))));
        let changes = limits.into_iter().filter_map(|(name, value)| {
            let pointer = format!("/session/maintenance/{name}");
            (is_enforced && *self.at(&pointer) != value)
                .then(|| Change::new(&pointer, value, reasons))
        });
        changes.collect()
    }

    /// What the gateway writes or recalls by itself, with no regard to whose it is.
    fn memory_changes(&self) -> Vec<Change> {
        let is_newer = !self.is_older;
        let has_memory = self.at("/plugins/enabled") != false
            && self.at("/plugins/slots/memory") != "none"
            && self.at("/plugins/entries/memory-core/enabled") != false;
        let has_hooks = self.at("/hooks/internal/enabled") == true;
        let written = "the gateway writes all users' conversations into one memory";
        let recalled = "the gateway puts the shared memory into any user's run";
        // Each switch, whether it is on when it is not written, and what is lost with it.
        #[rustfmt::skip]
        let switches = [
            ("/plugins/entries/memory-core/config/dreaming/enabled", is_newer && has_memory, written, "the nightly sorting of notes"),
            ("/hooks/internal/entries/session-memory/enabled", has_hooks, written, "a note of each conversation that is reset"),
            ("/agents/defaults/startupContext/enabled", is_newer, recalled, "recent notes after a reset"),
            ("/plugins/entries/active-memory/enabled", false, recalled, "recall before each reply"),
            ("/memory/search/rememberAcrossConversations", false, recalled, "recall from other conversations"),
        ];
        let mut changes = Vec::new();
        for (pointer, default, danger, cost) in switches {
            if self.at(pointer).as_bool().unwrap_or(default) {
                changes.push(Change::new(pointer, false, [danger, cost]));
            }
        }
        let flush = "/agents/defaults/compaction/memoryFlush/enabled";
        if self.at(flush) != false && !self.has_plugin {
            let reasons = [written, "notes before a compaction"];
            changes.push(Change::new(flush, false, reasons));
        }
        let learning = "/skills/workshop/autonomous/mode";
        if is_newer && !is_one_of(self.at(learning), &["off", "propose"]) {
            let danger = "the gateway turns one user's conversation into a skill for all";
            changes.push(Change::new(learning, "off", [danger, "self-taught skills"]));
        }
        changes
    }

    /// `openclaw plugins install` loads the plugin, and leaves its hooks off.
    fn hook_changes(&self) -> Vec<Change> {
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

    fn at(&self, pointer: &str) -> &Value {
        self.settings.pointer(pointer).unwrap_or_default()
    }
}

/// The agents that have settings of their own, in either release's form.
fn agents(settings: &Value) -> impl Iterator<Item = &Value> {
    let entries = members(&settings["agents"]["entries"]).map(|(_, agent)| agent);
    entries.chain(items(&settings["agents"]["list"]))
}

fn is_one_of(value: &Value, choices: &[&str]) -> bool {
    value.as_str().is_some_and(|text| choices.contains(&text))
}
