//! The plugin, in the real 2026.9.6 gateway with its real Telegram channel.
//!
//! One gateway serves all of these tests. It knows one address for the proxy, so they take turns.

mod access;
mod acting;
mod allowance;
mod billing;
mod channels;
mod files;
mod leaving;
mod linking;
mod proxied;
mod scripts;
mod settings;
pub mod telegram;
mod waiting;
mod wakes;
mod workspace;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use telegram::TELEGRAM;
use tokio::sync::{Mutex, MutexGuard};

use super::gateway::*;
use super::model::{MODEL, latest};
use crate::support::daemon::{free_port, output};
use crate::support::postgres::Postgres;
use crate::support::*;

const SECRET: &str = "the-secret-that-the-plugin-and-the-proxy-share";
const STATE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/shared-plugin");

static PORT: LazyLock<u16> = LazyLock::new(free_port);

/// The plugin as `context-proxy plugin` writes it, and the settings that it prints.
static WRITTEN: LazyLock<(PathBuf, Value)> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("plugin");
    let mut command = Command::new(env!("CARGO_BIN_EXE_context-proxy"));
    let printed = output(command.arg("plugin").arg(&folder));
    (folder, serde_json::from_str(&printed).unwrap())
});

pub static GATEWAY: LazyLock<Gateway> = LazyLock::new(|| {
    let mut settings = WRITTEN.1.clone();
    merge(&mut settings, plugin_at(*PORT));
    merge(&mut settings, TELEGRAM.settings());
    merge(&mut settings, billing::provider());
    // These two have the gateway name senders in more places.
    settings["channels"]["telegram"]["reactionNotifications"] = "all".into();
    merge(
        &mut settings,
        json!({"gateway": {"publicOrigin": "https://gateway.example"}}),
    );
    Gateway::start("shared-plugin", 4, settings)
});

/// What a test's gateway needs besides what `plugin` prints.
fn plugin_at(port: u16) -> Value {
    let config = json!({"url": format!("http://127.0.0.1:{port}"), "secret": SECRET});
    json!({
        "plugins": {"allow": ["context-proxy", "telegram", "memory-core"], "entries": {"context-proxy": {"config": config}}},
        "memory": {"search": {"provider": "none"}},
    })
}

/// A proxy at the address that the plugin calls.
pub struct Running {
    pub proxy: Proxy,
    pub database: Postgres,
    _turn: MutexGuard<'static, ()>,
}

/// Senders whose id starts with 7 have the account [`ESTABLISHED`], and those with 6 have [`NEW`].
fn settings(port: u16, more: &str) -> String {
    let query = format!(
        "SELECT CASE WHEN $1 LIKE '6%' THEN '{NEW}' ELSE '{ESTABLISHED}' END \
         WHERE $1 NOT LIKE '8%' AND $2 = 'telegram'"
    );
    format!(
        "{STOCK}caller.resolve = {{ query = \"{query}\", sources = ['telegram'] }}\n\
         plugin.listen = '127.0.0.1:{port}'\nplugin.secret = '{SECRET}'\n\
         conversations.operators = ['{FOUNDER}']\n{more}"
    )
}

pub async fn begin(more_settings: &str) -> Running {
    begin_at(*PORT, more_settings).await
}

async fn begin_at(port: u16, more_settings: &str) -> Running {
    static TURN: Mutex<()> = Mutex::const_new(());
    let turn = TURN.lock().await;
    let (proxy, database) = GATEWAY.proxy(&settings(port, more_settings)).await;
    for account in [NEW, ACTIVE, FOUNDER] {
        database.add_account(account, 0, 0);
    }
    Running {
        proxy,
        database,
        _turn: turn,
    }
}

fn anonymous_block(medium: &str) -> String {
    format!(
        "<user-context>\n  user_id: anonymous\n  trust_tier: new_user\n  medium: {medium}\n</user-context>"
    )
}

fn system_prompt(request: &Value) -> &str {
    request["messages"][0]["content"].as_str().unwrap()
}

/// All that the model read besides its system prompt.
fn conversation(request: &Value) -> String {
    json!(request["messages"].as_array().unwrap()[1..]).to_string()
}

#[track_caller]
fn assert_only_block(request: &Value, block: &str) {
    let system = system_prompt(request);
    assert_has(system, block);
    assert_has(system, "## Who you are talking to");
    assert_eq!(system.matches("</user-context>").count(), 1, "{system}");
    for piece in [
        "user-context",
        "context-segment",
        "ctxt_",
        "ctxp_",
        "FORGED",
    ] {
        assert_lacks(conversation(request), piece);
    }
}

/// Waits for a request that holds `marker` anywhere, and whose latest turn holds `words`.
async fn asked_with(marker: &str, words: &str) -> Value {
    let find = || {
        let mut requests = MODEL.all_with(marker).into_iter();
        requests.find(|request| latest(request).contains(words))
    };
    eventually(async || find().is_some()).await;
    find().unwrap()
}

/// A turn over HTTP, with more `headers` than the caller's.
async fn over_http(
    running: &Running,
    account: &str,
    headers: &[(&str, &str)],
    text: &str,
) -> Answer {
    let token = format!("Bearer {TOKEN}");
    let headers = [&[("authorization", &*token), (CALLER, account)], headers].concat();
    let turn = json!({"model": "openclaw", "messages": [{"role": "user", "content": text}]});
    post(
        &running.proxy.url("listen", "/v1/chat/completions"),
        &headers,
        turn,
    )
    .await
}

/// Has the model call a tool in a new session, and returns the request that brings it the result.
async fn call_tool(client: &mut Socket, account: &str, tool: &str, arguments: Value) -> Value {
    let marker = unique();
    let message = format!("{marker} CALL {tool} {arguments}");
    say(client, "agent", &session(account), &message).await;
    MODEL.all_with(&marker).pop().unwrap()
}

/// Sends what `message` makes of a marker, and returns the model's last request about it.
async fn on_telegram(message: impl FnOnce(&str) -> Value) -> Value {
    let marker = unique();
    TELEGRAM.ask(message(&marker)).await;
    MODEL.all_with(&marker).pop().unwrap()
}

fn write_to_workspace(name: &str, text: &str, modified: &str) {
    let path = Path::new(STATE).join("workspace").join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, text).unwrap();
    let time = humantime::parse_rfc3339(modified).unwrap();
    std::fs::File::open(path)
        .unwrap()
        .set_modified(time)
        .unwrap();
}
