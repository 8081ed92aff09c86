//! Parsers for the kinds of value that settings take.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use hyper::header::HeaderName;
use ipnet::IpNet;
use proxy_core::block::tier::Wallet;
use proxy_core::run::AgentId;
use url::Url;

/// A value that is never printed. It can be compared, which a reload needs.
#[derive(Clone, PartialEq)]
pub struct Secret<T>(T);

impl<T> Secret<T> {
    pub fn new(value: T) -> Self {
        Self(value)
    }

    pub fn expose(&self) -> &T {
        &self.0
    }
}

impl<T> fmt::Debug for Secret<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(redacted)")
    }
}

pub fn address(text: &str) -> Result<SocketAddr, String> {
    parsed("an IP address and port, as in \"127.0.0.1:18700\"")(&text.replacen(
        "localhost:",
        "127.0.0.1:",
        1,
    ))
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
    single.or_else(|_| parsed("an address or network, as in \"10.0.0.0/8\"")(text))
}

pub fn header_name(text: &str) -> Result<String, String> {
    parsed::<HeaderName>("an HTTP header's name")(text).map(|name| name.to_string())
}

pub fn signing_secret(text: &str) -> Result<Secret<String>, String> {
    match text.len() {
        32.. => Ok(Secret(text.to_owned())),
        _ => Err("must be 32 bytes or more; `openssl rand -hex 32` makes one".to_owned()),
    }
}

pub fn web_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("must be a URL that starts with http:// or https://".into())
}

pub fn secret_url(text: &str) -> Result<Secret<Url>, String> {
    web_url(text).map(Secret)
}

pub fn gateway_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "ws" | "wss" | "http" | "https"));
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
    let digits = address.strip_prefix("0x").unwrap_or_default();
    let is_whole = digits.len() == 40 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    is_whole
        .then_some(Secret(address))
        .ok_or("must be 0x and 40 hex digits".into())
}

pub fn wallet(text: &str) -> Result<Wallet, String> {
    let is_hex = text.starts_with("0x") || text.starts_with("0X");
    let is_plausible = text
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        && if is_hex {
            text.len() == 66 || evm_address(text).is_ok()
        } else {
            text.len() >= 25
        };
    is_plausible
        .then(|| Wallet::new(text))
        .ok_or("must be a wallet address, such as 0x and 40 hex digits".into())
}

pub fn agent(name: &str) -> Result<AgentId, String> {
    AgentId::parse(name).ok_or("must be an agent's id".into())
}

/// Parses a standard type, saying what was `expected` rather than what was found.
fn parsed<T: FromStr>(expected: &'static str) -> impl Fn(&str) -> Result<T, String> {
    move |text| text.parse().map_err(|_| format!("must be {expected}"))
}
