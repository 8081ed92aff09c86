//! `proxy.toml`: its settings, their defaults and their checks. `docs/configuration.md` explains each.

mod block;
mod broker;
mod caller;
mod conversations;
mod fields;
mod outline;
mod plugin;
mod reader;
mod sections;
mod segments;
mod sources;
mod tiers;
mod values;

use std::cell::RefCell;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, bail};
pub use broker::{BrokerSettings, DiscordSettings};
pub use caller::{JwtKeys, JwtSettings, ResolveApi, ResolveBy, ResolveSettings};
pub use conversations::ConversationSettings;
use encoding_rs::{Encoding, WINDOWS_1252};
use ipnet::IpNet;
pub use outline::Outline;
pub use plugin::PluginSettings;
use proxy_core::block::{AccountId, BlockRules};
use proxy_core::protocol::request::RequestRules;
use proxy_core::run::AgentId;
use reader::{File, Table};
pub use segments::{Deliver, Segment, Source};
pub use sources::{AccountsApi, DatabaseSettings, Dialect, PoolSettings, UrlSource};
use toml::de::DeTable;
use tracing::level_filters::LevelFilter;
use url::Url;
pub use values::{Secret, agent, duration};

#[derive(Debug)]
pub struct Config {
    pub listen: SocketAddr,
    pub admin_listen: SocketAddr,
    pub enrich: bool,
    pub hide: bool,
    pub tls: Option<TlsSettings>,
    pub gateway: GatewaySettings,
    /// At least one of these two is written. The API, if there is one, looks accounts up.
    pub database: Option<DatabaseSettings>,
    pub accounts: Option<AccountsApi>,
    pub requests: RequestRules,
    pub jwt: Option<JwtSettings>,
    pub resolve: Option<ResolveSettings>,
    pub conversations: ConversationSettings,
    pub on_unknown: Fallback,
    pub on_lookup_failure: Fallback,
    pub block: Arc<BlockRules>,
    pub safe: Option<SafeSettings>,
    pub block_provenance: bool,
    pub limits: Limits,
    pub telemetry: TelemetrySettings,
    pub segments: Vec<Segment>,
    pub broker: Option<BrokerSettings>,
    pub plugin: Option<PluginSettings>,
}

#[derive(Debug)]
pub struct TlsSettings {
    pub cert: PathBuf,
    pub key: PathBuf,
    pub client_ca: Option<PathBuf>,
}

#[derive(Debug)]
pub struct GatewaySettings {
    pub host: String,
    pub port: u16,
    pub is_tls: bool,
    pub ca: Option<PathBuf>,
    pub local_peers: Vec<IpNet>,
    pub opaque_paths: Vec<String>,
    /// For turns that name no agent, where the gateway has not said which is its default.
    pub default_agent: Option<AgentId>,
    pub outbound_headers: OutboundHeaders,
}

/// What becomes of a request's `outboundHeaders`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OutboundHeaders {
    /// They are removed once the gateway has rejected them.
    Auto,
    Keep,
    Remove,
}

/// What a run gets when there is no block to give it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fallback {
    Reject,
    Anonymous,
    Skip,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SafeSettings {
    /// Providers put their API key in it.
    pub rpc: Secret<Url>,
    pub address: Secret<String>,
    pub interval: Duration,
}

#[derive(Debug)]
pub struct Limits {
    pub message_bytes: usize,
    pub connect_bytes: usize,
    pub buffered_bytes: usize,
    pub segment_chars: usize,
    pub connections: usize,
    pub handshake: Duration,
    pub upload: Duration,
    pub stall: Duration,
    pub drain: Duration,
}

