//! The headers that a turn is read with: its HTTP headers, and those in its `outboundHeaders`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use super::refusal::Refusal;
use crate::block::AccountId;
use crate::json::{self, Node};
use crate::scrub::ScrubError;

/// The member in which a request names headers for the gateway to send on to the model's provider.
pub const OUTBOUND_HEADERS: &str = "outboundHeaders";
/// The one by which the original web app's fork bills.
pub const BILLING_HEADER: &str = "x-litellm-end-user-id";
/// The run's own channel or thread.
pub const CHANNEL_HEADER: &str = "x-context-channel-id";
/// The message that the run's own replies to.
pub const REPLY_HEADER: &str = "x-context-reply-to";
pub const SESSION_HEADER: &str = "x-openclaw-session-key";
pub const AGENT_HEADER: &str = "x-openclaw-agent-id";
pub const IDEMPOTENCY_HEADER: &str = "idempotency-key";
const METADATA_HEADER: &str = "x-litellm-spend-logs-metadata";

/// All that is read from `outboundHeaders`, besides the headers that name the caller.
const ABOUT_THE_RUN: [&str; 4] = [CHANNEL_HEADER, REPLY_HEADER, METADATA_HEADER, "traceparent"];
/// Letter case and spaces give one name any number of spellings, and each would be kept.
const MAX_SPELLINGS: usize = 64;

/// Names are in lower case. Those from `outboundHeaders` come first.
#[derive(Clone, Default)]
pub struct Headers(Vec<(String, String)>);

impl FromIterator<(String, String)> for Headers {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(pairs: I) -> Self {
        Self(pairs.into_iter().collect())
    }
}

/// Only the names, since a value may be a token or identify a person.
impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.0.iter().map(|(name, _)| name);
        f.debug_list().entries(names).finish()
    }
}

impl Headers {
    /// Adds the few members of `outbound` that the proxy reads. However many others it has, they
    /// cost no memory.
    pub(super) fn with_outbound(
        &self,
        outbound: Option<Node<'_>>,
        caller_headers: &[&str],
    ) -> Result<Self, Refusal> {
        // Of keys written alike only the last reaches the gateway; keys that differ in case all do.
        let mut kept = BTreeMap::new();
        for (key, value) in outbound.into_iter().flat_map(Node::members) {
            let key = key.text().unwrap_or_default();
            let mut wanted = caller_headers.iter().chain(&ABOUT_THE_RUN);
            if let Some(name) = wanted.find(|name| is_header(&key, name))
                && let Some(value) = value_text(value)
            {
                kept.insert(key, (*name, value));
            }
            if kept.len() > MAX_SPELLINGS {
                return Err(Refusal::TooManySpellings);
            }
        }
        let outbound = kept
            .into_values()
            .map(|(name, value)| (name.to_owned(), value.into_owned()));
        Ok(outbound.chain(self.0.iter().cloned()).collect())
    }

    pub(super) fn all(&self, wanted: &str) -> impl Iterator<Item = &str> {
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
        let metadata = json::parse(self.get(METADATA_HEADER)?)?;
        let [snake_case, camel_case] = metadata.pick(["run_id", "runId"]);
        let id = snake_case.or(camel_case)?.text()?;
        AccountId::new(&id).map(|_| id.into_owned())
    }
}

/// Refuses a `holder` that repeats `outboundHeaders`, or the `header` in them, beyond reason. Taking
/// a copy out costs several times its size.
pub(super) fn limit_removals(holder: Node<'_>, header: Option<&str>) -> Result<(), Refusal> {
    let copies = holder.members().filter(|(key, _)| key.is(OUTBOUND_HEADERS));
    let count = match header {
        None => copies.count(),
        Some(name) => copies
            .flat_map(|(_, outbound)| outbound.members())
            .filter(|(key, _)| key.text().is_some_and(|key| is_header(&key, name)))
            .count(),
    };
    if count > MAX_SPELLINGS {
        return Err(Refusal::TooManyCopies);
    }
    Ok(())
}

/// A request without its `outboundHeaders`, which a frame has in its `params`.
pub fn without_outbound(payload: Vec<u8>, is_frame: bool) -> Result<Vec<u8>, Refusal> {
    let request = json::skim(str::from_utf8(&payload).map_err(|_| Refusal::NotJson)?);
    let Some(holder) = (if is_frame {
        request.get("params")
    } else {
        Some(request)
    }) else {
        return Ok(payload);
    };
    limit_removals(holder, None)?;
    let edits = holder.without(OUTBOUND_HEADERS);
    let spans: Vec<_> = edits.into_iter().map(|edit| edit.span).collect();
    let mut payload = payload;
    json::cut(&mut payload, &spans).map_err(ScrubError::from)?;
    Ok(payload)
}

/// Whether a key of `outboundHeaders` spells the header `name`.
pub(super) fn is_header(key: &str, name: &str) -> bool {
    key.trim().eq_ignore_ascii_case(name)
}

/// A string's text, or any other value as it is written, since some apps' ids are numbers.
pub(super) fn value_text(value: Node<'_>) -> Option<Cow<'_, str>> {
    (value.raw() != "null").then(|| value.text().unwrap_or(value.raw().into()))
}
