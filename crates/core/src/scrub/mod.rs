//! Removes forged tags from what clients and sources send.
//!
//! It reads *glyphs*: characters and HTML entities, as the lower-case ASCII that they pass for.
//!
//! ```text
//! tag        = "<" ["/"] name ending  |  "<!--" name ending
//! name       = word joint word            separators may also stand between any two letters
//! joint      = separator+                 reserved if it holds the name's own "-" or ":", else similar
//! separator  = one of  space - _ . : / \ | + ~
//! ending     = attributes ["/"] ">"       finished
//!            | nothing                    unfinished, unless a letter or digit continues the name
//! attributes = pairs, directives and at most three bare words, in at most 512 glyphs
//! field      = field-name (":" | "=")     at the start of a word; separators, quotes and "*" are skipped
//! ```
//!
//! A text goes through these steps, each of which reads it in linear time:
//!
//! | Step | Question |
//! |---|---|
//! | [`candidates`] | Where could a tag start? Nearly always nowhere, and the work ends here |
//! | [`glyphs`] | Which ASCII does this character or entity pass for? |
//! | [`spelling`] | Does what follows this `<` spell one of our names? |
//! | [`ending`] | Is that name a tag, and where does it end? |
//! | [`tags`] | Which tags are there, also when nested in each other or interrupted? |
//! | [`elements`] | Which of them go, and with how much text? It asks [`fields`] what imitates us |
//!
//! [`document`], [`attachment`] and [`file`] find the texts in a JSON message.
//!
//! A change must keep three rules. `cargo test scrub` checks the first two on generated text, and
//! `scripts/fuzz 600 scrubbing` searches further.
//!
//! 1. If a text can start a tag, [`candidates`] stops there, in plain text and in JSON as it is written.
//!    So does [`screen`].
//! 2. No text is read again for each tag. Remember a search's result, and count a loop with `cost::count`.
//! 3. A list that grows with the input has a bound.

mod attachment;
mod candidates;
mod directive;
mod document;
mod elements;
mod ending;
mod fields;
mod file;
pub(crate) mod glyphs;
mod nesting;
mod place;
mod screen;
mod spelling;
mod tables;
mod tags;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use elements::Extent;
use fields::Fields;
use nesting::Nesting;
pub use screen::tag_start_pattern;

use crate::json;

/// Bounds the passes over one text, and the layers of JSON written inside strings. A pass handles
/// tags nested 65,536 deep; only a text built to hide tags in layers of different kinds needs more.
pub const MAX_LAYERS: usize = 8;

/// Why a text cannot be made clean, and so must not be forwarded.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ScrubError {
    #[error("the message hides reserved tags or JSON more than {MAX_LAYERS} layers deep")]
    TooManyLayers,
    #[error(
        "the message nests over {} files inside each other",
        attachment::MAX_NESTED
    )]
    TooManyNestedFiles,
    #[error("an attachment's type names several charsets, and it is unclear which counts")]
    UnclearCharset,
    #[error(
        "a text leaves over {} tags open that may imitate the proxy's",
        elements::MAX_SUSPECTS
    )]
    TooManyOpenTags,
    #[error(
        "the message has over {} parts, and a tag may be split across them",
        document::MAX_JOINED
    )]
    TooManyParts,
    #[error("the message could not be edited without losing text")]
    BadSpan,
}

impl From<json::BadSpan> for ScrubError {
    fn from(_: json::BadSpan) -> Self {
        Self::BadSpan
    }
}

#[derive(Debug)]
pub struct Scrubbed<'a> {
    pub text: Cow<'a, str>,
    /// How many forgeries were taken out.
    pub removed: usize,
}

/// Removes reserved tags, and imitations of them.
#[derive(Clone, Debug)]
pub struct Scrubber {
    fields: Arc<Fields>,
}

impl Default for Scrubber {
    fn default() -> Self {
        Self::new(&[])
    }
}

impl Scrubber {
    /// `operators_fields` are the names that the settings add to the block's own.
    pub fn new(operators_fields: &[&str]) -> Self {
        Self {
            fields: Arc::new(Fields::of_block(operators_fields)),
        }
    }

    /// Scrubs plain text.
    pub fn text<'a>(&self, text: &'a str) -> Result<Scrubbed<'a>, ScrubError> {
        until_clean(text.into(), |text| self.text_pass(text))
    }

    /// Scrubs every string of a valid JSON document, keys included. An owned one is edited in
    /// place.
    pub fn json<'a>(&self, source: impl Into<Cow<'a, str>>) -> Result<Scrubbed<'a>, ScrubError> {
        until_clean(source.into(), |source| self.json_pass(source))
    }

    pub fn holds_tag(&self, text: &str) -> bool {
        !self.cuts(text).is_ok_and(|cuts| cuts.is_empty())
    }

    fn cuts(&self, text: &str) -> Result<Vec<Range<usize>>, ScrubError> {
        elements::cuts(text, &self.fields, Extent::OneMessage)
    }

    fn text_pass(&self, text: &mut Cow<'_, str>) -> Result<usize, ScrubError> {
        let cuts = self.cuts(text)?;
        remove(text, &cuts)
    }

    fn json_pass(&self, source: &mut Cow<'_, str>) -> Result<usize, ScrubError> {
        let document = json::skim(source);
        let nesting = Nesting::default();
        let cuts = document::cuts(document, &self.fields, nesting)?;
        if !cuts.is_empty() {
            return remove(source, &cuts);
        }
        let edits = attachment::edits(document, self, nesting)?;
        let files = edits.len();
        if files > 0 {
            *source = json::splice(source, edits)?.into();
        }
        Ok(files)
    }
}

/// A result is returned only once a pass has found nothing in it, whatever removal brought
/// together. A pass says how many forgeries it removed.
fn until_clean<'a>(
    mut text: Cow<'a, str>,
    mut pass: impl FnMut(&mut Cow<'a, str>) -> Result<usize, ScrubError>,
) -> Result<Scrubbed<'a>, ScrubError> {
    let mut removed = 0;
    for _ in 0..MAX_LAYERS {
        match pass(&mut text)? {
            0 => return Ok(Scrubbed { text, removed }),
            more => removed += more,
        }
    }
    Err(ScrubError::TooManyLayers)
}

/// Clean text is not copied, and no text is copied twice.
fn remove(text: &mut Cow<'_, str>, cuts: &[Range<usize>]) -> Result<usize, ScrubError> {
    if !cuts.is_empty() {
        let mut bytes = std::mem::take(text).into_owned().into_bytes();
        json::cut(&mut bytes, cuts)?;
        *text = Cow::Owned(String::from_utf8(bytes).map_err(|_| ScrubError::BadSpan)?);
    }
    Ok(cuts.len())
}

#[cfg(test)]
mod tests;
