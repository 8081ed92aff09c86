//! Whose a conversation is whose key does not say, by the blocks and tickets that it has stored.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use crate::block::AccountId;
use crate::fixed;
use crate::json::{Node, Step};
use crate::markup::{BLOCK, TICKET_CLOSING, TICKET_OPENING, USER_ID};
use crate::run::ticket;

/// The most that the gateway gives at once.
pub const MESSAGES_IN_A_PAGE: usize = 1000;
const CHARACTERS_IN_A_MESSAGE: usize = 500_000;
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
        all_marks(history).fold(self, Self::and)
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

/// The parameters of `chat.history` for the page that begins at `start`.
pub fn question(key: &str, is_newer: bool, limit: usize, start: &Value) -> Value {
    let mut params = json!({"sessionKey": key, "limit": limit});
    if is_newer {
        params["maxChars"] = CHARACTERS_IN_A_MESSAGE.into();
        params["offset"] = start.as_u64().unwrap_or(0).into();
    }
    params
}

/// Where the page after this one of a history or a list begins. `null` if there is none.
pub fn next_page(page: Node<'_>) -> Value {
    let [offset, cursor] = page.pick(["nextOffset", "nextCursor"]);
    let next = offset
        .or(cursor)
        .and_then(|next| serde_json::from_str(next.raw()).ok());
    next.unwrap_or_default()
}

pub fn accounts(history: Node<'_>) -> impl Iterator<Item = AccountId> {
    all_marks(history).filter_map(|mark| match mark {
        Holder::Account(id) => Some(id),
        _ => None,
    })
}

fn all_marks(history: Node<'_>) -> impl Iterator<Item = Holder> {
    history
        .get("messages")
        .into_iter()
        .flat_map(Node::items)
        .flat_map(marks)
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
