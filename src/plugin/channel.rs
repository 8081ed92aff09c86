//! Keeps a channel's message from being read with, or as, somebody else's.

use proxy_core::protocol::commands;
use proxy_core::protocol::refusal::Refusal;
use proxy_core::run::SessionKey;
use proxy_core::run::caller::Caller;
use proxy_core::run::owner::Owner;
use regex::regex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::time::Instant;

use super::record::Record;
use super::senders::Pseudonyms;
use super::{PluginApi, link};
use crate::config::{Fallback, PluginSettings};
use crate::state::State;
use crate::telemetry::RunReport;

pub const SHARED_CONVERSATION: &str = "this chat would share its conversation with other people; the operator must \
    set session.dmScope to \"per-channel-peer\" in openclaw.json, which `context-proxy check --fix` does";
const STEERING: &str = "the agent is answering someone else; send this again in a moment. To have such messages wait, \
    the operator must set messages.queue.mode to \"followup\" in openclaw.json, which `context-proxy check --fix` does";
pub const RELINKED: &str =
    "this chat's account has changed, so the chat starts afresh; please send your message again";
const SIDE_QUESTION: &str =
    "side questions are off on this channel; send it as an ordinary message";

/// A message that the gateway has not yet given to a run.
#[derive(Deserialize)]
pub struct ChannelMessage {
    session: String,
    #[serde(flatten)]
    from: ChannelSender,
    #[serde(default)]
    record: Record,
    text: String,
    #[serde(default)]
    is_group: bool,
    /// The one that applies to this conversation.
    queue_mode: String,
    /// Whether somebody else's run is under way there, or about to start.
    is_contested: bool,
}

#[derive(Deserialize)]
pub struct ChannelSender {
    #[serde(default)]
    pub channel: String,
    pub sender: String,
}

impl ChannelSender {
    /// `None` while that cannot be found out.
    async fn owner(&self, state: &State) -> Option<Owner> {
        let caller = Caller::sender(&self.channel, &self.sender);
        state.enricher.owner(&caller, Default::default()).await.ok()
    }
}

/// What the sender reads in place of the agent's answer.
#[derive(Serialize)]
pub struct PlainReply {
    reply: String,
    /// Where the plugin first moves the chat's messages, if it starts afresh.
    key: Option<String>,
}

impl PluginApi {
    /// `None` lets the message go on.
    pub(super) async fn admit(
        &self,
        state: &State,
        settings: &PluginSettings,
        message: ChannelMessage,
    ) -> Result<Option<PlainReply>, Refusal> {
        let report = |refusal: &Refusal| {
            let mut report = RunReport::new("plugin", Instant::now());
            report.detail = Some(refusal.to_string());
            report.send(&self.telemetry, Some(refusal));
        };
        let (from, is_group) = (&message.from, message.is_group());
        let code = link::code(&from.channel, &message.text);
        let mut reply = None;
        match state.config.link.as_ref().zip(code) {
            Some((url, code)) => reply = Some(self.link(state, url, from, is_group, code).await),
            None => message.ensure_guarded().inspect_err(report)?,
        }

        let owner = from.owner(state).await;
        let is_stranger = owner
            .as_ref()
            .is_some_and(|owner| owner.account().is_none());
        if reply.is_none() && is_stranger && settings.on_unknown == Fallback::Reject {
            report(&Refusal::UnknownAccount);
            reply = Some(settings.not_linked.clone());
        }
        let key = owner.and_then(|owner| message.former_owners_key(&owner));
        let relinked = || key.as_ref().map(|_| format!("context-proxy: {RELINKED}"));
        Ok(reply
            .or_else(relinked)
            .map(|reply| PlainReply { reply, key }))
    }
}

impl ChannelMessage {
    fn is_group(&self) -> bool {
        self.is_group || is_group(&self.session, true)
    }

    /// A new key for a direct chat whose sender's account has changed.
    fn former_owners_key(&self, owner: &Owner) -> Option<String> {
        let key = SessionKey::parse(&self.session).filter(|_| !self.is_group())?;
        ensure_own_conversation(&self.session, &self.from.sender).ok()?;
        let former = self.record.former_owner(owner.account())?;
        let name = format!("{}:chat-{:016x}", former.tag(), rand::random::<u64>());
        Some(SessionKey::spell(key.agent(), &name))
    }

