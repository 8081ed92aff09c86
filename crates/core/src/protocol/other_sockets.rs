//! Tells the gateway's built-in sockets that speak other protocols from those that speak its own.
//!
//! The path cannot decide. A release or a configuration that lacks such a socket answers its path
//! with the gateway's own protocol, which must be scrubbed. So the first messages decide.

use crate::json;

const PATHS: [&str; 5] = [
    // The canvas's live reload.
    "/__openclaw__/ws",
    "/browser/screencast",
    "/desktop/observe",
    "/node-desktop/attach",
    "/node-portal/attach",
];

pub fn may_speak_another_protocol(resolved_path: &str) -> bool {
    PATHS.contains(&resolved_path)
}

/// On its own protocol the gateway always opens with an event, `connect.challenge`.
pub fn is_gateway_frame(payload: &[u8]) -> bool {
    let text = String::from_utf8_lossy(payload);
    let kind = json::skim(&text).get("type");
    kind.is_some_and(|kind| kind.is("event") || kind.is("res"))
}

/// For a client that speaks before the gateway has. The gateway acts on nothing that has no `method`.
pub fn may_be_request(payload: &[u8]) -> bool {
    let text = String::from_utf8_lossy(payload);
    json::skim(json::trim(&text)).get("method").is_some()
}
