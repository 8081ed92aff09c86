//! Confines a user's client to its own conversations: what it may send, and what it may get.
//!
//! A key or an id that is not the user's own is never refused. It gets the user's tag, and so names
//! something of theirs or nothing. Another's conversation therefore looks like one that does not exist.

pub mod frame;
pub mod lists;
pub mod openai;
pub mod replies;
pub mod routes;
pub mod stored;
pub mod summaries;
pub mod table;
mod view;

use std::ops::Range;

pub use view::{Fact, View};

use super::caller::CallerRules;
use super::headers::{BILLING_HEADER, Headers, OUTBOUND_HEADERS};
use super::refusal::Refusal;
use super::request::RequestRules;
use crate::json::{self, Edit, Node};
use crate::run::caller::{Caller, Values};

/// Far above what any method takes. Each key or member may cost an edit, or a question to the gateway.
const MAX_MEMBERS: usize = 256;

fn limit_members(object: Node<'_>) -> Result<(), Refusal> {
    match object.members().nth(MAX_MEMBERS) {
        Some(_) => Err(Refusal::TooManyKeys),
        None => Ok(()),
    }
}

/// Whom a request names, apart from its session key, which a user's client chooses freely.
#[derive(Debug)]
pub struct Sender {
    pub caller: Caller,
    pub values: Values,
    /// Whom a fork would bill for it, where nothing else has held that against the caller's token.
    pub billed: Vec<String>,
}

impl Sender {
    pub fn of(headers: &Headers, user: Option<&str>, rules: &CallerRules) -> Self {
        Self {
            caller: rules.read(headers, None, user),
            values: rules.values(headers),
            billed: Vec::new(),
        }
    }

    fn read(
        http: &Headers,
        holder: Node<'_>,
        user: Option<&str>,
        rules: &RequestRules,
    ) -> Result<Self, Refusal> {
        let (rules, outbound) = (&rules.caller, holder.get(OUTBOUND_HEADERS));
        let headers = rules.headers(http, outbound)?;
        let mut billed = Vec::new();
        if rules.token_header.is_some() && !rules.headers.iter().any(|name| name == BILLING_HEADER)
        {
            let headers = Headers::default().with_outbound(outbound, &[BILLING_HEADER])?;
            billed.extend(headers.all(BILLING_HEADER).map(str::to_owned));
        }
        Ok(Self {
            billed,
            ..Self::of(&headers, user, rules)
        })
    }
}

/// Where a string stands in a request, or is to be put.
#[derive(Debug, Default)]
pub struct Place {
    span: Range<usize>,
    before: String,
    after: &'static str,
    /// It is in JSON that is itself a string.
    is_nested: bool,
}

impl Place {
    fn of(value: Node<'_>) -> Self {
        Self {
            span: value.span(),
            before: String::new(),
            after: "",
            is_nested: false,
        }
    }

    /// The member `name` of `object`, which may not be there yet.
    fn member(object: Node<'_>, name: &str) -> Self {
        let start = object.span().start + 1;
        let is_alone = object.members().next().is_none();
        let inserted = || Self {
            span: start..start,
            before: format!("\"{name}\":"),
            after: if is_alone { "" } else { "," },
            is_nested: false,
        };
        object.get(name).map_or_else(inserted, Self::of)
    }

    fn nested_in(self, string: Node<'_>) -> Self {
        let mut locate = string.locator();
        Self {
            span: locate(self.span.start)..locate(self.span.end),
            is_nested: true,
            ..self
        }
    }

    pub fn set(&self, text: &str) -> Edit {
        let with = format!("{}\"{}\"{}", self.before, json::escape(text), self.after);
        Edit {
            span: self.span.clone(),
            with: if self.is_nested {
                json::escape(&with)
            } else {
                with
            },
        }
    }
}

#[cfg(test)]
mod tests;
