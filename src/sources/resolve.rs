//! `caller.resolve`: asks the app which account a key belongs to.
//!
//! The key may be PII. It goes only into a bound parameter or a percent-encoded URL, and into no error.

use std::sync::Arc;

use anyhow::Context;
use proxy_core::block::{AccountId, Value, column};
use proxy_core::run::caller::{Claim, Values};
use proxy_core::sql::{Query, Sample};

use super::accounts::Accounts;
use super::app::{self, App, AppError, AppRequest};
use super::database::{Database, DatabaseError};
use super::{Depth, Finding, Verdict};
use crate::config::{AppUrl, ResolveBy, ResolveSettings};

const SUBJECT: &str = "caller.resolve";

#[derive(Debug, thiserror::Error)]
pub enum ResolveError {
    /// Only a summary, since the database's own message may quote the key.
    #[error("{}", .0.summary())]
    Database(#[from] DatabaseError),
    #[error(transparent)]
    App(#[from] AppError),
    #[error("the query returned more than one row for a key")]
    Ambiguous,
    #[error("the answer is not an account's id")]
    NotAnId,
}

pub struct Resolver {
    pub(super) settings: ResolveSettings,
    source: KeySource,
}

enum KeySource {
    Query(Arc<Database>, Query),
    Url(Arc<App>, AppUrl),
}

impl Resolver {
    pub(super) fn new(
        settings: ResolveSettings,
        database: &Option<Arc<Database>>,
        app: &Arc<App>,
    ) -> anyhow::Result<Self> {
        let source = match settings.by.clone() {
            ResolveBy::Query(query) => {
                KeySource::Query(database.clone().context("a query needs [database]")?, query)
            }
            ResolveBy::Url(url) => KeySource::Url(app.clone(), url),
        };
        Ok(Self { settings, source })
    }

    /// `None` is a key that the app does not know. Nothing is remembered.
    pub async fn account(
        &self,
        claim: &Claim,
        values: &Values,
    ) -> Result<Option<AccountId>, ResolveError> {
        self.find(claim.key.expose(), claim.source.name(), values)
            .await
    }

    async fn find(
        &self,
        key: &str,
        source: &str,
        values: &Values,
    ) -> Result<Option<AccountId>, ResolveError> {
        let found = match &self.source {
            KeySource::Query(database, query) => {
                let parameters = query.parameters(&[Some(key), Some(source)], values);
                match database.inquiry().few(query.sql(), &parameters).await?[..] {
                    [] => None,
                    [ref row] => row.first().cloned(),
                    _ => return Err(ResolveError::Ambiguous),
                }
            }
            KeySource::Url(app, url) => {
                let asking = async {
                    let request =
                        AppRequest::new(url, &[("source", source), ("key", key)], values)?;
                    let facts = app.facts(url, request).await?;
                    let id = facts.get(column::ACCOUNT_ID).cloned();
                    id.ok_or(AppError::Shape("it has no `account_id`".into()))
                };
                app::found(asking.await)?
            }
        };
        let id = found.filter(|id| *id != Value::Null);
        let id = id.map(|id| id.text().and_then(|id| AccountId::new(&id)));
        id.map(|id| id.ok_or(ResolveError::NotAnId)).transpose()
    }

    /// What a real key resolves to is looked for in `accounts`.
    pub async fn check(&self, accounts: Option<&Accounts>, depth: Depth) -> Vec<Finding> {
        let verdicts = match (&self.source, depth) {
            (KeySource::Query(database, query), _) => {
                self.check_query(database, query, accounts, depth).await
            }
            (KeySource::Url(..), Depth::Quick) => Vec::new(),
            (KeySource::Url(..), Depth::Thorough) => {
                let no_values = Values::new();
                let found = self
                    .find("context-proxy-check", "session_key", &no_values)
                    .await;
                let passed = "it answers for a made-up key; `preview --sender` tries a real one";
                vec![Verdict::of(found.map_err(Into::into), passed)]
            }
        };
        let finding = |verdict: Verdict| verdict.about(SUBJECT);
        verdicts.into_iter().map(finding).collect()
    }

    async fn check_query(
        &self,
        database: &Database,
        query: &Query,
        accounts: Option<&Accounts>,
        depth: Depth,
    ) -> Vec<Verdict> {
        let no_values = Values::new();
        let running = async {
            database.inquiry().describe(query).await?;
            let nulls = query.parameters(&[], &no_values);
            database.inquiry().few(query.sql(), &nulls).await
        };
        if let Err(error) = running.await {
            let setting = "caller.resolve.query";
            return vec![database.verdict(&error, query, setting).await];
        }
        if depth == Depth::Quick {
            return Vec::new();
        }
        let samples = match database.samples(query).await {
            Ok(samples) => samples,
            Err(verdict) => return vec![verdict],
        };
        let is_linked =
            |sample: &&Sample| sample.key.is_some() && sample.row.first() != Some(&Value::Null);
        let linked: Vec<&Sample> = samples.iter().filter(is_linked).collect();
        let Some(sample) = linked.first() else {
            let warning = "no row with an account and a key in text was found; try a key with `preview --sender`";
            return vec![Verdict::Warning(warning.into())];
        };
        // One key's account may have been deleted.
        let mut found = Ok(());
        for sample in &linked {
            found = self.try_real_key(sample, accounts).await;
            if found.is_ok() {
                break;
            }
        }
        let mut verdicts = vec![Verdict::of(found, "a real key finds its account")];
        let positional = [sample.key.as_deref(), sample.second.as_deref()];
        let parameters = query.parameters(&positional, &sample.values);
        if let Verdict::Failed(scan) = database.check_indexes(query, &parameters).await {
            verdicts.push(Verdict::Warning(scan));
        }
        verdicts
    }

    async fn try_real_key(
        &self,
        sample: &Sample,
        accounts: Option<&Accounts>,
    ) -> anyhow::Result<()> {
        let [key, source] =
            [&sample.key, &sample.second].map(|text| text.as_deref().unwrap_or_default());
        let id = self.find(key, source, &sample.values).await?;
        let id =
            id.context("a real key finds nobody; check what the query compares with $1 and $2")?;
        if let Some(accounts) = accounts {
            let account = accounts.find(&id, &Values::new()).await?;
            account.context("a real key gives an id that is no account's; the first column must be what accounts are found by")?;
        }
        Ok(())
    }
}
