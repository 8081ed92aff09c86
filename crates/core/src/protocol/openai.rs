//! Reads a request body that came over HTTP, where the gateway speaks two of OpenAI's formats.

use percent_encoding::percent_decode_str;
use regex::regex;
use url::Url;

use super::confine::openai::Naming;
use super::headers::{AGENT_HEADER, Headers, IDEMPOTENCY_HEADER, OUTBOUND_HEADERS};
use super::members::Members;
use super::reference::{Reference, Referent};
use super::refusal::Refusal;
use super::request::{Request, RequestRules, Turn};
use super::slot::Slot;
use super::text;
use crate::block::Medium;
use crate::json::{self, Node};
use crate::run::AgentId;

const TEXT_PARTS: [&str; 3] = ["text", "input_text", "output_text"];
/// OpenAI's own limit.
const MAX_CLIENT_TOOLS: usize = 128;

#[derive(Debug, PartialEq)]
pub struct Endpoint {
    pub path: &'static str,
    /// The member that holds the conversation.
    pub(super) list: &'static str,
    /// The types of content part that the gateway reads text from. The first is used for a new part.
    text_parts: [&'static str; 2],
    /// How a user's message starts, up to its text.
    new_message: &'static str,
    /// What the gateway puts before a request's `user`, to make a key of it.
    user_prefix: &'static str,
}

const ENDPOINTS: [Endpoint; 2] = [
    Endpoint {
        path: "/v1/chat/completions",
        list: "messages",
        text_parts: ["text", "input_text"],
        new_message: r#"{"role":"user","content":""#,
        user_prefix: "openai-user:",
    },
    Endpoint {
        path: "/v1/responses",
        list: "input",
        text_parts: ["input_text", "output_text"],
        new_message: r#"{"type":"message","role":"user","content":""#,
        user_prefix: "openresponses-user:",
    },
];

/// A request target's path as the gateway resolves it: the WHATWG way, with `\` and `%2e%2e`.
pub fn resolve_path(target: &str) -> Option<String> {
    let url = Url::parse("http://gateway").ok()?.join(target).ok()?;
    Some(url.path().to_owned())
}

impl Endpoint {
    /// Deliberately looser than any one gateway, so that no spelling of the path goes unread.
    pub fn at(resolved_path: &str) -> Option<&'static Self> {
        let decoded = percent_decode_str(resolved_path).decode_utf8_lossy();
        let steps = decoded.split('/').filter(|step| !step.is_empty());
        let path = String::from_iter(steps.flat_map(|step| ["/", step])).to_ascii_lowercase();
        ENDPOINTS.iter().find(|known| path.ends_with(known.path))
    }

    /// `None` where the gateway will find no message, and so start no run.
    fn slot(&self, list: Option<Node<'_>>) -> Result<Option<Slot>, Refusal> {
        let Some(list) = list.filter(|list| !["null", r#""""#].contains(&list.raw())) else {
            return Ok(None);
        };
        if text::is_string(list) && self.list == "input" {
            return Ok(has_content(list).then(|| Slot::in_string(list)));
        }
        let history = History::of(list);
        if let Some(content) = history.latest_words {
            return self.slot_in(content).map(Some);
        }
        match history.latest_empty {
            // The gateway answers even the assistant's own words, if there are no others.
            Some(content) if history.has_reply || history.has_tool_result => {
                self.slot_in(content).map(Some)
            }
            Some(_) => Ok(None),
            // A tool's result continues a turn whose user message the gateway has stored.
            None if history.has_tool_result => {
                Ok(Some(Slot::as_first_item(list, self.new_message.to_owned())))
            }
            None if list.is_array() && list.items().next().is_none() => Ok(None),
            None => Err(Refusal::NoUserMessage),
        }
    }

    fn slot_in(&self, content: Node<'_>) -> Result<Slot, Refusal> {
        if text::is_string(content) {
            return Ok(Slot::in_string(content));
        }
        if !content.is_array() {
            return Err(Refusal::ContentNotText);
        }
        // Only the very first part is sure to come first in what the gateway joins.
        let first = content.items().next();
        let [kind, words] = first.map_or([None; 2], |part| part.pick(["type", "text"]));
        let is_read = kind.is_some_and(|kind| self.text_parts.iter().any(|name| kind.is(name)));
        if let Some(words) = words.filter(|words| is_read && text::is_string(*words)) {
            return Ok(Slot::in_string(words));
        }
        let new_part = format!(r#"{{"type":"{}","text":""#, self.text_parts[0]);
        Ok(Slot::as_first_item(content, new_part))
    }
}

/// What a request's list of messages holds.
#[derive(Default)]
struct History<'a> {
    /// The content of the user message that the gateway will answer. It skips those that are empty.
    latest_words: Option<Node<'a>>,
    latest_empty: Option<Node<'a>>,
    has_reply: bool,
    has_tool_result: bool,
}

impl<'a> History<'a> {
    fn of(list: Node<'a>) -> Self {
        let mut history = Self::default();
        for item in list.items() {
            let [role, kind, content] = item.pick(["role", "type", "content"]);
            let content = content.unwrap_or(json::skim("null"));
            let role = role.and_then(Node::text).unwrap_or_default();
            match json::trim(&role) {
                "user" if has_content(content) => history.latest_words = Some(content),
                "user" => history.latest_empty = Some(content),
                "system" | "developer" => {}
                "tool" | "function" => history.has_tool_result = true,
                _ if kind.is_some_and(|kind| kind.is("function_call_output")) => {
                    history.has_tool_result = true;
                }
                _ => history.has_reply = true,
            }
        }
        history
    }
}

/// Whether `content` is anything but white space. An image or a file counts, as does an unknown form.
fn has_content(content: Node<'_>) -> bool {
    let is_blank = |node: Node<'_>| text::is_string(node) && text::is_blank(node, json::is_space);
    let is_blank_part = |part: Node<'_>| {
        let [kind, words, other_words] = part.pick(["type", "text", "input_text"]);
        let is_text = |kind: Node<'_>| TEXT_PARTS.iter().any(|name| kind.is(name));
        kind.is_some_and(is_text) && words.is_some_and(is_blank) && other_words.is_none()
    };
    if content.is_array() {
        return !content.items().all(is_blank_part);
    }
    !is_blank(content)
}

