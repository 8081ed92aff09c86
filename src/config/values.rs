//! Parsers for the kinds of value that settings take.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use hyper::header::HeaderName;
use ipnet::IpNet;
use proxy_core::block::tier::Wallet;
use proxy_core::run::AgentId;
use regex::regex;
use url::{Position, Url};

/// A value that is never printed. It can be compared, which a reload needs.
#[derive(Clone, PartialEq, derive_more::Debug)]
#[debug("(redacted)")]
pub struct Secret<T>(T);

impl<T> Secret<T> {
    pub fn new(value: T) -> Self {
        Self(value)
    }

    pub fn expose(&self) -> &T {
        &self.0
    }
}

pub fn address(text: &str) -> Result<SocketAddr, String> {
    let text = text.replacen("localhost:", "127.0.0.1:", 1);
    parsed(&text, "an IP address and port, as in \"127.0.0.1:18700\"")
}

pub fn duration(text: &str) -> Result<Duration, String> {
    const A_YEAR: Duration = Duration::from_secs(366 * 24 * 3600);
    // To humantime, `10M` is ten months.
    let duration = humantime::parse_duration(&text.to_ascii_lowercase()).ok();
    let duration = duration.filter(|time| time.as_millis() > 0 && *time <= A_YEAR);
    duration.ok_or(
        "must be a time with its unit, up to a year, as in \"500ms\", \"2s\" or \"10m\"".into(),
    )
}

pub fn network(text: &str) -> Result<IpNet, String> {
    let single = text.parse::<IpAddr>().map(IpNet::from);
    single.or_else(|_| parsed(text, "an address or network, as in \"10.0.0.0/8\""))
}

pub fn header_name(text: &str) -> Result<String, String> {
    parsed::<HeaderName>(text, "an HTTP header's name").map(|name| name.to_string())
}

pub fn signing_secret(text: &str) -> Result<Secret<String>, String> {
    match text.len() {
        32.. => Ok(Secret(text.to_owned())),
        _ => Err("must be 32 bytes or more; `openssl rand -hex 32` makes one".to_owned()),
    }
}

pub fn bearer(text: &str) -> Result<Secret<String>, String> {
    match regex!("^[ -~]+$").is_match(text) {
        true => Ok(Secret(text.to_owned())),
        false => Err("must be printable ASCII, and not empty".into()),
    }
}

/// As a browser writes it in `Origin`.
pub fn origin(text: &str) -> Result<String, String> {
    let is_bare = |url: &Url| ["", "/"].contains(&&url[Position::BeforePath..]);
    let url = Url::parse(text).ok().filter(Url::has_host).filter(is_bare);
    let url = url.filter(|_| !text.contains(['*', '@']));
    let origin = url.map(|url| url[..Position::BeforePath].to_owned());
    origin.ok_or(
        "must be a page's origin, as in \"https://shop.example\", with no path or `*`".into(),
    )
}

pub fn web_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok();
    let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("must be a URL that starts with http:// or https://".into())
}

pub fn secret_url(text: &str) -> Result<Secret<Url>, String> {
    web_url(text).map(Secret)
}

pub fn gateway_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok();
    let url = url.filter(|url| matches!(url.scheme(), "ws" | "wss" | "http" | "https"));
    let url = url.ok_or("must be a URL that starts with ws://, wss://, http:// or https://")?;
    if !url.path().trim_matches('/').is_empty() || url.query().is_some() {
        return Err("must have no path or query: each client's own is passed on".into());
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err("must have no credentials: each client sends its own".into());
    }
    Ok(url)
}

pub fn evm_address(text: &str) -> Result<Secret<String>, String> {
    let address = text.to_ascii_lowercase();
    match regex!("^0x[0-9a-f]{40}$").is_match(&address) {
        true => Ok(Secret(address)),
        false => Err("must be 0x and 40 hex digits".into()),
    }
}

pub fn wallet(text: &str) -> Result<Wallet, String> {
    let is_whole = match text.get(..2) {
        Some("0x" | "0X") => text.len() == 66 || evm_address(text).is_ok(),
        _ => text.len() >= 25,
    };
    match is_whole && regex!("^[A-Za-z0-9_-]+$").is_match(text) {
        true => Ok(Wallet::new(text)),
        false => Err("must be a wallet address, such as 0x and 40 hex digits".into()),
    }
}

pub fn agent(name: &str) -> Result<AgentId, String> {
    AgentId::parse(name).ok_or("must be an agent's id".into())
}

/// Parses a standard type, saying what was `expected` rather than what was found.
fn parsed<T: FromStr>(text: &str, expected: &str) -> Result<T, String> {
    text.parse().map_err(|_| format!("must be {expected}"))
}
