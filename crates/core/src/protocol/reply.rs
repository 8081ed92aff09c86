//! Reads the few gateway frames that the proxy acts on. Streamed events are told by their first bytes.

use std::borrow::Cow;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::hello::Hello;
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

/// What becomes of a gateway's message on its way to a client.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    Pass,
    Edit(Vec<u8>),
    Drop,
}

impl From<Option<Vec<u8>>> for Verdict {
    fn from(edited: Option<Vec<u8>>) -> Self {
        edited.map_or(Self::Pass, Self::Edit)
    }
}

impl Verdict {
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
        self.payload.get("runId")?.text()
    }

    pub fn status(&self) -> Option<Cow<'_, str>> {
        self.payload.get("status")?.text()
    }

    pub fn outcome(&self) -> Outcome {
        Outcome::read(self.ok, self.payload, self.error)
    }

    pub fn hello(&self) -> Hello {
        Hello::read(self.payload)
    }

    pub fn max_payload(&self) -> Option<usize> {
        self.payload.get("policy")?.get("maxPayload")?.number()
    }

    /// Protocol 3 does not say which scopes it granted.
    pub fn grants_no_scopes(&self) -> bool {
        let scopes = self.payload.get("auth").and_then(|auth| auth.get("scopes"));
        scopes.is_some_and(|scopes| scopes.items().next().is_none())
    }

    pub fn error(&self) -> Cow<'_, str> {
        self.error
            .get("message")
            .and_then(Node::text)
            .unwrap_or_default()
    }

    pub fn rejects_outbound_headers(&self) -> bool {
        self.error()
            .contains("unexpected property 'outboundHeaders'")
    }
}
