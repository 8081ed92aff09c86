//! Reads no more of a request's strings than a decision needs, since one can be megabytes long.

use std::borrow::Cow;

use super::refusal::Refusal;
use crate::json::{self, Node};

/// A message that is written with more bytes than this is never a command by itself.
const MAX_COMMAND_LENGTH: usize = 8 * 1024;
/// Eight times what the gateway allows for a chat's session key.
const MAX_NAME_LENGTH: usize = 4 * 1024;
/// As in `\u00e9`.
const MAX_ESCAPE_LENGTH: usize = 6;

/// As much of a message as a command can take up.
pub struct MessageStart<'a> {
    pub text: Cow<'a, str>,
    pub is_whole: bool,
}

impl<'a> MessageStart<'a> {
    pub fn of(string: Node<'a>) -> Self {
        Self {
            text: start_of(string, MAX_COMMAND_LENGTH),
            is_whole: string.raw().len() <= MAX_COMMAND_LENGTH,
        }
    }
}

pub fn is_string(node: Node<'_>) -> bool {
    node.raw().starts_with('"')
}

/// Whether a string has only characters that the gateway drops. Nearly always its start decides.
pub fn is_blank(string: Node<'_>, is_dropped: fn(char) -> bool) -> bool {
    let is_all_dropped = |text: Cow<'_, str>| text.chars().all(is_dropped);
    is_all_dropped(start_of(string, 32)) && string.text().is_some_and(is_all_dropped)
}

/// A session key, an agent, a model or an idempotency key. These are copied and kept, hence the limit.
pub fn name(node: Option<Node<'_>>) -> Result<Option<Cow<'_, str>>, Refusal> {
    match node.filter(|node| is_string(*node)) {
        Some(string) if string.raw().len() > MAX_NAME_LENGTH => Err(Refusal::NameTooLong),
        string => Ok(string.and_then(Node::text)),
    }
}

/// The text of a string's first `bytes`, as they are written.
fn start_of(string: Node<'_>, bytes: usize) -> Cow<'_, str> {
    let written = string.raw();
    if written.len() <= bytes {
        return string.text().unwrap_or_default();
    }
    let mut start = &written[..written.floor_char_boundary(bytes)];
    if let Some(backslash) = start.rfind('\\')
        && start.len() - backslash < MAX_ESCAPE_LENGTH
    {
        // The cut may be inside an escape. The first of a run of backslashes always opens one.
        start = start[..backslash].trim_end_matches('\\');
    }
    let closed = format!("{start}\"");
    let text = json::skim(&closed).text().unwrap_or_default();
    Cow::Owned(text.into_owned())
}
