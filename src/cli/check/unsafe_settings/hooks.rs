//! The gateway's internal hooks: the plugin needs them on, and one of them mixes users.

use serde_json::Value;

use super::{Change, MIXED_ON_WRITING, Setup};
use crate::value::{items, members};

pub const HOOKS_SWITCH: &str = "/hooks/internal/enabled";
const MIXING_HOOK: &str = "session-memory";

impl Setup<'_> {
    /// Every other hook stays as it is, on or off.
    pub(super) fn internal_hook_changes(&self) -> Vec<Change> {
        let is_off = self.at(HOOKS_SWITCH) == false;
        let mut changes = Vec::new();
        if is_off && self.has_plugin {
            let danger =
                "the gateway drops the plugin's hook for memory, so users' runs are refused";
            changes.push(Change::new(HOOKS_SWITCH, true, [danger, "nothing"]));
            let reasons = ["this hook would come on with the plugin's", "nothing"];
            let hooks = self.other_hooks().chain([MIXING_HOOK]);
            changes.extend(hooks.map(|hook| switch(hook, false, reasons)));
        } else if self.hook_mixes_users() {
            let cost = "a note of each conversation that is reset";
            changes.push(switch(MIXING_HOOK, false, [MIXED_ON_WRITING, cost]));
            if members(self.at("/hooks/internal/entries")).next().is_none() {
                let reasons = [
                    "an entry for one hook turns off those that have none",
                    "nothing",
                ];
                changes.extend(self.other_hooks().map(|hook| switch(hook, true, reasons)));
            }
        }
        changes
    }

    fn hook_mixes_users(&self) -> bool {
        let entry = &self.at("/hooks/internal/entries")[MIXING_HOOK];
        let has_folders = self.at("/hooks/internal/load/extraDirs/0").is_string();
        let is_selected = self.at(HOOKS_SWITCH) == true || has_folders || entry.is_object();
        let is_off = self.at(HOOKS_SWITCH) == false || entry["enabled"] == false;
        is_selected && !is_off && !self.shares_tools
    }

    fn other_hooks(&self) -> impl Iterator<Item = &str> {
        let can_load = |it: &&Value| it["enabledByConfig"] == true && it["managedByPlugin"] != true;
        let hooks = items(self.hooks).filter(can_load);
        let keys = hooks.filter_map(|hook| hook["hookKey"].as_str());
        keys.filter(|key| *key != MIXING_HOOK)
    }
}

fn switch(hook: &str, is_on: bool, reasons: [&'static str; 2]) -> Change {
    let pointer = format!("/hooks/internal/entries/{hook}/enabled");
    Change::new(&pointer, is_on, reasons)
}
