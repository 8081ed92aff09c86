//! Puts pseudonyms where the gateway tells the model a sender's name, username, id or number.
//!
//! Each value has a pseudonym of its own, so a name in a group's history matches the one in a header.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::sync::LazyLock;

use itertools::Itertools;
use proxy_core::fixed;
use proxy_core::run::owner::sha256_hex;
use regex::{Captures, Regex, regex};
use serde_json::{Map, Value};

use crate::config::PluginSettings;

const PREFIX: &str = "anon-";
/// The members of the gateway's JSON that name a person, in lower case and without `_`.
const PERSONAL: [&str; 9] = [
    "from",
    "username",
    "title",
    "signature",
    "mentioneduserids",
    "groupmembers",
    "conversationlabel",
    "displayname",
    "derivedtitle",
];
const PERSONAL_PREFIXES: [&str; 4] = [
    "sender",
    "forwardedfrom",
    "replytosender",
    "replytoforwardedfrom",
];
/// These hold an id after the channel's name.
const ADDRESSES: [&str; 7] = [
    "chatid",
    "to",
    "lastto",
    "target",
    "peerid",
    "userid",
    "nativechannelid",
];
/// How the gateway labels its own messages in a history.
pub const NOT_PEOPLE: [&str; 3] = ["OpenClaw", "User", "unknown sender"];
/// A session key up to the id of its chat, and then that id.
pub const SESSION_KEY: &str = r"((?:agent:[\w-]+:(?:[\w-]+:){0,2}|sessionUrl=[^\s=]+?/)(?:direct|dm|slash|group|channel)[:/])([\w+@.:!#=%/~-]*[\w])";

pub struct Pseudonyms {
    /// `None` where senders are shown.
    secret: Option<String>,
}

impl Pseudonyms {
    pub fn new(settings: &PluginSettings) -> Self {
        let secret = settings.secret.expose();
        Self {
            secret: settings.hides_senders.then(|| secret.clone()),
        }
    }

    /// For the fields of a channel's message. Where one is prose, only `names` can be found in it.
    pub fn in_fields(
        &self,
        mut fields: Map<String, Value>,
        names: &[String],
    ) -> Map<String, Value> {
        let names = names.iter().filter(|name| !name.trim().is_empty());
        let longest_first = names.sorted_by_key(|name| Reverse(name.len()));
        let any_name = longest_first.map(|name| regex::escape(name)).join("|");
        let words = Regex::new(&format!(r"\b{{start-half}}(?:{any_name})\b{{end-half}}")).ok();
        let words = words.filter(|_| !any_name.is_empty());
        for (name, value) in &mut fields {
            self.in_value(value, &name.to_lowercase(), false);
            if let (Value::String(text), Some(words)) = (value, &words)
                && !text.starts_with(PREFIX)
            {
                *text = words
                    .replace_all(text, |name: &Captures| self.of(&name[0]))
                    .into();
            }
        }
        fields
    }

    /// For the system prompt's list of owners.
    pub fn in_allowlist<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let list = regex!(r"(Allowlisted senders: )(.+)(\. Allowlisted != owner)");
        list.replace_all(text, |list: &Captures| {
            let owners = list[2].split(", ").map(|id| self.of(id)).join(", ");
            format!("{}{owners}{}", &list[1], &list[3])
        })
    }

    /// For a session key, also as the path of a `sessionUrl`.
    pub fn in_keys<'a>(&self, text: &'a str) -> Cow<'a, str> {
        static KEY: LazyLock<Regex> = LazyLock::new(|| fixed(Regex::new(SESSION_KEY)));
        KEY.replace_all(text, |key: &Captures| {
            format!("{}{}", &key[1], self.of(&key[2]))
        })
    }

    pub fn in_headers<'a>(&self, text: &'a str) -> Cow<'a, str> {
        // The gateway writes a header as its own label, and then one line of fenced JSON.
        regex!(r"(⟦openclaw:ctx⟧\n```json\n)(.+)").replace_all(text, |header: &Captures| {
            format!("{}{}", &header[1], self.in_result(&header[2]))
        })
    }

    pub fn in_histories<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let line = |line: &Captures| match NOT_PEOPLE.contains(&&line[2]) {
            true => line[0].to_owned(),
            false => format!("{}{}: ", &line[1], self.of(&line[2])),
        };
        let speaker = regex!(
            r"(\n(?:#\S+ )?(?:\d{4}-\S+ \S+ \S+ )?(?:\[reply target\] )?(?:->#\S+ )?)(.+?): "
        );
        regex!(r"⟦openclaw:ctx⟧(?:\n[^`\n].*)+").replace_all(text, |history: &Captures| {
            speaker.replace_all(&history[0], line).into_owned()
        })
    }

    /// For JSON, which may be quoted in other JSON, or fenced in a text.
    pub fn in_result(&self, text: &str) -> String {
        match serde_json::from_str(text) {
            Ok(found @ (Value::Object(_) | Value::Array(_))) => {
                let mut hidden = found.clone();
                self.in_value(&mut hidden, "", false);
                if hidden == found {
                    text.to_owned()
                } else {
                    hidden.to_string()
                }
            }
            _ => {
                let fenced = |json: &Captures| {
                    format!("{}{}\n```", &json[1], self.in_result(&json[2]).trim_end())
                };
                let fenced_json = regex!(r"(?s)(```json\n)(.+?\n)```");
                fenced_json.replace_all(text, fenced).into_owned()
            }
        }
    }

    /// `name` is that of the member which holds the value.
    fn in_value(&self, value: &mut Value, name: &str, is_inside_personal: bool) {
        let is_prefix = |start: &&str| name.starts_with(start);
        let is_personal = is_inside_personal
            || PERSONAL.contains(&name)
            || PERSONAL_PREFIXES.iter().any(is_prefix);
        match value {
            Value::Object(members) => {
                for (key, member) in members {
                    let is_label = name == "origin" && key == "label";
                    let key = key.to_lowercase().replace('_', "");
                    self.in_value(member, &key, is_personal || is_label);
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.in_value(item, name, is_personal);
                }
            }
            Value::String(text) if NOT_PEOPLE.contains(&text.as_str()) => {}
            Value::String(text) if is_personal => *text = self.of(text),
            Value::String(text) if ADDRESSES.contains(&name) => {
                *text = self.of(text.split_once(':').map_or(text.as_str(), |(_, id)| id));
            }
            Value::String(text) => *text = self.in_result(text),
            Value::Number(id) if is_personal || ADDRESSES.contains(&name) => {
                *value = self.of(&id.to_string()).into();
            }
            _ => {}
        }
    }

    pub fn are_used(&self) -> bool {
        self.secret.is_some()
    }

    /// Without the secret, nobody can try all phone numbers to find whose it is.
    fn of(&self, value: &str) -> String {
        let digits = value.strip_prefix(PREFIX);
        let is_hidden = digits.is_some_and(|digits| u64::from_str_radix(digits, 16).is_ok());
        match self.secret.as_ref().filter(|_| !is_hidden) {
            Some(secret) => {
                let digest = sha256_hex(&format!("{secret}\n{}", value.to_lowercase()));
                format!("{PREFIX}{}", &digest[..10])
            }
            None => value.to_owned(),
        }
    }
}
