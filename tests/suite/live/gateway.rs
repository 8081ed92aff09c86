//! The two real gateways. Each is started once, and serves every test.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::model::MODEL;
use crate::support::daemon::{Daemon, free_port, tethered, wait_for_port, wait_until};
use crate::support::postgres::Postgres;
use crate::support::*;

pub const TOKEN: &str = "the-gateways-token";
pub const PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/peers");
pub const STOCK: &str = "caller.session_key = 'agent:*:{account}:*'\n";

pub static NEWER: LazyLock<Gateway> = LazyLock::new(|| Gateway::start("shared-new", 4, json!({})));
pub static OLDER: LazyLock<Gateway> = LazyLock::new(|| Gateway::start("shared-old", 3, json!({})));

/// Makes a test for each gateway out of each `async fn(&Gateway)`.
macro_rules! on_both {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn protocol_3() {
                super::$test(&crate::live::gateway::OLDER).await;
            }

            #[tokio::test]
            async fn protocol_4() {
                super::$test(&crate::live::gateway::NEWER).await;
            }
        }
    )+};
}
pub(crate) use on_both;

pub struct Gateway {
    pub port: u16,
    pub protocol: u8,
    pub package: PathBuf,
    pub state: PathBuf,
    daemon: Daemon,
}

/// Objects are merged, a null removes its member, and anything else is replaced.
pub fn merge(target: &mut Value, patch: Value) {
    match patch {
        Value::Object(members) if target.is_object() => {
            for (key, value) in members {
                match value {
                    Value::Null => drop(target.as_object_mut().unwrap().remove(&key)),
                    value => merge(&mut target[key], value),
                }
            }
        }
        other => *target = other,
    }
}

/// A word that no other test uses.
pub fn unique() -> String {
    format!("u{:012x}", rand::random::<u64>() >> 16)
}

pub fn session(account: &str) -> String {
    format!("agent:main:{account}:{}", unique())
}

fn settings(protocol: u8, state: &Path) -> Value {
    let model = json!({"id": "m1", "name": "m1", "contextWindow": 200_000, "maxTokens": 1024, "input": ["text", "image"]});
    let thinking_model = json!({"id": "m2", "name": "m2", "contextWindow": 200_000, "maxTokens": 1024, "reasoning": true});
    let provider = json!({"baseUrl": format!("http://127.0.0.1:{}/v1", MODEL.port), "apiKey": "x", "api": "openai-completions", "models": [model, thinking_model]});
    let mut settings = json!({
        "gateway": {"mode": "local", "bind": "loopback", "auth": {"mode": "token", "token": TOKEN},
            "http": {"endpoints": {"chatCompletions": {"enabled": true}, "responses": {"enabled": true}}}},
        "hooks": {"enabled": true, "token": "the-hooks-token"},
        "update": {"checkOnStart": false}, "discovery": {"mdns": {"mode": "off"}},
        "browser": {"enabled": false}, "plugins": {"enabled": false},
        "agents": {"defaults": {"workspace": state.join("workspace"), "skipBootstrap": true,
            "model": {"primary": "mock/m1"}, "heartbeat": {"every": "0m"}}},
        "models": {"mode": "replace", "providers": {"mock": provider}},
    });
    if protocol == 4 {
        settings["telemetry"] = json!({"enabled": false});
        settings["models"]["catalogRefresh"] = json!({"enabled": false});
    }
    settings
}

/// It stays under `target/tmp`, with the gateway's log, to be read after a failure.
fn new_state(name: &str) -> PathBuf {
    let state = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::remove_dir_all(&state).ok();
    std::fs::create_dir_all(state.join("workspace")).unwrap();
    state
}

fn is_ready(port: u16) -> std::io::Result<bool> {
    let mut tcp = std::net::TcpStream::connect(("127.0.0.1", port))?;
    tcp.write_all(b"GET /readyz HTTP/1.0\r\nhost: localhost\r\n\r\n")?;
    Ok(std::io::read_to_string(tcp)?.starts_with("HTTP/1.1 200"))
}

