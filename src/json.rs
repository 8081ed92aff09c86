//! Reads JSON as spans of its source, so that an edit keeps every other byte.
//!
//! `serde_json::Value` would rewrite or reject what the gateway accepts: `1e999`, duplicate keys,
//! lone surrogates. So `serde_json` only validates here, and nothing is ever serialised again.

use std::borrow::Cow;
use std::iter;
use std::ops::Range;

use memchr::{memchr, memchr_iter, memchr2_iter};
use serde::de::IgnoredAny;

/// One JSON value, as a span of its document.
#[derive(Clone, Copy, Debug)]
pub struct Node<'a> {
    source: &'a str,
    start: usize,
    end: usize,
}

/// A step of [`Node::walk`]. `key` is the name of the member that the value belongs to.
pub enum Step<'a> {
    Open {
        key: Option<Node<'a>>,
    },
    Close,
    Key(Node<'a>),
    Text {
        key: Option<Node<'a>>,
        value: Node<'a>,
    },
}

/// Accepts exactly what JavaScript's `JSON.parse` does.
pub fn parse(source: &str) -> Option<Node<'_>> {
    serde_json::from_str::<IgnoredAny>(source).ok()?;
    Some(skim(source))
}

/// Takes `source` on trust. If it is not JSON, reads give nonsense but never panic.
pub fn skim(source: &str) -> Node<'_> {
    let end = source.trim_ascii_end().len();
    let start = end - source.trim_ascii().len();
    Node { source, start, end }
}

/// `text` as it is written between the quotes of a JSON string.
pub fn escape(text: &str) -> String {
    let mut quoted = serde_json::to_string(text).unwrap_or_default();
    quoted.pop();
    quoted.drain(..quoted.len().min(1));
    quoted
}

impl<'a> Node<'a> {
    pub fn span(self) -> Range<usize> {
        self.start..self.end
    }

