//! What `--fix` wrote for a gateway with no plugin, and takes back once the plugin runs.

use serde_json::{Value, json};

use super::tools::{SAFE, VISIBILITY};
use super::{Change, MEMORY_FLUSH, Setup};
use crate::value::items;

/// What earlier releases put at the end of `tools.deny`: from the manual, with no profile, and
/// with the profile `coding`.
const DENIED: [&str; 3] = [
    "group:fs group:runtime group:memory group:ui group:messaging group:nodes intent cron gateway plugins openclaw \
     skill_workshop view_image pdf conversations_list conversations_send conversations_turn",
    "read write edit apply_patch ls exec process memory_search memory_get intent browser canvas screen terminal \
     portal cron gateway plugins openclaw message nodes computer skill_workshop view_image pdf conversations_list \
     conversations_send conversations_turn",
    "read write edit apply_patch ls exec process memory_search memory_get cron skill_workshop view_image pdf \
     conversations_list conversations_send conversations_turn",
];
/// On the older gateway, these followed.
const DENIED_IF_OLDER: &str =
    "sessions sessions_list sessions_history sessions_search sessions_send session_status";
const REASONS: [&str; 2] = [
    "a setting for a gateway with no plugin takes users' own memory or conversations from their runs",
    "nothing, since the plugin guards each user's run",
];

impl Setup<'_> {
    pub(super) fn leftover_changes(&self) -> Vec<Change> {
        let mut changes = Vec::from_iter(self.deny_change());
        for scope in self.scopes() {
            let pointer = format!("{scope}/tools/allow");
            if self.is_our_list(self.at(&pointer)) {
                changes.push(Change::new(&pointer, Value::Null, REASONS));
            }
            let pointer = format!("{scope}/tools/toolsBySender");
            if *self.at(&pointer) == json!({"*": {"deny": ["read"]}}) {
                changes.push(Change::new(&pointer, Value::Null, REASONS));
            }
        }
        let switches = [(VISIBILITY, json!("tree")), (MEMORY_FLUSH, json!(false))];
        let written = Vec::from_iter(switches.iter().filter(|(at, value)| self.at(at) == value));
        // One of these alone is the operator's own choice.
        if !changes.is_empty() || written.len() == switches.len() {
            for (pointer, _) in written {
                changes.push(Change::new(pointer, Value::Null, REASONS));
            }
        }
        changes
    }

    /// The broker's MCP server does not count, since the plugin may have taken its place.
    fn is_our_list(&self, allow: &Value) -> bool {
        let ours = json!(self.safe_tools_of(&Value::Null));
        let is_built_in = |tool: &&Value| !tool.as_str().is_some_and(|it| it.ends_with("__*"));
        let is_from_older = *allow == json!(SAFE.map(|(tool, _)| tool));
        let written = items(allow).filter(is_built_in);
        is_from_older || written.eq(items(&ours).filter(is_built_in))
    }

    /// The operator's own entries stand before ours, and stay.
    fn deny_change(&self) -> Option<Change> {
        let denied = Vec::from_iter(items(self.at("/tools/deny")).filter_map(Value::as_str));
        let denied = without_ending(&denied, DENIED_IF_OLDER).unwrap_or(&denied);
        let own = DENIED
            .iter()
            .find_map(|ours| without_ending(denied, ours))?;
        let own = (!own.is_empty()).then_some(own);
        Some(Change::new("/tools/deny", own, REASONS))
    }
}

fn without_ending<'a>(list: &'a [&'a str], ending: &'a str) -> Option<&'a [&'a str]> {
    list.strip_suffix(Vec::from_iter(ending.split(' ')).as_slice())
}
