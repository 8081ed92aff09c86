//! Finds the spans of reserved tags and elements in one linear pass.
//!
//! A `<` inside a half-spelled name sets that name aside. If the inner tag is removed, the outer one
//! resumes where it stood, so `<user-<user-context/>context>` needs no second look, at any depth.

use std::ops::Range;

use super::ending::{Ending, Endings};
use super::glyphs::{Glyph, Glyphs, SEAM_READ, TagCharacters};
use super::spelling::{COMMENT, Spelling};

/// An interrupted name that ends within this many bytes of its `<` is removed as any tag is.
const SHORT_INTERRUPTION: usize = 96;
/// Bounds the memory that a run of `<` can claim. Names past it are left to a later pass.
const MOST_PENDING: usize = 1 << 19;

#[derive(Clone, Copy, PartialEq)]
pub enum Remove {
    /// Paired tags go with their content.
    Elements,
    /// Each tag goes alone, which leaves nothing for a later pass to pair.
    Tags,
}

impl Remove {
    /// The second pass still pairs, for elements that the first brought together.
    pub fn in_layer(layer: usize) -> Self {
        if layer < 2 {
            Self::Elements
        } else {
            Self::Tags
        }
    }
}

/// The spans to remove: in order, and not overlapping.
pub fn find(text: &str, remove: Remove) -> Vec<Range<usize>> {
    let spans = Finder::new(text, remove, TagCharacters::Invisible).run();
    if spans.is_empty() && text.contains('\u{e003c}') {
        return Finder::new(text, remove, TagCharacters::Legible).run();
    }
    spans
}

enum Pending {
    Name(Spelling),
    Element { name: usize, start: usize },
}

/// Names that were interrupted by something the gateway may delete: a directive such as
/// `/think high`, or the content parts between two that it joins. Since the deletion's length is the
/// gateway's business, they may resume at any later point.
struct Interrupted {
    at: Spelling,
    resumed: Spelling,
    /// The `<` of each. Where a name resumes far away only these go, and the text between stays.
    brackets: Vec<Range<usize>>,
}

struct Finder<'a> {
    text: &'a str,
    glyphs: Glyphs<'a>,
    remove: Remove,
    pending: Vec<Pending>,
    open_elements: [usize; 2],
    interrupted: Option<Interrupted>,
    endings: Endings,
    spans: Vec<Range<usize>>,
    lone_brackets: Vec<Range<usize>>,
}

impl<'a> Finder<'a> {
    fn new(text: &'a str, remove: Remove, tag_characters: TagCharacters) -> Self {
        Self {
            text,
            glyphs: Glyphs::new(text, tag_characters),
            remove,
            pending: Vec::new(),
            open_elements: [0; 2],
            interrupted: None,
            endings: Endings::default(),
            lone_brackets: Vec::new(),
            spans: Vec::new(),
        }
    }

    fn run(mut self) -> Vec<Range<usize>> {
        loop {
            if self.interrupted.is_none() && !matches!(self.pending.last(), Some(Pending::Name(_)))
            {
                self.glyphs.skip_to_opening();
            }
            let Some(glyph) = self.glyphs.next() else {
                return self.finish();
            };
            self.note_interruption(&glyph);
            if !self.continue_name(&glyph) {
                self.continue_interrupted(&glyph);
            }
        }
    }

    fn finish(mut self) -> Vec<Range<usize>> {
        self.spans.append(&mut self.lone_brackets);
        self.spans.sort_by_key(|span| span.start);
        self.spans
            .dedup_by(|later, earlier| later.start < earlier.end);
        self.spans
    }

    /// Returns whether the glyph completed a tag.
    fn continue_name(&mut self, glyph: &Glyph) -> bool {
        if glyph.first() == b'<' {
            if self.pending.len() >= MOST_PENDING {
                self.drop_waiting_names();
            }
            self.pending
                .push(Pending::Name(Spelling::new(glyph.span.clone())));
            return false;
        }
        let Some(Pending::Name(spelling)) = self.pending.last_mut() else {
            return false;
        };
        spelling.read(glyph);
        let spelling = *spelling;
        let completed = spelling.completed();
        if let Some(name) =
            completed.filter(|_| !is_innocent(&self.text[spelling.start..glyph.span.end]))
            && let Some(ending) =
                self.endings
                    .find(self.text, &self.glyphs, spelling.is_unmistakable())
        {
            self.take_tag(&spelling, name, ending);
            return true;
        }
        if completed.is_some() || spelling.has_failed() {
            // This text stays, so it keeps apart every name that was waiting behind it.
            self.drop_waiting_names();
        }
        false
    }

