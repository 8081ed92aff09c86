//! Which of the gateway's settings let one user reach another, and what to set instead.

mod agents;
mod change;
mod hooks;
mod leftovers;
mod models;
mod plugin;
#[cfg(test)]
mod tests;
mod tools;

pub use agents::Agent;
pub use change::{Change, name};
pub use hooks::HOOKS_SWITCH;
pub use models::unbilled_providers;
use proxy_core::run::AgentId;
use serde_json::{Value, json};

use crate::value::{items, members};

const DM_SCOPES: [&str; 2] = ["per-channel-peer", "per-account-channel-peer"];
/// In the other modes, a second person's message joins the first one's run.
const QUEUE_MODES: [&str; 2] = ["followup", "interrupt"];
const MEMORY_FLUSH: &str = "/agents/defaults/compaction/memoryFlush/enabled";
const MIXED_ON_WRITING: &str = "the gateway writes all users' conversations into one memory";
/// The plugins that may fill each slot. Any other may recall one user's words for another.
const SLOTS: [(&str, [&str; 2]); 2] = [
    ("memory", ["memory-core", "none"]),
    ("contextEngine", ["legacy", "none"]),
];

/// A gateway, and what the proxy knows besides.
#[derive(Clone, Default)]
pub struct Setup<'a> {
    pub settings: &'a Value,
    /// The JSON Schema of the settings. Null stands for a gateway that has them all.
    pub schema: &'a Value,
    /// The internal hooks that it has found.
    pub hooks: &'a Value,
    /// 2026.2.12 has other defaults, and one runner.
    pub is_older: bool,
    pub default_agent: AgentId,
    /// The gateway has loaded the plugin.
    pub runs_plugin: bool,
    /// The proxy expects it to.
    pub has_plugin: bool,
    pub shares_tools: bool,
    /// `conversations.agents`.
    pub listed_agents: Option<&'a [AgentId]>,
    /// The address of the broker's MCP server.
    pub broker: Option<String>,
}

