//! The gateway's agents, and which of them users can reach.

use std::collections::BTreeSet;

use proxy_core::run::AgentId;
use serde_json::Value;

use super::{Change, Setup};
use crate::value::{items, members};

pub struct Agent<'a> {
    pub id: AgentId,
    /// Where its own `settings` are.
    pub pointer: String,
    pub settings: &'a Value,
}

/// The agents in either release's form. A gateway that names none has `main`.
pub fn agents(settings: &Value) -> Vec<Agent<'_>> {
    let agent = |name: &str, pointer, settings| Agent {
        id: AgentId::parse(name).unwrap_or_default(),
        pointer,
        settings,
    };
    let mut agents = Vec::new();
    for (name, own) in members(&settings["agents"]["entries"]) {
        agents.push(agent(name, format!("/agents/entries/{name}"), own));
    }
    for (index, own) in items(&settings["agents"]["list"]).enumerate() {
        let name = own["id"].as_str().unwrap_or_default();
        agents.push(agent(name, format!("/agents/list/{index}"), own));
    }
    if agents.is_empty() {
        agents.push(agent(AgentId::MAIN, String::new(), &Value::Null));
    }
    agents
}

/// The agent that a binding or a job names, if it names one.
pub fn agent_named(name: &Value) -> Option<AgentId> {
    name.as_str().and_then(AgentId::asked_for)
}

impl Setup<'_> {
    pub fn users_agents(&self) -> Vec<Agent<'_>> {
        let mut agents = agents(self.settings);
        agents.retain(|agent| !self.is_spared(&agent.id));
        agents
    }

    /// Where the settings are that apply to users' runs: at the top, and in their agents' entries.
    pub(super) fn scopes(&self) -> BTreeSet<String> {
        let entries = self.users_agents().into_iter().map(|agent| agent.pointer);
        entries.chain([String::new()]).collect()
    }

    /// The gateway drops `default: true` as it reads its settings, and then refuses a patch for
    /// want of it. Given the mark again, it records that agent in its newer form.
    pub fn default_agent_change(&self) -> Option<Change> {
        let has_several = members(self.at("/agents/entries")).count() > 1;
        let mut agents = agents(self.settings).into_iter();
        let default = agents.find(|agent| agent.id == self.default_agent)?;
        let reasons = [
            "the gateway takes no change until it is told its default agent again",
            "that mark, which the gateway rewrites as agents.ownership",
        ];
        let change = Change::new(&format!("{}/default", default.pointer), true, reasons);
        (has_several && self.at("/agents/ownership").is_null()).then_some(change)
    }

    /// Whether the agent is the operator's alone: no client, channel or other agent leads to it.
    pub(super) fn is_spared(&self, id: &AgentId) -> bool {
        let is_meant = |name: &Value| name == "*" || agent_named(name).as_ref() == Some(id);
        let starts_it = |own: &Value| items(&own["subagents"]["allowAgents"]).any(is_meant);
        let is_unlisted = self.listed_agents.is_some_and(|list| !list.contains(id));
        let is_bound = items(self.at("/bindings")).any(|binding| is_meant(&binding["agentId"]));
        let gets_unbound_chats = *id == self.default_agent && self.channels().next().is_some();
        let mut others = agents(self.settings).into_iter().filter(|it| it.id != *id);
        let is_sub_agent =
            starts_it(self.at("/agents/defaults")) || others.any(|it| starts_it(it.settings));
        is_unlisted && !is_bound && !gets_unbound_chats && !is_sub_agent
    }

    /// The agent's own value of a setting, or else the one in `agents.defaults`.
    pub fn for_agent<'a>(&'a self, agent: &Agent<'a>, name: &str) -> &'a Value {
        let default = &self.at("/agents/defaults")[name];
        agent.settings.get(name).unwrap_or(default)
    }
}
