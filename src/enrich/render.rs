//! Turns a run into the text that the agent is given.

use chrono::{DateTime, DurationRound, TimeDelta, Utc};
use futures_util::future::join_all;
use proxy_core::block::Block;
use proxy_core::block::instructions::{self, Instructions};
use proxy_core::block::segment::Text;
use proxy_core::protocol::refusal::Refusal;
use proxy_core::run::caller::Caller;
use proxy_core::run::{Origin, Run, ticket};
use tokio::time::{Instant, timeout_at};

use super::Enricher;
use super::deliveries::{Choice, Delivery, Offer};
use super::order::Position;
use super::retries::{Attempt, RunKey};
use crate::config::{Deliver, Segment};
use crate::digest::digest;
use crate::sources::segments::{Content, Subject};

/// A message may wait in the gateway's queue behind several long runs.
const MIN_TICKET_LIFE: TimeDelta = TimeDelta::hours(1);

/// Where the text will stand, which decides what it holds.
pub enum Placement<'a> {
    /// Before the user's words, and so in the conversation for good: the block, the segments that the
    /// conversation lacks, and a broker token.
    Message {
        idempotency_key: Option<&'a str>,
        /// The gateway would refuse a retry with another block.
        repeats_block: bool,
        queues: &'a mut Queues,
    },
    /// After the user's words, in place of all that, where the plugin will ask for it.
    Ticket {
        idempotency_key: Option<&'a str>,
        secret: &'a str,
    },
    /// In a system prompt, which is built anew for every run and heads the model's cache. So every
    /// segment comes every time, and nothing depends on the time or on the run.
    SystemPrompt,
    /// The block by itself, for an agent that asks.
    Alone,
}

#[derive(Default)]
pub struct Rendered {
    /// Empty for a run that is given nothing.
    pub text: String,
    /// To be settled once the gateway has taken or refused the run.
    pub delivery: Option<Delivery>,
    /// The run, if this is the block that its retries will repeat.
    pub first_attempt: Option<RunKey>,
    /// What became of each segment, by name.
    pub segments: Vec<(String, &'static str)>,
}

/// A run's positions among the other runs of its conversation. The default waits for none.
#[derive(Default)]
pub struct Queues {
    /// One for each pushed segment, so that a slow source holds up no other.
    reading: Vec<Position>,
    /// To be kept until the run has been forwarded.
    pub forwarding: Option<Position>,
}

impl Enricher {
    /// Must be called in the order in which runs will be forwarded.
    pub fn line_up(&self, origin: &Origin, caller: Option<&Caller>) -> Queues {
        let is_ordered = self.pushed(origin).next().is_some();
        let Some(key) = origin.conversation.as_ref().filter(|_| is_ordered) else {
            return Queues::default();
        };
        let order = &self.memory.order;
        let join = |purpose: &str| order.join(digest((key.name(), caller, purpose)));
        let reading = self.pushed(origin).map(|segment| join(&segment.name));
        Queues {
            reading: reading.collect(),
            forwarding: Some(join("")),
        }
    }

    pub async fn render(&self, run: &Run, placement: Placement<'_>) -> Result<Rendered, Refusal> {
        let run_key = |key: Option<&str>| key.map(|key| RunKey::new(run, key));
        let plain = |text| Rendered {
            text,
            ..Rendered::default()
        };
        if let Placement::Ticket {
            idempotency_key,
            secret,
        } = placement
        {
            let expires = self.ticket_expiry(run_key(idempotency_key), Utc::now());
            return Ok(plain(ticket::sign(run, expires, secret)));
        }
        let Some(block) = self.block(run, Utc::now()) else {
            return Ok(Rendered::default());
        };
        match placement {
            Placement::Message {
                idempotency_key,
                repeats_block,
                queues,
            } if repeats_block || !self.gives_only_blocks() => {
                let key = run_key(idempotency_key);
                Box::pin(self.message(run, block, key, repeats_block, queues)).await
            }
            Placement::SystemPrompt => Box::pin(self.system_prompt(run, block)).await,
            _ => Ok(plain(block.to_string())),
        }
    }

    fn block(&self, run: &Run, now: DateTime<Utc>) -> Option<Block> {
        Some(Block {
            profile: run.profile.clone()?,
            medium: run.origin.medium,
            injected_at: self.config.block_provenance.then_some(now),
        })
    }

    fn gives_only_blocks(&self) -> bool {
        let config = &self.config;
        config.segments.is_empty() && config.broker.is_none() && !config.block_provenance
    }

    async fn message(
        &self,
        run: &Run,
        mut block: Block,
        key: Option<RunKey>,
        repeats_block: bool,
        queues: &mut Queues,
    ) -> Result<Rendered, Refusal> {
        let reading = std::mem::take(&mut queues.reading);
        let first = key.and_then(|key| self.memory.retries.get(key, Utc::now()));
        let offers = match first {
            Some(_) => Vec::new(),
            None => self.offers(run, reading).await?,
        };
        if let Some(position) = &mut queues.forwarding {
            position.wait_until_first().await;
        }
        let mut attempt = self.attempt(run, key, first, offers, Utc::now());
        block.injected_at = block.injected_at.and(Some(attempt.made_at));
        let first_attempt = key.filter(|_| repeats_block && attempt.block.is_none());
        if let Some(key) = first_attempt {
            attempt.block = Some(block.to_string());
            self.memory.retries.put(key, attempt.clone());
        }
        let repeated = attempt.block.filter(|_| repeats_block);
        let mut parts = vec![repeated.unwrap_or_else(|| block.to_string())];
        parts.extend(attempt.segments);
        parts.extend(attempt.token.map(|token| token.segment));
        Ok(Rendered {
            text: parts.join("\n\n"),
            delivery: attempt.delivery,
            first_attempt,
            segments: attempt.outcomes,
        })
    }

