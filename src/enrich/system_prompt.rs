//! A run's context as the plugin puts it in the system prompt.
//!
//! A system prompt is built anew for every run and heads the model's cache. So every segment comes
//! every time, and nothing in it depends on the time or on the run.

use super::memory::Offers;
use super::{Enricher, Question};
use crate::context::instructions::{Instructions, Placement};
use crate::context::segment::Provenance;
use crate::context::ticket::Subject;
use crate::protocol::refusal::Refusal;
use crate::telemetry::RunReport;

pub struct SystemPrompt {
    pub subject: Subject,
    /// The instructions, the block and the segments. Empty for a run that gets no block.
    pub text: String,
}

impl Enricher {
    pub async fn system_prompt(
        &self,
        question: &Question,
        report: &mut RunReport,
    ) -> Result<SystemPrompt, Refusal> {
        let Some(block) = self.run_block(question, report).await? else {
            return Ok(SystemPrompt {
                subject: Subject::Nobody,
                text: String::new(),
            });
        };
        let instructions = Instructions {
            rules: &self.config.block,
            placement: Placement::SystemPrompt,
            segments: !self.config.segments.is_empty(),
            broker: self.config.broker.is_some(),
        };
        let mut parts = vec![
            instructions.to_string().trim().to_owned(),
            block.to_string(),
        ];
        let offers = self.offers(question, block.account()).await?;
        parts.extend(self.within_budget(offers));
        let account = block.account().cloned();
        Ok(SystemPrompt {
            subject: account.map_or(Subject::Anonymous, Subject::Account),
            text: parts.join("\n\n"),
        })
    }

    fn within_budget(&self, Offers { list, mut budget }: Offers<'_>) -> Vec<String> {
        let mut segments = Vec::new();
        for (segment, mut content) in list {
            content.text = content.text.within(budget);
            if content.text.is_empty() {
                continue;
            }
            budget = budget.saturating_sub(content.text.length());
            self.telemetry.metrics.count_segment(&segment.name, "sent");
            segments.push(content.text.wrapped(&Provenance {
                source: &segment.name,
                injected_at: None,
                volatile: segment.volatile,
                last_modified: content.last_modified,
            }));
        }
        segments
    }
}
