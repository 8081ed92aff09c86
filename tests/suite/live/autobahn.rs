//! The Autobahn WebSocket suite, through the proxy to an echo server. A listed path uses the same
//! frame layer as the inspecting one.

use std::process::Command;

use futures_util::{SinkExt, StreamExt};

use super::gateway::PEERS;
use crate::support::daemon::output;
use crate::support::*;

#[tokio::test]
async fn no_case_fails() {
    let (proxy, mut echo) = start("gateway.opaque_paths = ['/echo']").await;
    tokio::spawn(async move {
        loop {
            let mut socket = echo.socket().await.1.stream;
            tokio::spawn(async move {
                while let Some(Ok(message)) = socket.next().await {
                    if message.is_text() || message.is_binary() {
                        socket.send(message).await.ok();
                    }
                }
            });
        }
    });
    // Sections 12 and 13 are compression, which is never negotiated.
    let server = json!({"agent": "proxy", "url": format!("ws://{}/echo", proxy.address("listen"))});
    proxy.folder.write(
        "spec.json",
        json!({"outdir": "reports", "servers": [server], "cases": ["*"], "exclude-cases": ["12.*", "13.*"]})
            .to_string(),
    );
    let mut wstest = Command::new(format!("{PEERS}/autobahn/bin/wstest"));
    wstest
        .args(["-m", "fuzzingclient", "-s", "spec.json"])
        .current_dir(proxy.folder.path(""));
    tokio::task::spawn_blocking(move || output(&mut wstest))
        .await
        .unwrap();

    // wstest exits with 0 whatever happened.
    let index: Value =
        serde_json::from_slice(&std::fs::read(proxy.folder.path("reports/index.json")).unwrap())
            .unwrap();
    let cases = index["proxy"].as_object().unwrap();
    let count = |verdict: &str| {
        cases
            .values()
            .filter(|case| case["behavior"] == verdict)
            .count()
    };
    println!(
        "{} cases: {} OK, {} non-strict, {} informational",
        cases.len(),
        count("OK"),
        count("NON-STRICT"),
        count("INFORMATIONAL")
    );
    let passes = |verdict: &Value| {
        ["OK", "NON-STRICT", "INFORMATIONAL"]
            .iter()
            .any(|passing| verdict == passing)
    };
    let failed: Vec<_> = cases
        .iter()
        .filter(|(_, case)| !passes(&case["behavior"]) || !passes(&case["behaviorClose"]))
        .collect();
    assert!(cases.len() > 290 && failed.is_empty(), "{failed:#?}");
}
