//! The members of one of a request's objects, found in one pass.

use std::borrow::Cow;

use super::refusal::Refusal;
use crate::json::{self, Node};

/// Far above what any method takes. Each member or key may cost an edit, or a question to the gateway.
pub const MAX_MEMBERS: usize = 256;

pub struct Members<'a> {
    pub object: Node<'a>,
    found: Vec<(Cow<'a, str>, Node<'a>)>,
}

impl<'a> Members<'a> {
    pub fn of(object: Option<Node<'a>>) -> Result<Self, Refusal> {
        let object = object.unwrap_or(json::skim("null"));
        let members = object.members().take(MAX_MEMBERS + 1);
        let found = members.map(|(name, value)| (name.text().unwrap_or_default(), value));
        let found = Vec::from_iter(found);
        match found.len() > MAX_MEMBERS {
            true => Err(Refusal::TooManyKeys),
            false => Ok(Self { object, found }),
        }
    }

    /// Of duplicates the last wins, as in the gateway.
    pub fn get(&self, wanted: &str) -> Option<Node<'a>> {
        let found = self.iter().rfind(|(name, _)| *name == wanted);
        found.map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&str, Node<'a>)> {
        self.found.iter().map(|(name, value)| (&**name, *value))
    }
}
