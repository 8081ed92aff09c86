//! Finds the columns that say when a row was made, and that it has been deleted.

use chrono::{DateTime, NaiveTime, Utc};
use proxy_core::block::Value;
use proxy_core::block::account::creation_time;

use crate::sources::database::catalog::table::{AppColumn, AppTable, ColumnKind};

#[rustfmt::skip]
const CREATED: [&str; 10] = [
    "creat", "regist", "regdate", "join", "insert", "signup", "signedup", "since", "added", "enrol",
];
const OTHER_TIMES: [&str; 8] = [
    "birth", "dob", "updat", "modif", "last", "expir", "delet", "verif",
];
const DELETED: [&str; 5] = ["deleted", "softdeleted", "discarded", "removed", "trashed"];

fn is_named(column: &AppColumn, words: &[&str]) -> bool {
    words.iter().any(|word| column.plain_name().contains(word))
}

/// By its name where that says so, and otherwise by its values.
pub fn created_at(table: &AppTable, now: DateTime<Utc>) -> Option<&AppColumn> {
    let holds_times = |column: &&AppColumn| {
        let by_values = column.mostly(|value| creation_time(value, now).is_some());
        by_values.unwrap_or(match column.kind {
            ColumnKind::Time => true,
            ColumnKind::Integer | ColumnKind::Text => ["at", "date", "time"]
                .iter()
                .any(|end| column.plain_name().ends_with(end)),
            _ => false,
        })
    };
    let mut times: Vec<_> = table.columns.iter().filter(holds_times).collect();
    times.retain(|column| !is_named(column, &OTHER_TIMES));
    // Devise has a `remember_created_at` beside `created_at`.
    let named = times.iter().filter(|column| is_named(column, &CREATED));
    let named = named.min_by_key(|column| column.name.len());
    named.copied().or_else(|| earliest(&times, now))
}

/// The one that every row has, and that no other precedes. A date with no time of day may be a birthday.
fn earliest<'a>(columns: &[&'a AppColumn], now: DateTime<Utc>) -> Option<&'a AppColumn> {
    let with_times = |column: &'a AppColumn| {
        let is_time = column.kind == ColumnKind::Time
            || column.mostly(|value| value.number().is_none()) == Some(true);
        let times = column.sample.iter().map(|value| creation_time(value, now));
        let times: Vec<_> = times.collect::<Option<_>>().filter(|_| is_time)?;
        let has_time_of_day = times.iter().any(|time| time.time() != NaiveTime::MIN);
        has_time_of_day.then_some((column, times))
    };
    let filled: Vec<_> = columns.iter().copied().filter_map(with_times).collect();
    let is_first = |own: &[DateTime<Utc>]| {
        let mut pairs = filled.iter().flat_map(|(_, other)| own.iter().zip(other));
        pairs.all(|(own, other)| own <= other)
    };
    let (first, _) = filled.iter().find(|(_, own)| is_first(own))?;
    Some(first)
}

/// For a column that marks rows as deleted, the condition that the others meet.
pub fn not_deleted(column: &AppColumn) -> Option<String> {
    let name = column.plain_name();
    let name = name.trim_start_matches("is").trim_start_matches("date");
    let ending = DELETED.iter().find_map(|word| name.strip_prefix(word))?;
    if !["", "at", "on", "date", "time"].contains(&ending) {
        return None;
    }
    let quoted = &column.quoted;
    // A column that marks the living with a placeholder or a word has no one rule.
    let is_null_while_alive =
        column.is_nullable && column.mostly(|value: &Value| value.time().is_some()) != Some(false);
    match column.kind {
        ColumnKind::Boolean => Some(format!("{quoted} IS NOT TRUE")),
        ColumnKind::Integer => Some(format!("coalesce({quoted}, 0) = 0")),
        ColumnKind::Time | ColumnKind::Text if is_null_while_alive => {
            Some(format!("{quoted} IS NULL"))
        }
        _ => None,
    }
}
