//! Whether a style gives away the name of the account's owner.

use unicode_normalization::UnicodeNormalization;

use super::{plain, words};
use crate::block::pii::is_unspaced;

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

/// `style` is in its plain form.
pub fn mentions(style: &str, name: &str) -> bool {
    let spaced = style.split(|letter: char| !letter.is_alphabetic() || is_unspaced(letter));
    let used: Vec<&str> = spaced.chain(words(style)).collect();
    let is_used = |part: &str| match part.len() {
        1 => false,
        _ if part.contains(is_unspaced) => {
            style.contains(part) || pairs(part).any(|pair| style.contains(&pair))
        }
        _ => used.contains(&part),
    };
    let spellings = spellings(name);
    spellings.iter().any(|name| own_words(name).any(is_used))
}

/// In plain form: as stored, with `O'Neil` as one word, and with `Müller` as `Mueller`.
fn spellings(name: &str) -> Vec<String> {
    const JOINERS: [char; 3] = ['\'', '’', '-'];
    let mut spellings = vec![plain(name)];
    if name.contains(JOINERS) {
        spellings.push(plain(&name.replace(JOINERS, "")));
    }
    if !name.is_ascii() {
        let mut spelled_out: String = name.to_lowercase().nfc().collect();
        for (letter, digraph) in DIGRAPHS {
            spelled_out = spelled_out.replace(letter, digraph);
        }
        spellings.push(plain(&spelled_out));
    }
    spellings
}

/// At either end of a name a particle may be the name itself, as in "Al Reyes" or "Minh Le".
fn own_words(name: &str) -> impl Iterator<Item = &str> {
    let count = words(name).count();
    words(name).enumerate().filter_map(move |(index, word)| {
        let is_inside = index > 0 && index + 1 < count;
        (!is_inside || !PARTICLES.contains(&word)).then_some(word)
    })
}

/// A Chinese, Japanese or Korean name is one word, of which any two characters may be the given name.
fn pairs(name: &str) -> impl Iterator<Item = String> {
    let letters: Vec<char> = name.nfc().collect();
    let is_such_a_name = letters.len() <= 5 && letters.iter().all(|letter| *letter >= '\u{2e80}');
    let count = if is_such_a_name { letters.len() } else { 0 };
    (1..count).map(move |at| letters[at - 1..=at].iter().copied().nfkd().collect())
}
