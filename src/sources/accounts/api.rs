//! Accounts from the app's API, which answers with a JSON object whose members stand for a query's columns.

use std::sync::Arc;

use hyper::StatusCode;
use proxy_core::block::account::Account;
use proxy_core::block::{AccountId, BlockRules};
use proxy_core::run::caller::Values;

use super::LookupError;
use crate::config::AppUrl;
use crate::sources::app::{self, App, AppError, AppRequest};
use crate::sources::finding::made_up_account;
use crate::sources::{Finding, Verdict};

impl From<AppError> for LookupError {
    fn from(error: AppError) -> Self {
        let detail = match error {
            AppError::TimedOut => "the app's API did not answer in time (accounts.timeout)".into(),
            AppError::Overloaded => format!("{error} (accounts.connections, accounts.queue)"),
            _ => error.to_string(),
        };
        let summary = match error {
            AppError::Unreachable(_) => "the app's API cannot be reached".into(),
            _ => detail.clone(),
        };
        Self { summary, detail }
    }
}

pub struct ApiAccounts {
    pub app: Arc<App>,
    pub url: AppUrl,
    pub rules: Arc<BlockRules>,
}

impl ApiAccounts {
    pub async fn find(&self, id: &AccountId, values: &Values) -> Result<Option<Account>, AppError> {
        let asking = async {
            let request = AppRequest::about(&self.url, id, &[], values)?;
            let facts = self.app.facts(&self.url, request).await?;
            Account::new(facts, &self.rules.tiers).map_err(AppError::Shape)
        };
        app::found(asking.await)
    }

    pub async fn check(&self) -> Finding {
        let verdict = match self.find(&made_up_account(), &Values::new()).await {
            Ok(Some(_)) => Verdict::Passed("the app's API answers with an account"),
            Ok(None) => Verdict::Passed(
                "the app's API answers 404 for a made-up account; `preview` tries a real one",
            ),
            Err(error @ AppError::Status(status)) if matches!(status.as_u16(), 400 | 422) => {
                Verdict::Warning(format!(
                    "{error} for a made-up account; only 404 means that an account is unknown"
                ))
            }
            Err(error @ AppError::Status(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)) => {
                Verdict::Failed(format!("{error}; check accounts.headers"))
            }
            Err(error @ AppError::Status(status)) if status.is_redirection() => Verdict::Failed(
                format!("{error}; no redirect is followed, so write its target as accounts.url"),
            ),
            Err(error) => Verdict::Failed(format!(
                "{}; check accounts.url, and see docs/database.md",
                LookupError::from(error)
            )),
        };
        verdict.about("accounts")
    }
}
