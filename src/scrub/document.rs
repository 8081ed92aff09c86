//! Finds reserved tags anywhere in a JSON document: in a string, split across strings, in JSON
//! inside a string, or in an attachment.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use super::glyphs::{self, SEAM};
use super::tags::{self, Remove};
use super::{MOST_LAYERS, ScrubError, attachment};
use crate::json::{self, Edit, Node, Step};
use crate::pattern::fixed;

/// One search that most requests fail, and so are never read string by string. A tag needs an opening,
/// an attachment needs its key, and in JSON only `\u` can spell either in another way, at any depth.
pub fn may_need_edits(source: &str) -> bool {
    static SIGNS: LazyLock<Regex> = LazyLock::new(|| {
        let keys = attachment::KEYS.join("|");
        fixed(Regex::new(&format!(
            r#"{}|\\u|"(?:{keys})"#,
            glyphs::openings()
        )))
    });
    SIGNS.is_match(source)
}

/// One pass. It stops at the first kind of finding, so that its edits never overlap.
pub fn edits(document: Node<'_>, remove: Remove, layer: usize) -> Result<Vec<Edit>, ScrubError> {
    let mut edits = Vec::new();
    // The content parts of one message, and all prose that the gateway may join into one prompt.
    let (mut parts, mut prose) = (Joined::default(), Vec::new());
    let (mut depth, mut parts_depth) = (0_usize, 0);

    for step in document.walk() {
        let (key, string) = match step {
            Step::Open { .. } => {
                depth += 1;
                continue;
            }
            Step::Close => {
                depth = depth.saturating_sub(1);
                if depth + 1 < parts_depth {
                    parts.drain_into(&mut edits, remove);
                }
                continue;
            }
            Step::Key(key) => (None, key),
            Step::Text { key, value } => (key.and_then(Node::text), value),
        };
        let text = string.text().unwrap_or_default();
        let inner = inner_edits(&text, remove, layer)?;
        match key.as_deref() {
            _ if !inner.is_empty() => edits.extend(relocate(string, inner)),
            Some("text" | "input_text") => {
                if depth != parts_depth {
                    parts.drain_into(&mut edits, remove);
                    parts_depth = depth;
                }
                parts.push(string, text);
            }
            _ => {
                let spans = tags::find(&text, remove);
                edits.extend(relocate(string, spans.into_iter().map(Edit::remove)));
            }
        }
        if let Some(name @ ("instructions" | "content" | "text" | "input_text")) = key.as_deref() {
            prose.push((name != "instructions", string));
        }
    }
    parts.drain_into(&mut edits, remove);

    if edits.is_empty() && prose.len() > 1 {
        // The gateway puts instructions first. Tags go alone here: no element spans two messages.
        prose.sort_by_key(|(comes_later, _)| *comes_later);
        for (_, string) in prose {
            parts.push(string, string.text().unwrap_or_default());
        }
        parts.drain_into(&mut edits, Remove::Tags);
    }
    if edits.is_empty() {
        return attachment::edits(document);
    }
    Ok(edits)
}

fn inner_edits(text: &str, remove: Remove, layer: usize) -> Result<Vec<Edit>, ScrubError> {
    let could_be_json = text.trim_ascii_start().starts_with(['{', '[', '"']);
    match could_be_json.then(|| json::parse(text)).flatten() {
        Some(_) if layer == MOST_LAYERS => Err(ScrubError::TooManyLayers),
        Some(inner) => {
            let mut edits = edits(inner, remove, layer + 1)?;
            edits.sort_by_key(|edit| edit.span.start);
            Ok(edits)
        }
        None => Ok(Vec::new()),
    }
}

/// Turns ordered edits of a string's text into edits of its document. What they insert is base64,
/// which needs no escaping.
pub fn relocate(
    string: Node<'_>,
    edits: impl IntoIterator<Item = Edit>,
) -> impl Iterator<Item = Edit> {
    let mut locate = string.locator();
    edits.into_iter().map(move |Edit { span, with }| Edit {
        span: locate(span.start)..locate(span.end),
        with,
    })
}

/// Strings that are searched as one text.
#[derive(Default)]
struct Joined<'a> {
    text: Cow<'a, str>,
    /// Each string, with the span it has in `text`.
    strings: Vec<(Node<'a>, usize, usize)>,
}

impl<'a> Joined<'a> {
    fn push(&mut self, string: Node<'a>, text: Cow<'a, str>) {
        let length = text.len();
        if self.strings.is_empty() {
            self.text = text;
        } else {
            self.text.to_mut().push(SEAM);
            self.text.to_mut().push_str(&text);
        }
        self.strings
            .push((string, self.text.len() - length, self.text.len()));
    }

    fn drain_into(&mut self, edits: &mut Vec<Edit>, remove: Remove) {
        let Self { text, strings } = std::mem::take(self);
        let spans = tags::find(&text, remove);
        for (string, start, end) in strings {
            let first = spans.partition_point(|span| span.end <= start);
            let inside = spans[first..].iter().take_while(|span| span.start < end);
            let clipped =
                inside.map(|span| span.start.max(start) - start..span.end.min(end) - start);
            edits.extend(relocate(
                string,
                clipped.filter(|span| !span.is_empty()).map(Edit::remove),
            ));
        }
    }
}
