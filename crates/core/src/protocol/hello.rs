//! What a gateway says about itself when it accepts a socket.

use std::sync::Arc;

use super::commands::tables::PLUGINS;
use super::headers::Headers;
use crate::json::Node;
use crate::run::{AgentId, SessionKey};

/// The first protocol version of the newer gateways.
const NEWER: usize = 4;

/// What a request depends on besides its own text.
#[derive(Debug, Default)]
pub struct Socket {
    /// From the upgrade.
    pub headers: Headers,
    /// From the gateway's answer to `connect`.
    pub hello: Arc<Hello>,
}

/// The part of `hello-ok` that changes how requests are read.
#[derive(Debug, Default, PartialEq)]
pub struct Hello {
    pub protocol: usize,
    /// The client is a paired device, which may send events and read nothing.
    pub is_for_a_node: bool,
    /// The largest message that it takes.
    pub max_payload: Option<usize>,
    /// New with each start of a newer gateway.
    pub boot_id: Option<Box<str>>,
    /// The agent that runs a turn which names none.
    pub default_agent: Option<AgentId>,
    /// The default agent, or `main` on a gateway with several agents and no default.
    pub agent_for_users: AgentId,
    /// What the gateway calls `main`, where it has another name for it.
    pub main_key: Option<Box<str>>,
    /// The loaded plugins that have commands. Protocol 3 lists none.
    pub plugins: Box<[&'static str]>,
}

impl Hello {
    pub fn read(payload: Node<'_>) -> Self {
        let [protocol, auth, policy, server, snapshot] =
            payload.pick(["protocol", "auth", "policy", "server", "snapshot"]);
        let role = auth.and_then(|auth| auth.get("role"));
        let boot_id = server.and_then(|server| server.text_of("bootId"));
        let find = |path: &[&str]| path.iter().try_fold(snapshot?, |node, key| node.get(key));
        let default_agent = find(&["sessionDefaults", "defaultAgentId"]).and_then(Node::text);
        let default_agent = default_agent.and_then(|name| AgentId::parse(&name));
        // It then names its first agent, which may be anyone's.
        let has_no_default =
            find(&["sessionDefaults", "selectionRequired"]).is_some_and(Node::is_true);
        let agent_for_users = default_agent.clone().filter(|_| !has_no_default);
        let main_key = find(&["sessionDefaults", "mainKey"]).and_then(Node::text);
        let loaded = find(&["health", "plugins", "loaded"]);
        let is_loaded =
            |plugin: &&str| loaded.is_some_and(|list| list.items().any(|id| id.is(plugin)));
        Self {
            protocol: protocol.and_then(Node::number).unwrap_or(0),
            is_for_a_node: role.is_some_and(|role| role.is("node")),
            max_payload: policy.and_then(|policy| policy.get("maxPayload")?.number()),
            boot_id: boot_id.map(Into::into),
            main_key: main_key.filter(|name| name != "main").map(Into::into),
            default_agent,
            agent_for_users: agent_for_users.unwrap_or_default(),
            plugins: PLUGINS.iter().map(|row| row.id).filter(is_loaded).collect(),
        }
    }

    pub fn is_main(&self, key: &SessionKey) -> bool {
        let other_name = self.main_key.as_deref();
        key.is_main() || other_name.is_some_and(|name| key.name() == name)
    }

    pub fn is_newer(&self) -> bool {
        self.protocol >= NEWER
    }
}

/// Protocol 3 does not say which scopes it granted.
pub fn grants_no_scopes(hello_ok: Node<'_>) -> bool {
    let scopes = hello_ok.get("auth").and_then(|auth| auth.get("scopes"));
    scopes.is_some_and(|scopes| scopes.items().next().is_none())
}
