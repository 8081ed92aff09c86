//! Decides, from what the gateway says of a run, whose it is.

use chrono::Utc;
use proxy_core::block::{AccountId, Medium};
use proxy_core::protocol::confine::stored;
use proxy_core::protocol::refusal::Refusal;
use proxy_core::run::caller::Caller;
use proxy_core::run::owner::Owner;
use proxy_core::run::ownership::{Ownership, Stored};
use proxy_core::run::session_key::KeyList;
use proxy_core::run::ticket::{self, TicketError};
use proxy_core::run::token::snowflake;
use proxy_core::run::{AgentId, Claims, Origin, SessionKey};
use serde::Deserialize;

use super::record::{Record, RunHandle};

/// The gateway's name for its own WebSocket and HTTP clients. Their "sender" is a kind of client.
pub const NO_CHANNEL: &str = "webchat";
/// What starts a run with no message. A user can cause one too, so it proves nothing by itself.
pub const SYSTEM_TRIGGERS: [&str; 2] = ["cron", "heartbeat"];
/// The source of a heartbeat that relays what a background command printed.
pub const RELAY: &str = "exec";
/// What the plugin says of a run's origin in the early hooks, which the gateway does not tell.
pub const UNKNOWN_ORIGIN: &str = "unknown";
/// The source of a message from one conversation's run to another conversation.
const SEND: &str = "sessions_send";
/// The trigger of the run that takes notes before a conversation is compacted.
const FLUSH: &str = "memory";

const NO_TICKET: &str = "this turn has a block but no ticket; the operator must add [plugin] to \
                         the proxy.toml of every proxy before this gateway";

/// It holds a sender's id, and so has no `Debug`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RunFacts {
    agent: String,
    pub session: String,
    trigger: String,
    channel: Option<String>,
    sender: Option<String>,
    chat: Option<String>,
    /// The gateway's own word for where the input came from, and the tool and session that sent it.
    origin: Option<String>,
    source_tool: Option<String>,
    source_session: Option<String>,
    /// The last one in the prompt.
    ticket: Option<String>,
    has_block: bool,
    /// The block or the ticket of the conversation's first message, or that of a side question.
    first_mark: String,
    /// How this session, and the source session, came to be, if they are sub-agents'.
    spawn: Option<Spawn>,
    source_spawn: Option<Spawn>,
    /// What their latest runs left.
    record: Record,
    source_record: Record,
    /// When the gateway tries a run again, or takes notes after one, it uses a prompt of its own.
    earlier_attempt: Option<RunHandle>,
}

#[derive(Deserialize)]
struct Spawn {
    parent_session: Option<String>,
    /// Absent where the parent's run was the operator's.
    owner: Option<RunHandle>,
}

impl RunFacts {
    /// The gateway fills these in from a job's text and its recipient, neither of whom is asking.
    pub fn without_hearsay(mut self) -> Self {
        if self.is_scheduled() {
            (self.ticket, self.sender) = (None, None);
        }
        self
    }

    /// Whether the run is proven to be the operator's own work. `scheduled` is `plugin.scheduled`.
    pub fn is_operators(&self, scheduled: &KeyList, ownership: &Ownership) -> bool {
        let is_a_users = |session: &str, record: &Record| {
            let tag = SessionKey::parse(session).and_then(|key| key.tagged_owner());
            tag.is_some() || record.is_a_users(ownership)
        };
        let is_for_jobs =
            |session| SessionKey::parse(session).is_some_and(|key| scheduled.contains(&key));
        if is_a_users(&self.session, &self.record) || self.has_ticket() || self.sender.is_some() {
            return false;
        }
        if let Some(spawn) = self.subagent() {
            return spawn.owner.is_none();
        }
        if self.is_scheduled() && !self.is_relay() {
            return is_for_jobs(&self.session);
        }
        let (session, record) = match (self.origin.as_deref(), &self.source_session) {
            (Some("inter_session"), Some(source)) => (source, &self.source_record),
            _ if self.finishes_earlier_work() => (&self.session, &self.record),
            _ => return false,
        };
        // Only users' runs leave a record, and these two may have lost theirs.
        let may_be_a_users =
            record.owner.is_some() || self.is_recovery() || self.is_from_subagent();
        is_for_jobs(session) && !is_a_users(session, record) && !may_be_a_users
    }

