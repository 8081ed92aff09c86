//! The tools with which one user's run reaches another's data, where no plugin guards them.

use serde_json::Value;

use super::{Change, Setup, agents, is_one_of};
use crate::value::items;

/// Tools that the gateway's settings treat alike.
struct Family {
    names: &'static [&'static str],
    group: &'static str,
    /// Those that have them, besides `full`.
    profiles: &'static [&'static str],
}

const CHATTING: &[&str] = &["coding", "messaging"];

#[rustfmt::skip]
const SHARED: [Family; 12] = [
    Family { names: &["read", "write", "edit", "apply_patch", "ls"], group: "group:fs", profiles: &["coding"] },
    Family { names: &["exec", "process"], group: "group:runtime", profiles: &["coding"] },
    Family { names: &["memory_search", "memory_get"], group: "group:memory", profiles: &["coding"] },
    Family { names: &["intent"], group: "group:plugins", profiles: &[] },
    Family { names: &["browser", "canvas", "screen", "terminal", "portal"], group: "group:ui", profiles: &[] },
    Family { names: &["cron"], group: "group:automation", profiles: &["coding"] },
    Family { names: &["gateway", "plugins", "openclaw"], group: "group:automation", profiles: &[] },
    Family { names: &["message"], group: "group:messaging", profiles: &["messaging"] },
    Family { names: &["nodes", "computer"], group: "group:nodes", profiles: &[] },
    Family { names: &["skill_workshop"], group: "group:agents", profiles: &["coding"] },
    Family { names: &["view_image", "pdf"], group: "group:media", profiles: &["coding"] },
    Family { names: &["conversations_list", "conversations_send", "conversations_turn"], group: "group:sessions", profiles: CHATTING },
];

/// The newer gateway can confine these to a run's own conversation.
#[rustfmt::skip]
const SESSIONS: [Family; 2] = [
    Family { names: &["sessions", "sessions_list", "sessions_history", "sessions_search", "sessions_send"], group: "group:sessions", profiles: CHATTING },
    Family { names: &["session_status"], group: "group:sessions", profiles: &["minimal", "coding", "messaging"] },
];

impl Setup<'_> {
    pub(super) fn tool_changes(&self) -> Vec<Change> {
        let mut changes = Vec::new();
        let mut open = self.open_tools(&SHARED);
        let sessions = self.open_tools(&SESSIONS);
        let visibility = "/tools/sessions/visibility";
        if self.is_older {
            open.extend(sessions);
        } else if !sessions.is_empty() && !is_one_of(self.at(visibility), &["self", "tree"]) {
            let reasons = [
                "any user's run can read and write everyone's conversations",
                "the session tools beyond a conversation and its sub-agents",
            ];
            changes.push(Change::new(visibility, "tree", reasons));
        }
        if !open.is_empty() {
            let denied = items(self.at("/tools/deny")).cloned();
            let denied: Value = denied.chain(open.into_iter().map(Value::from)).collect();
            let reasons = [
                "any user's run has tools that reach everyone's files and notes",
                "those tools; the plugin keeps memory for each account, and \
                 conversations.shared_tools in proxy.toml accepts them as they are",
            ];
            changes.push(Change::new("/tools/deny", denied, reasons));
        }
        changes
    }

    /// Those that some agent has.
    fn open_tools(&self, families: &[Family]) -> Vec<&'static str> {
        let global = self.at("/tools");
        let mut policies: Vec<_> = agents(self.settings).map(|agent| &agent["tools"]).collect();
        if policies.is_empty() {
            policies.push(global);
        }
        let open = families.iter().flat_map(|family| {
            let is_open = |name: &&str| policies.iter().any(|own| family.has(name, global, own));
            family.names.iter().copied().filter(is_open)
        });
        open.collect()
    }
}

impl Family {
    /// An agent's `own` policy replaces the profile, and can otherwise only take away.
    fn has(&self, name: &str, global: &Value, own: &Value) -> bool {
        let lists = |list: &Value| items(list).any(|entry| self.is_meant(name, entry));
        let is_added = lists(&own["alsoAllow"]) || lists(&global["alsoAllow"]);
        let profile = own["profile"].as_str().or(global["profile"].as_str());
        let is_in_profile = profile.is_none_or(|it| it == "full" || self.profiles.contains(&it));
        let permits = |policy: &Value| {
            let allows_all = items(&policy["allow"]).next().is_none();
            !lists(&policy["deny"]) && (allows_all || is_added || lists(&policy["allow"]))
        };
        (is_in_profile || is_added) && permits(global) && permits(own)
    }

    fn is_meant(&self, name: &str, entry: &Value) -> bool {
        let entry = entry.as_str().unwrap_or_default().trim().to_lowercase();
        match entry.split_once('*') {
            Some((start, end)) => name.starts_with(start) && name.ends_with(end),
            None if entry == "group:openclaw" => {
                !["group:fs", "group:runtime", "group:plugins"].contains(&self.group)
            }
            None if entry == "bash" => name == "exec",
            None if entry == "automations" => name == "cron",
            None => entry == name || entry == self.group,
        }
    }
}