    /// What the run's `first` attempt was given, or else what it needs of the `offers`.
    pub(super) fn attempt(
        &self,
        run: &Run,
        key: Option<RunKey>,
        first: Option<Attempt>,
        offers: Vec<Offer<'_>>,
        now: DateTime<Utc>,
    ) -> Attempt {
        // A twin of this run may have come by while the sources were being read.
        let first = key
            .and_then(|key| self.memory.retries.get(key, now))
            .or(first);
        if let Some(delivery) = first.as_ref().and_then(|first| first.delivery.as_ref()) {
            self.memory.deliveries.repeat(delivery);
        }
        let mut attempt = first.unwrap_or_else(|| {
            let choice = self.choose(&run.origin, offers, now);
            Attempt {
                segments: wrapped(&choice, Some(now)),
                outcomes: choice.outcomes,
                delivery: choice.delivery,
                ..Attempt::empty(now)
            }
        });
        attempt.token.take_if(|token| now >= token.renew_at);
        attempt.token = attempt.token.or_else(|| self.run_token(run, now));
        if let Some(key) = key {
            self.memory.retries.put(key, attempt.clone());
        }
        attempt
    }

    /// Tickets expire on the hour, which lets even another process give a retry the same one. The
    /// first attempt's time covers a retry across that line.
    pub(super) fn ticket_expiry(&self, key: Option<RunKey>, now: DateTime<Utc>) -> DateTime<Utc> {
        let first = key.and_then(|key| self.memory.retries.get(key, now));
        let first = first.unwrap_or(Attempt::empty(now));
        let earliest = first.made_at + MIN_TICKET_LIFE;
        if let Some(key) = key {
            self.memory.retries.put(key, first);
        }
        earliest
            .duration_round_up(TimeDelta::hours(1))
            .unwrap_or(earliest)
    }

    async fn system_prompt(&self, run: &Run, mut block: Block) -> Result<Rendered, Refusal> {
        let instructions = Instructions {
            rules: &self.config.block,
            placement: instructions::BlockPlace::SystemPrompt,
            segments: !self.config.segments.is_empty(),
            broker: self.config.broker.is_some(),
        };
        block.injected_at = None;
        let mut parts = vec![
            instructions.to_string().trim().to_owned(),
            block.to_string(),
        ];
        let outside_any_conversation = Origin::new(run.origin.medium, run.origin.agent.clone());
        let offers = self.offers(run, Vec::new()).await?;
        let choice = self.choose(&outside_any_conversation, offers, Utc::now());
        parts.extend(wrapped(&choice, None));
        Ok(Rendered {
            text: parts.join("\n\n"),
            segments: choice.outcomes,
            ..Rendered::default()
        })
    }

    fn choose<'a>(
        &self,
        origin: &Origin,
        offers: Vec<Offer<'a>>,
        now: DateTime<Utc>,
    ) -> Choice<'a> {
        let conversation = origin.conversation.as_ref();
        let budget = self.config.limits.segment_chars;
        let deliveries = &self.memory.deliveries;
        let choice = deliveries.choose(conversation, &origin.agent, offers, budget, now);
        // A failure was counted where it happened.
        for (name, outcome) in &choice.outcomes {
            if !["failed", "empty"].contains(outcome) {
                self.telemetry.metrics.count_segment(name, outcome);
            }
        }
        choice
    }

    fn pushed(&self, origin: &Origin) -> impl Iterator<Item = &Segment> {
        self.config.segments.iter().filter(|segment| {
            segment.deliver != Deliver::OnDemand
                && (!origin.is_group || segment.is_for_groups())
                && segment.is_for(|agent| *agent == origin.agent, origin.medium)
        })
    }

    /// Reads, side by side, every segment that is pushed to this run.
    async fn offers(&self, run: &Run, positions: Vec<Position>) -> Result<Vec<Offer<'_>>, Refusal> {
        let mut positions = positions.into_iter();
        let reads = self.pushed(&run.origin).map(|segment| {
            let position = positions.next();
            async move {
                let subject = Subject::of(run);
                let content = self.read_segment(segment, subject, &[], position).await;
                if content.is_none() && segment.required {
                    return Err(Refusal::SegmentFailed(segment.name.clone()));
                }
                let unavailable = || Content {
                    text: Text::unavailable(),
                    last_modified: None,
                };
                Ok((segment, content.unwrap_or_else(unavailable)))
            }
        });
        join_all(reads).await.into_iter().collect()
    }

    /// `None` is a failure, which has been logged and counted. The segment's timeout includes the
    /// wait for its `position`.
    pub async fn read_segment(
        &self,
        segment: &Segment,
        subject: Option<Subject<'_>>,
        arguments: &[Option<&str>],
        mut position: Option<Position>,
    ) -> Option<Content> {
        let deadline = Instant::now() + segment.timeout;
        let reading = async {
            if let Some(position) = &mut position {
                let waited = timeout_at(deadline, position.wait_until_first()).await;
                anyhow::ensure!(waited.is_ok(), "an earlier run was still reading it");
            }
            let segments = &self.sources.segments;
            segments.read(segment, subject, arguments, deadline).await
        };
        let content = reading.await;
        if let Err(error) = &content {
            let metrics = &self.telemetry.metrics;
            metrics.count_segment(&segment.name, "failed");
            let error = format!("{error:#}");
            tracing::warn!(segment = segment.name, error, "a segment could not be read");
        }
        content.ok()
    }
}

fn wrapped(choice: &Choice<'_>, injected_at: Option<DateTime<Utc>>) -> Vec<String> {
    let wrap = |(segment, content): &Offer<'_>| content.wrapped(segment, injected_at);
    choice.segments.iter().map(wrap).collect()
}
