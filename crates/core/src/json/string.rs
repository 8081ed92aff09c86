//! Reads a JSON string's text as JavaScript does, and maps places in it back to the document.

use std::borrow::Cow;
use std::iter;

use memchr::memchr;

use super::Node;
use crate::cost;

impl<'a> Node<'a> {
    /// Whether this is the string `expected`, however it is escaped.
    pub fn is(self, expected: &str) -> bool {
        self.text().is_some_and(|text| text == expected)
    }

    /// A string's text. A lone surrogate reads as U+FFFD.
    pub fn text(self) -> Option<Cow<'a, str>> {
        self.written().map(unescaped)
    }

    /// Appends a string's text to `text`.
    pub fn push_text(self, text: &mut String) {
        for piece in pieces(self.written().unwrap_or_default()) {
            piece.push_to(text);
        }
    }

    /// Whether a string's text starts as JSON with strings in it does.
    pub fn may_hold_json(self) -> bool {
        matches!(self.first_letter(), Some('{' | '[' | '"'))
    }

    /// The first character of a string's text that is not white space.
    fn first_letter(self) -> Option<char> {
        let mut rest = self.written()?;
        loop {
            let (letter, width) = match rest.chars().next()? {
                '\\' => unescape(rest)?,
                letter => (letter, letter.len_utf8()),
            };
            if !is_space(letter) {
                return Some(letter);
            }
            cost::count(width);
            rest = rest.get(width..)?;
        }
    }

    /// Maps offsets in a string's [`text`](Self::text), asked in rising order, to the document.
    pub fn locator(self) -> impl FnMut(usize) -> usize {
        let mut pieces = pieces(self.written().unwrap_or_default());
        let mut current = None;
        let (mut in_text, mut in_source) = (0, self.start + 1);
        move |offset| {
            while in_text < offset
                && let Some(piece) = current.take().or_else(|| pieces.next())
            {
                if in_text + piece.read() > offset {
                    current = Some(piece);
                    break;
                }
                in_text += piece.read();
                in_source += piece.written();
            }
            in_source + offset.saturating_sub(in_text)
        }
    }

    /// What stands between a string's quotes.
    fn written(self) -> Option<&'a str> {
        self.raw().strip_prefix('"')?.strip_suffix('"')
    }
}

fn unescaped(written: &str) -> Cow<'_, str> {
    cost::count(written.len());
    if memchr(b'\\', written.as_bytes()).is_none() {
        return Cow::Borrowed(written);
    }
    let mut text = String::with_capacity(written.len());
    for piece in pieces(written) {
        piece.push_to(&mut text);
    }
    Cow::Owned(text)
}

/// `text` as it is written between the quotes of a JSON string.
pub fn escape(text: &str) -> String {
    let mut quoted = string(text);
    quoted.pop();
    quoted.drain(..quoted.len().min(1));
    quoted
}

/// `text` as a JSON string.
pub fn string(text: &str) -> String {
    serde_json::to_string(text).unwrap_or_default()
}

/// JavaScript's `trim`, which differs from Rust's on U+0085 and U+FEFF.
pub fn trim(text: &str) -> &str {
    text.trim_matches(is_space)
}

pub fn is_space(letter: char) -> bool {
    letter == '\u{feff}' || (letter.is_whitespace() && letter != '\u{85}')
}

enum Piece<'a> {
    Plain(&'a str),
    Escaped { letter: char, width: usize },
}

impl Piece<'_> {
    fn push_to(&self, text: &mut String) {
        match *self {
            Self::Plain(plain) => text.push_str(plain),
            Self::Escaped { letter, .. } => text.push(letter),
        }
    }

    fn read(&self) -> usize {
        match self {
            Self::Plain(plain) => plain.len(),
            Self::Escaped { letter, .. } => letter.len_utf8(),
        }
    }

    fn written(&self) -> usize {
        match self {
            Self::Plain(plain) => plain.len(),
            Self::Escaped { width, .. } => *width,
        }
    }
}

fn pieces(mut rest: &str) -> impl Iterator<Item = Piece<'_>> {
    iter::from_fn(move || {
        let piece = match rest.as_bytes() {
            [] => return None,
            [b'\\', ..] => {
                let (letter, width) = unescape(rest)?;
                Piece::Escaped { letter, width }
            }
            bytes => Piece::Plain(&rest[..memchr(b'\\', bytes).unwrap_or(bytes.len())]),
        };
        cost::count(piece.written());
        rest = rest.get(piece.written()..)?;
        Some(piece)
    })
}

/// The character that an escape stands for, and its written width.
fn unescape(written: &str) -> Option<(char, usize)> {
    let (unit, mut width) = code_unit(written)?;
    let mut letter = char::from_u32(unit.into());
    if (0xD800..0xDC00).contains(&unit) {
        // The gateway deletes control characters, which would join the halves of a pair.
        let mut at = width;
        while let Some((next, next_width)) = written.get(at..).and_then(code_unit) {
            cost::count(next_width);
            at += next_width;
            if !matches!(next, 0..=8 | 11 | 12 | 14..=31 | 127) {
                if let Some(Ok(joined)) = char::decode_utf16([unit, next]).next() {
                    (letter, width) = (Some(joined), at);
                }
                break;
            }
        }
    }
    let letter = letter.unwrap_or(char::REPLACEMENT_CHARACTER);
    Some((letter, width))
}

/// The UTF-16 unit that an escape or ASCII character stands for, and its written width.
fn code_unit(written: &str) -> Option<(u16, usize)> {
    Some(match written.as_bytes() {
        [b'\\', b'u', ..] => (u16::from_str_radix(written.get(2..6)?, 16).ok()?, 6),
        [b'\\', b'b', ..] => (8, 2),
        [b'\\', b't', ..] => (9, 2),
        [b'\\', b'n', ..] => (10, 2),
        [b'\\', b'f', ..] => (12, 2),
        [b'\\', b'r', ..] => (13, 2),
        [b'\\', other, ..] => ((*other).into(), 2),
        [ascii @ 0..=127, ..] => ((*ascii).into(), 1),
        _ => return None,
    })
}