    fn drop_waiting_names(&mut self) {
        while self
            .pending
            .pop_if(|top| matches!(top, Pending::Name(_)))
            .is_some()
        {}
    }

    fn note_interruption(&mut self, glyph: &Glyph) {
        if !matches!(glyph.first(), b'/' | SEAM_READ) {
            return;
        }
        let current = match self.pending.last() {
            Some(Pending::Name(spelling)) => Some(*spelling),
            _ => None,
        };
        let resumed = self
            .interrupted
            .as_ref()
            .map(|interrupted| interrupted.resumed);
        for spelling in current.into_iter().chain(resumed) {
            if glyph.first() == SEAM_READ || (spelling.follows_space() && self.directive_follows())
            {
                let fresh = Interrupted {
                    at: spelling,
                    resumed: spelling,
                    brackets: Vec::new(),
                };
                let interrupted = self.interrupted.get_or_insert(fresh);
                interrupted.at.merge(&spelling);
                if interrupted
                    .brackets
                    .last()
                    .is_none_or(|last| last.start < spelling.start)
                {
                    interrupted.brackets.push(spelling.bracket());
                }
            }
        }
    }

    /// Whether the slash just read starts a word such as `/status`, rather than a path.
    fn directive_follows(&self) -> bool {
        let mut after = self.glyphs.clone().map(|glyph| glyph.first());
        after
            .next()
            .is_some_and(|first| first.is_ascii_alphabetic())
            && matches!(
                after.find(|byte| !byte.is_ascii_alphanumeric() && !b"-_.".contains(byte)),
                Some(b' ' | b':' | SEAM_READ)
            )
    }

    fn continue_interrupted(&mut self, glyph: &Glyph) {
        let Some(Interrupted {
            at,
            resumed,
            brackets,
        }) = &mut self.interrupted
        else {
            return;
        };
        resumed.read(glyph);
        let (completed, is_dashed) = (resumed.completed(), resumed.is_dashed());
        resumed.merge(at);
        // A separator leaves a name complete, and its ending must not be sought again for each one.
        let Some(name) = completed.filter(|_| glyph.first().is_ascii_alphabetic()) else {
            return;
        };
        let Some(ending) = self.endings.find(self.text, &self.glyphs, is_dashed) else {
            return;
        };
        // With no letter before it and no `>` after, the `<` is more likely a shell's redirection.
        let is_tag_like = at.has_letters() || ending.end > glyph.span.end;
        if is_tag_like && glyph.span.end - at.start <= SHORT_INTERRUPTION {
            let at = *at;
            self.take_tag(&at, name, ending);
        } else if is_tag_like {
            self.lone_brackets.append(brackets);
            self.interrupted = None;
        }
    }

    fn take_tag(
        &mut self,
        spelling: &Spelling,
        name: usize,
        Ending { end, closes_itself }: Ending,
    ) {
        self.glyphs.jump_to(end);
        let mut start = spelling.start;
        self.abandon_from(start);
        if self.remove == Remove::Elements && name != COMMENT && !closes_itself {
            if !spelling.closing {
                self.open_elements[name] += 1;
                self.pending.push(Pending::Element { name, start });
            } else if let Some(opened) = self.opening_of(name) {
                start = opened;
                self.abandon_from(start);
            }
        }
        while self.spans.pop_if(|inner| inner.start >= start).is_some() {}
        self.spans.push(start..end);
    }

    fn opening_of(&self, wanted: usize) -> Option<usize> {
        if self.open_elements[wanted] == 0 {
            return None;
        }
        self.pending
            .iter()
            .rev()
            .find_map(|pending| match *pending {
                Pending::Element { name, start } if name == wanted => Some(start),
                _ => None,
            })
    }

    /// Forgets whatever began in text that is being removed.
    fn abandon_from(&mut self, from: usize) {
        self.interrupted
            .take_if(|interrupted| interrupted.at.start >= from);
        while let Some(top) = self.pending.pop_if(|top| match top {
            Pending::Name(Spelling { start, .. }) | Pending::Element { start, .. } => {
                *start >= from
            }
        }) {
            if let Pending::Element { name, .. } = top {
                self.open_elements[name] -= 1;
            }
        }
    }
}

/// React's `<User.Context>`, and words in the quotation marks of French or Chinese.
fn is_innocent(written: &str) -> bool {
    written.ends_with("User.Context")
        || (written.starts_with(['«', '‹', '《']) && written.contains([' ', '\u{a0}', '\u{202f}']))
}
