//! The words for a manner of speaking. `words/README.md` describes their files.

use std::collections::HashMap;
use std::sync::LazyLock;

use itertools::Itertools;

use crate::block::letters::{folded, is_unspaced};

/// What may stand between words, in folded form. None can open a tag, or make an address.
const SIGNS: &str = " \n,.;:!?¿¡'’‘\"“”„«»-–—/()+&%#*•、。・「」〜~";
/// What holds the words of a phrase together in a file.
const JOINERS: &str = "_'’-.";
/// How any number from 0 to 999 is written, in a file and in a key.
const SMALL_NUMBER: &str = "0";

#[derive(Debug, Default)]
pub struct Vocabulary {
    /// By [`key`], each with the sections that list it.
    entries: HashMap<String, Vec<usize>>,
    sections: Vec<Section>,
    longest_entry: usize,
}

#[derive(Debug)]
struct Section {
    /// Each entry must have one of these, which may be empty.
    endings: Vec<String>,
    /// Its words only link others, and make no clause by themselves.
    is_links: bool,
}

impl Section {
    fn new(heading: &str) -> Self {
        let endings = heading.strip_prefix("endings").unwrap_or("-");
        Self {
            endings: endings.split_whitespace().map(key).collect(),
            is_links: heading == "links",
        }
    }
}

/// How a clause's first words have been read. A later variant is a better reading.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reading {
    Unknown,
    OnlyLinks,
    Known,
}

impl Vocabulary {
    pub fn built_in() -> &'static Self {
        const FILES: &[&str] = include!(concat!(env!("OUT_DIR"), "/style_words.rs"));
        static BUILT_IN: LazyLock<Vocabulary> = LazyLock::new(|| Vocabulary::new(FILES));
        &BUILT_IN
    }

    pub fn new(files: &[&str]) -> Self {
        let mut vocabulary = Self::default();
        vocabulary.read(&format!("[links]\n{SMALL_NUMBER}"));
        for file in files {
            vocabulary.read(file);
        }
        vocabulary
    }

    fn read(&mut self, file: &str) {
        self.sections.push(Section::new("words"));
        for line in file.lines() {
            let line = folded(line.split('#').next().unwrap_or_default());
            if let Some(heading) = line.trim().strip_prefix('[') {
                self.sections
                    .push(Section::new(heading.trim_end_matches(']')));
                continue;
            }
            let entries =
                line.split(|sign: char| !sign.is_alphanumeric() && !JOINERS.contains(sign));
            for entry in entries.map(key).filter(|entry| !entry.is_empty()) {
                self.longest_entry = self.longest_entry.max(entry.len());
                let section = self.sections.len() - 1;
                self.entries.entry(entry).or_default().push(section);
            }
        }
    }

    /// Whether the clause can be cut into entries, not all of them links.
    pub(super) fn admits(&self, clause: &str) -> bool {
        let clause = folded(clause);
        let is_allowed = |letter: char| letter.is_alphanumeric() || SIGNS.contains(letter);
        if !clause.chars().all(is_allowed) {
            return false;
        }
        let text = key(&clause);
        let mut up_to = vec![Reading::Unknown; text.len() + 1];
        up_to[0] = Reading::OnlyLinks;
        for (at, letter) in text.char_indices() {
            let so_far = up_to[at];
            if so_far == Reading::Unknown {
                continue;
            }
            let start = at + usize::from(letter == ' ');
            for (length, section) in self.entries_opening(&text[start..]) {
                let reading = if section.is_links {
                    so_far
                } else {
                    Reading::Known
                };
                up_to[start + length] = reading.max(up_to[start + length]);
            }
        }
        up_to[text.len()] == Reading::Known
    }

    /// The length of each entry, with its ending, that `text` starts with.
    fn entries_opening(&self, text: &str) -> Vec<(usize, &Section)> {
        let mut found = Vec::new();
        let lengths = 1..=self.longest_entry.min(text.len());
        for stem in lengths.filter_map(|length| text.get(..length)) {
            for &section in self.entries.get(stem).into_iter().flatten() {
                let section = &self.sections[section];
                let rest = &text[stem.len()..];
                let endings = section.endings.iter();
                let afters = endings.filter_map(|ending| rest.strip_prefix(ending));
                let whole_words = afters.filter(|after| is_between_words(after));
                found.extend(whole_words.map(|after| (text.len() - after.len(), section)));
            }
        }
        found
    }
}

/// In a script with no spaces, a word may end after any character.
fn is_between_words(after: &str) -> bool {
    after.starts_with(is_unspaced) || after.is_empty() || after.starts_with(' ')
}

/// The words of a folded text, with a space between them. A dot inside a word stays, so that known
/// words cannot be joined into a link.
fn key(folded: &str) -> String {
    let mut spaced = String::with_capacity(folded.len());
    for letter in folded.chars() {
        if spaced.ends_with(is_unspaced) != is_unspaced(letter) {
            spaced.push(' ');
        }
        spaced.push(letter);
    }
    let words = spaced
        .split(|sign: char| !sign.is_alphanumeric() && sign != '.')
        .map(|word| word.trim_end_matches('.'))
        .filter(|word| !word.is_empty());
    let is_small_number =
        |word: &str| word.len() <= 3 && word.bytes().all(|byte| byte.is_ascii_digit());
    let mut words = words.map(|word| match is_small_number(word) {
        true => SMALL_NUMBER,
        false => word,
    });
    words.join(" ")
}
