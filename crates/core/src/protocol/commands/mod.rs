//! Tells the gateway's commands from ordinary text, by table.
//!
//! The tables err towards "ordinary": a command mistaken for text merely reaches the model, but text
//! mistaken for a command would reach it with no block.

pub(super) mod tables;

use std::borrow::{Borrow, Cow};
use std::sync::LazyLock;

use regex::{Regex, regex};
use tables::Releases::{self, Both, Newer, Older};

use super::disarm::disarmed;
use super::hello::Hello;
use super::text::MessageStart;
use crate::fixed;
use crate::json::{self, Node};

/// What a space in a row stands for.
const GAP: &str = r"(?:[ \t]*:[ \t]*|[ \t]+)";
const MAX_STOP_PHRASE_LENGTH: usize = 128;

/// The commands that the gateway looks for in a method's text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CommandSet {
    None,
    /// Those of the `agent` method: `/new` and `/reset`, on a newer gateway.
    Agent,
    /// All of them, as in `chat.send`.
    Chat,
}

/// What a message is to the gateway. Offsets are in the message's text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CommandKind {
    Ordinary,
    Stop,
    /// A command that sends no text of the user's to the model.
    Bare,
    /// A command that sends the text after it to the model, or only one line of that.
    WithText {
        text_at: usize,
        one_line: bool,
    },
    /// A command that ignores the lines from `rest_at` on. Any that reach the model need the block.
    WithIgnoredLines {
        rest_at: usize,
    },
    /// A command if its plugin is loaded, which cannot be known. A command ignores a second line.
    CommandOrText,
    /// `!ls`, which only an older gateway reads as a command.
    Shell {
        mark_at: usize,
    },
}

/// Commands that an operator's plugins or skills add, each as its opening words.
#[derive(Debug, Default, PartialEq)]
pub struct ExtraCommands {
    pub bare: Vec<String>,
    pub with_arguments: Vec<String>,
    pub with_text: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Commands {
    older: CommandPatterns,
    newer: CommandPatterns,
}

impl Commands {
    pub fn new(extra: &ExtraCommands) -> Result<Self, regex::Error> {
        // Compiling is most of the cost of loading a configuration, and few extend the table.
        static BUILT_IN: LazyLock<Result<Commands, regex::Error>> =
            LazyLock::new(|| Commands::compile(&ExtraCommands::default()));
        if *extra == ExtraCommands::default() {
            return BUILT_IN.clone();
        }
        Self::compile(extra)
    }

    fn compile(extra: &ExtraCommands) -> Result<Self, regex::Error> {
        Ok(Self {
            older: CommandPatterns::of_release(Older, extra)?,
            newer: CommandPatterns::of_release(Newer, extra)?,
        })
    }

    /// Whether a newer gateway answers this message by itself.
    pub fn is_bare(&self, message: &str) -> bool {
        let line = CommandLine::of(&whole(message));
        line.is_some_and(|line| self.newer.bare(&line).is_some())
    }

    pub(super) fn read(
        &self,
        start: &MessageStart<'_>,
        set: CommandSet,
        hello: &Hello,
    ) -> CommandKind {
        match set {
            CommandSet::Chat => self.read_chat(start, hello),
            CommandSet::Agent if hello.is_newer() => self.read_agent(start),
            CommandSet::Agent | CommandSet::None => CommandKind::Ordinary,
        }
    }

    fn read_agent(&self, start: &MessageStart<'_>) -> CommandKind {
        let reset = regex!(r"(?-u)^/(new|reset)(\s|$)");
        let Some(line) = CommandLine::of(start).filter(|line| reset.is_match(&line.text)) else {
            return CommandKind::Ordinary;
        };
        // To this method the `soft` of `/reset soft` is the user's text.
        let is_soft = line.text.contains("soft");
        let bare = self.newer.bare(&line).filter(|_| !is_soft);
        bare.or_else(|| self.newer.with_text(&line))
            .unwrap_or(CommandKind::Ordinary)
    }

    fn read_chat(&self, start: &MessageStart<'_>, hello: &Hello) -> CommandKind {
        let release = if hello.is_newer() { Newer } else { Older };
        if start.is_whole && is_stop_phrase(json::trim(&start.text), release) {
            return CommandKind::Stop;
        }
        let Some(line) = CommandLine::of(start) else {
            return CommandKind::Ordinary;
        };
        let meaning = if release == Newer {
            self.newer
                .read(&line)
                .or_else(|| read_plugins(&line, hello))
        } else {
            self.older.read(&line).or_else(|| read_older_extras(&line))
        };
        meaning.unwrap_or(CommandKind::Ordinary)
    }
}

/// The start of a message that opens with a mark, in the form that the patterns take.
struct CommandLine {
    /// Trimmed. Only ASCII is in lower case: to the gateway `/ſtatus` is text.
    text: String,
    /// The white space before it.
    indent: usize,
    is_whole: bool,
}

impl CommandLine {
    fn of(start: &MessageStart<'_>) -> Option<Self> {
        let trimmed = json::trim(&start.text);
        let unindented = start.text.trim_start_matches(json::is_space);
        let opens_with_a_mark = trimmed.starts_with(|first: char| first.is_ascii_punctuation());
        opens_with_a_mark.then(|| Self {
            text: trimmed.to_ascii_lowercase(),
            indent: start.text.len() - unindented.len(),
            is_whole: start.is_whole,
        })
    }

