//! Tells the gateway's commands from ordinary text, by table.
//!
//! A row is a pattern for a whole message. The tables err towards "ordinary": a command mistaken for
//! text merely reaches the model, but text mistaken for a command would reach it with no block.

use std::sync::LazyLock;

use regex::Regex;

use super::methods::Reader;
use crate::json;
use crate::pattern::fixed;

/// The first protocol version of the gateways that know the newer commands.
const NEWER: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Since {
    Always,
    Newer,
    /// Only before the newer protocol.
    Older,
}
use Since::{Always, Newer, Older};

/// In a row, a space is any gap on the line, or a colon and one.
const GAP: &str = r"(?:[ \t]*:[ \t]*|[ \t]+)";
/// Longer than this, a message is no bare command and is not searched.
const LONGEST_BARE: usize = 4096;

/// Commands that the gateway answers itself.
#[rustfmt::skip]
const BARE: &[(Since, &str)] = &[
    (Always, "/(help|commands|whoami|id|status|stop|restart|new|reset|skill)"),
    (Always, "/(allowlist|approve|context|tts|subagents|config|debug|usage|compact|models|bash)( .*)?"),
    (Always, "/(activation|send)( [a-z]+)?"),
    (Newer,  "/(update|reset soft|btw|side|steer|tell|goal|loop)"),
    (Newer,  "/(status|tools|diagnostics|login|openclaw|tasks|export|export-session|export-trajectory|trajectory)( .*)?"),
    (Newer,  "/(session|agents|mcp|plugins?|name)( .*)?"),
    (Newer,  "/goal (status|clear|pause|resume|complete|done|block|blocked)"),
    (Newer,  "/goal (edit|pause|complete|done|block|blocked) .*"),
    (Newer,  "/loop (help|status|stop( [a-z0-9_-]+)?)"),
    (Newer,  "/acp( (help|spawn|cancel|close|status|sessions|doctor|install|model|cwd|permissions|timeout|set|set-mode|reset-options)( .*)?)?"),
    // Directives. Among text they work wherever they stand, so only these forms need to be bare. In a
    // chain, the gateway leaves a word that is no level for the model.
    (Always, "/(think|thinking|t|verbose|v|reasoning|reason|elevated|elev)( [a-z-]+)?"),
    (Always, "(/(think|thinking|t|verbose|v|reasoning|reason|elevated|elev) (off|on|minimal|low|medium|high|full|ask)( |$)){2,4}"),
    (Always, "/model( [a-z0-9_.:@-]+(/[a-z0-9_.:@-]+)*)?"),
    (Always, "/exec( (host|security|ask|node)=[a-z0-9_.-]+)*"),
    (Always, "/queue( (steer|followup|collect|interrupt|steer-backlog|default|reset))?( (debounce|cap|drop)[:=][a-z0-9.]+)*"),
    (Newer,  "/(trace|fast)( [a-z-]+)?"),
    (Newer,  "/model( [a-z0-9_.:@/-]+)?( (-[sag]|--session|--agent|--global|--runtime [a-z0-9_-]+))+"),
];

/// Commands that send the text after them to the model, and whether they keep only one line of it.
#[rustfmt::skip]
const WITH_TEXT: &[(Since, &str, bool)] = &[
    (Older,  "/(new|reset)", true),
    (Newer,  "/(reset soft|reset|new|steer|tell|learn)", false),
    (Always, "/skill [a-z0-9_-]+", false),
    (Newer,  "/goal( (start|set|create|resume))?", false),
    (Newer,  "/(btw|side|dashboard|loop( [0-9]+[smhd])?)", true),
];

#[rustfmt::skip]
const STOP_PHRASES: &[(Since, &[&str])] = &[
    (Always, &["/stop", "stop", "esc", "abort", "exit", "interrupt"]),
    (Older,  &["wait"]),
    (Newer,  &[
        "halt", "please stop", "stop please", "do not do that", "stop openclaw", "openclaw stop",
        "stop action", "stop current action", "stop run", "stop current run", "stop agent", "stop the agent",
        "stop doing anything", "stop do not do anything", "stop don't do anything", "stop dont do anything",
        "anhalten", "aufhören", "hoer auf", "stopp", "arrete", "arrête", "deten", "detén", "detente", "pare",
        "стоп", "останови", "остановись", "остановить", "прекрати",
        "停止", "停下来", "暂停", "やめて", "止めて", "रुको", "توقف",
    ]),
];

#[derive(Debug, PartialEq)]
pub enum Reading {
    Ordinary,
    Stop,
    /// No text of the user's reaches the model.
    Bare,
    /// The user's text starts at this offset.
    WithText {
        text_at: usize,
        one_line: bool,
    },
}