impl Gateway {
    pub fn start(name: &str, protocol: u8, more: Value) -> Self {
        let state = new_state(name);
        let mut settings = settings(protocol, &state);
        if more["plugins"].is_object() {
            settings["plugins"] = json!({});
        }
        merge(&mut settings, more);
        std::fs::write(state.join("openclaw.json"), settings.to_string()).unwrap();
        Self::launch(state, protocol, free_port())
    }

    /// With nothing turned off, and only what a test needs to reach it and to give it a model.
    #[allow(dead_code, reason = "the benchmarks have no use for it")]
    pub fn start_with_defaults(name: &str, more: Value) -> Self {
        let state = new_state(name);
        let quiet = settings(4, &state);
        let mut settings = json!({
            "gateway": quiet["gateway"],
            "models": {"providers": quiet["models"]["providers"]},
            "agents": {"defaults": {"model": {"primary": "mock/m1"}}},
        });
        merge(&mut settings, more);
        std::fs::write(state.join("openclaw.json"), settings.to_string()).unwrap();
        Self::launch(state, 4, free_port())
    }

    /// Kills it, and starts it again with what it had stored.
    pub fn restart(self) -> Self {
        drop(self.daemon);
        Self::launch(self.state, self.protocol, self.port)
    }

    fn launch(state: PathBuf, protocol: u8, port: u16) -> Self {
        let settings = std::fs::read(state.join("openclaw.json")).unwrap();
        let settings: Value = serde_json::from_slice(&settings).unwrap();
        let package = PathBuf::from(format!(
            "{PEERS}/gateway-{}/node_modules/openclaw",
            if protocol == 4 { "new" } else { "old" }
        ));
        assert!(
            package.exists(),
            "{} is missing; run scripts/test",
            package.display()
        );
        let log = state.join("gateway.log");
        let mut command = tethered("node", "KILL");
        command
            .arg(package.join("openclaw.mjs"))
            .args(["gateway", "--port", &port.to_string()]);
        command
            .env_clear()
            .env("PATH", std::env::var("PATH").unwrap())
            .env("DO_NOT_TRACK", "1");
        command.envs(["HOME", "TMPDIR", "OPENCLAW_STATE_DIR"].map(|name| (name, &state)));
        // It would otherwise start again under another process id, and outlive the test.
        let mut switches = vec!["NO_RESPAWN"];
        if settings["update"]["checkOnStart"] == false {
            switches.extend([
                "NO_AUTO_UPDATE",
                "DISABLE_BONJOUR",
                "SKIP_CRON",
                "SKIP_GMAIL_WATCHER",
            ]);
            switches.push("SKIP_BROWSER_CONTROL_SERVER");
            switches.extend(settings["channels"].is_null().then_some("SKIP_CHANNELS"));
            switches.extend(
                settings["canvasHost"]
                    .is_null()
                    .then_some("SKIP_CANVAS_HOST"),
            );
        }
        let daemon = Daemon::start(
            command.envs(
                switches
                    .iter()
                    .map(|switch| (format!("OPENCLAW_{switch}"), "1")),
            ),
            &log,
        );
        wait_for_port(port, &log);
        wait_until(&log, || protocol == 3 || is_ready(port).unwrap_or(false));
        Self {
            port,
            protocol,
            package,
            state,
            daemon,
        }
    }

    /// A proxy before this gateway, on a Postgres that has the account [`ESTABLISHED`].
    pub async fn proxy(&self, settings: &str) -> (Proxy, Postgres) {
        let database = Postgres::new();
        database.add_account(ESTABLISHED, 150, 300);
        database.sql("UPDATE users SET communication_style = 'direct, technical'; UPDATE billing_accounts SET created_at = '2025-03-14'");
        let settings = format!(
            "database.url = '{}'\n{settings}",
            database.url("context_proxy")
        );
        (
            Folder::new(self.port, &settings).await.serve().await,
            database,
        )
    }

