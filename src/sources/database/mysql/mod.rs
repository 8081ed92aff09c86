//! MySQL and MariaDB.

mod options;
mod placeholders;
mod values;

use std::time::Duration;

use proxy_core::block::Value;
use sqlx::mysql::{MySqlConnectOptions, MySqlConnection};
use sqlx::{AssertSqlSafe, Column, ConnectOptions, Executor, Row, SqlSafeStr, SqlStr, Statement};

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

    pub async fn connect(&self) -> Result<MysqlSession, DatabaseError> {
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
        connection
            .execute("SET SESSION TRANSACTION READ ONLY")
            .await?;
        Ok(MysqlSession { connection })
    }
}

pub struct MysqlSession {
    pub connection: MySqlConnection,
}

impl MysqlSession {
    pub async fn run(&mut self, job: &Job) -> Result<Rows, DatabaseError> {
        match job {
            Job::Query {
                sql,
                parameters,
                limit,
            } => self.query(sql, parameters, *limit).await,
            Job::Describe {
                sql,
                most_parameters,
            } => self.describe(sql, *most_parameters).await,
            Job::Script(sql) => self.query(sql, &[], RowLimit::ALL).await,
        }
    }

    async fn query(
        &mut self,
        sql: &SqlStr,
        parameters: &[Option<String>],
        limit: RowLimit,
    ) -> Result<Rows, DatabaseError> {
        let (sql, placeholders) = placeholders::translate(sql.as_str());
        let mut query = sqlx::query(AssertSqlSafe(sql));
        for placeholder in placeholders {
            let value = parameters
                .get(placeholder.number - 1)
                .and_then(Option::as_deref);
            query = match value {
                Some(count) if placeholder.is_row_count => match count.parse::<u64>() {
                    Ok(count) => query.bind(count),
                    Err(_) => return Ok(Rows::default()),
                },
                _ => query.bind(value),
            };
        }
        let rows = limit
            .read(query.fetch(&mut self.connection), values::facts)
            .await?;
        if !rows.list.is_empty() && !rows.is_cut && self.took_text_for_number(parameters).await? {
            return Ok(Rows::default());
        }
        Ok(rows)
    }

    /// Compared with a number, the text `12abc` is 12 and `abc` is 0, so a made-up id would find
    /// somebody's row. The server says so only in a warning.
    async fn took_text_for_number(&mut self, parameters: &[Option<String>]) -> sqlx::Result<bool> {
        let texts = parameters.iter().flatten();
        let texts: Vec<_> = texts.filter(|text| text.parse::<i64>().is_err()).collect();
        if texts.is_empty() {
            return Ok(false);
        }
        for warning in self.connection.fetch_all("SHOW WARNINGS").await? {
            let message = String::from_utf8_lossy(warning.try_get_unchecked("Message")?);
            // The warning quotes the start of the value, and hides letters outside ASCII.
            let quotes = |text: &&String| {
                let start: String = text
                    .chars()
                    .take(32)
                    .take_while(char::is_ascii_graphic)
                    .collect();
                message.contains(&format!("value: '{start}"))
            };
            if message.starts_with("Truncated incorrect") && texts.iter().any(quotes) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The types that a statement declares before it runs are not to be relied on.
    async fn describe(
        &mut self,
        sql: &SqlStr,
        most_parameters: usize,
    ) -> Result<Rows, DatabaseError> {
        let (sql, placeholders) = placeholders::translate(sql.as_str());
        let statement = self
            .connection
            .prepare(AssertSqlSafe(sql).into_sql_str())
            .await?;
        let marks = statement.parameters().and_then(|count| count.right());
        if marks.unwrap_or(0) != placeholders.len() {
            return Err(DatabaseError::Shape(
                "it has a `?`; write $1 instead".into(),
            ));
        }
        let highest = placeholders
            .iter()
            .map(|placeholder| placeholder.number)
            .max();
        let columns = statement.columns().iter();
        let samples = columns.map(|column| (column.name().to_owned(), Value::Null));
        Rows::described(samples.collect(), highest.unwrap_or(0), most_parameters)
    }
}
