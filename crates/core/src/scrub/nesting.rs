//! Opens JSON that is written inside a string, within limits: each layer is an unescaped copy.

use super::{MAX_LAYERS, ScrubError};
use crate::json::{self, Node};

/// Lets a small message use all its layers.
const SPARE_BYTES: usize = 256 * 1024;

/// What is left for the layers inside a document.
#[derive(Clone, Copy)]
pub struct Nesting {
    layers: usize,
    bytes: usize,
}

impl Nesting {
    pub fn of(message: Node<'_>) -> Self {
        Self {
            layers: MAX_LAYERS,
            bytes: 2 * message.raw().len() + SPARE_BYTES,
        }
    }

    /// How many bytes are left after a copy of this length.
    pub fn room_for(self, length: usize) -> Result<usize, ScrubError> {
        self.bytes
            .checked_sub(length)
            .ok_or(ScrubError::LayersTooLarge)
    }

    /// What `read` finds in the JSON that a string holds, in the offsets of the string's text.
    pub fn read_inner<T>(
        self,
        string: Node<'_>,
        read: impl FnOnce(Node<'_>, Self) -> Result<Vec<T>, ScrubError>,
    ) -> Result<Vec<T>, ScrubError> {
        if !string.may_hold_json() {
            return Ok(Vec::new());
        }
        let bytes = self.room_for(string.raw().len())?;
        let text = string.text().unwrap_or_default();
        let Some(document) = json::parse(&text) else {
            return Ok(Vec::new());
        };
        let inside = Self {
            layers: self
                .layers
                .checked_sub(1)
                .ok_or(ScrubError::TooManyLayers)?,
            bytes,
        };
        read(document, inside)
    }
}
