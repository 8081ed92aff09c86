//! Finds the block and segments in a message as the gateway stores or shortens it: whole, on one
//! line, after a timestamp or a command, or cut at either end.

use std::ops::Range;
use std::sync::LazyLock;

use regex::{Regex, regex};

use crate::markup::{BLOCK, FIELDS, MEDIUM, PROVENANCE, PROVENANCE_ATTRIBUTES, SEGMENT, USER_ID};
use crate::{cost, fixed};

/// What a text is to the gateway.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Message,
    /// A title or a preview, which is nearly always cut short.
    Summary,
}

/// An element that the proxy writes.
struct ElementForm {
    opening: String,
    /// How its content can start.
    beginnings: Vec<String>,
    closing: String,
}

static FORMS: LazyLock<[ElementForm; 2]> = LazyLock::new(|| {
    let comment = format!("<!-- {PROVENANCE}");
    let form = |name: &str, beginnings| ElementForm {
        opening: format!("<{name}>"),
        beginnings,
        closing: format!("</{name}>"),
    };
    [
        form(BLOCK, vec![format!("{USER_ID}:"), comment.clone()]),
        form(SEGMENT, vec![comment]),
    ]
});

/// The spans of `text` that the proxy wrote, each with the space that it put after them.
pub fn added_spans(text: &str, purpose: Purpose) -> Vec<Range<usize>> {
    let timestamp = regex!(r"^\s*(\[[^\]]*\]\s*)?");
    let command = regex!(r"^(/\S+\s([^\s<]+\s){0,3})?");
    let whole = uncut(text);
    let is_cut = whole.len() < text.len();
    let after_timestamp = find(timestamp, whole).map_or(0, |found| found.end);
    let after_command =
        after_timestamp + find(command, &whole[after_timestamp..]).map_or(0, |found| found.end);

    let mut spans = Vec::from_iter(headless_end(text).map(|end| 0..end));
    let mut at = spans.first().map_or(0, |span| span.end);
    while let Some(found) = whole.get(at..).and_then(|rest| find_text("<", rest)) {
        let start = at + found;
        let is_where_expected = match spans.last() {
            Some(previous) => start == previous.end,
            None => start == after_command,
        };
        // After the block the user's words begin, and they too may be `<con…`.
        let is_no_ones_words =
            is_where_expected && (spans.is_empty() || purpose == Purpose::Summary);
        at = match element(&whole[start..]) {
            Element::Closed { length } => past_separator(text, start + length),
            Element::Unclosed if is_cut || is_where_expected => text.len(),
            Element::Opened if is_cut => text.len(),
            Element::Fragment if is_cut && is_no_ones_words => text.len(),
            _ => {
                at = start + 1;
                continue;
            }
        };
        let adjoining = spans.pop_if(|previous| previous.end == start);
        spans.push(adjoining.map_or(start, |previous| previous.start)..at);
    }
    // Where words come before the block and none after, the space between is the proxy's too.
    if let Some(last) = spans.last_mut()
        && last.start > after_timestamp
        && last.end == text.len()
    {
        last.start = text[..last.start].trim_end().len();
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

/// Whether this is the gateway's answer to `/goal`, which quotes the goal in the agent's name.
pub fn reports_a_goal(text: &str) -> bool {
    regex!(r"^Goal(\sStatus| [a-z]+): ").is_match(text)
}

enum Element {
    Closed {
        length: usize,
    },
    Unclosed,
    /// The text ends after a reserved name, before the content shows who wrote it.
    Opened,
    /// The text ends inside what may be a reserved name.
    Fragment,
    Other,
}

/// A line end may be written out as `\n`, where the gateway has quoted a message as JSON.
fn element(text: &str) -> Element {
    for form in &*FORMS {
        let (opening, closing) = (&form.opening, &form.closing);
        let Some(after) = text.strip_prefix(opening) else {
            match opening.strip_prefix(text) {
                Some(">") => return Element::Opened,
                Some(_) => return Element::Fragment,
                None => continue,
            }
        };
        let content = after.trim_start_matches(r"\n").trim_start();
        let content_start = text.len() - content.len();
        cost::count(content_start);
        let beginnings = || form.beginnings.iter();
        if beginnings().any(|beginning| content.starts_with(beginning)) {
            let own = &content[..find_text(opening, content).unwrap_or(content.len())];
            return match find_text(closing, own) {
                Some(at) => Element::Closed {
                    length: content_start + at + closing.len(),
                },
                None => Element::Unclosed,
            };
        }
        if beginnings().any(|beginning| beginning.starts_with(content)) {
            return Element::Opened;
        }
    }
    Element::Other
}

/// Where the proxy's text ends in an excerpt that starts inside it, as a search result's may.
fn headless_end(text: &str) -> Option<usize> {
    static OPENING: LazyLock<Regex> =
        LazyLock::new(|| fixed(Regex::new(&format!("<({BLOCK}|{SEGMENT})>"))));
    static CLOSING: LazyLock<Regex> = LazyLock::new(|| {
        let last_words = [BLOCK, SEGMENT].map(|name| name.rsplit('-').next().unwrap_or(name));
        let last_words = last_words.join("|");
        fixed(Regex::new(&format!(
            r"</({BLOCK}|{SEGMENT})>|^[….\s]+[a-z-]*({last_words})>\n\n"
        )))
    });
    if !text.trim_start().starts_with(['…', '.']) {
        return None;
    }
    let head = &text[..find(&OPENING, text).map_or(text.len(), |opening| opening.start)];
    match find(&CLOSING, head) {
        Some(closing) => Some(past_separator(text, head[..closing.end].trim_end().len())),
        None => (uncut(text).len() < text.len() && is_from_the_middle(head)).then_some(head.len()),
    }
}

/// Whether an excerpt with no tag in it is ours. Values and the operator's fields can be anything,
/// so it takes two fields in a row, one of them built in.
fn is_from_the_middle(excerpt: &str) -> bool {
    static SIGNS: LazyLock<Regex> = LazyLock::new(|| {
        let (built_in, any) = (FIELDS.join("|"), "[a-z][a-z0-9_]*");
        let [first_attribute, ..] = PROVENANCE_ATTRIBUTES;
        let signs = [
            format!(r"(?-u:\b)({built_in}): [^:\n]+\s({built_in})(?-u:\b)"),
            format!(r"(?-u:\b)({built_in}): [^\n]+\n  [a-z]"),
            format!(r"\n  ({built_in}): "),
            format!(r"^[^:\n]*\s{MEDIUM}: \S+ {any}: "),
            format!("{PROVENANCE} {first_attribute}="),
        ];
        fixed(Regex::new(&signs.join("|")))
    });
    cost::count(excerpt.len());
    SIGNS.is_match(excerpt)
}

fn past_separator(text: &str, end: usize) -> usize {
    let mut separators = ["\n\n", r"\n\n", "\n", " "].into_iter();
    let separator = separators.find(|separator| text[end..].starts_with(separator));
    end + separator.map_or(0, str::len)
}

/// `text` without the mark that the gateway puts where it cut it short.
fn uncut(text: &str) -> &str {
    let marks = ["...(truncated)...", "...", "…"];
    let unmarked = marks.iter().find_map(|mark| text.strip_suffix(mark));
    unmarked.map_or(text, str::trim_end)
}

fn find(pattern: &Regex, text: &str) -> Option<Range<usize>> {
    cost::count(text.len());
    pattern.find(text).map(|found| found.range())
}

fn find_text(needle: &str, text: &str) -> Option<usize> {
    let found = memchr::memmem::find(text.as_bytes(), needle.as_bytes());
    cost::count(found.unwrap_or(text.len()));
    found
}
