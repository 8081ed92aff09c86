//! Takes other users, and the agents that users cannot run, out of what the gateway says of itself.

use super::table;
use crate::json::{self, Edit, Node};
use crate::protocol::openai::agent_in_model;
use crate::run::{AgentId, SessionKey};

/// For `hello-ok`. `more` has the methods that the operator allows besides those in the table.
pub fn of_hello(hello: Node<'_>, agents: &[AgentId], more: &[String]) -> Vec<Edit> {
    let find = |outer, inner| hello.get(outer)?.get(inner);
    let parts = [
        find("snapshot", "health"),
        find("snapshot", "sessionDefaults"),
    ];
    let parts = parts.into_iter().flatten();
    let mut edits = Vec::from_iter(parts.flat_map(|part| of_agents(part, agents)));
    edits.extend(find("snapshot", "presence").map(|others| Edit::replace(others, "[]")));
    if let Some(methods) = find("features", "methods") {
        let is_allowed =
            |name: &str| table::row(name).is_some() || more.iter().any(|allowed| allowed == name);
        let kept = methods
            .items()
            .filter(|name| name.text().is_some_and(|name| is_allowed(&name)));
        edits.push(Edit::replace(methods, json::array(kept.map(Node::raw))));
    }
    edits
}

/// For the gateway's health, its defaults, and its lists of agents and of their models.
pub fn of_agents(overview: Node<'_>, agents: &[AgentId]) -> Vec<Edit> {
    let is_other = |agent: Option<AgentId>| agent.is_some_and(|agent| !agents.contains(&agent));
    let mut edits = Vec::from_iter(without_recent(overview));
    for (name, value) in overview.members() {
        let (name, text) = (
            name.text().unwrap_or_default(),
            value.text().unwrap_or_default(),
        );
        let with = match &*name {
            "agents" | "data" if value.is_array() => {
                let rows = value.items().filter(|row| !is_other(agent_of(*row, &name)));
                json::array(rows.filter_map(|row| {
                    let edit = without_recent(json::skim(row.raw()));
                    json::splice(row.raw(), Vec::from_iter(edit)).ok()
                }))
            }
            "defaultId" | "defaultAgentId" if is_other(AgentId::parse(&text)) => {
                json::string(agents.first().map_or("", AgentId::as_str))
            }
            "mainSessionKey" => match SessionKey::parse(&text) {
                Some(key) if is_other(key.agent().cloned()) => {
                    json::string(&SessionKey::spell(agents.first(), &key.name()))
                }
                _ => continue,
            },
            _ => continue,
        };
        edits.push(Edit::replace(value, with));
    }
    edits
}

fn agent_of(row: Node<'_>, list: &str) -> Option<AgentId> {
    let id = row.get("agentId").or(row.get("id"))?.text()?;
    match list {
        "data" => agent_in_model(&id),
        _ => AgentId::parse(&id),
    }
}

/// The gateway's health lists everyone's latest conversations.
fn without_recent(holder: Node<'_>) -> Option<Edit> {
    Some(Edit::replace(holder.get("sessions")?.get("recent")?, "[]"))
}
