//! Skips the text in which no tag can start. These searches are all that most messages cost.
//!
//! They also work on JSON as it is written, unless it holds a `\u`: any other escape begins with a
//! backslash, and a backslash or a quote inside a half-spelled name makes it a candidate.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use memchr::{memchr2, memmem};
use regex::bytes::Regex;

use super::glyphs::{Glyphs, SEAM, SEAM_READ, TagCharacters};
use super::spelling::Spelling;
use super::tables::OPENING;
use crate::{cost, fixed};

/// How every one of Unicode's tag characters begins in UTF-8.
const TAG_CHARACTER: &[u8] = b"\xf3\xa0";
const NEVER_IN_UTF8: &[u8] = b"\xff\xff\xff";

pub fn may_hold_tag(text: &str) -> bool {
    let glyphs = Glyphs::new(text, TagCharacters::Invisible);
    Candidates::new(glyphs).next_from(0).is_some()
}

/// For JSON as it is written, with any depth of JSON inside its strings.
pub fn json_may_hold_tag(written: &str) -> bool {
    has_unicode_escape(written) || may_hold_tag(written)
}

pub fn has_unicode_escape(written: &str) -> bool {
    static ESCAPE: LazyLock<memmem::Finder<'_>> = LazyLock::new(|| memmem::Finder::new(r"\u"));
    cost::count(written.len());
    ESCAPE.find(written.as_bytes()).is_some()
}

pub fn has_tag_characters(text: &str) -> bool {
    cost::count(text.len());
    memmem::find(text.as_bytes(), TAG_CHARACTER).is_some()
}

pub struct Candidates<'a> {
    glyphs: Glyphs<'a>,
    /// What each search last found, or the text's length. None of them goes back.
    next_ascii: usize,
    next_others: [usize; 2],
}

impl<'a> Candidates<'a> {
    pub fn new(glyphs: Glyphs<'a>) -> Self {
        let text = glyphs.text();
        let next_others = match text.is_ascii() {
            true => [text.len(); 2],
            false => OTHER_OPENINGS
                .each_ref()
                .map(|search| other_opening(search, text, 0)),
        };
        Self {
            glyphs,
            next_ascii: ascii_opening(text, 0),
            next_others,
        }
    }

    /// The next place that needs a closer look. `from` must not decrease between calls.
    pub fn next_from(&mut self, mut from: usize) -> Option<usize> {
        let text = self.glyphs.text();
        loop {
            if self.next_ascii < from {
                self.next_ascii = ascii_opening(text, from);
            }
            let mut found = self.next_ascii;
            for (index, next) in self.next_others.iter_mut().enumerate() {
                if *next < from {
                    *next = other_opening(&OTHER_OPENINGS[index], text, from);
                }
                found = found.min(*next);
            }
            if found == text.len() {
                return None;
            }
            let mut glyphs = self.glyphs.at(found);
            let is_hidden = text.as_bytes()[found..].starts_with(TAG_CHARACTER);
            if is_hidden || may_start_tag(&mut glyphs) {
                return Some(found);
            }
            from = glyphs.position();
        }
    }
}

/// When the answer is no, no tag starts in what was read either.
#[inline]
fn may_start_tag(glyphs: &mut Glyphs<'_>) -> bool {
    match glyphs.step().map(|glyph| glyph.first()) {
        Some(b'<') => {}
        first => return first == Some(SEAM_READ),
    }
    let mut spelling = Spelling::new(0);
    while let Some(glyph) = glyphs.step() {
        match glyph.first() {
            // The name may go on elsewhere, or a hidden tag may start here.
            0 | b'"' | b'\\' | SEAM_READ => return true,
            b'/' if spelling.follows_space() => return true,
            // The outer name matters only if the inner one is a tag.
            b'<' => spelling = Spelling::new(0),
            _ => spelling.read(&glyph),
        }
        if spelling.has_failed() {
            return false;
        }
        if spelling.completed().is_some() {
            return true;
        }
    }
    true
}

/// Finds `<`, and the `&` of an entity.
fn ascii_opening(text: &str, from: usize) -> usize {
    let rest = &text.as_bytes()[from..];
    let skipped = memchr2(b'<', b'&', rest).unwrap_or(rest.len());
    cost::count(skipped);
    from + skipped
}

/// These find a look-alike of `<`, a seam or a tag character. A vectorised search looks at only as
/// many bytes as its shortest alternative has, and two bytes cannot tell `《` from `。`. So the few
/// short ones get a search of their own.
static OTHER_OPENINGS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    let with_width = |widths: RangeInclusive<usize>| -> String {
        let is_that_wide = |letter: &char| widths.contains(&letter.len_utf8());
        let letters = OPENING.chars().filter(is_that_wide);
        letters.flat_map(|letter| [letter, '|']).collect()
    };
    // Each ends in bytes that are no character, or it would become a class, which is not vectorised.
    let bytes = |bytes: &[u8]| format!("(?-u:{})", bytes.escape_ascii());
    let short = with_width(2..=2) + &bytes(TAG_CHARACTER);
    let long = format!("{}{SEAM}|{}", with_width(3..=4), bytes(NEVER_IN_UTF8));
    [short, long].map(|alternatives| fixed(Regex::new(&alternatives)))
});

/// Looks only so far ahead, since the caller may stop at an earlier candidate. Where that finds
/// nothing it gives the place at which it stopped, which the closer look dismisses.
fn other_opening(search: &Regex, text: &str, from: usize) -> usize {
    const LOOK_AHEAD: usize = 16 * 1024;
    let ahead = &text.as_bytes()[..text.ceil_char_boundary(from + LOOK_AHEAD)];
    let found = search.find_at(ahead, from);
    let found = found.map_or(ahead.len(), |found| found.start());
    cost::count(found - from);
    found
}
