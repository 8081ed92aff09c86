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

use crate::protocol::json::{self, Edit};
use tags::Remove;

/// Bounds the passes over one text, and the layers of JSON written inside strings. A pass handles
/// tags nested to any depth; only a text built to hide tags in layers of different kinds needs more.
pub const MOST_LAYERS: usize = 8;

/// The text hides tags under more than [`MOST_LAYERS`].
#[derive(Debug, PartialEq)]
pub struct Tangled;

#[derive(Debug)]
pub struct Scrubbed<'a> {
    pub text: Cow<'a, str>,
    /// How many forgeries were taken out.
    pub removed: usize,
}

/// Scrubs plain text.
pub fn text(text: &str) -> Result<Scrubbed<'_>, Tangled> {
    until_clean(text, |text, remove| {
        Ok(tags::find(text, remove)
            .into_iter()
            .map(Edit::remove)
            .collect())
    })
}

/// Scrubs every string of a valid JSON document, keys included.
pub fn json(source: &str) -> Result<Scrubbed<'_>, Tangled> {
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

pub fn holds_tag(text: &str) -> bool {
    !tags::find(text, Remove::Tags).is_empty()
}

/// A result is returned only once a pass has found nothing in it, whatever removal brought together.
fn until_clean<'a>(
    text: &'a str,
    pass: impl Fn(&str, Remove) -> Result<Vec<Edit>, Tangled>,
) -> Result<Scrubbed<'a>, Tangled> {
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
        scrubbed.text = Cow::Owned(json::splice(&scrubbed.text, edits));
    }
    Err(Tangled)
}

#[cfg(test)]
mod tests;
