//! Turns `$1` and `$2`, which may repeat and stand in any order, into MySQL's row of `?`.

use super::{Dialect, edited, tokens};

/// What one `?` stands for.
#[derive(Debug, PartialEq)]
pub struct Mark {
    /// 1 for `$1`.
    pub number: usize,
    /// It follows `LIMIT` or `OFFSET`, which take no text.
    pub is_row_count: bool,
}

pub fn with_marks(sql: &str) -> (String, Vec<Mark>) {
    let (mut edits, mut marks) = (Vec::new(), Vec::new());
    for [before, token] in tokens::of(sql, Dialect::Mysql).array_windows() {
        if let Some(number) = token.number() {
            edits.push(token.replaced("?".into()));
            marks.push(Mark {
                number,
                is_row_count: before.is_any(&["limit", "offset"]),
            });
        }
    }
    (edited(sql, edits), marks)
}
