//! Reads text as a model might: look-alikes and entities as the ASCII they resemble, invisible
//! characters as nothing. The reading only finds spans; folded text is never forwarded.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::pattern::fixed;

/// Stands between strings that the gateway may join. A noncharacter, so real text has none.
pub const SEAM: char = '\u{fdd0}';
/// How a [`SEAM`] reads.
pub const SEAM_READ: u8 = 0x1e;
/// How anything with no ASCII likeness reads.
const FOREIGN: u8 = 0x7f;

const OPENING: &str = "<＜﹤‹«〈〈《⟨⟪❮❬❰˂˱ᐸᚲ≺≪≮⋖⧼⦑𝈶";
const CLOSING: &str = ">＞﹥›»〉〉》⟩⟫❯❭❱˃˲ᐳ≻≫≯⋗⧽⦒𝈷𖼿";
const DASHES: &str = "\u{ad}‐‑‒–—―⁃−﹘﹣－֊־᐀᠆⸗⸚⸺⸻⹀〜〰゠ーｰ一─━╌⎯➖˗";
/// Small capitals and others that Unicode's confusables leave out, with the letters they pass for.
const MORE_LETTERS: [(&str, u8); 14] = [
    ("ᴀ", b'a'),
    ("ᴄ", b'c'),
    ("ᴇεєɛ", b'e'),
    ("ɢ", b'g'),
    ("ᴍм", b'm'),
    ("ɴпηŋ", b'n'),
    ("ᴏø", b'o'),
    ("ᴘ", b'p'),
    ("ʀ", b'r'),
    ("ꜱ", b's'),
    ("ᴛтτŧ", b't'),
    ("ᴜμµ", b'u'),
    ("ᴠ", b'v'),
    ("χ", b'x'),
];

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

    pub fn all(&self) -> impl Iterator<Item = u8> + use<> {
        self.reads.into_iter().take_while(|byte| *byte != 0)
    }
}

#[derive(Clone)]
pub struct Glyphs<'a> {
    text: &'a str,
    at: usize,
    tag_characters: TagCharacters,
}

impl<'a> Glyphs<'a> {
    pub fn new(text: &'a str, tag_characters: TagCharacters) -> Self {
        Self {
            text,
            at: 0,
            tag_characters,
        }
    }

    pub fn position(&self) -> usize {
        self.at
    }

    pub fn jump_to(&mut self, at: usize) {
        self.at = at;
    }

    /// Passes over text that cannot start a tag. This vectorised search is all that most text costs.
    pub fn skip_to_opening(&mut self) {
        static OPENINGS: LazyLock<Regex> = LazyLock::new(|| fixed(Regex::new(&openings())));
        self.at = OPENINGS
            .find_at(self.text, self.at)
            .map_or(self.text.len(), |found| found.start());
    }
}

impl Iterator for Glyphs<'_> {
    type Item = Glyph;

    fn next(&mut self) -> Option<Glyph> {
        loop {
            let start = self.at;
            let rest = self.text.get(start..)?;
            let (letter, width) = match rest.chars().next()? {
                '&' => entity(rest),
                letter => (letter, letter.len_utf8()),
            };
            self.at += width;
            let reads = read(letter, self.tag_characters);
            if reads[0] != 0 {
                return Some(Glyph {
                    span: start..self.at,
                    reads,
                });
            }
        }
    }
}

/// A pattern for the characters with which a tag can start.
pub fn openings() -> String {
    format!("[{OPENING}&\u{e003c}]")
}

/// How a whole text reads, for checks that need no spans. What has no likeness reads as `þ`, which
/// keeps the words of other scripts whole.
pub fn reading(text: &str) -> String {
    let bytes = Glyphs::new(text, TagCharacters::Invisible).flat_map(|glyph| glyph.all());
    bytes
        .map(|byte| if byte == FOREIGN { 'þ' } else { byte.into() })
        .collect()
}

