//! Titles and previews, made again from the user's own words. The gateway cuts them to a length
//! that the block uses up.

use crate::hide;
use crate::json::{self, Node};

/// The member `name`, if the block stands in it.
pub fn spoiled<'a>(holder: Node<'a>, name: &str) -> Option<Node<'a>> {
    holder
        .get(name)
        .filter(|summary| hide::may_hold_ours(summary.raw().as_bytes()))
}

/// The older gateway reads only the start of a transcript, and failing that shows the session's id.
pub fn spoiled_title(row: Node<'_>) -> Option<Node<'_>> {
    let [title, id] = row.pick(["derivedTitle", "sessionId"]);
    let is_id = || Some(title?.raw().starts_with(id?.raw().get(..9)?));
    spoiled(row, "derivedTitle").or(title.filter(|_| is_id() == Some(true)))
}

/// What the user wrote in each of their messages in a history.
pub fn users_words(history: &str) -> Vec<String> {
    let hidden = hide::for_client(history.as_bytes(), true);
    let hidden = String::from_utf8_lossy(hidden.as_deref().unwrap_or(history.as_bytes()));
    let messages = json::skim(&hidden)
        .get("messages")
        .into_iter()
        .flat_map(Node::items);
    let words = |message: Node<'_>| {
        let [role, content] = message.pick(["role", "content"]);
        let content = content.filter(|_| role.is_some_and(|role| role.is("user")))?;
        let parts = content.items().filter_map(|part| part.get("text"));
        Some(Vec::from_iter(parts.chain([content]).filter_map(Node::text)).join("\n"))
    };
    messages.filter_map(words).collect()
}
