//! Clients that were not written here, unchanged, through the proxy.

use std::process::Command;

use super::gateway::*;
use super::model::{MODEL, latest};
use crate::support::daemon::{free_port, output};
use crate::support::issuer::{BROWSERS, claims, sign};
use crate::support::*;

on_both!(
    the_reference_client_works,
    the_openai_sdk_streams,
    a_listed_page_needs_only_a_jwt
);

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

pub fn chromium() -> String {
    let found = output(Command::new("sh").args(["-c", "command -v chromium"]));
    found.trim().to_owned()
}

async fn a_listed_page_needs_only_a_jwt(gateway: &Gateway) {
    let (port, marker) = (free_port().to_string(), unique());
    let listed = format!("origins = ['http://127.0.0.1:{port}', ");
    // The page is a remote client, whose forwarding header the gateway would refuse.
    let settings = BROWSERS.replace("origins = [", &listed) + "gateway.local_peers = []";
    let (proxy, _database) = gateway.proxy(&settings).await;
    let mut old = claims(ESTABLISHED);
    old["exp"] = 1.into();
    let (url, token) = (proxy.url("listen", "/v1"), sign(&claims(ESTABLISHED)));
    let seen = node(
        "openai-page",
        &[&chromium(), &port, &url, &token, &sign(&old), &marker],
    )
    .await;

    let (listed, other) = (&seen["127.0.0.1"], &seen["localhost"]);
    assert_eq!([&listed["chat"], &listed["responses"]], ["mock reply"; 2]);
    assert_has(
        &listed["instructions"],
        "400 context-proxy: a client with only a JWT",
    );
    assert_has(&listed["expired"], "401 context-proxy: ");
    assert_has(latest(&MODEL.asked(&marker).await), &block("api"));
    for failure in other.as_object().unwrap().values() {
        assert_eq!(failure, "Connection error.");
    }
}

/// Sends `marker` and reloads. With an `account`, a front server names it on every request.
pub async fn control_ui(proxy: &Proxy, path: &str, marker: &str, account: Option<&str>) -> Value {
    let url = proxy.url("listen", &format!("{path}#token={TOKEN}"));
    let chromium = chromium();
    let screenshot = format!("{}/control-ui-{marker}.png", env!("CARGO_TARGET_TMPDIR"));
    let message = format!("Hello from {marker}");
    let mut arguments = vec![&*chromium, &url, &message, &screenshot];
    arguments.extend(account);
    node("control-ui", &arguments).await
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
    let path = format!("/chat/{}", session["agent:".len()..].replace(':', "/"));
    let seen = control_ui(&proxy, &path, &marker, None).await;
    assert_has(latest(&MODEL.asked(&marker).await), &block("webapp"));
    assert_has(&seen["page"], &marker);
    assert_lacks(&seen, "trust_tier");
}
