//! Faults in a deployment that show only in traffic, each with its fix.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub const NOT_BILLED: &str = "the gateway rejects `outboundHeaders`, so they are removed and billing headers do not \
    reach the model's provider; the plugin can send them, with [billing]";

pub const FORWARDING_HEADERS: &str = "the gateway answered 403 to a request with forwarding headers; list your backend in \
    gateway.local_peers and have it send none, or add the proxy to gateway.trustedProxies in openclaw.json";

pub const LOST_SCOPES: &str = "the gateway granted a client none of the scopes it asked for, because it does not look local; \
    run the proxy on the gateway's loopback and list the backend in gateway.local_peers, or pair the client as a device";

pub const GATEWAY_DOWN: &str =
    "the gateway cannot be reached; check that it is running, and gateway.url and gateway.ca";

pub const PROVIDER_REFUSED: &str = "the model's provider refused a user's call; if it refuses everyone's, the \
    provider's key in openclaw.json is wrong, or has no credit";

pub const CANNOT_ACCEPT: &str =
    "cannot accept connections; raise the limit on open files or lower limits.connections";

/// Logs a hint at most once a minute, however often its fault recurs.
pub fn log(hint: &'static str, error: Option<String>) {
    static LOGGED: Mutex<Vec<(&str, Instant)>> = Mutex::new(Vec::new());
    let mut logged = LOGGED.lock();
    logged.retain(|(_, at)| at.elapsed() < Duration::from_secs(60));
    if logged.iter().all(|(earlier, _)| *earlier != hint) {
        logged.push((hint, Instant::now()));
        tracing::warn!(error, "{hint}");
    }
}
