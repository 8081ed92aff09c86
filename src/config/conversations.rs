//! Reads `[conversations]`.

use proxy_core::block::AccountId;
use proxy_core::protocol::commands::ExtraCommands;
use proxy_core::run::owner::Ownership;
use proxy_core::run::session_key::SessionKeyPattern;

use super::reader::{Table, filled};

#[derive(Debug)]
pub struct ConversationSettings {
    pub ownership: Ownership,
    /// Accounts whose clients count as the backend.
    pub operators: Vec<AccountId>,
    /// More methods for a user's client. One that starts with a slash is a chat command or a path.
    pub methods: Vec<String>,
    /// Users are meant to share the agent's tools.
    pub shared_tools: bool,
}

impl ConversationSettings {
    pub fn is_operator(&self, account: &AccountId) -> bool {
        self.operators.contains(account)
    }
}

/// `pattern` is `caller.session_key`, where what it holds is an account's id.
pub fn read(
    mut table: Table<'_>,
    pattern: Option<SessionKeyPattern>,
    commands: &ExtraCommands,
) -> ConversationSettings {
    let mut methods = table.list("methods", filled).unwrap_or_default();
    // A command that the operator has described is one that users are meant to type.
    let commands = commands
        .bare
        .iter()
        .chain(&commands.with_arguments)
        .chain(&commands.with_text);
    methods.extend(
        commands
            .filter_map(|words| words.split_whitespace().next())
            .map(str::to_lowercase),
    );
    let shared = table.list("shared", filled).unwrap_or_default();
    let ownership = Ownership::new(pattern, &shared);
    let account = |id: &str| AccountId::new(id).ok_or_else(|| "is not an account's id".to_owned());
    ConversationSettings {
        ownership: ownership
            .map_err(|error| table.fault("shared", error))
            .unwrap_or_default(),
        operators: table.list("operators", account).unwrap_or_default(),
        methods,
        shared_tools: table.flag("shared_tools").unwrap_or(false),
    }
}
