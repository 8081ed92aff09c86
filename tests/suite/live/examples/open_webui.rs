//! Open WebUI itself, in Chromium, before the proxy and the real gateway.

use std::process::Command;

use super::serve;
use crate::live::clients::node;
use crate::live::gateway::{NEWER, PEERS, TOKEN, unique};
use crate::live::model::{MODEL, latest};
use crate::support::daemon::{Daemon, free_port, output, tethered, wait_for_port};
use crate::support::*;

const EXAMPLE: &str = include_str!("../../../../deploy/examples/open-webui.toml");

/// With the variables that the example lists, and those that keep it off the network.
fn start_open_webui(folder: &Folder, proxy: &Proxy, shared: &[(&str, &str)]) -> (Daemon, u16) {
    let listed = EXAMPLE
        .lines()
        .filter_map(|line| line.strip_prefix("#     ")?.split_once('='));
    let listed = listed.map(|(name, value)| {
        let value = value.trim_matches('\'').replace("$GATEWAY_TOKEN", TOKEN);
        (
            name,
            value.replace("127.0.0.1:18700", proxy.address("listen")),
        )
    });
    let (port, log) = (free_port(), folder.path("open-webui.log"));
    let mut command = tethered(format!("{PEERS}/open-webui/bin/open-webui"), "KILL");
    command
        .args(["serve", "--host", "127.0.0.1", "--port", &port.to_string()])
        .current_dir(folder.path(""))
        .env_clear()
        .env("PATH", std::env::var("PATH").unwrap())
        .env("HOME", folder.path(""))
        .envs(shared.iter().copied())
        .envs(listed)
        .envs([
            ("OFFLINE_MODE", "true"),
            ("ENABLE_OLLAMA_API", "false"),
            ("RAG_EMBEDDING_ENGINE", "openai"),
            ("ANONYMIZED_TELEMETRY", "false"),
        ]);
    let daemon = Daemon::start(&mut command, &log);
    wait_for_port(port, &log);
    (daemon, port)
}

#[tokio::test]
#[ignore = "it is slow; run `scripts/peers open-webui`, then `scripts/test open_webui -- --ignored`"]
async fn two_users_chat_each_with_their_own_block_and_conversations() {
    let folder = Folder::new(NEWER.port, "").await;
    let data = folder.path("");
    let shared = [
        ("DATA_DIR", data.to_str().unwrap()),
        (
            "FORWARD_USER_INFO_HEADER_JWT_SECRET",
            "a secret of thirty-two bytes or more",
        ),
    ];
    let proxy = serve(&folder, NEWER.port, EXAMPLE, &shared).await;
    let (_open_webui, port) = start_open_webui(&folder, &proxy, &shared);

    let chromium = output(Command::new("sh").args(["-c", "command -v chromium"]));
    let (url, marker) = (format!("http://127.0.0.1:{port}"), unique());
    let screenshot = concat!(env!("CARGO_TARGET_TMPDIR"), "/open-webui.png");
    let seen = node("open-webui", &[chromium.trim(), &url, &marker, screenshot]).await;

    for (name, tier, other) in [("pat", "staff", "sam"), ("sam", "newcomer", "pat")] {
        let (id, shown) = (seen[name]["id"].as_str().unwrap(), &seen[name]["shown"]);
        let (own_words, others_words) = (
            format!("{marker}-{name}-first"),
            format!("{marker}-{other}"),
        );
        assert_has(shown, &own_words);
        assert_lacks(shown, &others_words);
        assert_lacks(shown, "trust_tier");

        // Two messages, the title and the tags.
        eventually(async || MODEL.all_with(&own_words).len() >= 4).await;
        let requests = MODEL.all_with(&own_words);
        for task in ["title", "tags"] {
            let is_task = |request: &&Value| latest(request).contains(&format!("\"{task}\""));
            assert_eq!(requests.iter().filter(is_task).count(), 1, "{task}");
        }
        for request in &requests {
            assert_has(
                latest(request),
                &format!("user_id: {id}\n  trust_tier: {tier}\n"),
            );
            for private in [
                &others_words,
                seen[other]["id"].as_str().unwrap(),
                "@example.com",
            ] {
                assert_lacks(request, private);
            }
        }
        assert_eq!(requests.len(), 4);
    }
}
