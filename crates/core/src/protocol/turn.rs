//! Reads the parameters of a socket's method that starts turns, by that method's row in the table.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::commands::{self, CommandKind, CommandSet};
use super::headers::OUTBOUND_HEADERS;
use super::hello::Socket;
use super::methods::{Holder, TurnMethod};
use super::refusal::Refusal;
use super::request::{Request, RequestRules, Turn};
use super::slot::Slot;
use super::text::{self, MessageStart};
use crate::block::Medium;
use crate::json::{self, Edit, Node};
use crate::run::{AgentId, SessionKey};

/// What is read of any turn, besides the members that its row names.
const COMMON_MEMBERS: [&str; 10] = [
    OUTBOUND_HEADERS,
    "agentId",
    "args",
    "attachments",
    "channel",
    "intent",
    "payload",
    "payloadJSON",
    "suppressCommandInterpretation",
    "targetAgentId",
];

pub struct TurnRequest<'a> {
    pub name: &'static str,
    pub method: TurnMethod,
    pub params: Node<'a>,
    /// The frame's own.
    pub traceparent: Option<Node<'a>>,
    pub socket: &'a Socket,
    pub rules: &'a RequestRules,
}

/// The members of an object that matter to a turn, found in one pass.
struct Members<'a> {
    object: Node<'a>,
    found: BTreeMap<Cow<'a, str>, Node<'a>>,
}

impl<'a> Members<'a> {
    fn of(object: Node<'a>, method: &TurnMethod) -> Self {
        let mut found = BTreeMap::new();
        for (key, value) in object.members() {
            let key = key.text().unwrap_or_default();
            let in_row = [method.session, method.idempotency_key];
            let mut wanted = COMMON_MEMBERS.iter().chain(method.text).chain(&in_row);
            if wanted.any(|name| *name == key) {
                found.insert(key, value);
            }
        }
        Self { object, found }
    }

    fn get(&self, name: &str) -> Option<Node<'a>> {
        self.found.get(name).copied()
    }
}

