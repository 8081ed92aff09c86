//! Decides whether a user's own description of their style may stand inside the trusted block.
//!
//! A style that fails any check is left out whole. Losing one costs little; editing one could change its meaning.

mod imitation;
mod name;
mod word_list;

use std::sync::LazyLock;

use regex::{Regex, RegexSet};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::tier::Tiers;
use crate::pattern::fixed;
use crate::scrub::glyphs;
use imitation::Imitations;
pub use word_list::WordList;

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

/// What a style is checked against.
#[derive(Debug)]
pub struct StyleRules {
    imitations: Imitations,
    word_list: Option<WordList>,
}

impl StyleRules {
    /// `fields` are the names that the settings add to the block's own.
    pub fn new(tiers: &Tiers, fields: &[&str], word_list: Option<WordList>) -> Self {
        Self {
            imitations: Imitations::new(tiers, fields),
            word_list,
        }
    }

    /// `Ok(None)` is a blank style.
    pub fn check(&self, stored: &str, owners_name: &str) -> Result<Option<Style>, LeftOut> {
        let line = one_line(stored);
        if line.is_empty() {
            return Ok(None);
        }
        if line.chars().count() > LONGEST {
            return Err(LeftOut::TooLong);
        }
        let plain = plain(&line);
        let look_alikes = look_alikes(&line);
        let forms = || [&plain].into_iter().chain(&look_alikes);
        if self.imitations.has_tag(&line) || forms().any(|form| self.imitations.are_in(form)) {
            return Err(LeftOut::Markup);
        }
        if forms().any(|form| {
            IDENTIFIERS.is_match(form) && IDENTIFIERS.is_match(&INNOCENT.replace_all(form, " "))
        }) {
            return Err(LeftOut::Identifier);
        }
        if forms().any(|form| name::mentions(form, owners_name)) {
            return Err(LeftOut::OwnersName);
        }
        match &self.word_list {
            Some(list) if !list.admits(&plain) => Err(LeftOut::UnlistedWord),
            _ => Ok(Some(Style(line))),
        }
    }
}

impl Style {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// The line with each character as the ASCII that it resembles, where that makes a difference.
fn look_alikes(line: &str) -> Option<String> {
    // These resemble angle brackets, but are how many languages quote. A reserved tag that is
    // written with them is found by the scrubber.
    const QUOTATION_MARKS: [char; 8] = ['«', '»', '‹', '›', '《', '》', '〈', '〉'];
    let has_only_one_reading = line.is_ascii() && !line.contains('&');
    (!has_only_one_reading).then(|| glyphs::reading(&line.replace(QUOTATION_MARKS, "\"")))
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
