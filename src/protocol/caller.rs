//! Finds out which account a request speaks for.

use std::collections::BTreeMap;

use super::refusal::Refusal;
use super::session_key::SessionKeyPattern;
use crate::context::block::AccountId;
use crate::json::{self, Node};

pub const OUTBOUND_HEADERS: &str = "outboundHeaders";

#[derive(Debug)]
pub struct CallerRules {
    /// In lower case.
    pub header: String,
    pub session_key: Option<SessionKeyPattern>,
}

/// A request's `outboundHeaders` and then its HTTP headers, with names in lower case.
#[derive(Clone, Debug, Default)]
pub struct Headers(Vec<(String, String)>);

impl FromIterator<(String, String)> for Headers {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(pairs: I) -> Self {
        Self(pairs.into_iter().collect())
    }
}

impl Headers {
    pub fn behind(&self, outbound: Option<Node<'_>>) -> Self {
        let members = outbound
            .into_iter()
            .flat_map(Node::members)
            .filter(|(_, value)| value.raw() != "null");
        // Of keys written alike only the last reaches the gateway; keys that differ in case all do.
        let mut written = BTreeMap::new();
        written.extend(members.map(|(name, value)| (name.text().unwrap_or_default(), value)));
        let outbound = written.into_iter().map(|(name, value)| {
            (
                name.trim().to_ascii_lowercase(),
                value.text().unwrap_or(value.raw().into()).into_owned(),
            )
        });
        outbound.chain(self.0.iter().cloned()).collect()
    }

    fn all(&self, wanted: &str) -> impl Iterator<Item = &str> {
        let named = self.0.iter().filter(move |(name, _)| name == wanted);
        named
            .map(|(_, value)| value.trim())
            .filter(|value| !value.is_empty())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    /// The web app's own id for the run, if it is one that is safe to log.
    pub fn run_id(&self) -> Option<String> {
        let metadata = json::parse(self.get("x-litellm-spend-logs-metadata")?)?;
        let id = metadata
            .pick(["run_id", "runId"])
            .into_iter()
            .flatten()
            .next()?
            .text()?;
        AccountId::new(&id).map(|_| id.into_owned())
    }
}

impl CallerRules {
    pub fn identify(
        &self,
        headers: &Headers,
        session_key: Option<&str>,
    ) -> Result<AccountId, Refusal> {
        let from_key = self
            .session_key
            .as_ref()
            .zip(session_key)
            .and_then(|(pattern, key)| pattern.account(key));
        let mut claims = headers.all(&self.header);
        let claimed = claims
            .next()
            .or(from_key)
            .ok_or_else(|| Refusal::NoAccount {
                header: self.header.clone(),
            })?;
        // The gateway lower-cases session keys, so case cannot tell two accounts apart.
        if claims
            .chain(from_key)
            .any(|other| !other.eq_ignore_ascii_case(claimed))
        {
            return Err(Refusal::ConflictingAccounts);
        }
        AccountId::new(claimed).ok_or(Refusal::MalformedAccount)
    }
}
