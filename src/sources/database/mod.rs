//! Read-only queries with a deadline, over a bounded pool of Postgres or SQLite connections.
//!
//! The pool is not sqlx's, which pings after every use and keeps the slot of a query that timed out.
//! Here a connection belongs to the query's future: if that is dropped, the connection closes.

mod postgres;
mod sqlite;

use std::sync::{Mutex, MutexGuard, PoisonError};

use sqlx::postgres::{PgConnectOptions, PgConnection};
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use crate::config;
use crate::context::{Facts, Value};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    #[error("the database did not answer in time (database.timeout)")]
    TimedOut,
    #[error("too many queries are waiting for the database (database.connections, database.queue)")]
    Overloaded,
    #[error("the database cannot be reached: {0}")]
    Unreachable(String),
    #[error("the database refused the query: {message} ({code})")]
    Refused { code: String, message: String },
    #[error("the query has the wrong shape: {0}")]
    Shape(String),
    #[error(
        "row-level security hides every row of {0} from the proxy's role; give it a SELECT policy, as deploy/postgres/role.sql does"
    )]
    Hidden(String),
}

impl Failure {
    /// For clients, who need not know the database's address or its role.
    pub fn summary(&self) -> String {
        match self {
            Self::Unreachable(_) => "the database cannot be reached".into(),
            Self::Refused { code, .. } => format!("the database refused the query ({code})"),
            other => other.to_string(),
        }
    }

    pub fn is_about_syntax(&self) -> bool {
        matches!(self, Self::Refused { code, message } if code == "42601" || (code == sqlite::GENERIC_ERROR && message.contains("syntax error")))
    }

    pub fn is_about_privilege(&self) -> bool {
        matches!(self, Self::Refused { code, .. } if code == "42501")
    }

    /// Whether the query no longer fits the schema or the role's privileges.
    pub fn is_about_schema(&self) -> bool {
        matches!(self, Self::Refused { code, .. } if code.starts_with("42") || code == sqlite::GENERIC_ERROR)
    }
}

impl From<sqlx::Error> for Failure {
    fn from(error: sqlx::Error) -> Self {
        let Some(refusal) = error.as_database_error() else {
            return Self::Unreachable(error.to_string());
        };
        let (code, message) = (
            refusal.code().unwrap_or_default().into_owned(),
            refusal.message().to_owned(),
        );
        let is_class = |classes: &[&str]| {
            code.len() == 5 && classes.iter().any(|class| code.starts_with(class))
        };
        if is_class(&["57014"]) || code == sqlite::INTERRUPTED {
            Self::TimedOut
        } else if is_class(&["08", "28", "3D", "53", "57"]) || code == sqlite::CANNOT_OPEN {
            Self::Unreachable(message)
        } else if is_class(&["22", "23", "P0"]) {
            Self::Refused {
                code,
                message: "a message that may quote a row, left out".into(),
            }
        } else {
            Self::Refused { code, message }
        }
    }
}

#[derive(Clone, Copy)]
pub enum Job<'a> {
    /// Parameters are bound as the types that the query gives them; any beyond its last are ignored.
    /// A value that is not of its type matches no row.
    Query {
        sql: &'a str,
        parameters: &'a [Option<&'a str>],
        most_rows: usize,
    },
    /// Runs nothing, and gives one made-up row with the query's columns and, where known, their types.
    Describe {
        sql: &'a str,
        most_parameters: usize,
    },
    /// Several Postgres statements in one transaction, giving rows of text.
    Script(&'a str),
}

enum Options {
    Postgres(Box<PgConnectOptions>),
    Sqlite(Box<SqliteConnectOptions>),
}

enum Connection {
    Postgres(PgConnection),
    Sqlite(SqliteConnection),
}

pub struct Database {
    pub settings: config::DatabaseSettings,
    options: Options,
    /// One for each query that is running or waiting.
    places: Semaphore,
    /// One for each query that is running.
    turns: Semaphore,
    idle: Mutex<Vec<Connection>>,
}

impl Database {
    /// Connects to nothing yet, so that the proxy starts while the database is down.
    pub fn new(settings: config::DatabaseSettings) -> anyhow::Result<Self> {
        let options = if settings.url.expose().starts_with("sqlite:") {
            Options::Sqlite(sqlite::options(&settings)?.into())
        } else {
            Options::Postgres(postgres::options(&settings)?.into())
        };
        Ok(Self {
            options,
            places: Semaphore::new(settings.connections + settings.queue),
            turns: Semaphore::new(settings.connections),
            idle: Mutex::default(),
            settings,
        })
    }

    pub fn is_postgres(&self) -> bool {
        matches!(self.options, Options::Postgres(_))
    }

    pub fn deadline(&self) -> Instant {
        Instant::now() + self.settings.timeout
    }

    pub async fn run(&self, job: Job<'_>, deadline: Instant) -> Result<Vec<Facts>, Failure> {
        let _place = self.places.try_acquire().map_err(|_| Failure::Overloaded)?;
        let attempts = async {
            let _turn = self.turns.acquire().await;
            let reused = self.idle().pop();
            if let Some(connection) = reused {
                match self.run_on(connection, job, deadline).await {
                    // After a restart of the database the others are dead too.
                    Err(Failure::Unreachable(_)) => self.idle().clear(),
                    result => return result,
                }
            }
            Box::pin(async { self.run_on(self.connect().await?, job, deadline).await }).await
        };
        timeout_at(deadline, attempts)
            .await
            .unwrap_or(Err(Failure::TimedOut))
    }

    async fn connect(&self) -> Result<Connection, Failure> {
        Ok(match &self.options {
            Options::Postgres(options) => {
                Connection::Postgres(postgres::connect(options, &self.settings).await?)
            }
            Options::Sqlite(options) => {
                Connection::Sqlite(sqlx::ConnectOptions::connect(&**options).await?)
            }
        })
    }

    async fn run_on(
        &self,
        mut connection: Connection,
        job: Job<'_>,
        deadline: Instant,
    ) -> Result<Vec<Facts>, Failure> {
        let rows = match &mut connection {
            Connection::Postgres(connection) => {
                postgres::run(connection, job, &self.settings).await?
            }
            Connection::Sqlite(connection) => {
                Box::pin(sqlite::run(connection, job, deadline)).await?
            }
        };
        // With rows left unread, it is quicker to close the connection than to reuse it.
        if !matches!(job, Job::Query { most_rows, .. } if rows.len() == most_rows) {
            self.idle().push(connection);
        }
        Ok(rows)
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Connection>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn check_parameter_count(used: usize, most: usize) -> Result<(), Failure> {
    if used > most {
        return Err(Failure::Shape(format!(
            "it uses ${used}, but nothing stands for more than ${most}"
        )));
    }
    Ok(())
}
