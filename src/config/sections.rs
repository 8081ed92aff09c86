//! Reads each section of `proxy.toml`. A setting's default stands beside its name.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use proxy_core::block::Medium;
use proxy_core::protocol::caller::CallerRules;
use proxy_core::protocol::commands::{Commands, ExtraCommands};
use proxy_core::protocol::methods;
use proxy_core::protocol::request::RequestRules;
use proxy_core::run::caller::ClaimSource;
use proxy_core::scrub::Scrubber;
use tracing::level_filters::LevelFilter;

use super::reader::{Table, filled, one_of};
use super::{
    Config, Fallback, GatewaySettings, Limits, OutboundHeaders, SafeSettings, TelemetrySettings,
    TlsSettings, broker, caller, conversations, segments, sources, values,
};

pub const FALLBACKS: [(&str, Fallback); 3] = [
    ("reject", Fallback::Reject),
    ("anonymous", Fallback::Anonymous),
    ("skip", Fallback::Skip),
];
const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// Every section is read before any `?`, so that one run reports every fault.
pub fn read(mut root: Table<'_>) -> Option<Config> {
    let listen = listen(&mut root, 18700);
    let enrich = root.flag("enrich").unwrap_or(true);
    let hide = root.flag("hide").unwrap_or(true);

    let mut gateway_table = root.table("gateway");
    let mut caller = root.table("caller");
    let mut block = root.table("block");
    let mut limits_table = root.table("limits");
    let mut trust = root.table("trust");
    let mut admin = root.table("admin");
    let block_rules = super::block::read(&mut root, &mut trust, &mut block);
    let gateway = gateway(&mut gateway_table);
    let has_database = root.has("database");
    let database = sources::database(root.table("database"), root.has("accounts"));
    let commands = commands(root.table("commands"));
    let jwt = caller::jwt(caller.table("jwt"));
    let plugin = super::plugin::read(&mut root);
    let resolve = caller::resolve(caller.table("resolve"), has_database);
    let caller_rules = CallerRules {
        forwarded: plugin
            .iter()
            .flat_map(|plugin| plugin.forward.clone())
            .collect(),
        ..caller::rules(&mut caller, jwt.as_ref())
    };
    let resolves_keys = resolve
        .as_ref()
        .is_some_and(|resolve| resolve.covers(&ClaimSource::SessionKey));
    let id_pattern = caller_rules.session_key.clone().filter(|_| !resolves_keys);
    let conversations = conversations::read(root.table("conversations"), id_pattern);
    let requests = requests(
        &mut gateway_table,
        caller_rules,
        &mut block,
        &mut limits_table,
        commands,
        block_rules.scrubber(),
    );
    let broker = broker::read(root.table("broker"));
    let admin_listen = self::listen(&mut admin, 18701);
    let on_unknown = caller
        .text("on_unknown", one_of(&FALLBACKS))
        .unwrap_or(Fallback::Reject);
    let on_lookup_failure = caller
        .text("on_lookup_failure", one_of(&FALLBACKS))
        .unwrap_or(Fallback::Reject);

    // Listeners may share a port with a process they replace, so a clash would not fail by itself.
    let clash = |one: SocketAddr, other: SocketAddr| {
        let overlap =
            one.ip() == other.ip() || one.ip().is_unspecified() || other.ip().is_unspecified();
        one.port() != 0 && one.port() == other.port() && overlap
    };
    if clash(listen, admin_listen) {
        admin.fault("listen", "is the same as `listen`");
    }
    if broker
        .as_ref()
        .is_some_and(|broker| clash(broker.listen, listen) || clash(broker.listen, admin_listen))
    {
        root.fault(
            "broker",
            "listens on the same address as the proxy or its admin routes",
        );
    }
    if let Some(plugin) = &plugin {
        let broker_listen = broker.as_ref().map(|broker| broker.listen);
        let mut others = [listen, admin_listen].into_iter().chain(broker_listen);
        if others.any(|other| clash(plugin.listen, other)) {
            root.fault("plugin", "listens on the same address as another listener");
        }
    }
    let upstream = gateway
        .as_ref()
        .and_then(|gateway| values::address(&format!("{}:{}", gateway.host, gateway.port)).ok());
    if upstream.is_some_and(|upstream| {
        upstream == listen || (upstream.ip().is_loopback() && clash(upstream, listen))
    }) {
        gateway_table.fault("url", "is the proxy's own address");
    }

    Some(Config {
        listen,
        admin_listen,
        enrich,
        hide,
        jwt,
        resolve,
        conversations,
        on_unknown,
        on_lookup_failure,
        tls: tls(root.table("tls")),
        block: Arc::new(block_rules),
        safe: safe(trust.table("safe")),
        block_provenance: block.flag("provenance").unwrap_or(false),
        limits: limits(&mut limits_table),
        telemetry: telemetry(root.table("telemetry")),
        segments: segments::read(&mut root, has_database),
        broker,
        plugin,
        gateway: gateway?,
        database,
        accounts: sources::accounts(root.table("accounts")),
        requests: requests?,
    })
}

