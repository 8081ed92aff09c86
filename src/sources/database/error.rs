//! Why a query failed, in terms that are the same for every database.

use sqlx::mysql::MySqlDatabaseError;
use sqlx::sqlite::SqliteError;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum DatabaseError {
    #[error("the database did not answer in time (database.timeout)")]
    TimedOut,
    #[error("too many queries are waiting for the database (database.connections, database.queue)")]
    Overloaded,
    #[error("the database cannot be reached: {0}")]
    Unreachable(String),
    #[error("the database refused the query: {message} ({code})")]
    Refused {
        reason: RefusalReason,
        code: String,
        message: String,
    },
    #[error("the query has the wrong shape: {0}")]
    Shape(String),
    #[error(
        "row-level security hides every row of {} from the proxy's role; give it a SELECT policy",
        .0.join(", ")
    )]
    Hidden(Vec<String>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RefusalReason {
    Syntax,
    Privilege,
    /// The query names a table, a column or a type that is not as it expects.
    Schema,
    Write,
    /// A value was at fault, so the server's message may quote it.
    Data,
    Other,
}

impl DatabaseError {
    /// For clients, who need not know the database's address or its role.
    pub fn summary(&self) -> String {
        match self {
            Self::Unreachable(_) => "the database cannot be reached".into(),
            Self::Refused { code, .. } => format!("the database refused the query ({code})"),
            other => other.to_string(),
        }
    }

    pub fn reason(&self) -> Option<RefusalReason> {
        match self {
            Self::Refused { reason, .. } => Some(*reason),
            _ => None,
        }
    }

    /// Whether the query no longer fits the schema or the role's privileges.
    pub fn is_about_schema(&self) -> bool {
        matches!(
            self.reason(),
            Some(RefusalReason::Schema | RefusalReason::Privilege)
        )
    }

    /// Whether only a change to the query can mend it.
    pub fn is_querys_fault(&self) -> bool {
        matches!(self, Self::Shape(_)) || self.reason() == Some(RefusalReason::Syntax)
    }

    /// A bound value may be PII, and a server may quote it in any message.
    pub(super) fn without(mut self, parameters: &[Option<String>]) -> Self {
        let mut values = parameters.iter().flatten();
        if let Self::Refused { message, .. } = &mut self
            && values.any(|value| quotes(message, value))
        {
            *message = "a message that may quote a parameter, left out".into();
        }
        self
    }
}

/// A number of a few digits says nothing about anyone, and is part of many an innocent message.
fn quotes(message: &str, value: &str) -> bool {
    let is_trivial = value.len() <= 3 && value.bytes().all(|byte| byte.is_ascii_digit());
    !is_trivial && message.to_lowercase().contains(&value.to_lowercase())
}

/// What an error's code says.
enum Class {
    TimedOut,
    Unreachable,
    Refused(RefusalReason),
}

impl From<sqlx::Error> for DatabaseError {
    fn from(error: sqlx::Error) -> Self {
        let Some(error) = error.as_database_error() else {
            return Self::Unreachable(error.to_string());
        };
        let code = error.code().unwrap_or_default().into_owned();
        let message = error.message().to_owned();
        let class = if error.try_downcast_ref::<SqliteError>().is_some() {
            sqlite_class(&code, &message)
        } else {
            let mysql = error.try_downcast_ref::<MySqlDatabaseError>();
            let numbered = mysql.and_then(|error| mysql_class(error.number()));
            numbered.unwrap_or_else(|| standard_class(&code))
        };
        match class {
            Class::TimedOut => Self::TimedOut,
            Class::Unreachable => Self::Unreachable(message),
            Class::Refused(reason) => Self::Refused {
                reason,
                code,
                message: match reason {
                    RefusalReason::Data => "a message that may quote a row, left out".into(),
                    _ => message,
                },
            },
        }
    }
}

/// By the SQLSTATE, whose first two characters name a family of errors.
fn standard_class(state: &str) -> Class {
    match (state, state.get(..2).unwrap_or_default()) {
        ("57014", _) => Class::TimedOut,
        (_, "08" | "28" | "3D" | "53" | "57") => Class::Unreachable,
        ("42601", _) => Class::Refused(RefusalReason::Syntax),
        ("42501", _) => Class::Refused(RefusalReason::Privilege),
        (_, "42") => Class::Refused(RefusalReason::Schema),
        ("25006", _) => Class::Refused(RefusalReason::Write),
        (_, "22" | "23" | "45" | "P0") => Class::Refused(RefusalReason::Data),
        _ => Class::Refused(RefusalReason::Other),
    }
}

/// MySQL and MariaDB give unlike errors one SQLSTATE, and tell them apart by number.
fn mysql_class(number: u16) -> Option<Class> {
    match number {
        // The wait for a lock; the statement's time on MariaDB, and on MySQL.
        1205 | 1969 | 3024 => Some(Class::TimedOut),
        // No such database or no access to it; this host or user is turned away; disconnected.
        1044 | 1049 | 1129 | 1130 | 1203 | 1226 | 1927 | 4031 => Some(Class::Unreachable),
        1064 => Some(Class::Refused(RefusalReason::Syntax)),
        // On a table, and on a column.
        1142 | 1143 => Some(Class::Refused(RefusalReason::Privilege)),
        _ => None,
    }
}

fn sqlite_class(code: &str, message: &str) -> Class {
    const GENERIC: &str = "1";
    const READ_ONLY: &str = "8";
    const INTERRUPTED: &str = "9";
    const CANNOT_OPEN: &str = "14";
    match code {
        INTERRUPTED => Class::TimedOut,
        CANNOT_OPEN => Class::Unreachable,
        GENERIC if message.contains("syntax error") => Class::Refused(RefusalReason::Syntax),
        GENERIC => Class::Refused(RefusalReason::Schema),
        READ_ONLY => Class::Refused(RefusalReason::Write),
        _ => Class::Refused(RefusalReason::Other),
    }
}
