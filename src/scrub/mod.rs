//! Removes reserved tags from what clients and sources send, and what the proxy added from what the
//! gateway sends back. Pure.

mod attachment;
mod document;
mod ending;
pub mod glyphs;
pub mod hide;
mod spelling;
mod tags;

use std::borrow::Cow;
use std::sync::Arc;

use crate::json::{self, Edit};
use crate::markup;
use tags::Remove;

/// Bounds the passes over one text, and the layers of JSON written inside strings. A pass handles
/// tags nested to any depth; only a text built to hide tags in layers of different kinds needs more.
pub const MOST_LAYERS: usize = 8;

/// Why a text cannot be made clean, and so must not be forwarded.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ScrubError {
    #[error("the message hides reserved tags or JSON more than {MOST_LAYERS} layers deep")]
    TooManyLayers,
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

/// Removes reserved tags.
#[derive(Clone, Debug)]
pub struct Scrubber {
    #[expect(dead_code, reason = "an imitation is not yet told by its fields")]
    fields: Arc<[String]>,
}

impl Default for Scrubber {
    fn default() -> Self {
        Self::new(&[])
    }
}

impl Scrubber {
    /// `operators_fields` are the names that the settings add to the block's own.
    pub fn new(operators_fields: &[&str]) -> Self {
        let names = markup::FIELDS.iter().chain(operators_fields);
        Self {
            fields: names.map(|name| name.to_string()).collect(),
        }
    }

    /// Scrubs plain text.
    pub fn text<'a>(&self, text: &'a str) -> Result<Scrubbed<'a>, ScrubError> {
        until_clean(text, |text, remove| {
            Ok(tags::find(text, remove)
                .into_iter()
                .map(Edit::remove)
                .collect())
        })
    }

    /// Scrubs every string of a valid JSON document, keys included.
    pub fn json<'a>(&self, source: &'a str) -> Result<Scrubbed<'a>, ScrubError> {
        if !document::may_need_edits(source) {
            return Ok(Scrubbed {
                text: Cow::Borrowed(source),
                removed: 0,
            });
        }
        until_clean(source, |source, remove| {
            document::edits(json::skim(source), remove, 0)
        })
    }

    pub fn holds_tag(&self, text: &str) -> bool {
        !tags::find(text, Remove::Tags).is_empty()
    }
}

/// A result is returned only once a pass has found nothing in it, whatever removal brought together.
fn until_clean<'a>(
    text: &'a str,
    pass: impl Fn(&str, Remove) -> Result<Vec<Edit>, ScrubError>,
) -> Result<Scrubbed<'a>, ScrubError> {
    let mut scrubbed = Scrubbed {
        text: Cow::Borrowed(text),
        removed: 0,
    };
    for layer in 0..MOST_LAYERS {
        let edits = pass(&scrubbed.text, Remove::in_layer(layer))?;
        if edits.is_empty() {
            return Ok(scrubbed);
        }
        scrubbed.removed += edits.len();
        scrubbed.text = Cow::Owned(json::splice(&scrubbed.text, edits)?);
    }
    Err(ScrubError::TooManyLayers)
}

#[cfg(test)]
mod tests;
