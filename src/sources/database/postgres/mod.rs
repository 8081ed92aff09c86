//! Postgres, reached directly or through a pooler that shares its connections with the app.
//!
//! The proxy's settings travel in the start-up message, which a pooler refuses or drops. Only a
//! connection on which they arrived is the proxy's own. On any other, each query runs in a
//! transaction that sets them for itself, so nothing is left for the next client to meet.

mod options;
mod values;

use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::StreamExt;
use sqlx::postgres::{PgColumn, PgConnectOptions, PgConnection, PgDatabaseError};
use sqlx::{AssertSqlSafe, Column, ConnectOptions, Executor, Row, SqlSafeStr, SqlStr, Statement};
use values::Argument;

use super::DatabaseError;
use super::job::{BoundQuery, Job, RowLimit, Rows};
use crate::config::DatabaseSettings;

pub struct PostgresConnector {
    direct: PgConnectOptions,
    pooled: PgConnectOptions,
    /// Opens a query's transaction behind a pooler.
    begin: SqlStr,
    is_behind_pooler: AtomicBool,
}

impl PostgresConnector {
    pub fn new(settings: &DatabaseSettings, warnings: &mut Vec<String>) -> anyhow::Result<Self> {
        let target = options::read(settings, warnings)?;
        let timeout = settings.pool.timeout.as_millis().min(i32::MAX as u128);
        let mut wanted = vec![
            ("statement_timeout", timeout.to_string()),
            ("TimeZone", "UTC".to_owned()),
        ];
        wanted.extend(target.search_path.map(|path| ("search_path", path)));

        let mut begin = "BEGIN READ ONLY".to_owned();
        for (name, value) in &wanted {
            begin += &format!("; SET LOCAL {name} = {value}");
        }
        wanted.push(("default_transaction_read_only", "on".to_owned()));
        Ok(Self {
            direct: target.options.clone().options(wanted),
            // A named statement would outlive its transaction.
            pooled: target.options.statement_cache_capacity(0),
            begin: AssertSqlSafe(begin).into_sql_str(),
            is_behind_pooler: (settings.behind_pooler || target.names_pooler).into(),
        })
    }

    pub async fn connect(&self) -> Result<PostgresSession, DatabaseError> {
        if !self.is_behind_pooler.load(Ordering::Relaxed) {
            if let Some(connection) = self.connect_directly().await? {
                return Ok(PostgresSession {
                    connection,
                    begin: None,
                });
            }
            if !self.is_behind_pooler.swap(true, Ordering::Relaxed) {
                tracing::info!("the database is behind a pooler, so each query gets a transaction");
            }
        }
        Ok(PostgresSession {
            connection: self.pooled.connect().await?,
            begin: Some(self.begin.clone()),
        })
    }

    /// `None` if a pooler stands in the way.
    async fn connect_directly(&self) -> sqlx::Result<Option<PgConnection>> {
        const ARRIVED_AT_START_UP: &str = "SELECT source = 'client' FROM pg_settings WHERE name = 'default_transaction_read_only'";
        let mut connection = match self.direct.connect().await {
            Err(sqlx::Error::Database(error)) if error.message().contains("options") => {
                return Ok(None);
            }
            connected => connected?,
        };
        let answer = match connection.fetch_optional(ARRIVED_AT_START_UP).await {
            // A role that may not ask cannot know, and a transaction is safe either way.
            Err(sqlx::Error::Database(error)) if error.code().as_deref() == Some("42501") => None,
            answer => answer?,
        };
        if !answer.is_some_and(|row| matches!(row.try_get(0), Ok(true))) {
            return Ok(None);
        }
        // This stops a query as soon as its connection closes. Servers before version 14, and those
        // on Windows, lack it; the timeout still holds there.
        let stop_with_client = "SET client_connection_check_interval = 200";
        connection.execute(stop_with_client).await.ok();
        Ok(Some(connection))
    }
}

pub struct PostgresSession {
    pub connection: PgConnection,
    begin: Option<SqlStr>,
}

impl PostgresSession {
    pub async fn run(&mut self, job: &Job) -> Result<Rows, DatabaseError> {
        let Some(begin) = self.begin.clone() else {
            return self.perform(job).await;
        };
        // sqlx sends Parse and Bind separately. Outside a transaction the pooler may give them to
        // different servers, and this client would run another's statement.
        self.control(begin).await?;
        let result = Box::pin(self.perform(job)).await;
        // A connection that cannot be used again is closed in mid-transaction, and the pooler then
        // closes its own to the server.
        if job.spares_connection(&result) {
            self.control("ROLLBACK".into_sql_str()).await?;
        }
        result
    }

    /// Opens or ends a transaction. If that fails, the connection is of no further use.
    async fn control(&mut self, statement: SqlStr) -> Result<(), DatabaseError> {
        match self.connection.execute(statement).await {
            Ok(_) => Ok(()),
            Err(error) => Err(DatabaseError::Unreachable(error.to_string())),
        }
    }

    async fn perform(&mut self, job: &Job) -> Result<Rows, DatabaseError> {
        match job {
            Job::Query(bound) => self.query(bound).await,
            Job::Describe(sql) => self.describe(sql).await,
            Job::Script(sql) => {
                let found = self.connection.fetch(sql.clone());
                RowLimit::ALL.read(found, values::value).await
            }
        }
    }

    async fn query(&mut self, bound: &BoundQuery) -> Result<Rows, DatabaseError> {
        // After its first use on a direct connection, this is found in sqlx's cache.
        let statement = self.connection.prepare(bound.sql.clone()).await?;
        let types = statement.parameters().and_then(|types| types.left());
        let mut query = sqlx::query(bound.sql.clone());
        for (kind, value) in types.unwrap_or_default().iter().zip(&bound.parameters) {
            match Argument::new(kind, value.as_deref())? {
                Some(argument) => query = query.bind(argument),
                None => return Ok(Rows::default()),
            }
        }
        let found = query.fetch(&mut self.connection);
        let found =
            found.take_while(|row| std::future::ready(!row.as_ref().is_err_and(is_not_in_enum)));
        bound.limit.read(found, values::value).await
    }

    async fn describe(&mut self, sql: &SqlStr) -> Result<Rows, DatabaseError> {
        let statement = self.connection.prepare(sql.clone()).await?;
        let types = statement.parameters().and_then(|types| types.left());
        for kind in types.unwrap_or_default() {
            Argument::new(kind, None)?;
        }
        let sample = |column: &PgColumn| values::sample(column.type_info());
        Ok(Rows::described(statement.columns(), sample))
    }
}

/// Whether a parameter was none of its enum's labels. Only the server knows the present ones.
fn is_not_in_enum(error: &sqlx::Error) -> bool {
    let refusal = error.as_database_error();
    let refusal = refusal.and_then(|error| error.try_downcast_ref::<PgDatabaseError>());
    refusal.is_some_and(|error| error.routine() == Some("enum_recv"))
}
