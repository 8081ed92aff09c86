//! A list of the only words that a style may use, for operators who want a guarantee.

use std::collections::HashSet;

use super::{plain, words};

#[derive(Clone, Debug)]
pub struct WordList(HashSet<String>);

impl WordList {
    pub const BUILT_IN: &'static str = include_str!("../style_words.txt");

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

    pub(super) fn admits(&self, style: &str) -> bool {
        let is_small_number =
            |word: &str| word.len() <= 3 && word.bytes().all(|byte| byte.is_ascii_digit());
        style
            .chars()
            .all(|letter| letter.is_alphanumeric() || " ,.;:!?'’-/()+&、。".contains(letter))
            && words(style).all(|word| is_small_number(word) || self.0.contains(word))
    }
}
