//! Rebuilds Discord's messages from a short list of safe fields, with people under pseudonyms.

use std::collections::HashMap;

use proxy_core::block::pii::is_unspaced;
use proxy_core::block::segment::Text;
use proxy_core::run::token::{pseudonym, snowflake};
use proxy_core::scrub::Scrubber;
use regex::{Captures, Match, Regex, regex};
use serde_json::{Value, json};

use super::action::FORWARD;
use super::text;
use crate::value::{items, members};

/// Never taken for a name, or anyone could change what others said by calling themselves "Not".
#[rustfmt::skip]
const PLAIN_WORDS: [&str; 48] = [
    "no", "not", "never", "none", "don", "dont", "cannot", "yes", "only", "all", "any", "must", "can", "should", "do", "does",
    "is", "are", "was", "be", "am", "the", "an", "this", "that", "it", "me", "my", "we", "you", "your", "he", "she", "they",
    "and", "or", "but", "if", "of", "to", "in", "on", "at", "for", "with", "from", "without", "unless",
];

pub struct Redactor<'a> {
    secret: &'a str,
    scrubber: &'a Scrubber,
    /// These keep their ids, which the agent needs in order to mention them.
    bots: &'a [u64],
    /// The names and ids of the people in this response, in lower case, each with the person's id.
    people: HashMap<String, String>,
    any_of_them: Option<Regex>,
}

impl<'a> Redactor<'a> {
    pub fn new(secret: &'a str, bots: &'a [u64], scrubber: &'a Scrubber, response: &Value) -> Self {
        let mut people = HashMap::new();
        collect_people(response, &mut people);
        let mut names: Vec<_> = people.keys().collect();
        names.sort_by_key(|name| std::cmp::Reverse(name.len()));
        let names: Vec<_> = names.into_iter().map(|name| regex::escape(name)).collect();
        let pattern = format!(r"(?i)(?<kept>\x00[^\x00]*\x00)|{}", names.join("|"));
        Self {
            secret,
            scrubber,
            bots,
            any_of_them: Regex::new(pattern.trim_end_matches('|')).ok(),
            people,
        }
    }

    /// One message, or a list of them.
    pub fn messages(&self, response: &Value) -> Value {
        match response.as_array() {
            Some(list) => list.iter().map(|message| self.message(message)).collect(),
            None => self.message(response),
        }
    }

    fn message(&self, found: &Value) -> Value {
        let mut message = self.own_fields(found);
        let (reference, quoted) = (&found["message_reference"], &found["referenced_message"]);
        if reference.is_object() {
            message["message_reference"] = json!({
                "type": u8::from(reference["type"] == FORWARD),
                "message_id": id(&reference["message_id"]),
                "channel_id": id(&reference["channel_id"]),
            });
        }
        if quoted.is_object() && quoted["channel_id"] == found["channel_id"] {
            message["referenced_message"] = self.own_fields(quoted);
        }
        message
    }

    fn own_fields(&self, found: &Value) -> Value {
        let time = |time: &Value| {
            let time = time.as_str()?;
            let is_valid = chrono::DateTime::parse_from_rfc3339(time).is_ok();
            is_valid.then(|| time.to_owned())
        };
        let author = found["author"]["id"].as_str().unwrap_or_default();
        let attachments = items(&found["attachments"]).map(|file| {
            json!({"size": file["size"].as_u64(), "content_type": file["content_type"].as_str().map(|kind| self.text(kind))})
        });
        json!({
            "id": id(&found["id"]),
            "channel_id": id(&found["channel_id"]),
            "type": found["type"].as_u64(),
            "timestamp": time(&found["timestamp"]),
            "edited_timestamp": time(&found["edited_timestamp"]),
            "author": {
                "id": if self.is_allowed_bot(author) { author.into() } else { pseudonym(self.secret, author) },
                "username": pseudonym(self.secret, author),
                "bot": found["author"]["bot"] == true,
            },
            "content": self.text(&text::of(found)),
            "attachments": attachments.collect::<Vec<_>>(),
        })
    }

    fn is_allowed_bot(&self, id: &str) -> bool {
        snowflake(id).is_some_and(|id| self.bots.contains(&id))
    }

    fn text(&self, content: &str) -> String {
        let markup = regex!(
            r"(?i)<@!?(?<user>[0-9]+)>|(?:https?://|\b)(?:(?:cdn|media|images-ext-[0-9])\.discordapp\.(?:com|net)|(?:\w+\.)?discord(?:app)?\.com/users)/\S*"
        );
        let masked = Text::masked(content, self.scrubber).into_string();
        // NULs, which `Text` has none of, fence what is written here off from the names' pattern.
        let marked = markup.replace_all(&masked, |found: &Captures<'_>| match found.name("user") {
            Some(user) if self.is_allowed_bot(user.as_str()) => format!("\0{}\0", &found[0]),
            Some(user) => format!("\0@{}\0", pseudonym(self.secret, user.as_str())),
            None => "\0(link)\0".into(),
        });
        let Some(any_of_them) = &self.any_of_them else {
            return "(withheld)".into();
        };
        let renamed = any_of_them.replace_all(&marked, |found: &Captures<'_>| {
            let is_kept =
                found.name("kept").is_some() || is_inside_a_word(&marked, found.get_match());
            match self.people.get(&found[0].to_lowercase()) {
                _ if is_kept => found[0].to_owned(),
                Some(id) => pseudonym(self.secret, id),
                None => "(name)".into(),
            }
        });
        Text::trusted(&renamed, self.scrubber).into_string()
    }
}

fn id(value: &Value) -> Option<String> {
    value.as_str().and_then(snowflake).map(|id| id.to_string())
}

fn is_inside_a_word(text: &str, name: Match<'_>) -> bool {
    let is_spelling = |letter: Option<char>| {
        letter.is_some_and(|letter| letter.is_alphanumeric() && !is_unspaced(letter))
    };
    (is_spelling(text[..name.start()].chars().next_back())
        && is_spelling(name.as_str().chars().next()))
        || (is_spelling(name.as_str().chars().next_back())
            && is_spelling(text[name.end()..].chars().next()))
}

/// Anything with a `username` is a user, wherever Discord puts it. A webhook counts as a bot, but
/// may carry the name of a person on another network.
fn collect_people(value: &Value, people: &mut HashMap<String, String>) {
    let is_relayed = value["webhook_id"].is_string();
    let user = if is_relayed { &value["author"] } else { value };
    if let (Some(id), Some(username)) = (user["id"].as_str(), user["username"].as_str())
        && (is_relayed || user["bot"] != true)
    {
        let shown = [user["global_name"].as_str(), is_relayed.then_some(username)];
        let shown = shown.into_iter().flatten();
        let words = shown.flat_map(|name| name.split(|letter: char| !letter.is_alphanumeric()));
        let names = words.chain([username, id]).filter_map(maskable);
        people.extend(names.map(|name| (name, id.to_owned())));
    }
    // These have no id, so each name stands for itself.
    for name in text::embed_authors(value).filter_map(maskable) {
        people.entry(name.clone()).or_insert(name);
    }
    for inner in items(value).chain(members(value).map(|(_, member)| member)) {
        collect_people(inner, people);
    }
}

/// The name in lower case, unless it is too short or too common to be replaced.
fn maskable(name: &str) -> Option<String> {
    let name = name.to_lowercase();
    (name.chars().count() >= 2 && !PLAIN_WORDS.contains(&name.as_str())).then_some(name)
}
