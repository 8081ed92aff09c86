//! Reads the few gateway frames that the proxy acts on. Streamed events are told by their first bytes.

use std::borrow::Cow;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::hello::{self, Hello};
use super::outcome::Outcome;
use crate::hide;
use crate::json::{self, Node};
use crate::run::SessionKey;

pub enum Reply<'a> {
    Answer(Answer<'a>),
    RunEnded { run: Cow<'a, str>, outcome: Outcome },
    Compacted(SessionKey),
}

pub struct Answer<'a> {
    pub id: Node<'a>,
    pub ok: bool,
    payload: Node<'a>,
    error: Node<'a>,
}

/// The error with which the gateway answered a question.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct GatewayError {
    pub message: String,
    /// As the gateway wrote it, to be passed on.
    pub json: String,
}

impl GatewayError {
    /// One that the proxy gives in the gateway's place.
    pub fn new(code: &str, message: &str) -> Self {
        Self {
            message: message.to_owned(),
            json: serde_json::json!({"code": code, "message": message}).to_string(),
        }
    }

    /// From a frame or an HTTP body that has an `error`.
    pub fn of(answer: Node<'_>) -> Self {
        let error = answer.get("error").unwrap_or(json::skim("{}"));
        let message = error.text_of("message");
        Self {
            message: message.unwrap_or("it gave no reason".into()).into_owned(),
            json: error.raw().to_owned(),
        }
    }

    pub fn is_retryable(&self) -> bool {
        let code = json::skim(&self.json).get("code");
        code.is_some_and(|code| code.is("UNAVAILABLE"))
    }
}

/// The payload of the answer to a question of the proxy's own.
pub fn payload(frame: &str) -> Result<String, GatewayError> {
    let frame = json::skim(frame);
    match frame.pick(["ok", "payload"]) {
        [Some(ok), payload] if ok.is_true() => Ok(payload.map_or("null", Node::raw).to_owned()),
        _ => Err(GatewayError::of(frame)),
    }
}

/// What becomes of a gateway's message on its way to a client.
#[derive(Debug, PartialEq)]
pub enum Passage {
    Pass,
    Edit(Vec<u8>),
    Drop,
}

impl From<Option<Vec<u8>>> for Passage {
    fn from(edited: Option<Vec<u8>>) -> Self {
        edited.map_or(Self::Pass, Self::Edit)
    }
}

impl Passage {
    /// Gives what is left of `payload` to a further `step`.
    pub fn then(self, payload: &[u8], step: impl FnOnce(&[u8]) -> Self) -> Self {
        match self {
            Self::Pass => step(payload),
            Self::Edit(edited) => match step(&edited) {
                Self::Pass => Self::Edit(edited),
                further => further,
            },
            Self::Drop => Self::Drop,
        }
    }

    /// What is left of `payload`.
    pub fn apply(self, payload: Cow<'_, [u8]>) -> Option<Cow<'_, [u8]>> {
        match self {
            Self::Pass => Some(payload),
            Self::Edit(edited) => Some(edited.into()),
            Self::Drop => None,
        }
    }
}

/// Which events are worth reading. Answers always are.
#[derive(Default)]
pub struct Interest {
    pub run_endings: bool,
    pub compactions: bool,
}

static DELTA: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(r#""state":"delta""#));

/// Whether this is a piece of the agent's reply, on its way as it is written.
fn is_streamed(payload: &[u8]) -> bool {
    static ASSISTANT: LazyLock<Finder<'_>> =
        LazyLock::new(|| Finder::new(r#""stream":"assistant""#));
    let head = &payload[..payload.len().min(512)];
    (head.starts_with(br#"{"type":"event","event":"chat","#) && DELTA.find(head).is_some())
        || (head.starts_with(br#"{"type":"event","event":"agent","#)
            && ASSISTANT.find(head).is_some())
}

/// What a client may see of a gateway's message, if that is not the message itself.
pub fn for_client(payload: &[u8], hide: bool) -> Option<Vec<u8>> {
    hide::for_client(payload, hide && !is_streamed(payload))
}

pub fn read<'a>(payload: &'a [u8], interest: &Interest) -> Option<Reply<'a>> {
    if let Some(event) = payload.strip_prefix(br#"{"type":"event","event":"#) {
        static COMPACTION: LazyLock<Finder<'_>> =
            LazyLock::new(|| Finder::new(r#""stream":"compaction""#));
        let is_wanted = (interest.run_endings
            && event.starts_with(br#""chat""#)
            && DELTA.find(event).is_none())
            || (interest.compactions
                && event.starts_with(br#""agent""#)
                && COMPACTION.find(event).is_some());
        if !is_wanted {
            return None;
        }
    }
    let frame = json::skim(simdutf8::basic::from_utf8(payload).ok()?);
    let [kind, id, ok, event, payload, error] =
        frame.pick(["type", "id", "ok", "event", "payload", "error"]);
    let [payload, error] = [payload, error].map(|node| node.unwrap_or(json::skim("null")));
    if kind?.is("res") {
        return Some(Reply::Answer(Answer {
            id: id?,
            ok: ok?.is_true(),
            payload,
            error,
        }));
    }
    let [run, state, stream, session_key] =
        payload.pick(["runId", "state", "stream", "sessionKey"]);
    if event?.is("chat") {
        state?
            .text()
            .filter(|state| ["final", "aborted", "error"].contains(&&**state))?;
        return Some(Reply::RunEnded {
            run: run?.text()?,
            outcome: Outcome::read(true, payload, error),
        });
    }
    stream.filter(|stream| stream.is("compaction"))?;
    SessionKey::parse(&session_key?.text()?).map(Reply::Compacted)
}

impl Answer<'_> {
    pub fn run(&self) -> Option<Cow<'_, str>> {
        self.payload.text_of("runId")
    }

    pub fn status(&self) -> Option<Cow<'_, str>> {
        self.payload.text_of("status")
    }

    pub fn outcome(&self) -> Outcome {
        Outcome::read(self.ok, self.payload, self.error)
    }

    pub fn hello(&self) -> Hello {
        Hello::read(self.payload)
    }

    pub fn grants_no_scopes(&self) -> bool {
        hello::grants_no_scopes(self.payload)
    }

    pub fn rejects_outbound_headers(&self) -> bool {
        let message = self.error.text_of("message");
        message.is_some_and(|message| message.contains("unexpected property 'outboundHeaders'"))
    }
}
