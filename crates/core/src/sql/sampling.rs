//! Turns a query that finds one caller into one that lists some, so that `check` can try a real one.

use super::comparison::{self, span_of, term};
use super::tokens::{self, Token, group_end};
use super::{Query, edited};
use crate::block::Facts;
use crate::json::Edit;
use crate::run::caller::{CallerKey, Values};

const MAX_SAMPLES: usize = 50;

pub struct Sampling {
    /// Gives the query's own columns, and then what each placeholder was compared with.
    pub sql: String,
    /// The table after the query's `FROM`.
    pub first_table: Option<String>,
}

/// A row of a [`Sampling`], and the parameters with which the query should find it.
pub struct Sample {
    pub row: Facts,
    pub key: Option<String>,
    /// For `$2`.
    pub second: Option<String>,
    pub values: Values,
}

impl Query {
    /// `None` unless the outermost `SELECT` compares `$1` with `=`.
    pub fn sampling(&self) -> Option<Sampling> {
        let sql = &self.numbered;
        let tokens = tokens::of(sql, self.dialect);
        let (outermost, subqueries) = levels(&tokens);
        let from = *outermost.iter().find(|at| tokens[**at].is("from"))?;
        let is_outer = |at: usize| !subqueries.iter().any(|inner| span_of(inner).contains(&at));
        let mut comparisons: Vec<_> = comparison::all(sql, &tokens).collect();
        comparisons.retain(|found| is_outer(found.span.start));
        comparisons.iter().find(|found| found.number == 1)?;

        let mut edits = Vec::new();
        let mut columns = String::new();
        for found in &comparisons {
            columns += &format!(", {} AS {} ", found.stored, alias(found.number));
            edits.push(Edit {
                span: found.span.clone(),
                with: format!("({} IS NOT NULL)", found.stored),
            });
        }
        edits.push(tokens[from].replaced(columns + "FROM"));
        for [before, token] in tokens.array_windows() {
            if comparisons.iter().any(|found| found.holds(token)) {
                continue;
            }
            if token.is(";") {
                edits.push(token.replaced(String::new()));
            } else if token.number().is_some() {
                let is_row_count = before.is_any(&["limit", "offset"]);
                edits.push(token.replaced(if is_row_count { "1" } else { "NULL" }.into()));
            }
        }
        let mut listing = edited(sql, edits);
        let is_limit = |at: &usize| tokens[*at].is_any(&["limit", "fetch"]);
        if !outermost.iter().any(is_limit) {
            listing += &format!("\nLIMIT {MAX_SAMPLES}");
        }
        Some(Sampling {
            sql: listing,
            first_table: term(&tokens[from + 1..]).map(|table| sql[span_of(table)].to_owned()),
        })
    }

    pub fn sample(&self, row: Facts) -> Sample {
        let compared = |number: usize| row.get(&alias(number))?.text();
        let values = self.values.iter().zip(self.positional + 1..);
        let values = values
            .filter_map(|(name, number)| Some((name.clone(), CallerKey::new(&compared(number)?))));
        Sample {
            key: compared(1),
            second: compared(2).filter(|_| self.positional >= 2),
            values: values.collect(),
            row,
        }
    }
}

fn alias(number: usize) -> String {
    format!("context_proxy_{number}")
}

/// The positions of the tokens outside all parentheses, and the subqueries.
fn levels<'t, 'a>(tokens: &'t [Token<'a>]) -> (Vec<usize>, Vec<&'t [Token<'a>]>) {
    let end = |at| group_end(tokens, at).unwrap_or(tokens.len());
    let outermost = std::iter::successors(Some(0), |at| Some(end(*at)));
    let outermost = outermost.take_while(|at| *at < tokens.len()).collect();
    let is_subquery =
        |at: &usize| tokens[at - 1].is("(") && tokens[*at].is_any(&["select", "with"]);
    let starts = (1..tokens.len()).filter(is_subquery);
    let subqueries = starts.map(|at| &tokens[at..end(at - 1)]);
    (outermost, subqueries.collect())
}
