//! The operator's own words in the block and the instructions, checked so that they cannot break either.

use std::sync::Arc;

use derive_more::Display;
use unicode_normalization::char::is_combining_mark;

use crate::scrub::Scrubber;

/// A value that the settings list: a tier's name, a word of `one_of` or a bucket.
///
/// It has no `:`, `=`, bracket, quote or slash, so it cannot pass for a field, a tag or a gateway
/// directive, and needs no escaping in a metric or a log line.
#[derive(Clone, Debug, Display, PartialEq, Eq)]
pub struct Label(Arc<str>);

impl Label {
    pub const MAX_LENGTH: usize = 40;

    pub fn new(text: &str) -> Result<Self, String> {
        let is_allowed = |letter: char| {
            letter.is_alphanumeric() || is_combining_mark(letter) || " -_.+".contains(letter)
        };
        let is_plain = text.starts_with(char::is_alphanumeric)
            && text.chars().all(is_allowed)
            && text.chars().count() <= Self::MAX_LENGTH
            && !text.split(' ').any(str::is_empty);
        // A few letters look like angle brackets.
        if is_plain && !Scrubber::default().holds_tag(text) {
            return Ok(Self(text.into()));
        }
        Err(format!(
            "must be up to {} letters, digits, single spaces and `-_.+`, starting with a letter or digit",
            Self::MAX_LENGTH
        ))
    }

    pub(super) fn built_in(text: &'static str) -> Self {
        Self(text.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Compares without case.
    pub fn matches(&self, text: &str) -> bool {
        let own = self.0.chars().flat_map(char::to_lowercase);
        own.eq(text.chars().flat_map(char::to_lowercase))
    }
}

/// What the agent's instructions say of a tier or a field: one line, with no reserved tag.
#[derive(Clone, Debug, Display)]
pub struct Meaning(String);

impl Meaning {
    const MAX_LENGTH: usize = 500;

    /// The lines of a long TOML string are joined.
    pub fn new(text: &str) -> Result<Self, String> {
        let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
        if !(1..=Self::MAX_LENGTH).contains(&line.chars().count()) {
            return Err(format!("must be 1 to {} characters", Self::MAX_LENGTH));
        }
        if line.contains(char::is_control) || Scrubber::default().holds_tag(&line) {
            return Err("must not hold a reserved tag or a control character".into());
        }
        Ok(Self(line))
    }

    pub(super) fn built_in(text: &'static str) -> Self {
        Self(text.into())
    }
}
