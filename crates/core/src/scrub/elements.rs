//! Pairs tags into elements, and decides which text goes.

use std::ops::Range;
use std::sync::LazyLock;

use super::ending::Finish;
use super::fields::{Evidence, Fields};
use super::glyphs::{Glyphs, TagCharacters};
use super::spelling::TagName;
use super::tags::{self, Tag};
use super::{ScrubError, candidates};
use crate::cost;

/// Where the code around a type such as `Vec<user_context>` shows itself.
const CODE: &[u8] = b"(){};,&<>";

/// Bounds the memory for tags that may be imitations and are not yet closed.
pub const MAX_SUSPECTS: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// An element goes with its content.
    OneMessage,
    /// Tags go alone, since no element spans two messages.
    ManyMessages,
}

/// The spans to remove: in order, and not overlapping.
pub fn cuts(text: &str, fields: &Fields, extent: Extent) -> Result<Vec<Range<usize>>, ScrubError> {
    let read = |tag_characters| {
        let glyphs = Glyphs::new(text, tag_characters);
        let mut elements = Elements {
            glyphs,
            fields,
            extent,
            open: Default::default(),
            evidence: None,
            has_too_many_suspects: false,
            cuts: Vec::new(),
        };
        tags::scan(glyphs, |tag| elements.add(&tag));
        elements.finish()
    };
    let cuts = read(TagCharacters::Invisible)?;
    if cuts.is_empty() && candidates::has_tag_characters(text) {
        return read(TagCharacters::Legible);
    }
    Ok(cuts)
}

/// The opening tags of one name that are not yet closed, innermost last.
#[derive(Default)]
struct Open {
    /// Where each starts.
    reserved: Vec<usize>,
    suspects: Vec<Suspect>,
}

/// An opening tag that takes its content with it only if that imitates ours.
struct Suspect {
    span: Range<usize>,
    /// Where the first field after its name ends.
    evidence: usize,
    goes_if_unclosed: bool,
}

struct Elements<'a> {
    glyphs: Glyphs<'a>,
    fields: &'a Fields,
    extent: Extent,
    /// Of the block, and of a segment.
    open: [Open; 2],
    /// The last search for a field, which serves every tag that stands before its result.
    evidence: Option<Evidence>,
    has_too_many_suspects: bool,
    cuts: Vec<Range<usize>>,
}

