//! Reads JSON as spans of its source, so that an edit keeps every other byte.
//!
//! `serde_json::Value` would rewrite or reject what the gateway accepts: `1e999`, duplicate keys,
//! lone surrogates. So `serde_json` only validates here, and nothing is ever serialised again.

mod edit;
mod ends;
mod string;

use std::borrow::{Borrow, Cow};
use std::iter;
use std::ops::Range;

pub use edit::{BadSpan, Edit, cut, splice};
use ends::{string_end, value_end};
use serde::de::IgnoredAny;
pub use string::{escape, is_space, string, trim};

use crate::cost;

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
    cost::count(source.len());
    serde_json::from_str::<IgnoredAny>(source).ok()?;
    Some(skim(source))
}

/// Takes `source` on trust. If it is not JSON, reads give nonsense but never panic.
pub fn skim(source: &str) -> Node<'_> {
    let end = source.trim_ascii_end().len();
    let start = end - source.trim_ascii().len();
    Node { source, start, end }
}

/// An array of values that are already written as JSON.
pub fn array<S: Borrow<str>>(items: impl IntoIterator<Item = S>) -> String {
    format!("[{}]", Vec::from_iter(items).join(","))
}

impl<'a> Node<'a> {
    pub fn span(self) -> Range<usize> {
        self.start..self.end
    }

    pub fn raw(self) -> &'a str {
        self.source.get(self.span()).unwrap_or_default()
    }

    /// The value that has `span` in the same document. Keeping spans takes half the memory.
    pub fn with_span(self, span: Range<usize>) -> Self {
        Self {
            start: span.start,
            end: span.end,
            ..self
        }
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

    /// The text of the string in the member `key`.
    pub fn text_of(self, key: &str) -> Option<Cow<'a, str>> {
        self.get(key)?.text()
    }

    /// The values of the array in the member `key`.
    pub fn items_of(self, key: &str) -> impl Iterator<Item = Node<'a>> + use<'a> {
        self.get(key).into_iter().flat_map(Node::items)
    }

    /// Every container and string inside this value, in order, without recursion.
    pub fn walk(self) -> impl Iterator<Item = Step<'a>> {
        let bytes = &self.source.as_bytes()[..self.end];
        let (mut at, mut key) = (self.start, None);
        iter::from_fn(move || {
            loop {
                let start = at;
                at += 1;
                cost::count(1);
                match bytes.get(start)? {
                    b'{' | b'[' => return Some(Step::Open { key: key.take() }),
                    b'}' | b']' => return Some(Step::Close),
                    b',' => key = None,
                    b'"' => {
                        at = string_end(bytes, start);
                        let value = self.with_span(start..at);
                        if bytes[at..].trim_ascii_start().starts_with(b":") {
                            key = Some(value);
                            return Some(Step::Key(value));
                        }
                        let key = key.take();
                        return Some(Step::Text { key, value });
                    }
                    _ => {}
                }
            }
        })
    }

    pub fn nests_deeper_than(self, limit: usize) -> bool {
        // Each level takes two brackets.
        if self.raw().len() / 2 <= limit {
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
            let mut rest = bytes.get(at..)?.iter();
            let gap = rest.position(|byte| !b",: \t\r\n".contains(byte))?;
            cost::count(gap);
            let start = at + gap;
            at = value_end(bytes, start);
            (at > start).then_some(self.with_span(start..at))
        })
    }
}

#[cfg(test)]
mod tests;
