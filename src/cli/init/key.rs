//! Chooses the column whose value the agent sees as the user's id. No message quotes a value.

use anyhow::{Context, bail, ensure};
use itertools::Itertools;
use proxy_core::block::{Value, opacity};
use proxy_core::sql::Dialect;
use regex::regex;

use crate::sources::database::catalog::table::{AppColumn, AppTable, ColumnKind};

pub struct Key<'a> {
    pub column: &'a AppColumn,
    /// The primary key, where it may name the person and so is only resolved.
    pub resolved: Option<&'a AppColumn>,
    pub note: Option<String>,
}

impl<'a> Key<'a> {
    /// The `chosen` column, or else an opaque primary key, or else a column called `id`.
    pub fn new(table: &'a AppTable, chosen: Option<&str>) -> anyhow::Result<Self> {
        let columns = || table.columns.iter();
        let parts: Vec<_> = columns().filter(|column| column.is_primary_key).collect();
        let primary = parts.first().copied().filter(|_| parts.len() == 1);
        let opaque_primary = primary.filter(|primary| is_opaque(primary));
        let named = |name: &str| columns().find(|column| column.name.eq_ignore_ascii_case(name));
        let (parts, table_name) = (names(&parts), &table.name);
        let column = match chosen {
            Some(name) => {
                named(name).with_context(|| format!("{table_name} has no column {name}"))?
            }
            None => match opaque_primary.or(named("id")).or(primary) {
                Some(column) => column,
                None if parts.is_empty() => bail!(
                    "{table_name} has neither a primary key nor a column `id`; name the column that tells users apart with --key"
                ),
                None => bail!(
                    "each of {parts} is only part of the primary key of {table_name}; name a column that tells users apart by itself with --key"
                ),
            },
        };
        if !is_opaque(column) {
            bail!(why_not(table, column));
        }

        let resolved = primary.filter(|primary| !is_opaque(primary));
        let mut note = resolved.map(|primary| {
            format!(
                "The values of `{}` may name the person. The app still sends it, and caller.resolve turns it into `{}`.",
                primary.name, column.name
            )
        });
        if column.is_primary_key && primary.is_none() && !column.is_unique {
            let name = &column.name;
            let partial = format!("`{name}` is only part of the primary key ({parts})");
            ensure!(
                is_distinct(column),
                "{partial}, and several users share one; name a column that tells users apart by itself with --key"
            );
            note = Some(format!(
                "{partial}. Users who come to share one will be refused."
            ));
        }
        Ok(Self {
            column,
            resolved,
            note,
        })
    }

    /// The key as the agent is to see it. A UUID gets its usual form, however it is kept.
    pub fn selected(&self, dialect: Dialect) -> String {
        let column = &self.column.quoted;
        let digits = match (&self.column.kind, dialect) {
            (ColumnKind::Bytes, Dialect::Postgres) => format!("encode({column}, 'hex')"),
            (ColumnKind::Bytes, _) => format!("hex({column})"),
            _ if self.has_32_digits() => column.clone(),
            _ => return column.clone(),
        };
        let groups = [(1, 8), (9, 4), (13, 4), (17, 4), (21, 12)];
        let groups = groups.map(|(start, length)| format!("substr({digits}, {start}, {length})"));
        match dialect {
            Dialect::Postgres => format!("CAST({digits} AS uuid)"),
            Dialect::Mysql | Dialect::Sqlite => {
                format!("lower(concat_ws('-', {}))", groups.join(", "))
            }
        }
    }

    /// Compares the key with `$1`.
    pub fn condition(&self, dialect: Dialect) -> String {
        const DIGITS: &str = "replace($1, '-', '')";
        let has_capitals =
            |value: &Value| value.text().is_some_and(|text| text != text.to_lowercase());
        let is_upper = self.column.filled().any(has_capitals);
        let case = if is_upper { "upper" } else { "lower" };
        let given = match (&self.column.kind, dialect) {
            (ColumnKind::Bytes, Dialect::Postgres) => "uuid_send($1)".into(),
            (ColumnKind::Bytes, _) => format!("unhex({DIGITS})"),
            _ if !self.has_32_digits() => "$1".into(),
            // Compared with `text`, a `char(32)` would not be searched by its index.
            (_, Dialect::Postgres) => format!("{case}({DIGITS})::{}", self.column.type_name),
            _ => format!("{case}({DIGITS})"),
        };
        format!("{} = {given}", self.column.quoted)
    }

    fn has_32_digits(&self) -> bool {
        let is_digits = |text: String| regex!("^[0-9a-fA-F]{32}$").is_match(&text);
        let has_them = |value: &Value| value.text().is_some_and(is_digits);
        !self.column.sample.is_empty() && self.column.sample.iter().all(has_them)
    }
}

fn is_opaque(column: &AppColumn) -> bool {
    match column.kind {
        ColumnKind::Uuid | ColumnKind::Bytes => true,
        // With no rows there is only the name to go by. `check` judges the values once there are some.
        ColumnKind::Text if column.filled().next().is_none() => column.plain_name().ends_with("id"),
        ColumnKind::Text | ColumnKind::Integer => !opacity::may_name_people(&column.sample),
        _ => false,
    }
}

fn is_distinct(column: &AppColumn) -> bool {
    let sample = &column.sample;
    (0..sample.len()).all(|at| !sample[..at].contains(&sample[at]))
}

fn names(columns: &[&AppColumn]) -> String {
    let mut names = columns.iter().map(|column| format!("`{}`", column.name));
    names.join(", ")
}

/// Only the operator knows that another column is no secret and no id in another system.
fn why_not(table: &AppTable, column: &AppColumn) -> String {
    let (name, table_name) = (&column.name, &table.name);
    if !matches!(column.kind, ColumnKind::Text | ColumnKind::Integer) {
        return format!(
            "`{name}` is neither text, an integer nor a UUID; name another column with --key"
        );
    }
    let is_fit = |other: &&AppColumn| {
        let may_be_id = other.plain_name().ends_with("id")
            || (other.is_unique && other.kind != ColumnKind::Text);
        may_be_id && is_opaque(other) && is_distinct(other) && !other.sample.contains(&Value::Null)
    };
    let mut others: Vec<_> = table.columns.iter().filter(is_fit).collect();
    others.sort_by_key(|other| !other.is_unique);
    let (advice, other) = match others.first() {
        Some(first) => (
            format!("Of its other columns, {} may do", names(&others)),
            first.quoted.as_str(),
        ),
        None => ("Add a column of random ids to it".to_owned(), "public_id"),
    };
    format!(
        "the key of {table_name} is `{name}`, which may hold logins, email addresses or phone numbers, and so would tell \
         the agent who the user is.\n{advice}. Name it with --key, and the app can go on sending `{name}`, through caller.resolve:\n\n    \
         [caller.resolve]\n    query = 'SELECT {other} FROM {table_name} WHERE {} = $1'",
        column.quoted
    )
}
