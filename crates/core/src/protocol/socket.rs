//! Reads a request that came on a WebSocket.

use std::borrow::Cow;

use super::headers::OUTBOUND_HEADERS;
use super::hello::Socket;
use super::methods::{self, Expects, Kind};
use super::refusal::Refusal;
use super::request::{Request, RequestRules};
use super::text;
use super::turn::TurnRequest;
use crate::json::{self, Node};
use crate::run::SessionKey;

/// Ids longer than this are not kept while their request is out.
const MAX_ID_LENGTH: usize = 1024;

/// How a request will be answered.
#[derive(Debug, Default)]
pub struct Call {
    /// As written, ready to be put in a refusal.
    pub raw_id: String,
    pub expects: Expects,
    /// Its method, if it has `outboundHeaders`.
    pub outbound_method: Option<String>,
}

pub fn read(
    text: String,
    socket: &Socket,
    rules: &RequestRules,
) -> (Call, Result<Request, Refusal>) {
    let mut call = Call::default();
    let request = scrub_and_classify(text, &mut call, socket, rules);
    (call, request)
}

fn scrub_and_classify(
    text: String,
    call: &mut Call,
    socket: &Socket,
    rules: &RequestRules,
) -> Result<Request, Refusal> {
    let frame = RequestFrame::of(&text);
    call.raw_id = frame.raw_id();
    if !rules.parse(&text)?.is_object() {
        return Err(Refusal::NotAnObject);
    }
    if frame.is_verbatim(rules) {
        let request = frame.classify(call, socket, rules)?;
        return Ok(request.with_text(text, 0));
    }
    let (text, forgeries) = rules.scrub(text)?;
    // Scrubbing can change a key or a method's name, so all is read again.
    let frame = RequestFrame::of(&text);
    call.raw_id = frame.raw_id();
    let request = frame.classify(call, socket, rules)?;
    Ok(request.with_text(text, forgeries))
}

struct RequestFrame<'a> {
    id: Option<Node<'a>>,
    method: Option<Node<'a>>,
    params: Node<'a>,
    traceparent: Option<Node<'a>>,
}

impl<'a> RequestFrame<'a> {
    fn of(text: &'a str) -> Self {
        let [id, method, params, traceparent] =
            json::skim(text).pick(["id", "method", "params", "traceparent"]);
        Self {
            id,
            method,
            params: params.unwrap_or(json::skim("null")),
            traceparent,
        }
    }

    /// The gateway, too, answers to "invalid" where it finds no id.
    fn raw_id(&self) -> String {
        let raw = self.id.map(Node::raw);
        let usable = raw.filter(|raw| json::parse(raw).is_some());
        usable.unwrap_or(r#""invalid""#).to_owned()
    }

    fn is_verbatim(&self, rules: &RequestRules) -> bool {
        let method = self.method.and_then(Node::text);
        method.is_some_and(|method| rules.verbatim_methods.iter().any(|name| *name == method))
    }

    fn method_name(&self) -> Result<Cow<'a, str>, Refusal> {
        match self.method {
            Some(name) => name.text().ok_or(Refusal::MethodNotText),
            None => Ok(Cow::Borrowed("")),
        }
    }

    fn classify(
        &self,
        call: &mut Call,
        socket: &Socket,
        rules: &RequestRules,
    ) -> Result<Request, Refusal> {
        let name = self.method_name()?;
        let row = methods::find(&name, self.params);
        if self.id.is_some() && call.raw_id.len() <= MAX_ID_LENGTH {
            call.expects = self.expects(&name, row.map(|(_, kind)| kind));
        }
        if self.params.get(OUTBOUND_HEADERS).is_some() {
            call.outbound_method = Some(name.chars().take(MAX_ID_LENGTH).collect());
        }
        let restarted_key = match row {
            Some((name, Kind::Turn(method))) => {
                let turn = TurnRequest {
                    name,
                    method,
                    params: self.params,
                    traceparent: self.traceparent,
                    socket,
                    rules,
                };
                return turn.read();
            }
            Some((_, Kind::Restart { session })) => text::name(self.params.get(session))?,
            Some((_, Kind::Wait | Kind::NoTurn)) | None => None,
        };
        Ok(Request {
            edits: rules.token_removals(self.params)?,
            restarts: restarted_key.as_deref().and_then(SessionKey::parse),
            ..Request::default()
        })
    }

    fn expects(&self, name: &str, kind: Option<Kind>) -> Expects {
        match kind {
            Some(Kind::Turn(method)) => method.expects,
            Some(Kind::Restart { .. } | Kind::Wait) => Expects::Answer,
            None if name == "connect" => {
                let scopes = self.params.get("scopes");
                Expects::Hello {
                    asked_for_scopes: scopes.is_some_and(|list| list.items().next().is_some()),
                }
            }
            Some(Kind::NoTurn) | None => Expects::Nothing,
        }
    }
}