    pub fn raw(self) -> &'a str {
        self.source.get(self.span()).unwrap_or_default()
    }

    pub fn is_object(self) -> bool {
        self.raw().starts_with('{')
    }

    pub fn is_array(self) -> bool {
        self.raw().starts_with('[')
    }

    pub fn is_true(self) -> bool {
        self.raw() == "true"
    }

    pub fn number(self) -> Option<usize> {
        self.raw().parse().ok()
    }

    /// Whether this is the string `expected`, however it is escaped.
    pub fn is(self, expected: &str) -> bool {
        self.text().is_some_and(|text| text == expected)
    }

    /// A string's text. A lone surrogate reads as U+FFFD.
    pub fn text(self) -> Option<Cow<'a, str>> {
        let written = self.raw().strip_prefix('"')?.strip_suffix('"')?;
        if !written.as_bytes().contains(&b'\\') {
            return Some(Cow::Borrowed(written));
        }
        let mut text = String::with_capacity(written.len());
        for piece in pieces(written) {
            match piece {
                Piece::Plain(plain) => text.push_str(plain),
                Piece::Escaped { letter, .. } => text.push(letter),
            }
        }
        Some(Cow::Owned(text))
    }

    /// Maps offsets in a string's [`text`](Self::text), asked in rising order, to the document.
    pub fn locator(self) -> impl FnMut(usize) -> usize {
        let written = self.source.get(self.start + 1..self.end.saturating_sub(1));
        let mut pieces = pieces(written.unwrap_or_default()).peekable();
        let (mut in_text, mut in_source) = (0, self.start + 1);
        move |offset| {
            while let Some(piece) = pieces.next_if(|piece| in_text + piece.read() <= offset) {
                in_text += piece.read();
                in_source += piece.written();
            }
            in_source + offset.saturating_sub(in_text)
        }
    }

    /// An array's values; nothing for any other value.
    pub fn items(self) -> impl Iterator<Item = Node<'a>> {
        self.children(self.is_array())
    }

    /// An object's keys and values; nothing for any other value.
    pub fn members(self) -> impl Iterator<Item = (Node<'a>, Node<'a>)> {
        let mut children = self.children(self.is_object());
        iter::from_fn(move || Some((children.next()?, children.next()?)))
    }

    /// Several members in one pass. Of duplicates the last wins, as in the gateway.
    pub fn pick<const N: usize>(self, keys: [&str; N]) -> [Option<Node<'a>>; N] {
        let mut found = [None; N];
        for (key, value) in self.members() {
            let key = key.text().unwrap_or_default();
            if let Some(index) = keys.iter().position(|wanted| *wanted == key) {
                found[index] = Some(value);
            }
        }
        found
    }

    pub fn get(self, key: &str) -> Option<Node<'a>> {
        let [value] = self.pick([key]);
        value
    }

    /// Edits that take every member named `name` out of an object, with its comma.
    pub fn without(self, name: &str) -> Vec<Edit> {
        self.without_any(|key| key == name)
    }

    pub fn without_any(self, is_unwanted: impl Fn(&str) -> bool) -> Vec<Edit> {
        let mut edits = Vec::new();
        let mut members = self.members().peekable();
        let (mut kept_one, mut previous_end) = (false, self.start);
        while let Some((key, value)) = members.next() {
            if !is_unwanted(&key.text().unwrap_or_default()) {
                kept_one = true;
            } else if kept_one {
                edits.push(Edit::remove(previous_end..value.end));
            } else {
                let end = members.peek().map_or(value.end, |(next, _)| next.start);
                edits.push(Edit::remove(key.start..end));
            }
            previous_end = value.end;
        }
        edits
    }

    /// Every container and string inside this value, in order, without recursion.
    pub fn walk(self) -> impl Iterator<Item = Step<'a>> {
        let bytes = &self.source.as_bytes()[..self.end];
        let (mut at, mut key) = (self.start, None);
        iter::from_fn(move || {
            loop {
                let start = at;
                at += 1;
                crate::work::count(1);
                match bytes.get(start)? {
                    b'{' | b'[' => return Some(Step::Open { key: key.take() }),
                    b'}' | b']' => return Some(Step::Close),
                    b',' => key = None,
                    b'"' => {
                        at = string_end(bytes, start);
                        let value = Node {
                            start,
                            end: at,
                            ..self
                        };
                        if bytes[at..].trim_ascii_start().starts_with(b":") {
                            key = Some(value);
                            return Some(Step::Key(value));
                        }
                        return Some(Step::Text {
                            key: key.take(),
                            value,
                        });
                    }
                    _ => {}
                }
            }
        })
    }

    pub fn nests_deeper_than(self, limit: usize) -> bool {
        // Counting brackets, in strings or not, settles nearly every case.
        if memchr2_iter(b'{', b'[', self.raw().as_bytes())
            .nth(limit)
            .is_none()
        {
            return false;
        }
        let mut depth = 0_usize;
        self.walk().any(|step| {
            match step {
                Step::Open { .. } => depth += 1,
                Step::Close => depth = depth.saturating_sub(1),
                Step::Key(_) | Step::Text { .. } => {}
            }
            depth > limit
        })
    }

    fn children(self, any: bool) -> impl Iterator<Item = Node<'a>> {
        let bytes = &self.source.as_bytes()[..self.end];
        let mut at = if any { self.start + 1 } else { self.end };
        iter::from_fn(move || {
            let gap = bytes
                .get(at..)?
                .iter()
                .position(|byte| !b",: \t\r\n".contains(byte))?;
            let start = at + gap;
            at = value_end(bytes, start);
            (at > start).then_some(Node {
                start,
                end: at,
                ..self
            })
        })
    }
}

fn string_end(bytes: &[u8], opening: usize) -> usize {
    let content = &bytes[opening + 1..];
    let is_escaped = |quote: usize| {
        content[..quote]
            .iter()
            .rev()
            .take_while(|byte| **byte == b'\\')
            .count()
            % 2
            == 1
    };
    memchr_iter(b'"', content)
        .find(|quote| !is_escaped(*quote))
        .map_or(bytes.len(), |quote| opening + quote + 2)
}

