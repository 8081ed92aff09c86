//! The tools that users' runs may have where no plugin guards them.

use itertools::Itertools;
use serde_json::{Value, json};

use super::agents::{Agent, agent_named, agents};
use super::{Change, Setup, is_one_of, name};
use crate::value::{items, members};

pub const VISIBILITY: &str = "/tools/sessions/visibility";

/// Tools that reach no other user, each with its group.
#[rustfmt::skip]
pub const SAFE: [(&str, &str); 4] = [
    ("web_search", "web"), ("web_fetch", "web"), ("sessions_spawn", "sessions"), ("agents_list", "agents"),
];
/// Only for a gateway that can confine a run to its own conversation and sub-agents. Even that one
/// lets `sessions_send` write to `main`.
#[rustfmt::skip]
const SAFE_IF_CONFINED: [(&str, &str); 8] = [
    ("x_search", "web"), ("sessions_yield", "sessions"), ("subagents", "sessions"), ("agents_wait", "sessions"),
    ("sessions_list", "sessions"), ("sessions_search", "sessions"), ("sessions_history", "sessions"),
    ("session_status", "sessions"),
];
/// How the keys of the jobs that the gateway schedules for itself start.
const GATEWAYS_JOBS: [&str; 3] = ["heartbeat:", "skill-collection-review:", "memory-core:"];

