//! Titles, previews and search results, made again from the user's own words. The gateway cuts them to a length
//! that the block uses up.

use std::collections::HashSet;

use regex::regex;

use crate::block::letters::folded;
use crate::hide;
use crate::json::{self, Node};
use crate::summary::TASK_TITLE;

const WORDS_IN_A_SNIPPET: usize = 48;
const SNIPPET_LENGTH: usize = 500;

/// The member `name`, if the block stands in it.
pub fn spoiled<'a>(holder: Node<'a>, name: &str) -> Option<Node<'a>> {
    // A ticket or a joiner takes none of the user's words away, so hiding is enough for those.
    let summary = holder.get(name)?;
    let raw = summary.raw().as_bytes();
    hide::may_hold_ours(hide::for_client(raw, false).as_deref().unwrap_or(raw)).then_some(summary)
}

/// An event about a task, with the title that `of_run` has for it in place of a spoiled one.
pub fn with_task_title(frame: &[u8], of_run: impl Fn(&str) -> Option<String>) -> Option<Vec<u8>> {
    let is_about_task = frame.starts_with(br#"{"type":"event","event":"task""#);
    let frame = str::from_utf8(is_about_task.then_some(frame)?).ok()?;
    let task = json::skim(frame).get("payload")?.get("task")?;
    let title = of_run(&task.text_of("runId")?)?;
    let edit = TASK_TITLE.edit(spoiled(task, "title")?, &title);
    json::splice(frame, vec![edit]).ok().map(String::into_bytes)
}

/// The older gateway reads only the start of a transcript, and failing that shows the session's id.
pub fn spoiled_title(row: Node<'_>) -> Option<Node<'_>> {
    let [title, id] = row.pick(["derivedTitle", "sessionId"]);
    let is_id = || Some(title?.raw().starts_with(id?.raw().get(..9)?));
    spoiled(row, "derivedTitle").or(title.filter(|_| is_id() == Some(true)))
}

/// Adds what the user wrote in a page of a history, which is older than any before it.
pub fn add_users_words(later: &mut Vec<String>, page: Node<'_>) {
    let page = page.raw().as_bytes();
    let hidden = hide::for_client(page, true);
    let hidden = String::from_utf8_lossy(hidden.as_deref().unwrap_or(page));
    let words = |message: Node<'_>| {
        let [role, content] = message.pick(["role", "content"]);
        let content = content.filter(|_| role.is_some_and(|role| role.is("user")))?;
        let parts = content.items().filter_map(|part| part.get("text"));
        Some(Vec::from_iter(parts.chain([content]).filter_map(Node::text)).join("\n"))
    };
    later.splice(
        ..0,
        json::skim(&hidden).items_of("messages").filter_map(words),
    );
}

/// What a search result shows of a user's `message`, where the gateway showed `snippet`. `None` if
/// only the block or a segment made it a result.
pub fn own_snippet(message: &str, snippet: &str, query: &str) -> Option<String> {
    if hide::for_client(message.as_bytes(), true).is_none() {
        return Some(snippet.to_owned());
    }
    let (mut words, page) = (Vec::new(), format!(r#"{{"messages":[{message}]}}"#));
    add_users_words(&mut words, json::skim(&page));
    around_the_first_term(words.pop()?.trim(), query)
}

/// The gateway finds a message that has every term as a word, without case or accents.
fn around_the_first_term(words: &str, query: &str) -> Option<String> {
    let terms = |text: &str| -> Vec<String> {
        let folded = folded(text);
        let terms = regex!(r"[\p{Alphabetic}\p{N}]+").find_iter(&folded);
        terms.map(|term| term.as_str().to_owned()).collect()
    };
    let pieces: Vec<_> = words.split_inclusive(char::is_whitespace).collect();
    let mut missing: HashSet<_> = terms(query).into_iter().collect();
    let mut first_hit = None;
    for (at, piece) in pieces.iter().enumerate() {
        for term in terms(piece) {
            if missing.remove(&term) {
                first_hit.get_or_insert(at);
            }
        }
    }
    let first_hit = first_hit.filter(|_| missing.is_empty())?;
    let latest_start = pieces.len().saturating_sub(WORDS_IN_A_SNIPPET);
    let start = first_hit
        .saturating_sub(WORDS_IN_A_SNIPPET / 2)
        .min(latest_start);
    let end = pieces.len().min(start + WORDS_IN_A_SNIPPET);
    let gap = |is_cut: bool| if is_cut { " … " } else { "" };
    let around = pieces[start..end].concat();
    let text: String = around.chars().take(SNIPPET_LENGTH).collect();
    Some([gap(start > 0), text.trim_end(), gap(end < pieces.len())].concat())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::properties::BLOCK;

    #[test]
    fn a_search_finds_only_the_users_words() {
        let found = |text: String, query| {
            let message = json!({"role": "user", "content": text}).to_string();
            own_snippet(&message, "as it was", query)
        };
        let short = format!("{BLOCK}\n\nA café, please");
        assert_eq!(
            found(short.clone(), "CAFE please").unwrap(),
            "A café, please"
        );
        assert_eq!(found(short, "cafe trust_tier"), None);
        assert_eq!(found("no block".into(), "block").unwrap(), "as it was");
        let long = format!("{BLOCK}\n\n{0}needle {0}", "a ".repeat(100));
        let around = format!(" … {}needle{} … ", "a ".repeat(24), " a".repeat(23));
        assert_eq!(found(long, "needle").unwrap(), around);
    }
}
