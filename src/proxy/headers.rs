//! Which HTTP headers cross the proxy.

use std::net::IpAddr;

use hyper::HeaderMap;
use hyper::header::{self, HeaderName, HeaderValue};
use ipnet::IpNet;
use itertools::Itertools;
use proxy_core::protocol::caller::CallerRules;
use proxy_core::protocol::headers::{Headers, IDEMPOTENCY_HEADER, SESSION_HEADER};
use proxy_core::protocol::refusal::Refusal;
use proxy_core::run::caller::Caller;
use proxy_core::scrub::Scrubber;

const HOP_BY_HOP: [&str; 7] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
    "expect",
];

/// A front server that cannot drop headers by their prefix sends this, and has the proxy do it.
const FRONT_MARK: &str = "x-context-proxy-front";
/// The forwarding headers that such a server sets itself.
const FROM_FRONT: [&str; 2] = [FORWARDED_FOR, "x-forwarded-proto"];
const FORWARDED_FOR: &str = "x-forwarded-for";

/// Headers from which the gateway decides where a client is.
pub fn is_forwarding(name: &HeaderName) -> bool {
    let name = name.as_str();
    name.starts_with("x-forwarded-")
        || name.starts_with("tailscale-")
        || name == "forwarded"
        || name == "x-real-ip"
}

/// The comma-separated words of every header with this name, in lower case.
pub fn words(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = String> {
    let values = headers.get_all(name).into_iter();
    let mut lists = values.map(|value| String::from_utf8_lossy(value.as_bytes()));
    let list = lists.join(",").to_ascii_lowercase();
    let words = list
        .split_terminator(',')
        .map(|word| word.trim().to_owned());
    Vec::from_iter(words).into_iter()
}

/// Those that are `kept` stay even if `Connection` names them.
pub fn remove_hop_by_hop(headers: &mut HeaderMap, kept: &[String]) {
    let named: Vec<HeaderName> = words(headers, header::CONNECTION)
        .flat_map(|name| name.parse())
        .collect();
    // `Connection: x-forwarded-for` must not make a client look local.
    let is_kept =
        |name: &HeaderName| is_forwarding(name) || kept.iter().any(|kept| name == kept.as_str());
    for name in named.iter().filter(|name| !is_kept(name)) {
        headers.remove(name);
    }
    for name in HOP_BY_HOP {
        headers.remove(name);
    }
}

/// The gateway trusts whatever comes from loopback with no forwarding header, which through a plain
/// relay is everyone. So only `local_peers` keep the headers they came with.
pub fn attribute(headers: &mut HeaderMap, peer: IpAddr, local_peers: &[IpNet]) {
    let peer = peer.to_canonical();
    let is_front = headers.remove(FRONT_MARK).is_some() && headers.contains_key(FORWARDED_FOR);
    if !local_peers.iter().any(|network| network.contains(&peer)) {
        remove_forwarding(headers, &[]);
        let address = HeaderValue::try_from(peer.to_string());
        headers.extend(address.map(|it| (HeaderName::from_static(FORWARDED_FOR), it)));
    } else if is_front {
        remove_forwarding(headers, &FROM_FRONT);
    }
}

fn remove_forwarding(headers: &mut HeaderMap, kept: &[&str]) {
    let is_claimed = |name: &&HeaderName| is_forwarding(name) && !kept.contains(&name.as_str());
    for name in Vec::from_iter(headers.keys().filter(is_claimed).cloned()) {
        headers.remove(name);
    }
}

/// A header such as the session key reaches the model too. Returns how many forgeries were removed.
pub fn scrub(headers: &mut HeaderMap, scrubber: &Scrubber) -> Result<usize, Refusal> {
    let mut removed = 0;
    for value in headers.values_mut() {
        // Node reads a header as Latin-1, but a plugin may decode it as UTF-8.
        let latin1 = latin1(value);
        let scrubbed = scrubber.text(&latin1)?;
        if scrubbed.removed > 0 {
            *value = from_latin1(&scrubbed.text).ok_or(Refusal::TagInHeader)?;
            removed += scrubbed.removed;
        }
        if !value.as_bytes().is_ascii()
            && scrubber.holds_tag(&String::from_utf8_lossy(value.as_bytes()))
        {
            return Err(Refusal::TagInHeader);
        }
    }
    Ok(removed)
}

/// The headers that a turn may be read with. A socket keeps them, so the rest are left behind.
pub fn for_turns(headers: &HeaderMap, caller: &CallerRules) -> Headers {
    let is_wanted = |name: &HeaderName| {
        ["traceparent", IDEMPOTENCY_HEADER].contains(&name.as_str())
            || caller.header_names().any(|wanted| name == wanted)
            || caller.forwarded.contains(&name.to_string())
            || (name.as_str().starts_with("x-") && !is_forwarding(name))
    };
    let wanted = headers.iter().filter(|(name, _)| is_wanted(name));
    wanted
        .map(|(name, value)| {
            let text = match name == SESSION_HEADER || name == IDEMPOTENCY_HEADER {
                true => latin1(value),
                false => String::from_utf8_lossy(value.as_bytes()).into_owned(),
            };
            (name.to_string(), text)
        })
        .collect()
}

/// As Node reads it.
fn latin1(value: &HeaderValue) -> String {
    value.as_bytes().iter().copied().map(char::from).collect()
}

fn from_latin1(text: &str) -> Option<HeaderValue> {
    let bytes: Vec<u8> = text.chars().map(u8::try_from).try_collect().ok()?;
    HeaderValue::from_bytes(&bytes).ok()
}

/// Sets each header, or removes one that has no value.
pub fn change(
    headers: &mut HeaderMap,
    changes: Vec<(&'static str, Option<String>)>,
) -> Result<(), Refusal> {
    for (name, value) in changes {
        match value {
            Some(value) => headers.insert(name, from_latin1(&value).ok_or(Refusal::InvalidKey)?),
            None => headers.remove(name),
        };
    }
    Ok(())
}

/// An app that fills a caller's header in with nothing must not thereby make its user the backend.
pub fn refuse_empty_caller(headers: &HeaderMap, rules: &CallerRules) -> Result<(), Refusal> {
    let is_present = |name: &&String| headers.contains_key(*name);
    match rules.headers.iter().find(is_present) {
        Some(name) if rules.read(&for_turns(headers, rules), None, None) == Caller::Unnamed => {
            Err(Refusal::EmptyCaller(name.clone()))
        }
        _ => Ok(()),
    }
}

pub fn is_json(content_type: &str) -> bool {
    let essence = content_type.split(';').next().unwrap_or_default().trim();
    essence == "application/json" || essence.ends_with("+json")
}
