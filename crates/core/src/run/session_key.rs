//! Reads session keys: `agent:AGENT:CONVERSATION`, where a client may leave out the first two fields.

use std::sync::LazyLock;

use regex::Regex;

use super::AgentId;
use crate::{fixed, json};

/// The first field of the conversations that the gateway names itself.
const GATEWAYS_OWN: &str = "acp|agent-exec|cron|dashboard|direct|explicit|global|harness|helper|hook|main\
    |openai|openai-user|openresponses|openresponses-user|recovered|sdk|setup-inference|subagent|update-repair";
/// Its channels, whose conversations read like `telegram:group:ID` or `slack:work:direct:ID`.
const CHANNELS: &str = "bluebubbles|discord|feishu|googlechat|imessage|irc|line|matrix|mattermost|msteams\
    |nextcloud-talk|nostr|qqbot|signal|slack|sms|synology-chat|telegram|tlon|twitch|unknown|webchat|wechat|wecom\
    |whatsapp|zalo|zalouser";

/// The name of a conversation. Every spelling of one key gives the same [`agent`](Self::agent) and
/// [`name`](Self::name).
#[derive(Clone, Debug, PartialEq)]
pub struct SessionKey {
    agent: Option<AgentId>,
    /// The name with its capitals, which an account's id in it may need.
    spelled: String,
}

impl SessionKey {
    pub fn parse(text: &str) -> Option<Self> {
        let (agent, name) = split(text);
        (!name.is_empty()).then(|| Self {
            agent: agent.map(|agent| AgentId::parse(agent).unwrap_or_default()),
            spelled: name.to_owned(),
        })
    }

    /// The gateway gives a key that names no agent to the one that the request is for.
    pub fn or_agent(mut self, agent: Option<AgentId>) -> Self {
        self.agent = self.agent.or(agent);
        self
    }

    /// `None` is the gateway's default, where that is not known.
    pub fn agent(&self) -> Option<&AgentId> {
        self.agent.as_ref()
    }

    /// All that follows the agent, in lower case.
    pub fn name(&self) -> String {
        self.spelled.to_lowercase()
    }

    /// Whether this is the agent's home conversation, for which the gateway may have another name.
    pub fn is_main(&self) -> bool {
        self.spelled.eq_ignore_ascii_case("main")
    }

    /// The key of an OpenAI request once its `user` has been replaced. With no `user` it has none.
    pub fn renamed_for_user(mut self, user: &str) -> Option<Self> {
        if let Some(namespace) = self
            .gateway_namespace()
            .filter(|name| name.ends_with("-user"))
        {
            self.spelled = (!user.is_empty()).then(|| format!("{namespace}:{user}"))?;
        }
        Some(self)
    }

    /// `dashboard` for `agent:main:dashboard:UUID`; `None` for a key that a client made up.
    fn gateway_namespace(&self) -> Option<&str> {
        static FORMS: LazyLock<Regex> = LazyLock::new(|| {
            let peer = "(?::[^:]*)?:(?:direct|dm|group|channel|slash)";
            fixed(Regex::new(&format!(
                "(?i)^(?:{GATEWAYS_OWN}|(?:{CHANNELS}){peer})(?::|$)"
            )))
        });
        let namespace = self.spelled.split(':').next();
        namespace.filter(|_| FORMS.is_match(&self.spelled))
    }
}

/// The agent, if the key names one, and the conversation.
fn split(session_key: &str) -> (Option<&str>, &str) {
    let key = json::trim(session_key);
    let mut fields = key.splitn(3, ':');
    match (fields.next(), fields.next(), fields.next()) {
        (Some(first), Some(agent), Some(name)) if first.eq_ignore_ascii_case("agent") => {
            (Some(agent), name)
        }
        _ => (None, key),
    }
}

/// The operator's description of where a session key holds the account.
#[derive(Debug)]
pub struct SessionKeyPattern {
    regex: Regex,
    /// As the operator wrote them.
    fields: Vec<String>,
}

impl SessionKeyPattern {
    /// `*` is any one field between colons, or everything left when it comes last. As in a key, the
    /// agent may be left out.
    pub fn new(pattern: &str) -> Result<Self, String> {
        if pattern.matches("{account}").count() != 1 {
            return Err("must contain `{account}` once, as in \"agent:*:{account}:*\"".into());
        }
        let has_agent = pattern.to_lowercase().starts_with("agent:");
        let pattern: &str = &format!("{}{pattern}", if has_agent { "" } else { "agent:*:" });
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
    pub fn account(&self, key: &SessionKey) -> Option<String> {
        let is_asked_for = |namespace: &str| {
            let mut fields = self.fields.iter();
            fields.any(|field| field.eq_ignore_ascii_case(namespace))
        };
        if !key.gateway_namespace().is_none_or(is_asked_for) {
            return None;
        }
        let agent = key.agent.clone().unwrap_or_default();
        let whole = format!("agent:{}:{}", agent.as_str(), key.spelled);
        Some(self.regex.captures(&whole)?.get(1)?.as_str().to_owned())
    }
}
