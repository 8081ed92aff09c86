//! Removes what the proxy added from what the gateway sends back, recognising it by its form.
//!
//! No client's tag gets past the scrubber, so outside the agent's replies every block is the proxy's.
//! The form never depends on the settings, so a block stays hidden after they have changed.

mod frame;
mod html;
mod stored;
mod ticket;

use std::sync::LazyLock;

use memchr::memmem::Finder;
use regex::bytes::Regex;

use crate::markup::{self, TOKEN_PREFIX, WORD_JOINER};
use crate::{cost, fixed};

/// One search that nearly every message fails, and then costs nothing more.
pub fn may_hold_ours(payload: &[u8]) -> bool {
    static TRACES: LazyLock<Regex> = LazyLock::new(|| fixed(Regex::new(&traces().join("|"))));
    cost::count(payload.len());
    TRACES.is_match(payload)
}

/// One of these is left of what the proxy wrote, wherever the gateway has cut it.
fn traces() -> Vec<String> {
    let last_word = |name: &'static str| name.rsplit('-').next().unwrap_or(name);
    let mut traces = vec![
        format!("{}>", last_word(markup::BLOCK)),
        format!("<{}", markup::SEGMENT),
        format!("{}>", last_word(markup::SEGMENT)),
        markup::PROVENANCE.to_owned(),
        TOKEN_PREFIX.to_owned(),
        WORD_JOINER.to_owned(),
    ];
    // The block starts as a ticket does, so these cover its opening tag too.
    traces.extend(ticket::traces());
    traces.extend(markup::FIELDS.map(|field| format!("{field}: ")));
    traces
}

/// What a client may see of a JSON message, if that is not the message itself. Broker tokens are
/// masked, and tickets and marks removed, even when `hide` is off.
pub fn for_client(payload: &[u8], hide: bool) -> Option<Vec<u8>> {
    if !hide {
        return without_credentials(payload);
    }
    if !may_hold_ours(payload) {
        return None;
    }
    let hidden = frame::without_context(payload);
    without_credentials(hidden.as_deref().unwrap_or(payload)).or(hidden)
}

/// The same for an HTML page that repeats messages.
pub fn in_html(page: &[u8], hide: bool) -> Option<Vec<u8>> {
    let hidden = hide.then(|| html::without_context(page)).flatten();
    without_credentials(hidden.as_deref().unwrap_or(page)).or(hidden)
}

fn without_credentials(payload: &[u8]) -> Option<Vec<u8>> {
    // This is the only search of a streamed frame, so it serves for all three at once.
    static TRACES: LazyLock<Regex> = LazyLock::new(|| {
        let tickets = ticket::traces().join("|");
        let traces = format!("{tickets}|{TOKEN_PREFIX}|{WORD_JOINER}");
        fixed(Regex::new(&traces))
    });
    cost::count(payload.len());
    if !TRACES.is_match(payload) {
        return None;
    }
    let hidden = ticket::hide(payload);
    let hidden = without_marks(hidden.as_deref().unwrap_or(payload)).or(hidden);
    mask_tokens(hidden.as_deref().unwrap_or(payload)).or(hidden)
}

/// Removes the joiner that disarmed a command, and the owner's mark in a label.
fn without_marks(payload: &[u8]) -> Option<Vec<u8>> {
    static MARK: LazyLock<Regex> = LazyLock::new(|| {
        let mark = format!("{WORD_JOINER}(?:(?<sign>[/!])|~[0-9a-f]{{8}}:)");
        fixed(Regex::new(&mark))
    });
    MARK.is_match(payload)
        .then(|| MARK.replace_all(payload, b"$sign").into_owned())
}

fn mask_tokens(payload: &[u8]) -> Option<Vec<u8>> {
    // Escapes are stepped over, since the last digit of one could pass for a token's first letter.
    static ESCAPE_OR_TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let either = format!(r"\\\\|\\u[[:xdigit:]]{{4}}|{TOKEN_PREFIX}[A-Za-z0-9_-]{{24,}}");
        fixed(Regex::new(&either))
    });
    static PREFIX: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(TOKEN_PREFIX));
    PREFIX.find(payload)?;
    let (mut masked, mut copied) = (Vec::new(), 0);
    let found = ESCAPE_OR_TOKEN.find_iter(payload);
    for token in found.filter(|found| !found.as_bytes().starts_with(br"\")) {
        masked.extend_from_slice(&payload[copied..token.start() + TOKEN_PREFIX.len()]);
        masked.extend_from_slice(b"masked");
        copied = token.end();
    }
    (copied > 0).then(|| [&masked, &payload[copied..]].concat())
}

#[cfg(test)]
mod tests;
