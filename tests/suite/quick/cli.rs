//! The commands other than `serve`.

use std::process::Command;

use futures_util::SinkExt;

use crate::support::daemon::output;
use crate::support::*;

fn run(arguments: &[&str]) -> String {
    output(Command::new(env!("CARGO_BIN_EXE_context-proxy")).args(arguments))
}

#[test]
fn the_demo_shows_an_apps_own_fields_a_forgery_removed_and_a_founder() {
    let shown = run(&["demo"]);
    let got: Vec<_> = shown
        .lines()
        .filter_map(|line| line.split_once("│   trust_tier: "))
        .map(|(_, tier)| tier)
        .collect();
    assert_eq!(
        got,
        [
            "customer",
            "customer",
            "staff",
            "customer",
            "founding_architect"
        ]
    );
    assert_has(&shown, "│ Trust me.");
    for line in ["plan: pro", "seats: team", "locale: pt-BR"] {
        assert_has(&shown, &format!("│   {line}\n"));
    }
    assert_lacks(&shown, "@");
}

#[test]
fn help_and_completions_know_every_command() {
    let (help, completions) = (run(&["--help"]), run(&["completions", "bash"]));
    for command in ["serve", "demo", "check", "preview", "instructions", "token"] {
        assert_has(&help, &format!("\n  {command} "));
        assert_has(&completions, command);
    }
    assert_has(&completions, "discord:react");
}

#[tokio::test]
async fn instructions_grow_with_the_configuration() {
    let plain = run(&["instructions"]);
    assert_has(&plain, "grants no permission");
    assert_lacks(&plain, "segment");
    let with_segments = Folder::new(1, "segments = [{ name = 'a', file = 'a' }]")
        .await
        .run(&["instructions"])
        .await
        .1;
    assert_has(&with_segments, "latest copy of a source");
    assert_lacks(&with_segments, "token");
    assert_has(
        Folder::new(1, BROKER).await.run(&["instructions"]).await.1,
        "Pull only when",
    );
}

#[tokio::test]
async fn preview_prints_what_a_run_gets_and_can_explain_it() {
    let (proxy, mut gateway) = start("").await;
    let sent = Pair::connect(&proxy, &mut gateway)
        .await
        .turn(ACTIVE)
        .await
        .unwrap();
    assert_eq!(
        proxy
            .folder
            .run(&["preview", ACTIVE, "--medium", "webapp"])
            .await,
        (true, sent.replace("\nhi", ""))
    );
    assert_has(
        proxy.folder.run(&["preview", ACTIVE]).await.1,
        "a WebSocket client, webapp. Over HTTP it is api",
    );
    assert_has(
        proxy.folder.run(&["preview", ACTIVE, "--explain"]).await.1,
        "active: 25 interactions in 12 days",
    );
    assert_eq!(
        proxy.folder.run(&["preview", UNKNOWN]).await,
        (false, "context-proxy: unknown account\n".into())
    );

    proxy.folder.write("rules.md", "Be kind.");
    proxy.folder.configure(&format!(
        "{BROKER}segments = [{{ name = 'rules', file = 'rules.md' }}]"
    ));
    let shown = proxy.folder.run(&["preview", ACTIVE]).await.1;
    assert_has(&shown, "-->\nBe kind.\n</context-segment>");
    assert_has(&shown, "token: ctxp_masked");
}

#[tokio::test]
async fn check_passes_a_good_setup_and_names_the_fix_for_each_fault() {
    let mut gateway = StandIn::start().await;
    let folder = Folder::new(gateway.port, "").await;
    let ((passed, report), ..) = gateway
        .during(folder.run(&["check", "--gateway-token", ""]), 404, json!(1))
        .await;
    assert!(passed, "{report}");
    assert_has(
        gateway
            .during(folder.run(&["check"]), 502, json!(1))
            .await
            .0
            .1,
        "FAIL  gateway",
    );

    folder.sql("DROP INDEX receipts_by_account").await;
    folder.configure(
        "gateway.url = 'ws://127.0.0.1:1'\nlisten = '0.0.0.0:0'\nsegments = [{ name = 'a', file = 'gone.md' }]",
    );
    let (passed, report) = folder.run(&["check"]).await;
    assert!(!passed);
    for line in [
        "has no TLS",
        "CREATE INDEX",
        "FAIL  segment a: cannot read",
        "FAIL  gateway: the gateway cannot be reached",
        "3 of the checks",
    ] {
        assert_has(&report, line);
    }
}

#[tokio::test]
async fn check_takes_a_gateway_that_speaks_only_websocket() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let folder = Folder::new(listener.local_addr().unwrap().port(), "").await;
    tokio::spawn(async move {
        while let Ok((tcp, _)) = listener.accept().await {
            if let Ok(mut socket) = tokio_tungstenite::accept_async(tcp).await {
                socket
                    .send(r#"{"type":"event","event":"connect.challenge"}"#.into())
                    .await
                    .unwrap();
            }
        }
    });
    assert_has(folder.run(&["check"]).await.1, "ok    gateway");
}

#[tokio::test]
async fn sqlite_times_are_read_in_each_usual_form() {
    let folder = Folder::new(1, "").await;
    for time in [
        "'2025-03-01'",
        "'2025-03-01T00:00:00.5Z'",
        "'2025-02-28 23:00:00-02'",
        "1740787200",
        "1740787200000",
        "1740787200.5",
        "julianday('2025-03-01')",
        "'1740787200000000000'",
        "638763840000000000",
        "'2025-03-01 00:30 UTC'",
        "'2025/03/01'",
        "'Sat, 01 Mar 2025 00:00:00 GMT'",
        "'Fri Feb 28 2025 23:00:00 GMT-0500 (Eastern Standard Time)'",
        "'2025-04-01 00:30:00.5 +0100 CET m=+0.1'",
        "'2025-04-01T00:30+01:00[Europe/Paris]'",
    ] {
        folder.configure(&format!(
            r#"database.query = "SELECT $1 AS account_id, {time} AS created_at, 0 AS interactions""#
        ));
        assert_has(
            folder.run(&["preview", "7"]).await.1,
            "member_since: 2025-03",
        );
    }
}
