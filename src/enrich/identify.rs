//! Finds the account behind a caller, or what the operator chose for a caller with none.

use chrono::Utc;
use tokio::time::Instant;

use super::{Enricher, Question};
use crate::config::Fallback;
use crate::context::account::Account;
use crate::context::block::Profile;
use crate::protocol::refusal::Refusal;
use crate::telemetry::RunReport;

pub enum Identity {
    Member(Profile),
    Anonymous,
    /// The run goes on with no block.
    Skipped,
}

impl Enricher {
    pub(super) async fn identify(
        &self,
        question: &Question,
        report: &mut RunReport,
    ) -> Result<Identity, Refusal> {
        let refusal = match self.look_up(question, report).await {
            Ok(account) => {
                let derived = self.derive(&account, Utc::now());
                return Ok(Identity::Member(derived.profile));
            }
            Err(refusal) => refusal,
        };
        report.cause = Some(refusal.cause());
        let fallback = match refusal {
            Refusal::ConflictingAccounts => Fallback::Reject,
            Refusal::LookupFailed(_) => self.config.on_lookup_failure,
            _ => self.config.on_unknown,
        };
        match fallback {
            Fallback::Reject => Err(refusal),
            Fallback::Anonymous => Ok(Identity::Anonymous),
            Fallback::Skip => Ok(Identity::Skipped),
        }
    }

    async fn look_up(
        &self,
        question: &Question,
        report: &mut RunReport,
    ) -> Result<Account, Refusal> {
        let claimed = question.caller.as_ref().map_err(Refusal::clone)?;
        let metrics = &self.telemetry.metrics;
        let started = Instant::now();
        let found = self
            .sources
            .accounts
            .find(claimed, question.admission)
            .await;
        metrics
            .lookup_seconds
            .observe(started.elapsed().as_secs_f64());
        match found {
            Ok(account) => account.ok_or(Refusal::UnknownAccount),
            Err(failure) => {
                metrics.lookup_failures.inc();
                report.detail = Some(failure.to_string());
                Err(Refusal::LookupFailed(failure.summary()))
            }
        }
    }
}
