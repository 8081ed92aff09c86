//! Reads `[conversations]`.

use proxy_core::block::AccountId;
use proxy_core::protocol::commands::ExtraCommands;
use proxy_core::run::AgentId;
use proxy_core::run::ownership::Ownership;
use proxy_core::run::session_key::SessionKeyPattern;

use super::reader::{Table, filled};
use super::values;

#[derive(Debug)]
pub struct ConversationSettings {
    pub ownership: Ownership,
    /// Those that users may run. `None` leaves them the gateway's default.
    pub agents: Option<Vec<AgentId>>,
    /// Users are meant to share the agent's tools.
    pub shared_tools: bool,
}

/// `pattern` is `caller.session_key`, where what it holds is an account's id.
pub fn read(table: &mut Table<'_>, pattern: Option<SessionKeyPattern>) -> ConversationSettings {
    let shared = table.list("shared", filled).unwrap_or_default();
    let ownership = Ownership::new(pattern, &shared).map_err(|error| table.fault("shared", error));
    let mut ownership = ownership.unwrap_or_default();
    ownership.allows_claims = table.flag("claim").unwrap_or(false);
    let agents = table.list("agents", values::agent);
    if agents.as_ref().is_some_and(Vec::is_empty) {
        table.fault("agents", "must list at least one agent, as in [\"main\"]");
    }
    let account = |id: &str| AccountId::new(id).ok_or_else(|| "is not an account's id".to_owned());
    ownership.operators = table.list("operators", account).unwrap_or_default();
    ConversationSettings {
        ownership,
        agents,
        shared_tools: table.flag("shared_tools").unwrap_or(false),
    }
}

/// A command that the operator has described is one that users are meant to type.
pub fn user_methods(table: &mut Table<'_>, commands: &ExtraCommands) -> Vec<String> {
    let mut methods = table.list("methods", filled).unwrap_or_default();
    let commands = [
        &commands.bare,
        &commands.with_arguments,
        &commands.with_text,
    ];
    let commands = commands.into_iter().flatten();
    let first_words = commands.filter_map(|words| words.split_whitespace().next());
    methods.extend(first_words.map(str::to_lowercase));
    methods
}
