//! Finds the spans of reserved tags and elements in one linear pass.
//!
//! A `<` inside a half-spelled name sets that name aside. If the inner tag is removed, the outer one
//! resumes where it stood, so `<user-<user-context/>context>` needs no second look, at any depth.

use std::ops::Range;

use super::glyphs::{Glyph, Glyphs, SEAM_READ, TagCharacters};
use super::spelling::{COMMENT, Spelling};

/// Longer than this, what stands between a name and the next `>` is the user's prose.
const LONGEST_ATTRIBUTES: usize = 512;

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
        if layer < 2 { Self::Elements } else { Self::Tags }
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
}

struct Finder<'a> {
    text: &'a str,
    glyphs: Glyphs<'a>,
    remove: Remove,
    pending: Vec<Pending>,
    open_elements: [usize; 2],
    interrupted: Option<Interrupted>,
    /// The next angle bracket and whether it closes, kept so that no text is searched twice.
    next_bracket: (Range<usize>, bool),
    spans: Vec<Range<usize>>,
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
            next_bracket: (0..0, false),
            spans: Vec::new(),
        }
    }

    fn run(mut self) -> Vec<Range<usize>> {
        loop {
            if self.interrupted.is_none() && !matches!(self.pending.last(), Some(Pending::Name(_))) {
                self.glyphs.skip_to_opening();
            }
            let Some(glyph) = self.glyphs.next() else {
                return self.spans;
            };
            self.note_interruption(&glyph);
            if !self.continue_name(&glyph) {
                self.continue_interrupted(&glyph);
            }
        }
    }

    /// Returns whether the glyph completed a tag.
    fn continue_name(&mut self, glyph: &Glyph) -> bool {
        if glyph.first() == b'<' {
            self.pending.push(Pending::Name(Spelling::new(glyph.span.start)));
            return false;
        }
        let Some(Pending::Name(spelling)) = self.pending.last_mut() else {
            return false;
        };
        spelling.read(glyph);
        let spelling = *spelling;
        let completed = spelling.completed();
        if completed.is_some_and(|name| self.take_tag(&spelling, name, spelling.is_unmistakable())) {
            return true;
        }
        if completed.is_some() || spelling.has_failed() {
            // This text stays, so it keeps apart every name that was waiting behind it.
            while self.pending.pop_if(|top| matches!(top, Pending::Name(_))).is_some() {}
        }
        false
    }

    fn note_interruption(&mut self, glyph: &Glyph) {
        if !matches!(glyph.first(), b'/' | SEAM_READ) {
            return;
        }
        let current = match self.pending.last() {
            Some(Pending::Name(spelling)) => Some(*spelling),
            _ => None,
        };
        let resumed = self.interrupted.as_ref().map(|interrupted| interrupted.resumed);
        for spelling in current.into_iter().chain(resumed) {
            if glyph.first() == SEAM_READ || (spelling.follows_space() && self.directive_follows()) {
                let fresh = Interrupted { at: spelling, resumed: spelling };
                self.interrupted.get_or_insert(fresh).at.merge(&spelling);
            }
        }
    }

    /// Whether the slash just read starts a word such as `/status`, rather than a path.
    fn directive_follows(&self) -> bool {
        let mut after = self.glyphs.clone().map(|glyph| glyph.first());
        after.next().is_some_and(|first| first.is_ascii_alphanumeric())
            && matches!(
                after.find(|byte| !byte.is_ascii_alphanumeric() && !b"-_.".contains(byte)),
                Some(b' ' | b':' | SEAM_READ)
            )
    }

    fn continue_interrupted(&mut self, glyph: &Glyph) {
        let Some(Interrupted { at, resumed }) = &mut self.interrupted else {
            return;
        };
        resumed.read(glyph);
        let completed = resumed.completed();
        resumed.merge(at);
        let at = *at;
        if let Some(name) = completed {
            // A bare `<` before a directive-like word may be a shell's redirection.
            if at.has_letters() || self.next_bracket().1 {
                self.take_tag(&at, name, true);
            }
        }
    }

    /// Removes the tag whose name has just ended, unless what follows shows that it is none.
    fn take_tag(&mut self, spelling: &Spelling, name: usize, unmistakable: bool) -> bool {
        let Some((end, self_closing)) = self.tag_end(unmistakable) else {
            return false;
        };
        self.glyphs.jump_to(end);
        let mut start = spelling.start;
        self.abandon_from(start);
        if self.remove == Remove::Elements && name != COMMENT && !self_closing {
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
        true
    }

    fn opening_of(&self, wanted: usize) -> Option<usize> {
        if self.open_elements[wanted] == 0 {
            return None;
        }
        self.pending.iter().rev().find_map(|pending| match *pending {
            Pending::Element { name, start } if name == wanted => Some(start),
            _ => None,
        })
    }

    /// Forgets whatever began in text that is being removed.
    fn abandon_from(&mut self, from: usize) {
        self.interrupted.take_if(|interrupted| interrupted.at.start >= from);
        while let Some(top) = self.pending.pop_if(|top| match top {
            Pending::Name(Spelling { start, .. }) | Pending::Element { start, .. } => *start >= from,
        }) {
            if let Pending::Element { name, .. } = top {
                self.open_elements[name] -= 1;
            }
        }
    }

    /// Where the tag ends, and whether it closes itself.
    fn tag_end(&mut self, unmistakable: bool) -> Option<(usize, bool)> {
        let name_end = self.glyphs.position();
        let mut after = self.glyphs.clone().map(|glyph| glyph.first());
        let follower = after.next();
        let is_longer_name = match follower {
            Some(b'-' | b'_' | b'.' | b'@') => after.next().is_some_and(|next| next.is_ascii_alphanumeric()),
            Some(next) => next.is_ascii_alphanumeric(),
            None => false,
        };
        if is_longer_name {
            return None;
        }
        let (bracket, closes) = self.next_bracket();
        if closes {
            let between = self.glyphs.clone().take_while(|glyph| glyph.span.start < bracket.start);
            let mut marks = between.map(|glyph| glyph.first()).filter(|byte| !b" \x1e".contains(byte));
            match (marks.next(), marks.next()) {
                (None, _) => return Some((bracket.end, false)),
                (Some(b'/'), None) => return Some((bracket.end, true)),
                _ => {}
            }
            let attributes = &self.text[name_end..bracket.start];
            if attributes.len() <= LONGEST_ATTRIBUTES
                && !attributes.contains("\n\n")
                && (unmistakable || (follower == Some(b' ') && are_not_code(attributes)))
            {
                return Some((bracket.end, attributes.ends_with('/')));
            }
        }
        unmistakable.then_some((name_end, false))
    }

    fn next_bracket(&mut self) -> (Range<usize>, bool) {
        if self.next_bracket.0.start < self.glyphs.position() {
            let end = self.text.len();
            let found = self.glyphs.clone().find(|glyph| matches!(glyph.first(), b'<' | b'>'));
            self.next_bracket = found.map_or((end..end, false), |glyph| (glyph.span.clone(), glyph.first() == b'>'));
        }
        self.next_bracket.clone()
    }
}

/// Tells ` id="1"` from the middle of `i < user_context && j > 0`.
fn are_not_code(attributes: &str) -> bool {
    let unquoted = || attributes.split(['"', '\'']).step_by(2);
    let is_directive = attributes.trim_start().starts_with('/');
    (is_directive || unquoted().any(|part| part.contains('=')))
        && !unquoted()
            .any(|part| part.contains(['|', '(', ')', '{', '}']) || part.contains("&&") || part.contains("=="))
}
