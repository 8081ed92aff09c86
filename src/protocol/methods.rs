//! The gateway's methods that need more than scrubbing. Supporting another is one row.

/// Who reads commands out of a turn's text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reader {
    /// The `agent` method, which knows few.
    Agent,
    /// `chat.send`, and the methods built on it.
    Chat,
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// Starts a user's turn. The first of `fields` with any text in it is the message.
    Turn {
        fields: &'static [&'static str],
        reader: Reader,
    },
    /// The conversation loses turns, and with them any segments they carried.
    Restart,
    /// Answers when a run is over, so a drain waits for it as for the run.
    Wait,
    /// Takes a `message` that is no user's turn. Listed so that a test can tell it from an oversight.
    NoTurn,
}

#[derive(Debug)]
pub struct Method {
    pub name: &'static str,
    pub kind: Kind,
    /// The parameter that holds the session key.
    pub session: &'static str,
}

const fn row(name: &'static str, kind: Kind, session: &'static str) -> Method {
    Method {
        name,
        kind,
        session,
    }
}

const CHAT: Kind = Kind::Turn {
    fields: &["message"],
    reader: Reader::Chat,
};

#[rustfmt::skip]
const METHODS: &[Method] = &[
    row("agent", Kind::Turn { fields: &["message"], reader: Reader::Agent }, "sessionKey"),
    row("chat.send", CHAT, "sessionKey"),
    row("sessions.send", CHAT, "key"),
    row("sessions.steer", CHAT, "key"),
    row("sessions.create", Kind::Turn { fields: &["task", "message"], reader: Reader::Chat }, "key"),

    row("sessions.reset", Kind::Restart, "key"),
    row("sessions.delete", Kind::Restart, "key"),
    row("sessions.compact", Kind::Restart, "key"),
    row("sessions.rewind", Kind::Restart, "sessionKey"),
    row("sessions.branches.switch", Kind::Restart, "sessionKey"),

    row("agent.wait", Kind::Wait, ""),

    // Messages out to a channel, or written in the agent's name.
    row("send", Kind::NoTurn, ""),
    row("conversations.send", Kind::NoTurn, ""),
    row("conversations.turn", Kind::NoTurn, ""),
    row("chat.inject", Kind::NoTurn, ""),
    // Runs that a schedule starts.
    row("cron.add", Kind::NoTurn, ""),
    row("cron.update", Kind::NoTurn, ""),
    // The gateway's own helpers, which are not the agent.
    row("openclaw.chat", Kind::NoTurn, ""),
    row("sessions.title.prepare", Kind::NoTurn, ""),
    // A remote worker, speaking for the agent.
    row("worker.live-event", Kind::NoTurn, ""),
    row("worker.transcript.commit", Kind::NoTurn, ""),
    row("worker.sessions.send", Kind::NoTurn, ""),
    // An error's message.
    row("node.invoke.result", Kind::NoTurn, ""),
];

/// Operator methods that save whole files or configuration: the default of `gateway.verbatim_methods`.
pub const VERBATIM: [&str; 5] = [
    "agents.files.set",
    "sessions.files.set",
    "config.set",
    "config.apply",
    "config.patch",
];

pub fn find(name: &str) -> Option<&'static Method> {
    METHODS.iter().find(|method| method.name == name)
}
