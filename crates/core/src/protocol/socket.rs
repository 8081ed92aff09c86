//! Reads a request that came on a WebSocket.

use std::borrow::Cow;

use super::confine::table::Service;
use super::headers::OUTBOUND_HEADERS;
use super::hello::Socket;
use super::members::Members;
use super::methods::{self, Expects, MessageHolder, MethodKind};
use super::reference::Finder;
use super::refusal::Refusal;
use super::request::{self, Request, RequestRules};
use super::text;
use super::turn::TurnRequest;
use crate::json::{self, Node};
use crate::run::AgentId;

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

/// `nonce` is a random number, for a request that leaves it to the gateway to name a conversation.
pub fn read(
    text: String,
    socket: &Socket,
    rules: &RequestRules,
    nonce: u128,
) -> (Call, Result<Request, Refusal>) {
    let mut call = Call::default();
    let request = scrub(text, &mut call, rules).and_then(|(text, forgeries)| {
        // Scrubbing can change a key or a method's name, so only what it leaves is read.
        let request = RequestFrame::of(&text).classify(&mut call, socket, rules, nonce)?;
        Ok(request.with_text(text, forgeries))
    });
    (call, request)
}

fn scrub(text: String, call: &mut Call, rules: &RequestRules) -> Result<(String, usize), Refusal> {
    let frame = RequestFrame::of(&text);
    call.raw_id = frame.raw_id();
    if !rules.parse(&text)?.is_object() {
        return Err(Refusal::NotAnObject);
    }
    match frame.is_verbatim(rules) {
        true => Ok((text, 0)),
        false => rules.scrub(text),
    }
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
        nonce: u128,
    ) -> Result<Request, Refusal> {
        call.raw_id = self.raw_id();
        let name = self.method_name()?;
        let row = methods::find(&name, self.params);
        let kind = row.map(|(_, kind)| kind);
        if self.id.is_some() && call.raw_id.len() <= MAX_ID_LENGTH {
            call.expects = self.expects(&name, kind);
        }
        let changes_conversation = matches!(kind, Some(MethodKind::Turn(_) | MethodKind::Restart));
        let mut request = match self.read_params(&name, row, socket, rules, nonce) {
            Ok(request) => request,
            Err(refusal) if changes_conversation => return Err(refusal),
            // The backend may send any other request, whether or not the proxy understands it.
            Err(refusal) => Request {
                service: Service::refused(refusal),
                ..Request::default()
            },
        };
        if self.params.get(OUTBOUND_HEADERS).is_some() {
            call.outbound_method = Some(name.chars().take(MAX_ID_LENGTH).collect());
            request.edits = rules.token_removals(self.params)?;
        }
        Ok(request)
    }

    fn read_params(
        &self,
        method: &str,
        row: Option<(&'static str, MethodKind)>,
        socket: &Socket,
        rules: &RequestRules,
        nonce: u128,
    ) -> Result<Request, Refusal> {
        let params = &Members::of(Some(self.params))?;
        let asked_agent = text::name(params.get("targetAgentId").or(params.get("agentId")))?;
        let asked_agent = asked_agent.as_deref().and_then(AgentId::asked_for);
        let agent = asked_agent.clone().or(socket.hello.default_agent.clone());

        // A device's event has its parameters in a payload, which may be JSON in a string.
        let is_event = method == "node.event";
        let string = params.string("payloadJSON").filter(|_| is_event);
        let source = string.and_then(Node::text);
        let payload = match &source {
            Some(source) => Some(rules.parse(source)?),
            None => params.get("payload").filter(|_| is_event),
        };
        let payload = &Members::of(payload)?;

        let finder = Finder {
            method,
            params,
            agent: agent.as_ref(),
        };
        let references = match is_event {
            true => Vec::from_iter(finder.in_node_event(payload, string)?),
            false => finder.in_params(nonce)?,
        };
        let key = request::written_key(&references);
        let outbound = params.get(OUTBOUND_HEADERS);
        let mut request = Request {
            agent: key.as_ref().map_or(agent, |key| key.agent().cloned()),
            asked_agent,
            references,
            service: Service::of(method, params, payload, &rules.user_methods),
            ..Request::from_caller(&socket.headers, outbound, key.as_ref(), None, &rules.caller)?
        };
        match row {
            Some((name, MethodKind::Turn(method))) => {
                let holder = match method.holder {
                    MessageHolder::Params => params,
                    MessageHolder::Member(name) => &Members::of(params.get(name))?,
                    MessageHolder::NodePayload => payload,
                };
                let own_trace = self.traceparent.and_then(Node::text);
                let turn = TurnRequest {
                    name,
                    method,
                    params,
                    holder,
                    nested_in: string,
                    traceparent: own_trace.as_deref().or(request.headers.get("traceparent")),
                    hello: &socket.hello,
                    rules,
                };
                (request.as_typed, request.disarmed) = turn.read()?;
            }
            Some((name, MethodKind::Restart)) => {
                request.as_typed.restarts = true;
                request.as_typed.deletes = name == "sessions.delete";
            }
            Some((_, MethodKind::Wait | MethodKind::NoTurn)) | None => {}
        }
        Ok(request)
    }

    fn expects(&self, name: &str, kind: Option<MethodKind>) -> Expects {
        match kind {
            Some(MethodKind::Turn(method)) => method.expects,
            Some(MethodKind::Restart | MethodKind::Wait) => Expects::Answer,
            None if name == "connect" => {
                let scopes = self.params.get("scopes");
                Expects::Hello {
                    asked_for_scopes: scopes.is_some_and(|list| list.items().next().is_some()),
                }
            }
            Some(MethodKind::NoTurn) | None => Expects::Nothing,
        }
    }
}
