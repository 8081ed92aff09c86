//! Decides whether a user's own description of their style may stand inside the trusted block.
//!
//! A doubtful style is left out whole. Losing one costs little; editing one could change its meaning.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::{Regex, RegexSet};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::pii::is_unspaced;
use crate::pattern::fixed;
use crate::scrub::{Scrubber, glyphs};

pub const LONGEST: usize = 200;

/// One safe line.
#[derive(Clone, Debug)]
pub struct Style(String);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LeftOut {
    TooLong,
    Markup,
    Identifier,
    OwnersName,
    UnlistedWord,
}

impl LeftOut {
    pub fn name(self) -> &'static str {
        match self {
            Self::TooLong => "too_long",
            Self::Markup => "markup",
            Self::Identifier => "identifier",
            Self::OwnersName => "owners_name",
            Self::UnlistedWord => "unlisted_word",
        }
    }
}

/// The only words that a style may use.
#[derive(Clone, Debug)]
pub struct WordList(HashSet<String>);

impl WordList {
    pub const BUILT_IN: &'static str = include_str!("style_words.txt");

    /// Words are separated by anything that is not a letter or digit; `#` starts a comment.
    pub fn new(text: &str) -> Self {
        let lines = text
            .lines()
            .map(|line| plain(line.split('#').next().unwrap_or_default()));
        Self(
            lines
                .flat_map(|line| words(&line).map(str::to_owned).collect::<Vec<_>>())
                .collect(),
        )
    }

    fn admits(&self, style: &str) -> bool {
        let is_small_number =
            |word: &str| word.len() <= 3 && word.bytes().all(|byte| byte.is_ascii_digit());
        style
            .chars()
            .all(|letter| letter.is_alphanumeric() || " ,.;:!?'’-/()+&、。".contains(letter))
            && words(style).all(|word| is_small_number(word) || self.0.contains(word))
    }
}

static MARKUP: LazyLock<RegexSet> = LazyLock::new(|| {
    fixed(RegexSet::new([
        r"< ?[/!?]|<[a-z_]|<\||-->|< [a-z][^<>]*>",
        r"user.?id *[:=]|user_id|trust.?tier|member.?since *[:=]|member_since|communication.?style *[:=]",
        r"medium *[:=]|founding.?architect|user-context|context-segment|ctx.?provenance",
        // The gateway would obey a directive, and an open bracket would swallow the block's end.
        r"(^| )/[a-z]|\[[^\]]*$|\[current message",
    ]))
});

static IDENTIFIERS: LazyLock<RegexSet> = LazyLock::new(|| {
    fixed(RegexSet::new([
        r"\S@|@\S| @ \S+\.|\w#\d{4}|\bu/\w", // email or handle
        r"[(\[] ?(at|dot) ?[)\]]|\bdot (com|org|net|io|eth)\b", // the same, spelled out
        r"\d([ ()./_-]{0,3}\d){6}",          // phone number
        r"[a-z0-9_]{25}|0x[0-9a-f]{4}|[eu]q[a-z0-9_-]{46}", // wallet
        r"://|\b(mailto|tel):|[a-z0-9]\.[a-z]{2}", // link or wallet name
        r"[^\x00-\x7f]\.((eth|sol|com|org|net|io|cn|jp|ru|рф)\b|中国)", // the same, in another script
    ]))
});

/// What would pass for a link or a phone number but is a product, a file type or a range.
static INNOCENT: LazyLock<Regex> = LazyLock::new(|| {
    fixed(Regex::new(
        r"(\b(asp|vb|ado)\.net|\bsocket\.io|\.(js|ts|jsx|tsx|json|yaml|toml|txt|cpp)|\b\d{1,4} ?- ?\d{1,2}00 (words|tokens|characters))([ ,;)]|\.?$|\. )",
    ))
});

impl Style {
    /// `Ok(None)` is a blank style.
    pub fn new(
        stored: &str,
        owners_name: Option<&str>,
        list: Option<&WordList>,
        scrubber: &Scrubber,
    ) -> Result<Option<Self>, LeftOut> {
        let line = one_line(stored);
        if line.is_empty() {
            return Ok(None);
        }
        if line.chars().count() > LONGEST {
            return Err(LeftOut::TooLong);
        }
        // Without entities, ASCII has only one reading.
        let is_simple = line.is_ascii() && !line.contains('&');
        let readings: Vec<_> = [plain(&line)]
            .into_iter()
            .chain((!is_simple).then(|| glyphs::reading(&line)))
            .collect();
        if scrubber.holds_tag(&line) || readings.iter().any(|reading| MARKUP.is_match(reading)) {
            return Err(LeftOut::Markup);
        }
        if readings.iter().any(|reading| {
            IDENTIFIERS.is_match(reading)
                && IDENTIFIERS.is_match(&INNOCENT.replace_all(reading, " "))
        }) {
            return Err(LeftOut::Identifier);
        }
        if owners_name.is_some_and(|name| readings.iter().any(|reading| mentions(reading, name))) {
            return Err(LeftOut::OwnersName);
        }
        if list.is_some_and(|list| !list.admits(&readings[0])) {
            return Err(LeftOut::UnlistedWord);
        }
        Ok(Some(Self(line)))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Stops just past the limit, so that a huge value costs no more than a long one.
fn one_line(stored: &str) -> String {
    let is_tidy = stored.len() <= LONGEST
        && stored.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && !stored.contains("  ");
    if is_tidy {
        return stored.trim_ascii().to_owned();
    }
    // Joiners and the emoji selector are part of how some scripts and emoji are spelled.
    let is_kept = |letter: &char| {
        !glyphs::is_invisible(*letter) || "\u{200c}\u{200d}\u{fe0f}".contains(*letter)
    };
    let words = stored
        .split(char::is_whitespace)
        .filter(|word| !word.is_empty());
    let letters = words
        .flat_map(|word| word.chars().chain([' ']))
        .filter(|letter| !letter.is_control());
    letters
        .filter(is_kept)
        .take(LONGEST + 2)
        .collect::<String>()
        .trim()
        .to_owned()
}

/// Lower case, with no accents and nothing invisible.
fn plain(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let letters = text
        .nfkd()
        .filter(|letter| !is_combining_mark(*letter) && !glyphs::is_invisible(*letter));
    letters
        .flat_map(char::to_lowercase)
        .map(|letter| if letter == 'ς' { 'σ' } else { letter })
        .collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric())
        .filter(|word| !word.is_empty())
}

fn mentions(style: &str, name: &str) -> bool {
    const JOINERS: [char; 3] = ['\'', '’', '-'];
    let spaced = style.split(|letter: char| !letter.is_alphabetic() || is_unspaced(letter));
    let used: Vec<&str> = spaced.chain(words(style)).collect();
    let name = plain(name);
    let joined = if name.contains(JOINERS) {
        name.replace(JOINERS, "")
    } else {
        String::new()
    };
    words(&name)
        .chain(words(&joined))
        .any(|part| match part.len() {
            1 => false,
            _ if part.contains(is_unspaced) => {
                style.contains(part) || pairs(part).any(|pair| style.contains(&pair))
            }
            _ => used.contains(&part),
        })
}

/// A Chinese, Japanese or Korean name is one word, of which any two characters may be the given name.
fn pairs(name: &str) -> impl Iterator<Item = String> {
    let letters: Vec<char> = name.nfc().collect();
    let count = if letters.len() <= 5 && letters.iter().all(|letter| *letter >= '\u{2e80}') {
        letters.len()
    } else {
        0
    };
    (1..count).map(move |at| letters[at - 1..=at].iter().copied().nfkd().collect())
}
