//! Removes what the proxy added from what the gateway sends back, recognising it by its form.
//!
//! No client's tag gets past the scrubber, so outside the agent's replies every block is the proxy's.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use regex::{Regex, bytes};

use super::document::relocate;
use crate::json::{self, Edit, Node, Step};
use crate::markup::TOKEN_PREFIX;
use crate::pattern::fixed;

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

/// Each element: its opening tag, how its content starts, and its closing tag.
const FORMS: [(&str, &[&str], &str); 2] = [
    (
        "<user-context>",
        &["user_id:", "<!-- ctx:provenance"],
        "</user-context>",
    ),
    (
        "<context-segment>",
        &["<!-- ctx:provenance"],
        "</context-segment>",
    ),
];

/// One search that nearly every message fails, and then costs nothing more.
pub fn may_hold_ours(payload: &[u8]) -> bool {
    static TRACES: LazyLock<bytes::Regex> = LazyLock::new(|| {
        let pattern = format!(
            "<use|context>|<context-|segment>|ctx:prov|trust_tier: |member_since: |{TOKEN_PREFIX}"
        );
        fixed(bytes::Regex::new(&pattern))
    });
    TRACES.is_match(payload)
}

/// What a client may see of a JSON message, if that is not the message itself. Broker tokens are
/// masked even when `hide` is off.
pub fn for_client(payload: &[u8], hide: bool) -> Option<Vec<u8>> {
    if !hide {
        return mask_tokens(payload);
    }
    if !may_hold_ours(payload) {
        return None;
    }
    let hidden = without_context(payload);
    mask_tokens(hidden.as_deref().unwrap_or(payload)).or(hidden)
}

fn mask_tokens(payload: &[u8]) -> Option<Vec<u8>> {
    // Escapes are stepped over, since the last digit of one could pass for a token's first letter.
    static ESCAPE_OR_TOKEN: LazyLock<bytes::Regex> = LazyLock::new(|| {
        fixed(bytes::Regex::new(&format!(
            r"\\\\|\\u[[:xdigit:]]{{4}}|{TOKEN_PREFIX}[A-Za-z0-9_-]{{24,}}"
        )))
    });
    static PREFIX: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(TOKEN_PREFIX));
    PREFIX.find(payload)?;
    let (mut masked, mut copied) = (Vec::new(), 0);
    for token in ESCAPE_OR_TOKEN
        .find_iter(payload)
        .filter(|found| !found.as_bytes().starts_with(br"\"))
    {
        masked.extend_from_slice(&payload[copied..token.start() + TOKEN_PREFIX.len()]);
        masked.extend_from_slice(b"masked");
        copied = token.end();
    }
    (copied > 0).then(|| [&masked, &payload[copied..]].concat())
}

#[derive(Default)]
struct Container<'a> {
    first_edit: usize,
    not_ours: bool,
    /// A task's title that was all block, as an index into the edits, and the prompt it came from.
    emptied_title: Option<usize>,
    prompt: Option<Node<'a>>,
}

fn without_context(payload: &[u8]) -> Option<Vec<u8>> {
    let source = String::from_utf8_lossy(payload);
    let is_not_ours =
        |key: Option<Node<'_>>| key.is_some_and(|key| NOT_OURS.iter().any(|name| key.is(name)));
    let mut edits: Vec<Edit> = Vec::new();
    let mut containers = vec![Container::default()];
    for step in json::skim(&source).walk() {
        match step {
            Step::Open { key } => containers.push(Container {
                first_edit: edits.len(),
                not_ours: is_not_ours(key),
                ..Container::default()
            }),
            Step::Close => match containers.pop()? {
                Container {
                    not_ours: true,
                    first_edit,
                    ..
                } => edits.truncate(first_edit),
                Container {
                    emptied_title: Some(title),
                    prompt: Some(prompt),
                    ..
                } => {
                    edits.get_mut(title)?.with = json::escape(&title_from(&prompt.text()?));
                }
                _ => {}
            },
            Step::Text { key, value } => {
                let container = containers.last_mut()?;
                let is_named = |name: &str| key.is_some_and(|key| key.is(name));
                container.not_ours |= is_named("role") && value.is("assistant");
                if !may_hold_ours(value.raw().as_bytes()) || is_not_ours(key) {
                    continue;
                }
                let text = value.text().unwrap_or_default();
                let spans = added_spans(&text);
                if is_named("prompt") {
                    container.prompt = Some(value);
                } else if is_named("title") && spans.first() == Some(&(0..text.len())) {
                    container.emptied_title = Some(edits.len());
                }
                edits.extend(relocate(value, spans.into_iter().map(Edit::remove)));
            }
            Step::Key(_) => {}
        }
    }
    if edits.is_empty() {
        return None;
    }
    json::splice(&source, edits).ok().map(String::into_bytes)
}

/// The title that the gateway would have made from the user's own words.
fn title_from(prompt: &str) -> String {
    const LONGEST: usize = 80;
    let words = json::splice(
        prompt,
        added_spans(prompt).into_iter().map(Edit::remove).collect(),
    )
    .unwrap_or_default();
    let line = words
        .split_whitespace()
        .take(LONGEST)
        .collect::<Vec<_>>()
        .join(" ");
    if line.chars().count() <= LONGEST {
        return line;
    }
    line.chars().take(LONGEST - 1).chain(['…']).collect()
}

