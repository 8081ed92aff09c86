//! Chooses which of a table's columns the first query reads.

use chrono::Utc;
use itertools::Itertools;
use proxy_core::block::field::{FieldKind, FieldName};
use proxy_core::block::label::Label;
use proxy_core::block::{Value, column, snake_case};
use proxy_core::sql::Dialect;

use super::key::Key;
use super::lifetime;
use crate::sources::database::catalog::table::{AppColumn, AppTable, ColumnKind};

/// A flag or an enum with one of these in its name is never selected.
const PERSONAL: [&str; 6] = ["name", "mail", "phone", "mobile", "address", "wallet"];

pub struct Proposal<'a> {
    pub dialect: Dialect,
    pub table: &'a AppTable,
    pub key: Key<'a>,
    pub created_at: Option<&'a AppColumn>,
    pub fields: Vec<ProposedField<'a>>,
}

pub struct ProposedField<'a> {
    pub name: String,
    pub column: &'a AppColumn,
    pub kind: ProposedKind<'a>,
}

pub enum ProposedKind<'a> {
    /// As a field's `kind` is written.
    Named(&'static str),
    OneOf(Vec<&'a str>),
}

impl<'a> Proposal<'a> {
    pub fn new(table: &'a AppTable, key: Key<'a>, dialect: Dialect) -> Self {
        let fields = table.columns.iter().filter_map(field);
        Self {
            dialect,
            table,
            key,
            created_at: lifetime::created_at(table, Utc::now()),
            fields: fields.unique_by(|field| field.name.clone()).collect(),
        }
    }

    /// Each column that the queries read.
    pub fn columns(&self) -> impl Iterator<Item = &AppColumn> {
        let fields = self.fields.iter().map(|field| field.column);
        let all = self.table.columns.iter();
        let marks = all.filter(|column| lifetime::not_deleted(column).is_some());
        let keys = [self.key.column].into_iter().chain(self.key.resolved);
        keys.chain(self.created_at).chain(fields).chain(marks)
    }

    pub fn query(&self) -> String {
        let mut selected = vec![format!("{} AS account_id", self.key.selected(self.dialect))];
        if let Some(column) = self.created_at {
            selected.push(format!("{} AS created_at", column.quoted));
        }
        // An alias is quoted, since it may be a reserved word.
        let is_mysql = self.dialect == Dialect::Mysql;
        let quote = if is_mysql { '`' } else { '"' };
        for ProposedField { name, column, .. } in &self.fields {
            selected.push(match column.name == *name {
                true => column.quoted.clone(),
                false => format!("{} AS {quote}{name}{quote}", column.quoted),
            });
        }
        let by_key = self.key.condition(self.dialect);
        self.select(&selected.join(",\n       "), by_key)
    }

    /// For `caller.resolve`, where the app's own key may name the person.
    pub fn resolving_query(&self) -> Option<String> {
        let condition = format!("{} = $1", self.key.resolved?.quoted);
        Some(self.select(&self.key.selected(self.dialect), condition))
    }

    fn select(&self, columns: &str, by_key: String) -> String {
        let mut conditions = vec![by_key];
        conditions.extend(self.table.columns.iter().filter_map(lifetime::not_deleted));
        let (table, conditions) = (&self.table.name, conditions.join(" AND "));
        format!("SELECT {columns}\nFROM {table} WHERE {conditions}\n")
    }
}

/// `None` for a column that no closed kind fits as it is.
fn field(column: &AppColumn) -> Option<ProposedField<'_>> {
    use column::{ACCOUNT_ID, CREATED_AT, INTERACTIONS, STYLE};
    let name = snake_case(&column.name).replace([' ', '-'], "_");
    let has_another_meaning = [ACCOUNT_ID, CREATED_AT, INTERACTIONS, STYLE, "owner"]
        .contains(&&*name)
        || lifetime::not_deleted(column).is_some();
    if has_another_meaning || FieldName::new(&name).is_err() {
        return None;
    }
    let kind = match &column.kind {
        ColumnKind::Text if holds(column, &FieldKind::TimeZone, &["zone", "tz"]) => {
            ProposedKind::Named("timezone")
        }
        ColumnKind::Text if holds(column, &FieldKind::Language, &["lang", "locale"]) => {
            ProposedKind::Named("language")
        }
        _ if PERSONAL.iter().any(|word| name.contains(word)) => return None,
        ColumnKind::Boolean => ProposedKind::Named("flag"),
        ColumnKind::Enum(labels) => ProposedKind::OneOf(usable(labels)?),
        _ => return None,
    };
    Some(ProposedField { name, column, kind })
}

/// `Amsterdam` may be a town and `de` a country, so those count only under a fitting name.
/// `Europe/Amsterdam` and `de-CH` speak for themselves.
fn holds(column: &AppColumn, kind: &FieldKind, names: &[&str]) -> bool {
    let is_named = names.iter().any(|name| column.plain_name().contains(name));
    let has_parts = |value: &Value| {
        let text = value.text().unwrap_or_default();
        text.contains(['/', '-', '_']) && text != text.to_lowercase()
    };
    let fits = |value: &Value| kind.takes(value) && (is_named || has_parts(value));
    column.mostly(fits).unwrap_or(is_named)
}

fn usable(labels: &[String]) -> Option<Vec<&str>> {
    let mut words: Vec<&str> = Vec::new();
    for label in labels {
        let is_new = |label: Label| !words.iter().any(|word| label.matches(word));
        if Label::new(label).is_ok_and(is_new) {
            words.push(label);
        }
    }
    (!words.is_empty()).then_some(words)
}
