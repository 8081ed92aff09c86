//! Whose a conversation is whose key does not say, by the blocks and tickets that it has stored.

use std::sync::LazyLock;

use regex::Regex;

use crate::block::AccountId;
use crate::fixed;
use crate::json::{Node, Step};
use crate::markup::{BLOCK, TICKET_CLOSING, TICKET_OPENING, USER_ID};
use crate::run::ticket;

/// How the gateway ends a text that it has cut, and with it a ticket.
const CUT_SHORT: [&str; 2] = ["...(truncated)...", "message too large]"];

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Holder {
    /// It has no messages, or does not exist.
    #[default]
    Empty,
    /// It has messages, and none had a block.
    Unclaimed,
    /// The same, but some were cut where a ticket would be.
    Unclear,
    Account(AccountId),
    /// Several accounts, or a caller with none.
    Operator,
}

impl Holder {
    /// Takes one more page of the conversation's history into account.
    pub fn with(self, history: Node<'_>) -> Self {
        let messages = history.get("messages").into_iter().flat_map(Node::items);
        messages.flat_map(marks).fold(self, Self::and)
    }

    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Operator, _) | (_, Self::Operator) => Self::Operator,
            (Self::Account(one), Self::Account(other)) if one != other => Self::Operator,
            (Self::Account(id), _) | (_, Self::Account(id)) => Self::Account(id),
            (Self::Unclear, _) => Self::Unclear,
            (_, other) => other,
        }
    }
}

/// Only in a user's message is every block the proxy's.
fn marks(message: Node<'_>) -> Vec<Holder> {
    static MARK: LazyLock<Regex> = LazyLock::new(|| {
        fixed(Regex::new(&format!(
            r"(?s)<{BLOCK}>.*?{USER_ID}: (\S+)|{TICKET_OPENING}[A-Za-z0-9_-]+{TICKET_CLOSING}"
        )))
    });
    let mut marks = vec![Holder::Unclaimed];
    let [role, content] = message.pick(["role", "content"]);
    let content = content.filter(|_| role.is_some_and(|role| role.is("user")));
    for step in content.into_iter().flat_map(Node::walk) {
        let Step::Text { value, .. } = step else {
            continue;
        };
        let text = value.text().unwrap_or_default();
        marks.extend(
            CUT_SHORT
                .iter()
                .any(|end| text.ends_with(end))
                .then_some(Holder::Unclear),
        );
        marks.extend(MARK.captures_iter(&text).map(|found| {
            let account = match found.get(1) {
                Some(id) => AccountId::new(id.as_str()).filter(|id| id.as_str() != "anonymous"),
                None => ticket::stored_account(&found[0]),
            };
            account.map_or(Holder::Operator, Holder::Account)
        }));
    }
    marks
}
