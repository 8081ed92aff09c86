//! Assembles the segments of one run.

use chrono::Utc;
use futures_util::future::join_all;

use super::memory::{Added, Offers, RunKey};
use super::{Enricher, Question};
use crate::config::{Deliver, Segment};
use crate::context::block::AccountId;
use crate::protocol::refusal::Refusal;
use crate::sources::segments::Content;
use crate::workers::Admission;

impl Enricher {
    pub(super) async fn segments(
        &self,
        question: &Question,
        account: Option<&AccountId>,
    ) -> Result<Added, Refusal> {
        let key = RunKey::new(question, account);
        if let Some(added) = key.and_then(|key| self.memory.repeat(key, Utc::now())) {
            return Ok(added);
        }
        let offers = self.offers(question, account).await?;
        let now = Utc::now();
        let broker = self.config.broker.as_ref().zip(account);
        let token =
            broker.map(|(settings, account)| self.broker_segment(settings, question, account, now));
        let count = |name: &str, outcome| self.telemetry.metrics.count_segment(name, outcome);
        Ok(self.memory.choose(question, key, offers, token, now, count))
    }

    /// Reads, side by side, every segment that is pushed to this run.
    async fn offers(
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