fn value_end(bytes: &[u8], start: usize) -> usize {
    let (mut at, mut depth) = (start, 0_usize);
    while let Some(byte) = bytes.get(at) {
        match byte {
            b'"' if depth == 0 => return string_end(bytes, at),
            b'"' => at = string_end(bytes, at) - 1,
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return at + 1,
            b'}' | b']' | b',' | b' ' | b'\t' | b'\r' | b'\n' if depth == 0 => break,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    at
}

enum Piece<'a> {
    Plain(&'a str),
    Escaped { letter: char, width: usize },
}

impl Piece<'_> {
    fn read(&self) -> usize {
        match self {
            Self::Plain(plain) => plain.len(),
            Self::Escaped { letter, .. } => letter.len_utf8(),
        }
    }

    fn written(&self) -> usize {
        match self {
            Self::Plain(plain) => plain.len(),
            Self::Escaped { width, .. } => *width,
        }
    }
}

fn pieces(mut rest: &str) -> impl Iterator<Item = Piece<'_>> {
    iter::from_fn(move || {
        let piece = match memchr(b'\\', rest.as_bytes()) {
            None if rest.is_empty() => return None,
            None => Piece::Plain(rest),
            Some(0) => unescape(rest)?,
            Some(plain) => Piece::Plain(&rest[..plain]),
        };
        rest = rest.get(piece.written()..)?;
        Some(piece)
    })
}

fn unescape(written: &str) -> Option<Piece<'static>> {
    let (unit, mut width) = code_unit(written)?;
    let mut letter = char::from_u32(unit.into());
    if (0xD800..0xDC00).contains(&unit) {
        // The gateway deletes control characters, which would join the halves of a pair.
        let mut at = width;
        while let Some((next, next_width)) = written.get(at..).and_then(code_unit) {
            at += next_width;
            if !matches!(next, 0..=8 | 11 | 12 | 14..=31 | 127) {
                if let Some(Ok(joined)) = char::decode_utf16([unit, next]).next() {
                    (letter, width) = (Some(joined), at);
                }
                break;
            }
        }
    }
    let letter = letter.unwrap_or(char::REPLACEMENT_CHARACTER);
    Some(Piece::Escaped { letter, width })
}

/// The UTF-16 unit that an escape or ASCII character stands for, and its written width.
fn code_unit(written: &str) -> Option<(u16, usize)> {
    Some(match written.as_bytes() {
        [b'\\', b'u', ..] => (u16::from_str_radix(written.get(2..6)?, 16).ok()?, 6),
        [b'\\', b'b', ..] => (8, 2),
        [b'\\', b't', ..] => (9, 2),
        [b'\\', b'n', ..] => (10, 2),
        [b'\\', b'f', ..] => (12, 2),
        [b'\\', b'r', ..] => (13, 2),
        [b'\\', other, ..] => ((*other).into(), 2),
        [ascii @ 0..=127, ..] => ((*ascii).into(), 1),
        _ => return None,
    })
}

/// A span of a document and what takes its place.
#[derive(Clone, Debug)]
pub struct Edit {
    pub span: Range<usize>,
    pub with: String,
}

impl Edit {
    pub fn remove(span: Range<usize>) -> Self {
        Self {
            span,
            with: String::new(),
        }
    }
}

/// An edit overlaps another, runs backwards, or starts or ends outside the text's characters.
#[derive(Debug, PartialEq)]
pub struct BadSpan;

/// Applies edits that do not overlap.
pub fn splice(source: &str, mut edits: Vec<Edit>) -> Result<String, BadSpan> {
    edits.sort_by_key(|edit| (edit.span.start, edit.span.end));
    let added: usize = edits.iter().map(|edit| edit.with.len()).sum();
    let mut spliced = String::with_capacity(source.len() + added);
    let mut at = 0;
    for edit in edits {
        source.get(edit.span.clone()).ok_or(BadSpan)?;
        spliced.push_str(source.get(at..edit.span.start).ok_or(BadSpan)?);
        spliced.push_str(&edit.with);
        at = edit.span.end;
    }
    spliced.push_str(source.get(at..).ok_or(BadSpan)?);
    Ok(spliced)
}

/// JavaScript's `trim`, which differs from Rust's on U+0085 and U+FEFF.
pub fn trim(text: &str) -> &str {
    text.trim_matches(is_space)
}

pub fn is_space(letter: char) -> bool {
    letter == '\u{feff}' || (letter.is_whitespace() && letter != '\u{85}')
}