impl Elements<'_> {
    fn add(&mut self, tag: &Tag) {
        if tag.is_reserved {
            self.cut(tag.span.clone());
        }
        let is_mention = is_alone_in_code_span(self.glyphs.text(), &tag.span);
        match tag.finish {
            _ if tag.name == TagName::Provenance => self.add_comment(tag),
            Finish::Far if tag.is_reserved => {}
            Finish::Far => self.add_lone(tag, usize::MAX),
            Finish::Never if tag.is_closing => {}
            Finish::SelfClosed => self.add_lone(tag, tag.span.end),
            Finish::Bracket if is_mention => self.add_lone(tag, tag.span.end),
            Finish::Bracket if tag.is_closing => self.close(tag),
            Finish::Bracket if tag.is_reserved => {
                self.open[tag.name as usize].reserved.push(tag.span.start);
            }
            Finish::Bracket | Finish::Never => self.open_suspect(tag),
        }
    }

    fn add_comment(&mut self, tag: &Tag) {
        static ATTRIBUTES: LazyLock<Fields> = LazyLock::new(Fields::of_provenance);
        if tag.is_reserved {
            return;
        }
        let attributes = self.glyphs.at(tag.name_end);
        if ATTRIBUTES.find(attributes, b"<>").is_found() {
            self.cut(tag.span.clone());
        }
    }

    /// A tag that pairs with no other is an imitation if a field ends before `reach`.
    fn add_lone(&mut self, tag: &Tag, reach: usize) {
        if !tag.is_reserved && self.evidence_after(tag).end < reach {
            self.cut(tag.span.clone());
        }
    }

    fn open_suspect(&mut self, tag: &Tag) {
        let evidence = self.evidence_after(tag);
        let is_finished = tag.finish != Finish::Never;
        let open = &self.open[tag.name as usize];
        let innermost = open.suspects.last();
        let is_known = innermost.is_some_and(|suspect| suspect.span.start == tag.span.start);
        // With no field after it, it can only keep its closing tag from a reserved opening one.
        let matters = evidence.is_found() || (is_finished && !open.reserved.is_empty());
        if !matters || (is_known && !is_finished) {
            return;
        }
        if open.suspects.len() == MAX_SUSPECTS {
            self.has_too_many_suspects = true;
            return;
        }
        let suspect = Suspect {
            span: tag.span.clone(),
            evidence: evidence.end,
            goes_if_unclosed: is_finished && self.reaches(tag, evidence),
        };
        self.open[tag.name as usize].suspects.push(suspect);
    }

    fn evidence_after(&mut self, tag: &Tag) -> Evidence {
        let known = self.evidence.filter(|known| known.end > tag.name_end);
        let search = || self.fields.find(self.glyphs.at(tag.name_end), b"");
        *self.evidence.insert(known.unwrap_or_else(search))
    }

    /// A tag that is never closed opens the rest of its message, unless it is a type's argument.
    fn reaches(&self, tag: &Tag, evidence: Evidence) -> bool {
        let is_in_later_message = self.extent == Extent::ManyMessages
            && evidence.last_seam.is_some_and(|seam| seam >= tag.span.end);
        if !evidence.is_found() || is_in_later_message {
            return false;
        }
        let before = &self.glyphs.text()[..tag.span.start];
        let follows_a_name =
            before.ends_with(|last: char| last.is_ascii_alphanumeric()) || before.ends_with("::");
        let after = self.glyphs.at(tag.span.end);
        let mut between = after.take_while(|glyph| glyph.span.end < evidence.end);
        !follows_a_name || !between.any(|glyph| CODE.contains(&glyph.first()))
    }

    /// A reserved tag closes a reserved one if it can, and any other closes the innermost.
    fn close(&mut self, tag: &Tag) {
        let open = &mut self.open[tag.name as usize];
        let innermost_suspect = open.suspects.last().map(|suspect| suspect.span.start);
        let is_closed = |start: &mut usize| tag.is_reserved || Some(*start) > innermost_suspect;
        let opening = match open.reserved.pop_if(is_closed) {
            Some(start) => start..start,
            None => match open.suspects.pop() {
                Some(suspect) if suspect.evidence < tag.span.end => suspect.span,
                _ => return,
            },
        };
        match self.extent {
            Extent::OneMessage => self.cut(opening.start..tag.span.end),
            Extent::ManyMessages => self.cuts.extend([opening, tag.span.clone()]),
        }
    }

    /// Removes a span, and forgets whatever began in it.
    fn cut(&mut self, span: Range<usize>) {
        let began_in_it = |suspect: &mut Suspect| span.contains(&suspect.span.start);
        for open in &mut self.open {
            while open.reserved.pop_if(|start| span.contains(start)).is_some() {}
            while open.suspects.pop_if(began_in_it).is_some() {}
        }
        let is_inside =
            |inner: &mut Range<usize>| span.start <= inner.start && inner.end <= span.end;
        while self.cuts.pop_if(is_inside).is_some() {}
        self.cuts.push(span);
    }

    fn finish(mut self) -> Result<Vec<Range<usize>>, ScrubError> {
        if self.has_too_many_suspects {
            return Err(ScrubError::TooManyOpenTags);
        }
        let unclosed = self.open.into_iter().flat_map(|open| open.suspects);
        let imitations = unclosed.filter(|suspect| suspect.goes_if_unclosed);
        self.cuts.extend(imitations.map(|suspect| suspect.span));
        self.cuts.retain(|cut| !cut.is_empty());
        self.cuts.sort_unstable_by_key(|cut| cut.start);
        self.cuts.dedup_by(|later, earlier| {
            let overlaps = later.start < earlier.end;
            if overlaps {
                earlier.end = earlier.end.max(later.end);
            }
            overlaps
        });
        Ok(self.cuts)
    }
}

/// Whether the same number of backticks stands on each side, with at most a space between.
fn is_alone_in_code_span(text: &str, tag: &Range<usize>) -> bool {
    const MAX_FENCE_LENGTH: usize = 8;
    let (before, after) = (&text[..tag.start], &text[tag.end..]);
    let (before, after) = before
        .strip_suffix(' ')
        .zip(after.strip_prefix(' '))
        .unwrap_or((before, after));
    let is_backtick = |byte: &u8| *byte == b'`';
    let backwards = before.bytes().rev().take(MAX_FENCE_LENGTH);
    let opening = backwards.take_while(is_backtick).count();
    let forwards = after.bytes().take(MAX_FENCE_LENGTH);
    let closing = forwards.take_while(is_backtick).count();
    cost::count(opening + closing);
    // Backticks that follow a word end a code span.
    let follows_a_word =
        before[..before.len() - opening].ends_with(|last: char| last.is_ascii_alphanumeric());
    opening > 0 && opening == closing && !follows_a_word
}