impl Setup<'_> {
    pub fn changes(&self) -> Vec<Change> {
        let mut changes = self.conversation_changes();
        if !self.shares_tools {
            changes.extend(self.memory_changes());
        }
        if self.needs_closing() {
            changes.extend(self.tool_changes());
        }
        if self.has_plugin && self.runs_plugin {
            changes.extend(self.leftover_changes());
        }
        changes.extend(self.maintenance_changes());
        changes.extend(self.runner_change());
        changes.extend(self.internal_hook_changes());
        changes.extend(self.plugin_hook_changes());
        changes.retain(|change| self.has(&change.pointer));
        changes
    }

    /// Whether only the gateway's settings keep users' runs from the agent's files and memory.
    pub fn needs_closing(&self) -> bool {
        !self.has_plugin && !self.shares_tools
    }

    /// What only the operator can decide how to mend.
    pub fn faults(&self) -> Vec<String> {
        let mut faults = self.runner_faults();
        for name in self.channels().filter(|_| !self.has_plugin) {
            faults.push(format!(
                "the channel {name} is on, and its users never cross the proxy; run \
                 `context-proxy plugin FOLDER`, or set channels.{name}.enabled to false"
            ));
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
        for (slot, safe) in SLOTS {
            let plugin = &self.at("/plugins/slots")[slot];
            if plugin.is_string() && !is_one_of(plugin, &safe) && !self.shares_tools {
                faults.push(format!(
                    "the plugin {plugin} may keep one memory for all users; remove \
                     plugins.slots.{slot}, or set conversations.shared_tools in proxy.toml"
                ));
            }
        }
        faults
    }

    /// What would keep the code of `/link` from arriving, on one of the [`channels`](Self::channels).
    pub fn link_faults(&self, name: &str) -> Vec<String> {
        let channel = &self.at("/channels")[name];
        let accounts =
            members(&channel["accounts"]).filter(|(_, account)| account["enabled"] != false);
        let mut places = Vec::from_iter(
            accounts.map(|(id, account)| (format!("channels.{name}.accounts.{id}"), account)),
        );
        if places.is_empty() {
            places.push((format!("channels.{name}"), channel));
        }
        let faults = places.into_iter().filter_map(|(path, own)| {
            let written = |key: &str| own.get(key).unwrap_or(&channel[key]);
            let policy = written("dmPolicy").as_str().unwrap_or("pairing");
            let is_open = policy == "open" && items(written("allowFrom")).any(|sender| sender == "*");
            (!is_open).then(|| format!(
                "a stranger's code does not get past {path}.dmPolicy (\"{policy}\") and its allowFrom; set \
                 them to \"open\" and [\"*\"], or leave {name} out of caller.resolve.sources"
            ))
        });
        faults.collect()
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
        let notices = "/session/notifyOnCreate";
        if self.at(notices) != false {
            let danger = "the titles of users' conversations go to the operator's heartbeat";
            changes.push(Change::new(
                notices,
                false,
                [danger, "notices of new conversations"],
            ));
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
        let limits = [
            ("pruneAfter", json!("36500d")),
            ("maxEntries", json!(100_000_000)),
            ("archiveDashboardAfter", json!(false)),
        ];
        let changes = limits.into_iter().filter_map(|(name, value)| {
            let pointer = format!("/session/maintenance/{name}");
            (is_enforced && *self.at(&pointer) != value)
                .then(|| Change::new(&pointer, value, reasons))
        });
        changes.collect()
    }

    /// What the gateway writes or recalls by itself, with no regard to whose it is.
    fn memory_changes(&self) -> Vec<Change> {
        let has_memory = self.at("/plugins/enabled") != false
            && self.at("/plugins/slots/memory") != "none"
            && self.at("/plugins/entries/memory-core/enabled") != false;
        let learned = "the gateway turns one user's conversation into a skill for all";
        let recalled = "the gateway puts the shared memory into any user's run";
        // Each switch, whether it is on when it is not written, and what is lost with it.
        #[rustfmt::skip]
        let switches = [
            ("/plugins/entries/memory-core/config/dreaming/enabled", has_memory, MIXED_ON_WRITING, "the nightly sorting of notes"),
            ("/agents/defaults/startupContext/enabled", true, recalled, "recent notes after a reset"),
            ("/plugins/entries/active-memory/enabled", false, recalled, "recall before each reply"),
            ("/plugins/entries/memory-wiki/config/context/includeCompiledDigestPrompt", false, recalled, "the wiki's digest in each prompt"),
            ("/skills/workshop/autonomous/enabled", false, learned, "self-taught skills"),
        ];
        let mut changes = Vec::new();
        for (pointer, default, danger, cost) in switches {
            if self.at(pointer).as_bool().unwrap_or(default) {
                changes.push(Change::new(pointer, false, [danger, cost]));
            }
        }
        if self.at(MEMORY_FLUSH) != false && !self.has_plugin {
            let reasons = [MIXED_ON_WRITING, "notes before a compaction"];
            changes.push(Change::new(MEMORY_FLUSH, false, reasons));
        }
        // An agent's own value wins over the global one.
        for scope in self.scopes() {
            let pointer = format!("{scope}/memory/search/rememberAcrossConversations");
            if self.at(&pointer) == true {
                let reasons = [recalled, "recall from other conversations"];
                changes.push(Change::new(&pointer, false, reasons));
            }
        }
        let learning = "/skills/workshop/autonomous/mode";
        if !is_one_of(self.at(learning), &["off", "propose"]) {
            changes.push(Change::new(
                learning,
                "off",
                [learned, "self-taught skills"],
            ));
        }
        changes
    }

    /// The OpenAI routes are off until they are written.
    pub fn route_changes(&self) -> Vec<Change> {
        let reasons = ["the gateway has no route for a turn over HTTP", "nothing"];
        let switch = |name| format!("/gateway/http/endpoints/{name}/enabled");
        let switches = ["chatCompletions", "responses"].map(switch);
        let is_unwritten = switches.iter().all(|pointer| self.at(pointer).is_null());
        let changes = switches.iter().filter(|_| is_unwritten);
        changes.map(|it| Change::new(it, true, reasons)).collect()
    }

    /// The names of those that are on.
    pub fn channels(&self) -> impl Iterator<Item = &str> {
        members(self.at("/channels")).filter_map(|(name, channel)| {
            let is_channel = !["defaults", "modelByChannel"].contains(&name);
            (is_channel && channel["enabled"] != false).then_some(name)
        })
    }

    /// Whether this gateway has the setting. It refuses a whole patch for one that it lacks.
    fn has(&self, pointer: &str) -> bool {
        let found = pointer
            .split('/')
            .skip(1)
            .try_fold(self.schema, |schema, key| {
                let named = schema["properties"].get(key);
                named
                    .or(schema.get("items"))
                    .or(schema.get("additionalProperties"))
            });
        self.schema.is_null() || found.is_some_and(|schema| schema != false)
    }

    fn at(&self, pointer: &str) -> &Value {
        self.settings.pointer(pointer).unwrap_or_default()
    }
}

fn is_one_of(value: &Value, choices: &[&str]) -> bool {
    value.as_str().is_some_and(|text| choices.contains(&text))
}
