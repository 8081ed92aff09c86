//! What a connection is asked to do, and the rows that come back.

use futures_util::{Stream, TryStreamExt};
use proxy_core::block::{Facts, Value};
use sqlx::SqlStr;

use super::DatabaseError;

pub enum Job {
    /// Parameters beyond the query's last are ignored. A value that is not of the type that the
    /// query compares it with matches no row.
    Query {
        sql: SqlStr,
        parameters: Vec<Option<String>>,
        limit: RowLimit,
    },
    /// Runs nothing, and gives one made-up row with the query's columns and, where known, their types.
    Describe(SqlStr),
    /// Several statements with no parameters, in one transaction.
    Script(SqlStr),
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

    pub(super) async fn read<R>(
        self,
        mut found: impl Stream<Item = sqlx::Result<R>> + Unpin,
        decode: fn(&R) -> sqlx::Result<Facts>,
    ) -> Result<Rows, DatabaseError> {
        let mut rows = Rows::default();
        let mut bytes = 0;
        while let Some(row) = found.try_next().await? {
            if rows.list.len() == self.rows || bytes > self.bytes {
                rows.is_cut = true;
                break;
            }
            let undecodable = |_| DatabaseError::Shape("a column could not be decoded".into());
            let mut row = decode(&row).map_err(undecodable)?;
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
    pub(super) fn described(columns: Vec<(String, Value)>) -> Self {
        Self {
            list: vec![Facts(columns)],
            is_cut: false,
        }
    }
}
