//! MySQL and MariaDB.

mod options;
mod values;

use std::time::Duration;

use futures_util::StreamExt;
use proxy_core::block::Value;
use proxy_core::sql::with_marks;
use sqlx::mysql::{MySqlConnectOptions, MySqlConnection};
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, Row, SqlSafeStr, SqlStr, Statement};

use super::DatabaseError;
use super::job::{Job, RowLimit, Rows};
use crate::config::DatabaseSettings;

pub struct MysqlConnector {
    options: MySqlConnectOptions,
    timeout: Duration,
}

impl MysqlConnector {
    pub fn new(settings: &DatabaseSettings, warnings: &mut Vec<String>) -> anyhow::Result<Self> {
        Ok(Self {
            options: options::read(settings, warnings)?,
            timeout: settings.pool.timeout,
        })
    }

    pub async fn connect(&self) -> Result<MySqlConnection, DatabaseError> {
        let mut connection = self.options.connect().await?;
        let version = connection.fetch_one("SELECT VERSION()").await?;
        let time_limit = if version.try_get_unchecked::<&str, _>(0)?.contains("MariaDB") {
            format!("max_statement_time = {}", self.timeout.as_secs_f64())
        } else {
            format!("max_execution_time = {}", self.timeout.as_millis())
        };
        // Without autocommit, every look-up would see the data as the first one did.
        let limits = format!("SET SESSION {time_limit}, autocommit = 1");
        connection.execute(AssertSqlSafe(limits)).await?;
        let read_only = "SET SESSION TRANSACTION READ ONLY";
        connection.execute(read_only).await?;
        Ok(connection)
    }
}

pub async fn run(connection: &mut MySqlConnection, job: &Job) -> Result<Rows, DatabaseError> {
    match job {
        Job::Query(bound) => query(connection, &bound.sql, &bound.parameters, bound.limit).await,
        Job::Describe(sql) => {
            let sql = AssertSqlSafe(with_marks(sql.as_str()).0).into_sql_str();
            let statement = connection.prepare(sql).await?;
            // The types that a statement declares before it runs are not to be relied on.
            Ok(Rows::described(statement.columns(), |_| Value::Null))
        }
        Job::Script(sql) => query(connection, sql, &[], RowLimit::ALL).await,
    }
}

async fn query(
    connection: &mut MySqlConnection,
    sql: &SqlStr,
    parameters: &[Option<String>],
    limit: RowLimit,
) -> Result<Rows, DatabaseError> {
    let (sql, marks) = with_marks(sql.as_str());
    let mut query = sqlx::query(AssertSqlSafe(sql));
    for mark in marks {
        let value = parameters.get(mark.number - 1).and_then(Option::as_deref);
        query = match value {
            Some(count) if mark.is_row_count => match count.parse::<u64>() {
                Ok(count) => query.bind(count),
                Err(_) => return Ok(Rows::default()),
            },
            _ => query.bind(value),
        };
    }
    let found = query.fetch(connection);
    let found = found.take_while(|row| std::future::ready(!row.as_ref().is_err_and(is_no_uuid)));
    limit.read(found, values::value).await
}

/// `UUID_TO_BIN` fails on a key that is no UUID, where a comparison would only miss.
fn is_no_uuid(error: &sqlx::Error) -> bool {
    let refusal = error.as_database_error();
    refusal.is_some_and(|error| error.message().ends_with("for function uuid_to_bin"))
}
