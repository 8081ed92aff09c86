//! Finds the name of the account's owner, which is the only name that the proxy can know.

use std::ops::Range;
use std::sync::Arc;

use regex::regex;
use unicode_normalization::UnicodeNormalization;

use super::word_length;
use crate::block::letters::{folded, is_unspaced};

/// A longer value is no name, and would make each word of a text costly to compare.
const MAX_LENGTH: usize = 200;

/// How far apart two words of a name may stand, as with middle names between them.
const NEAR_IN_WORDS: usize = 3;
const NEAR_IN_BYTES: usize = 100;

/// Inside a name, as in "Ana de la Cruz", these identify no one.
const PARTICLES: [&str; 33] = [
    "af", "al", "bin", "binti", "da", "das", "de", "degli", "dei", "del", "della", "dem", "den",
    "der", "des", "di", "do", "dos", "du", "el", "ibn", "la", "las", "le", "los", "of", "op",
    "ten", "ter", "the", "van", "von", "zu",
];

/// How German and the Nordic languages spell these where the letter cannot be typed.
const DIGRAPHS: [(char, &str); 5] = [
    ('ä', "ae"),
    ('ö', "oe"),
    ('ü', "ue"),
    ('ø', "oe"),
    ('å', "aa"),
];

/// It can mask itself in a text, and cannot be read or printed.
#[derive(Clone, derive_more::Debug, Default)]
#[debug("Name(redacted)")]
pub struct Name(Option<Arc<str>>);

impl Name {
    pub fn new(stored: &str) -> Self {
        let stored = &stored.trim()[..stored.trim().floor_char_boundary(MAX_LENGTH)];
        Self((!stored.is_empty()).then(|| stored.into()))
    }

    pub fn is_known(&self) -> bool {
        self.0.is_some()
    }

    pub fn mask(&self, text: &str) -> String {
        let Some(stored) = &self.0 else {
            return text.to_owned();
        };
        let parts = NameParts::of(stored);
        let find = |plain: &str, from| parts.find(plain, from);
        super::mask_each(text, super::plain::of(text), find, "(name)")
    }
}

struct NameParts {
    /// Folded: as stored, with `O'Neil` as one word, and with `Müller` as `Mueller`.
    spaced: Vec<String>,
    /// As written, the longest first.
    unspaced: Vec<String>,
    has_several_words: bool,
}

impl NameParts {
    fn of(stored: &str) -> Self {
        let stored: String = stored.nfc().collect();
        let mut spelled_out = stored.to_lowercase();
        for (letter, digraph) in DIGRAPHS {
            spelled_out = spelled_out.replace(letter, digraph);
        }
        let spellings = [&stored, &stored.replace(['\'', '’', '-'], ""), &spelled_out];
        let words = spellings.into_iter().flat_map(|name| own_words(name));
        let (unspaced, spaced): (Vec<_>, Vec<_>) =
            words.partition(|word| word.contains(is_unspaced));
        let joined = unspaced[..unspaced.len() / spellings.len()].concat();
        let mut unspaced: Vec<_> = unspaced.into_iter().map(str::to_owned).collect();
        unspaced.push(joined.clone());
        unspaced.extend(pairs(&joined));
        unspaced.retain(|part| part.chars().count() > 1);
        unspaced.sort_by_key(|part| std::cmp::Reverse(part.len()));
        let spaced = spaced.into_iter().map(folded).filter(|word| word.len() > 1);
        Self {
            spaced: spaced.collect(),
            unspaced,
            has_several_words: stored.contains(' ') && !stored.contains(is_unspaced),
        }
    }

    /// "Will" is a name, and so is "will smith". In "I will" it is not.
    fn find(&self, plain: &str, from: usize) -> Option<Range<usize>> {
        let mut start = from;
        loop {
            let first = plain[start..].chars().next()?;
            let (mut end, mut count) = (start, 0);
            let mut next = start;
            while let Some(length) = self.part_opening(&plain[next..]) {
                (end, count) = (next + length, count + 1);
                next = end + usize::from(plain[end..].starts_with([' ', '-', '.', '_']));
            }
            let is_name = || !first.is_lowercase() && !self.names_a_thing(plain, start..end);
            if count > 1 || (count == 1 && is_name()) {
                return Some(start..end);
            }
            start += spaced_word(&plain[start..]).len().max(first.len_utf8());
        }
    }

    /// As "Green" does in "Green Tea Set", where no other word of the name is near.
    fn names_a_thing(&self, plain: &str, word: Range<usize>) -> bool {
        if !self.has_several_words || !regex!(r"^ \p{Lu}\p{Ll}").is_match(&plain[word.end..]) {
            return false;
        }
        let start = plain.ceil_char_boundary(word.start.saturating_sub(NEAR_IN_BYTES));
        let end = plain.floor_char_boundary(word.end + NEAR_IN_BYTES);
        let is_gap = |letter: char| !letter.is_alphanumeric();
        let is_word = |word: &&str| !word.is_empty();
        let before = plain[start..word.start].rsplit(is_gap).filter(is_word);
        let after = plain[word.end..end].split(is_gap).filter(is_word);
        let own = folded(&plain[word]);
        let mut near = before.take(NEAR_IN_WORDS).chain(after.take(NEAR_IN_WORDS));
        !near.any(|other| folded(other) != own && self.part_opening(other).is_some())
    }

    fn part_opening(&self, text: &str) -> Option<usize> {
        let word = spaced_word(text);
        if word.is_empty() {
            let found = self.unspaced.iter().find(|part| text.starts_with(*part));
            return found.map(String::len);
        }
        self.spaced.contains(&folded(word)).then_some(word.len())
    }
}

fn spaced_word(text: &str) -> &str {
    let letters = text.chars().take_while(|letter| !is_unspaced(*letter));
    &text[..word_length(letters, "")]
}

/// At either end of a name a particle may be the name itself, as in "Al Reyes" or "Minh Le".
fn own_words(name: &str) -> Vec<&str> {
    let words = name.split(|letter: char| letter.is_whitespace() || ",.'’-・()@_".contains(letter));
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let is_own = |(index, word): &(usize, &str)| {
        let is_inside = *index > 0 && index + 1 < words.len();
        !is_inside || !PARTICLES.contains(&&*folded(word))
    };
    let own = words.iter().copied().enumerate().filter(is_own);
    own.map(|(_, word)| word).collect()
}

/// In a Chinese, Japanese or Korean name, any two characters may be the given name.
fn pairs(name: &str) -> Vec<String> {
    let letters: Vec<char> = name.chars().collect();
    let is_such_a_name = letters.len() <= 5 && letters.iter().all(|letter| *letter >= '\u{2e80}');
    let pairs = letters.windows(2).filter(|_| is_such_a_name);
    pairs.map(String::from_iter).collect()
}
