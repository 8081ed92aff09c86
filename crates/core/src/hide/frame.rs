//! Finds the strings of a JSON message in which the gateway repeats what a user sent.

use std::borrow::Cow;

use super::may_hold_ours;
use super::stored::{Purpose, added_spans, reports_a_goal};
use crate::json::{self, Edit, Node, Step};
use crate::summary::TASK_TITLE;

/// Members that hold the agent's words, or an operator's file, and are never touched.
const NOT_OURS: [&str; 11] = [
    "payloads",
    "terminalReply",
    "finalAssistantVisibleText",
    "finalAssistantRawText",
    "lastActivity",
    "choices",
    "output",
    "delta",
    "file",
    "raw",
    "config",
];

#[derive(Default)]
struct Container<'a> {
    first_edit: usize,
    not_ours: bool,
    /// A task's title that was all block, as an index into the edits, and the prompt it came from.
    emptied_title: Option<usize>,
    prompt: Option<Node<'a>>,
}

pub fn without_context(payload: &[u8]) -> Option<Vec<u8>> {
    let source = String::from_utf8_lossy(payload);
    let mut edits: Vec<Edit> = Vec::new();
    let mut in_goals: Vec<Edit> = Vec::new();
    let mut containers = vec![Container::default()];
    for step in json::skim(&source).walk() {
        match step {
            Step::Open { key } => containers.push(Container {
                first_edit: edits.len(),
                not_ours: NOT_OURS.contains(&&*name_of(key)),
                ..Container::default()
            }),
            Step::Close => {
                let closed = containers.pop()?;
                if closed.not_ours {
                    edits.truncate(closed.first_edit);
                } else if let Some((title, prompt)) = closed.emptied_title.zip(closed.prompt) {
                    edits.get_mut(title)?.with = json::escape(&title_from(&prompt.text()?));
                }
            }
            Step::Text { key, value } => {
                let container = containers.last_mut()?;
                let name = name_of(key);
                container.not_ours |= name == "role" && value.is("assistant");
                if !may_hold_ours(value.raw().as_bytes()) || NOT_OURS.contains(&&*name) {
                    continue;
                }
                let text = value.text().unwrap_or_default();
                let spans = added_spans(&text, purpose_of(&name));
                if name == "prompt" {
                    container.prompt = Some(value);
                } else if name == "title" && spans.first() == Some(&(0..text.len())) {
                    container.emptied_title = Some(edits.len());
                }
                let list = if reports_a_goal(&text) {
                    &mut in_goals
                } else {
                    &mut edits
                };
                list.extend(value.relocate(spans.into_iter().map(Edit::remove)));
            }
            Step::Key(_) => {}
        }
    }
    edits.append(&mut in_goals);
    if edits.is_empty() {
        return None;
    }
    json::splice(&source, edits).ok().map(String::into_bytes)
}

/// The title that the gateway would have made from the user's own words.
fn title_from(prompt: &str) -> String {
    let spans = added_spans(prompt, Purpose::Message);
    let edits = spans.into_iter().map(Edit::remove).collect();
    TASK_TITLE.of(&json::splice(prompt, edits).unwrap_or_default())
}

fn name_of(key: Option<Node<'_>>) -> Cow<'_, str> {
    key.and_then(Node::text).unwrap_or_default()
}

fn purpose_of(name: &str) -> Purpose {
    match name {
        "title" | "derivedTitle" | "lastMessagePreview" | "snippet" => Purpose::Summary,
        _ => Purpose::Message,
    }
}
