//! Clients that were not written here, unchanged, through the proxy.

use std::process::Command;

use super::gateway::*;
use super::model::{MODEL, latest};
use crate::support::daemon::output;
use crate::support::*;

on_both!(the_reference_client_works, the_openai_sdk_streams);

pub async fn node(script: &str, arguments: &[&str]) -> Value {
    let mut command = Command::new("timeout");
    command
        .args(["300", "node"])
        .arg(format!("{PEERS}/clients/{script}.mjs"))
        .args(arguments);
    serde_json::from_str(
        &tokio::task::spawn_blocking(move || output(&mut command))
            .await
            .unwrap(),
    )
    .unwrap()
}

async fn the_reference_client_works(gateway: &Gateway) {
    let ((proxy, _database), marker) = (gateway.proxy(STOCK).await, unique());
    let seen = node(
        "gateway-client",
        &[
            &format!("ws://{}", proxy.address("listen")),
            TOKEN,
            &session(ESTABLISHED),
            &marker,
        ],
    )
    .await;
    assert_has(&seen["reply"], "mock reply");
    assert_has(&seen["messages"][0]["content"], &format!("\"{marker}\""));
    assert_has(
        latest(&MODEL.asked(&marker).await),
        "trust_tier: established",
    );
}

async fn the_openai_sdk_streams(gateway: &Gateway) {
    let ((proxy, _database), marker) = (gateway.proxy(STOCK).await, unique());
    let seen = node(
        "openai",
        &[&proxy.url("listen", "/v1"), TOKEN, ESTABLISHED, &marker],
    )
    .await;
    assert_eq!(
        seen,
        json!({"chat": "mock reply", "responses": "mock reply", "refusal": "400 context-proxy: unknown account"})
    );
    for endpoint in ["chat", "responses"] {
        assert_has(
            latest(&MODEL.asked(&format!("{marker}-{endpoint}")).await),
            &block("api"),
        );
    }
}

#[tokio::test]
async fn the_control_ui_sends_reloads_and_shows_no_block() {
    let ((proxy, _database), marker) = (NEWER.proxy(STOCK).await, unique());
    let session = session(ESTABLISHED);
    NEWER
        .connect(proxy.port())
        .await
        .call("sessions.create", json!({"key": session}))
        .await;
    let url = proxy.url(
        "listen",
        &format!(
            "/chat/{}#token={TOKEN}",
            session["agent:".len()..].replace(':', "/")
        ),
    );
    let chromium = output(Command::new("sh").args(["-c", "command -v chromium"]));
    let screenshot = concat!(env!("CARGO_TARGET_TMPDIR"), "/control-ui.png");
    let seen = node(
        "control-ui",
        &[
            chromium.trim(),
            &url,
            &format!("Hello from {marker}"),
            screenshot,
        ],
    )
    .await;
    assert_has(latest(&MODEL.asked(&marker).await), &block("webapp"));
    assert_has(&seen["page"], &marker);
    assert_lacks(&seen, "trust_tier");
}
