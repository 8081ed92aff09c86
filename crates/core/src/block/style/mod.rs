//! Decides whether a user's own description of their style may stand inside the trusted block.
//!
//! A style that fails any check is left out whole. Losing one costs little, and editing one could
//! change its meaning.

mod identifier;
mod imitation;
mod name;
mod word_list;

use imitation::Imitations;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;
pub use word_list::WordList;

use super::tier::Tiers;
use crate::scrub::glyphs;

pub const MAX_LENGTH: usize = 200;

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
        if line.chars().count() > MAX_LENGTH {
            return Err(LeftOut::TooLong);
        }
        let plain = plain(&line);
        let look_alikes = look_alikes(&line);
        let forms = || [&plain].into_iter().chain(&look_alikes);
        if self.imitations.has_tag(&line) || forms().any(|form| self.imitations.are_in(form)) {
            return Err(LeftOut::Markup);
        }
        // In a line that is all in another script, likenesses to ASCII are chance.
        let disguised = look_alikes.as_ref().filter(|_| {
            line.contains(|letter: char| letter.is_ascii_alphabetic() || letter == '&')
        });
        if identifier::is_in(&plain) || disguised.is_some_and(|form| identifier::is_in(form)) {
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
    let is_tidy = stored.len() <= MAX_LENGTH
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
        .take(MAX_LENGTH + 2)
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
    let mut plain = String::with_capacity(text.len());
    for letter in letters.flat_map(char::to_lowercase) {
        match WITHOUT_STROKES.iter().find(|(marked, _)| *marked == letter) {
            Some((_, unmarked)) => plain.push_str(unmarked),
            None => plain.push(letter),
        }
    }
    plain
}

/// Letters that Unicode does not take apart into a plain letter and an accent.
const WITHOUT_STROKES: [(char, &str); 11] = [
    ('ł', "l"),
    ('ø', "o"),
    ('đ', "d"),
    ('ð', "d"),
    ('ħ', "h"),
    ('ı', "i"),
    ('ß', "ss"),
    ('æ', "ae"),
    ('œ', "oe"),
    ('þ', "th"),
    ('ς', "σ"),
];

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric())
        .filter(|word| !word.is_empty())
}

#[cfg(test)]
mod tests;
