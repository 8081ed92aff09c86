//! Follows an inline directive such as `/think high`. The gateway deletes it with its arguments,
//! which brings the text on its two sides together.
//!
//! How much it deletes is the gateway's business, so a directive is taken to last until the text is
//! plainly prose.

use super::glyphs::{FOREIGN, Glyphs, SEAM_READ};

/// The directive's own name and its first two arguments may hold anything.
const FREE_WORDS: usize = 3;

#[derive(Default)]
pub struct Directive {
    finished_words: usize,
    in_word: bool,
    /// The word so far is a `key=` or `key:`, whose value may hold anything.
    in_value: bool,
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
            return false;
        }
        self.in_word = true;
        self.in_value |= matches!(byte, b'=' | b':');
        let is_prose = matches!(byte, FOREIGN | b',' | b';' | b'?' | b'!' | b'(');
        is_prose && !self.in_value && self.finished_words >= FREE_WORDS
    }
}
