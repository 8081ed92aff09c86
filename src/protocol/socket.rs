//! Reads a request that came on a WebSocket.

use std::borrow::Cow;

use super::commands::{self, Reading};
use super::headers::{Headers, OUTBOUND_HEADERS};
use super::methods::{self, Kind, Method, Reader};
use super::refusal::Refusal;
use super::slot::Slot;
use super::{Conversation, Request, RequestRules, Turn, agent_name};
use crate::context::block::Medium;
use crate::json::{self, Node};

/// What a request depends on besides its own text.
#[derive(Debug, Default)]
pub struct Socket {
    /// From the upgrade.
    pub headers: Headers,
    /// From the gateway's answer to `connect`.
    pub protocol: usize,
}

/// How a request will be answered.
#[derive(Debug, Default)]
pub struct Call {
    /// As written, ready to be put in a refusal.
    pub raw_id: String,
    pub expects: Expects,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Expects {
    /// Nothing that the proxy needs to see.
    #[default]
    Nothing,
    Hello {
        asked_for_scopes: bool,
    },
    Answer,
    /// `accepted`, and a second answer when the run is over.
    TwoAnswers,
    /// `started`, and a `chat` event when the run is over.
    AnswerAndEvent,
}

/// Ids longer than this are not kept while their request is out.
const LONGEST_ID: usize = 1024;

pub fn read(
    text: String,
    socket: &Socket,
    rules: &RequestRules,
) -> (Call, Result<Request, Refusal>) {
    let [id, method] = json::skim(&text).pick(["id", "method"]);
    let mut call = Call {
        raw_id: raw_id(id),
        expects: Expects::Nothing,
    };
    let is_verbatim = method
        .and_then(Node::text)
        .is_some_and(|method| rules.verbatim_methods.iter().any(|name| *name == method));
    let request = scrubbed(text, is_verbatim, rules)
        .and_then(|request| classify(request, &mut call, socket, rules));
    (call, request)
}

/// The gateway, too, answers to "invalid" where it finds no id.
fn raw_id(id: Option<Node<'_>>) -> String {
    let usable = id.map(Node::raw).filter(|raw| json::parse(raw).is_some());
    usable.unwrap_or(r#""invalid""#).to_owned()
}

fn scrubbed(text: String, is_verbatim: bool, rules: &RequestRules) -> Result<Request, Refusal> {
    let frame = rules.parse(&text)?;
    if !frame.is_object() {
        return Err(Refusal::Malformed("a request must be a JSON object"));
    }
    if is_verbatim {
        Ok(Request::as_it_came(text))
    } else {
        Request::scrubbed(text, &rules.scrubber)
    }
}

fn classify(
    mut request: Request,
    call: &mut Call,
    socket: &Socket,
    rules: &RequestRules,
) -> Result<Request, Refusal> {
    let [id, name, params] = json::skim(&request.text).pick(["id", "method", "params"]);
    let name = match name {
        Some(name) => name
            .text()
            .ok_or(Refusal::Malformed("`method` must be a string"))?,
        None => Cow::Borrowed(""),
    };
    let method = methods::find(&name);
    let params = params.unwrap_or(json::skim("null"));
    if request.forgeries > 0 {
        call.raw_id = raw_id(id);
    }
    call.expects = match method.map(|method| method.kind) {
        _ if name.is_empty() || id.is_none() || call.raw_id.len() > LONGEST_ID => Expects::Nothing,
        Some(Kind::Turn {
            reader: Reader::Agent,
            ..
        }) => Expects::TwoAnswers,
        Some(Kind::Turn {
            reader: Reader::Chat,
            ..
        }) => Expects::AnswerAndEvent,
        _ if name == "connect" => Expects::Hello {
            asked_for_scopes: params
                .get("scopes")
                .is_some_and(|scopes| scopes.items().next().is_some()),
        },
        Some(Kind::Restart | Kind::Wait) => Expects::Answer,
        _ => Expects::Nothing,
    };
    request.edits = rules.outbound_header_edits(params);
    match method {
        Some(
            method @ Method {
                kind: Kind::Turn { fields, reader },
                ..
            },
        ) => {
            let params = TurnParams::new(params, method, fields, request.forgeries > 0)?;
            let reading = params.reading(*reader, socket, rules)?;
            if reading != Reading::Ordinary && commands::restarts(&params.text) {
                request.restarts = params.session_key.as_deref().and_then(Conversation::new);
            }
            request.turn = params
                .slot(&reading, *reader)
                .map(|slot| params.turn(slot, method, socket, rules))
                .transpose()?;
        }
        Some(Method {
            kind: Kind::Restart,
            session,
            ..
        }) => {
            request.restarts = params
                .get(session)
                .and_then(Node::text)
                .as_deref()
                .and_then(Conversation::new);
        }
        Some(Method {
            kind: Kind::Wait | Kind::NoTurn,
            ..
        })
        | None => {}
    }
    Ok(request)
}

struct TurnParams<'a> {
    params: Node<'a>,
    message: Option<Node<'a>>,
    text: Cow<'a, str>,
    session_key: Option<Cow<'a, str>>,
    outbound_headers: Option<Node<'a>>,
    channel: Option<Node<'a>>,
    agent: Option<Node<'a>>,
    idempotency_key: Option<Node<'a>>,
    has_attachments: bool,
    was_scrubbed: bool,
    /// The client asked the gateway not to look for commands.
    is_literal: bool,
}

impl<'a> TurnParams<'a> {
    fn new(
        params: Node<'a>,
        method: &Method,
        fields: &[&str],
        was_scrubbed: bool,
    ) -> Result<Self, Refusal> {
        if !params.is_object() && params.raw() != "null" {
            return Err(Refusal::Malformed("`params` must be an object"));
        }
        let (mut message, mut text) = (None, Cow::Borrowed(""));
        for field in fields.iter().filter_map(|field| params.get(field)) {
            (message, text) = (
                Some(field),
                field
                    .text()
                    .ok_or(Refusal::Malformed("`message` must be a string"))?,
            );
            if !json::trim(&text).is_empty() {
                break;
            }
        }
        #[rustfmt::skip]
        let [session_key, outbound_headers, channel, agent, idempotency_key, attachments, suppressed, intent] = params.pick([
            method.session, OUTBOUND_HEADERS, "channel", "agentId", "idempotencyKey", "attachments", "suppressCommandInterpretation", "intent",
        ]);
        Ok(Self {
            params,
            message,
            text,
            session_key: session_key.and_then(Node::text),
            outbound_headers,
            channel,
            agent,
            idempotency_key,
            has_attachments: attachments.is_some_and(|list| list.items().next().is_some()),
            was_scrubbed,
            is_literal: suppressed.is_some_and(Node::is_true) || intent.is_some(),
        })
    }