/// Commands that an operator's plugins or skills add, each as its opening words.
#[derive(Debug, Default, PartialEq)]
pub struct Extra {
    pub bare: Vec<String>,
    pub with_arguments: Vec<String>,
    pub with_text: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Commands {
    older: Table,
    newer: Table,
}

#[derive(Clone, Debug)]
struct Table {
    bare: Regex,
    with_text: Regex,
}

impl Table {
    fn new(release: Since, extra: &Extra) -> Result<Self, regex::Error> {
        let applies = |since: Since| since == Always || since == release;
        let literal = |words: &String| regex::escape(&words.trim().to_ascii_lowercase());
        let any_of = |rows: Vec<String>| format!("(?:{})", rows.join("|").replace(' ', GAP));

        let mut bare: Vec<_> = BARE
            .iter()
            .filter(|row| applies(row.0))
            .map(|row| row.1.to_owned())
            .collect();
        bare.extend(extra.bare.iter().map(literal));
        bare.extend(
            extra
                .with_arguments
                .iter()
                .map(|words| format!("{}( .*)?", literal(words))),
        );

        let carrying = |one_line: bool| {
            let rows = WITH_TEXT
                .iter()
                .filter(|row| applies(row.0) && row.2 == one_line);
            rows.map(|row| row.1.to_owned()).collect::<Vec<_>>()
        };
        let mut many_lines = carrying(false);
        many_lines.extend(extra.with_text.iter().map(literal));
        Ok(Self {
            bare: Regex::new(&format!("^{}$", any_of(bare)))?,
            with_text: Regex::new(&format!(
                r"^(?:(?<one_line>{})|{})(?::[ \t\r\n]*|[ \t\r\n]+|$)",
                any_of(carrying(true)),
                any_of(many_lines)
            ))?,
        })
    }
}

impl Commands {
    pub fn new(extra: &Extra) -> Result<Self, regex::Error> {
        fn compile(extra: &Extra) -> Result<Commands, regex::Error> {
            Ok(Commands {
                older: Table::new(Older, extra)?,
                newer: Table::new(Newer, extra)?,
            })
        }
        // Compiling is most of the cost of loading a configuration, and few extend the table.
        static BUILT_IN: LazyLock<Result<Commands, regex::Error>> =
            LazyLock::new(|| compile(&Extra::default()));
        if *extra == Extra::default() {
            BUILT_IN.clone()
        } else {
            compile(extra)
        }
    }

    pub fn read(&self, message: &str, reader: Reader, protocol: usize) -> Reading {
        let (release, table) = if protocol >= NEWER {
            (Newer, &self.newer)
        } else {
            (Older, &self.older)
        };
        let trimmed = json::trim(message);
        if reader == Reader::Chat && is_stop_phrase(trimmed, release) {
            return Reading::Stop;
        }
        let knows_it =
            reader == Reader::Chat || (release == Newer && AGENT_RESET.is_match(trimmed));
        if !knows_it || !trimmed.starts_with(|first: char| first.is_ascii_punctuation()) {
            return Reading::Ordinary;
        }
        // Only ASCII is folded: to the gateway `/ſtatus` is text.
        let head = trimmed[..trimmed.floor_char_boundary(LONGEST_BARE)].to_ascii_lowercase();
        let is_one_line =
            head.len() == trimmed.len() && !head.contains(['\r', '\u{2028}', '\u{2029}']);
        let words = head
            .strip_suffix(':')
            .filter(|word| !word.contains([' ', '\t', ':']))
            .unwrap_or(&head);
        if is_one_line
            && table.bare.is_match(words)
            && (reader == Reader::Chat || !head.contains("soft"))
        {
            return Reading::Bare;
        }
        let indent = message.len() - message.trim_start_matches(json::is_space).len();
        table
            .with_text
            .captures(&head)
            .map_or(Reading::Ordinary, |found| Reading::WithText {
                text_at: indent + found[0].len(),
                one_line: found.name("one_line").is_some(),
            })
    }
}

static AGENT_RESET: LazyLock<Regex> =
    LazyLock::new(|| fixed(Regex::new(r"(?i-u)^/(new|reset)(\s|$)")));

/// Whether a command makes its conversation forget earlier turns.
pub fn restarts(message: &str) -> bool {
    opens_with(message, &["/new", "/reset", "/compact"])
}

/// Whether a command's text stays out of its conversation, so that later turns will not see it.
pub fn is_aside(message: &str) -> bool {
    opens_with(message, &["/btw", "/side", "/loop"])
}

fn opens_with(message: &str, commands: &[&str]) -> bool {
    let word = json::trim(message)
        .split(|letter: char| letter == ':' || letter.is_whitespace())
        .next();
    word.is_some_and(|word| {
        commands
            .iter()
            .any(|command| word.eq_ignore_ascii_case(command))
    })
}

/// Protocol 3 looks for `/new` behind this marker, and if it is there drops all that came before.
pub fn would_drop_the_block(message: &str, reader: Reader, protocol: usize) -> bool {
    reader == Reader::Chat
        && protocol < NEWER
        && message
            .split_once("[Current message - respond to this]")
            .is_some_and(|(_, rest)| rest.contains('/'))
}

/// What a one-line command may leave of its text: protocol 3 deletes whatever is in square brackets.
pub fn without_brackets(message: &str) -> String {
    static BRACKETS: LazyLock<Regex> = LazyLock::new(|| fixed(Regex::new(r"\[[^\]]+\]\s*")));
    BRACKETS.replace_all(message, "").into_owned()
}

fn is_stop_phrase(trimmed: &str, release: Since) -> bool {
    if trimmed.len() > 128 {
        return false;
    }
    let mut phrase = trimmed.to_lowercase();
    if release == Newer {
        let words: Vec<_> = phrase
            .split(json::is_space)
            .filter(|word| !word.is_empty())
            .collect();
        let spaced = words.join(" ").replace(['’', '`'], "'");
        phrase = spaced
            .trim_end_matches(|mark| ".!?！？…,，。;；:：'\"”)]}".contains(mark))
            .trim_end_matches(' ')
            .into();
    }
    let rows = STOP_PHRASES
        .iter()
        .filter(|(since, _)| *since == Always || *since == release);
    rows.flat_map(|(_, phrases)| *phrases)
        .any(|known| *known == phrase)
}
