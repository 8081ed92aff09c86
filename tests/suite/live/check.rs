//! `check` and `check --fix`, on gateways of their own.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::conversations::as_user;
use super::gateway::*;
use super::model::{MODEL, latest};
use crate::support::daemon::{free_port, output};
use crate::support::*;

async fn check(folder: &Folder, arguments: &[&str]) -> (bool, String) {
    folder
        .run(&[&["check", "--gateway-token", TOKEN], arguments].concat())
        .await
}

async fn passes(folder: &Folder, arguments: &[&str]) -> String {
    let (passed, report) = check(folder, arguments).await;
    assert!(passed, "{report}");
    report
}

async fn fails(folder: &Folder, arguments: &[&str]) -> String {
    let (passed, report) = check(folder, arguments).await;
    assert!(!passed, "{report}");
    report
}

fn read(gateway: &Gateway, name: &str) -> String {
    std::fs::read_to_string(gateway.state.join(name)).unwrap()
}

fn write(gateway: &Gateway, name: &str, text: impl ToString) {
    std::fs::write(gateway.state.join(name), text.to_string()).unwrap();
}

fn written(gateway: &Gateway, name: &str) -> Value {
    serde_json::from_str(&read(gateway, name)).unwrap()
}

/// Has the model call a tool in a new conversation with `agent`, and returns the result.
async fn call_tool(client: &mut Socket, agent: &str, tool: &str, arguments: Value) -> String {
    let marker = unique();
    let key = format!("agent:{agent}:{}", unique());
    let message = format!("{marker} CALL {tool} {arguments}");
    say(client, "agent", &key, &message).await;
    let is_a_result = |message: &&Value| message["role"] == "tool";
    let requests = MODEL.all_with(&marker);
    let mut messages = requests
        .iter()
        .flat_map(|it| it["messages"].as_array().unwrap());
    messages.find(is_a_result).unwrap()["content"].to_string()
}

async fn has_a_shell(client: &mut Socket, agent: &str) -> bool {
    let command = json!({"command": "echo $((6 * 7))x"});
    let result = call_tool(client, agent, "exec", command).await;
    result.contains("42x")
}

#[tokio::test]
async fn check_fixes_a_stock_gateway_of_either_release() {
    for protocol in [3, 4] {
        let broker = format!("127.0.0.1:{}", free_port());
        let mut more = json!({"agents": {"defaults": {"skipBootstrap": false}}});
        if protocol == 4 {
            let server = |path| json!({"url": format!("http://{broker}/{path}"), "transport": "streamable-http"});
            more["mcp"]["servers"] = json!({"context": server("mcp"), "other": server("mcp?")});
            more["tools"]["toolSearch"] = false.into();
        }
        let gateway = Gateway::start(&format!("fixed-{protocol}"), protocol, more);
        let settings = format!("{STOCK}{}", BROKER.replace("127.0.0.1:0", &broker));
        let (proxy, database) = gateway.proxy(&settings).await;
        database.add_account(NEW, 0, 0);
        let before = written(&gateway, "openclaw.json");
        assert_has(fails(&proxy.folder, &[]).await, "will set tools.allow");
        assert_eq!(written(&gateway, "openclaw.json"), before);

        let report = passes(&proxy.folder, &["--fix"]).await;
        assert_has(&report, "set session.dmScope");
        let after = written(&gateway, "openclaw.json");
        assert_eq!(after["gateway"], before["gateway"]);
        // The older one takes new settings only by restarting.
        let gateway = if protocol == 3 {
            gateway.restart()
        } else {
            assert_has(&report, "will not get ls, read, write");
            assert_has(&report, "secrets");
            assert_has(&report, "other__*");
            gateway
        };

        assert_runs_keep_to_themselves(&gateway, &proxy, &after["tools"]["allow"]).await;
        if protocol == 4 {
            assert_the_broker_and_a_clients_tools_work(&gateway, &proxy).await;
        }

        assert_has(read(&gateway, "workspace/USER.md"), "# USER.md");
        assert_lacks(passes(&proxy.folder, &[]).await, "newer than");
        for name in ["workspace/USER.md", "workspace/MEMORY.md"] {
            write(&gateway, name, "Alice is in debt.");
            assert_has(fails(&proxy.folder, &["--fix"]).await, name);
            write(&gateway, name, "");
        }
    }
}