impl TurnRequest<'_> {
    pub fn read(&self) -> Result<Request, Refusal> {
        if !self.params.is_object() && self.params.raw() != "null" {
            return Err(Refusal::ParamsNotObject);
        }
        let params = Members::of(self.params, &self.method);
        let nothing = json::skim("null");
        let mut request = match self.method.holder {
            Holder::Params => self.read_message(&params, &params, &params)?,
            Holder::Member(name) => {
                let holder = Members::of(params.get(name).unwrap_or(nothing), &self.method);
                self.read_message(&params, &holder, &params)?
            }
            Holder::NodePayload => self.read_node_payload(&params)?,
        };
        if params.get(OUTBOUND_HEADERS).is_some() {
            let removals = self.rules.token_removals(self.params)?;
            request.edits.extend(removals);
        }
        Ok(request)
    }

    fn read_node_payload(&self, params: &Members<'_>) -> Result<Request, Refusal> {
        let Some(string) = params
            .get("payloadJSON")
            .filter(|node| text::is_string(*node))
        else {
            let payload = params.get("payload").unwrap_or(json::skim("null"));
            let payload = Members::of(payload, &self.method);
            return self.read_message(params, &payload, &payload);
        };
        let source = string.text().unwrap_or_default();
        let payload = Members::of(self.rules.parse(&source)?, &self.method);
        let mut request = self.read_message(params, &payload, &payload)?;
        request.turn = request.turn.map(|turn| Turn {
            slot: turn.slot.nested_in(string),
            ..turn
        });
        Ok(request)
    }

    /// `holder` has the message, and `keyed` the session key.
    fn read_message(
        &self,
        params: &Members<'_>,
        holder: &Members<'_>,
        keyed: &Members<'_>,
    ) -> Result<Request, Refusal> {
        let asked_for = text::name(params.get("targetAgentId").or(params.get("agentId")))?;
        let agent = asked_for.as_deref().and_then(AgentId::parse);
        let agent = agent.or(self.socket.hello.default_agent.clone());
        let key = text::name(keyed.get(self.method.session))?;
        let key = key.as_deref().and_then(SessionKey::parse);
        let key = key.map(|key| key.or_agent(agent.clone()));
        let attachments = holder.get("attachments");
        let has_attachments = self.method.takes_attachments
            && attachments.is_some_and(|list| list.items().next().is_some());
        let mut request = Request::default();
        let mut is_side_question = false;
        let mut may_be_ignored = false;

        let slot = match self.message(holder)? {
            None if has_attachments => Some(Slot::as_first_member(holder.object, "message")),
            None => None,
            // The gateway starts no run for this, and a block would make it start one.
            Some(message) if !has_attachments && self.is_blank(message) => None,
            Some(message) => {
                let start = MessageStart::of(message);
                let meaning = self.meaning(params, message, &start)?;
                if meaning != CommandKind::Ordinary {
                    is_side_question = commands::is_aside(&start.text);
                    request.restarts = key.clone().filter(|_| commands::restarts(&start.text));
                }
                may_be_ignored = matches!(meaning, CommandKind::WithIgnoredLines { .. });
                if let CommandKind::Shell { mark_at } = meaning
                    && !has_attachments
                {
                    request.edits.push(as_bash_command(message, mark_at));
                }
                self.slot(message, &start, meaning, has_attachments)?
            }
        };
        if let Some(slot) = slot {
            let is_aside = self.method.is_aside || is_side_question || may_be_ignored;
            let slot = slot.among_directives(self.method.commands == CommandSet::Chat);
            let turn = self.turn(slot, params, key.as_ref())?;
            request.turn = Some(Turn {
                agent: key.as_ref().map_or(agent, |key| key.agent().cloned()),
                conversation: key.filter(|_| !is_aside),
                is_side_question,
                is_aside,
                ..turn
            });
        }
        Ok(request)
    }

    /// The first of the row's members that has any text, or else the last that is there.
    fn message<'a>(&self, holder: &Members<'a>) -> Result<Option<Node<'a>>, Refusal> {
        let mut message = None;
        for member in self.method.text.iter().filter_map(|name| holder.get(name)) {
            if !text::is_string(member) {
                return Err(Refusal::MessageNotText);
            }
            message = Some(member);
            if !text::is_blank(member, json::is_space) {
                break;
            }
        }
        Ok(message)
    }

    fn is_blank(&self, message: Node<'_>) -> bool {
        if self.method.commands == CommandSet::Chat && self.socket.hello.is_newer() {
            // A newer gateway deletes control characters from a chat's message.
            return text::is_blank(message, |letter| {
                json::is_space(letter) || letter.is_ascii_control()
            });
        }
        text::is_blank(message, json::is_space)
    }

    fn meaning(
        &self,
        params: &Members<'_>,
        message: Node<'_>,
        start: &MessageStart<'_>,
    ) -> Result<CommandKind, Refusal> {
        let (set, hello) = (self.method.commands, &self.socket.hello);
        if set == CommandSet::Chat && !hello.is_newer() && commands::would_drop_the_block(message) {
            return Err(Refusal::GatewayMarker);
        }
        // With either of these, the gateway looks for no commands.
        let suppressed = params.get("suppressCommandInterpretation");
        if suppressed.is_some_and(Node::is_true) || params.get("intent").is_some() {
            return Ok(CommandKind::Ordinary);
        }
        Ok(self.rules.commands.read(start, set, hello))
    }

    /// `None` where nothing of the user's will reach the model.
    fn slot(
        &self,
        message: Node<'_>,
        start: &MessageStart<'_>,
        meaning: CommandKind,
        has_attachments: bool,
    ) -> Result<Option<Slot>, Refusal> {
        let (offset, is_one_line) = match meaning {
            CommandKind::Ordinary => return Ok(Some(self.ordinary_slot(message))),
            CommandKind::Shell { .. } => {
                return Ok(has_attachments.then(|| self.ordinary_slot(message)));
            }
            CommandKind::CommandOrText => {
                return Ok(Some(Slot::after_command(message, start.text.len(), "\n")));
            }
            CommandKind::WithText { text_at, one_line } => (text_at, one_line),
            CommandKind::WithIgnoredLines { rest_at } => (rest_at, false),
            // An attachment is the user's text too.
            CommandKind::Bare if has_attachments => (start.text.len(), true),
            CommandKind::Bare | CommandKind::Stop => return Ok(None),
        };
        let is_separated = start.text[..offset].ends_with(json::is_space);
        let mut slot = Slot::after_command(message, offset, if is_separated { "" } else { " " });
        if self.method.commands == CommandSet::Chat && commands::may_name_a_model(&start.text) {
            slot = slot.after_words();
        }
        if !is_one_line {
            return Ok(Some(slot));
        }
        let text = message.text().unwrap_or_default();
        if self
            .rules
            .scrubber
            .holds_tag(&commands::without_brackets(&text))
        {
            return Err(Refusal::TagInCommand);
        }
        Ok(Some(slot.on_one_line(message, &text, offset)))
    }

    fn ordinary_slot(&self, message: Node<'_>) -> Slot {
        let slot = Slot::in_string(message);
        match self.method.longest {
            Some(most) => slot.limited_to(most, &message.text().unwrap_or_default()),
            None => slot,
        }
    }

    fn turn(
        &self,
        slot: Slot,
        params: &Members<'_>,
        key: Option<&SessionKey>,
    ) -> Result<Turn, Refusal> {
        let Self { socket, rules, .. } = self;
        let headers = rules
            .caller
            .headers(&socket.headers, params.get(OUTBOUND_HEADERS))?;
        let channel = text::name(params.get("channel"))?;
        let medium = channel.as_deref().and_then(Medium::named);
        let idempotency_key = text::name(params.get(self.method.idempotency_key))?;
        let traceparent = self.traceparent.and_then(Node::text);
        let traceparent = traceparent.as_deref().or(headers.get("traceparent"));
        Ok(Turn {
            client_tools: Vec::new(),
            method: self.name,
            slot,
            caller: rules.caller.read(&headers, key, None),
            medium: medium.unwrap_or(rules.socket_medium),
            agent: None,
            conversation: None,
            is_side_question: false,
            is_aside: false,
            idempotency_key: idempotency_key.map(Cow::into_owned),
            traceparent: traceparent.map(str::to_owned),
            headers,
        })
    }
}

/// Turns `!ls` into `/bash ls`. The gateway runs both alike, but where the sender may not run
/// commands it gives the first to the model, and that would be a turn with no block.
fn as_bash_command(message: Node<'_>, mark_at: usize) -> Edit {
    let mut locate = message.locator();
    Edit {
        span: locate(mark_at)..locate(mark_at + 1),
        with: "/bash ".into(),
    }
}