pub fn listen(table: &mut Table<'_>, port: u16) -> SocketAddr {
    table
        .text("listen", values::address)
        .unwrap_or((Ipv4Addr::LOCALHOST, port).into())
}

fn tls(mut table: Table<'_>) -> Option<TlsSettings> {
    if !table.is_written() {
        return None;
    }
    let (cert, key) = (
        table.require("cert").path("cert"),
        table.require("key").path("key"),
    );
    Some(TlsSettings {
        client_ca: table.path("client_ca"),
        cert: cert?,
        key: key?,
    })
}

fn gateway(table: &mut Table<'_>) -> Option<GatewaySettings> {
    let url = table.require("url").text("url", values::gateway_url);
    let loopback = || {
        ["127.0.0.0/8", "::1/128"]
            .into_iter()
            .flat_map(str::parse)
            .collect()
    };
    let local_peers = table
        .list("local_peers", values::network)
        .unwrap_or_else(loopback);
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
    let outbound_headers = table.text("outbound_headers", one_of(&choices));
    let ca = table.path("ca");
    let url = url?;
    Some(GatewaySettings {
        host: url.host_str()?.to_owned(),
        port: url.port_or_known_default()?,
        is_tls: matches!(url.scheme(), "wss" | "https"),
        ca,
        local_peers,
        opaque_paths: opaque_paths.unwrap_or_default(),
        default_agent,
        outbound_headers: outbound_headers.unwrap_or(OutboundHeaders::Auto),
    })
}

fn requests(
    gateway: &mut Table<'_>,
    caller: CallerRules,
    block: &mut Table<'_>,
    limits: &mut Table<'_>,
    commands: Option<Commands>,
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
        nesting: limits.number("nesting", 8, 100_000).unwrap_or(256),
        socket_medium: block
            .text("websocket_medium", one_of(&Medium::ALL))
            .unwrap_or(Medium::Webapp),
        http_medium: block
            .text("http_medium", one_of(&Medium::ALL))
            .unwrap_or(Medium::Api),
        scrubber,
        commands: commands?,
    })
}

fn commands(mut table: Table<'_>) -> Option<Commands> {
    let command = |words: &str| match words.starts_with(['/', '!']) && words.len() > 1 {
        true => Ok(words.to_owned()),
        false => Err("must be a command's opening words, as in \"/weather\"".to_owned()),
    };
    let extra = ExtraCommands {
        bare: table.list("bare", command).unwrap_or_default(),
        with_arguments: table.list("with_arguments", command).unwrap_or_default(),
        with_text: table.list("with_text", command).unwrap_or_default(),
    };
    Commands::new(&extra)
        .map_err(|_| table.fault("bare", "the lists are too long"))
        .ok()
}

fn safe(mut table: Table<'_>) -> Option<SafeSettings> {
    if !table.is_written() {
        return None;
    }
    let rpc = table.require("rpc").text("rpc", values::secret_url);
    let address = table
        .require("address")
        .text("address", values::evm_address);
    Some(SafeSettings {
        interval: table
            .duration("interval")
            .unwrap_or(Duration::from_secs(300)),
        rpc: rpc?,
        address: address?,
    })
}

fn limits(table: &mut Table<'_>) -> Limits {
    Limits {
        message_bytes: table
            .number("message_bytes", KIB, 1024 * MIB)
            .unwrap_or(25 * MIB),
        connect_bytes: table
            .number("connect_bytes", KIB, 16 * MIB)
            .unwrap_or(64 * KIB),
        buffered_bytes: table
            .number("buffered_bytes", MIB, usize::MAX / 2)
            .unwrap_or(256 * MIB),
        segment_chars: table
            .number("segment_chars", 64, 1_000_000)
            .unwrap_or(20_000),
        connections: table.number("connections", 1, 10_000_000).unwrap_or(10_000),
        handshake: table
            .duration("handshake")
            .unwrap_or(Duration::from_secs(15)),
        // Enough for the largest message at 2 Mbit/s.
        upload: table.duration("upload").unwrap_or(Duration::from_secs(120)),
        stall: table.duration("stall").unwrap_or(Duration::from_secs(120)),
        // A run lasts up to ten minutes.
        drain: table.duration("drain").unwrap_or(Duration::from_secs(610)),
    }
}

fn telemetry(mut table: Table<'_>) -> TelemetrySettings {
    let formats = [("auto", None), ("json", Some(true)), ("text", Some(false))];
    let levels = [
        ("error", LevelFilter::ERROR),
        ("warn", LevelFilter::WARN),
        ("info", LevelFilter::INFO),
        ("debug", LevelFilter::DEBUG),
    ];
    TelemetrySettings {
        json_logs: table.text("log_format", one_of(&formats)).flatten(),
        level: table
            .text("log_level", one_of(&levels))
            .unwrap_or(LevelFilter::INFO),
        otlp: table.text("otlp", values::secret_url),
    }
}
