//! Read-only queries with a deadline, on Postgres, MySQL, MariaDB or SQLite.

pub mod catalog;
mod connection;
mod diagnosis;
mod error;
mod job;
mod mysql;
mod pool;
mod postgres;
mod sqlite;
mod url;

use std::sync::Arc;

use connection::Connector;
pub use error::{DatabaseError, RefusalReason};
use job::Job;
pub use job::{RowLimit, Rows};
use pool::Pool;
use proxy_core::block::Facts;
use sqlx::{AssertSqlSafe, SqlSafeStr};
use tokio::time::Instant;

pub use super::shares::Access;
use super::shares::Share;
use crate::config::DatabaseSettings;
use proxy_core::sql::{Dialect, Query};

pub struct Database {
    pub settings: DatabaseSettings,
    /// About the parameters of the URL that are not followed to the letter.
    pub warnings: Vec<String>,
    pool: Arc<Pool>,
}

impl Database {
    /// Connects to nothing yet, so that the proxy starts while the database is down.
    pub fn new(settings: DatabaseSettings) -> anyhow::Result<Self> {
        let mut warnings = Vec::new();
        let connector = Connector::new(&settings, &mut warnings)?;
        Ok(Self {
            pool: Pool::new(connector, settings.pool).into(),
            warnings,
            settings,
        })
    }

    pub fn dialect(&self) -> Dialect {
        self.settings.dialect
    }

    /// For a look-up that starts now.
    pub fn access(&self) -> Access {
        Access {
            share: Share::Accounts,
            deadline: Instant::now() + self.settings.pool.timeout,
        }
    }

    /// `parameters` stand for `$1` and onwards. No error holds one of them.
    pub async fn query(
        &self,
        sql: &str,
        parameters: &[Option<&str>],
        limit: RowLimit,
        access: Access,
    ) -> Result<Rows, DatabaseError> {
        let job = Job::Query {
            sql: AssertSqlSafe(sql).into_sql_str(),
            parameters: parameters
                .iter()
                .map(|value| value.map(str::to_owned))
                .collect(),
            limit,
        };
        self.pool.run(job, access).await
    }

    /// The query's columns, each with a made-up value of its type, or a null where that is unknown.
    pub async fn describe(&self, query: &Query, access: Access) -> Result<Facts, DatabaseError> {
        let job = Job::Describe(AssertSqlSafe(query.sql()).into_sql_str());
        let mut rows = self.pool.run(job, access).await?;
        Ok(rows.list.pop().unwrap_or(Facts(Vec::new())))
    }

    async fn script(&self, sql: &str, access: Access) -> Result<Vec<Facts>, DatabaseError> {
        let job = Job::Script(AssertSqlSafe(sql).into_sql_str());
        Ok(self.pool.run(job, access).await?.list)
    }
}
