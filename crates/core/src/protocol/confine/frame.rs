//! Reads a socket's request by the table: whether a user's client may send it, and what it names.

use super::table::{self, Listing, Names, Row, Serve};
use super::{MAX_MEMBERS, Place, Sender, limit_members};
use crate::json::{self, Edit, Node};
use crate::protocol::commands::{CommandKind, CommandSet};
use crate::protocol::hello::Socket;
use crate::protocol::methods::{self, Kind};
use crate::protocol::refusal::Refusal;
use crate::protocol::request::RequestRules;
use crate::protocol::text::{self, MessageStart};
use crate::run::owner::sha256_hex;
use crate::run::{AgentId, SessionKey};
use crate::summary::TASK_TITLE;

#[derive(Debug)]
pub struct Plan {
    pub sender: Sender,
    /// Or why a user's client may not send it.
    pub serve: Result<Serve, Refusal>,
    pub references: Vec<Reference>,
    /// Whether it asks to join a run that is under way.
    pub steers: bool,
    /// For the task that the gateway makes of its run.
    pub title: Option<String>,
    /// For a user's client, beside those of its references.
    pub edits: Vec<Edit>,
}

impl Plan {
    /// The conversation that the request is about.
    pub fn subject(&self) -> Option<SessionKey> {
        let mut references = self.references.iter();
        references.rfind(|reference| reference.is_subject)?.key()
    }

    /// Whether any user's client may send it as it is.
    pub fn is_the_same_for_everyone(&self) -> bool {
        self.serve == Ok(Serve::Forward)
            && self.references.is_empty()
            && self.sender.billed.is_empty()
    }
}

/// A key or an id in a request.
#[derive(Debug)]
pub struct Reference {
    pub names: Names,
    /// As the client wrote it, or what its absence means.
    pub text: String,
    /// The agent of a key that names none.
    pub agent: Option<AgentId>,
    /// Whether it is the conversation that the request is about.
    pub is_subject: bool,
    /// The client left it to the gateway to make one up.
    pub is_new: bool,
    pub place: Place,
}

impl Reference {
    /// A key that stands in no JSON.
    pub fn conversation(text: String) -> Self {
        Self {
            names: Names::Conversation,
            text,
            agent: None,
            is_subject: true,
            is_new: false,
            place: Place::default(),
        }
    }

    pub fn key(&self) -> Option<SessionKey> {
        let key = SessionKey::parse(&self.text).filter(|_| self.names == Names::Conversation);
        key.map(|key| key.or_agent(self.agent.clone()))
    }
}

struct Reader<'a> {
    method: &'a str,
    params: Node<'a>,
    agent: Option<AgentId>,
    socket: &'a Socket,
    rules: &'a RequestRules,
    /// `conversations.methods`.
    allowed: &'a [String],
}

/// `nonce` names a new conversation, where the request needs one and has no idempotency key.
pub fn plan(
    frame: &str,
    socket: &Socket,
    rules: &RequestRules,
    allowed: &[String],
    nonce: u128,
) -> Result<Plan, Refusal> {
    let [method, params] = json::skim(frame).pick(["method", "params"]);
    let method = method.and_then(Node::text).unwrap_or_default();
    let params = params.unwrap_or(json::skim("null"));
    limit_members(params)?;
    let agent = text::name(params.get("agentId"))?.and_then(|name| AgentId::parse(&name));
    let reader = Reader {
        method: &method,
        params,
        agent: agent.or(socket.hello.default_agent.clone()),
        socket,
        rules,
        allowed,
    };
    let row = table::row(&method);
    let mut references = reader.references()?;
    references.extend(reader.missing_subject(&references, nonce));
    let message = params
        .get("message")
        .filter(|message| text::is_string(*message));
    let is_dropped = |name: &str| row.is_some_and(|row| table::drops(row, name));
    Ok(Plan {
        sender: Sender::read(&socket.headers, params, None, rules)?,
        serve: reader.serve(row),
        references,
        steers: reader.steers(),
        title: message.map(|message| TASK_TITLE.of(&MessageStart::of(message).text)),
        edits: params.without_any(is_dropped),
    })
}

