//! Finds the tags that spell one of our names, in one linear pass.
//!
//! A `<` inside a half-spelled name makes that name wait. If the inner tag is reserved, and so is
//! sure to go, the outer one resumes where it stood: `<user-<user-context/>context>` needs no second
//! look, even when it is nested thousands deep.

use std::ops::Range;

use super::candidates::Candidates;
use super::directive::Directive;
use super::ending::{Endings, Finish, TagEnding};
use super::glyphs::{Glyph, Glyphs, SEAM_READ};
use super::spelling::{Likeness, Spelling, TagName};
use crate::{cost, markup};

/// An interrupted name that ends within this many bytes of its `<` is a tag like any other.
const SHORT_INTERRUPTION: usize = 96;
const SHORTEST_TAG: usize = markup::BLOCK.len() + "<>".len();
/// Ordinary text never has more names waiting than this.
const FEW_NAMES: usize = 16;
/// Bounds their memory at 2 MiB.
const MAX_NAMES: usize = 65_536;
/// The brackets of further interrupted names are left to the next pass.
const MAX_BRACKETS: usize = 1024;

pub struct Tag {
    pub span: Range<usize>,
    /// Where its attributes begin.
    pub name_end: usize,
    pub name: TagName,
    pub is_closing: bool,
    pub finish: Finish,
    /// Otherwise it may be somebody else's.
    pub is_reserved: bool,
}

/// Gives `found` each tag, in the order in which their names end. A tag that was spelled around
/// others comes after them.
pub fn scan(glyphs: Glyphs<'_>, found: impl FnMut(Tag)) {
    Scanner {
        glyphs,
        candidates: Candidates::new(glyphs),
        names: Vec::new(),
        endings: Endings::default(),
        interrupted: None,
        interrupted_endings: Endings::default(),
        found,
    }
    .run();
}

/// Names that were interrupted by something the gateway may delete: a directive, or the strings
/// between two that it joins. They may resume anywhere in the directive, or at any later seam.
struct Interrupted {
    /// Where they stood, all merged into the first.
    parked: Spelling,
    resumed: Spelling,
    directive: Option<Directive>,
    waits_for_seams: bool,
    has_begun: bool,
    /// The `<` of each.
    brackets: Vec<Range<usize>>,
}

impl Interrupted {
    fn is_reading(&self) -> bool {
        self.directive.is_some() || !self.resumed.has_failed()
    }
}

struct Scanner<'a, F> {
    glyphs: Glyphs<'a>,
    candidates: Candidates<'a>,
    /// The name that is being spelled, on top of those that wait for it.
    names: Vec<Spelling>,
    endings: Endings,
    interrupted: Option<Interrupted>,
    interrupted_endings: Endings,
    found: F,
}

