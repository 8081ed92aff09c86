//! Puts pseudonyms where the gateway tells the model a sender's name, username, id or number.
//!
//! Each value has a pseudonym of its own, so a name in a group's history matches the one in a header.

use std::borrow::Cow;

use proxy_core::run::owner::sha256_hex;
use regex::{Captures, regex};
use serde_json::Value;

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
const PERSONAL_PREFIXES: [&str; 2] = ["sender", "forwardedfrom"];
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
const NOT_PEOPLE: [&str; 3] = ["OpenClaw", "User", "unknown sender"];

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

    pub fn in_keys<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let session_key = regex!(
            r"(agent:[\w-]+:(?:[\w-]+:){0,2}(?:direct|dm|slash|group|channel):)([\w+@.:!#=-]*\w)"
        );
        session_key.replace_all(text, |key: &Captures| {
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
