//! Reads session keys: `agent:AGENT:CONVERSATION`, where a client may leave out the first two fields.

use std::fmt;
use std::sync::LazyLock;

use regex::{Regex, RegexSet, RegexSetBuilder};

use super::AgentId;
use super::owner::{Owner, sha256_hex};
use crate::{fixed, json};

/// The first field of the conversations that the gateway names itself.
const GATEWAYS_OWN: &str = "acp|agent-exec|cron|dashboard|direct|explicit|global|harness|helper|hook|main\
    |openai|openai-user|openresponses|openresponses-user|recovered|sdk|setup-inference|subagent|update-repair";
/// Its channels, whose conversations read like `telegram:group:ID` or `slack:work:direct:ID`.
const CHANNELS: &str = "bluebubbles|discord|feishu|googlechat|imessage|irc|line|matrix|mattermost|msteams\
    |nextcloud-talk|nostr|qqbot|signal|slack|sms|synology-chat|telegram|tlon|twitch|unknown|webchat|wechat|wecom\
    |whatsapp|zalo|zalouser";

const PEERS: &str = "direct|dm|group|channel|slash";
/// The gateway puts these before an OpenAI request's `user`.
const USER_PREFIXES: [&str; 2] = ["openai-user:", "openresponses-user:"];
/// The Control UI gives titles and short links only to keys that start with this.
const DASHBOARD: &str = "dashboard:";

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

    /// `name` as a key of `agent`, or of the gateway's default.
    pub fn spell(agent: Option<&AgentId>, name: &str) -> String {
        agent.map_or(name.to_owned(), |agent| {
            format!("agent:{}:{name}", agent.as_str())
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

    /// As the gateway stores it, but for its capitals.
    pub fn whole(&self) -> String {
        let agent = self.agent().map_or(AgentId::MAIN, AgentId::as_str);
        ["agent", agent, &self.spelled].join(":")
    }

    /// The same for every spelling of one key.
    pub fn canonical(&self) -> String {
        self.whole().to_lowercase()
    }

    /// Tells conversations apart in a log, where a key could name a person.
    pub fn fingerprint(&self) -> String {
        sha256_hex(&self.canonical())[..16].to_owned()
    }

    /// The owner whose tag it has.
    pub fn tagged_owner(&self) -> Option<Owner> {
        let (field, _) = self.spelled[tag_offset(&self.spelled)..].split_once(':')?;
        Owner::from_tag(field)
    }

    /// Where a client may have put its account's id. No word of the gateway's is taken for one.
    pub(super) fn first_field(&self) -> Option<&str> {
        let field = self.spelled.split(':').next();
        field.filter(|_| self.gateway_namespace().is_none())
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.agent == other.agent && self.name() == other.name()
    }

    pub fn is_for_openai_user(&self) -> bool {
        prefix(&self.spelled, &USER_PREFIXES).is_some()
    }

    pub fn is_sub_agent(&self) -> bool {
        self.name().starts_with("subagent:")
    }

    /// Whether the gateway made it for itself or a channel, and not at a client's request.
    pub fn is_reserved(&self) -> bool {
        let is_for_clients = |namespace: &str| {
            let namespace = namespace.to_lowercase();
            namespace.starts_with("open") || ["dashboard", "subagent"].contains(&&*namespace)
        };
        !self.gateway_namespace().is_none_or(is_for_clients)
    }

    /// Whether it has the shape of a channel's chat. A plugin can add a channel of any name.
    pub fn may_be_channel_chat(&self) -> bool {
        let is_peer = |field: &str| PEERS.split('|').any(|peer| peer == field);
        self.name().split(':').skip(1).take(2).any(is_peer)
    }

    /// `dashboard` for `agent:main:dashboard:UUID`; `None` for a key that a client made up.
    fn gateway_namespace(&self) -> Option<&str> {
        static FORMS: LazyLock<Regex> = LazyLock::new(|| {
            let peer = format!("(?::[^:]*)?:(?:{PEERS})");
            fixed(Regex::new(&format!(
                "(?i)^(?:{GATEWAYS_OWN}|(?:{CHANNELS}){peer})(?::|$)"
            )))
        });
        let namespace = self.spelled.split(':').next();
        namespace.filter(|_| FORMS.is_match(&self.spelled))
    }
}

impl fmt::Display for SessionKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Self::spell(self.agent(), &self.spelled))
    }
}

