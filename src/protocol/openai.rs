//! Reads a request body that came over HTTP, where the gateway speaks two of OpenAI's formats.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use url::Url;

use super::headers::{Headers, OUTBOUND_HEADERS};
use super::refusal::Refusal;
use super::slot::Slot;
use super::{Conversation, Request, RequestRules, Turn, agent_name};
use crate::context::block::Medium;
use crate::json::{self, Node};

#[derive(Debug, PartialEq)]
pub struct Endpoint {
    pub path: &'static str,
    /// The member that holds the conversation.
    list: &'static str,
    /// The types of content part that the gateway reads text from. The first is used for a new part.
    text_parts: [&'static str; 2],
    /// How a user's message starts, up to its text.
    new_message: &'static str,
}

const ENDPOINTS: [Endpoint; 2] = [
    Endpoint {
        path: "/v1/chat/completions",
        list: "messages",
        text_parts: ["text", "input_text"],
        new_message: r#"{"role":"user","content":""#,
    },
    Endpoint {
        path: "/v1/responses",
        list: "input",
        text_parts: ["input_text", "output_text"],
        new_message: r#"{"type":"message","role":"user","content":""#,
    },
];

/// A request target's path as the gateway resolves it: the WHATWG way, with `\` and `%2e%2e`.
pub fn resolve_path(target: &str) -> Option<String> {
    Some(
        Url::parse("http://gateway")
            .ok()?
            .join(target)
            .ok()?
            .path()
            .to_owned(),
    )
}

impl Endpoint {
    /// Deliberately looser than any one gateway, so that no spelling of the path goes unread.
    pub fn at(resolved_path: &str) -> Option<&'static Self> {
        let decoded = percent_decode_str(resolved_path)
            .decode_utf8_lossy()
            .to_ascii_lowercase();
        let steps = decoded.split('/').filter(|step| !step.is_empty());
        let path: String = steps.flat_map(|step| ["/", step]).collect();
        ENDPOINTS
            .iter()
            .find(|endpoint| path.ends_with(endpoint.path))
    }

    fn slot(&self, body: Node<'_>) -> Result<Option<Slot>, Refusal> {
        let Some(list) = body
            .get(self.list)
            .filter(|list| !["null", r#""""#].contains(&list.raw()))
        else {
            return Ok(None);
        };
        if list.raw().starts_with('"') && self.list == "input" {
            return Ok(Some(Slot::in_string(list, 0)));
        }
        let has = |item: &Node<'_>, member: &str, values: &[&str]| {
            item.get(member)
                .and_then(Node::text)
                .is_some_and(|value| values.contains(&json::trim(&value)))
        };
        if let Some(message) = list
            .items()
            .filter(|item| has(item, "role", &["user"]))
            .last()
        {
            return self.slot_in(message).map(Some);
        }
        // A tool's result continues a turn whose user message the gateway has stored.
        if list.items().any(|item| {
            has(&item, "role", &["tool", "function"])
                || has(&item, "type", &["function_call_output"])
        }) {
            return Ok(Some(Slot::as_first_child(list, self.new_message, true)));
        }
        if list.is_array() && list.items().next().is_none() {
            return Ok(None);
        }
        Err(Refusal::Malformed("the request has no user message"))
    }

    fn slot_in(&self, message: Node<'_>) -> Result<Slot, Refusal> {
        let is_string = |node: &Node<'_>| node.raw().starts_with('"');
        match message.get("content") {
            Some(content) if is_string(&content) => Ok(Slot::in_string(content, 0)),
            Some(parts) if parts.is_array() => {
                // Only the very first part is sure to come first in what the gateway joins.
                let [kind, text] = parts
                    .items()
                    .next()
                    .map_or([None; 2], |part| part.pick(["type", "text"]));
                let is_read = kind
                    .is_some_and(|kind| kind.is(self.text_parts[0]) || kind.is(self.text_parts[1]));
                Ok(match text.filter(|text| is_read && is_string(text)) {
                    Some(text) => Slot::in_string(text, 0),
                    None => Slot::as_first_child(
                        parts,
                        &format!(r#"{{"type":"{}","text":""#, self.text_parts[0]),
                        true,
                    ),
                })
            }
            _ => Err(Refusal::Malformed(
                "a user message's `content` must be a string or a list of parts",
            )),
        }
    }
}

/// `endpoint` is `None` for any other JSON body, which is only scrubbed.
pub fn read(
    text: String,
    endpoint: Option<&'static Endpoint>,
    headers: &Headers,
    rules: &RequestRules,
) -> Result<Request, Refusal> {
    // The gateway trims a body first, and so takes one that starts with a byte-order mark.
    let text = if json::trim(&text).len() == text.trim_ascii().len() {
        text
    } else {
        json::trim(&text).to_owned()
    };
    rules.parse(&text)?;
    let mut request = Request::scrubbed(text, &rules.scrubber)?;
    let body = json::skim(&request.text);
    request.edits = rules.outbound_header_edits(body);
    let Some(endpoint) = endpoint else {
        return Ok(request);
    };
    if let Some(slot) = endpoint.slot(body)? {
        let [outbound, channel, model, user] =
            body.pick([OUTBOUND_HEADERS, "channel", "model", "user"]);
        let session_key = headers.get("x-openclaw-session-key");
        let channel = channel
            .and_then(Node::text)
            .or(headers.get("x-openclaw-message-channel").map(Cow::from));
        let model = model.and_then(Node::text).unwrap_or_default();
        let in_model = ["openclaw/", "openclaw:", "agent:"]
            .iter()
            .find_map(|prefix| model.strip_prefix(prefix));
        let agent = headers
            .get("x-openclaw-agent-id")
            .or(in_model.filter(|agent| *agent != "default"));
        let all_headers = rules.caller.headers(headers, outbound)?;
        request.turn = Some(Turn {
            method: endpoint.path,
            slot,
            caller: rules.caller.read(&all_headers, session_key, user),
            medium: channel
                .as_deref()
                .and_then(Medium::named)
                .unwrap_or(rules.http_medium),
            agent: agent_name(agent, session_key),
            conversation: session_key.and_then(Conversation::new),
            idempotency_key: headers.get("idempotency-key").map(str::to_owned),
            headers: all_headers,
        });
    }
    Ok(request)
}
