//! One connection to whichever database the URL names.

use sqlx::{Connection as _, MySqlConnection, SqliteConnection};
use tokio::time::Instant;

use super::DatabaseError;
use super::job::{Job, Rows};
use super::mysql::{self, MysqlConnector};
use super::postgres::{PostgresConnector, PostgresSession};
use super::sqlite::{self, FileId, SqliteConnector};
use crate::config::DatabaseSettings;
use proxy_core::sql::Dialect;

pub enum Connector {
    Postgres(Box<PostgresConnector>),
    Mysql(Box<MysqlConnector>),
    Sqlite(Box<SqliteConnector>),
}

impl Connector {
    pub fn new(settings: &DatabaseSettings, warnings: &mut Vec<String>) -> anyhow::Result<Self> {
        Ok(match settings.dialect {
            Dialect::Postgres => Self::Postgres(PostgresConnector::new(settings, warnings)?.into()),
            Dialect::Mysql => Self::Mysql(MysqlConnector::new(settings, warnings)?.into()),
            Dialect::Sqlite => Self::Sqlite(SqliteConnector::new(settings)?.into()),
        })
    }

    pub async fn connect(&self) -> Result<Connection, DatabaseError> {
        Ok(match self {
            Self::Postgres(connector) => Connection::Postgres(connector.connect().await?),
            Self::Mysql(connector) => Connection::Mysql(connector.connect().await?),
            Self::Sqlite(connector) => Connection::Sqlite(connector.connect().await?),
        })
    }

    /// The file that a new connection would read, for a database that is one.
    pub async fn file(&self) -> Result<Option<FileId>, DatabaseError> {
        match self {
            Self::Sqlite(connector) => Box::pin(connector.file()).await,
            Self::Postgres(_) | Self::Mysql(_) => Ok(None),
        }
    }
}

pub enum Connection {
    Postgres(PostgresSession),
    Mysql(MySqlConnection),
    Sqlite(SqliteConnection),
}

impl Connection {
    /// A server has its own limit on a statement's time. SQLite stops at the `deadline`.
    pub async fn run(&mut self, job: &Job, deadline: Instant) -> Result<Rows, DatabaseError> {
        let result = match self {
            Self::Postgres(session) => session.run(job).await,
            Self::Mysql(connection) => Box::pin(mysql::run(connection, job)).await,
            Self::Sqlite(connection) => Box::pin(sqlite::run(connection, job, deadline)).await,
        };
        match job {
            Job::Query(query) => result.map_err(|error| error.without(&query.parameters)),
            Job::Describe(_) | Job::Script(_) => result,
        }
    }

    pub async fn ping(&mut self) -> sqlx::Result<()> {
        match self {
            Self::Postgres(session) => session.connection.ping().await,
            Self::Mysql(connection) => connection.ping().await,
            Self::Sqlite(connection) => connection.ping().await,
        }
    }

    /// Says goodbye, so that the server logs no lost client.
    pub async fn close(self) -> sqlx::Result<()> {
        match self {
            Self::Postgres(session) => session.connection.close().await,
            Self::Mysql(connection) => connection.close().await,
            Self::Sqlite(connection) => connection.close().await,
        }
    }
}