    /// The whole message, if it is one line. `/model:` is `/model`.
    fn alone(&self) -> Option<&str> {
        if !self.is_whole || self.text.contains(['\n', '\r', '\u{2028}', '\u{2029}']) {
            return None;
        }
        let word = self.text.strip_suffix(':');
        let word = word.filter(|word| !word.contains([' ', '\t', ':']));
        Some(word.unwrap_or(&self.text))
    }
}

#[derive(Clone, Debug)]
struct CommandPatterns {
    bare: Regex,
    directives: Regex,
    with_text: Regex,
}

impl CommandPatterns {
    fn new<S: Borrow<str>>(
        bare: &[S],
        directives: &[S],
        with_text: &[S],
        with_one_line: &[S],
    ) -> Result<Self, regex::Error> {
        let [bare, with_text, with_one_line] = [bare, with_text, with_one_line].map(any_of);
        Ok(Self {
            bare: Regex::new(&format!("^{bare}$"))?,
            directives: Regex::new(&format!("^{}$", any_of(directives)))?,
            with_text: Regex::new(&format!(
                r"^(?:(?<one_line>{with_one_line})|{with_text})(?::[ \t\r\n]*|[ \t\r\n]+|$)"
            ))?,
        })
    }

    fn of_release(release: Releases, extra: &ExtraCommands) -> Result<Self, regex::Error> {
        let rows = |table: &[(Releases, &str)]| -> Vec<String> {
            let known = table.iter().filter(|row| [Both, release].contains(&row.0));
            known.map(|row| row.1.to_owned()).collect()
        };
        let literal = |words: &String| regex::escape(&words.trim().to_ascii_lowercase());
        let with_arguments = |words: &String| format!("{}( .*)?", literal(words));

        let mut bare = rows(tables::BARE);
        bare.extend(extra.bare.iter().map(literal));
        bare.extend(extra.with_arguments.iter().map(with_arguments));
        let mut with_text = rows(tables::WITH_TEXT);
        with_text.extend(extra.with_text.iter().map(literal));
        Self::new(
            &bare,
            &rows(tables::DIRECTIVES),
            &with_text,
            &rows(tables::WITH_ONE_LINE),
        )
    }

    fn read(&self, line: &CommandLine) -> Option<CommandKind> {
        self.bare(line)
            .or_else(|| self.with_text(line))
            .or_else(|| self.with_ignored_lines(line))
    }

    fn bare(&self, line: &CommandLine) -> Option<CommandKind> {
        let alone = line.alone()?;
        (self.bare.is_match(alone) || self.directives.is_match(alone)).then_some(CommandKind::Bare)
    }

    fn with_ignored_lines(&self, line: &CommandLine) -> Option<CommandKind> {
        let (first, _) = line.text.split_once('\n')?;
        let rest_at = line.indent + first.len() + 1;
        let is_command = self.bare.is_match(json::trim(first));
        is_command.then_some(CommandKind::WithIgnoredLines { rest_at })
    }

