//! A client's message once it has been read, and how it is rewritten for the gateway.

use super::caller::CallerRules;
use super::commands::Commands;
use super::headers::{self, CHANNEL_HEADER, Headers, REPLY_HEADER};
use super::refusal::Refusal;
use super::slot::Slot;
use crate::block::Medium;
use crate::json::{self, Edit, Node};
use crate::run::caller::Caller;
use crate::run::{AgentId, Claims, Origin, SessionKey};
use crate::scrub::{ScrubError, Scrubber};

/// The settings that reading a request depends on.
#[derive(Debug)]
pub struct RequestRules {
    pub caller: CallerRules,
    pub commands: Commands,
    pub scrubber: Scrubber,
    /// Methods whose strings are whole files, and are not scrubbed.
    pub verbatim_methods: Vec<String>,
    pub nesting: usize,
    pub socket_medium: Medium,
    pub http_medium: Medium,
}

/// A client's message, scrubbed.
#[derive(Debug, Default)]
pub struct Request {
    pub text: String,
    /// Still to be applied to `text`.
    pub(super) edits: Vec<Edit>,
    pub forgeries: usize,
    pub turn: Option<Turn>,
    /// The conversation that this request resets or compacts.
    pub restarts: Option<SessionKey>,
}

/// A user's turn: what the pipeline needs to know about the run it starts.
#[derive(Debug)]
pub struct Turn {
    pub method: &'static str,
    pub(super) slot: Slot,
    pub caller: Caller,
    pub medium: Medium,
    /// `None` leaves it to the gateway's default, which only a socket has been told.
    pub agent: Option<AgentId>,
    pub conversation: Option<SessionKey>,
    /// The gateway answers it outside any run, so the plugin is not asked.
    pub is_side_question: bool,
    /// It stays out of its conversation, so it has none here.
    pub is_aside: bool,
    pub idempotency_key: Option<String>,
    pub traceparent: Option<String>,
    pub headers: Headers,
    pub client_tools: Vec<String>,
}

impl Turn {
    /// Whether the newer gateway refuses a retry of it whose text differs.
    pub fn is_chat_message(&self) -> bool {
        ["chat.send", "sessions.send", "sessions.steer"].contains(&self.method)
    }

    /// `agent` runs the turn if it names none.
    pub fn claims(&self, agent: AgentId, rules: &CallerRules) -> Claims {
        let header = |name| self.headers.get(name).map(str::to_owned);
        let origin = Origin {
            conversation: self.conversation.clone(),
            channel: header(CHANNEL_HEADER),
            reply_to: header(REPLY_HEADER),
            values: rules.values(&self.headers),
            forwarded: rules.forwarded(&self.headers),
            client_tools: self.client_tools.clone(),
            ..Origin::new(self.medium, self.agent.clone().unwrap_or(agent))
        };
        let caller = self.caller.clone();
        Claims { caller, origin }
    }
}

impl RequestRules {
    pub(super) fn parse<'a>(&self, text: &'a str) -> Result<Node<'a>, Refusal> {
        let document = json::parse(text).ok_or(Refusal::NotJson)?;
        if document.nests_deeper_than(self.nesting) {
            return Err(Refusal::TooDeep {
                limit: self.nesting,
            });
        }
        Ok(document)
    }

    /// The text without its forgeries, and how many there were.
    pub(super) fn scrub(&self, text: String) -> Result<(String, usize), Refusal> {
        let scrubbed = self.scrubber.json(text)?;
        Ok((scrubbed.text.into_owned(), scrubbed.removed))
    }

    pub(super) fn token_removals(&self, holder: Node<'_>) -> Result<Vec<Edit>, Refusal> {
        if let Some(name) = &self.caller.token_header {
            headers::limit_removals(holder, Some(name))?;
        }
        Ok(self.caller.token_removals(holder))
    }
}

impl Request {
    pub(super) fn with_text(self, text: String, forgeries: usize) -> Self {
        Self {
            text,
            forgeries,
            ..self
        }
    }

    /// Adds edits of `text`.
    pub fn edit(&mut self, edits: impl IntoIterator<Item = Edit>) {
        self.edits.extend(edits);
    }

    pub fn is_aside(&self) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.is_aside)
    }

    /// The message to forward, with `context` before the user's words.
    pub fn finish(mut self, context: &str) -> Result<String, Refusal> {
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
