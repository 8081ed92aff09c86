//! Compares words as people mean them: without case or accents, in any script.

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::scrub::glyphs::is_invisible;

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

/// Lower case, with no accents and nothing invisible.
pub fn folded(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let letters = text
        .nfkd()
        .filter(|letter| !is_combining_mark(*letter) && !is_invisible(*letter));
    let mut folded = String::with_capacity(text.len());
    for letter in letters.flat_map(char::to_lowercase) {
        match WITHOUT_STROKES.iter().find(|(marked, _)| *marked == letter) {
            Some((_, unmarked)) => folded.push_str(unmarked),
            None => folded.push(letter),
        }
    }
    folded
}

/// `phoneNumber` becomes `phone_number`.
pub fn snake_case(name: &str) -> String {
    let mut snake = String::new();
    let mut follows_lower_case = false;
    for letter in name.chars() {
        if follows_lower_case && letter.is_uppercase() {
            snake.push('_');
        }
        snake.extend(letter.to_lowercase());
        follows_lower_case = letter.is_lowercase();
    }
    snake
}

/// Thai, Chinese, Japanese and their neighbours put no spaces around a word.
pub fn is_unspaced(letter: char) -> bool {
    matches!(letter, '\u{e00}'..='\u{17ff}' | '\u{2e80}'..='\u{d7ff}')
}