impl Limits {
    /// The gateway is trusted further than a client: a history holds many messages.
    pub fn reply_bytes(&self) -> usize {
        self.message_bytes.max(128 << 20)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct TelemetrySettings {
    /// `None` decides by whether standard error is a terminal.
    pub json_logs: Option<bool>,
    pub level: LevelFilter,
    pub otlp: Option<Secret<Url>>,
}

impl Config {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        Self::parse(&read_settings(path)?, path, &variable)
    }

    /// Whether any text that may quote people reaches the agent.
    pub fn masks_text(&self) -> bool {
        let is_masked = |segment: &Segment| !matches!(segment.source, Source::File(_));
        let discord = self
            .broker
            .as_ref()
            .and_then(|broker| broker.discord.as_ref());
        discord.is_some() || self.segments.iter().any(is_masked)
    }

    /// The id as a look-up would return it, where that is known without one.
    pub fn stored_form(&self, account: &AccountId) -> AccountId {
        match (&self.accounts, &self.database) {
            (None, Some(database)) => database.stored_form(account),
            _ => account.clone(),
        }
    }

    /// What is allowed but risky.
    pub fn warnings(&self) -> impl Iterator<Item = &'static str> {
        let is_public = |address: SocketAddr| !address.ip().is_loopback();
        let tiers = &self.block.tiers;
        let warnings = [
            (
                is_public(self.listen) && self.tls.is_none(),
                "`listen` is not on loopback and has no TLS, so tokens and messages travel in the clear; add [tls]",
            ),
            (
                self.broker
                    .as_ref()
                    .is_some_and(|broker| is_public(broker.listen)),
                "`broker.listen` is not on loopback, and the broker speaks plain HTTP",
            ),
            (
                (tiers.has_founders() || self.safe.is_some()) && !tiers.has_founder_tier(),
                "[trust] names founders, but no tier has `founder = true`",
            ),
            (
                self.plugin
                    .as_ref()
                    .is_some_and(|plugin| is_public(plugin.listen)),
                "`plugin.listen` is not on loopback, so the plugin's secret and senders' ids travel in the clear",
            ),
            (
                !self.hide,
                "`hide` is false, so clients see the block and segments",
            ),
        ];
        warnings
            .into_iter()
            .filter_map(|(applies, warning)| applies.then_some(warning))
    }

    pub fn parse(
        text: &str,
        path: &Path,
        environment: &dyn Fn(&str) -> Option<String>,
    ) -> anyhow::Result<Self> {
        parse(text, path, environment, sections::read)
    }
}

fn read_settings(path: &Path) -> anyhow::Result<String> {
    read_text(path).with_context(|| format!("cannot read {}", path.display()))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// What `read` takes from the file, or every fault that it met.
fn parse<T>(
    text: &str,
    path: &Path,
    environment: &dyn Fn(&str) -> Option<String>,
    read: fn(Table<'_>) -> Option<T>,
) -> anyhow::Result<T> {
    // A lone CR ends lines in some old editors' files; TOML allows it nowhere.
    let mut text = text.replace("\r\n", "\n").replace('\r', "\n");
    // Text copied from a web page may have no-break spaces around its `=`.
    if DeTable::parse(&text).is_err() {
        text = text.replace('\u{a0}', " ");
    }
    let text = &text;
    let folder = path.parent().unwrap_or(Path::new(""));
    let file = File {
        text,
        folder,
        environment,
        faults: RefCell::default(),
    };
    let (entries, syntax_errors) = DeTable::parse_recoverable(text);
    for error in &syntax_errors {
        file.fault(
            error.span().map_or(0, |span| span.start),
            format!("not valid TOML: {}", error.message()),
        );
    }
    let broken_lines: Vec<usize> = file.faults.borrow().iter().map(|(line, _)| *line).collect();
    let config = read(Table::root(&file, entries.get_ref()));

    let mut faults = file.faults.take();
    faults.sort_by_key(|(line, _)| *line);
    // On a line that did not parse, anything after the first fault only echoes it.
    faults.dedup_by(|later, first| later.0 == first.0 && broken_lines.contains(&later.0));
    match config {
        Some(config) if faults.is_empty() => Ok(config),
        _ => {
            let lines = faults
                .iter()
                .map(|(line, message)| format!("\n  {}:{line}: {message}", path.display()));
            bail!("the configuration is wrong:{}", lines.collect::<String>())
        }
    }
}

pub fn read_text(path: &Path) -> io::Result<String> {
    Ok(decode_text(&fs::read(path)?))
}

/// Text as editors save it: UTF-16 with a byte-order mark, UTF-8 with or without, or Windows-1252.
pub fn decode_text(bytes: &[u8]) -> String {
    if let Some((marked, _)) = Encoding::for_bom(bytes) {
        return marked.decode(bytes).0.into_owned();
    }
    let pieces = bytes.utf8_chunks();
    pieces
        .flat_map(|piece| {
            [
                piece.valid().into(),
                WINDOWS_1252.decode_without_bom_handling(piece.invalid()).0,
            ]
        })
        .collect()
}

#[cfg(test)]
mod field_tests;
#[cfg(test)]
pub mod tests;
