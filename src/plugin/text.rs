//! Makes a text fit for the model: without tickets, forged tags or senders' names.

use std::sync::LazyLock;

use proxy_core::fixed;
use proxy_core::markup::{TICKET_CLOSING, TICKET_OPENING};
use proxy_core::scrub::{ScrubError, Scrubber};
use regex::{Regex, regex};
use serde::Deserialize;
use serde_json::Value;

use super::senders::Pseudonyms;

/// How the message starts in which the gateway quotes a group's history. No user can write it.
pub const RUNTIME_CONTEXT: &str = "<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>";

/// With the space before it, however short the gateway has cut it.
pub static TICKET: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = format!(r" ?{TICKET_OPENING}[0-9A-Za-z_-]*(?:{TICKET_CLOSING})?");
    fixed(Regex::new(&pattern))
});

#[derive(Deserialize)]
pub struct TextToClean {
    pub text: String,
    /// Whether it is the result of a tool that describes conversations or messages.
    #[serde(default)]
    names_people: bool,
}

pub struct Cleaner {
    pub scrubber: Scrubber,
    pub pseudonyms: Pseudonyms,
}

impl Cleaner {
    pub fn clean(&self, TextToClean { text, names_people }: TextToClean) -> String {
        let mut text = TICKET.replace_all(&text, "").into_owned();
        if names_people && self.pseudonyms.are_used() {
            text = self.pseudonyms.in_result(&text);
        }
        let quoted_line = regex!(r#"(?m)^".*"$"#);
        let whole = |text: &str| self.scrub(text);
        let cleaned = match text.starts_with(RUNTIME_CONTEXT) {
            true => in_pieces(&text, quoted_line, |line| self.quotation(line), whole),
            false => self.hiding_senders(&text, whole),
        };
        cleaned.unwrap_or_else(|error| format!("(context-proxy left this out: {error})"))
    }

    /// Each message is read alone, so that a tag in one never takes another with it.
    fn quotation(&self, line: &str) -> Cleaned {
        let Ok(quoted) = serde_json::from_str::<String>(line) else {
            return self.scrub(line);
        };
        let message = |line: &str| match serde_json::from_str::<Value>(line) {
            Ok(_) => Ok(self.scrubber.json(line)?.text.into_owned()),
            Err(_) => self.scrub(line),
        };
        // A line of a history, or of JSON about several messages.
        let one_line = regex!(r#"(?m)^(?:#\S|\d{4}-|\[?\{").*$"#);
        let by_message = |text: &str| in_pieces(text, one_line, message, |rest| self.scrub(rest));
        Ok(Value::from(self.hiding_senders(&quoted, by_message)?).to_string())
    }

    /// A forgery could take a header's end with it, or have a colon that seems to end a name.
    fn hiding_senders(&self, text: &str, scrub: impl Fn(&str) -> Cleaned) -> Cleaned {
        if !self.pseudonyms.are_used() {
            return scrub(text);
        }
        let scrubbed = scrub(&self.pseudonyms.in_headers(text))?;
        let text = self.pseudonyms.in_histories(&scrubbed);
        let text = self.pseudonyms.in_allowlist(&text);
        Ok(self.pseudonyms.in_keys(&text).into_owned())
    }

    /// As a string of a client's request, which may itself hold JSON.
    fn scrub(&self, text: &str) -> Cleaned {
        let scrubbed = self.scrubber.json(Value::from(text).to_string())?;
        serde_json::from_str(&scrubbed.text).map_err(|_| ScrubError::BadSpan)
    }
}

type Cleaned = Result<String, ScrubError>;

/// Rewrites each match of `piece`, and the text between them.
fn in_pieces(
    text: &str,
    piece: &Regex,
    inside: impl Fn(&str) -> Cleaned,
    between: impl Fn(&str) -> Cleaned,
) -> Cleaned {
    let (mut rewritten, mut end) = (String::new(), 0);
    for found in piece.find_iter(text) {
        rewritten += &between(&text[end..found.start()])?;
        rewritten += &inside(found.as_str())?;
        end = found.end();
    }
    Ok(rewritten + &between(&text[end..])?)
}
