//! Gateways that start with default settings, and that the tests change and restart.

use super::telegram::{Telegram, customer, direct, group, mention, stranger};
use super::*;

async fn check(folder: &Folder, arguments: &[&str]) -> (bool, String) {
    folder
        .run(&[&["check", "--gateway-token", TOKEN], arguments].concat())
        .await
}

#[tokio::test]
async fn the_plugin_guards_a_gateway_with_default_settings_and_through_a_restart() {
    let (telegram, port) = (Telegram::start(), free_port());
    let mut installed = json!({"plugins": {"load": {"paths": [WRITTEN.0]}}});
    merge(&mut installed, plugin_at(port));
    merge(&mut installed, telegram.settings());
    // The gateway's own first settings have this profile.
    installed["tools"] = json!({"profile": "coding"});
    let gateway = Gateway::start("own-plugin", 4, installed);
    let more = "plugin.on_unknown = 'reject'\nplugin.tools = ['exec']
        actions = [{ name = 'a', description = 'b', method = 'GET', url = 'http://127.0.0.1:1' }]";
    let (mut proxy, _database) = gateway.proxy(&settings(port, more)).await;
    let mut client = gateway.connect(proxy.port()).await;

    let turn = json!({"sessionKey": session(ESTABLISHED), "message": "hi", "idempotencyKey": "1"});
    assert_has(client.call("agent", turn).await, "does not allow its hooks");
    let (told, joined) = (unique(), unique());
    assert_has(
        telegram.ask(direct(&customer(), &told)).await,
        "set session.dmScope",
    );

    let (passed, report) = check(&proxy.folder, &["--fix"]).await;
    assert!(passed && !report.contains("tools."), "{report}");
    assert_eq!(telegram.ask(direct(&customer(), "hi")).await, "mock reply");

    let (customer, group, held) = (customer(), group(), unique());
    telegram.post(mention(&group, &customer, &format!("{held} HOLD")));
    MODEL.asked(&held).await;
    telegram.post(mention(&group, &stranger(), &format!("/steer {joined}")));
    // Telegram sends the refusal only after the answer that is being held.
    proxy.logs("answering someone else").await;
    assert!(MODEL.all_with(&told).is_empty() && MODEL.all_with(&joined).is_empty());

    let relayed = unique();
    let command = json!({"command": format!("sleep 1; echo {relayed}"), "background": true});
    telegram.post(direct(
        &super::telegram::customer(),
        &format!("CALL exec {command}"),
    ));
    let relay = asked_with(&relayed, "async command").await;
    assert_only_block(&relay, &block("telegram"));

    // The gateway has closed the first socket by now, which answered no ping.
    let mut client = gateway.connect(proxy.port()).await;
    let (interrupted, task) = (unique(), unique());
    let turn = json!({"sessionKey": session(ESTABLISHED), "message": format!("{interrupted} HOLD"), "idempotencyKey": "2"});
    client.call("chat.send", turn).await;
    MODEL.asked(&interrupted).await;
    let spawned = call_tool(
        &mut client,
        ESTABLISHED,
        "sessions_spawn",
        json!({"task": task}),
    )
    .await;
    asked_with(&task, "A background task completed").await;
    assert_has(&spawned["tools"], "context_act");
    let child = regex::Regex::new("agent:main:subagent:[0-9a-f-]+").unwrap();
    let child = child.find(&latest(&spawned)).unwrap().as_str().to_owned();

    let gateway = gateway.restart();
    let resumed = asked_with(&interrupted, "restart").await;
    assert_only_block(&resumed, &block("webapp"));
    let (mut unproxied, marker) = (gateway.connect(gateway.port).await, unique());
    say(&mut unproxied, "agent", &child, &marker).await;
    assert_only_block(&MODEL.asked(&marker).await, &block("webapp"));

    // This drops the hook that keeps the operator's memory out of users' prompts.
    let file = gateway.state.join("openclaw.json");
    let mut written = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    merge(
        &mut written,
        json!({"hooks": {"internal": {"enabled": false}}}),
    );
    std::fs::write(gateway.state.join("workspace/MEMORY.md"), "the operator's").unwrap();
    std::fs::write(file, written.to_string()).unwrap();
    let gateway = gateway.restart();
    let mut client = gateway.connect(proxy.port()).await;
    let refused = say(&mut client, "agent", &session(ESTABLISHED), "hi").await;
    assert_has(refused, "put the shared memory into this run");
}