/// The spans of `text` that the proxy wrote, each with the space that it put after them.
fn added_spans(text: &str) -> Vec<Range<usize>> {
    static TIMESTAMP: LazyLock<Regex> =
        LazyLock::new(|| fixed(Regex::new(r"^\s*(\[[^\]]*\]\s*)?")));
    static COMMAND: LazyLock<Regex> = LazyLock::new(|| fixed(Regex::new(r"^(/\S+ (\w+ )?)?")));
    let whole = uncut(text);
    let is_cut = whole.len() < text.len();
    let after_timestamp = TIMESTAMP.find(whole).map_or(0, |found| found.end());
    let after_command = after_timestamp
        + COMMAND
            .find(&whole[after_timestamp..])
            .map_or(0, |found| found.end());

    let mut at = headless_end(text).unwrap_or(0);
    let mut spans: Vec<Range<usize>> = (at > 0).then_some(0..at).into_iter().collect();
    while let Some(found) = whole.get(at..).and_then(|rest| rest.find('<')) {
        let start = at + found;
        let is_where_expected = match spans.last() {
            Some(previous) => start == previous.end && whole[start..].starts_with("<c"),
            None => start == after_command,
        };
        at = match element(&whole[start..]) {
            Element::Closed { length } => past_separator(text, start + length),
            Element::Unclosed if is_cut || is_where_expected => text.len(),
            // So little could be anyone's text, unless it stands where the proxy writes.
            Element::Begun if is_cut && is_where_expected => text.len(),
            Element::Unclosed | Element::Begun | Element::Other => {
                at = start + 1;
                continue;
            }
        };
        let adjoining = spans.pop_if(|previous| previous.end == start);
        spans.push(adjoining.map_or(start, |previous| previous.start)..at);
    }
    // Where the user's words were cut off altogether, what is left of a title says nothing.
    if let [only] = spans.as_mut_slice()
        && is_cut
        && only.start <= after_timestamp
        && only.end == text.len()
    {
        *only = 0..text.len();
    }
    spans
}

enum Element {
    Closed {
        length: usize,
    },
    Unclosed,
    /// The text ends before it shows whether this is one of the proxy's.
    Begun,
    Other,
}

/// A line end may be written out as `\n`, where the gateway has quoted a message as JSON.
fn element(text: &str) -> Element {
    for (opening, beginnings, closing) in FORMS {
        let Some(content) = text
            .strip_prefix(opening)
            .map(|content| content.trim_start_matches(r"\n").trim_start())
        else {
            if opening.starts_with(text) {
                return Element::Begun;
            }
            continue;
        };
        if beginnings
            .iter()
            .any(|beginning| content.starts_with(beginning))
        {
            let own = content
                .find(opening)
                .map_or(text, |next| &text[..text.len() - content.len() + next]);
            return own
                .find(closing)
                .map_or(Element::Unclosed, |at| Element::Closed {
                    length: at + closing.len(),
                });
        }
        if beginnings
            .iter()
            .any(|beginning| beginning.starts_with(content))
        {
            return Element::Begun;
        }
    }
    Element::Other
}

/// Where the proxy's text ends in an excerpt that starts inside it, as a search result's may.
fn headless_end(text: &str) -> Option<usize> {
    static OPENING: LazyLock<Regex> =
        LazyLock::new(|| fixed(Regex::new("<(user-context|context-segment)>")));
    static CLOSING: LazyLock<Regex> = LazyLock::new(|| {
        fixed(Regex::new(
            r"</(user-context|context-segment)>|^[….\s]+[a-z-]*(context|segment)>\n\n",
        ))
    });
    static FIELD: LazyLock<Regex> = LazyLock::new(|| {
        fixed(Regex::new(
            r"trust_tier: \w+\s+(member_since|medium)|member_since: \d{4}-|ctx:provenance source=",
        ))
    });
    if !text.trim_start().starts_with(['…', '.']) {
        return None;
    }
    let head = &text[..OPENING
        .find(text)
        .map_or(text.len(), |opening| opening.start())];
    match CLOSING.find(head) {
        Some(closing) => Some(past_separator(
            text,
            closing.start() + closing.as_str().trim_end().len(),
        )),
        None => (FIELD.is_match(head) && uncut(text).len() < text.len()).then_some(head.len()),
    }
}

fn past_separator(text: &str, end: usize) -> usize {
    let separator = ["\n\n", r"\n\n", "\n", " "]
        .into_iter()
        .find(|separator| text[end..].starts_with(separator));
    end + separator.map_or(0, str::len)
}

/// `text` without the mark that the gateway puts where it cut it short.
fn uncut(text: &str) -> &str {
    let marks = ["…", "...", "...(truncated)..."];
    marks
        .iter()
        .rev()
        .find_map(|mark| text.strip_suffix(mark))
        .map_or(text, str::trim_end)
}