impl<F: FnMut(Tag)> Scanner<'_, F> {
    fn run(&mut self) {
        while let Some(glyph) = self.next_glyph() {
            self.note_interruption(&glyph);
            let tag = self.continue_name(&glyph);
            if !tag.as_ref().is_some_and(|tag| tag.is_reserved) {
                self.continue_interrupted(&glyph, tag.is_some());
            }
            if let Some(tag) = tag {
                self.take(tag);
            }
        }
    }

    fn next_glyph(&mut self) -> Option<Glyph> {
        self.interrupted
            .take_if(|names| !names.is_reading() && !names.waits_for_seams);
        let interrupted = self.interrupted.as_ref();
        if self.names.is_empty() && !interrupted.is_some_and(Interrupted::is_reading) {
            let candidate = self.candidates.next_from(self.glyphs.position())?;
            self.glyphs = self.glyphs.at(candidate);
        }
        self.glyphs.next()
    }

    fn continue_name(&mut self, glyph: &Glyph) -> Option<Tag> {
        let text = self.glyphs.text();
        if glyph.first() == b'<' {
            if self.names.len() == self.names.capacity() {
                self.make_room_for_names();
            }
            self.names.push(Spelling::new(glyph.span.start));
            return None;
        }
        let spelling = self.names.last_mut()?;
        spelling.read(glyph);
        let spelling = *spelling;
        let Some((name, likeness)) = spelling.completed() else {
            if spelling.has_failed() {
                // This text stays, so it keeps apart every name that was waiting for it.
                self.names.clear();
            }
            return None;
        };
        let ending = match is_innocent(&text[spelling.start..glyph.span.end]) {
            true => None,
            false => self.endings.find(self.glyphs, likeness),
        };
        if !ending.as_ref().is_some_and(|ending| ending.is_reserved) {
            self.names.clear();
        }
        Some(tag(&spelling, name, glyph, &ending?))
    }

    /// A run of `<` must not fill the memory, so no more names wait than could all become tags. Any
    /// that are forgotten here and do become one are found by the next pass.
    fn make_room_for_names(&mut self) {
        match self.names.capacity() {
            0 => self.names.reserve_exact(FEW_NAMES),
            FEW_NAMES => {
                let text = self.glyphs.text();
                cost::count(text.len());
                let most = text.chars().count() / SHORTEST_TAG + 1;
                self.names.reserve_exact(most.min(MAX_NAMES - FEW_NAMES));
            }
            _ => self.names.clear(),
        }
    }

    fn note_interruption(&mut self, glyph: &Glyph) {
        let is_seam = glyph.first() == SEAM_READ;
        if !is_seam && glyph.first() != b'/' {
            return;
        }
        let current = self.names.last().copied();
        let resumed = self.interrupted.as_ref().map(|names| names.resumed);
        for spelling in current.into_iter().chain(resumed) {
            let may_be_directive = !is_seam && spelling.follows_space();
            let directive = may_be_directive
                .then(|| Directive::starting(self.glyphs))
                .flatten();
            if spelling.has_failed() || (!is_seam && directive.is_none()) {
                continue;
            }
            let names = self.interrupted.get_or_insert(Interrupted {
                parked: spelling,
                resumed: spelling,
                directive: None,
                waits_for_seams: false,
                has_begun: false,
                brackets: Vec::new(),
            });
            names.parked.merge(&spelling);
            names.waits_for_seams |= is_seam;
            names.has_begun |= spelling.has_begun();
            names.directive = directive.or(names.directive.take());
            let last = names.brackets.last();
            let is_new = last.is_none_or(|last| last.start < spelling.start);
            if is_new && names.brackets.len() < MAX_BRACKETS {
                let bracket = self.glyphs.at(spelling.start).next();
                names.brackets.extend(bracket.map(|bracket| bracket.span));
            }
        }
    }

    /// `is_in_other_tag` says that the glyph has just completed a similar name with its own `<`.
    fn continue_interrupted(&mut self, glyph: &Glyph, is_in_other_tag: bool) {
        let Some(names) = &mut self.interrupted else {
            return;
        };
        names.resumed.read(glyph);
        let completed = names.resumed.completed();
        let byte = glyph.first();
        names.directive.take_if(|directive| directive.ends_at(byte));
        if names.directive.is_some() || byte == SEAM_READ {
            names.resumed.merge(&names.parked);
        }
        let (name, likeness) = match completed {
            // The spaces are those around what interrupted it.
            Some((name, Likeness::Exact | Likeness::Spaced)) => (name, Likeness::Exact),
            // No comment of anybody else's is written across a directive.
            Some((TagName::Provenance, _)) if !is_in_other_tag => {
                (TagName::Provenance, Likeness::Exact)
            }
            Some(similar) if !is_in_other_tag => similar,
            _ => return,
        };
        let Some(ending) = self.interrupted_endings.find(self.glyphs, likeness) else {
            return;
        };
        // With nothing before it and no `>` after, the `<` is more likely a shell's redirection.
        if !names.has_begun && ending.finish == Finish::Never {
            return;
        }
        let tag = tag(&names.parked, name, glyph, &ending);
        if glyph.span.end - tag.span.start <= SHORT_INTERRUPTION {
            self.take(tag);
        } else {
            self.take_brackets(&tag);
        }
    }

    fn take(&mut self, tag: Tag) {
        if tag.is_reserved {
            self.glyphs = self.glyphs.at(tag.span.end);
            let is_in_tag = |name: &mut Spelling| name.start >= tag.span.start;
            while self.names.pop_if(is_in_tag).is_some() {}
            self.interrupted
                .take_if(|names| is_in_tag(&mut names.parked));
        }
        (self.found)(tag);
    }

    /// Where a name resumes far away, only the `<` stands for the tag, and the text between stays.
    fn take_brackets(&mut self, tag: &Tag) {
        let brackets = match &mut self.interrupted {
            Some(names) if tag.is_reserved => std::mem::take(&mut names.brackets),
            // The names stay parked, since one of them may yet turn out to be reserved.
            Some(names) if tag.finish != Finish::Never && !tag.is_closing => {
                names.brackets.last().cloned().into_iter().collect()
            }
            _ => return,
        };
        self.interrupted.take_if(|_| tag.is_reserved);
        for span in brackets {
            (self.found)(Tag {
                span,
                finish: Finish::Far,
                ..*tag
            });
        }
    }
}

fn tag(spelling: &Spelling, name: TagName, last_letter: &Glyph, ending: &TagEnding) -> Tag {
    Tag {
        span: spelling.start..ending.end,
        name_end: last_letter.span.end,
        name,
        is_closing: spelling.is_closing,
        finish: ending.finish,
        is_reserved: ending.is_reserved,
    }
}

/// React's `<User.Context>`, and words in the quotation marks of French or Chinese.
fn is_innocent(written: &str) -> bool {
    const MAX_QUOTATION_LENGTH: usize = 64;
    let is_quoted = written.starts_with(['«', '‹', '《'])
        && written.len() <= MAX_QUOTATION_LENGTH
        && written.contains([' ', '\u{a0}', '\u{202f}']);
    is_quoted || written.ends_with("User.Context")
}