    /// For any other run. One that nobody claims is a stranger's.
    pub fn claims(&self, secret: &str, default_medium: Medium) -> Result<Claims, Refusal> {
        let agent = AgentId::parse(&self.agent).unwrap_or_default();
        let medium = self.channel().and_then(Medium::of_channel);
        let mut origin = Origin::new(medium.unwrap_or(default_medium), agent.clone());
        // Anyone can paste a ticket into a channel, so there it is not even read.
        if let Some((channel, id)) = self.sender() {
            origin.channel = self.discord_channel();
            let caller = Caller::sender(channel, id);
            return Ok(Claims { caller, origin });
        }
        let key = SessionKey::parse(&self.session);
        let verify = |text| ticket::verify(text, secret, key.as_ref(), Utc::now());
        match (self.ticket.as_deref().map(verify), self.inherited()) {
            // A model writes a sub-agent's task, so there a ticket must be for that very session.
            (Some(Ok(ticket)), inherited) if ticket.is_bound || inherited.is_none() => {
                let claims = ticket::claims(&ticket.summary, agent, secret);
                claims.ok_or(Refusal::ForgedTicket)
            }
            (_, Some(inherited)) => {
                let mut claims = inherited.claims(&self.agent, secret);
                if self.earlier_attempt.is_none() || self.trigger == FLUSH {
                    claims.origin.run_id = None;
                    claims.origin.client_tools.clear();
                }
                Ok(claims)
            }
            (Some(Err(TicketError::Expired)), None) => Err(Refusal::ExpiredTicket),
            (Some(_), None) => Err(Refusal::ForgedTicket),
            (None, None) => {
                let caller = self.unnamed_caller(key.and_then(|key| key.tagged_owner()))?;
                Ok(Claims { caller, origin })
            }
        }
    }

    /// The record as it stands before a run of `account`'s. The ledger has none of a fork, or of a
    /// conversation that is older than it, and an operator who comes first must not take that from its user.
    pub fn record_for(&self, account: Option<&AccountId>, ownership: &Ownership) -> Record {
        let mut record = self.record.clone();
        let is_operator = account.is_some_and(|id| ownership.is_operator(id));
        if is_operator && self.sender().is_none() && !record.is_a_users(ownership) {
            let user = self.marked().filter(|id| !ownership.is_operator(id));
            record.holder = user.map(|id| id.as_str().to_owned()).or(record.holder);
        }
        record
    }

    fn marked(&self) -> Option<AccountId> {
        let mut stored = Stored::default();
        stored::add_text(&mut stored, &self.first_mark);
        stored.accounts.pop()
    }

    /// Who can have typed a command that has no ticket.
    pub fn conversations_user(&self) -> Option<Owner> {
        let tagged = || SessionKey::parse(&self.session)?.tagged_owner();
        let holder = || self.record.account().map(Owner::Account);
        self.marked()
            .map(Owner::Account)
            .or_else(tagged)
            .or_else(holder)
    }

    /// Whether somebody has just asked for this run. Otherwise it follows from an earlier one, or from a schedule.
    pub fn is_a_message(&self) -> bool {
        match self.origin.as_deref() {
            _ if self.has_ticket() => true,
            None | Some("external_user") => {
                self.sender().is_some() || (self.subagent().is_none() && !self.is_scheduled())
            }
            Some(origin) => origin == UNKNOWN_ORIGIN && self.sender().is_some(),
        }
    }

