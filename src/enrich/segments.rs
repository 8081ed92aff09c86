//! Assembles the segments of one run.

use chrono::Utc;
use futures_util::future::join_all;

use super::memory::{Added, Offers, RunKey};
use super::order::Position;
use super::{Enricher, Question};
use crate::config::{Deliver, Segment};
use crate::context::block::AccountId;
use crate::protocol::refusal::Refusal;
use crate::sources::segments::Content;
use crate::workers::Admission;

impl Enricher {
    /// A stranger takes no position, so that none can hold up another's conversation.
    pub(super) fn line_up(&self, question: &Question) -> Option<Position> {
        let is_ordered =
            !self.config.segments.is_empty() && question.admission == Admission::Admitted;
        let conversation = question.conversation.as_ref().filter(|_| is_ordered)?;
        Some(self.memory.line_up(conversation))
    }

    pub(super) async fn segments(
        &self,
        question: &Question,
        account: Option<&AccountId>,
        position: Option<&mut Position>,
    ) -> Result<Added, Refusal> {
        if let Some(position) = position {
            position.wait_until_first().await;
        }
        let key = RunKey::new(question, account);
        let mut added = match key.and_then(|key| self.memory.repeat(key, Utc::now())) {
            Some(added) => added,
            None => {
                let offers = self.offers(question, account).await?;
                let count =
                    |name: &str, outcome| self.telemetry.metrics.count_segment(name, outcome);
                self.memory.choose(question, key, offers, Utc::now(), count)
            }
        };
        if let Some((settings, account)) = self.config.broker.as_ref().zip(account) {
            let now = Utc::now();
            let fresh = self.run_token(settings, question, account, now);
            added.segments.push(self.memory.token(key, fresh, now));
        }
        Ok(added)
    }

    /// Reads, side by side, every segment that is pushed to this run.
    pub(super) async fn offers(
        &self,
        question: &Question,
        account: Option<&AccountId>,
    ) -> Result<Offers<'_>, Refusal> {
        let is_pushed = |segment: &&Segment| {
            segment.deliver != Deliver::OnDemand
                && segment.is_for(|agent| agent == question.agent, question.medium)
        };
        let pushed: Vec<&Segment> = self.config.segments.iter().filter(is_pushed).collect();
        let reads = pushed
            .iter()
            .map(|segment| self.read_segment(segment, account, &[], question.admission));
        let contents = join_all(reads).await;

        let mut offers = Offers {
            list: Vec::new(),
            budget: self.config.limits.segment_chars,
        };
        for (segment, content) in pushed.into_iter().zip(contents) {
            match content {
                Some(content) => offers.list.push((segment, content)),
                None if segment.required => {
                    return Err(Refusal::SegmentFailed(segment.name.clone()));
                }
                None => {}
            }
        }
        Ok(offers)
    }

    /// `None` is a failure, which has been logged and counted.
    pub async fn read_segment(
        &self,
        segment: &Segment,
        account: Option<&AccountId>,
        arguments: &[Option<&str>],
        admission: Admission,
    ) -> Option<Content> {
        let content = self
            .sources
            .segments
            .read(segment, account, arguments, admission)
            .await;
        if let Err(error) = &content {
            self.telemetry
                .metrics
                .count_segment(&segment.name, "failed");
            tracing::warn!(
                segment = segment.name,
                error = format!("{error:#}"),
                "a segment could not be read"
            );
        }
        content.ok()
    }
}
