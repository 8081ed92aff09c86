//! SQLite: connection settings and column types.

use anyhow::anyhow;
use futures_util::{StreamExt, TryStreamExt};
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection, SqliteRow};
use sqlx::{
    AssertSqlSafe, Column, ConnectOptions, Executor, Row as _, SqlSafeStr, Statement, TypeInfo,
    ValueRef,
};
use tokio::time::Instant;

use super::{Facts, Failure, Job, Value, check_parameter_count};
use crate::config;

pub const GENERIC_ERROR: &str = "1";
pub const INTERRUPTED: &str = "9";
pub const CANNOT_OPEN: &str = "14";

pub fn options(settings: &config::DatabaseSettings) -> anyhow::Result<SqliteConnectOptions> {
    let options: SqliteConnectOptions = settings
        .url
        .expose()
        .parse()
        .map_err(|error| anyhow!("database.url: {error}"))?;
    let path = settings.folder.join(options.get_filename());
    let options = options
        .filename(path)
        .read_only(true)
        .create_if_missing(false);
    Ok(options
        .busy_timeout(settings.timeout.min(std::time::Duration::from_secs(3600)))
        .disable_statement_logging())
}

pub async fn run(
    connection: &mut SqliteConnection,
    job: Job<'_>,
    deadline: Instant,
) -> Result<Vec<Facts>, Failure> {
    const STEPS_BETWEEN_CHECKS: i32 = 10_000;
    let deadline = deadline.into_std();
    connection
        .lock_handle()
        .await?
        .set_progress_handler(STEPS_BETWEEN_CHECKS, move || {
            std::time::Instant::now() < deadline
        });
    match job {
        Job::Query {
            sql,
            parameters,
            most_rows,
        } => {
            let query = parameters
                .iter()
                .fold(sqlx::query(AssertSqlSafe(sql)), |query, value| {
                    query.bind(*value)
                });
            Ok(query
                .fetch(connection)
                .take(most_rows)
                .map_ok(|found| row(&found))
                .try_collect()
                .await?)
        }
        Job::Describe {
            sql,
            most_parameters,
        } => {
            let statement = connection
                .prepare(AssertSqlSafe(sql).into_sql_str())
                .await?;
            check_parameter_count(
                statement
                    .parameters()
                    .and_then(|count| count.right())
                    .unwrap_or(0),
                most_parameters,
            )?;
            Ok(vec![Facts(
                statement
                    .columns()
                    .iter()
                    .map(|column| (column.name().to_owned(), Value::Null))
                    .collect(),
            )])
        }
        Job::Script(script) => Ok(connection
            .fetch_all(AssertSqlSafe(script))
            .await?
            .iter()
            .map(row)
            .collect()),
    }
}

fn row(found: &SqliteRow) -> Facts {
    let cells = found.columns().iter().map(|column| {
        (
            column.name().to_owned(),
            cell(found, column.ordinal()).unwrap_or(Value::Other("unreadable".into())),
        )
    });
    Facts(cells.collect())
}

fn cell(row: &SqliteRow, at: usize) -> sqlx::Result<Value> {
    let value = row.try_get_raw(at)?;
    Ok(match value.type_info().name() {
        _ if value.is_null() => Value::Null,
        "TEXT" => Value::Text(row.try_get_unchecked(at)?),
        "INTEGER" => Value::Integer(row.try_get_unchecked(at)?),
        "REAL" => Value::Real(row.try_get_unchecked(at)?),
        other => Value::Other(other.to_owned()),
    })
}
