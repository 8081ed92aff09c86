//! What the plugin stores of each conversation, so that its owner is known after a restart.

use proxy_core::block::{AccountId, Medium};
use proxy_core::protocol::refusal::Refusal;
use proxy_core::run::caller::Caller;
use proxy_core::run::owner::{Owner, sha256_hex};
use proxy_core::run::ownership::{Ownership, Whose};
use proxy_core::run::{AgentId, Claims, Origin, Run, SessionKey, ticket};
use serde::{Deserialize, Serialize};

use super::channel::{RELINKED, SHARED_CONVERSATION};
use crate::config::ConversationSettings;

/// What the plugin keeps of a run, and hands back for its tools and sub-agents.
#[derive(Clone, Deserialize, Serialize)]
pub struct RunHandle {
    pub summary: String,
    /// As in a broker token, it tells runs apart in rate limits and the audit log.
    pub serial: u16,
}

impl RunHandle {
    fn account(&self) -> Option<AccountId> {
        self.summary.split(',').next().and_then(AccountId::new)
    }

    /// One that another secret sealed is a stranger's, in front of others.
    pub fn claims(&self, agent: &str, secret: &str) -> Claims {
        let agent = AgentId::parse(agent).unwrap_or_default();
        ticket::claims(&self.summary, agent.clone(), secret).unwrap_or(Claims {
            caller: Caller::Claimed(Vec::new()),
            origin: Origin {
                is_group: true,
                ..Origin::new(Medium::Api, agent)
            },
        })
    }
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Record {
    /// The account whose session tools see the conversation, and with which it is forgotten.
    pub holder: Option<String>,
    /// Whether several users have written in it, or may.
    pub is_mixed: bool,
    /// A digest of whoever writes to it directly on a channel.
    sender: Option<String>,
    /// Whose its latest run was.
    pub owner: Option<RunHandle>,
}

impl Record {
    pub fn account(&self) -> Option<AccountId> {
        self.holder.as_deref().and_then(AccountId::new)
    }

    /// Whether anyone but an operator has it, or shares it.
    pub fn is_a_users(&self, ownership: &Ownership) -> bool {
        match self.account() {
            Some(holder) => !ownership.is_operator(&holder),
            None => self.is_mixed || self.sender.is_some(),
        }
    }

    /// Whether `run` is an operator's, in a conversation that users can read or write to.
    pub fn is_visited_by(&self, run: &Run, ownership: &Ownership) -> bool {
        let is_operator = |id: &&AccountId| ownership.is_operator_at(id, &run.origin);
        let Some(operator) = run.account().filter(is_operator) else {
            return false;
        };
        let owner = Owner::Account(operator.clone());
        let is_anothers = |key: &SessionKey| {
            // A channel's chat is its sender's, even if they have not written since the ledger began.
            let is_unrecorded_chat = key.may_be_channel_chat() && self.holder.is_none();
            is_unrecorded_chat || ownership.whose(key, &owner, None) == Whose::Foreign
        };
        self.is_a_users(ownership) || run.origin.conversation.as_ref().is_some_and(is_anothers)
    }

    /// Its latest run, unless that may have been a guest's, such as an operator's or a member's.
    pub fn own_run(&self) -> Option<&RunHandle> {
        let is_own = |run: &&RunHandle| !self.is_mixed && run.account() == self.account();
        self.owner.as_ref().filter(is_own)
    }

    /// Whose a direct chat has been so far, if its sender now has another `account`, or none.
    pub fn former_owner(&self, account: Option<&AccountId>) -> Option<Owner> {
        let stranger = self.sender.as_deref().map(Owner::unknown);
        let owner = self.account().map(Owner::Account).or(stranger)?;
        (owner.account() != account).then_some(owner)
    }

    /// The record once `run` has started. A `sender` has a channel and an id.
    pub fn after(
        &self,
        run: &Run,
        sender: Option<(&str, &str)>,
        is_clients_turn: bool,
        settings: &ConversationSettings,
    ) -> Result<Self, Refusal> {
        let mut record = self.clone();
        let account = run.account().map(AccountId::as_str);
        let is_holder = account.is_some() && account == self.holder.as_deref();
        let is_operator = run
            .account()
            .is_some_and(|id| settings.ownership.is_operator_at(id, &run.origin));
        let is_unclaimed = match is_operator {
            true => self.owner.is_none() && !self.is_visited_by(run, &settings.ownership),
            false => self.owner.is_none() || (self.holder.is_none() && !self.is_mixed),
        };
        if run.origin.is_group {
            // What follows from an operator's visit takes no conversation from its holder.
            if !is_operator || self.holder.is_none() {
                (record.holder, record.is_mixed) = (None, true);
            }
        } else if let Some((channel, id)) = sender {
            // With `per-peer`, the same id on two channels gives the same key.
            record.sender = Some(sha256_hex(&format!("{channel} {id}")));
            if self.sender.is_some() && self.sender != record.sender && !is_holder {
                return Err(Refusal::Unguarded(SHARED_CONVERSATION));
            }
            // The link changed while this message was on its way.
            if account.is_some() && self.former_owner(run.account()).is_some() {
                return Err(Refusal::Unguarded(RELINKED));
            }
            record.holder = account.map(str::to_owned).or(record.holder);
        } else if is_unclaimed {
            record.holder = account.map(str::to_owned);
        } else if account.is_some() && !is_holder && !is_operator {
            let is_direct = is_clients_turn || self.sender.is_some();
            if is_direct && self.is_another_users(run, settings) {
                return Err(Refusal::SessionKeyInUse);
            }
            (record.holder, record.is_mixed) = (None, true);
        }
        Ok(record)
    }

    /// One that is mixed already has no holder, and is the user's who wrote in it last.
    fn is_another_users(&self, run: &Run, settings: &ConversationSettings) -> bool {
        let other = self.account().or_else(|| self.owner.as_ref()?.account());
        other.is_some_and(|other| {
            run.account() != Some(&other) && !settings.ownership.is_operator(&other)
        })
    }
}