impl Setup<'_> {
    pub(super) fn tool_changes(&self) -> Vec<Change> {
        let mut changes = Vec::new();
        if !is_one_of(self.at(VISIBILITY), &["self", "tree"]) {
            let reasons = [
                "any user's run can read and write everyone's conversations",
                "the session tools beyond a conversation and its sub-agents",
            ];
            changes.push(Change::new(VISIBILITY, "tree", reasons));
        }
        let reasons = [
            "any user's run has tools that reach everyone's files and notes",
            "every other tool; the plugin keeps memory for each account, and \
             conversations.shared_tools in proxy.toml accepts the tools as they are",
        ];
        for pointer in self.open_policies() {
            let change = |list, to| Change::new(&format!("{pointer}/{list}"), to, reasons);
            let policy = self.at(&pointer);
            let kept = self.safe_tools_of(&policy["allow"]);
            // To the gateway, an empty `allow` is every tool.
            if kept.is_empty() {
                changes.push(change("deny", json!(["*"])));
            }
            changes.push(change("allow", json!(kept)));
            // It refuses the two lists side by side.
            if items(&policy["alsoAllow"]).next().is_some() {
                changes.push(change("alsoAllow", json!([])));
            }
        }
        changes.extend(self.attachment_changes());
        changes
    }

    /// A reply attaches the host's files unless its sender is denied `read`, whatever `allow` says.
    fn attachment_changes(&self) -> Vec<Change> {
        let reasons = [
            "any user's reply can attach any file of the workspace",
            "files in replies, but for those that a tool made",
        ];
        let (guarded, mut changes) = (self.users_policies(), Vec::new());
        let policies = self.scopes().into_iter().map(|scope| scope + "/tools");
        // An agent's own entries win over the global ones.
        for policy in policies.filter(|policy| policy != "/tools" || guarded.contains(policy)) {
            let by_sender = &self.at(&policy)["toolsBySender"];
            let anyone = guarded.contains(&policy).then_some("*");
            let senders = members(by_sender).map(|(sender, _)| sender).chain(anyone);
            for sender in senders.unique() {
                let denied = &by_sender[sender]["deny"];
                if !lists(denied, "read", "fs") {
                    let more: Value = items(denied).cloned().chain([json!("read")]).collect();
                    let pointer = format!("{policy}/toolsBySender/{sender}/deny");
                    changes.push(Change::new(&pointer, more, reasons));
                }
            }
        }
        changes
    }

    /// Why nothing may be changed yet, if some of the operator's `jobs` would lose their tools.
    pub fn obstacle(&self, jobs: &Value) -> Option<String> {
        let policy = name(&self.open_policies().pop()?);
        let loses_tools = |job: &&Value| {
            let key = job["declarationKey"].as_str().unwrap_or_default();
            let is_operators = !GATEWAYS_JOBS.iter().any(|start| key.starts_with(start));
            let agent = agent_named(&job["agentId"]).unwrap_or(self.default_agent.clone());
            let task = &job["payload"];
            let needs_none = task["kind"] == "command" || self.are_safe(&task["toolsAllow"]);
            is_operators && !needs_none && !self.is_spared(&agent)
        };
        let names = Vec::from_iter(items(jobs).filter(loses_tools).map(|job| &job["name"]));
        (!names.is_empty()).then(|| {
            format!(
                "the scheduled jobs {} would lose their tools, so `check --fix` changes nothing; \
                 move them to an agent that conversations.agents leaves out, add the plugin, or \
                 write {policy}.allow yourself if they need no other tools",
                json!(names)
            )
        })
    }

    /// The tools in the gateway's `catalogue`, and its MCP servers, that users' runs lack.
    pub fn withheld_tools(
        &self,
        agent: &Agent<'_>,
        catalogue: &Value,
        is_offered: impl Fn(&str) -> bool,
    ) -> Vec<String> {
        let (global, own) = (self.at("/tools"), &agent.settings["tools"]);
        let is_given = |tool: &str, group: &str| {
            allows(global, tool, group) && allows(own, tool, group) && is_offered(tool)
        };
        let nearest = |name| own.get(name).unwrap_or(&global[name]);
        let profile = nearest("profile").as_str().filter(|name| *name != "full");
        let mut withheld = Vec::new();
        for group in items(&catalogue["groups"]) {
            for tool in items(&group["tools"]) {
                let [name, group] = [tool, group].map(|it| it["id"].as_str().unwrap_or_default());
                let is_in = |profile| items(&tool["defaultProfiles"]).any(|it| it == profile);
                let is_added = lists(nearest("alsoAllow"), name, group);
                let is_chosen = profile.is_none_or(is_in) || is_added;
                if !(is_chosen && is_given(name, group)) {
                    withheld.push(name.to_owned());
                }
            }
        }
        let servers = members(self.at("/mcp/servers")).map(|(id, _)| tools_of_server(id));
        withheld.extend(servers.filter(|tools| !is_given(tools, "plugins")));
        withheld
    }

    /// The safe tools that an `allow` list has.
    pub(super) fn safe_tools_of(&self, allow: &Value) -> Vec<String> {
        let confined = SAFE_IF_CONFINED.iter().filter(|_| self.has(VISIBILITY));
        let built_in = SAFE
            .iter()
            .chain(confined)
            .filter(|(tool, _)| !self.voids_a_list(tool));
        let built_in = built_in.map(|&(tool, group)| (tool.to_owned(), group));
        let safe = built_in.chain(self.brokers_tools().map(|tools| (tools, "plugins")));
        let kept = safe.filter(|(tool, group)| admits(allow, tool, group));
        kept.map(|(tool, _)| tool).collect()
    }

    /// The older gateway ignores a list whose tools are all turned off, and then gives every tool.
    fn voids_a_list(&self, tool: &str) -> bool {
        let is_off = |name| self.at("/tools/web")[name]["enabled"] == false;
        self.is_older && tool.strip_prefix("web_").is_some_and(is_off)
    }

    fn brokers_tools(&self) -> Option<String> {
        let url = self.broker.as_ref()?;
        let (id, _) = members(self.at("/mcp/servers")).find(|(_, server)| server["url"] == *url)?;
        Some(tools_of_server(id))
    }

    /// Those that must be narrowed.
    fn open_policies(&self) -> Vec<String> {
        let is_open = |policy: &str| self.needs_closing() && !self.is_closed(self.at(policy));
        let mut policies = self.users_policies();
        policies.retain(|policy| is_open("/tools") && is_open(policy));
        policies
    }

    /// Where the policies for users' runs belong: at the top, unless an agent is spared.
    fn users_policies(&self) -> Vec<String> {
        let reached = self.users_agents();
        let spares_one = reached.len() < agents(self.settings).len();
        // The older gateway also runs an agent that has no entry, under the global policy.
        let mut listed = self.listed_agents.into_iter().flatten();
        if !spares_one || !listed.all(|id| reached.iter().any(|agent| agent.id == *id)) {
            return vec!["/tools".to_owned()];
        }
        Vec::from_iter(reached.into_iter().map(|agent| agent.pointer + "/tools"))
    }

    fn is_closed(&self, policy: &Value) -> bool {
        let denies_all = items(&policy["deny"]).any(|entry| entry == "*");
        denies_all || (policy["allow"] != json!([]) && self.are_safe(&policy["allow"]))
    }

    fn are_safe(&self, list: &Value) -> bool {
        let safe = json!(self.safe_tools_of(&Value::Null));
        let is_safe = |entry: &Value| entry.as_str().is_some_and(|tool| lists(&safe, tool, ""));
        list.is_array() && items(list).all(is_safe)
    }
}

fn tools_of_server(id: &str) -> String {
    format!("{}__*", id.to_lowercase())
}

fn allows(policy: &Value, tool: &str, group: &str) -> bool {
    admits(&policy["allow"], tool, group) && !lists(&policy["deny"], tool, group)
}

fn admits(allow: &Value, tool: &str, group: &str) -> bool {
    items(allow).next().is_none() || lists(allow, tool, group)
}

/// Whether a list has the tool by its name, its group or a pattern.
fn lists(list: &Value, tool: &str, group: &str) -> bool {
    items(list).filter_map(Value::as_str).any(|entry| {
        let entry = entry.trim().to_lowercase();
        match entry.split_once('*') {
            Some((start, end)) => tool.strip_prefix(start).is_some_and(|it| it.ends_with(end)),
            None => entry == tool || entry.strip_prefix("group:") == Some(group),
        }
    })
}
