//! Reduces a user's own description of their style to what may stand inside the trusted block.
//!
//! No search can find every name or address in free text. So a clause is shown only if it is made of
//! a [vocabulary](Vocabulary) that has no word for either.

mod vocabulary;

use regex::Regex;
pub use vocabulary::Vocabulary;

use super::letters::folded;
use crate::scrub::{Scrubber, glyphs};
use crate::{fixed, markup};

pub const MAX_LENGTH: usize = 200;
/// One fewer than the shortest phone number has. It holds for the whole style.
const MAX_DIGITS: usize = 6;
const CLAUSE_ENDS: &str = ",;.!?\n，；。！？、";
const FULL_STOPS: &str = ".!?。！？";

/// One safe line.
#[derive(Clone, Debug)]
pub struct Style(String);

impl Style {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Why a style, or a clause of it, is not shown.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum LeftOut {
    TooLong,
    Markup,
    UnlistedWord,
}

#[derive(Debug, Default)]
pub struct Reduced {
    pub shown: Option<Style>,
    pub left_out: Option<LeftOut>,
}

impl From<LeftOut> for Reduced {
    fn from(reason: LeftOut) -> Self {
        Self {
            shown: None,
            left_out: Some(reason),
        }
    }
}

#[derive(Debug)]
pub struct StyleRules {
    /// `None` is the built-in one, which is read when the first style needs it.
    vocabulary: Option<Vocabulary>,
    /// A line of the block, or a directive to the gateway.
    imitation: Regex,
    scrubber: Scrubber,
}

impl StyleRules {
    /// `fields` are the names that the settings add to the block's own.
    pub fn new(fields: &[&str], vocabulary: Option<Vocabulary>) -> Self {
        let names = markup::FIELDS.iter().chain(fields);
        let names: Vec<_> = names.map(|name| name.replace('_', "[ -/]*")).collect();
        // A field's name has only letters, digits and underscores.
        let imitation = format!(r"(?-u)\b({})[ -/]*:|(^|\s)/\w", names.join("|"));
        Self {
            vocabulary,
            imitation: fixed(Regex::new(&imitation)),
            scrubber: Scrubber::new(fields),
        }
    }

    pub fn reduce(&self, stored: &str) -> Reduced {
        let text = tidy(stored);
        if text.chars().count() > MAX_LENGTH {
            return LeftOut::TooLong.into();
        }
        let may_have_numbers = text.matches(char::is_numeric).count() <= MAX_DIGITS;
        let (mut kept, mut left_out) = (String::new(), None);
        for clause in clauses(&text) {
            if self.admits(clause) && (may_have_numbers || !clause.contains(char::is_numeric)) {
                kept.push_str(clause);
            } else {
                left_out = Some(LeftOut::UnlistedWord);
            }
        }
        let mut line = kept.trim().replace('\n', " ");
        if left_out.is_some() {
            let dangles = |sign: char| CLAUSE_ENDS.contains(sign) && !FULL_STOPS.contains(sign);
            line.truncate(line.trim_end_matches(dangles).trim_end().len());
        }
        if self.imitates_the_block(&line) || self.scrubber.holds_tag(&line) {
            return LeftOut::Markup.into();
        }
        let shown = (!line.is_empty()).then_some(Style(line));
        Reduced { shown, left_out }
    }

    fn imitates_the_block(&self, line: &str) -> bool {
        let line = folded(line);
        // Few styles have either sign, and this test costs far less than the search.
        line.contains([':', '/']) && self.imitation.is_match(&line)
    }

    fn admits(&self, clause: &str) -> bool {
        match &self.vocabulary {
            Some(own) => own.admits(clause),
            None => Vocabulary::built_in().admits(clause),
        }
    }
}

/// Each with the signs and the space that end it. The dot in `Node.js` ends none.
fn clauses(text: &str) -> Vec<&str> {
    let mut clauses = Vec::new();
    let (mut start, mut has_ended) = (0, false);
    for (at, letter) in text.char_indices() {
        let is_closing = letter == ' ' || ")）」”".contains(letter) || CLAUSE_ENDS.contains(letter);
        if has_ended && !is_closing {
            clauses.push(&text[start..at]);
            (start, has_ended) = (at, false);
        }
        let is_in_a_word = letter == '.' && text[at + 1..].starts_with(char::is_alphanumeric);
        has_ended |= CLAUSE_ENDS.contains(letter) && !is_in_a_word;
    }
    clauses.extend((start < text.len()).then_some(&text[start..]));
    clauses
}

/// With nothing invisible, and with one space or line feed for each gap. It stops just past the
/// limit, so that a huge value takes no more memory than a long one.
fn tidy(stored: &str) -> String {
    // The non-joiner is part of how Persian is spelled.
    let is_visible = |letter: &char| {
        let is_hidden = letter.is_control() || glyphs::is_invisible(*letter);
        !is_hidden || letter.is_whitespace() || *letter == '\u{200c}'
    };
    let (mut tidy, mut gap) = (String::new(), None);
    for letter in stored.chars().filter(is_visible) {
        if tidy.len() > MAX_LENGTH * char::MAX_LEN_UTF8 {
            break;
        } else if letter == '\n' {
            gap = Some('\n');
        } else if letter.is_whitespace() {
            gap = gap.or(Some(' '));
        } else {
            tidy.extend(gap.take().filter(|_| !tidy.is_empty()));
            tidy.push(letter);
        }
    }
    tidy
}

#[cfg(test)]
mod tests;
