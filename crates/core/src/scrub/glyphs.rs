//! Reads text as a model might: look-alikes and entities as the ASCII they resemble, invisible
//! characters as nothing. The reading only finds spans; folded text is never forwarded.

use std::iter;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

pub use super::tables::is_invisible;
use super::tables::{CLOSING, DASHES, DOTS, MORE_LETTERS, OPENING};
use crate::cost;

/// Stands between strings that the gateway may join. A noncharacter, so real text has none.
pub const SEAM: char = '\u{fdd0}';
/// How a [`SEAM`] reads.
pub const SEAM_READ: u8 = 0x1e;
/// How anything with no ASCII likeness reads.
pub const FOREIGN: u8 = 0x7f;

/// How each byte reads that is a glyph by itself, and 0 for the others.
const PLAIN: [u8; 256] = {
    let mut plain = [0; 256];
    let mut byte = b' ';
    while byte <= b'~' {
        plain[byte as usize] = byte.to_ascii_lowercase();
        byte += 1;
    }
    plain[b'&' as usize] = 0;
    plain
};

/// Unicode's tag characters mirror ASCII. People cannot see them, but some models read them.
#[derive(Clone, Copy, PartialEq)]
pub enum TagCharacters {
    Invisible,
    Legible,
}

/// A character or entity, and the lower-case ASCII it reads as (more than one for a ligature).
pub struct Glyph {
    pub span: Range<usize>,
    reads: [u8; 3],
}

impl Glyph {
    pub fn first(&self) -> u8 {
        self.reads[0]
    }

    pub fn is_ligature(&self) -> bool {
        self.reads[1] != 0
    }

    pub fn all(&self) -> impl Iterator<Item = u8> + use<> {
        self.reads.into_iter().take_while(|byte| *byte != 0)
    }
}

/// The visible glyphs of a text, from some position on.
#[derive(Clone, Copy)]
pub struct Glyphs<'a> {
    text: &'a str,
    position: usize,
    tag_characters: TagCharacters,
}

impl<'a> Glyphs<'a> {
    pub fn new(text: &'a str, tag_characters: TagCharacters) -> Self {
        Self {
            text,
            position: 0,
            tag_characters,
        }
    }

    pub fn text(&self) -> &'a str {
        self.text
    }

    pub fn position(&self) -> usize {
        self.position
    }

    /// The same text, read from `position`.
    pub fn at(self, position: usize) -> Self {
        Self { position, ..self }
    }

    /// The first byte of each glyph that is still to come.
    pub fn bytes(self) -> impl Iterator<Item = u8> {
        self.map(|glyph| glyph.first())
    }

    /// The next glyph even if it is invisible, in which case it reads as 0.
    #[inline(always)]
    pub fn step(&mut self) -> Option<Glyph> {
        let start = self.position;
        let (reads, width) = match PLAIN[usize::from(*self.text.as_bytes().get(start)?)] {
            0 => self.unusual()?,
            plain => ([plain, 0, 0], 1),
        };
        cost::count(width);
        self.position += width;
        Some(Glyph {
            span: start..self.position,
            reads,
        })
    }

    #[inline(never)]
    fn unusual(&self) -> Option<([u8; 3], usize)> {
        let rest = self.text.get(self.position..)?;
        let (letter, width) = match rest.chars().next()? {
            '&' => entity(rest),
            letter => (letter, letter.len_utf8()),
        };
        let reads = match letter {
            '\u{e0020}'..='\u{e007e}' if self.tag_characters == TagCharacters::Legible => {
                let mirrored = (u32::from(letter) - 0xe0000) as u8;
                [mirrored.to_ascii_lowercase(), 0, 0]
            }
            _ => reads_as(letter),
        };
        Some((reads, width))
    }
}

impl Iterator for Glyphs<'_> {
    type Item = Glyph;

    #[inline]
    fn next(&mut self) -> Option<Glyph> {
        loop {
            let glyph = self.step()?;
            if glyph.first() != 0 {
                return Some(glyph);
            }
        }
    }
}

/// How a whole text reads, for checks that need no spans. What has no likeness reads as `þ`, which
/// keeps the words of other scripts whole.
#[cfg(any(test, feature = "properties"))]
pub fn reading(text: &str) -> String {
    let bytes = Glyphs::new(text, TagCharacters::Invisible).flat_map(|glyph| glyph.all());
    bytes
        .map(|byte| if byte == FOREIGN { 'þ' } else { byte.into() })
        .collect()
}

/// The lower-case ASCII that a character passes for, padded with zeros.
pub(super) fn reads_as(letter: char) -> [u8; 3] {
    // Unicode's tables take hundreds of nanoseconds a character, so each answer is kept. Only the
    // pages of the scripts in use ever take memory.
    const CHARACTERS: usize = char::MAX as usize + 1;
    static KNOWN: [AtomicU32; CHARACTERS] = [const { AtomicU32::new(0) }; CHARACTERS];
    const IS_KNOWN: u8 = 1;

    let entry = &KNOWN[letter as usize];
    if let [reads @ .., IS_KNOWN] = entry.load(Ordering::Relaxed).to_le_bytes() {
        return reads;
    }
    let [first, second, third] = likeness(letter);
    let packed = u32::from_le_bytes([first, second, third, IS_KNOWN]);
    entry.store(packed, Ordering::Relaxed);
    [first, second, third]
}

