//! Reads the smaller sections of `proxy.toml`. A setting's default stands beside its name.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;
use proxy_core::block::Medium;
use proxy_core::protocol::caller::CallerRules;
use proxy_core::protocol::commands::{Commands, ExtraCommands};
use proxy_core::protocol::methods;
use proxy_core::protocol::request::RequestRules;
use proxy_core::run::AgentId;
use proxy_core::scrub::Scrubber;
use tracing::level_filters::LevelFilter;
use url::Url;

use super::reader::{Table, filled};
use super::values::{self, Secret};

pub const FALLBACKS: [(&str, Fallback); 3] = [
    ("reject", Fallback::Reject),
    ("anonymous", Fallback::Anonymous),
    ("skip", Fallback::Skip),
];
const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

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
    /// Lent to clients that have only a JWT.
    pub token: Option<Secret<String>>,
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
    pub runs_per_account: usize,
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

pub fn listen(table: &mut Table<'_>, port: u16) -> SocketAddr {
    let written = table.text("listen", values::address);
    written.unwrap_or((Ipv4Addr::LOCALHOST, port).into())
}

pub fn tls(mut table: Table<'_>) -> Option<TlsSettings> {
    let cert = table.require("cert").path("cert");
    let key = table.require("key").path("key");
    Some(TlsSettings {
        client_ca: table.path("client_ca"),
        cert: cert?,
        key: key?,
    })
}

pub fn gateway(table: &mut Table<'_>) -> Option<GatewaySettings> {
    let url = table.required("url", values::gateway_url);
    let loopback = ["127.0.0.0/8", "::1/128"].into_iter().flat_map(str::parse);
    let local_peers = table.list("local_peers", values::network);
    let opaque_paths = table.list("opaque_paths", |path| match path.trim_end_matches('*') {
        prefix if prefix.starts_with('/') && prefix.len() > 1 => Ok(path.to_owned()),
        _ => Err("must be a path below the root, as in \"/voice\" or \"/voice/*\"".into()),
    });
    let default_agent = table.text("default_agent", values::agent);
    let choices = [
        ("auto", OutboundHeaders::Auto),
        ("keep", OutboundHeaders::Keep),
        ("remove", OutboundHeaders::Remove),
    ];
    let outbound_headers = table.choice("outbound_headers", &choices, OutboundHeaders::Auto);
    let ca = table.path("ca");
    let token = table.text("token", values::bearer);
    let url = url?;
    Some(GatewaySettings {
        host: url.host_str()?.to_owned(),
        port: url.port_or_known_default()?,
        is_tls: matches!(url.scheme(), "wss" | "https"),
        ca,
        token,
        local_peers: local_peers.unwrap_or_else(|| loopback.collect()),
        opaque_paths: opaque_paths.unwrap_or_default(),
        default_agent,
        outbound_headers,
    })
}

pub fn requests(
    gateway: &mut Table<'_>,
    caller: CallerRules,
    block: &mut Table<'_>,
    limits: &mut Table<'_>,
    commands: Option<Commands>,
    user_methods: Vec<String>,
    scrubber: Scrubber,
) -> Option<RequestRules> {
    let verbatim = gateway.list("verbatim_methods", |name| {
        if methods::starts_turns(name) {
            return Err("must not list a method that starts a user's turn".into());
        }
        filled(name)
    });
    Some(RequestRules {
        caller,
        verbatim_methods: verbatim.unwrap_or(methods::VERBATIM.map(String::from).into()),
        user_methods,
        nesting: limits.size("nesting", 8..=100_000, 256),
        counts_turns: false,
        socket_medium: block.choice("websocket_medium", &Medium::ALL, Medium::Webapp),
        http_medium: block.choice("http_medium", &Medium::ALL, Medium::Api),
        scrubber,
        commands: commands?,
    })
}

pub fn commands(mut table: Table<'_>) -> (ExtraCommands, Option<Commands>) {
    let command = |words: &str| match words.starts_with(['/', '!']) && words.len() > 1 {
        true => Ok(words.to_owned()),
        false => Err("must be a command's opening words, as in \"/weather\"".to_owned()),
    };
    let extra = ExtraCommands {
        bare: table.list("bare", command).unwrap_or_default(),
        with_arguments: table.list("with_arguments", command).unwrap_or_default(),
        with_text: table.list("with_text", command).unwrap_or_default(),
    };
    let commands = Commands::new(&extra).map_err(|_| table.fault("bare", "the lists are too long"));
    (extra, commands.ok())
}

pub fn safe(mut table: Table<'_>) -> Option<SafeSettings> {
    let rpc = table.required("rpc", values::secret_url);
    let address = table.required("address", values::evm_address);
    Some(SafeSettings {
        interval: table.duration("interval", Duration::from_secs(300)),
        rpc: rpc?,
        address: address?,
    })
}

pub fn limits(table: &mut Table<'_>) -> Limits {
    Limits {
        message_bytes: table.size("message_bytes", KIB..=1024 * MIB, 25 * MIB),
        connect_bytes: table.size("connect_bytes", KIB..=16 * MIB, 64 * KIB),
        buffered_bytes: table.size("buffered_bytes", MIB..=usize::MAX / 2, 256 * MIB),
        segment_chars: table.size("segment_chars", 64..=1_000_000, 20_000),
        connections: table.size("connections", 1..=10_000_000, 10_000),
        runs_per_account: table.size("runs_per_account", 1..=10_000, 8),
        handshake: table.duration("handshake", Duration::from_secs(15)),
        // Enough for the largest message at 2 Mbit/s.
        upload: table.duration("upload", Duration::from_secs(120)),
        stall: table.duration("stall", Duration::from_secs(120)),
        // A run lasts up to ten minutes.
        drain: table.duration("drain", Duration::from_secs(610)),
    }
}

pub fn telemetry(mut table: Table<'_>) -> TelemetrySettings {
    let formats = [("auto", None), ("json", Some(true)), ("text", Some(false))];
    let levels = [
        ("error", LevelFilter::ERROR),
        ("warn", LevelFilter::WARN),
        ("info", LevelFilter::INFO),
        ("debug", LevelFilter::DEBUG),
    ];
    TelemetrySettings {
        json_logs: table.choice("log_format", &formats, None),
        level: table.choice("log_level", &levels, LevelFilter::INFO),
        otlp: table.text("otlp", values::secret_url),
    }
}
