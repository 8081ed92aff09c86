//! The gateway's commands. A row is a pattern in lower case, in which a space stands for any gap on
//! the line, or for a colon and one.

use Releases::{Both, Newer, Older};

/// The gateways that know a command.
#[derive(Clone, Copy, PartialEq)]
pub enum Releases {
    Both,
    /// From protocol 4 on.
    Newer,
    Older,
}

/// Commands that the gateway answers itself. It reads only their first line.
#[rustfmt::skip]
pub const BARE: &[(Releases, &str)] = &[
    (Both,  "/(help|commands|whoami|id|status|stop|restart|new|reset|skill)"),
    (Both,  "/(allowlist|approve|context|tts|subagents|config|debug|usage|compact|models|bash)( .*)?"),
    (Both,  "/(activation|send)( [a-z]+)?"),
    (Newer, "/(update|reset soft|btw|side|steer|tell|goal|loop)"),
    (Newer, "/(status|tools|diagnostics|login|openclaw|tasks|export|export-session|export-trajectory|trajectory)( .*)?"),
    (Newer, "/(session|agents|mcp|plugins?|name)( .*)?"),
    (Newer, "/goal (status|clear|pause|resume|complete|done|block|blocked)"),
    (Newer, "/goal (edit|pause|complete|done|block|blocked) .*"),
    (Newer, "/loop (help|status|stop( [a-z0-9_-]+)?)"),
    (Newer, "/acp( (help|spawn|cancel|close|status|sessions|doctor|install|model|cwd|permissions|timeout|set|set-mode|reset-options)( .*)?)?"),
    (Newer, "/acp steer"),
];

/// Directives. Among text they work wherever they stand, so only these forms need to be bare. In a
/// chain, the gateway leaves a word that is no level for the model.
#[rustfmt::skip]
pub const DIRECTIVES: &[(Releases, &str)] = &[
    (Both,  "/(think|thinking|t|verbose|v|reasoning|reason|elevated|elev)( [a-z-]+)?"),
    (Both,  "(/(think|thinking|t|verbose|v|reasoning|reason|elevated|elev) (off|on|minimal|low|medium|high|full|ask)( |$)){2,4}"),
    (Both,  "/model( [a-z0-9_.:@-]+(/[a-z0-9_.:@-]+)*)?"),
    (Both,  "/exec( (host|security|ask|node)=[a-z0-9_.-]+)*"),
    (Both,  "/queue( (steer|followup|collect|interrupt|steer-backlog|default|reset))?( (debounce|cap|drop)[:=][a-z0-9.]+)*"),
    (Newer, "/(trace|fast)( [a-z-]+)?"),
    (Newer, "/model( [a-z0-9_.:@/-]+)?( (-[sag]|--session|--agent|--global|--runtime [a-z0-9_-]+))+"),
];

/// Commands that send the text after them to the model.
#[rustfmt::skip]
pub const WITH_TEXT: &[(Releases, &str)] = &[
    (Both,  "/skill [a-z0-9_-]+"),
    (Newer, "/(reset soft|reset|new|steer|tell|learn)"),
    (Newer, "/goal( (start|set|create|resume))?"),
];

/// The same, where only one line of the text is kept.
#[rustfmt::skip]
pub const WITH_ONE_LINE: &[(Releases, &str)] = &[
    (Older, "/(new|reset)"),
    (Newer, "/(btw|side|dashboard|loop( [0-9]+[smhd])?|acp steer)"),
];

/// All that a named caller may have the gateway obey, as a whole message. Each touches only the
/// conversation that it is typed in.
#[rustfmt::skip]
pub const ALLOWED_ALONE: &[&str] = &[
    "/(help|commands|whoami|id|status|stop|skill|think|thinking|t|verbose|v|reasoning|reason|fast)",
    "/(think|thinking|t|verbose|v|reasoning|reason|fast) [a-z]+",
    "/tools( (compact|verbose))?",
    "/context( (help|list|detail|json))?",
    "/usage( (off|tokens|full|reset))?",
    "/models( [a-z0-9][a-z0-9_.-]*( ([0-9]+|all))?)?",
    "/model( [a-z0-9][a-z0-9_.:/-]*( (-s|--session))?)?",
    "/subagents( (help|list|(info|log) [a-z0-9#][a-z0-9:-]*( [0-9]+)?))?",
    "/queue( (steer|followup|collect|interrupt|steer-backlog|default|reset))?( (debounce|cap|drop)[:=][a-z0-9.]+)*",
];

/// The same, where any text may follow.
#[rustfmt::skip]
pub const ALLOWED_WITH_TEXT: &[&str] = &[
    "/(new|reset|compact|name|goal|btw|side|steer|tell|skill [a-z0-9_-]+)",
    "(( )?/(think|thinking|t|verbose|v|reasoning|reason|fast) (off|on|minimal|low|medium|high|xhigh|full|stream)){1,4}",
];

/// The commands of one of the gateway's own plugins. While it is not loaded, they are plain text.
pub struct PluginRow {
    pub id: &'static str,
    pub bare: &'static str,
    pub with_one_line: &'static [&'static str],
}

/// For a newer gateway, which says what it has loaded.
#[rustfmt::skip]
pub const PLUGINS: &[PluginRow] = &[
    PluginRow { id: "device-pair", bare: "/pair( .*)?", with_one_line: &[] },
    PluginRow { id: "talk-voice", bare: "/voice( .*)?", with_one_line: &[] },
    PluginRow { id: "memory-core", bare: "/dreaming( .*)?", with_one_line: &[] },
    PluginRow { id: "active-memory", bare: "/active-memory( .*)?", with_one_line: &[] },
    PluginRow {
        id: "codex",
        bare: "/codex( (goal|steer|(help|status|models?|threads|resume|bind|binding|detach|unbind|stop|fast|permissions\
               |compact|review|diagnostics|account|mcp|skills|plugins|computer-use)( .*)?))?",
        with_one_line: &["/codex steer"],
    },
];

/// An older gateway does not say which plugins it has, so these may be commands or plain text.
pub const OLDER_PLUGINS: &str = "/(pair|voice|phone)( [a-z0-9_-]+){0,3}";

/// Whole messages that stop the run in progress.
#[rustfmt::skip]
pub const STOP_PHRASES: &[(Releases, &[&str])] = &[
    (Both,  &["/stop", "stop", "esc", "abort", "exit", "interrupt"]),
    (Older, &["wait"]),
    (Newer, &[
        "halt", "please stop", "stop please", "do not do that", "stop openclaw", "openclaw stop",
        "stop action", "stop current action", "stop run", "stop current run", "stop agent", "stop the agent",
        "stop doing anything", "stop do not do anything", "stop don't do anything", "stop dont do anything",
        "anhalten", "aufhören", "hoer auf", "stopp", "arrete", "arrête", "deten", "detén", "detente", "pare",
        "стоп", "останови", "остановись", "остановить", "прекрати",
        "停止", "停下来", "暂停", "やめて", "止めて", "रुको", "توقف",
    ]),
];