/// `endpoint` is `None` for any other JSON body, which is only scrubbed. `nonce` is a random number,
/// for a request that names no conversation.
pub fn read(
    mut text: String,
    endpoint: Option<&'static Endpoint>,
    headers: &Headers,
    rules: &RequestRules,
    nonce: u128,
) -> Result<Request, Refusal> {
    // The gateway trims a body first, and so takes one that starts with a byte-order mark.
    if json::trim(&text).len() != text.trim_ascii().len() {
        text = json::trim(&text).to_owned();
    }
    rules.parse(&text)?;
    let (text, forgeries) = rules.scrub(text)?;
    let body = json::skim(&text);
    let mut request = match endpoint.filter(|_| body.is_object()) {
        Some(endpoint) => classify(&Members::of(Some(body))?, endpoint, headers, rules, nonce)?,
        None => Request::default(),
    };
    request.edits = rules.token_removals(body)?;
    Ok(request.with_text(text, forgeries))
}

fn classify(
    body: &Members<'_>,
    endpoint: &'static Endpoint,
    http: &Headers,
    rules: &RequestRules,
    nonce: u128,
) -> Result<Request, Refusal> {
    let model = body.name("model")?.unwrap_or_default();
    let in_header = http.get(AGENT_HEADER).or(http.get("x-openclaw-agent"));
    let asked_agent = in_header
        .and_then(AgentId::asked_for)
        .or(agent_in_model(&model));
    let naming = Naming::read(body, endpoint.user_prefix, http, &rules.scrubber)?;
    let subject = naming.subject(asked_agent.clone(), nonce);
    let key = subject.key();
    let idempotency_key = http.get(IDEMPOTENCY_HEADER).map(str::to_owned);
    let run = idempotency_key
        .clone()
        .map(|key| Reference::new(Referent::NewRun, key));

    let (outbound, in_header) = (
        body.get(OUTBOUND_HEADERS),
        key.as_ref().filter(|_| naming.has_header()),
    );
    let mut request =
        Request::from_caller(http, outbound, in_header, naming.user(), &rules.caller)?;
    let channel = body.name("channel")?;
    let channel = channel
        .as_deref()
        .or(http.get("x-openclaw-message-channel"));
    request.as_typed.turn = endpoint.slot(body.get(endpoint.list))?.map(|slot| Turn {
        method: endpoint.path,
        slot,
        medium: channel.and_then(Medium::named).unwrap_or(rules.http_medium),
        is_side_question: false,
        is_aside: false,
        idempotency_key,
        traceparent: request.headers.get("traceparent").map(str::to_owned),
        client_tools: tool_names(body.get("tools")),
        title: None,
    });
    Ok(Request {
        agent: key.and_then(|key| key.agent().cloned()),
        asked_agent,
        references: [subject].into_iter().chain(run).collect(),
        naming: Some(naming),
        ..request
    })
}

/// Only what OpenAI takes for a name, which the gateway cannot read as a pattern or a group.
/// Its hooks get a name in lower case.
fn tool_names(tools: Option<Node<'_>>) -> Vec<String> {
    let name = |tool: Node<'_>| {
        let name = tool.get("function").unwrap_or(tool).text_of("name")?;
        let is_plain = regex!("^[A-Za-z0-9_-]{0,64}$").is_match(&name);
        is_plain.then(|| name.to_lowercase())
    };
    let tools = tools.into_iter().flat_map(Node::items);
    tools.take(MAX_CLIENT_TOOLS).filter_map(name).collect()
}

/// The agent in a request's `model`, such as `openclaw/support`.
pub fn agent_in_model(model: &str) -> Option<AgentId> {
    let model = json::trim(model).to_lowercase();
    let prefixes = ["openclaw/", "openclaw:", "agent:"];
    let name = prefixes
        .iter()
        .find_map(|prefix| model.strip_prefix(prefix));
    AgentId::parse(name.filter(|_| model != "openclaw/default")?)
}

/// The answer to `GET /v1/models` has a model for each agent, and the default agent's comes first.
pub fn agents(models: &str) -> Vec<AgentId> {
    let models = json::skim(models).items_of("data");
    models
        .filter_map(|model| agent_in_model(&model.text_of("id")?))
        .collect()
}