    fn ensure_guarded(&self) -> Result<(), Refusal> {
        ensure_own_conversation(&self.session, &self.from.sender)?;
        // The gateway answers a side question outside any run, where no hook can guard it.
        // A mention may come before the command.
        if regex!(r"(?i)^\s*(?:\S+\s+){0,2}/(?:btw|side)(?:[\s:@]|$)").is_match(&self.text) {
            return Err(Refusal::Unguarded(SIDE_QUESTION));
        }
        let is_queued = ["followup", "collect", "interrupt"].contains(&&*self.queue_mode);
        let may_steer = !is_queued || regex!(r"(?i)/(?:steer|tell|queue)\b").is_match(&self.text);
        match may_steer && self.is_contested && is_group(&self.session, true) {
            true => Err(Refusal::Unguarded(STEERING)),
            false => Ok(()),
        }
    }
}

/// An admitted message, as the gateway is about to read it.
#[derive(Deserialize)]
pub struct Dispatch {
    #[serde(default)]
    session: String,
    #[serde(flatten)]
    from: ChannelSender,
    /// What the gateway would take a command from.
    command: String,
    /// Its fields that may name people, and the names of those who have written in its conversation.
    fields: Map<String, Value>,
    names: Vec<String>,
}

#[derive(Serialize)]
pub struct DispatchVerdict {
    obeys_commands: bool,
    /// To be put over the message's own. Absent where senders are shown.
    fields: Option<Map<String, Value>>,
}

impl Dispatch {
    pub async fn judge(self, state: &State, settings: &PluginSettings) -> DispatchVerdict {
        let ownership = &state.config.conversations.ownership;
        let is_operator = async || {
            let owner = self.from.owner(state).await;
            let account = owner.as_ref().and_then(Owner::account);
            account.is_some_and(|id| ownership.is_operator(id))
        };
        let is_listed =
            commands::is_allowed_whole(&self.command, &state.config.requests.user_methods);
        let steers_others = commands::steers(&self.command) && is_group(&self.session, true);
        let is_allowed = is_listed && !steers_others;
        let pseudonyms = Pseudonyms::new(settings);
        DispatchVerdict {
            obeys_commands: is_allowed || (!ownership.operators.is_empty() && is_operator().await),
            fields: pseudonyms
                .are_used()
                .then(|| pseudonyms.in_fields(self.fields, &self.names)),
        }
    }
}

/// A conversation that the plugin has no record of.
#[derive(Deserialize)]
pub struct OlderChat {
    session: String,
}

impl OlderChat {
    /// Only a key that the gateway made for a channel names its sender.
    pub fn sender(&self) -> Option<Caller> {
        let key = SessionKey::parse(&self.session).filter(SessionKey::is_reserved)?;
        let name = key.name();
        let (place, peer) = name.split_once(":direct:")?;
        let (channel, id) = (place.split(':').next()?, peer.split(":thread:").next()?);
        // A key has lost its capitals, which is all that Slack's ids have.
        Some(match channel {
            "slack" => Caller::sender(channel, &id.to_uppercase()),
            _ => Caller::sender(channel, id),
        })
    }
}

/// A conversation that is neither a group's nor one sender's, such as `main`, may hold anyone's words.
pub fn ensure_own_conversation(session: &str, sender: &str) -> Result<(), Refusal> {
    // Some channels make keys of their own, around a number.
    let is_numbered = sender.contains(|letter: char| letter.is_ascii_digit())
        && has_kind(session, &[&sender.to_lowercase()]);
    let is_direct = is_numbered || has_kind(session, &["direct", "dm", "slash"]);
    match is_direct || is_group(session, true) {
        true => Ok(()),
        false => Err(Refusal::Unguarded(SHARED_CONVERSATION)),
    }
}

/// A sender reaches a sub-agent's conversation only through a thread that is bound to it.
pub fn is_group(session: &str, has_sender: bool) -> bool {
    has_kind(session, &["group", "channel"])
        || (has_sender && has_kind(session, &["subagent", "acp"]))
}

/// The kind stands after the channel and the bot's account, where the key has those.
fn has_kind(session: &str, kinds: &[&str]) -> bool {
    let name = SessionKey::parse(session).map(|key| key.name());
    name.is_some_and(|name| name.split(':').take(3).any(|field| kinds.contains(&field)))
}
