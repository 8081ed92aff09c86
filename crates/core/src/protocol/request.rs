//! A client's message once it has been read, and how it is rewritten for the gateway.

use super::caller::CallerRules;
use super::commands::Commands;
use super::confine::openai::Naming;
use super::confine::table::Service;
use super::disarm::Joiners;
use super::headers::{
    self, BILLING_HEADER, CHANNEL_HEADER, Headers, IDEMPOTENCY_HEADER, REPLY_HEADER,
};
use super::reference::{ChosenBy, Reference, Referent};
use super::refusal::Refusal;
use super::slot::Slot;
use crate::block::Medium;
use crate::json::{self, Edit, Node};
use crate::run::caller::Caller;
use crate::run::owner::Owner;
use crate::run::{AgentId, Origin, SessionKey};
use crate::scrub::{ScrubError, Scrubber};

/// The settings that reading a request depends on.
#[derive(Debug)]
pub struct RequestRules {
    pub caller: CallerRules,
    pub commands: Commands,
    pub scrubber: Scrubber,
    /// Methods whose strings are whole files, and are not scrubbed.
    pub verbatim_methods: Vec<String>,
    /// More for a user's client. One that starts with a slash is a chat command or a path.
    pub user_methods: Vec<String>,
    /// No hook of the plugin's could count a message that `queueMode` steers, so it waits for a run of its own.
    pub counts_turns: bool,
    pub nesting: usize,
    pub socket_medium: Medium,
    pub http_medium: Medium,
}

/// A client's message, scrubbed, and all that the pipeline needs to know of it.
#[derive(Debug, Default)]
pub struct Request {
    pub text: String,
    /// Still to be applied to `text`.
    pub(super) edits: Vec<Edit>,
    pub forgeries: usize,
    pub headers: Headers,
    /// Whom it names, apart from its session key, which a user's client chooses freely.
    pub caller: Caller,
    pub caller_with_key: Caller,
    /// Whom a fork would bill for it, where nothing else has held that against the caller's token.
    pub billed: Vec<String>,
    /// The agent in its own parameter or header.
    pub asked_agent: Option<AgentId>,
    /// The agent that it is for. `None` is the gateway's default, which only a socket has been told.
    pub agent: Option<AgentId>,
    pub references: Vec<Reference>,
    pub service: Service,
    /// Only an OpenAI request has one.
    pub naming: Option<Naming>,
    pub(super) as_typed: Effect,
    /// What it does with only the allowed commands left in it, if that is something else.
    pub(super) disarmed: Option<Box<Effect>>,
    /// Chooses between those two.
    pub is_disarmed: bool,
}

/// What a request does to its conversation.
#[derive(Debug, Default)]
pub struct Effect {
    pub turn: Option<Turn>,
    /// It resets or compacts the conversation.
    pub restarts: bool,
    pub deletes: bool,
    /// It asks to join a run that is under way.
    pub steers: bool,
    /// Where the label starts, in a command that sets one.
    pub label_at: Option<usize>,
    pub(super) edit: Option<Edit>,
    pub(super) joiners: Joiners,
}

/// A user's turn.
#[derive(Debug)]
pub struct Turn {
    pub method: &'static str,
    pub(super) slot: Slot,
    pub medium: Medium,
    /// The gateway answers it outside any run, so the plugin is not asked.
    pub is_side_question: bool,
    /// It stays out of its conversation, so later turns will not see it.
    pub is_aside: bool,
    pub idempotency_key: Option<String>,
    pub traceparent: Option<String>,
    pub client_tools: Vec<String>,
    /// For the task that the gateway makes of its run.
    pub title: Option<String>,
}

