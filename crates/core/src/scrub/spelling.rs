//! Follows what comes after a `<` to see whether it spells one of our names.
//!
//! All names are matched at once by shift-and: each has one bit for every prefix, and a letter moves
//! the bits that expect it one place up. The state is small, so it is cheap to set aside and resume.

use super::glyphs::{Glyph, SEAM_READ};
use super::tables::SEPARATORS;
use crate::markup;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TagName {
    Block,
    Segment,
    /// Written as a comment, and has no content.
    Provenance,
}

const NAMES: [(TagName, &str); 3] = [
    (TagName::Block, markup::BLOCK),
    (TagName::Segment, markup::SEGMENT),
    (TagName::Provenance, markup::PROVENANCE),
];

/// The bit that says that the first `length` bytes of a name have been read.
const fn bit(name: TagName, length: usize) -> u64 {
    const BITS_FOR_A_NAME: usize = 20;
    assert!(length < BITS_FOR_A_NAME);
    1 << (name as usize * BITS_FOR_A_NAME + length)
}

struct Prefixes {
    empty: u64,
    whole: u64,
    /// Those that end in the separator between a name's two words.
    joined: u64,
    /// For each byte, those that end in it.
    ending_in: [u64; 256],
}

const PREFIXES: Prefixes = {
    let mut prefixes = Prefixes {
        empty: 0,
        whole: 0,
        joined: 0,
        ending_in: [0; 256],
    };
    let mut index = 0;
    while index < NAMES.len() {
        let (name, written) = (NAMES[index].0, NAMES[index].1.as_bytes());
        prefixes.empty |= bit(name, 0);
        prefixes.whole |= bit(name, written.len());
        let mut at = 0;
        while at < written.len() {
            prefixes.ending_in[written[at] as usize] |= bit(name, at + 1);
            if !written[at].is_ascii_alphabetic() {
                prefixes.joined |= bit(name, at + 1);
            }
            at += 1;
        }
        index += 1;
    }
    prefixes.ending_in[b'0' as usize] = prefixes.ending_in[b'o' as usize];
    prefixes
};

/// How closely a text spells a name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Likeness {
    /// With our own separator: `user-context`.
    Exact,
    /// The same with spaces in it, which may be arithmetic: `a < user - context`.
    Spaced,
    /// With another separator, as somebody else's tag may be: `user_context`.
    Similar,
}

#[derive(Clone, Copy)]
pub struct Spelling {
    /// Where the `<` is.
    pub start: usize,
    pub is_closing: bool,
    prefixes: u64,
    /// Those of the prefixes that were joined by the name's own separator.
    exact: u64,
    is_comment: bool,
    is_spaced: bool,
    previous: u8,
}

impl Spelling {
    pub fn new(start: usize) -> Self {
        Self {
            start,
            is_closing: false,
            prefixes: PREFIXES.empty,
            exact: 0,
            is_comment: false,
            is_spaced: false,
            previous: b'<',
        }
    }

    #[inline]
    pub fn read(&mut self, glyph: &Glyph) {
        self.read_byte(glyph.first());
        if glyph.is_ligature() {
            glyph.all().skip(1).for_each(|byte| self.read_byte(byte));
        }
    }

    #[inline(always)]
    fn read_byte(&mut self, byte: u8) {
        match byte {
            // The gateway turns a written-out `\n` into a space, so the `n` may not count.
            b'n' if self.previous == b'\\' => {
                let before = *self;
                self.read_letter(byte);
                self.merge(&before);
            }
            b'a'..=b'z' | b'0' => self.read_letter(byte),
            _ => self.read_other(byte),
        }
        self.previous = byte;
    }

    fn read_letter(&mut self, byte: u8) {
        self.prefixes = self.followed_by(byte);
        self.exact = (self.exact << 1) & self.prefixes;
    }

    #[inline]
    fn read_other(&mut self, byte: u8) {
        let is_before_name = !self.has_letters();
        match byte {
            b' ' | SEAM_READ | b'\\' if is_before_name => {}
            b'/' if is_before_name => self.is_closing = true,
            b'!' if is_before_name => {
                self.is_comment = true;
                self.prefixes &= bit(TagName::Provenance, 0);
            }
            b'-' if is_before_name && self.is_comment => {}
            // `Vec<user::Context>` is code.
            b':' if self.previous == b':' => self.prefixes = 0,
            _ if byte == SEAM_READ || SEPARATORS.contains(&byte) => {
                let joined = (self.prefixes << 1) & PREFIXES.joined;
                self.exact |= self.followed_by(byte);
                self.is_spaced |= byte == b' ';
                self.prefixes = self.under_way() | joined;
            }
            _ => self.prefixes = 0,
        }
        self.exact &= self.prefixes;
    }

    fn followed_by(&self, byte: u8) -> u64 {
        (self.prefixes << 1) & PREFIXES.ending_in[usize::from(byte)]
    }

    fn under_way(&self) -> u64 {
        self.prefixes & !PREFIXES.empty & !PREFIXES.whole
    }

    /// Also goes on from wherever `other` stands.
    pub fn merge(&mut self, other: &Self) {
        self.prefixes |= other.prefixes & !PREFIXES.whole;
        self.exact |= other.exact & !PREFIXES.whole;
    }

    pub fn has_failed(&self) -> bool {
        self.prefixes == 0
    }

    /// Whether anything has followed the `<` that a shell's redirection would not have.
    pub fn has_begun(&self) -> bool {
        self.is_comment || self.has_letters()
    }

    fn has_letters(&self) -> bool {
        self.prefixes & !PREFIXES.empty != 0
    }

    pub fn follows_space(&self) -> bool {
        matches!(self.previous, b' ' | SEAM_READ)
    }

    /// The name that the last glyph completed.
    #[inline]
    pub fn completed(&self) -> Option<(TagName, Likeness)> {
        if self.prefixes & PREFIXES.whole == 0 {
            return None;
        }
        let whole_in = |prefixes: u64| {
            let mut names = NAMES.into_iter();
            names.find(|(name, written)| prefixes & bit(*name, written.len()) != 0)
        };
        Some(match whole_in(self.exact) {
            Some((name, _)) if self.is_spaced && !self.is_comment => (name, Likeness::Spaced),
            Some((name, _)) => (name, Likeness::Exact),
            None => (whole_in(self.prefixes)?.0, Likeness::Similar),
        })
    }
}
