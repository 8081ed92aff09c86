//! What a connection is asked to do, and the rows that come back.

use futures_util::{Stream, TryStreamExt};
use proxy_core::block::{Facts, Value};
use sqlx::{Column, Row, SqlStr};

use super::DatabaseError;

pub enum Job {
    /// Parameters beyond the query's last are ignored. A value that is not of the type that the
    /// query compares it with matches no row.
    Query(BoundQuery),
    /// Runs nothing, and gives one made-up row with the query's columns and, where known, their types.
    Describe(SqlStr),
    /// Several statements with no parameters, in one transaction.
    Script(SqlStr),
}

impl Job {
    /// Whether the connection can be used again after this `result`.
    pub fn spares_connection(&self, result: &Result<Rows, DatabaseError>) -> bool {
        match result {
            // The rows that were not wanted would have to be read first.
            Ok(rows) => !rows.is_cut,
            Err(DatabaseError::Unreachable(_)) => false,
            // A script that stops halfway may leave a prepared statement behind.
            Err(_) => !matches!(self, Self::Script(_)),
        }
    }
}

pub struct BoundQuery {
    pub sql: SqlStr,
    pub parameters: Vec<Option<String>>,
    pub limit: RowLimit,
}

/// How much of a result is read.
#[derive(Clone, Copy)]
pub struct RowLimit {
    pub rows: usize,
    /// Of text in the first column. Reading stops after the row that passes it.
    pub bytes: usize,
    /// Drops the columns that the reader has no use for.
    pub trim: fn(&mut Facts),
}

impl RowLimit {
    pub const ALL: Self = Self {
        rows: usize::MAX,
        bytes: usize::MAX,
        trim: |_| {},
    };

    /// For a query that should give one row. With room for a few more, a query that wrongly gives
    /// them is read to its end, and keeps its connection.
    pub const FEW: Self = Self {
        rows: 100,
        ..Self::ALL
    };

    pub(super) async fn read<R: Row>(
        self,
        mut found: impl Stream<Item = sqlx::Result<R>> + Unpin,
        value: fn(&R, usize) -> sqlx::Result<Value>,
    ) -> Result<Rows, DatabaseError> {
        let mut rows = Rows::default();
        let mut bytes = 0;
        while let Some(row) = found.try_next().await? {
            if rows.list.len() == self.rows || bytes > self.bytes {
                rows.is_cut = true;
                break;
            }
            let undecodable = |_| DatabaseError::Shape("a column could not be decoded".into());
            let columns = row.columns().iter();
            let facts = columns
                .map(|column| Ok((column.name().to_owned(), value(&row, column.ordinal())?)));
            let mut row = Facts(facts.collect::<sqlx::Result<_>>().map_err(undecodable)?);
            (self.trim)(&mut row);
            if let Some(Value::Text(text)) = row.first() {
                bytes += text.len();
            }
            rows.list.push(row);
        }
        Ok(rows)
    }
}

#[derive(Default)]
pub struct Rows {
    pub list: Vec<Facts>,
    /// The result had more than was to be kept.
    pub is_cut: bool,
}

impl Rows {
    /// The answer to [`Job::Describe`].
    pub(super) fn described<C: Column>(columns: &[C], sample: fn(&C) -> Value) -> Self {
        let fact = |column: &C| (column.name().to_owned(), sample(column));
        Self {
            list: vec![Facts(columns.iter().map(fact).collect())],
            is_cut: false,
        }
    }
}
