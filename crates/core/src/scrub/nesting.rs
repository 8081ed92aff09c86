//! Opens JSON that is written inside a string. Each layer is an unescaped copy, so they are counted.

use super::{MAX_LAYERS, ScrubError};
use crate::json::{self, Node};

/// How many strings a document is inside.
#[derive(Clone, Copy, Default)]
pub struct Nesting(usize);

impl Nesting {
    /// What `read` finds in the JSON that a string holds, in the offsets of the string's text.
    pub fn read_inner<T>(
        self,
        string: Node<'_>,
        read: impl FnOnce(Node<'_>, Self) -> Result<Vec<T>, ScrubError>,
    ) -> Result<Vec<T>, ScrubError> {
        if !string.may_hold_json() {
            return Ok(Vec::new());
        }
        let text = string.text().unwrap_or_default();
        match json::parse(&text) {
            None => Ok(Vec::new()),
            Some(_) if self.0 == MAX_LAYERS => Err(ScrubError::TooManyLayers),
            Some(document) => read(document, Self(self.0 + 1)),
        }
    }
}