    /// For a run that has no sender, no ticket, and no earlier run to say whose it is.
    fn unnamed_caller(&self, tagged: Option<Owner>) -> Result<Caller, Refusal> {
        let stranger = Caller::Claimed(Vec::new());
        let is_from_client = matches!(self.origin.as_deref(), None | Some("external_user"));
        if self.trigger == FLUSH {
            return Ok(Caller::Skipped);
        }
        if self.finishes_earlier_work() || !is_from_client {
            let tagged = tagged.and_then(|owner| owner.account().cloned());
            return Ok(tagged
                .or(self.record.account())
                .map_or(stranger, Caller::Known));
        }
        match self.has_block {
            true => Err(Refusal::Unguarded(NO_TICKET)),
            // A client that reached the gateway directly, or a sub-agent whose parent is forgotten.
            false => Ok(stranger),
        }
    }

    /// The run that started this one, or whose work it finishes.
    pub fn inherited(&self) -> Option<&RunHandle> {
        let has_no_ticket = self.ticket.is_none();
        let earlier = self.earlier_attempt.as_ref().filter(|_| has_no_ticket);
        if let Some(spawn) = self.subagent() {
            return spawn.owner.as_ref().or(earlier);
        }
        let latest = match self.is_recovery() {
            true => self.record.owner.as_ref(),
            false => self.record.own_run(),
        };
        let latest = latest.filter(|_| self.finishes_earlier_work());
        let is_sent = self.origin.as_deref() == Some("inter_session");
        let sender = self.source_record.owner.as_ref().filter(|_| is_sent);
        earlier.or(sender.or(latest).filter(|_| has_no_ticket))
    }

    /// The sub-agent that is reporting to its parent in this run, or whose own run this is.
    fn subagent(&self) -> Option<&Spawn> {
        // A client can claim that its turn is a report, but only a client's turn carries a ticket.
        let is_report = |spawn: &&Spawn| {
            self.ticket.is_none() && spawn.parent_session.as_ref() == Some(&self.session)
        };
        // When the gateway wakes a sub-agent, it names that sub-agent as the source.
        let source = self.source_session.as_ref().unwrap_or(&self.session);
        // A later message from the parent is its sender's, who may not be the one who spawned it.
        let is_message = self.source_tool() == SEND && self.source_record.owner.is_some();
        let is_its_own = |spawn: &&Spawn| {
            *source == self.session
                || (Some(source) == spawn.parent_session.as_ref() && !is_message)
        };
        let reporting = self.source_spawn.as_ref().filter(is_report);
        reporting.or(self.spawn.as_ref().filter(is_its_own))
    }

    fn finishes_earlier_work(&self) -> bool {
        self.origin.as_deref() == Some("internal_system")
            || self.is_scheduled()
            || self.is_relay()
            || self.is_from_subagent()
    }

    fn is_scheduled(&self) -> bool {
        SYSTEM_TRIGGERS.contains(&&*self.trigger)
    }

    fn is_relay(&self) -> bool {
        self.source_tool() == RELAY
    }

    fn is_recovery(&self) -> bool {
        self.source_tool().contains("recover")
    }

    fn is_from_subagent(&self) -> bool {
        self.source_tool().starts_with("subagent_")
    }

    fn source_tool(&self) -> &str {
        self.source_tool.as_deref().unwrap_or_default()
    }

    fn channel(&self) -> Option<&str> {
        self.channel.as_deref().filter(|name| *name != NO_CHANNEL)
    }

    pub fn has_ticket(&self) -> bool {
        self.ticket.is_some()
    }

    /// The channel's name, and the sender's id there.
    pub fn sender(&self) -> Option<(&str, &str)> {
        self.channel().zip(self.sender.as_deref())
    }

    /// In a direct chat, the gateway may give the sender's own id for the chat's.
    fn discord_channel(&self) -> Option<String> {
        let chat = self.chat.as_deref()?.trim_start_matches("channel:");
        let is_channel = self.channel() == Some("discord") && self.sender.as_deref() != Some(chat);
        is_channel.then_some(snowflake(chat)?.to_string())
    }
}
