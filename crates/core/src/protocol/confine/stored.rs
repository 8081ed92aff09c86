//! Reads from a conversation's history whose blocks and tickets it has stored.

use std::sync::LazyLock;

use regex::Regex;

use crate::block::AccountId;
use crate::fixed;
use crate::json::{Node, Step};
use crate::markup::{BLOCK, TICKET_CLOSING, TICKET_OPENING, USER_ID};
use crate::run::ownership::Stored;
use crate::run::ticket;

/// How the gateway ends a text that it has cut, and with it a ticket.
const CUT_SHORT: [&str; 2] = ["...(truncated)...", "message too large]"];

/// Takes one more page of the history into account. It is read from the end, as its pages come.
pub fn add_page(stored: &mut Stored, page: Node<'_>) {
    for message in Vec::from_iter(page.items_of("messages")).into_iter().rev() {
        stored.has_messages = true;
        // Only in a user's message is every block the proxy's.
        let [role, content] = message.pick(["role", "content"]);
        let content = content.filter(|_| role.is_some_and(|role| role.is("user")));
        for step in content.into_iter().flat_map(Node::walk) {
            if let Step::Text { value, .. } = step {
                add_text(stored, &value.text().unwrap_or_default());
            }
        }
    }
}

pub fn add_text(stored: &mut Stored, text: &str) {
    static MARK: LazyLock<Regex> = LazyLock::new(|| {
        fixed(Regex::new(&format!(
            r"(?s)<{BLOCK}>.*?{USER_ID}: (\S+)|{TICKET_OPENING}[A-Za-z0-9_-]+{TICKET_CLOSING}"
        )))
    });
    stored.is_cut |= CUT_SHORT.iter().any(|end| text.ends_with(end));
    for found in MARK.captures_iter(text) {
        let account = match found.get(1) {
            Some(id) => AccountId::new(id.as_str()).filter(|id| id.as_str() != "anonymous"),
            None => ticket::stored_account(&found[0]),
        };
        let Some(account) = account else {
            stored.has_stranger = true;
            continue;
        };
        stored.has_late_stranger |= stored.has_stranger;
        stored.accounts.retain(|later| *later != account);
        stored.accounts.push(account);
    }
}
