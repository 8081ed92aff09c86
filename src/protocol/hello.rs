//! What a gateway says about itself when it accepts a socket.

use super::commands;
use crate::json::Node;

/// The first protocol version of the newer gateways.
const NEWER: usize = 4;

/// The part of `hello-ok` that changes how requests are read.
#[derive(Clone, Debug, Default)]
pub struct Hello {
    pub protocol: usize,
    /// The agent that runs a turn which names none.
    pub default_agent: Option<Box<str>>,
    /// The loaded plugins that have commands. Protocol 3 lists none.
    pub plugins: Box<[&'static str]>,
}

impl Hello {
    pub(super) fn read(payload: Node<'_>) -> Self {
        let [protocol, snapshot] = payload.pick(["protocol", "snapshot"]);
        let find = |path: &[&str]| path.iter().try_fold(snapshot?, |node, key| node.get(key));
        let default_agent = find(&["sessionDefaults", "defaultAgentId"]).and_then(Node::text);
        let loaded = find(&["health", "plugins", "loaded"]);
        let is_loaded =
            |plugin: &&str| loaded.is_some_and(|list| list.items().any(|id| id.is(plugin)));
        Self {
            protocol: protocol.and_then(Node::number).unwrap_or(0),
            default_agent: default_agent.map(Into::into),
            plugins: commands::plugins().filter(is_loaded).collect(),
        }
    }

    pub(super) fn is_newer(&self) -> bool {
        self.protocol >= NEWER
    }
}
