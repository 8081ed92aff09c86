//! Changes spans of a document, and keeps every other byte.

use std::ops::Range;

use super::Node;
use crate::cost;

/// A span of a document and what takes its place.
#[derive(Clone, Debug)]
pub struct Edit {
    pub span: Range<usize>,
    pub with: String,
}

impl Edit {
    pub fn insert(at: usize, text: &str) -> Self {
        Self {
            span: at..at,
            with: text.to_owned(),
        }
    }

    pub fn replace(value: Node<'_>, with: impl Into<String>) -> Self {
        Self {
            span: value.span(),
            with: with.into(),
        }
    }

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
    cost::count(source.len());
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

/// Removes spans that are in order and do not overlap, without a second copy.
pub fn cut(bytes: &mut Vec<u8>, spans: &[Range<usize>]) -> Result<(), BadSpan> {
    cost::count(bytes.len());
    let (mut length, mut at) = (0, 0);
    let end = bytes.len()..bytes.len();
    for span in spans.iter().chain([&end]) {
        if span.start < at || bytes.get(span.clone()).is_none() {
            return Err(BadSpan);
        }
        bytes.copy_within(at..span.start, length);
        length += span.start - at;
        at = span.end;
    }
    bytes.truncate(length);
    Ok(())
}

impl Node<'_> {
    /// Turns ordered edits of a string's text into edits of its document. What they insert is not
    /// escaped.
    pub fn relocate(self, edits: impl IntoIterator<Item = Edit>) -> impl Iterator<Item = Edit> {
        let mut locate = self.locator();
        edits.into_iter().map(move |Edit { span, with }| Edit {
            span: locate(span.start)..locate(span.end),
            with,
        })
    }

    /// Edits that take every member named `name` out of an object, with its comma.
    pub fn without(self, name: &str) -> Vec<Edit> {
        self.without_any(|key| key == name)
    }

    pub fn without_any(self, is_unwanted: impl Fn(&str) -> bool) -> Vec<Edit> {
        let mut edits: Vec<Edit> = Vec::new();
        let mut members = self.members().peekable();
        let (mut kept_one, mut previous_end) = (false, self.start);
        while let Some((key, value)) = members.next() {
            if is_unwanted(&key.text().unwrap_or_default()) {
                let next_start = members.peek().map_or(value.end, |(next, _)| next.start);
                let span = match kept_one {
                    true => previous_end..value.end,
                    false => key.start..next_start,
                };
                match edits.last_mut() {
                    Some(last) if last.span.end == span.start => last.span.end = span.end,
                    _ => edits.push(Edit::remove(span)),
                }
            } else {
                kept_one = true;
            }
            previous_end = value.end;
        }
        edits
    }
}
