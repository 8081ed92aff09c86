//! Decides, from what the gateway says of a run, whose it is, and answers with its context.

use std::sync::Arc;

use chrono::Utc;
use proxy_core::block::Medium;
use proxy_core::protocol::refusal::Refusal;
use proxy_core::run::caller::Caller;
use proxy_core::run::ticket::{self, TicketError};
use proxy_core::run::token::snowflake;
use proxy_core::run::{AgentId, Claims, Origin, SessionKey};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::config::PluginSettings;
use crate::enrich::Placement;
use crate::state::State;
use crate::telemetry::{RunReport, Telemetry};

/// The gateway's name for its own WebSocket and HTTP clients. Their "sender" is a kind of client.
const NO_CHANNEL: &str = "webchat";
/// What starts a run when no user does. Such a run goes ahead even while the proxy is away.
pub const SYSTEM_TRIGGERS: [&str; 3] = ["cron", "heartbeat", "memory"];

/// It holds a sender's id, and so has no `Debug`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RunFacts {
    agent: String,
    session: String,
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
    /// How this session, and the source session, came to be, if they are sub-agents'.
    spawn: Option<Spawn>,
    source_spawn: Option<Spawn>,
    /// When the gateway tries a run again, it may use a prompt of its own.
    earlier_attempt: Option<RunHandle>,
}

#[derive(Deserialize)]
struct Spawn {
    parent_session: Option<String>,
    /// Absent where no user started the parent's run.
    owner: Option<RunHandle>,
}

/// What the plugin keeps of a run, and hands back for its tools and sub-agents.
#[derive(Deserialize, Serialize)]
pub struct RunHandle {
    pub summary: String,
    /// As in a broker token, it tells runs apart in rate limits and the audit log.
    pub serial: u16,
}

impl RunHandle {
    pub fn claims(&self, agent: &str) -> Option<Claims> {
        ticket::claims(&self.summary, AgentId::parse(agent).unwrap_or_default())
    }
}

#[derive(Default, Serialize)]
pub struct RunAnswer {
    /// For the system prompt.
    context: String,
    /// For this turn alone: what differs from run to run, and would spoil the prompt cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    owner: Option<RunHandle>,
}

impl RunFacts {
    /// `None` for a run that no user started.
    fn claims(&self, secret: &str, default_medium: Medium) -> Result<Option<Claims>, Refusal> {
        if SYSTEM_TRIGGERS.contains(&&*self.trigger) {
            return Ok(None);
        }
        let agent = AgentId::parse(&self.agent).unwrap_or_default();
        let medium = self.channel().and_then(Medium::of_channel);
        let mut origin = Origin::new(medium.unwrap_or(default_medium), agent.clone());
        // Anyone can paste a ticket into a channel, so there it is not even read.
        if let Some((channel, id)) = self.channel().zip(self.sender.as_deref()) {
            origin.channel = self.discord_channel();
            let caller = Caller::sender(channel, id);
            return Ok(Some(Claims { caller, origin }));
        }
        let key = SessionKey::parse(&self.session);
        let verify = |text| ticket::verify(text, secret, key.as_ref(), Utc::now());
        match (self.ticket.as_deref().map(verify), self.inherited()) {
            // A model writes a sub-agent's task, so there a ticket must be for that very session.
            (Some(Ok(ticket)), inherited) if ticket.is_bound || inherited.is_none() => {
                Ok(ticket::claims(&ticket.summary, agent))
            }
            (_, Some(inherited)) => Ok(inherited.claims(&self.agent)),
            (Some(Err(TicketError::Expired)), None) => Err(Refusal::ExpiredTicket),
            (Some(_), None) => Err(Refusal::ForgedTicket),
            // A client that reached the gateway directly, or a sub-agent whose parent is forgotten.
            (None, None) if self.is_for_a_user() => {
                let caller = Caller::Claimed(Vec::new());
                Ok(Some(Claims { caller, origin }))
            }
            (None, None) => Ok(None),
        }
    }

    /// The run that started this one, or the earlier attempt at it.
    fn inherited(&self) -> Option<&RunHandle> {
        let earlier = self
            .earlier_attempt
            .as_ref()
            .filter(|_| self.ticket.is_none());
        let parent = self.subagent().and_then(|spawn| spawn.owner.as_ref());
        parent.or(earlier)
    }

    /// The sub-agent that is reporting to its parent in this run, or whose own run this is.
    fn subagent(&self) -> Option<&Spawn> {
        // A client can claim that its turn is a report, but only a client's turn carries a ticket.
        let is_report = |spawn: &&Spawn| {
            self.ticket.is_none() && spawn.parent_session.as_ref() == Some(&self.session)
        };
        // When the gateway wakes a sub-agent, it names that sub-agent as the source.
        let source = self.source_session.as_ref().unwrap_or(&self.session);
        let is_its_own = |spawn: &&Spawn| {
            *source == self.session || Some(source) == spawn.parent_session.as_ref()
        };
        let reporting = self.source_spawn.as_ref().filter(is_report);
        reporting.or(self.spawn.as_ref().filter(is_its_own))
    }

    fn channel(&self) -> Option<&str> {
        self.channel.as_deref().filter(|name| *name != NO_CHANNEL)
    }

    fn is_for_a_user(&self) -> bool {
        if self.subagent().is_some() && self.sender.is_none() {
            return false;
        }
        let tool = self.source_tool.as_deref().unwrap_or_default();
        matches!(self.origin.as_deref(), None | Some("external_user"))
            || tool.starts_with("subagent_")
    }

    /// In a direct chat, the gateway may give the sender's own id for the chat's.
    fn discord_channel(&self) -> Option<String> {
        let chat = self.chat.as_deref()?.trim_start_matches("channel:");
        let is_channel = self.channel() == Some("discord") && self.sender.as_deref() != Some(chat);
        snowflake(chat)
            .filter(|_| is_channel)
            .map(|id| id.to_string())
    }
}

pub async fn start(
    state: &State,
    settings: &PluginSettings,
    facts: RunFacts,
    telemetry: &Arc<Telemetry>,
) -> Result<RunAnswer, Refusal> {
    let mut report = RunReport::new("plugin", Instant::now());
    let answer = answer(state, settings, &facts, &mut report).await;
    report.send(telemetry, answer.as_ref().err());
    answer
}

async fn answer(
    State {
        config, enricher, ..
    }: &State,
    settings: &PluginSettings,
    facts: &RunFacts,
    report: &mut RunReport,
) -> Result<RunAnswer, Refusal> {
    if !config.enrich {
        return Ok(RunAnswer::default());
    }
    let Some(claims) = facts.claims(settings.secret.expose(), config.requests.socket_medium)?
    else {
        return Ok(RunAnswer::default());
    };
    let mut fallbacks = enricher.fallbacks();
    if let Caller::Claimed(_) = claims.caller {
        fallbacks.on_unknown = settings.on_unknown;
    }
    let mut run = enricher.identify(claims, fallbacks, report).await?;
    let context = enricher.render(&run, Placement::SystemPrompt).await?.text;
    let reply_to = run
        .origin
        .reply_to
        .take()
        .filter(|_| config.broker.is_some());
    Ok(RunAnswer {
        context,
        note: reply_to.map(|id| format!("(reply_to: {id})")),
        owner: Some(RunHandle {
            summary: ticket::summary(&run),
            serial: facts
                .inherited()
                .map_or_else(rand::random, |run| run.serial),
        }),
    })
}
