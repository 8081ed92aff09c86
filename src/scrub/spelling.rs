//! Follows what comes after a `<` to see whether it spells a reserved name.
//!
//! All names are matched at once by shift-and: each has one bit for every prefix, and a letter moves
//! the bits that expect it one place up. The state is a word, so it is cheap to set aside and resume.

use std::ops::Range;

use super::glyphs::{Glyph, SEAM_READ};

/// The reserved names. `-` stands for any separator.
const NAMES: [&str; 3] = ["user-context", "context-segment", "ctx-provenance"];
/// The index of the one name that is written as a comment and has no content.
pub const COMMENT: usize = 2;
/// Each name's bits start at a multiple of this.
const STRIDE: usize = 16;
const NOTHING_YET: u64 = 1 | 1 << STRIDE | 1 << (2 * STRIDE);

/// For each ASCII byte, the prefixes that end in it.
const ENDS_IN: [u64; 128] = {
    let mut table = [0; 128];
    let mut name = 0;
    while name < NAMES.len() {
        let mut at = 0;
        while at < NAMES[name].len() {
            table[NAMES[name].as_bytes()[at] as usize] |= 1 << (name * STRIDE + at + 1);
            at += 1;
        }
        name += 1;
    }
    table[b'0' as usize] = table[b'o' as usize];
    table
};

#[derive(Clone, Copy)]
pub struct Spelling {
    /// Where the `<` is.
    pub start: usize,
    pub closing: bool,
    bracket_width: usize,
    prefixes: u64,
    /// Those of the prefixes whose separator was a dash.
    dashed: u64,
    comment: bool,
    spaced: bool,
    previous: u8,
}

impl Spelling {
    pub fn new(bracket: Range<usize>) -> Self {
        Self {
            start: bracket.start,
            bracket_width: bracket.len(),
            closing: false,
            prefixes: NOTHING_YET,
            comment: false,
            dashed: 0,
            spaced: false,
            previous: b'<',
        }
    }

    pub fn read(&mut self, glyph: &Glyph) {
        for byte in glyph.all() {
            self.read_byte(byte);
            self.previous = byte;
        }
    }

    fn read_byte(&mut self, byte: u8) {
        let before_name = !self.has_letters();
        match byte {
            b' ' | SEAM_READ | b'\\' if before_name => {}
            b'/' if before_name => self.closing = true,
            b'!' if before_name => {
                self.comment = true;
                self.prefixes &= 1 << (COMMENT * STRIDE);
            }
            b'-' if before_name && self.comment => {}
            // The gateway turns a written-out `\n` into a space.
            b'n' if self.previous == b'\\' => self.prefixes |= self.after(b'n'),
            // `Vec<user::Context>` is code.
            b':' if self.previous == b':' => self.prefixes = 0,
            b' ' | SEAM_READ | b'-' | b'_' | b'.' | b':' | b'/' | b'\\' | b'|' | b'+' | b'~' => {
                self.dashed |= if byte == b'-' { self.after(b'-') } else { 0 };
                self.spaced |= byte == b' ';
                self.prefixes = (self.prefixes & !NOTHING_YET) | self.after(b'-');
            }
            _ => {
                self.prefixes = self.after(byte);
                self.dashed = (self.dashed << 1) & self.prefixes;
            }
        }
    }

    fn after(&self, byte: u8) -> u64 {
        (self.prefixes << 1) & ENDS_IN[usize::from(byte & 0x7f)]
    }

    /// Also goes on from wherever `other` stands.
    pub fn merge(&mut self, other: &Self) {
        self.prefixes |= other.prefixes;
        self.dashed |= other.dashed;
    }

    pub fn bracket(&self) -> Range<usize> {
        self.start..self.start + self.bracket_width
    }

    pub fn has_failed(&self) -> bool {
        self.prefixes == 0
    }

    pub fn has_letters(&self) -> bool {
        self.prefixes & !NOTHING_YET != 0
    }

    pub fn follows_space(&self) -> bool {
        matches!(self.previous, b' ' | SEAM_READ)
    }

    /// The index of the name that has just been completed.
    pub fn completed(&self) -> Option<usize> {
        whole_name(self.prefixes)
    }

    pub fn is_dashed(&self) -> bool {
        whole_name(self.dashed).is_some()
    }

    /// Whether this is a tag even with no `>`. `i < user_context` and `a < user - context` are not.
    pub fn is_unmistakable(&self) -> bool {
        self.comment || (self.is_dashed() && !self.spaced)
    }
}

fn whole_name(prefixes: u64) -> Option<usize> {
    (0..NAMES.len()).find(|name| prefixes >> (name * STRIDE + NAMES[*name].len()) & 1 == 1)
}