/// A key as a client wrote it, with `owner`'s tag put in. The gateway shows keys to the model, so an
/// OpenAI request's `user`, which may name a person, gives way to its digest.
pub fn tagged(written: &str, owner: &Owner) -> String {
    let key = json::trim(written);
    let (_, name) = split(key);
    let (before, after) = key.split_at(key.len() - name.len() + tag_offset(name));
    let is_digest = matches!(Owner::from_tag(after), Some(Owner::Unknown(_)));
    let after = match prefix(name, &USER_PREFIXES).is_some() && !is_digest {
        true => Owner::unknown(&after.to_lowercase()).tag(),
        false => after.to_owned(),
    };
    format!("{before}{}:{after}", owner.tag())
}

fn tag_offset(name: &str) -> usize {
    let kept = prefix(name, &USER_PREFIXES).or(prefix(name, &[DASHBOARD]));
    kept.map_or(0, str::len)
}

fn prefix<'a>(name: &str, prefixes: &[&'a str]) -> Option<&'a str> {
    let starts = |prefix: &&str| {
        name.get(..prefix.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(prefix))
    };
    prefixes.iter().copied().find(starts)
}

/// The agent, if the key names one, and the conversation. The older gateway skips empty fields.
fn split(session_key: &str) -> (Option<&str>, &str) {
    fn field(text: &str) -> Option<(&str, &str)> {
        text.trim_start_matches(':').split_once(':')
    }
    let key = json::trim(session_key);
    let prefixed = field(key).filter(|(first, _)| first.eq_ignore_ascii_case("agent"));
    match prefixed.and_then(|(_, rest)| field(rest)) {
        Some((agent, name)) => (Some(agent), name.trim_start_matches(':')),
        None => (None, key),
    }
}

/// Session keys as the operator lists them. A `*` is any text, and the agent may be left out.
#[derive(Debug, Default)]
pub struct KeyList(RegexSet);

impl KeyList {
    pub fn new(globs: &[String]) -> Result<Self, String> {
        let regex = |glob: &String| {
            let has_agent = glob.to_lowercase().starts_with("agent:");
            let agent = if has_agent { "" } else { "agent:[^:]*:" };
            format!("^{agent}{}$", regex::escape(glob).replace(r"\*", ".*"))
        };
        let mut set = RegexSetBuilder::new(globs.iter().map(regex));
        let set = set.case_insensitive(true).dot_matches_new_line(true);
        set.build().map(Self).map_err(|error| error.to_string())
    }

    pub fn contains(&self, key: &SessionKey) -> bool {
        !self.0.is_empty() && self.0.is_match(&key.whole())
    }

    /// As regular expressions, which JavaScript can read too.
    pub fn patterns(&self) -> &[String] {
        self.0.patterns()
    }
}

/// The operator's description of where a session key holds the account.
#[derive(Clone, Debug)]
pub struct SessionKeyPattern {
    regex: Regex,
    /// As the operator wrote them.
    fields: Vec<String>,
    /// The piece of the pattern that holds the account and no `*`.
    around_account: String,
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
        let around_account = pattern.split('*').find(|piece| piece.contains("{account}"));
        Ok(Self {
            regex: regex.map_err(|error| error.to_string())?,
            fields: conversation.split(':').map(str::to_owned).collect(),
            around_account: around_account.unwrap_or_default().to_lowercase(),
        })
    }

    /// What every key holds that gives this account.
    pub(super) fn needle(&self, id: &str) -> String {
        self.around_account.replace("{account}", id)
    }

    /// A key that the gateway made names no account, unless the pattern asks for such keys by name,
    /// as `agent:*:openai-user:{account}` does.
    pub fn account(&self, key: &SessionKey) -> Option<String> {
        let is_asked_for = |namespace: &str| {
            let mut fields = self.fields.iter();
            fields.any(|field| field.eq_ignore_ascii_case(namespace))
        };
        if key.tagged_owner().is_some() || !key.gateway_namespace().is_none_or(is_asked_for) {
            return None;
        }
        let whole = key.whole();
        Some(self.regex.captures(&whole)?.get(1)?.as_str().to_owned())
    }
}
