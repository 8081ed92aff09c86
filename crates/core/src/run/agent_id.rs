//! An agent's id, as the gateway reads it.

const MAX_LENGTH: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AgentId(String);

impl AgentId {
    /// The agent of a gateway that has no other.
    pub const MAIN: &str = "main";

    /// `Help Desk` is `help-desk`. `None` for a name with nothing of an id in it.
    pub fn parse(name: &str) -> Option<Self> {
        let is_foreign = |letter: char| !letter.is_ascii_alphanumeric() && !"_-".contains(letter);
        let name = name.to_lowercase();
        let words = name.split(is_foreign).filter(|word| !word.is_empty());
        let mut id = words.collect::<Vec<_>>().join("-");
        id.truncate(MAX_LENGTH);
        (!id.is_empty()).then_some(Self(id))
    }

    /// The agent that a request asks for by `name`. The gateway gives one that is no id to `main`.
    pub fn asked_for(name: &str) -> Option<Self> {
        (!name.trim().is_empty()).then(|| Self::parse(name).unwrap_or_default())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Default for AgentId {
    fn default() -> Self {
        Self(Self::MAIN.into())
    }
}
