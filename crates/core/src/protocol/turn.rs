//! Reads the message of a socket's method that starts turns, by that method's row in the table.

use std::borrow::Cow;

use super::commands::{self, CommandKind, CommandSet};
use super::disarm::Joiners;
use super::hello::Hello;
use super::members::Members;
use super::methods::TurnMethod;
use super::refusal::Refusal;
use super::request::{Effect, RequestRules, Turn};
use super::slot::Slot;
use super::text::{self, MessageStart};
use crate::block::Medium;
use crate::json::{self, Edit, Node};
use crate::summary::TASK_TITLE;

pub struct TurnRequest<'a> {
    pub name: &'static str,
    pub method: TurnMethod,
    pub params: &'a Members<'a>,
    /// The object that has the message.
    pub holder: &'a Members<'a>,
    /// The string in which that object is written, if it is in one.
    pub nested_in: Option<Node<'a>>,
    pub traceparent: Option<&'a str>,
    pub hello: &'a Hello,
    pub rules: &'a RequestRules,
}

impl<'a> TurnRequest<'a> {
    /// What the message does as it was typed, and what it does once disarmed, if that differs.
    pub fn read(&self) -> Result<(Effect, Option<Box<Effect>>), Refusal> {
        let params = self.params.object;
        if !params.is_object() && params.raw() != "null" {
            return Err(Refusal::ParamsNotObject);
        }
        let message = match self.message()? {
            Some(message) if self.has_attachments() || !self.is_blank(message) => message,
            None if self.has_attachments() => {
                let slot = Slot::as_first_member(self.holder.object, "message");
                return Ok((self.with_turn(Some(slot))?, None));
            }
            // The gateway starts no run for this, and a block would make it start one.
            _ => return Ok(Default::default()),
        };
        let start = MessageStart::of(message);
        let meaning = self.meaning(message, &start)?;
        let as_typed = self.effect(message, &start, meaning, false)?;
        Ok((as_typed, self.disarmed(message, &start, meaning)?))
    }

    fn disarmed(
        &self,
        message: Node<'_>,
        start: &MessageStart<'_>,
        as_typed: CommandKind,
    ) -> Result<Option<Box<Effect>>, Refusal> {
        if self.method.commands != CommandSet::Chat || as_typed == CommandKind::Stop {
            return Ok(None);
        }
        let allowed = commands::allowed_length(start, &self.rules.user_methods);
        let has_label = allowed > 0 && commands::sets_label(&start.text);
        let meaning = match allowed {
            0 => CommandKind::Ordinary,
            _ => as_typed,
        };
        let mut joiners = Joiners::default();
        joiners.add(message, allowed);
        // The older gateway writes this into the message, as `/think LEVEL`.
        if let Some(level) = self.params.get("thinking") {
            joiners.add(level, 0);
        }
        if meaning == as_typed && joiners.is_empty() && !has_label {
            return Ok(None);
        }
        Ok(Some(Box::new(Effect {
            joiners,
            label_at: has_label.then(|| message.locator()(allowed)),
            ..self.effect(message, start, meaning, true)?
        })))
    }

    fn effect(
        &self,
        message: Node<'_>,
        start: &MessageStart<'_>,
        meaning: CommandKind,
        is_disarmed: bool,
    ) -> Result<Effect, Refusal> {
        let is_command = meaning != CommandKind::Ordinary;
        let slot = self.slot(message, start, meaning, is_disarmed)?;
        let mut effect = self.with_turn(slot)?;
        if let Some(turn) = &mut effect.turn {
            turn.is_side_question = is_command && commands::is_aside(&start.text);
            turn.is_aside |=
                turn.is_side_question || matches!(meaning, CommandKind::WithIgnoredLines { .. });
            turn.title = Some(TASK_TITLE.of(&start.text));
        } else if let CommandKind::Shell { mark_at } = meaning {
            effect.edit = Some(as_bash_command(message, mark_at));
        }
        effect.restarts = is_command && commands::restarts(&start.text);
        effect.steers |= commands::steers(&start.text);
        Ok(effect)
    }

    /// What the parameters do, apart from the message.
    fn with_turn(&self, slot: Option<Slot>) -> Result<Effect, Refusal> {
        let steering = self.params.get("queueMode").filter(|mode| mode.is("steer"));
        let queued = steering
            .filter(|_| self.rules.counts_turns)
            .map(|mode| Edit {
                span: mode.span(),
                with: r#""followup""#.into(),
            });
        Ok(Effect {
            turn: slot.map(|slot| self.turn(slot)).transpose()?,
            steers: steering.is_some(),
            edit: queued,
            ..Effect::default()
        })
    }

    fn has_attachments(&self) -> bool {
        let attachments = self.holder.get("attachments");
        self.method.takes_attachments
            && attachments.is_some_and(|list| list.items().next().is_some())
    }

    /// The first of the row's members that has any text, or else the last that is there.
    fn message(&self) -> Result<Option<Node<'a>>, Refusal> {
        let mut message = None;
        let names = self.method.text.iter();
        for member in names.filter_map(|name| self.holder.get(name)) {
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
        if self.method.commands == CommandSet::Chat && self.hello.is_newer() {
            // A newer gateway deletes control characters from a chat's message.
            return text::is_blank(message, |letter| {
                json::is_space(letter) || letter.is_ascii_control()
            });
        }
        text::is_blank(message, json::is_space)
    }

    fn meaning(&self, message: Node<'_>, start: &MessageStart<'_>) -> Result<CommandKind, Refusal> {
        let (set, hello) = (self.method.commands, self.hello);
        if set == CommandSet::Chat && !hello.is_newer() && commands::would_drop_the_block(message) {
            return Err(Refusal::GatewayMarker);
        }
        // With either of these, the gateway looks for no commands.
        let suppressed = self.params.get("suppressCommandInterpretation");
        if suppressed.is_some_and(Node::is_true) || self.params.get("intent").is_some() {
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
        is_disarmed: bool,
    ) -> Result<Option<Slot>, Refusal> {
        let has_attachments = self.has_attachments();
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
        let kept = commands::without_brackets(&text);
        if self.rules.scrubber.holds_tag(&kept) {
            return Err(Refusal::TagInCommand);
        }
        let slot = slot.on_one_line(message, &text, offset);
        Ok(Some(match is_disarmed {
            true => slot.with_disarmed_line(&text[offset..]),
            false => slot,
        }))
    }

    fn ordinary_slot(&self, message: Node<'_>) -> Slot {
        let slot = Slot::in_string(message);
        match self.method.longest {
            Some(most) => slot.limited_to(most, &message.text().unwrap_or_default()),
            None => slot,
        }
    }

    fn turn(&self, slot: Slot) -> Result<Turn, Refusal> {
        let mut slot = slot.among_directives(self.method.commands == CommandSet::Chat);
        if let Some(string) = self.nested_in {
            slot = slot.nested_in(string);
        }
        let channel = self.params.name("channel")?;
        let medium = channel.as_deref().and_then(Medium::named);
        let idempotency_key = self.params.name(self.method.idempotency_key)?;
        Ok(Turn {
            method: self.name,
            slot,
            medium: medium.unwrap_or(self.rules.socket_medium),
            is_side_question: false,
            is_aside: self.method.is_aside,
            idempotency_key: idempotency_key.map(Cow::into_owned),
            traceparent: self.traceparent.map(str::to_owned),
            client_tools: Vec::new(),
            title: None,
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