fn likeness(letter: char) -> [u8; 3] {
    let nth_letter = |first: char| b'a' + (letter as u32 - first as u32) as u8;
    let byte = match letter {
        ' '..='~' => (letter as u8).to_ascii_lowercase(),
        SEAM => SEAM_READ,
        _ if letter.is_whitespace() || letter == '\u{2800}' => b' ',
        _ if letter.is_control() || is_invisible(letter) || is_combining_mark(letter) => 0,
        _ if OPENING.contains(letter) => b'<',
        _ if CLOSING.contains(letter) => b'>',
        _ if DASHES.contains(letter) => b'-',
        _ if DOTS.contains(letter) => b'.',
        '🅐'..='🅩' => nth_letter('🅐'),
        '🅰'..='🆉' => nth_letter('🅰'),
        '🇦'..='🇿' => nth_letter('🇦'),
        _ => return look_alike(letter),
    };
    [byte, 0, 0]
}

fn look_alike(letter: char) -> [u8; 3] {
    let mut listed = MORE_LETTERS.iter();
    if let Some((_, byte)) = listed.find(|(letters, _)| letters.contains(letter)) {
        return [*byte, 0, 0];
    }
    let unmarked = |letter: &char| !is_combining_mark(*letter);
    let mut plain: String = letter.nfkd().filter(unmarked).collect();
    if !plain.is_ascii() {
        // The confusables table spells `m` as `rn`.
        let skeleton = unicode_security::skeleton(&plain).filter(unmarked);
        plain = String::from_iter(skeleton).replace("rn", "m");
    }
    plain.make_ascii_lowercase();
    match *plain.as_bytes() {
        _ if !plain.is_ascii() => [FOREIGN, 0, 0],
        [b'(', enclosed, b')'] => [enclosed, 0, 0],
        // Only what is listed in `OPENING`, and so is searched for, may open a tag.
        [b'<', ..] => [FOREIGN, 0, 0],
        [one] => [one, 0, 0],
        [one, two] => [one, two, 0],
        [one, two, three] => [one, two, three],
        _ => [FOREIGN, 0, 0],
    }
}

/// The character that the entity opening `text` stands for, however often it was escaped.
fn entity(text: &str) -> (char, usize) {
    let mut width = 1;
    while let Some((letter, body)) = entity_body(&text[width..]) {
        width += body;
        if letter != '&' {
            return (letter, width);
        }
    }
    ('&', width)
}

fn entity_body(text: &str) -> Option<(char, usize)> {
    let mut bytes = undeleted(text).peekable();
    match bytes.peek()? {
        (b'#', _) => numeric_entity(bytes.skip(1)),
        (b'a'..=b'z' | b'A'..=b'Z', _) => named_entity(bytes),
        _ => None,
    }
}

fn numeric_entity(bytes: impl Iterator<Item = (u8, usize)>) -> Option<(char, usize)> {
    let mut bytes = bytes.peekable();
    let is_hex = bytes.next_if(|(byte, _)| matches!(byte, b'x' | b'X'));
    let radix = if is_hex.is_some() { 16 } else { 10 };
    let (mut code, mut end) = (0_u32, None);
    for (byte, after) in bytes {
        let Some(digit) = char::from(byte).to_digit(radix) else {
            end = end.map(|end| if byte == b';' { after } else { end });
            break;
        };
        cost::count(1);
        code = code.checked_mul(radix)?.checked_add(digit)?;
        end = Some(after);
    }
    char::from_u32(code).zip(end)
}

fn named_entity(bytes: impl Iterator<Item = (u8, usize)>) -> Option<(char, usize)> {
    const MAX_NAME_LENGTH: usize = 32;
    let mut written = [b'&'; MAX_NAME_LENGTH + "&;".len()];
    let mut without_semicolon = None;
    for (index, (byte, after)) in (1..written.len()).zip(bytes) {
        written[index] = byte;
        match &written[..=index] {
            // Browsers read these two without their semicolon.
            b"&lt" | b"&LT" => without_semicolon = Some(('<', after)),
            b"&gt" | b"&GT" => without_semicolon = Some(('>', after)),
            name @ [.., b';'] if let Some(expansion) = htmlize::ENTITIES.get(name) => {
                let letter = str::from_utf8(expansion).ok()?.chars().next()?;
                return Some((letter, after));
            }
            _ if !byte.is_ascii_alphanumeric() => break,
            _ => {}
        }
        cost::count(1);
    }
    without_semicolon
}

/// The bytes that are left once the gateway has deleted control characters, each with where it
/// ends. JSON is also searched as it is written, where two of those characters are `\b` and `\f`.
fn undeleted(text: &str) -> impl Iterator<Item = (u8, usize)> {
    let mut position = 0;
    iter::from_fn(move || {
        loop {
            let rest = &text.as_bytes()[position..];
            let backslashes = rest.iter().take_while(|byte| **byte == b'\\').count();
            let is_deleted = match *rest.get(backslashes)? {
                byte if backslashes > 0 => matches!(byte, b'b' | b'f'),
                b'\t' | b'\n' | b'\r' => false,
                byte => byte.is_ascii_control(),
            };
            if !is_deleted {
                position += 1;
                return Some((rest[0], position));
            }
            cost::count(backslashes + 1);
            position += backslashes + 1;
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scrub::candidates::json_may_hold_tag;

    #[test]
    fn a_control_character_does_not_hide_an_entity() {
        for entity in ["&lt;", "&lt", "&amp;lt;", "&#60;", "&#x3c;"] {
            for at in 1..entity.len() {
                for control in ['\u{1}', '\u{8}', '\u{c}', '\u{7f}'] {
                    let mut text = format!("{entity}user-context>");
                    text.insert(at, control);
                    assert_eq!(reading(&text), "<user-context>", "{text:?}");
                    let json = serde_json::to_string(&text).unwrap();
                    assert!(json_may_hold_tag(&json), "{json}");
                }
            }
        }
        assert_eq!(reading("&l\nt; &#; &#x;"), "&l t; &#; &#x;");
    }
}
