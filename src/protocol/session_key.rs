//! Reads session keys: `agent:AGENT:CONVERSATION`, where a client may leave out the first two fields.

use std::sync::LazyLock;

use regex::Regex;

use super::agent::strip_prefix_in_any_case;
use crate::json;
use crate::pattern::fixed;

/// The first field of the conversations that the gateway names itself.
const GATEWAYS_OWN: &str = "acp|agent-exec|cron|dashboard|direct|explicit|global|harness|helper|hook|main\
    |openai|openai-user|openresponses|openresponses-user|recovered|sdk|setup-inference|subagent|update-repair";
/// Its channels, whose conversations read like `telegram:group:ID` or `slack:work:direct:ID`.
const CHANNELS: &str = "bluebubbles|discord|feishu|googlechat|imessage|irc|line|matrix|mattermost|msteams\
    |nextcloud-talk|nostr|qqbot|signal|slack|sms|synology-chat|telegram|tlon|twitch|unknown|webchat|wechat|wecom\
    |whatsapp|zalo|zalouser";

/// A session key without its `agent:NAME:`, which the gateway adds where a client leaves it out.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Conversation(String);

impl Conversation {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn new(session_key: &str) -> Option<Self> {
        let (_, name) = split(session_key);
        (!name.is_empty()).then(|| Self(name.to_lowercase()))
    }
}

pub(super) fn agent(session_key: &str) -> Option<&str> {
    split(session_key).0
}

/// The agent, if the key names one, and the conversation.
fn split(session_key: &str) -> (Option<&str>, &str) {
    let key = json::trim(session_key);
    match strip_prefix_in_any_case(key, "agent:").and_then(|rest| rest.split_once(':')) {
        Some((agent, conversation)) => (Some(agent), conversation),
        None => (None, key),
    }
}

/// `dashboard` for `agent:main:dashboard:UUID`; `None` for a key that a client made up.
fn gateway_namespace(session_key: &str) -> Option<&str> {
    static FORMS: LazyLock<Regex> = LazyLock::new(|| {
        let peer = "(?::[^:]*)?:(?:direct|dm|group|channel|slash)";
        fixed(Regex::new(&format!(
            "(?i)^(?:{GATEWAYS_OWN}|(?:{CHANNELS}){peer})(?::|$)"
        )))
    });
    let (_, conversation) = split(session_key);
    let namespace = conversation.split(':').next();
    namespace.filter(|_| FORMS.is_match(conversation))
}

/// The operator's description of where a session key holds the account.
#[derive(Debug)]
pub struct SessionKeyPattern {
    regex: Regex,
    /// As the operator wrote them.
    fields: Vec<String>,
}

impl SessionKeyPattern {
    /// `*` is any one field between colons, or everything left when it comes last.
    pub fn new(pattern: &str) -> Result<Self, String> {
        if pattern.matches("{account}").count() != 1 {
            return Err("must contain `{account}` once, as in \"agent:*:{account}:*\"".into());
        }
        let (start, rest) = pattern
            .strip_suffix(":*")
            .map_or((pattern, ""), |start| (start, ":.*"));
        let start = regex::escape(start)
            .replace(r"\*", "[^:]*")
            .replace(r"\{account\}", "([^:]+)");
        let regex = Regex::new(&format!("(?is)^{start}{rest}$"));
        let (_, conversation) = split(pattern);
        Ok(Self {
            regex: regex.map_err(|error| error.to_string())?,
            fields: conversation.split(':').map(str::to_owned).collect(),
        })
    }

    /// A key that the gateway made names no account, unless the pattern asks for such keys by name,
    /// as `agent:*:openai-user:{account}` does.
    pub fn account<'a>(&self, session_key: &'a str) -> Option<&'a str> {
        if let Some(namespace) = gateway_namespace(session_key)
            && !self
                .fields
                .iter()
                .any(|field| field.eq_ignore_ascii_case(namespace))
        {
            return None;
        }
        let found = self.regex.captures(json::trim(session_key))?;
        Some(found.get(1)?.as_str())
    }
}
