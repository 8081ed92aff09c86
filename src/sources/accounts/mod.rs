//! Looks an account up, in the app's database or through its API. Nothing is kept afterwards.

mod api;
mod built_in;
mod sql;

use std::sync::Arc;

use anyhow::Context;
use api::ApiAccounts;
use proxy_core::block::AccountId;
use proxy_core::block::account::Account;
use sql::SqlAccounts;

use super::Finding;
use super::database::Database;
use crate::config::Config;

/// A look-up that failed. It displays the whole cause, which is for the operator.
#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
pub struct LookupError {
    summary: String,
    detail: String,
    needs_new_settings: bool,
}

impl LookupError {
    /// For clients, who need not know the source's address or the proxy's role there.
    pub fn summary(&self) -> String {
        self.summary.clone()
    }

    /// Whether only a change to `proxy.toml` can mend it.
    pub fn needs_new_settings(&self) -> bool {
        self.needs_new_settings
    }
}

pub struct Accounts(AccountSource);

enum AccountSource {
    Sql(SqlAccounts),
    Api(Box<ApiAccounts>),
}

impl Accounts {
    pub(super) fn new(config: &Config, database: Option<Arc<Database>>) -> anyhow::Result<Self> {
        let rules = config.block.clone();
        Ok(Self(match &config.accounts {
            Some(api) => AccountSource::Api(ApiAccounts::new(api.clone(), rules).into()),
            None => {
                let database = database.context("either [database] or [accounts] is required")?;
                AccountSource::Sql(SqlAccounts::new(database, rules))
            }
        }))
    }

    /// `None` is an unknown account. The timeout starts now.
    pub async fn find(&self, id: &AccountId) -> Result<Option<Account>, LookupError> {
        match &self.0 {
            AccountSource::Sql(source) => Ok(source.find(id).await?),
            AccountSource::Api(source) => Ok(Box::pin(source.find(id)).await?),
        }
    }

    /// Finds the faults that would fail every look-up.
    pub async fn inspect(&self) -> Result<(), LookupError> {
        match &self.0 {
            AccountSource::Sql(source) => Ok(source.inspect().await?),
            // It cannot be tried without making up an account, which is left to `check`.
            AccountSource::Api(_) => Ok(()),
        }
    }

    /// A closer look than [`Self::inspect`], with the fix for each fault. `has_founders` says whether
    /// any wallet is a founder's.
    pub async fn diagnose(&self, has_founders: bool) -> Vec<Finding> {
        match &self.0 {
            AccountSource::Sql(source) => source.diagnose(has_founders).await,
            AccountSource::Api(source) => vec![source.diagnose().await],
        }
    }
}
