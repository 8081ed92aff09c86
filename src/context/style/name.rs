//! Whether a style gives away the name of the account's owner.

use unicode_normalization::UnicodeNormalization;

use super::{plain, words};
use crate::context::pii::is_unspaced;

pub fn mentions(style: &str, name: &str) -> bool {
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