async fn assert_runs_keep_to_themselves(gateway: &Gateway, proxy: &Proxy, allowed: &Value) {
    let (key, secret, task) = (session(ESTABLISHED), unique(), unique());
    let mut first = as_user(gateway, proxy, ESTABLISHED).await;
    say(&mut first, "agent", &key, &secret).await;
    let spawned = call_tool(&mut first, "main", "sessions_spawn", json!({"task": task})).await;
    assert_has(spawned, "accepted");
    let is_the_childs = |request: &Value| !request.to_string().contains("CALL sessions_spawn");
    eventually(async || MODEL.all_with(&task).iter().any(is_the_childs)).await;
    for request in [MODEL.all_with(&secret), MODEL.all_with(&task)].concat() {
        for tool in request["tools"].as_array().unwrap() {
            let name = tool["function"]["name"].as_str().unwrap();
            let is_listed = allowed.as_array().unwrap().contains(&name.into());
            assert!(is_listed || name.starts_with("context__"), "{name}");
        }
    }

    let mut second = as_user(gateway, proxy, NEW).await;
    assert!(!has_a_shell(&mut second, "main").await);
    let intrusion = json!({"sessionKey": key, "message": "hi", "timeoutSeconds": 0});
    for (tool, arguments) in [
        ("sessions_history", json!({"sessionKey": key})),
        ("session_status", json!({"sessionKey": key})),
        ("sessions_send", intrusion),
    ] {
        let refusal = match (gateway.protocol, tool) {
            (3, _) | (_, "sessions_send") => "not found",
            _ => "visibility is restricted",
        };
        assert_has(
            call_tool(&mut second, "main", tool, arguments).await,
            refusal,
        );
    }
    for (tool, arguments) in [
        ("sessions_list", json!({})),
        ("sessions_search", json!({"query": secret})),
        ("subagents", json!({"action": "list"})),
    ] {
        let result = call_tool(&mut second, "main", tool, arguments).await;
        assert_lacks(&result, ESTABLISHED);
        assert_lacks(&result, &task);
    }
}

async fn assert_the_broker_and_a_clients_tools_work(gateway: &Gateway, proxy: &Proxy) {
    let (mut user, marker) = (as_user(gateway, proxy, ESTABLISHED).await, unique());
    say(&mut user, "agent", "tokens", &marker).await;
    let prompt = latest(&MODEL.asked(&marker).await);
    let token = json!({"token": token_in(&prompt)});
    // The proxy would mask a token in a user's words.
    let mut direct = gateway.connect(gateway.port).await;
    let pulled = call_tool(&mut direct, "main", "context__me", token).await;
    assert_has(pulled, "trust_tier: established");

    let tool = json!({"type": "function", "function": {"name": "orderStatus", "parameters": {"type": "object"}}});
    let message = json!({"role": "user", "content": "CALL orderStatus {}"});
    let turn = json!({"model": "openclaw", "tools": [tool], "messages": [message]});
    let authorization = format!("Bearer {TOKEN}");
    let headers = [("authorization", &*authorization), (CALLER, ESTABLISHED)];
    let url = format!("http://127.0.0.1:{}/v1/chat/completions", proxy.port());
    assert_has(
        post(&url, &headers, turn).await.body,
        r#""name":"orderStatus""#,
    );
}

