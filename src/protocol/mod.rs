//! Understands a client's message as the gateway will: whether it starts a user's turn, whose, and
//! where the context goes. Pure. [`socket`] and [`openai`] are the two wire formats; both give a
//! [`Request`].

pub mod caller;
pub mod commands;
pub mod headers;
pub mod methods;
pub mod openai;
pub mod refusal;
pub mod reply;
pub mod session_key;
pub mod slot;
pub mod socket;

use std::borrow::Cow;

use crate::context::block::Medium;
use crate::json::{self, Edit, Node};
use crate::scrub::{ScrubError, Scrubber};
use caller::Caller;
use headers::Headers;
use refusal::Refusal;
use slot::Slot;

/// The settings that reading a request depends on.
#[derive(Debug)]
pub struct RequestRules {
    pub caller: caller::CallerRules,
    pub commands: commands::Commands,
    pub scrubber: Scrubber,
    /// Methods whose strings are whole files, and are not scrubbed.
    pub verbatim_methods: Vec<String>,
    pub remove_outbound_headers: bool,
    pub nesting: usize,
    pub socket_medium: Medium,
    pub http_medium: Medium,
}

/// A client's message, scrubbed.
#[derive(Debug)]
pub struct Request {
    pub text: String,
    /// Still to be applied to `text`.
    pub edits: Vec<Edit>,
    pub forgeries: usize,
    pub turn: Option<Turn>,
    /// The conversation that this request resets or compacts.
    pub restarts: Option<Conversation>,
}

/// A user's turn: what the pipeline needs to know about the run it starts.
#[derive(Debug)]
pub struct Turn {
    pub method: &'static str,
    pub slot: Slot,
    pub caller: Result<Caller, Refusal>,
    pub medium: Medium,
    pub agent: String,
    pub conversation: Option<Conversation>,
    pub idempotency_key: Option<String>,
    pub headers: Headers,
}

/// A session key without its `agent:NAME:`, which the gateway adds where a client leaves it out.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Conversation(String);

impl Conversation {
    pub fn new(session_key: &str) -> Option<Self> {
        let key = json::trim(session_key).to_lowercase();
        let key = split_agent(&key).map_or(&*key, |(_, rest)| rest);
        (!key.is_empty()).then(|| Self(key.to_owned()))
    }
}

fn split_agent(session_key: &str) -> Option<(&str, &str)> {
    session_key.strip_prefix("agent:")?.split_once(':')
}

/// The agent that will run a turn.
fn agent_name(asked_for: Option<&str>, session_key: Option<&str>) -> String {
    let key = json::trim(session_key.unwrap_or_default()).to_lowercase();
    let named = split_agent(&key).map(|(agent, _)| agent).or(asked_for);
    json::trim(named.unwrap_or("main")).to_lowercase()
}

impl RequestRules {
    fn parse<'a>(&self, text: &'a str) -> Result<Node<'a>, Refusal> {
        let document = json::parse(text).ok_or(Refusal::NotJson)?;
        if document.nests_deeper_than(self.nesting) {
            return Err(Refusal::TooDeep {
                limit: self.nesting,
            });
        }
        Ok(document)
    }

    fn outbound_header_edits(&self, holder: Node<'_>) -> Vec<Edit> {
        if self.remove_outbound_headers {
            holder.without(headers::OUTBOUND_HEADERS)
        } else {
            self.caller.token_removals(holder)
        }
    }
}

impl Request {
    fn as_it_came(text: String) -> Self {
        Self {
            text,
            edits: Vec::new(),
            forgeries: 0,
            turn: None,
            restarts: None,
        }
    }

    /// Scrubbing comes before anything is read, because it can change a key or a method's name.
    fn scrubbed(text: String, scrubber: &Scrubber) -> Result<Self, Refusal> {
        let scrubbed = scrubber.json(&text)?;
        Ok(match scrubbed.text {
            Cow::Owned(clean) => Self {
                forgeries: scrubbed.removed,
                ..Self::as_it_came(clean)
            },
            Cow::Borrowed(_) => Self::as_it_came(text),
        })
    }

    /// The message to forward. `context` is the block and segments, in order.
    pub fn finish(self, context: &[String]) -> Result<String, Refusal> {
        let mut edits = self.edits;
        if let Some(turn) = self.turn.filter(|_| !context.is_empty()) {
            edits.extend(turn.slot.fill(context));
        }
        if edits.is_empty() {
            return Ok(self.text);
        }
        Ok(json::splice(&self.text, edits).map_err(ScrubError::from)?)
    }
}

#[cfg(test)]
mod tests;
