//! Keeps the gateway from obeying a word that starts with a slash, by an invisible mark before it.
//!
//! Which words are commands is never guessed: the gateway finds them in more ways than it documents.

use super::refusal::Refusal;
use crate::json::{self, Edit, Node};
use crate::markup::WORD_JOINER;

/// Each costs far more memory than the word that it marks.
const MAX_JOINERS: usize = 100_000;

/// The marks that one request needs.
#[derive(Debug, Default)]
pub struct Joiners {
    /// Offsets in the request.
    always: Vec<usize>,
    /// Needed only where no block stands before the user's words.
    without_block: Vec<usize>,
}

impl Joiners {
    /// Adds those for a `string`, which opens with `allowed` bytes that are to be obeyed.
    pub fn add(&mut self, string: Node<'_>, allowed: usize) {
        let (text, mut locate) = (string.text().unwrap_or_default(), string.locator());
        let words = text.get(allowed..).unwrap_or_default();
        for (at, is_directive) in marks(words).take(MAX_JOINERS + 1) {
            // The gateway reads a command's text as a message of its own.
            match is_directive || allowed > 0 {
                true => self.always.push(locate(allowed + at)),
                false => self.without_block.push(locate(allowed + at)),
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.always.is_empty() && self.without_block.is_empty()
    }

    pub fn edits(mut self, has_block: bool) -> Result<impl Iterator<Item = Edit>, Refusal> {
        if self.always.len() + self.without_block.len() > MAX_JOINERS {
            return Err(Refusal::TooManySlashes { limit: MAX_JOINERS });
        }
        if !has_block {
            self.always.append(&mut self.without_block);
        }
        let places = self.always.into_iter();
        Ok(places.map(|at| Edit::insert(at, WORD_JOINER)))
    }
}

/// `text` with its marks. Unless it `is_first` in its message, only a directive needs one.
pub fn disarmed(text: &str, is_first: bool) -> String {
    let needed = marks(text).filter(|(_, is_directive)| *is_directive || is_first);
    let (mut safe, mut copied) = (String::with_capacity(text.len()), 0);
    for (at, _) in needed {
        safe.extend([&text[copied..at], WORD_JOINER]);
        copied = at;
    }
    safe + &text[copied..]
}

/// Each place where the gateway might obey, and whether it would wherever the text stood.
fn marks(text: &str) -> impl Iterator<Item = (usize, bool)> {
    text.match_indices(['/', '!']).filter_map(|(at, sign)| {
        let (before, after) = (&text[..at], &text[at + 1..]);
        let is_directive = sign == "/" && starts_a_word(before) && !is_harmless(after);
        let is_command = may_start_the_message(before) && !after.starts_with('/');
        (is_directive || is_command).then_some((at, is_directive))
    })
}

/// The gateway deletes control characters and halves of emoji. A joiner that the user typed gets
/// a second, so that theirs is still there once ours has been hidden.
fn is_gap(letter: char) -> bool {
    json::is_space(letter) || letter.is_control() || "\u{fffd}\u{2060}".contains(letter)
}

/// The gateway also deletes `[labels]` and `labels:`, and reads a typed `\n` as a space.
fn starts_a_word(before: &str) -> bool {
    before.is_empty()
        || before.ends_with(is_gap)
        || before.ends_with([']', ':'])
        || before.ends_with(r"\n")
}

/// There the gateway takes even `/allowlist/x` for a command.
fn may_start_the_message(before: &str) -> bool {
    let mut kept = before.trim_end_matches(is_gap);
    while let Some(shorter) = kept.strip_suffix(r"\n") {
        kept = shorter.trim_end_matches(is_gap);
    }
    kept.is_empty() || kept.ends_with([']', ':'])
}

/// Whether a slash before this is no directive: `a / b`, `/* c */`, `<br />` or `/etc/hosts`.
fn is_harmless(after: &str) -> bool {
    let is_in_a_name = |letter: char| letter.is_alphanumeric() || "._-~".contains(letter);
    after.starts_with(json::is_space)
        || after.starts_with(['*', '>'])
        || after.trim_start_matches(is_in_a_name).starts_with('/')
}
