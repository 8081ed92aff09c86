//! Follows an inline directive such as `/think high`. The gateway deletes it with its arguments,
//! which brings the text on its two sides together.
//!
//! How much it deletes is the gateway's business, so a directive is taken to last until the text is
//! plainly prose.

use super::glyphs::{FOREIGN, Glyphs, SEAM_READ};

/// The directive's own name and its first two arguments may hold anything.
const FREE_WORDS: usize = 3;
/// A word with more letters of another script than this is a sentence written without spaces.
const MAX_FOREIGN_LETTERS: usize = 128;

#[derive(Default)]
pub struct Directive {
    finished_words: usize,
    in_word: bool,
    /// The word so far has a `=`, a `:` or a quote, after which it may hold anything.
    in_value: bool,
    foreign_letters: usize,
}

impl Directive {
    /// `after` stands behind a slash. A word such as `/status` starts a directive; a path does not.
    pub fn starting(after: Glyphs<'_>) -> Option<Self> {
        let mut bytes = after.bytes();
        bytes.next().filter(u8::is_ascii_alphabetic)?;
        let end = bytes.find(|byte| !byte.is_ascii_alphanumeric() && !b"-_.".contains(byte))?;
        matches!(end, b' ' | b':' | SEAM_READ).then(Self::default)
    }

    /// Reads one more byte, and says whether it shows the text to be prose.
    pub fn ends_at(&mut self, byte: u8) -> bool {
        if matches!(byte, b' ' | SEAM_READ) {
            self.finished_words += usize::from(self.in_word);
            self.in_word = false;
            self.in_value = false;
            self.foreign_letters = 0;
            return false;
        }
        self.in_word = true;
        self.in_value |= matches!(byte, b'=' | b':' | b'"');
        self.foreign_letters += usize::from(byte == FOREIGN);
        let is_prose = matches!(byte, FOREIGN | b',' | b';' | b'?' | b'!' | b'(');
        let is_free =
            self.finished_words < FREE_WORDS && self.foreign_letters <= MAX_FOREIGN_LETTERS;
        is_prose && !self.in_value && !is_free
    }
}
