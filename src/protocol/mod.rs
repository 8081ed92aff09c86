//! Understands a client's message as the gateway will: whether it starts a user's turn, whose, and
//! where the context goes. Pure. [`socket`] and [`openai`] are the two wire formats; both give a
//! [`Request`].

pub mod agent;
pub mod caller;
pub mod commands;
pub mod headers;
pub mod hello;
pub mod methods;
pub mod openai;
pub mod other_sockets;
pub mod refusal;
pub mod reply;
pub mod session_key;
mod slot;
pub mod socket;
mod text;
mod turn;

use std::ops::Range;

use crate::context::block::{AccountId, Medium};
use crate::json::{self, Edit, Node};
use crate::scrub::{ScrubError, Scrubber};
use caller::Caller;
use headers::Headers;
use refusal::Refusal;
pub use session_key::Conversation;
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
#[derive(Debug, Default)]
pub struct Request {
    pub text: String,
    /// Still to be applied to `text`.
    edits: Vec<Edit>,
    /// Where an OpenAI request has its `user`.
    user: Option<Range<usize>>,
    pub forgeries: usize,
    pub turn: Option<Turn>,
    /// The conversation that this request resets or compacts.
    pub restarts: Option<Conversation>,
}

/// A user's turn: what the pipeline needs to know about the run it starts.
#[derive(Debug)]
pub struct Turn {
    pub method: &'static str,
    slot: Slot,
    pub caller: Result<Caller, Refusal>,
    pub medium: Medium,
    /// `None` leaves it to the gateway's default, which only a socket has been told.
    pub agent: Option<String>,
    pub conversation: Option<Conversation>,
    /// The gateway answers it outside any run, so the plugin is not asked.
    pub is_side_question: bool,
    pub idempotency_key: Option<String>,
    pub traceparent: Option<String>,
    pub headers: Headers,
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

    /// The text without its forgeries, and how many there were.
    fn scrub(&self, text: String) -> Result<(String, usize), Refusal> {
        let scrubbed = self.scrubber.json(text)?;
        Ok((scrubbed.text.into_owned(), scrubbed.removed))
    }

    fn outbound_header_edits(&self, holder: Node<'_>) -> Result<Vec<Edit>, Refusal> {
        if self.remove_outbound_headers {
            headers::limit_removals(holder, None)?;
            return Ok(holder.without(headers::OUTBOUND_HEADERS));
        }
        if let Some(name) = &self.caller.token_header {
            headers::limit_removals(holder, Some(name))?;
        }
        Ok(self.caller.token_removals(holder))
    }
}

impl Request {
    fn with_text(self, text: String, forgeries: usize) -> Self {
        Self {
            text,
            forgeries,
            ..self
        }
    }

    /// The gateway names the conversation after `user`, and shows that name to the model. So a `user`
    /// that may identify a person gives way to the account's id, or to nothing.
    pub fn replace_user(&mut self, account: Option<&AccountId>) {
        if let Some(span) = self.user.take() {
            let with = format!("\"{}\"", account.map_or("", AccountId::as_str));
            self.edits.push(Edit { span, with });
        }
    }

    /// The message to forward, with `context` before the user's words: the block, then any segments.
    pub fn finish(mut self, context: &[String]) -> Result<String, Refusal> {
        if let Some(turn) = self.turn.take().filter(|_| !context.is_empty()) {
            self.edits.push(turn.slot.prepend(context)?);
        }
        self.edited()
    }

    /// The message to forward, with one line of `suffix` after the user's words.
    pub fn finish_with_suffix(mut self, suffix: &str) -> Result<String, Refusal> {
        if let Some(turn) = self.turn.take() {
            self.edits.push(turn.slot.append(suffix)?);
        }
        self.edited()
    }

    fn edited(self) -> Result<String, Refusal> {
        if self.edits.is_empty() {
            return Ok(self.text);
        }
        Ok(json::splice(&self.text, self.edits).map_err(ScrubError::from)?)
    }
}

#[cfg(test)]
mod tests;
