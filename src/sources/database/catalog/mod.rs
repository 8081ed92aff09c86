//! Questions about the database itself: its tables, their indexes, and what the proxy's role may see.

pub mod grants;
pub mod indexes;
mod names;
pub mod row_security;
pub mod table;

use proxy_core::block::{Facts, Value};

fn text(row: &Facts, column: &str) -> String {
    row.get(column).and_then(Value::text).unwrap_or_default()
}

fn flag(row: &Facts, column: &str) -> bool {
    row.get(column).and_then(Value::flag) == Some(true)
}
