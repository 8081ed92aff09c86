//! `caller.resolve`: asks the app which account a key belongs to.
//!
//! The key may be PII. It goes only into a bound parameter or a percent-encoded URL, and into no error.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use hyper::{HeaderMap, Method, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use url::Url;

use super::database::{Database, DatabaseError, Keep};
use crate::config::{ResolveBy, ResolveSettings};
use crate::context::block::AccountId;
use crate::protocol::caller::{Claim, ClaimSource};
use crate::web;
use crate::workers::Admission;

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
    #[error("the query returned more than one row for a key")]
    Ambiguous,
    #[error("the answer is not an account's id")]
    NotAnId,
}

pub struct Resolver {
    settings: ResolveSettings,
    database: Option<Arc<Database>>,
}

impl Resolver {
    pub fn new(settings: ResolveSettings, database: Option<Arc<Database>>) -> Self {
        Self { settings, database }
    }

    pub fn covers(&self, source: &ClaimSource) -> bool {
        self.settings.covers(source)
    }

    /// `None` is a key that the app does not know. Nothing is remembered.
    pub async fn account(
        &self,
        claim: &Claim,
        admission: Admission,
    ) -> Result<Option<AccountId>, ResolveError> {
        let found = match &self.settings.by {
            ResolveBy::Query(sql) => self.query(sql, claim, admission).await?,
            ResolveBy::Url {
                template,
                headers,
                timeout,
            } => ask(template.expose(), headers.expose(), *timeout, claim)
                .await
                .map_err(ResolveError::Url)?,
        };
        found
            .map(|id| AccountId::new(&id).ok_or(ResolveError::NotAnId))
            .transpose()
    }

    async fn query(
        &self,
        sql: &str,
        claim: &Claim,
        admission: Admission,
    ) -> Result<Option<String>, ResolveError> {
        let database = self.database().map_err(ResolveError::Database)?;
        let parameters = [Some(claim.key.expose()), Some(claim.source.name())];
        let rows = database
            .query(sql, &parameters, Keep::FEW, database.access(admission))
            .await;
        match rows.map_err(ResolveError::Database)?.list.as_slice() {
            [] => Ok(None),
            [row] => match row.first() {
                None | Some(crate::context::Value::Null) => Ok(None),
                Some(id) => id.text().map(Some).ok_or(ResolveError::NotAnId),
            },
            _ => Err(ResolveError::Ambiguous),
        }
    }

    /// As [`inspect`](Self::inspect), but a URL is asked too, about a made-up key.
    pub async fn try_out(&self) -> anyhow::Result<()> {
        if let (ResolveBy::Query(sql), Err(error)) = (&self.settings.by, self.inspect().await) {
            let database = self.database()?;
            anyhow::bail!(
                database
                    .explain_failure(&error, sql, "caller.resolve.query")
                    .await
            );
        }
        if matches!(self.settings.by, ResolveBy::Url { .. }) {
            let claim = Claim::new(ClaimSource::SessionKey, "context-proxy-check")?;
            self.account(&claim, Admission::Admitted).await?;
        }
        Ok(())
    }

    /// Finds the faults that would fail every use of the query.
    pub async fn inspect(&self) -> Result<(), DatabaseError> {
        let ResolveBy::Query(sql) = &self.settings.by else {
            return Ok(());
        };
        let database = self.database()?;
        let access = database.access(Admission::Admitted);
        database.describe(sql, 2, access).await?;
        database
            .query(sql, &[None, None], Keep::FEW, access)
            .await?;
        Ok(())
    }

    fn database(&self) -> Result<&Database, DatabaseError> {
        let absent = || DatabaseError::Unreachable("there is no [database]".into());
        self.database.as_deref().ok_or_else(absent)
    }
}

async fn ask(
    template: &str,
    headers: &HeaderMap,
    timeout: Duration,
    claim: &Claim,
) -> anyhow::Result<Option<String>> {
    let values = [
        ("{source}", claim.source.name()),
        ("{key}", claim.key.expose()),
    ];
    let mut url = template.to_owned();
    for (placeholder, value) in values {
        // However they are encoded, these two would lead to another path.
        if matches!(value, "." | "..") {
            return Ok(None);
        }
        url = url.replace(
            placeholder,
            &utf8_percent_encode(value, ENCODED).to_string(),
        );
    }
    let request = web::request(Method::GET, &Url::parse(&url)?).headers(headers.clone());
    let response = web::send(request, timeout).await?;
    let status = response.status();
    if status == StatusCode::NOT_FOUND {
        return Ok(None);
    }
    ensure!(status.is_success(), "it answered {status}");
    let answer: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let id = answer.get("account_id");
    Ok(
        match id.context("its answer is not JSON with an `account_id`")? {
            Value::Null => None,
            Value::String(id) => Some(id.clone()),
            Value::Number(id) if !id.is_f64() => Some(id.to_string()),
            _ => anyhow::bail!("its `account_id` is neither text nor an integer"),
        },
    )
}
