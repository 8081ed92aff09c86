//! The keys, ids and labels in a request, each of which could lead to another user's things.

use std::ops::Range;

use super::members::{MAX_MEMBERS, Members};
use super::refusal::Refusal;
use super::text;
use crate::json::{self, Edit, Node};
use crate::run::owner::sha256_hex;
use crate::run::{AgentId, SessionKey};

/// A device's events that go to the agent's main conversation unless they name another.
const NODE_EVENTS_FOR_MAIN: [&str; 3] =
    ["agent.request", "voice.transcript", "notifications.changed"];

/// What a parameter names, in whichever method it stands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Referent {
    /// The conversation that the request is about.
    Subject,
    Conversation,
    /// A run that the request starts.
    NewRun,
    Run,
    Task,
    Label,
}

impl Referent {
    fn of(method: &str, parameter: &str) -> Option<Self> {
        let is_about_sessions = method.starts_with("sessions.");
        match parameter {
            "sessionKey" => Some(Self::Subject),
            "key" if is_about_sessions => Some(Self::Subject),
            "sessionKeys" | "parentSessionKey" | "spawnedBy" => Some(Self::Conversation),
            "keys" if is_about_sessions => Some(Self::Conversation),
            "idempotencyKey" => Some(Self::NewRun),
            "runId" | "inputRunIds" => Some(Self::Run),
            "taskId" => Some(Self::Task),
            "label" if is_about_sessions || method == "agent" => Some(Self::Label),
            _ => None,
        }
    }

    pub fn is_conversation(self) -> bool {
        matches!(self, Self::Subject | Self::Conversation)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ChosenBy {
    Client,
    /// The client left it out, so it is the agent's `main`.
    Default,
    /// The client left it to the gateway to make one up, and the proxy did.
    Proxy,
}

#[derive(Clone, Debug)]
pub struct Reference {
    pub names: Referent,
    /// As the client wrote it, or what its absence means.
    pub text: String,
    /// The agent of a key that names none.
    pub agent: Option<AgentId>,
    pub chosen_by: ChosenBy,
    /// `None` if it does not stand in the request's JSON.
    pub(super) slot: Option<ValueSlot>,
}

impl Reference {
    pub fn new(names: Referent, text: String) -> Self {
        Self {
            names,
            text,
            agent: None,
            chosen_by: ChosenBy::Client,
            slot: None,
        }
    }

    pub fn key(&self) -> Option<SessionKey> {
        self.key_as(&self.text)
    }

    /// The conversation that it would name with another `text`.
    pub fn key_as(&self, text: &str) -> Option<SessionKey> {
        let key = SessionKey::parse(text).filter(|_| self.names.is_conversation());
        key.map(|key| key.or_agent(self.agent.clone()))
    }
}

/// Finds the references in a socket's request.
pub(super) struct Finder<'a> {
    pub method: &'a str,
    pub params: &'a Members<'a>,
    pub agent: Option<&'a AgentId>,
}

impl Finder<'_> {
    /// `nonce` names a new conversation, where the request needs one and has no idempotency key.
    pub fn in_params(&self, nonce: u128) -> Result<Vec<Reference>, Refusal> {
        let link = self.params.get("reference");
        let link = Members::of(link.filter(|_| self.method == "sessions.resolve"))?;
        let mut found = Vec::new();
        for (name, value) in self.params.iter().chain(link.iter()) {
            let Some(names) = Referent::of(self.method, name) else {
                continue;
            };
            for string in value.items().chain([value]) {
                found.extend(self.written(names, string, ValueSlot::of(string))?);
                if found.len() > MAX_MEMBERS {
                    return Err(Refusal::TooManyKeys);
                }
            }
        }
        let has_subject = found.iter().any(|found| found.names == Referent::Subject);
        if !has_subject && self.params.object.is_object() {
            found.extend(self.implied_subject(&found, nonce));
        }
        Ok(found)
    }

