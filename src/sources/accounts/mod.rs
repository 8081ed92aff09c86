//! Looks an account up, in the app's database or through its API. Nothing is kept afterwards.

mod api;
mod built_in;
mod sql;
mod sql_check;

use std::sync::Arc;

use anyhow::Context;
use api::ApiAccounts;
use proxy_core::block::AccountId;
use proxy_core::block::account::Account;
use proxy_core::run::caller::Values;
use proxy_core::run::{SessionKey, ownership};
use sql::SqlAccounts;

use super::app::App;
use super::database::Database;
use super::finding::made_up_account;
use super::{Depth, Finding};
use crate::config::Config;

/// A look-up that failed. It displays the whole cause, which is for the operator.
#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
pub struct LookupError {
    summary: String,
    detail: String,
}

impl LookupError {
    /// For clients, who need not know the source's address or the proxy's role there.
    pub fn summary(&self) -> String {
        self.summary.clone()
    }
}

pub enum Accounts {
    Sql(SqlAccounts),
    Api(Box<ApiAccounts>),
}

impl Accounts {
    pub(super) fn new(
        config: &Config,
        database: &Option<Arc<Database>>,
        app: &Arc<App>,
    ) -> anyhow::Result<Self> {
        let rules = config.block.clone();
        if let Some(url) = config.accounts.clone() {
            let app = app.clone();
            return Ok(Self::Api(ApiAccounts { app, url, rules }.into()));
        }
        let database = database.clone();
        let database = database.context("either [database] or [accounts] is required")?;
        Ok(Self::Sql(SqlAccounts::new(database, rules)))
    }

    /// `None` is an unknown account. The timeout starts now.
    pub async fn find(
        &self,
        id: &AccountId,
        values: &Values,
    ) -> Result<Option<Account>, LookupError> {
        match self {
            Self::Sql(source) => Ok(source.find(id, values).await?),
            Self::Api(source) => Ok(Box::pin(source.find(id, values)).await?),
        }
    }

    /// Whether the first field of `key` is known to be an account's id. A source that finds an account
    /// for any id cannot tell.
    pub async fn leads(&self, key: &SessionKey) -> bool {
        let Some(id) = ownership::leading_id(key) else {
            return false;
        };
        let finds = async |id| matches!(self.find(&id, &Values::new()).await, Ok(Some(_)));
        finds(id).await && !finds(made_up_account()).await
    }

    pub async fn check(&self, config: &Config, depth: Depth) -> Vec<Finding> {
        match (self, depth) {
            (Self::Sql(source), _) => source.check(config, depth).await,
            (Self::Api(_), Depth::Quick) => Vec::new(),
            (Self::Api(source), Depth::Thorough) => vec![source.check().await],
        }
    }
}
