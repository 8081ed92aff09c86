//! Finds where a query compares a placeholder with `=`, and makes that comparison exact.
//!
//! A database's `=` is generous: by its collation `josé` may be `jose`, and beside a number `12.0`
//! and `12abc` may be 12. That would give one person the account of another.

use std::ops::Range;

use super::Dialect;
use super::tokens::{Token, TokenKind, group_end};
use crate::json::Edit;

/// What a whole condition can follow.
#[rustfmt::skip]
const OPENERS: [&str; 12] = [
    "(", ",", "select", "where", "on", "having", "and", "or", "not", "when", "then", "else",
];
/// What can follow a whole condition. After anything else, its last term may go on.
#[rustfmt::skip]
const CLOSERS: [&str; 31] = [
    ")", ",", ";", "and", "or", "when", "then", "else", "end", "as", "from", "join", "inner", "left",
    "right", "full", "cross", "where", "group", "having", "window", "union", "except", "intersect",
    "order", "asc", "desc", "limit", "offset", "fetch", "for",
];
/// A term with one of these is no single value, or holds a comparison of its own.
const NOT_IN_TERMS: [&str; 7] = ["all", "any", "row", "select", "some", "=", "<=>"];

/// Two terms, of which one holds a placeholder.
pub struct Comparison<'a> {
    pub span: Range<usize>,
    text: &'a str,
    /// The placeholder's number, and the term that holds it.
    pub number: usize,
    given: &'a str,
    /// The other term, which is most often a column.
    pub stored: &'a str,
}

pub fn all<'a>(sql: &'a str, tokens: &[Token<'a>]) -> impl Iterator<Item = Comparison<'a>> {
    let starts = (1..tokens.len()).filter(|at| tokens[at - 1].is_any(&OPENERS));
    starts.filter_map(move |at| Comparison::read(sql, &tokens[at..]))
}

impl<'a> Comparison<'a> {
    fn read(sql: &'a str, tokens: &[Token<'a>]) -> Option<Self> {
        let left = term(tokens)?;
        let (sign, rest) = tokens[left.len()..].split_first()?;
        let right = term(rest).filter(|_| sign.is_any(&["=", "<=>"]))?;
        let next = rest.get(right.len());
        if next.is_some_and(|next| !next.is_any(&CLOSERS)) {
            return None;
        }
        let number_in = |term: &[Token<'_>]| term.iter().filter_map(Token::number).min();
        let (number, given, stored) = match number_in(right) {
            Some(number) => (number, right, left),
            None => (number_in(left)?, left, right),
        };
        let span = span_of(left).start..span_of(right).end;
        Some(Self {
            text: &sql[span.clone()],
            span,
            number,
            given: &sql[span_of(without_cast(given))],
            stored: &sql[span_of(stored)],
        })
    }

    pub fn holds(&self, token: &Token<'_>) -> bool {
        self.span.contains(&token.span.start)
    }

    /// The comparison stays, since it is what uses an index. The terms must then also be the same
    /// text in both letter cases: the Kelvin sign is a `k` in one of them.
    pub fn made_exact(&self, dialect: Dialect) -> Edit {
        let (stored, given) = (self.stored, self.given);
        let same_in = |case: &str| match dialect {
            Dialect::Postgres => format!(
                r#"{case}(CAST({stored} AS text) COLLATE "default") = {case}(CAST({given} AS text) COLLATE "default")"#
            ),
            // Bytes that are no text may convert to null. `=` has compared those exactly.
            Dialect::Mysql => format!(
                "hex({case}(CONVERT({stored} USING utf8mb4))) <=> hex({case}(CONVERT({given} USING utf8mb4)))"
            ),
            Dialect::Sqlite => format!("hex({case}({stored})) = hex({case}({given}))"),
        };
        let (text, lower, upper) = (self.text, same_in("lower"), same_in("upper"));
        Edit {
            span: self.span.clone(),
            with: format!("({text} AND (({text}) IS NULL OR {lower} AND {upper}))"),
        }
    }
}

/// The name, placeholder or call that `tokens` start with, and any cast or collation after it.
pub fn term<'t, 'a>(tokens: &'t [Token<'a>]) -> Option<&'t [Token<'a>]> {
    let is_atom = |token: &Token<'_>| {
        token.kind != TokenKind::Sign && !token.is_any(&OPENERS) && !token.is("from")
    };
    let mut length = 0;
    loop {
        let atom = tokens.get(length).filter(|token| is_atom(token))?;
        length += 1;
        if atom.is("binary") {
            continue;
        }
        if tokens.get(length).is_some_and(|next| next.is("(")) {
            length = group_end(tokens, length)?;
        }
        match tokens.get(length) {
            Some(next) if next.is_any(&[".", "::", "->", "->>", "collate"]) => length += 1,
            _ => break,
        }
    }
    let term = &tokens[..length];
    let is_single = !term.iter().any(|token| token.is_any(&NOT_IN_TERMS));
    is_single.then_some(term)
}

/// `CAST('12abc' AS UNSIGNED)` is 12, so it is the placeholder itself that must match.
fn without_cast<'t, 'a>(term: &'t [Token<'a>]) -> &'t [Token<'a>] {
    match term {
        [name, _, inner, ..] if name.is_any(&["cast", "convert"]) && inner.number().is_some() => {
            std::slice::from_ref(inner)
        }
        _ => term,
    }
}

pub fn span_of(term: &[Token<'_>]) -> Range<usize> {
    let ends = term.first().zip(term.last());
    ends.map_or(0..0, |(first, last)| first.span.start..last.span.end)
}

/// Whether the query uses `$1` in a way that cannot be made exact, such as `IN` or `LIKE`.
pub fn has_loose_key(sql: &str, tokens: &[Token<'_>]) -> bool {
    let exact: Vec<_> = all(sql, tokens).filter(|found| found.number == 1).collect();
    tokens.iter().enumerate().any(|(at, token)| {
        // `$1 IS NULL` and `SELECT $1 AS account_id` compare it with nothing.
        let (before, next) = (tokens[..at].last(), tokens.get(at + 1));
        let is_alone = before.is_some_and(|before| before.is_any(&OPENERS))
            && next.is_some_and(|next| next.is_any(&["is", "as"]));
        token.number() == Some(1) && !is_alone && !exact.iter().any(|found| found.holds(token))
    })
}