    fn reading(
        &self,
        reader: Reader,
        socket: &Socket,
        rules: &RequestRules,
    ) -> Result<Reading, Refusal> {
        if commands::would_drop_the_block(&self.text, reader, socket.protocol) {
            return Err(Refusal::Malformed(
                "the message holds the gateway's own \"Current message\" marker",
            ));
        }
        if self.is_literal {
            return Ok(Reading::Ordinary);
        }
        let reading = rules.commands.read(&self.text, reader, socket.protocol);
        if matches!(reading, Reading::WithText { one_line: true, .. })
            && rules
                .scrubber
                .holds_tag(&commands::without_brackets(&self.text))
        {
            return Err(Refusal::Malformed(
                "the command's text would form a reserved tag",
            ));
        }
        Ok(reading)
    }

    /// `None` where no text of the user's will reach the model.
    fn slot(&self, reading: &Reading, reader: Reader) -> Option<Slot> {
        let Some(message) = self.message else {
            return self
                .has_attachments
                .then(|| Slot::as_first_child(self.params, r#""message":""#, false));
        };
        // The gateway starts no run for these, and a block would make it start one.
        let is_blank = if reader == Reader::Chat {
            json::trim(&self.text).is_empty()
        } else {
            self.text.is_empty()
        };
        let (offset, one_line) = match *reading {
            Reading::Ordinary if is_blank && !self.has_attachments && !self.was_scrubbed => {
                return None;
            }
            Reading::Ordinary => return Some(Slot::in_string(message, 0)),
            Reading::WithText { text_at, one_line } => (text_at, one_line),
            // An attachment is the user's text too.
            Reading::Bare if self.has_attachments => (self.text.len(), true),
            Reading::Bare | Reading::Stop => return None,
        };
        let mut slot = Slot::in_string(message, offset);
        if !self.text[..offset].ends_with(json::is_space) {
            slot = slot.after_a_space();
        }
        Some(if one_line {
            slot.on_one_line(message, &self.text)
        } else {
            slot
        })
    }

    fn turn(
        &self,
        slot: Slot,
        method: &Method,
        socket: &Socket,
        rules: &RequestRules,
    ) -> Result<Turn, Refusal> {
        let [channel, agent, idempotency_key] =
            [self.channel, self.agent, self.idempotency_key].map(|node| node.and_then(Node::text));
        let headers = rules
            .caller
            .headers(&socket.headers, self.outbound_headers)?;
        let session_key = self.session_key.as_deref();
        Ok(Turn {
            method: method.name,
            caller: rules.caller.read(&headers, session_key, None),
            medium: channel
                .as_deref()
                .and_then(Medium::named)
                .unwrap_or(rules.socket_medium),
            agent: agent_name(agent.as_deref(), session_key),
            conversation: session_key
                .filter(|_| !commands::is_aside(&self.text))
                .and_then(Conversation::new),
            idempotency_key: idempotency_key.map(Cow::into_owned),
            slot,
            headers,
        })
    }
}
