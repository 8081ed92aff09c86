//! SQLite: a file that is opened read-only, and may be replaced at any time.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::anyhow;
use proxy_core::block::Value;
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection, SqliteRow};
use sqlx::{ConnectOptions, Executor, Row, Statement, TypeInfo, ValueRef};
use tokio::time::Instant;

use super::DatabaseError;
use super::job::{Job, RowLimit, Rows};
use crate::config::DatabaseSettings;
use crate::sources::file_thread::FileThread;

/// Tells a file from another that has taken its name.
#[derive(Clone, Copy, PartialEq)]
pub struct FileId {
    device: u64,
    inode: u64,
}

pub struct SqliteConnector {
    options: SqliteConnectOptions,
    thread: FileThread,
}

impl SqliteConnector {
    pub fn new(settings: &DatabaseSettings) -> anyhow::Result<Self> {
        let parsed = settings.url.expose().parse::<SqliteConnectOptions>();
        let options = parsed.map_err(|error| anyhow!("database.url: {error}"))?;
        let path = settings.folder.join(options.get_filename());
        let options = options
            .filename(path)
            .read_only(true)
            .create_if_missing(false)
            .busy_timeout(settings.pool.timeout.min(Duration::from_secs(3600)))
            .disable_statement_logging();
        Ok(Self {
            options,
            thread: FileThread::start()?,
        })
    }

    /// `None` if there is no such file, which opening it will explain.
    pub async fn file(&self) -> Result<Option<FileId>, DatabaseError> {
        let path = self.options.get_filename().to_owned();
        let found = self.thread.run(move || Ok(path.metadata().ok())).await;
        let metadata = found.map_err(|error| DatabaseError::Unreachable(error.to_string()))?;
        Ok(metadata.map(|metadata| FileId {
            device: metadata.dev(),
            inode: metadata.ino(),
        }))
    }

    pub async fn connect(&self) -> sqlx::Result<SqliteConnection> {
        self.options.connect().await
    }
}

pub async fn run(
    connection: &mut SqliteConnection,
    job: &Job,
    deadline: Instant,
) -> Result<Rows, DatabaseError> {
    const STEPS_BETWEEN_CHECKS: i32 = 10_000;
    let deadline = deadline.into_std();
    let may_go_on = move || std::time::Instant::now() < deadline;
    connection
        .lock_handle()
        .await?
        .set_progress_handler(STEPS_BETWEEN_CHECKS, may_go_on);
    match job {
        Job::Query(bound) => {
            let mut query = sqlx::query(bound.sql.clone());
            for value in &bound.parameters {
                query = query.bind(value);
            }
            bound.limit.read(query.fetch(connection), value).await
        }
        Job::Describe(sql) => {
            let statement = connection.prepare(sql.clone()).await?;
            Ok(Rows::described(statement.columns(), |_| Value::Null))
        }
        Job::Script(sql) => {
            let found = connection.fetch(sql.clone());
            RowLimit::ALL.read(found, value).await
        }
    }
}

fn value(row: &SqliteRow, at: usize) -> sqlx::Result<Value> {
    decode(row, at).or_else(|_| Ok(Value::Other("unreadable".into())))
}

fn decode(row: &SqliteRow, at: usize) -> sqlx::Result<Value> {
    let value = row.try_get_raw(at)?;
    Ok(match value.type_info().name() {
        _ if value.is_null() => Value::Null,
        "TEXT" => Value::Text(row.try_get_unchecked(at)?),
        "INTEGER" => Value::Integer(row.try_get_unchecked(at)?),
        "REAL" => Value::Real(row.try_get_unchecked(at)?),
        other => Value::Other(other.to_owned()),
    })
}