impl Turn {
    /// Whether the newer gateway refuses a retry of it whose text differs.
    pub fn is_chat_message(&self) -> bool {
        ["chat.send", "sessions.send", "sessions.steer"].contains(&self.method)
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
    /// Reads whom a request names. `key` is its session key, and `user` that member of an OpenAI request.
    pub(super) fn from_caller(
        http: &Headers,
        outbound: Option<Node<'_>>,
        key: Option<&SessionKey>,
        user: Option<&str>,
        rules: &CallerRules,
    ) -> Result<Self, Refusal> {
        let headers = rules.headers(http, outbound)?;
        let mut billed = Vec::new();
        if rules.token_header.is_some() && !rules.headers.iter().any(|name| name == BILLING_HEADER)
        {
            let headers = Headers::default().with_outbound(outbound, &[BILLING_HEADER])?;
            billed.extend(headers.all(BILLING_HEADER).map(str::to_owned));
        }
        Ok(Self {
            caller: rules.read(&headers, None, user),
            caller_with_key: rules.read(&headers, key, user),
            headers,
            billed,
            ..Self::default()
        })
    }

    pub(super) fn with_text(self, text: String, forgeries: usize) -> Self {
        Self {
            text,
            forgeries,
            ..self
        }
    }

    pub fn effect(&self) -> &Effect {
        let disarmed = self.disarmed.as_deref().filter(|_| self.is_disarmed);
        disarmed.unwrap_or(&self.as_typed)
    }

    pub fn turn(&self) -> Option<&Turn> {
        self.effect().turn.as_ref()
    }

    /// Whether it is one as it was typed, or once disarmed.
    pub fn may_be_turn(&self) -> bool {
        let mut effects = self.disarmed.as_deref().into_iter().chain([&self.as_typed]);
        effects.any(|effect| effect.turn.is_some())
    }

    /// The conversation that the request is about.
    pub fn subject(&self) -> Option<&Reference> {
        last(&self.references, Referent::Subject)
    }

    /// The same, where the client chose it.
    pub fn written_key(&self) -> Option<SessionKey> {
        written_key(&self.references)
    }

    /// The id of the run that it starts.
    pub fn run_id(&self) -> Option<&str> {
        last(&self.references, Referent::NewRun).map(|run| run.text.as_str())
    }

    /// Where its `turn` takes place, in the conversation that the client wrote.
    pub fn origin(&self, turn: &Turn, agent: AgentId, rules: &CallerRules) -> Origin {
        let header = |name| self.headers.get(name).map(str::to_owned);
        Origin {
            conversation: self.written_key().filter(|_| !turn.is_aside),
            channel: header(CHANNEL_HEADER),
            reply_to: header(REPLY_HEADER),
            values: rules.values(&self.headers),
            forwarded: rules.forwarded(&self.headers),
            client_tools: turn.client_tools.clone(),
            ..Origin::new(turn.medium, agent)
        }
    }

    /// Adds edits of `text`.
    pub fn edit(&mut self, edits: impl IntoIterator<Item = Edit>) {
        self.edits.extend(edits);
    }

    /// Has the gateway read `text` for one of the request's references.
    pub fn rewrite(&mut self, reference: &Reference, text: &str, owner: &Owner) {
        match (&reference.slot, &mut self.naming) {
            (Some(slot), _) => self.edits.push(slot.set(text)),
            (None, Some(naming)) if reference.names == Referent::Subject => {
                naming.rename(text, owner)
            }
            (None, Some(naming)) => naming.set_header(IDEMPOTENCY_HEADER, text),
            (None, None) => {}
        }
    }

    /// The message to forward, with `context` before the user's words.
    pub fn finish(mut self, context: &str) -> Result<String, Refusal> {
        let mut effect = self.take_effect();
        let turn = effect.turn.take().filter(|_| !context.is_empty());
        let block = turn.map(|turn| turn.slot.prepend(context)).transpose()?;
        self.edited(effect, block)
    }

    /// The message to forward, with one line of `suffix` after the user's words.
    pub fn finish_with_suffix(mut self, suffix: &str) -> Result<String, Refusal> {
        let mut effect = self.take_effect();
        if let Some(turn) = effect.turn.take() {
            self.edits.push(turn.slot.append(suffix)?);
        }
        self.edited(effect, None)
    }

    fn take_effect(&mut self) -> Effect {
        match self.disarmed.take().filter(|_| self.is_disarmed) {
            Some(disarmed) => *disarmed,
            None => std::mem::take(&mut self.as_typed),
        }
    }

    fn edited(mut self, effect: Effect, block: Option<Edit>) -> Result<String, Refusal> {
        let replaced = block.as_ref().map(|block| block.span.clone());
        let joiners = effect.joiners.edits(block.is_some())?;
        let replaced = replaced.unwrap_or_default();
        // Of insertions at one place, the first in this list stands first.
        self.edits.extend(block.into_iter().chain(effect.edit));
        self.edits
            .extend(joiners.filter(|joiner| !replaced.contains(&joiner.span.start)));
        self.edits
            .extend(self.naming.into_iter().flat_map(Naming::into_edits));
        if self.edits.is_empty() {
            return Ok(self.text);
        }
        Ok(json::splice(&self.text, self.edits).map_err(ScrubError::from)?)
    }
}

fn last(references: &[Reference], names: Referent) -> Option<&Reference> {
    references.iter().rfind(|found| found.names == names)
}

pub(super) fn written_key(references: &[Reference]) -> Option<SessionKey> {
    let subject = last(references, Referent::Subject)?;
    subject
        .key()
        .filter(|_| subject.chosen_by == ChosenBy::Client)
}
