//! The members of one of a request's objects, found in one pass.

use std::borrow::Cow;

use super::refusal::Refusal;
use super::text;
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
        let mut found: Vec<(Cow<'a, str>, Node<'a>)> = Vec::new();
        for (count, (name, value)) in object.members().enumerate() {
            if count == MAX_MEMBERS {
                return Err(Refusal::TooManyKeys);
            }
            // Of duplicates the last wins, as in the gateway.
            let name = name.text().unwrap_or_default();
            found.retain(|(earlier, _)| *earlier != name);
            found.push((name, value));
        }
        Ok(Self { object, found })
    }

    pub fn get(&self, wanted: &str) -> Option<Node<'a>> {
        let found = self.iter().find(|(name, _)| *name == wanted);
        found.map(|(_, value)| value)
    }

    pub fn string(&self, name: &str) -> Option<Node<'a>> {
        self.get(name).filter(|value| text::is_string(*value))
    }

    /// A session key, an agent or the like, which has a limit on its length.
    pub fn name(&self, name: &str) -> Result<Option<Cow<'a, str>>, Refusal> {
        text::name(self.get(name))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Node<'a>)> {
        self.found.iter().map(|(name, value)| (&**name, *value))
    }
}
