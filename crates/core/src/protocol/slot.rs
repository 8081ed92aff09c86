//! The place in a request where the context goes.

use std::ops::Range;

use super::disarm::disarmed;
use super::refusal::Refusal;
use crate::json::{self, Edit, Node};

/// The characters that end a line in JavaScript.
const LINE_ENDS: [char; 4] = ['\n', '\r', '\u{2028}', '\u{2029}'];

/// Offsets are the request's own, and all text here is written as JSON.
#[derive(Debug, Default)]
pub struct Slot {
    /// Where the user's words start.
    start: usize,
    /// Where they end.
    end: usize,
    /// Written around the context: a separator, or the string itself where there was none.
    before: String,
    after: String,
    /// Set where the gateway would lose all but the first line: the message with its lines joined.
    one_line: Option<JoinedLines>,
    /// The slot is in JSON that is itself written inside a string.
    is_nested: bool,
    limit: Option<LengthLimit>,
    /// The gateway obeys a directive such as `/model x` wherever it stands in this message.
    has_directives: bool,
    /// The gateway reads the first words itself, so the context goes after the last.
    is_after_words: bool,
}

#[derive(Debug)]
struct JoinedLines {
    /// All between the message's quotes.
    span: Range<usize>,
    command: String,
    words: String,
}

/// In UTF-16 units, as JavaScript counts.
#[derive(Debug)]
struct LengthLimit {
    most: usize,
    used: usize,
}

impl Slot {
    /// At the start of a string.
    pub fn in_string(string: Node<'_>) -> Self {
        Self {
            start: string.span().start + 1,
            end: string.span().start + trim_written_end(string.raw()).len(),
            ..Self::default()
        }
    }

    /// At an offset in a string's text, behind a `separator`.
    pub fn after_command(string: Node<'_>, offset: usize, separator: &str) -> Self {
        let start = string.locator()(offset);
        Self {
            start,
            end: Self::in_string(string).end.max(start),
            before: json::escape(separator),
            ..Self::default()
        }
    }

    /// As a new first member of an object.
    pub fn as_first_member(object: Node<'_>, key: &str) -> Self {
        let is_alone = object.members().next().is_none();
        Self::as_first_child(object, format!(r#""{key}":""#), "\"", is_alone)
    }

    /// In a new first item of an array. `opening` is that object, up to the quote that opens its text.
    pub fn as_first_item(array: Node<'_>, opening: String) -> Self {
        let is_alone = array.items().next().is_none();
        Self::as_first_child(array, opening, "\"}", is_alone)
    }

    fn as_first_child(parent: Node<'_>, before: String, closing: &str, is_alone: bool) -> Self {
        let start = parent.span().start + 1;
        Self {
            start,
            end: start,
            before,
            after: format!("{closing}{}", if is_alone { "" } else { "," }),
            ..Self::default()
        }
    }

    /// For a command that keeps one line. `text` is the whole of `string`, and the words start at `offset`.
    pub fn on_one_line(mut self, string: Node<'_>, text: &str, offset: usize) -> Self {
        let (command, words) = text.split_at(offset);
        if let Some(line_end) = words.find(LINE_ENDS) {
            self.end = self.end.min(string.locator()(offset + line_end));
        }
        let join = |lines: &str| json::escape(&lines.replace(LINE_ENDS, " "));
        self.one_line = Some(JoinedLines {
            span: string.span().start + 1..string.span().end - 1,
            command: join(command),
            words: join(words),
        });
        self
    }

    /// Moves a slot in the JSON that `string` holds to the request that holds `string`.
    pub fn nested_in(self, string: Node<'_>) -> Self {
        let mut locate = string.locator();
        Self {
            start: locate(self.start),
            end: locate(self.end),
            is_nested: true,
            ..self
        }
    }

    /// For a `text` that the gateway takes only up to `most` UTF-16 units.
    pub fn limited_to(mut self, most: usize, text: &str) -> Self {
        let used = text.encode_utf16().count();
        self.limit = Some(LengthLimit { most, used });
        self
    }

    /// The edit that joins a command's lines replaces the user's words, and any marks in them.
    pub fn with_disarmed_line(mut self, words: &str) -> Self {
        if let Some(joined) = &mut self.one_line {
            joined.words = json::escape(&disarmed(words, true).replace(LINE_ENDS, " "));
        }
        self
    }

    pub fn among_directives(mut self, has_directives: bool) -> Self {
        self.has_directives = has_directives;
        self
    }

    /// For a command whose first words may be arguments, as in `/new MODEL text`.
    pub fn after_words(mut self) -> Self {
        self.is_after_words = self.end > self.start;
        self
    }

    /// The edit that puts `context` before the user's words.
    pub fn prepend(self, context: &str) -> Result<Edit, Refusal> {
        let context = match self.has_directives {
            true => disarmed(context, false),
            false => context.to_owned(),
        };
        let Some(joined) = &self.one_line else {
            return match self.is_after_words {
                true => self.append(&format!("\n\n{context}")),
                false => self.insertion(self.start, &format!("{context}\n\n")),
            };
        };
        // Such commands may also drop whatever stands in square brackets.
        let line = context.split_whitespace().collect::<Vec<_>>().join(" ");
        let line = line.replace('[', "(").replace(']', ")");
        let JoinedLines { command, words, .. } = joined;
        let with = match self.is_after_words {
            true => format!(
                "{command}{}{} {}",
                self.before,
                words.trim_end(),
                json::escape(&line)
            ),
            false => format!(
                "{command}{} {words}",
                self.insertion(self.start, &line)?.with
            ),
        };
        let span = joined.span.clone();
        Ok(Edit { span, with })
    }

    /// The edit that puts `suffix` after the user's words, or after the one line that a command keeps.
    pub fn append(self, suffix: &str) -> Result<Edit, Refusal> {
        if self.end == self.start {
            return self.insertion(self.start, suffix);
        }
        let words_only = Self {
            before: String::new(),
            ..self
        };
        words_only.insertion(words_only.end, suffix)
    }

    fn insertion(&self, at: usize, text: &str) -> Result<Edit, Refusal> {
        if let Some(LengthLimit { most, used }) = self.limit
            && used + text.encode_utf16().count() > most
        {
            return Err(Refusal::TooLong { limit: most });
        }
        let mut with = format!("{}{}{}", self.before, json::escape(text), self.after);
        if self.is_nested {
            with = json::escape(&with);
        }
        Ok(Edit::insert(at, &with))
    }
}

/// A string as it is written, without its closing quote and the white space before that.
fn trim_written_end(written: &str) -> &str {
    let mut rest = written.strip_suffix('"').unwrap_or(written);
    loop {
        rest = rest.trim_end_matches(json::is_space);
        let Some(before_letter) = rest.strip_suffix(['n', 'r', 't']) else {
            return rest;
        };
        let backslashes = before_letter.len() - before_letter.trim_end_matches('\\').len();
        if backslashes % 2 == 0 {
            return rest;
        }
        rest = &before_letter[..before_letter.len() - 1];
    }
}