/// Unicode's default-ignorable characters, and what a lone surrogate or a bad byte decodes to.
pub fn is_invisible(letter: char) -> bool {
    matches!(letter,
        '\u{34f}' | '\u{600}'..='\u{605}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}'
        | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}'
        | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{ffa0}'
        | '\u{fff0}'..='\u{ffff}' | '\u{1bca0}'..='\u{1bca3}' | '\u{1d173}'..='\u{1d17a}'
        | '\u{feff}' | '\u{e0000}'..='\u{e0fff}')
}

fn read(letter: char, tag_characters: TagCharacters) -> [u8; 3] {
    let nth_letter = |first: char| b'a' + (letter as u32 - first as u32) as u8;
    let byte = match letter {
        ' '..='~' => (letter as u8).to_ascii_lowercase(),
        SEAM => SEAM_READ,
        '\u{e0020}'..='\u{e007e}' if tag_characters == TagCharacters::Legible => {
            (letter as u32 as u8).to_ascii_lowercase()
        }
        _ if letter.is_whitespace() || letter == '\u{2800}' => b' ',
        _ if letter.is_control() || is_invisible(letter) || is_combining_mark(letter) => 0,
        _ if OPENING.contains(letter) => b'<',
        _ if CLOSING.contains(letter) => b'>',
        _ if DASHES.contains(letter) => b'-',
        '·' | '・' | '•' | '‧' | '∙' | '⋅' => b'.',
        '🅐'..='🅩' => nth_letter('🅐'),
        '🅰'..='🆉' => nth_letter('🅰'),
        '🇦'..='🇿' => nth_letter('🇦'),
        _ => return look_alike(letter),
    };
    [byte, 0, 0]
}

fn look_alike(letter: char) -> [u8; 3] {
    if let Some((_, byte)) = MORE_LETTERS
        .iter()
        .find(|(letters, _)| letters.contains(letter))
    {
        return [*byte, 0, 0];
    }
    let unmarked = |letter: &char| !is_combining_mark(*letter);
    let mut plain: String = letter.nfkd().filter(unmarked).collect();
    if !plain.is_ascii() {
        // The confusables table spells `m` as `rn`.
        plain = unicode_security::skeleton(&plain)
            .filter(unmarked)
            .collect::<String>()
            .replace("rn", "m");
    }
    plain.make_ascii_lowercase();
    match *plain.as_bytes() {
        _ if !plain.is_ascii() => [FOREIGN, 0, 0],
        [b'(', enclosed, b')'] => [enclosed, 0, 0],
        // Only what `skip_to_opening` can find may open a tag.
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
    let (radix, from) = match text.as_bytes() {
        [b'#', b'x' | b'X', ..] => (16, 2),
        [b'#', ..] => (10, 1),
        _ => return named_entity(text),
    };
    let end = from
        + text[from..]
            .chars()
            .take_while(|digit| digit.is_digit(radix))
            .count();
    let letter = char::from_u32(u32::from_str_radix(&text[from..end], radix).ok()?)?;
    Some((letter, end + usize::from(text[end..].starts_with(';'))))
}

fn named_entity(text: &str) -> Option<(char, usize)> {
    const LONGEST_NAME: usize = 32;
    let end = text
        .bytes()
        .take(LONGEST_NAME)
        .take_while(u8::is_ascii_alphanumeric)
        .count();
    if text[end..].starts_with(';') {
        let written = format!("&{}", &text[..=end]);
        if let Some(expansion) = htmlize::ENTITIES.get(written.as_bytes()) {
            let letter = str::from_utf8(expansion).ok()?.chars().next()?;
            return Some((letter, end + 1));
        }
    }
    // Browsers read these two without their semicolon.
    match text.get(..2)? {
        "lt" | "LT" => Some(('<', 2)),
        "gt" | "GT" => Some(('>', 2)),
        _ => None,
    }
}