    /// `string` is the one that holds the `payload`, if it came as JSON in a string.
    pub fn in_node_event(
        &self,
        payload: &Members<'_>,
        string: Option<Node<'_>>,
    ) -> Result<Option<Reference>, Refusal> {
        if !payload.object.is_object() {
            return Ok(None);
        }
        let slot = ValueSlot::member(payload, "sessionKey").nested_in(string);
        let key = payload.get("sessionKey").unwrap_or(json::skim("null"));
        let written = self.written(Referent::Subject, key, slot.clone())?;
        let event = self.params.get("event").and_then(Node::text);
        let is_for_main = event.is_some_and(|event| NODE_EVENTS_FOR_MAIN.contains(&&*event));
        Ok(written.or_else(|| is_for_main.then(|| self.main(slot))))
    }

    /// `None` for a value that names nothing to the gateway.
    fn written(
        &self,
        names: Referent,
        value: Node<'_>,
        slot: ValueSlot,
    ) -> Result<Option<Reference>, Refusal> {
        let Some(text) = text::name(Some(value))? else {
            return Ok(None);
        };
        let is_blank = json::trim(&text).is_empty();
        let reference = Reference {
            names,
            ..self.main(slot)
        };
        Ok(match names {
            Referent::Subject | Referent::Conversation if is_blank => Some(reference),
            Referent::Label if is_blank => None,
            _ if text.is_empty() => None,
            _ => Some(Reference {
                text: text.into_owned(),
                chosen_by: ChosenBy::Client,
                ..reference
            }),
        })
    }

    /// The conversation that the gateway would choose for a request that names none.
    fn implied_subject(&self, others: &[Reference], nonce: u128) -> Option<Reference> {
        let params = self.params;
        let is_routed = params.get("sessionId").or(params.get("to")).is_some();
        match self.method {
            "agent" if !is_routed => Some(self.main(ValueSlot::member(params, "sessionKey"))),
            "sessions.create" => {
                // A retry must name the same one.
                let run = others.iter().find(|other| other.names == Referent::NewRun);
                let digest =
                    run.and_then(|run| u128::from_str_radix(&sha256_hex(&run.text), 16).ok());
                let bytes = digest.unwrap_or(nonce).to_be_bytes();
                let id = uuid::Builder::from_random_bytes(bytes).into_uuid();
                Some(Reference {
                    text: SessionKey::spell(self.agent, &format!("dashboard:{id}")),
                    chosen_by: ChosenBy::Proxy,
                    ..self.main(ValueSlot::member(params, "key"))
                })
            }
            _ => None,
        }
    }

    fn main(&self, slot: ValueSlot) -> Reference {
        Reference {
            names: Referent::Subject,
            text: SessionKey::spell(self.agent, "main"),
            agent: self.agent.cloned(),
            chosen_by: ChosenBy::Default,
            slot: Some(slot),
        }
    }
}

/// Where a string stands in a request, or is to be put.
#[derive(Clone, Debug, Default)]
pub(super) struct ValueSlot {
    span: Range<usize>,
    before: String,
    after: &'static str,
    /// It is in JSON that is itself a string.
    is_nested: bool,
}

impl ValueSlot {
    fn of(value: Node<'_>) -> Self {
        Self {
            span: value.span(),
            ..Self::default()
        }
    }

    /// The member `name`, which may not be there yet.
    pub fn member(members: &Members<'_>, name: &str) -> Self {
        let start = members.object.span().start + 1;
        let inserted = || Self {
            span: start..start,
            before: format!("\"{name}\":"),
            after: members.iter().next().map_or("", |_| ","),
            is_nested: false,
        };
        members.get(name).map_or_else(inserted, Self::of)
    }

    fn nested_in(mut self, string: Option<Node<'_>>) -> Self {
        if let Some(mut locate) = string.map(Node::locator) {
            self.span = locate(self.span.start)..locate(self.span.end);
            self.is_nested = true;
        }
        self
    }

    pub fn set(&self, text: &str) -> Edit {
        let mut with = format!("{}\"{}\"{}", self.before, json::escape(text), self.after);
        if self.is_nested {
            with = json::escape(&with);
        }
        let span = self.span.clone();
        Edit { span, with }
    }
}
