//! Chooses which of a table's columns the first query reads.

use anyhow::{Context, ensure};
use proxy_core::block::column;
use proxy_core::block::field::FieldName;
use proxy_core::block::label::Label;

use crate::sources::database::catalog::table::{AppColumn, AppTable, ColumnType};
use proxy_core::sql::Dialect;

/// A column with one of these in its name is never selected.
const PERSONAL: [&str; 6] = ["name", "mail", "phone", "mobile", "address", "wallet"];
/// What frameworks call the time at which a row was made, without case or underscores.
const CREATION_TIMES: [&str; 12] = [
    "createdat",
    "created",
    "createdon",
    "createddate",
    "createtime",
    "creationdate",
    "datecreated",
    "datejoined",
    "insertedat",
    "joinedat",
    "joined",
    "registeredat",
];

pub struct Proposal<'a> {
    pub dialect: Dialect,
    pub table: &'a AppTable,
    pub id: &'a AppColumn,
    pub created_at: Option<&'a AppColumn>,
    pub fields: Vec<ProposedField<'a>>,
}

pub struct ProposedField<'a> {
    pub name: String,
    pub column: &'a AppColumn,
    /// An enum's labels. A flag has none.
    pub words: Vec<&'a str>,
}

impl<'a> Proposal<'a> {
    pub fn new(table: &'a AppTable, dialect: Dialect) -> anyhow::Result<Self> {
        let id = id_column(table)?;
        let mut fields: Vec<ProposedField<'a>> = Vec::new();
        for field in table.columns.iter().filter_map(field) {
            if fields.iter().all(|earlier| earlier.name != field.name) {
                fields.push(field);
            }
        }
        Ok(Self {
            dialect,
            table,
            id,
            created_at: creation_time(table),
            fields,
        })
    }

    /// Each column that the query reads.
    pub fn columns(&self) -> impl Iterator<Item = &AppColumn> {
        let fields = self.fields.iter().map(|field| field.column);
        [self.id].into_iter().chain(self.created_at).chain(fields)
    }

    pub fn query(&self) -> String {
        let id = &self.id.quoted;
        let mut selected = vec![format!("{id} AS account_id")];
        if let Some(column) = self.created_at {
            let time = &column.quoted;
            selected.push(match (self.dialect, &column.kind) {
                // Unix time, in milliseconds or in seconds.
                (Dialect::Postgres, ColumnType::Integer) => {
                    format!("to_timestamp(CASE WHEN {time} > 1e11 THEN {time} / 1000 ELSE {time} END) AS created_at")
                }
                _ => format!("{time} AS created_at"),
            });
        }
        // An alias is quoted, since it may be a reserved word.
        let quote = if self.dialect == Dialect::Mysql {
            '`'
        } else {
            '"'
        };
        for ProposedField { name, column, .. } in &self.fields {
            selected.push(match column.name == *name {
                true => column.quoted.clone(),
                false => format!("{} AS {quote}{name}{quote}", column.quoted),
            });
        }
        format!(
            "SELECT {}\nFROM {} WHERE {id} = $1",
            selected.join(",\n       "),
            self.table.name
        )
    }
}

fn is_personal(column: &AppColumn) -> bool {
    let name = column.name.to_lowercase();
    PERSONAL.iter().any(|word| name.contains(word))
}

/// The primary key, or else a column called `id`.
fn id_column(table: &AppTable) -> anyhow::Result<&AppColumn> {
    let keys: Vec<_> = table
        .columns
        .iter()
        .filter(|column| column.is_primary_key)
        .collect();
    let key = keys.first().copied().filter(|_| keys.len() == 1);
    let named = table
        .columns
        .iter()
        .find(|column| column.name.eq_ignore_ascii_case("id"));
    let id = key.filter(|key| !is_personal(key)).or(named).or(key).with_context(|| {
        format!(
            "{} has neither a primary key of one column nor a column `id`; name a table or view that has one",
            table.name
        )
    })?;
    ensure!(
        !is_personal(id),
        "the key of {} is `{}`, which would tell the agent who the user is; name a table or view with an opaque `id`",
        table.name,
        id.name
    );
    Ok(id)
}

fn creation_time(table: &AppTable) -> Option<&AppColumn> {
    let is_time =
        |column: &&AppColumn| matches!(column.kind, ColumnType::Time | ColumnType::Integer);
    CREATION_TIMES.iter().find_map(|name| {
        let mut times = table.columns.iter().filter(is_time);
        times.find(|column| column.name.to_lowercase().replace('_', "") == *name)
    })
}

/// `None` for a column that no closed kind fits as it is.
fn field(column: &AppColumn) -> Option<ProposedField<'_>> {
    use column::{ACCOUNT_ID, CREATED_AT, INTERACTIONS, STYLE};
    let name = snake_case(&column.name);
    let has_another_meaning =
        [ACCOUNT_ID, CREATED_AT, INTERACTIONS, STYLE, "owner"].contains(&&*name);
    if is_personal(column) || has_another_meaning || FieldName::new(&name).is_err() {
        return None;
    }
    let mut words = Vec::new();
    match &column.kind {
        ColumnType::Boolean => {}
        ColumnType::Enum(labels) => {
            for label in labels.iter().map(String::as_str) {
                let is_new = |label: Label| !words.iter().any(|word: &&str| label.matches(word));
                if Label::new(label).is_ok_and(is_new) {
                    words.push(label);
                }
            }
            words.first()?;
        }
        _ => return None,
    }
    Some(ProposedField {
        name,
        column,
        words,
    })
}

/// `isStaff` becomes `is_staff`.
fn snake_case(name: &str) -> String {
    let mut snake = String::new();
    let mut previous = '_';
    for letter in name.chars() {
        if letter.is_uppercase() && previous.is_lowercase() {
            snake.push('_');
        }
        snake.extend(letter.to_lowercase());
        previous = letter;
    }
    snake.replace([' ', '-'], "_")
}
