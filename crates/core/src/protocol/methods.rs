//! The gateway's methods that need more than scrubbing. Supporting another is one row.

use super::commands::CommandSet;
use crate::json::Node;

#[derive(Clone, Copy, Debug)]
pub enum MethodKind {
    /// Starts a user's turn.
    Turn(TurnMethod),
    /// Its conversation loses turns, and with them their segments.
    Restart,
    /// Answers when a run is over, so a drain waits for it as for the run.
    Wait,
    /// Takes a message or starts a run, but not from the text of a user's turn. It is listed so that
    /// a test can tell it from an oversight.
    NoTurn,
}

/// How the gateway will answer a request.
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

/// Where a method keeps the parts of a turn.
#[derive(Clone, Copy, Debug)]
pub struct TurnMethod {
    /// The row applies only if this parameter has this value.
    pub when: Option<(&'static str, &'static str)>,
    pub holder: MessageHolder,
    /// The holder's members for the message. The first with any text in it is the message.
    pub text: &'static [&'static str],
    pub idempotency_key: &'static str,
    pub commands: CommandSet,
    pub expects: Expects,
    /// Whether the holder's `attachments` make a turn of a message with no text.
    pub takes_attachments: bool,
    /// Whether the message stays out of its conversation, so that later turns will not see it.
    pub is_aside: bool,
    /// The most UTF-16 units that the gateway takes for the message, where the context could tip it over.
    pub longest: Option<usize>,
}

/// The object that holds the message.
#[derive(Clone, Copy, Debug)]
pub enum MessageHolder {
    Params,
    /// The parameter of this name.
    Member(&'static str),
    /// A node's `payload`, or the JSON in its string `payloadJSON`. It holds the session key too.
    NodePayload,
}

const CHAT: TurnMethod = TurnMethod {
    when: None,
    holder: MessageHolder::Params,
    text: &["message"],
    idempotency_key: "idempotencyKey",
    commands: CommandSet::Chat,
    expects: Expects::AnswerAndEvent,
    takes_attachments: true,
    is_aside: false,
    longest: None,
};

/// Text alone, in which the gateway reads no commands.
const PLAIN: TurnMethod = TurnMethod {
    commands: CommandSet::None,
    takes_attachments: false,
    ..CHAT
};

/// From a phone, or another device that the gateway has paired.
const NODE: TurnMethod = TurnMethod {
    holder: MessageHolder::NodePayload,
    expects: Expects::Answer,
    longest: Some(20_000),
    ..PLAIN
};

use MethodKind::{NoTurn, Restart, Turn, Wait};

#[rustfmt::skip]
const METHODS: &[(&str, MethodKind)] = &[
    ("agent", Turn(TurnMethod { commands: CommandSet::Agent, expects: Expects::TwoAnswers, ..CHAT })),
    ("chat.send", Turn(CHAT)),
    ("sessions.send", Turn(CHAT)),
    ("sessions.steer", Turn(CHAT)),
    ("sessions.create", Turn(TurnMethod { text: &["task", "message"], ..CHAT })),
    ("node.event", Turn(TurnMethod { when: Some(("event", "agent.request")), takes_attachments: true, ..NODE })),
    ("node.event", Turn(TurnMethod { when: Some(("event", "voice.transcript")), text: &["text"], ..NODE })),
    ("skills.proposals.requestRevision", Turn(TurnMethod { text: &["instructions"], ..PLAIN })),
    ("sessions.goal.update", Turn(TurnMethod {
        when: Some(("action", "resume")), text: &["note"], idempotency_key: "operationId", longest: Some(2_000), ..PLAIN
    })),
    ("talk.client.toolCall", Turn(TurnMethod {
        holder: MessageHolder::Member("args"), text: &["question", "prompt", "query", "task"], is_aside: true, ..PLAIN
    })),

    ("sessions.reset", Restart),
    ("sessions.delete", Restart),
    ("sessions.compact", Restart),
    ("sessions.rewind", Restart),
    ("sessions.branches.switch", Restart),

    ("agent.wait", Wait),

    // Messages out to a channel, or written in the agent's name.
    ("send", NoTurn),
    ("conversations.send", NoTurn),
    ("conversations.turn", NoTurn),
    ("chat.inject", NoTurn),
    // Runs that a schedule starts.
    ("cron.add", NoTurn),
    ("cron.update", NoTurn),
    // The gateway's own helpers, which are not the agent.
    ("openclaw.chat", NoTurn),
    ("sessions.title.prepare", NoTurn),
    // A remote worker, speaking for the agent.
    ("worker.live-event", NoTurn),
    ("worker.transcript.commit", NoTurn),
    ("worker.sessions.send", NoTurn),
    // An error's message.
    ("node.invoke.result", NoTurn),
    // Runs from text that the gateway has stored. The request holds an id, and no place for a block.
    ("session.suggestions.resolve", NoTurn),
    ("taskSuggestions.accept", NoTurn),
    // Runs from the gateway's own words.
    ("progressCard.refresh", NoTurn),
    ("sessions.providerReview.continue", NoTurn),
    ("sessions.recover", NoTurn),
    // It shares its handler with `sessions.goal.update`, and starts no run.
    ("sessions.goal.clear", NoTurn),
];

/// Operator methods that save whole files or configuration: the default of `gateway.verbatim_methods`.
pub const VERBATIM: [&str; 5] = [
    "agents.files.set",
    "sessions.files.set",
    "config.set",
    "config.apply",
    "config.patch",
];

/// The row for a request, with the method's name as the table holds it.
pub fn find(name: &str, params: Node<'_>) -> Option<(&'static str, MethodKind)> {
    rows(name).find(|(_, kind)| match kind {
        Turn(TurnMethod {
            when: Some((parameter, value)),
            ..
        }) => params.get(parameter).is_some_and(|sent| sent.is(value)),
        _ => true,
    })
}

/// Whether the method can start a user's turn.
pub fn starts_turns(name: &str) -> bool {
    rows(name).any(|(_, kind)| matches!(kind, Turn(_)))
}

fn rows(name: &str) -> impl Iterator<Item = (&'static str, MethodKind)> {
    METHODS.iter().filter(move |row| row.0 == name).copied()
}
