//! `caller.resolve`: asks the app which account a key belongs to.
//!
//! The key may be PII. It goes only into a bound parameter or a percent-encoded URL, and into no error.

use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use hyper::header::CACHE_CONTROL;
use hyper::{Method, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use proxy_core::block::{AccountId, Value};
use proxy_core::run::caller::{Claim, ClaimSource};
use serde_json::Value as Json;
use tokio::time::timeout;
use url::Url;

use super::database::{Database, DatabaseError, RowLimit};
use super::shares::{QueueFull, Share, Shares};
use crate::config::{ResolveApi, ResolveBy, ResolveSettings};
use crate::web;

/// Ample for an id, and little enough to parse in place.
const MAX_ANSWER_BYTES: usize = 64 * 1024;
/// All but the characters that RFC 3986 calls unreserved.
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

#[derive(Debug, thiserror::Error)]
pub enum ResolveError {
    /// Only a summary, since the database's own message may quote the key.
    #[error("{}", .0.summary())]
    Database(DatabaseError),
    #[error("the URL failed: {0:#}")]
    Url(anyhow::Error),
    #[error("the URL did not answer in time")]
    TimedOut,
    #[error("too many keys are waiting for the URL")]
    Overloaded,
    #[error("the query returned more than one row for a key")]
    Ambiguous,
    #[error("the answer is not an account's id")]
    NotAnId,
}

pub struct Resolver {
    settings: ResolveSettings,
    database: Option<Arc<Database>>,
    /// Of the URL's connections. A query uses the database's.
    shares: Shares,
}

impl Resolver {
    pub fn new(settings: ResolveSettings, database: Option<Arc<Database>>) -> Self {
        let shares = match &settings.by {
            ResolveBy::Url(api) => Shares::new(api.connections, api.queue),
            ResolveBy::Query(_) => Shares::new(0, 0),
        };
        Self {
            settings,
            database,
            shares,
        }
    }

    pub fn covers(&self, source: &ClaimSource) -> bool {
        self.settings.covers(source)
    }

    /// `None` is a key that the app does not know. Nothing is remembered.
    pub async fn account(&self, claim: &Claim) -> Result<Option<AccountId>, ResolveError> {
        let found = match &self.settings.by {
            ResolveBy::Query(sql) => self.query(sql, claim).await?,
            ResolveBy::Url(api) => {
                let answered = timeout(api.timeout, self.ask(api, claim)).await;
                answered.map_err(|_| ResolveError::TimedOut)??
            }
        };
        found
            .map(|id| AccountId::new(&id).ok_or(ResolveError::NotAnId))
            .transpose()
    }

    async fn query(&self, sql: &str, claim: &Claim) -> Result<Option<String>, ResolveError> {
        let database = self.database().map_err(ResolveError::Database)?;
        let parameters = [Some(claim.key.expose()), Some(claim.source.name())];
        let rows = database
            .query(sql, &parameters, RowLimit::FEW, database.access())
            .await;
        match rows.map_err(ResolveError::Database)?.list.as_slice() {
            [] => Ok(None),
            [row] => match row.first() {
                None | Some(Value::Null) => Ok(None),
                Some(id) => id.text().map(Some).ok_or(ResolveError::NotAnId),
            },
            _ => Err(ResolveError::Ambiguous),
        }
    }

    async fn ask(&self, api: &ResolveApi, claim: &Claim) -> Result<Option<String>, ResolveError> {
        let acquired = self.shares.acquire(Share::Accounts).await;
        let _permit = acquired.map_err(|QueueFull| ResolveError::Overloaded)?;
        fetch(api, claim).await.map_err(ResolveError::Url)
    }

    /// As [`inspect`](Self::inspect), but a URL is asked too, about a made-up key.
    pub async fn try_out(&self) -> anyhow::Result<()> {
        if let (ResolveBy::Query(sql), Err(error)) = (&self.settings.by, self.inspect().await) {
            let database = self.database()?;
            bail!(
                database
                    .explain_failure(&error, sql, "caller.resolve.query")
                    .await
            );
        }
        if matches!(self.settings.by, ResolveBy::Url(_)) {
            let claim = Claim::new(ClaimSource::SessionKey, "context-proxy-check");
            self.account(&claim).await?;
        }
        Ok(())
    }

    /// Finds the faults that would fail every use of the query.
    pub async fn inspect(&self) -> Result<(), DatabaseError> {
        let ResolveBy::Query(sql) = &self.settings.by else {
            return Ok(());
        };
        let database = self.database()?;
        let access = database.access();
        database.describe(sql, 2, access).await?;
        database
            .query(sql, &[None, None], RowLimit::FEW, access)
            .await?;
        Ok(())
    }

    fn database(&self) -> Result<&Database, DatabaseError> {
        let absent = || DatabaseError::Unreachable("there is no [database]".into());
        self.database.as_deref().ok_or_else(absent)
    }
}

async fn fetch(api: &ResolveApi, claim: &Claim) -> anyhow::Result<Option<String>> {
    let (source, key) = (claim.source.name(), claim.key.expose());
    let mut url = api.template.expose().clone();
    for (placeholder, value) in [("{source}", source), ("{key}", key)] {
        // However they are encoded, these two would lead to another path.
        if matches!(value, "." | "..") {
            return Ok(None);
        }
        let encoded = utf8_percent_encode(value, ENCODED).to_string();
        url = url.replace(placeholder, &encoded);
    }
    let request = web::request(Method::GET, &Url::parse(&url)?)
        .headers(api.headers.expose().clone())
        .header(CACHE_CONTROL, "no-cache");
    let response = web::send_for_start(request, api.timeout, MAX_ANSWER_BYTES).await?;
    let status = response.status();
    if status == StatusCode::NOT_FOUND {
        return Ok(None);
    }
    ensure!(status.is_success(), "it answered {status}");
    // The parser's own message may quote the answer.
    let answer: Json = serde_json::from_str(&web::text(&response)).unwrap_or_default();
    let id = answer.get("account_id");
    match id.context("its answer is not JSON of up to 64 KiB with an `account_id`")? {
        Json::Null => Ok(None),
        Json::String(id) => Ok(Some(id.clone())),
        Json::Number(id) if !id.is_f64() => Ok(Some(id.to_string())),
        _ => bail!("its `account_id` is neither text nor an integer"),
    }
}