/// In lower case. None for a message that cannot be a command.
fn words(start: &MessageStart<'_>) -> Vec<String> {
    let line = json::trim(&start.text);
    if !line.starts_with(|first: char| first.is_ascii_punctuation()) {
        return Vec::new();
    }
    line.split(|letter| json::is_space(letter) || ":@".contains(letter))
        .map(str::to_lowercase)
        .collect()
}

impl Reader<'_> {
    fn serve(&self, row: Option<&Row>) -> Result<Serve, Refusal> {
        self.check_command()?;
        let is_allowed = self.allowed.iter().any(|name| name == self.method);
        let Some(row) = row else {
            let refusal = || Refusal::not_allowed("call", self.method);
            return is_allowed.then_some(Serve::Forward).ok_or_else(refusal);
        };
        if !self.params.is_object() && (self.params.raw() != "null" || row.0 == "sessions.create") {
            return Err(Refusal::ParamsNotObject);
        }
        if !is_allowed {
            self.check_parameters(row)?;
        }
        // With a key these need no narrowing.
        Ok(match row.1 {
            Serve::Narrow(Listing::ShortLink) if self.names("sessionKey") => Serve::Forward,
            Serve::Narrow(Listing::Resolution) if self.names("key") => Serve::Forward,
            serve => serve,
        })
    }

    fn names(&self, parameter: &str) -> bool {
        let text = self.params.get(parameter).and_then(Node::text);
        text.is_some_and(|text| SessionKey::parse(&text).is_some())
    }

    fn check_parameters(&self, row: &Row) -> Result<(), Refusal> {
        let refusal = |name: &str| Refusal::parameter_not_allowed(name, row.0);
        for (name, _) in self.params.members() {
            let name = name.text().unwrap_or_default();
            if !table::allows(row, &name) && !table::drops(row, &name) {
                return Err(refusal(&name));
            }
        }
        let nested = self.params.get("payloadJSON").and_then(Node::text);
        let payload = nested
            .as_deref()
            .map(json::skim)
            .or(self.params.get("payload"));
        for holder in [self.params]
            .into_iter()
            .chain(payload.filter(|_| row.0 == "node.event"))
        {
            let is_on = |name: &&str| {
                holder
                    .get(name)
                    .is_some_and(|value| !["false", "null"].contains(&value.raw()))
            };
            if let Some(name) = table::DELIVERY.into_iter().find(is_on) {
                return Err(refusal(name));
            }
        }
        Ok(())
    }

    /// A command counts by its first word, since what follows may hide it from the proxy's tables and
    /// not from the gateway.
    fn check_command(&self) -> Result<(), Refusal> {
        let Some((_, Kind::Turn(method))) = methods::find(self.method, self.params) else {
            return Ok(());
        };
        let messages = method.text.iter().filter_map(|name| self.params.get(name));
        for message in messages.filter(|message| text::is_string(*message)) {
            let start = MessageStart::of(message);
            let words = words(&start);
            let Some(first) = words.first().map(String::as_str) else {
                continue;
            };
            let name = first.trim_start_matches('/');
            let is_wider = |word: &String| {
                let mut wider = table::WIDER_ARGUMENTS.iter();
                wider.any(|(command, arguments)| *command == name && table::lists(arguments, word))
            };
            let is_listed = table::lists(table::COMMANDS, name) && !words.iter().any(is_wider);
            let alone = MessageStart {
                text: first.into(),
                is_whole: true,
            };
            let is_command = |start| self.is_command(start, method.commands);
            if !is_listed
                && !self.allowed.iter().any(|allowed| allowed == first)
                && (is_command(&start) || is_command(&alone))
            {
                return Err(Refusal::not_allowed(
                    "use",
                    if first.starts_with('!') {
                        "/bash"
                    } else {
                        first
                    },
                ));
            }
        }
        Ok(())
    }

    fn steers(&self) -> bool {
        let [mode, message] = self.params.pick(["queueMode", "message"]);
        let start = message
            .filter(|message| text::is_string(*message))
            .map(MessageStart::of);
        let first = start
            .and_then(|start| words(&start).into_iter().next())
            .unwrap_or_default();
        mode.is_some_and(|mode| mode.is("steer")) || table::lists(table::STEERING, &first)
    }

    fn is_command(&self, start: &MessageStart<'_>, set: CommandSet) -> bool {
        let kind = self.rules.commands.read(start, set, &self.socket.hello);
        !matches!(kind, CommandKind::Ordinary | CommandKind::Stop)
    }

    fn references(&self) -> Result<Vec<Reference>, Refusal> {
        if self.method == "node.event" {
            return self.in_node_event();
        }
        let mut references = Vec::new();
        let link = self
            .params
            .get("reference")
            .filter(|_| self.method == "sessions.resolve");
        for (name, value) in self
            .params
            .members()
            .chain(link.into_iter().flat_map(Node::members))
        {
            let name = name.text().unwrap_or_default();
            let Some(names) = table::names(self.method, &name) else {
                continue;
            };
            let is_subject = ["key", "sessionKey"].contains(&&*name);
            for string in value.items().chain([value]) {
                references.extend(self.reference(names, string, is_subject)?);
                if references.len() > MAX_MEMBERS {
                    return Err(Refusal::TooManyKeys);
                }
            }
        }
        Ok(references)
    }

    /// `None` for a value that the gateway refuses.
    fn reference(
        &self,
        names: Names,
        value: Node<'_>,
        is_subject: bool,
    ) -> Result<Option<Reference>, Refusal> {
        let text = match text::name(Some(value))? {
            Some(blank) if names == Names::Conversation && json::trim(&blank).is_empty() => {
                Some(self.with_agent("main"))
            }
            text => text.filter(|text| !text.is_empty()).map(Into::into),
        };
        Ok(text.map(|text| Reference {
            names,
            text,
            agent: self.agent.clone(),
            is_subject,
            is_new: false,
            place: Place::of(value),
        }))
    }

    fn in_node_event(&self) -> Result<Vec<Reference>, Refusal> {
        let [event, payload, nested] = self.params.pick(["event", "payload", "payloadJSON"]);
        let nested = nested.filter(|nested| text::is_string(*nested));
        let source = nested.and_then(Node::text);
        let payload = source.as_deref().map_or(payload, json::parse);
        let Some(payload) = payload.filter(|payload| payload.is_object()) else {
            return Ok(Vec::new());
        };
        let key = text::name(payload.get("sessionKey"))?;
        let is_for_main = event.is_some_and(|event| {
            table::NODE_EVENTS_FOR_MAIN
                .iter()
                .any(|name| event.is(name))
        });
        let place = Place::member(payload, "sessionKey");
        let mut reference = self.main(match nested {
            Some(string) => place.nested_in(string),
            None => place,
        });
        match key.filter(|key| !json::trim(key).is_empty()) {
            Some(key) => reference.text = key.into_owned(),
            None if is_for_main => {}
            None => return Ok(Vec::new()),
        }
        Ok(vec![reference])
    }

    /// The conversation that the gateway would choose for a request that names none.
    fn missing_subject(&self, references: &[Reference], nonce: u128) -> Option<Reference> {
        let has_subject = references.iter().any(|reference| reference.is_subject);
        let is_routed = || {
            self.params
                .pick(["sessionId", "to"])
                .iter()
                .any(Option::is_some)
        };
        if has_subject || !self.params.is_object() {
            return None;
        }
        match self.method {
            "agent" if !is_routed() => Some(self.main(Place::member(self.params, "sessionKey"))),
            "sessions.create" => {
                // A retry must name the same one.
                let retried = references
                    .iter()
                    .find(|reference| reference.names == Names::NewRun);
                let digest = retried
                    .and_then(|retried| u128::from_str_radix(&sha256_hex(&retried.text), 16).ok());
                let id = uuid::Builder::from_random_bytes(digest.unwrap_or(nonce).to_be_bytes())
                    .into_uuid();
                Some(Reference {
                    text: self.with_agent(&format!("dashboard:{id}")),
                    is_new: true,
                    ..self.main(Place::member(self.params, "key"))
                })
            }
            _ => None,
        }
    }

    fn main(&self, place: Place) -> Reference {
        Reference {
            agent: self.agent.clone(),
            place,
            ..Reference::conversation(self.with_agent("main"))
        }
    }

    fn with_agent(&self, name: &str) -> String {
        SessionKey::spell(self.agent.as_ref(), name)
    }
}
