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
use job::{BoundQuery, Job};
pub use job::{RowLimit, Rows};
use pool::Pool;
use proxy_core::block::Facts;
use sqlx::{AssertSqlSafe, SqlSafeStr};
use tokio::time::Instant;

pub use super::shares::Access;
use super::shares::Share;
use crate::config::DatabaseSettings;
use proxy_core::sql::{Dialect, Query};

pub type DatabaseResult<T> = Result<T, DatabaseError>;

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
    pub fn inquiry(&self) -> Inquiry<'_> {
        self.inquiry_for(Share::Accounts)
    }

    pub(super) fn inquiry_for(&self, share: Share) -> Inquiry<'_> {
        let deadline = Instant::now() + self.settings.pool.timeout;
        Inquiry {
            database: self,
            access: Access { share, deadline },
        }
    }
}

/// Queries that have one deadline, and one share of the connections.
#[derive(Clone, Copy)]
pub struct Inquiry<'a> {
    pub database: &'a Database,
    pub access: Access,
}

impl Inquiry<'_> {
    /// `parameters` stand for `$1` and onwards. No error holds one of them.
    pub async fn query(
        self,
        sql: &str,
        parameters: &[Option<&str>],
        limit: RowLimit,
    ) -> DatabaseResult<Rows> {
        let parameters = parameters.iter().map(|value| value.map(str::to_owned));
        let job = Job::Query(BoundQuery {
            sql: AssertSqlSafe(sql).into_sql_str(),
            parameters: parameters.collect(),
            limit,
        });
        self.database.pool.run(job, self.access).await
    }

    /// The first rows of a query that should give one.
    pub async fn few(self, sql: &str, parameters: &[Option<&str>]) -> DatabaseResult<Vec<Facts>> {
        Ok(self.query(sql, parameters, RowLimit::FEW).await?.list)
    }

    async fn all(self, sql: &str, parameters: &[Option<&str>]) -> DatabaseResult<Vec<Facts>> {
        Ok(self.query(sql, parameters, RowLimit::ALL).await?.list)
    }

    /// The query's columns, each with a made-up value of its type, or a null where that is unknown.
    pub async fn describe(self, query: &Query) -> DatabaseResult<Facts> {
        let job = Job::Describe(AssertSqlSafe(query.sql()).into_sql_str());
        let mut rows = self.database.pool.run(job, self.access).await?;
        Ok(rows.list.pop().unwrap_or(Facts(Vec::new())))
    }

    async fn script(self, sql: &str) -> DatabaseResult<Vec<Facts>> {
        let job = Job::Script(AssertSqlSafe(sql).into_sql_str());
        Ok(self.database.pool.run(job, self.access).await?.list)
    }
}
