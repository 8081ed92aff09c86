//! Chooses the column whose value the agent sees as the user's id. No message quotes a value.

use anyhow::{Context, bail, ensure};
use proxy_core::block::{Value, opacity};
use proxy_core::sql::Dialect;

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
        let parts: Vec<_> = table
            .columns
            .iter()
            .filter(|column| column.is_primary_key)
            .collect();
        let primary = parts.first().copied().filter(|_| parts.len() == 1);
        let named = |name: &str| {
            table
                .columns
                .iter()
                .find(|column| column.name.eq_ignore_ascii_case(name))
        };
        let parts = names(&parts);
        let column = match chosen {
            Some(name) => {
                named(name).with_context(|| format!("{} has no column {name}", table.name))?
            }
            None => match primary
                .filter(|primary| is_opaque(primary))
                .or(named("id"))
                .or(primary)
            {
                Some(column) => column,
                None if parts.is_empty() => bail!(
                    "{} has neither a primary key nor a column `id`; name the column that tells users apart with --key",
                    table.name
                ),
                None => bail!(
                    "each of {parts} is only part of the primary key of {}; name a column that tells users apart by itself with --key",
                    table.name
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
            let partial = format!(
                "`{}` is only part of the primary key ({parts})",
                column.name
            );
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
        let case = if self.column.filled().any(has_capitals) {
            "upper"
        } else {
            "lower"
        };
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
        let is_digits =
            |text: String| text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let sample = &self.column.sample;
        !sample.is_empty()
            && sample
                .iter()
                .all(|value| value.text().is_some_and(is_digits))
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
    let names: Vec<_> = columns
        .iter()
        .map(|column| format!("`{}`", column.name))
        .collect();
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
