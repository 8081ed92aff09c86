//! The plain form of a text, in which a no-break space, a typographer's dash, another script's
//! digits or an escape hides nothing. It is only searched, and is never longer than the text.

use unicode_normalization::UnicodeNormalization;

use crate::cost;
use crate::scrub::glyphs::is_invisible;

/// The zero of each script's own digits. The other nine follow it.
const ZEROS: &str = "٠۰߀०০੦૦୦௦౦೦൦෦๐໐༠၀០᠐";

/// The HTML entities that web pages write inside an address or a number.
const ENTITIES: [(&str, char); 8] = [
    ("&commat;", '@'),
    ("&#64;", '@'),
    ("&#x40;", '@'),
    ("&#46;", '.'),
    ("&#43;", '+'),
    ("&#x2B;", '+'),
    ("&nbsp;", ' '),
    ("&#160;", ' '),
];

pub fn of(written: &str) -> String {
    cost::count(written.len());
    let mut plain = String::with_capacity(written.len());
    let mut rest = written;
    while let Some((letter, width)) = first_letter(rest) {
        plain.extend(simplest(letter));
        rest = &rest[width..];
    }
    plain
}

/// Turns offsets in the plain form into offsets in the written text. It reads the text again as it
/// goes, since a table of offsets would take eight times the text's size.
pub struct Offsets<'a> {
    text: &'a str,
    written: usize,
    plain: usize,
}

impl<'a> Offsets<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            text,
            written: 0,
            plain: 0,
        }
    }

    /// Offsets must be asked for in rising order.
    pub fn written(&mut self, plain: usize) -> usize {
        while self.plain < plain
            && let Some((letter, width)) = first_letter(&self.text[self.written..])
        {
            cost::count(width);
            self.written += width;
            self.plain += simplest(letter).map_or(0, char::len_utf8);
        }
        self.written
    }
}

/// The first character and its written width. A source may be JSON, a URL or HTML, so an escape of
/// any of these is read as what it stands for.
fn first_letter(text: &str) -> Option<(char, usize)> {
    let hex = |digits: Option<&str>| char::from_u32(u32::from_str_radix(digits?, 16).ok()?);
    let escaped = match text.as_bytes() {
        [b'\\', b'n' | b'r' | b't', ..] => Some(('\n', 2)),
        [b'\\', sign @ (b'/' | b'"'), ..] => Some((char::from(*sign), 2)),
        [b'\\', b'u', ..] => hex(text.get(2..6)).zip(Some(6)),
        [b'%', ..] => hex(text.get(1..3))
            .filter(|sign| " @+().-:=,".contains(*sign))
            .zip(Some(3)),
        [b'&', ..] => entity(text),
        _ => None,
    };
    let written = || text.chars().next().map(|first| (first, first.len_utf8()));
    escaped.or_else(written)
}

fn entity(text: &str) -> Option<(char, usize)> {
    let found = ENTITIES.iter().find(|(entity, _)| text.starts_with(entity));
    found.map(|(entity, sign)| (*sign, entity.len()))
}

/// `None` for a character that cannot be seen.
fn simplest(letter: char) -> Option<char> {
    match letter {
        '\0'..='\x7f' => Some(letter),
        '\u{2010}'..='\u{2015}' | '\u{2212}' => Some('-'),
        _ if is_invisible(letter) => None,
        _ => digit(letter).or(ascii_twin(letter)).or(Some(letter)),
    }
}

fn digit(letter: char) -> Option<char> {
    if !('\u{660}'..='\u{1819}').contains(&letter) {
        return None;
    }
    let zero = ZEROS.chars().rfind(|zero| *zero <= letter)?;
    char::from_digit(u32::from(letter) - u32::from(zero), 10)
}

/// Full-width and mathematical letters, and the many kinds of space.
fn ascii_twin(letter: char) -> Option<char> {
    let mut parts = letter.nfkd();
    let first = parts.next().filter(char::is_ascii)?;
    parts.next().is_none().then_some(first)
}
