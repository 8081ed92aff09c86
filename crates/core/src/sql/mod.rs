//! An operator's query, made ready for its database. SQL is read only as far as its placeholders
//! and the comparisons that hold them.

mod comparison;
mod mysql;
mod sampling;
mod tokens;

use comparison::Comparison;
pub use mysql::{Mark, with_marks};
pub use sampling::{Sample, Sampling};
use tokens::{Token, TokenKind};

use crate::json::{self, Edit};
use crate::run::caller::{CallerKey, Values};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Postgres,
    /// And MariaDB.
    Mysql,
    Sqlite,
}

/// A query in which `$1` is an account or a key, and `$name` is one of `caller.values`.
#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    dialect: Dialect,
    /// As written, but with a number for each `$name`.
    numbered: String,
    /// The same, with its comparisons made exact.
    exact: String,
    /// The highest number that the operator wrote. Those of the values follow it.
    positional: usize,
    values: Vec<String>,
}

impl Query {
    /// The query may use up to `$max_positional`, and the `declared` values.
    pub fn new(
        written: &str,
        dialect: Dialect,
        max_positional: usize,
        declared: &[String],
    ) -> Result<Self, String> {
        let tokens = tokens::of(written, dialect);
        if dialect != Dialect::Postgres && tokens.iter().any(|token| token.is("?")) {
            return Err("has a `?`; write $1 instead".into());
        }
        let positional = tokens.iter().filter_map(Token::number).max().unwrap_or(0);
        if positional > max_positional {
            return Err(format!(
                "uses ${positional}, but nothing stands for more than ${max_positional}"
            ));
        }

        let mut values: Vec<String> = Vec::new();
        let mut edits = Vec::new();
        let is_named =
            |token: &&Token<'_>| token.kind == TokenKind::Placeholder && token.number().is_none();
        for token in tokens.iter().filter(is_named) {
            let name = token.text.trim_start_matches('$').to_owned();
            if !declared.contains(&name) {
                return Err(format!("uses ${name}, which caller.values does not name"));
            }
            let index = values.iter().position(|earlier| *earlier == name);
            let index = index.unwrap_or(values.len());
            if index == values.len() {
                values.push(name);
            }
            edits.push(token.replaced(format!("${}", positional + 1 + index)));
        }
        let numbered = edited(written, edits);

        let tokens = tokens::of(&numbered, dialect);
        let is_about_caller =
            |found: &Comparison<'_>| found.number == 1 || found.number > positional;
        let comparisons = comparison::all(&numbered, &tokens).filter(is_about_caller);
        let edits = comparisons.map(|found| found.made_exact(dialect));
        let exact = edited(&numbered, edits);
        Ok(Self {
            dialect,
            numbered,
            exact,
            positional,
            values,
        })
    }

    pub fn sql(&self) -> &str {
        &self.exact
    }

    pub fn uses_values(&self) -> bool {
        !self.values.is_empty()
    }

    /// What is bound to each placeholder. `positional` starts with `$1`, and what is absent is null.
    pub fn parameters<'a>(
        &self,
        positional: &[Option<&'a str>],
        values: &'a Values,
    ) -> Vec<Option<&'a str>> {
        let by_number = (0..self.positional).map(|index| *positional.get(index)?);
        let by_name = |name| values.get(name).map(CallerKey::expose);
        by_number.chain(self.values.iter().map(by_name)).collect()
    }

    /// Refuses a query in which MySQL could take one person's key for another's.
    pub fn require_exact_key(self) -> Result<Self, String> {
        let tokens = tokens::of(&self.numbered, self.dialect);
        if self.dialect != Dialect::Mysql || !comparison::has_loose_key(&self.numbered, &tokens) {
            return Ok(self);
        }
        Err("compares $1 in a way by which MySQL and MariaDB take `josé` for `jose`, and `12.0` for 12; \
             write each comparison with `=`, which the proxy makes exact, as in \
             SELECT id FROM users WHERE email = $1 OR other_email = $1"
            .into())
    }
}

fn edited(sql: &str, edits: impl IntoIterator<Item = Edit>) -> String {
    json::splice(sql, edits.into_iter().collect()).expect("the spans are those of separate tokens")
}

#[cfg(test)]
mod tests;
