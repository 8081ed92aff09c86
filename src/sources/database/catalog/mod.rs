//! Questions about the database itself: its tables, their indexes, and what the proxy's role may see.

pub mod grants;
pub mod indexes;
mod names;
pub mod row_security;
pub mod table;

use proxy_core::block::{Facts, Value};

use super::{Access, Database, DatabaseError, RowLimit};

async fn ask(
    database: &Database,
    sql: &str,
    parameters: &[Option<&str>],
    access: Access,
) -> Result<Vec<Facts>, DatabaseError> {
    Ok(database
        .query(sql, parameters, RowLimit::ALL, access)
        .await?
        .list)
}

fn text(row: &Facts, column: &str) -> String {
    row.get(column).and_then(Value::text).unwrap_or_default()
}

fn flag(row: &Facts, column: &str) -> bool {
    row.get(column).and_then(Value::flag) == Some(true)
}
