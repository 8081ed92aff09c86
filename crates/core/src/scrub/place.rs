//! Follows a text to tell where a field would stand. A field whose name is a common word, such as
//! `medium`, counts only there, and not in "Preferred medium: video".

use super::glyphs::{FOREIGN, SEAM_READ};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    /// Among a tag's attributes.
    Tag,
    /// At the start of a line, or of a member of an object or a list.
    Start,
    /// After another field's `:` or `=`.
    BeforeValue,
    Value,
    /// After a value of one word, as in a block whose lines were joined.
    AfterValue,
    Prose,
}

impl Place {
    pub fn suits_a_field(self) -> bool {
        !matches!(self, Self::Value | Self::Prose)
    }

    /// A line's end must be given as `\n`.
    pub fn after(self, byte: u8) -> Self {
        let is_in_a_word = byte.is_ascii_alphabetic() || byte == FOREIGN;
        match (self, byte) {
            (_, b'<') => Self::Tag,
            (_, b'>') => Self::Start,
            (Self::Tag, _) => Self::Tag,
            (_, b'\n' | SEAM_READ | b'{' | b'[' | b',' | b';' | b'|') => Self::Start,
            (_, b':' | b'=') => Self::BeforeValue,
            (Self::BeforeValue, _) if is_in_a_word => Self::Value,
            (Self::Value, b' ') => Self::AfterValue,
            // The value was a sentence.
            (Self::Value, b'.') => Self::Prose,
            (Self::Start | Self::AfterValue, _) if is_in_a_word => Self::Prose,
            _ => self,
        }
    }
}