    fn with_text(&self, line: &CommandLine) -> Option<CommandKind> {
        let found = self.with_text.captures(&line.text)?;
        let length = found[0].len();
        // Where the start of a long message ends, its word may go on.
        (line.is_whole || length < line.text.len()).then(|| CommandKind::WithText {
            text_at: line.indent + length,
            one_line: found.name("one_line").is_some(),
        })
    }
}

fn any_of(rows: &[impl Borrow<str>]) -> String {
    const NOTHING: &str = r"[^\s\S]";
    if rows.is_empty() {
        return NOTHING.to_owned();
    }
    format!("(?:{})", rows.join("|").replace(' ', GAP))
}

fn read_plugins(line: &CommandLine, hello: &Hello) -> Option<CommandKind> {
    static PATTERNS: LazyLock<Vec<CommandPatterns>> = LazyLock::new(|| {
        let compile = |row: &tables::PluginRow| {
            fixed(CommandPatterns::new(
                &[row.bare],
                &[],
                &[],
                row.with_one_line,
            ))
        };
        tables::PLUGINS.iter().map(compile).collect()
    });
    let rows = tables::PLUGINS.iter().zip(PATTERNS.iter());
    rows.filter(|(row, _)| hello.plugins.contains(&row.id))
        .find_map(|(_, patterns)| patterns.read(line))
}

fn read_older_extras(line: &CommandLine) -> Option<CommandKind> {
    static PLUGINS: LazyLock<Regex> = LazyLock::new(|| {
        let row = any_of(&[tables::OLDER_PLUGINS]);
        fixed(Regex::new(&format!("^{row}$")))
    });
    // Not `!!! help` or `![an image](…)`, which are better off with the model.
    if regex!(r"^![ \t:]*[a-z0-9./~]").is_match(&line.text) {
        let mark_at = line.indent;
        return Some(CommandKind::Shell { mark_at });
    }
    PLUGINS
        .is_match(line.alone()?)
        .then_some(CommandKind::CommandOrText)
}

/// How many bytes at the start of a named caller's message are a command that they may use.
/// `more` has the first words of those that the operator allows besides.
pub(super) fn allowed_length(start: &MessageStart<'_>, more: &[String]) -> usize {
    static ALLOWED: LazyLock<CommandPatterns> = LazyLock::new(|| {
        let (alone, with_text) = (tables::ALLOWED_ALONE, tables::ALLOWED_WITH_TEXT);
        fixed(CommandPatterns::new(alone, &[], with_text, &[]))
    });
    let Some(line) = CommandLine::of(start) else {
        return 0;
    };
    let word = first_word(&line.text);
    // With no label, the gateway would quote the start of the first message, which is the block.
    if line.text.trim_end_matches(':') == "/name" {
        return 0;
    }
    match ALLOWED.bare(&line).or_else(|| ALLOWED.with_text(&line)) {
        Some(CommandKind::WithText { text_at, .. }) => text_at,
        Some(_) => start.text.len(),
        None if more.iter().any(|allowed| allowed == word) => line.indent + word.len(),
        None => 0,
    }
}

/// Whether a message is such a command, with no other in its text. A channel's cannot be disarmed
/// in part, so it is obeyed whole or not at all.
pub fn is_allowed_whole(message: &str, more: &[String]) -> bool {
    let allowed = allowed_length(&whole(message), more);
    let rest = message.get(allowed..).filter(|_| allowed > 0);
    rest.is_some_and(|rest| disarmed(rest, true) == rest)
}

fn whole(message: &str) -> MessageStart<'_> {
    MessageStart {
        text: message.into(),
        is_whole: true,
    }
}

/// Whether a command calls a model outside any run.
pub fn calls_model_itself(message: &str) -> bool {
    opens_with(message, "/btw /side /compact")
}

/// Whether a command joins a run that is under way, or has later messages do so.
pub fn steers(message: &str) -> bool {
    opens_with(message, "/steer /tell /queue")
}

/// Whether a command's text becomes its conversation's label.
pub(super) fn sets_label(message: &str) -> bool {
    opens_with(message, "/name")
}

/// Whether a command makes its conversation forget earlier turns.
pub(super) fn restarts(message: &str) -> bool {
    opens_with(message, "/new /reset /compact")
}

/// Whether a chat's command may have a model's name as its first words. Only the gateway can tell.
pub(super) fn may_name_a_model(message: &str) -> bool {
    opens_with(message, "/new /reset")
}

/// Whether a command's text stays out of its conversation, so that later turns will not see it.
pub(super) fn is_aside(message: &str) -> bool {
    opens_with(message, "/btw /side /loop /acp /codex /pair /voice /phone")
}

fn opens_with(message: &str, commands: &str) -> bool {
    let word = first_word(message).to_ascii_lowercase();
    commands.split(' ').any(|command| command == word)
}

fn first_word(message: &str) -> &str {
    let mut words =
        json::trim(message).split(|letter: char| letter == ':' || letter.is_whitespace());
    words.next().unwrap_or_default()
}

/// An older gateway looks for `/new` behind this marker, and if it is there drops all that came before.
pub(super) fn would_drop_the_block(message: Node<'_>) -> bool {
    const MARKER: &str = "[Current message - respond to this]";
    // In JSON only an escape of printable ASCII could spell the marker in another way.
    if !regex!(r"\[Current message - |\\u00[2-7]").is_match(message.raw()) {
        return false;
    }
    let text = message.text().unwrap_or_default();
    text.split_once(MARKER)
        .is_some_and(|(_, rest)| rest.contains('/'))
}

/// What a one-line command may leave of its text: an older gateway deletes what is in square brackets.
pub(super) fn without_brackets(message: &str) -> Cow<'_, str> {
    regex!(r"\[[^\]]+\]\s*").replace_all(message, "")
}

fn is_stop_phrase(trimmed: &str, release: Releases) -> bool {
    if trimmed.len() > MAX_STOP_PHRASE_LENGTH {
        return false;
    }
    let mut phrase = trimmed.to_lowercase();
    if release == Newer {
        phrase = without_punctuation(&phrase);
    }
    let rows = tables::STOP_PHRASES.iter();
    rows.filter(|row| [Both, release].contains(&row.0))
        .any(|(_, phrases)| phrases.contains(&&*phrase))
}

/// A newer gateway also stops at `Please  stop!`.
fn without_punctuation(phrase: &str) -> String {
    let words = phrase.split(json::is_space).filter(|word| !word.is_empty());
    let spaced = words.collect::<Vec<_>>().join(" ").replace(['’', '`'], "'");
    let unmarked = spaced.trim_end_matches(|mark| ".!?！？…,，。;；:：'\"”)]}".contains(mark));
    unmarked.trim_end_matches(' ').to_owned()
}
