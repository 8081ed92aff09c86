//! Accounts from the app's API, which answers with a JSON object whose members stand for a query's columns.

use std::sync::Arc;

use hyper::StatusCode;
use hyper::header::CACHE_CONTROL;
use proxy_core::block::account::Account;
use proxy_core::block::{AccountId, BlockRules, Facts, Value};
use serde_json::{Map, Value as Json};
use tokio::time::{Instant, timeout_at};

use super::LookupError;
use crate::config::AccountsApi;
use crate::sources::endpoint::{self, UrlAnswered};
use crate::sources::shares::{QueueFull, Share, Shares};
use crate::sources::{Finding, Verdict};
use crate::web;

/// Ample for one account's facts, and little enough to parse in place.
const MAX_ANSWER_BYTES: usize = 64 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("the app's API did not answer in time (accounts.timeout)")]
    TimedOut,
    #[error(
        "too many look-ups are waiting for the app's API (accounts.connections, accounts.queue)"
    )]
    Overloaded,
    #[error("the app's API cannot be reached: {0:#}")]
    Unreachable(anyhow::Error),
    #[error("the app's API answered {0}")]
    Status(StatusCode),
    #[error("the app's API answered with more than {MAX_ANSWER_BYTES} bytes")]
    TooLarge,
    #[error("the answer of the app's API has the wrong shape: {0}")]
    Shape(String),
}

impl From<ApiError> for LookupError {
    fn from(error: ApiError) -> Self {
        Self {
            summary: match &error {
                ApiError::Unreachable(_) => "the app's API cannot be reached".into(),
                other => other.to_string(),
            },
            detail: error.to_string(),
            needs_new_settings: false,
        }
    }
}

pub struct ApiAccounts {
    settings: AccountsApi,
    rules: Arc<BlockRules>,
    shares: Shares,
}

impl ApiAccounts {
    pub fn new(settings: AccountsApi, rules: Arc<BlockRules>) -> Self {
        Self {
            shares: Shares::new(settings.connections, settings.queue),
            settings,
            rules,
        }
    }

    pub async fn find(&self, id: &AccountId) -> Result<Option<Account>, ApiError> {
        let deadline = Instant::now() + self.settings.timeout;
        let answered = timeout_at(deadline, self.ask(id)).await;
        let facts = match answered.map_err(|_| ApiError::TimedOut)? {
            Err(ApiError::Status(StatusCode::NOT_FOUND)) => return Ok(None),
            answer => answer?,
        };
        Account::new(facts, &self.rules)
            .map(Some)
            .map_err(ApiError::Shape)
    }

    async fn ask(&self, id: &AccountId) -> Result<Facts, ApiError> {
        let acquired = self.shares.acquire(Share::Accounts).await;
        let _permit = acquired.map_err(|QueueFull| ApiError::Overloaded)?;
        let request =
            endpoint::get(&self.settings.endpoint, id).map_err(|error| match error.downcast() {
                Ok(UrlAnswered(status)) => ApiError::Status(status),
                Err(error) => ApiError::Unreachable(error),
            })?;
        // A cache on the way must not answer for the app.
        let request = request.header(CACHE_CONTROL, "no-cache");
        // The look-up's own deadline comes first.
        let sent =
            web::send_for_start(request, 2 * self.settings.timeout, MAX_ANSWER_BYTES + 1).await;
        let response = sent.map_err(ApiError::Unreachable)?;
        if !response.status().is_success() {
            return Err(ApiError::Status(response.status()));
        }
        if response.body().len() > MAX_ANSWER_BYTES {
            return Err(ApiError::TooLarge);
        }
        // The parser's own message may quote the answer.
        let members: Map<String, Json> = serde_json::from_str(&web::text(&response))
            .map_err(|_| ApiError::Shape("it is not a JSON object".into()))?;
        Ok(Facts(
            members
                .into_iter()
                .map(|(name, member)| (name, value(member)))
                .collect(),
        ))
    }

    pub async fn diagnose(&self) -> Finding {
        let verdict = match self.find(&endpoint::made_up_account()).await {
            Ok(Some(_)) => Verdict::Passed("the app's API answers with an account"),
            Ok(None) => Verdict::Passed(
                "the app's API answers 404 for a made-up account; `preview` tries a real one",
            ),
            Err(
                error
                @ ApiError::Status(StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY),
            ) => Verdict::Warning(format!(
                "{error} for a made-up account; only 404 means that an account is unknown"
            )),
            Err(error @ ApiError::Status(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)) => {
                Verdict::Failed(format!("{error}; check accounts.headers"))
            }
            Err(error @ ApiError::Status(status)) if status.is_redirection() => Verdict::Failed(
                format!("{error}; no redirect is followed, so write its target as accounts.url"),
            ),
            Err(error) => Verdict::Failed(format!(
                "{error}; check accounts.url, and see docs/database.md"
            )),
        };
        verdict.about("accounts")
    }
}

fn value(member: Json) -> Value {
    match member {
        Json::Null => Value::Null,
        Json::Bool(flag) => Value::Boolean(flag),
        Json::String(text) => Value::Text(text),
        Json::Number(number) => match (number.as_i64(), number.as_f64()) {
            (Some(integer), _) => Value::Integer(integer),
            (None, Some(real)) if number.is_f64() => Value::Real(real),
            // An id this large would lose digits as a real.
            _ => Value::Text(number.to_string()),
        },
        Json::Array(_) => Value::Other("array".into()),
        Json::Object(_) => Value::Other("object".into()),
    }
}
