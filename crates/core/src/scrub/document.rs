//! Finds forged tags anywhere in a JSON document: in a string, split across strings, or in JSON
//! inside a string.

use std::ops::Range;

use super::ScrubError;
use super::candidates::{json_may_hold_tag, may_hold_tag};
use super::elements::{self, Extent};
use super::fields::Fields;
use super::glyphs::SEAM;
use super::nesting::Nesting;
use crate::json::{Node, Step};

type Spans = Vec<Range<usize>>;

/// Bounds the memory for the strings that are searched as one text.
pub const MAX_JOINED: usize = 65_536;

/// One pass. It gives the spans to remove, in order and not overlapping.
pub fn cuts(document: Node<'_>, fields: &Fields, nesting: Nesting) -> Result<Spans, ScrubError> {
    if !json_may_hold_tag(document.raw()) {
        return Ok(Vec::new());
    }
    let mut pass = Pass {
        document,
        fields,
        nesting,
        cuts: Vec::new(),
        parts: Joined::default(),
        parts_depth: 0,
        instructions: Joined::default(),
        messages: Joined::default(),
    };
    let mut depth = 0_usize;
    for step in document.walk() {
        match step {
            Step::Open { .. } => depth += 1,
            Step::Close => {
                depth = depth.saturating_sub(1);
                if depth + 1 < pass.parts_depth {
                    pass.finish_parts()?;
                }
            }
            Step::Key(key) => pass.read("", key, depth)?,
            Step::Text { key, value } => {
                let key = key.and_then(Node::text).unwrap_or_default();
                pass.read(&key, value, depth)?;
            }
        }
    }
    pass.finish()
}

/// Strings that the gateway may join, and so are searched as one text.
#[derive(Default)]
struct Joined {
    strings: Spans,
    has_too_many: bool,
    may_hold_tag: bool,
}

impl Joined {
    fn push(&mut self, string: Node<'_>, may_hold_tag: bool) {
        self.has_too_many = self.strings.len() == MAX_JOINED;
        if !self.has_too_many {
            self.strings.push(string.span());
        }
        self.may_hold_tag |= may_hold_tag;
    }
}

struct Pass<'a> {
    document: Node<'a>,
    fields: &'a Fields,
    nesting: Nesting,
    cuts: Spans,
    /// The content parts of the message that is being read.
    parts: Joined,
    parts_depth: usize,
    /// All the prose of one prompt. The gateway puts the instructions first.
    instructions: Joined,
    messages: Joined,
}

impl Pass<'_> {
    fn read(&mut self, key: &str, string: Node<'_>, depth: usize) -> Result<(), ScrubError> {
        let is_part = matches!(key, "text" | "input_text");
        let mut is_candidate = false;
        if json_may_hold_tag(string.raw()) {
            let read_inner = |inner: Node<'_>, nesting| cuts(inner, self.fields, nesting);
            let inner_cuts = self.nesting.read_inner(string, read_inner)?;
            if !inner_cuts.is_empty() {
                // Its text is read as a whole by the next pass, so that no cuts overlap.
                self.add(string, inner_cuts);
                return Ok(());
            }
            let text = string.text().unwrap_or_default();
            is_candidate = may_hold_tag(&text);
            if is_candidate && !is_part {
                let cuts = elements::cuts(&text, self.fields, Extent::OneMessage)?;
                drop(text);
                self.add(string, cuts);
            }
        }
        if is_part {
            if depth != self.parts_depth {
                self.finish_parts()?;
                self.parts_depth = depth;
            }
            self.parts.push(string, is_candidate);
        }
        if key == "instructions" {
            self.instructions.push(string, is_candidate);
        } else if is_part || key == "content" {
            self.messages.push(string, is_candidate);
        }
        Ok(())
    }

    /// Takes cuts of a string's text, in order.
    fn add(&mut self, string: Node<'_>, cuts: impl IntoIterator<Item = Range<usize>>) {
        let mut locate = string.locator();
        let in_document = |cut: Range<usize>| locate(cut.start)..locate(cut.end);
        self.cuts.extend(cuts.into_iter().map(in_document));
    }

    fn finish_parts(&mut self) -> Result<(), ScrubError> {
        let parts = std::mem::take(&mut self.parts);
        self.read_joined(&[parts], Extent::OneMessage)
    }

    fn finish(mut self) -> Result<Spans, ScrubError> {
        self.finish_parts()?;
        let prompt = [&mut self.instructions, &mut self.messages].map(std::mem::take);
        let count: usize = prompt.iter().map(|group| group.strings.len()).sum();
        if self.cuts.is_empty() && count > 1 {
            self.read_joined(&prompt, Extent::ManyMessages)?;
        }
        self.cuts.sort_unstable_by_key(|cut| cut.start);
        Ok(self.cuts)
    }

    fn read_joined(&mut self, groups: &[Joined], extent: Extent) -> Result<(), ScrubError> {
        if !groups.iter().any(|group| group.may_hold_tag) {
            return Ok(());
        }
        if groups.iter().any(|group| group.has_too_many) {
            return Err(ScrubError::TooManyParts);
        }
        let document = self.document;
        let spans = groups.iter().flat_map(|group| &group.strings);
        let strings = spans.map(|span| document.with_span(span.clone()));
        let room = strings.clone().map(|string| string.raw().len() + 1).sum();
        let mut text = String::with_capacity(room);
        for string in strings.clone() {
            string.push_text(&mut text);
            text.push(SEAM);
        }
        text.pop();
        let cuts = elements::cuts(&text, self.fields, extent)?;
        drop(text);

        let mut remaining = cuts.as_slice();
        let mut start = 0;
        for string in strings {
            remaining = &remaining[remaining.partition_point(|cut| cut.end <= start)..];
            if remaining.is_empty() {
                break;
            }
            let end = start + string.text().unwrap_or_default().len();
            let inside = remaining.iter().take_while(|cut| cut.start < end);
            let clipped = inside.map(|cut| cut.start.max(start) - start..cut.end.min(end) - start);
            self.add(string, clipped.filter(|cut| !cut.is_empty()));
            start = end + SEAM.len_utf8();
        }
        Ok(())
    }
}
