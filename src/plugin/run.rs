//! Decides, from what the gateway says of a run, whose it is, and answers with its context.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use tokio::time::Instant;

use super::PluginSetup;
use crate::config::{Fallback, PluginSettings};
use crate::context::block::Medium;
use crate::context::ticket::{Owner, Subject, Ticket, TicketError};
use crate::context::token::snowflake;
use crate::enrich::Question;
use crate::protocol::Conversation;
use crate::protocol::caller::Caller;
use crate::protocol::refusal::Refusal;
use crate::telemetry::{RunReport, Telemetry};

/// The gateway's name for its own WebSocket and HTTP clients. Their "sender" is a kind of client.
const NO_CHANNEL: &str = "webchat";

/// It holds a sender's id, and so has no `Debug`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RunFacts {
    agent: String,
    session: String,
    channel: Option<String>,
    sender: Option<String>,
    chat: Option<String>,
    /// The gateway's own word for where the input came from, and the tool that sent it.
    origin: Option<String>,
    source_tool: Option<String>,
    ticket: Option<String>,
    /// From the run that started this one.
    inherited: Option<RunOwner>,
}

/// What the plugin keeps of a run, and hands back for its tools and sub-agents.
#[derive(Deserialize, Serialize)]
pub struct RunOwner {
    #[serde(serialize_with = "write_owner", deserialize_with = "read_owner")]
    pub owner: Owner,
    /// As in a broker token, it tells runs apart in rate limits and the audit log.
    pub serial: u16,
}

fn write_owner<S: Serializer>(owner: &Owner, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(owner)
}

fn read_owner<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Owner, D::Error> {
    let line = String::deserialize(deserializer)?;
    Owner::parse(&line).ok_or_else(|| de::Error::custom("not an owner"))
}

#[derive(Default, Serialize)]
pub struct RunAnswer {
    /// For the system prompt.
    context: String,
    /// For this turn alone: what differs from run to run, and would spoil the prompt cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    owner: Option<RunOwner>,
}

/// Who started a run.
enum Starter<'a> {
    Sender {
        channel: &'a str,
        id: &'a str,
    },
    /// The proxy has already found out: for the ticket, or for the run that started this one.
    Known(Owner),
    /// A client that reached the gateway directly, or a sub-agent whose starter has been forgotten.
    Unknown,
    /// The gateway itself, or another session.
    NoUser,
}

impl RunFacts {
    fn starter(&self, secret: &str, now: DateTime<Utc>) -> Result<Starter<'_>, Refusal> {
        // Anyone can paste a ticket into a channel, so there it is not even read.
        if let Some((channel, id)) = self.channel().zip(self.sender.as_deref()) {
            return Ok(Starter::Sender { channel, id });
        }
        let conversation = Conversation::new(&self.session);
        let conversation = conversation.as_ref().map(Conversation::as_str);
        let ticket = self.ticket.as_deref();
        let ticket = ticket.map(|text| Ticket::verify(text, secret, conversation, now));
        match (ticket, &self.inherited) {
            (Some(Ok(ticket)), None) => Ok(Starter::Known(ticket.owner)),
            // A model writes a sub-agent's task, so there a ticket must be for that very session.
            (Some(Ok(ticket)), Some(_)) if ticket.conversation.is_some() => {
                Ok(Starter::Known(ticket.owner))
            }
            (_, Some(inherited)) => Ok(Starter::Known(inherited.owner.clone())),
            (_, None) if !self.is_for_a_user() => Ok(Starter::NoUser),
            (Some(Err(TicketError::Forged)), None) => Err(Refusal::ForgedTicket),
            (Some(Err(TicketError::Expired)), None) => Err(Refusal::ExpiredTicket),
            (None, None) => Ok(Starter::Unknown),
        }
    }

    fn channel(&self) -> Option<&str> {
        self.channel.as_deref().filter(|name| *name != NO_CHANNEL)
    }

    fn is_for_a_user(&self) -> bool {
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

impl PluginSetup {
    pub(super) async fn start_run(
        &self,
        settings: &PluginSettings,
        facts: RunFacts,
        telemetry: &Arc<Telemetry>,
    ) -> Result<RunAnswer, Refusal> {
        let mut report = RunReport::new("plugin", Instant::now());
        let answer = self.answer(settings, &facts, &mut report).await;
        report.send(telemetry, answer.as_ref().err());
        answer
    }

    async fn answer(
        &self,
        settings: &PluginSettings,
        facts: &RunFacts,
        report: &mut RunReport,
    ) -> Result<RunAnswer, Refusal> {
        let Some(question) = self.question(settings, facts)? else {
            return Ok(RunAnswer::default());
        };
        let prompt = self.enricher.system_prompt(&question, report).await?;
        let reply_to = question.reply_to.filter(|_| self.config.broker.is_some());
        let inherited = facts.inherited.as_ref();
        Ok(RunAnswer {
            context: prompt.text,
            note: reply_to.map(|id| format!("(reply_to: {id})")),
            owner: Some(RunOwner {
                owner: Owner {
                    subject: prompt.subject,
                    medium: question.medium,
                    channel: question.channel,
                    reply_to: None,
                },
                serial: inherited.map_or_else(rand::random, |inherited| inherited.serial),
            }),
        })
    }

    /// `None` for a run that gets no block.
    fn question(
        &self,
        settings: &PluginSettings,
        facts: &RunFacts,
    ) -> Result<Option<Question>, Refusal> {
        if !self.config.enrich {
            return Ok(None);
        }
        let medium = facts.channel().and_then(Medium::of_channel);
        let medium = medium.unwrap_or(self.config.requests.socket_medium);
        let unknown = Question {
            on_unknown: Some(settings.on_unknown),
            ..Question::new(Err(Refusal::UnknownAccount), medium, facts.agent.clone())
        };
        Ok(match facts.starter(settings.secret.expose(), Utc::now())? {
            Starter::NoUser => None,
            Starter::Unknown => Some(unknown),
            Starter::Sender { channel, id } => Some(Question {
                caller: Caller::sender(channel, id),
                channel: facts.discord_channel(),
                ..unknown
            }),
            Starter::Known(owner) => {
                let (caller, on_unknown) = match owner.subject {
                    Subject::Account(id) => (Ok(Caller::Known(id)), None),
                    Subject::Anonymous => (unknown.caller, Some(Fallback::Anonymous)),
                    Subject::Nobody => (unknown.caller, Some(Fallback::Skip)),
                };
                Some(Question {
                    on_unknown,
                    channel: owner.channel,
                    reply_to: owner.reply_to,
                    ..Question::new(caller, owner.medium, unknown.agent)
                })
            }
        })
    }
}