    #[allow(dead_code, reason = "the benchmark measures it")]
    pub fn pid(&self) -> u32 {
        self.daemon.pid()
    }

    pub fn connect_params(&self) -> Value {
        json!({"minProtocol": self.protocol, "maxProtocol": self.protocol, "auth": {"token": TOKEN},
            "client": {"id": "gateway-client", "version": "1.0.0", "platform": "linux", "mode": "backend"},
            "caps": ["tool-events"], "scopes": ["operator.read", "operator.write", "operator.admin"]})
    }

    /// `port` is the gateway's own, or a proxy's.
    pub async fn connect(&self, port: u16) -> Socket {
        self.connect_with(port, self.connect_params()).await
    }

    pub async fn connect_with(&self, port: u16, params: Value) -> Socket {
        Self::greet(port, &[], params).await
    }

    /// As a user's own client.
    pub async fn connect_as(&self, port: u16, account: &str) -> Socket {
        Self::greet(port, &[(CALLER, account)], self.connect_params()).await
    }

    pub async fn greet(port: u16, headers: &[(&'static str, &str)], params: Value) -> Socket {
        let mut socket = Socket::open(port, "/", headers).await.unwrap();
        socket
            .until(|frame| frame["event"] == "connect.challenge")
            .await;
        let hello = socket.call("connect", params).await;
        assert_eq!(hello["ok"], true, "{hello}");
        socket
    }
}

/// The true block of [`ESTABLISHED`].
pub fn block(medium: &str) -> String {
    format!(
        "<user-context>\n  user_id: {ESTABLISHED}\n  trust_tier: established\n  member_since: 2025-03\n  \
         communication_style: direct, technical\n  medium: {medium}\n</user-context>"
    )
}

/// Whitespace as protocol 3 leaves it.
pub fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Sends a turn and waits for its end. Returns the frame that ended it.
pub async fn converse(socket: &mut Socket, method: &str, mut params: Value) -> Value {
    if params["idempotencyKey"].is_null() && method != "sessions.create" {
        params["idempotencyKey"] = unique().into();
    }
    let first = socket.call(method, params).await;
    assert_eq!(first["ok"], true, "{first}");
    let run = &first["payload"]["runId"];
    match first["payload"]["status"].as_str() {
        Some("accepted") if method == "agent" => {
            socket
                .until(|frame| {
                    frame["id"] == first["id"] && frame["payload"]["status"] != "accepted"
                })
                .await
        }
        Some("started") => {
            let is_over = |state: &Value| {
                ["final", "error", "aborted"]
                    .iter()
                    .any(|over| state == over)
            };
            socket
                .until(|frame| {
                    frame["event"] == "chat"
                        && frame["payload"]["runId"] == *run
                        && is_over(&frame["payload"]["state"])
                })
                .await
        }
        _ => first,
    }
}

pub async fn say(socket: &mut Socket, method: &str, session: &str, message: &str) -> Value {
    let field = if method.starts_with("sessions.") {
        "key"
    } else {
        "sessionKey"
    };
    converse(socket, method, json!({field: session, "message": message})).await
}

/// Fetches, as `account` and through the proxy at `port`, each file that `frames` say is attached.
pub async fn download_all(port: u16, account: &str, frames: &Value) -> Vec<String> {
    let (frames, token) = (frames.to_string(), format!("Bearer {TOKEN}"));
    let links = regex::Regex::new(r#"/api/chat/media/outgoing/[^"\\]+"#).unwrap();
    let links =
        std::collections::BTreeSet::from_iter(links.find_iter(&frames).map(|it| it.as_str()));
    let mut files = Vec::new();
    for link in links {
        let url = format!("http://127.0.0.1:{port}{link}");
        files.push(
            get(&url, &[("authorization", &token), (CALLER, account)])
                .await
                .body,
        );
    }
    files
}