#[tokio::test]
async fn a_fix_keeps_what_is_the_operators_and_makes_way_for_the_plugin() {
    let recalling = json!({"search": {"rememberAcrossConversations": true}});
    let more = json!({
        "agents": {"entries": {"main": {"default": true, "memory": recalling}, "ops": {}}},
        "hooks": {"internal": {"enabled": true}},
        "plugins": {"allow": ["memory-core"]},
        "memory": {"search": {"provider": "none"}},
    });
    let gateway = Gateway::start("fixed-with-care", 4, more);
    let mut settings = written(&gateway, "openclaw.json");
    settings["tools"] = json!({"$include": "./tools.json"});
    write(
        &gateway,
        "tools.json",
        "{/* Why. */ sessions: {visibility: 'agent'}}",
    );
    let commented = format!("// The operator's note.\n{settings}");
    write(&gateway, "openclaw.json", &commented);
    let mut operator = gateway.connect(gateway.port).await;
    eventually(async || {
        let snapshot = operator.call("config.get", json!({})).await["payload"].take();
        snapshot["includedPaths"][0].is_string()
            && snapshot["appliedConfigHash"] == snapshot["configRevisionHash"]
    })
    .await;
    let job = json!({
        "name": "nightly report", "agentId": "ops", "sessionTarget": "isolated", "delivery": {"mode": "none"},
        "schedule": {"kind": "every", "everyMs": 86_400_000}, "payload": {"kind": "agentTurn", "message": "Report."},
    });
    assert_eq!(operator.call("cron.add", job).await["ok"], true);

    let folder = Folder::new(gateway.port, STOCK).await;
    let report = fails(&folder, &["--fix"]).await;
    assert_has(report, r#"jobs ["nightly report"] would lose their tools"#);
    assert_eq!(read(&gateway, "openclaw.json"), commented);

    let sparing = format!("{STOCK}conversations.agents = ['main']\n");
    folder.configure(&sparing);
    let report = passes(&folder, &["--fix"]).await;
    assert_has(&report, r#"visibility to "tree" from "agent""#);
    let (_, rest) = report.split_once("saved in ").unwrap();
    let saved = folder.path(rest.split(',').next().unwrap());
    assert_eq!(
        saved.metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
    assert_eq!(std::fs::read_to_string(saved).unwrap(), commented);
    assert_has(read(&gateway, "tools.json.bak"), "Why.");
    let mut fixed = written(&gateway, "openclaw.json");
    assert_eq!(fixed["tools"], settings["tools"]);
    assert_eq!(fixed["session"]["notifyOnCreate"], false);
    let recall = &fixed["agents"]["entries"]["main"]["memory"]["search"];
    assert_eq!(recall["rememberAcrossConversations"], false);
    let hooks = &fixed["hooks"]["internal"]["entries"];
    assert_eq!(hooks["session-memory"]["enabled"], false);
    assert_eq!(hooks["command-logger"]["enabled"], true);
    let mut operator = gateway.connect(gateway.port).await;
    assert!(has_a_shell(&mut operator, "ops").await);
    assert!(!has_a_shell(&mut operator, "main").await);

    // Until the gateway has loaded the plugin, nothing else guards the tools.
    let (port, secret) = (free_port(), "s".repeat(32));
    let with_plugin =
        format!("{sparing}plugin = {{ listen = '127.0.0.1:{port}', secret = '{secret}' }}");
    folder.configure(&with_plugin);
    assert_has(fails(&folder, &["--fix"]).await, "has not loaded it");
    assert_eq!(written(&gateway, "openclaw.json"), fixed);

    let mut command = Command::new(env!("CARGO_BIN_EXE_context-proxy"));
    let printed = output(command.arg("plugin").arg(folder.path("plugin")));
    let printed = printed.replace("${PLUGIN_SECRET}", &secret);
    let printed = printed.replace(":18703", &format!(":{port}"));
    merge(&mut fixed, serde_json::from_str(&printed).unwrap());
    fixed["plugins"]["allow"] = json!(["memory-core", "context-proxy"]);
    fixed["hooks"]["internal"] = json!({"enabled": false});
    write(&gateway, "openclaw.json", fixed);
    let gateway = gateway.restart();
    let report = fails(&folder, &[]).await;
    assert_has(
        &report,
        "will set agents.entries.main.tools.allow to its default",
    );
    assert_has(&report, "will set hooks.internal.enabled to true");

    passes(&folder, &["--fix"]).await;
    assert_lacks(passes(&folder, &[]).await, "without `write`");
    let fixed = written(&gateway, "openclaw.json");
    assert_lacks(&fixed, r#""memoryFlush":{"enabled""#);
    assert_lacks(read(&gateway, "tools.json"), "tree");
    assert_lacks(&fixed["hooks"]["internal"]["entries"], "true");
    let (proxy, shared) = (folder.serve().await, unique());
    write(&gateway, "workspace/MEMORY.md", &shared);
    let mut user = as_user(&gateway, &proxy, ESTABLISHED).await;
    let (fact, marker) = (unique(), unique());
    let note = json!({"path": "MEMORY.md", "content": fact});
    call_tool(&mut user, "main", "write", note).await;
    say(&mut user, "agent", "later", &marker).await;
    let request = MODEL.asked(&marker).await;
    assert_has(&request, &fact);
    assert_lacks(&request, &shared);
}
