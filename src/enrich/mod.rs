//! The enricher: for this caller, medium, agent and conversation, what context?
//!
//! Every door asks it that question. It knows no frame, offset or socket.

mod derive;
mod identify;
mod memory;
mod order;
mod safe;
mod segments;
mod system_prompt;
mod ticket;
mod token;

use std::net::SocketAddr;
use std::sync::Arc;

use chrono::Utc;

use crate::config::{Config, Fallback};
use crate::context::block::{AccountId, Block, Medium};
use crate::protocol::Conversation;
use crate::protocol::caller::Caller;
use crate::protocol::refusal::Refusal;
use crate::sources::Sources;
use crate::sources::accounts::LookupError;
use crate::sources::jwt::JwtVerifier;
use crate::telemetry::{Outcome, RunReport, Telemetry};
use crate::workers::Admission;
use identify::Identity;
pub use memory::{Delivery, Memory};
pub use order::Position;
pub use safe::SafeOwners;
use ticket::TicketExpiries;

/// What a door knows about a run.
pub struct Question {
    pub caller: Result<Caller, Refusal>,
    /// In place of `caller.on_unknown`.
    pub on_unknown: Option<Fallback>,
    pub admission: Admission,
    pub medium: Medium,
    pub agent: String,
    pub conversation: Option<Conversation>,
    /// Attempts with the same key get the same segments.
    pub idempotency_key: Option<String>,
    /// The run's own channel and the message that it replies to, for the broker's segment.
    pub channel: Option<String>,
    pub reply_to: Option<String>,
}

impl Question {
    /// A run outside any conversation, from a door that has admitted its caller.
    pub fn new(caller: Result<Caller, Refusal>, medium: Medium, agent: String) -> Self {
        Self {
            caller,
            on_unknown: None,
            admission: Admission::Admitted,
            medium,
            agent,
            conversation: None,
            idempotency_key: None,
            channel: None,
            reply_to: None,
        }
    }
}

/// What the agent is to be given. The default is nothing.
#[derive(Default)]
pub struct Context {
    /// The block, and then each segment.
    pub parts: Vec<String>,
    /// In place of `parts`, where the plugin will ask for them. It goes after the user's words.
    pub ticket: Option<String>,
    /// To be settled once the gateway has taken or refused the run.
    pub delivery: Option<Delivery>,
    /// To be kept until the run has been forwarded.
    pub position: Option<Position>,
}

pub struct Enricher {
    config: Arc<Config>,
    sources: Sources,
    jwt: Option<JwtVerifier>,
    /// Where the broker really listens, which `broker.listen` does not say if its port is 0.
    broker_address: Option<SocketAddr>,
    // These outlast a reload.
    memory: Arc<Memory>,
    safe_owners: Arc<SafeOwners>,
    ticket_expiries: Arc<TicketExpiries>,
    telemetry: Arc<Telemetry>,
}

impl Enricher {
    pub fn new(config: Arc<Config>, telemetry: Arc<Telemetry>) -> anyhow::Result<Self> {
        Ok(Self {
            sources: Sources::new(&config)?,
            jwt: JwtVerifier::configured(&config, None)?,
            config,
            broker_address: None,
            memory: Arc::default(),
            safe_owners: Arc::default(),
            ticket_expiries: Arc::default(),
            telemetry,
        })
    }

    pub fn with_broker_at(self, broker_address: Option<SocketAddr>) -> Self {
        Self {
            broker_address,
            ..self
        }
    }

    /// An enricher with new settings and new connections, which remembers what this one does.
    pub fn reloaded(&self, config: Arc<Config>) -> anyhow::Result<Self> {
        Ok(Self {
            sources: Sources::new(&config)?,
            jwt: JwtVerifier::configured(&config, self.jwt())?,
            config,
            broker_address: self.broker_address,
            memory: self.memory.clone(),
            safe_owners: self.safe_owners.clone(),
            ticket_expiries: self.ticket_expiries.clone(),
            telemetry: self.telemetry.clone(),
        })
    }

    pub fn sources(&self) -> &Sources {
        &self.sources
    }

    pub fn jwt(&self) -> Option<&JwtVerifier> {
        self.jwt.as_ref()
    }

    pub fn memory(&self) -> &Arc<Memory> {
        &self.memory
    }

    pub fn safe_owners(&self) -> &Arc<SafeOwners> {
        &self.safe_owners
    }

    /// The context of one run. What happened on the way is noted in `report`.
    pub async fn answer(
        &self,
        question: &Question,
        report: &mut RunReport,
    ) -> Result<Context, Refusal> {
        let config = &self.config;
        if !config.enrich {
            return Ok(Context::default());
        }
        let mut position = self.line_up(question);
        let Some(mut block) = self.run_block(question, report).await? else {
            return Ok(Context::default());
        };
        if config.segments.is_empty() && config.broker.is_none() && !config.block_provenance {
            return Ok(Context {
                parts: vec![block.to_string()],
                ..Context::default()
            });
        }

        let added = Box::pin(self.segments(question, block.account(), position.as_mut())).await?;
        block.injected_at = config.block_provenance.then_some(added.injected_at);
        let mut parts = vec![block.to_string()];
        parts.extend(added.segments);
        Ok(Context {
            parts,
            ticket: None,
            delivery: added.delivery,
            position,
        })
    }

    /// `None` where the operator lets the run go on without one.
    async fn run_block(
        &self,
        question: &Question,
        report: &mut RunReport,
    ) -> Result<Option<Block>, Refusal> {
        let (profile, outcome) = match self.identify(question, report).await? {
            Identity::Member(profile) => (profile, Outcome::Enriched),
            Identity::Anonymous => (self.config.block.anonymous(), Outcome::Anonymous),
            Identity::Skipped => {
                report.outcome = Outcome::Skipped;
                return Ok(None);
            }
        };
        report.outcome = outcome;
        report.account = profile.account.clone();
        report.tier = Some(profile.tier.clone());
        Ok(Some(Block {
            profile,
            medium: question.medium,
            injected_at: None,
        }))
    }

    /// A fresh block outside any run. `None` is an unknown account.
    pub async fn block(
        &self,
        id: &AccountId,
        medium: Medium,
    ) -> Result<Option<Block>, LookupError> {
        let now = Utc::now();
        let account = self.sources.accounts.find(id, Admission::Admitted).await?;
        Ok(account.map(|account| Block {
            profile: self.derive(&account, now).profile,
            medium,
            injected_at: self.config.block_provenance.then_some(now),
        }))
    }
}

#[cfg(test)]
mod tests;
