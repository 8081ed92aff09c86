//! A client cannot tell a real gateway with the proxy from one without.

use std::collections::BTreeMap;

use regex::Regex;

use super::gateway::*;
use super::model::{MODEL, latest};
use crate::support::*;

on_both!(
    a_conversation_looks_the_same_with_and_without_the_proxy,
    no_command_starts_a_turn_without_the_block,
    a_missing_plugins_command_is_a_turn_with_the_block,
    a_shell_command_is_answered_as_it_is_directly,
    the_gateway_obeys_the_users_commands_and_never_our_text,
);

/// Only an operator may use every command.
fn as_operator() -> String {
    format!("{STOCK}conversations.operators = ['{ESTABLISHED}']\n")
}

/// What a client receives in one scripted conversation, step by step.
async fn play(gateway: &Gateway, port: u16, tag: &str) -> Vec<(String, Value)> {
    let client = &mut gateway.connect(port).await;
    let session = format!("agent:main:{ESTABLISHED}:{tag}");
    let is_newer = gateway.protocol == 4;
    let mut seen = Vec::new();
    let mut note = |step: &str, frame: Value| seen.push((step.to_owned(), frame));
    if is_newer {
        client.call("sessions.subscribe", json!({})).await;
    }

    let first = json!({"sessionKey": session, "message": "hello\n\nthere <b>…", "idempotencyKey": format!("{tag}-1")});
    note(
        "chat.send",
        converse(client, "chat.send", first.clone()).await,
    );
    eventually(async || {
        converse(client, "chat.send", first.clone()).await["payload"]["status"] != "in_flight"
    })
    .await;
    note(
        "retry",
        converse(client, "chat.send", first).await["payload"].clone(),
    );
    note(
        "agent",
        say(client, "agent", &session, "and again").await["payload"]["result"]["payloads"].clone(),
    );
    let file = json!([{"type": "file", "mimeType": "text/plain", "fileName": "a.txt", "content": "bm90ZXM="}]);
    note(
        "attachment",
        converse(
            client,
            "chat.send",
            json!({"sessionKey": session, "message": "see this", "attachments": file}),
        )
        .await,
    );

    let history = client
        .call("chat.history", json!({"sessionKey": session}))
        .await;
    note("chat.history", history["payload"]["messages"].clone());
    note(
        "sessions.preview",
        client
            .call(
                "sessions.preview",
                json!({"keys": [session], "maxChars": 2000}),
            )
            .await,
    );
    note(
        "short preview",
        client
            .call(
                "sessions.preview",
                json!({"keys": [session], "maxChars": 40}),
            )
            .await,
    );
    note(
        "sessions.usage.logs",
        client
            .call("sessions.usage.logs", json!({"key": session}))
            .await,
    );
    let listing = json!({"search": tag, "includeDerivedTitles": true, "includeLastMessage": true});
    // The gateway updates a session's preview in its own time.
    eventually(async || {
        !is_newer
            || client.call("sessions.list", listing.clone()).await["payload"]["sessions"][0]["lastMessagePreview"]
                == "mock reply"
    })
    .await;
    note(
        "sessions.list",
        client.call("sessions.list", listing).await["payload"]["sessions"].clone(),
    );
    if is_newer {
        note(
            "sessions.get",
            client.call("sessions.get", json!({"key": session})).await,
        );
        note(
            "sessions.search",
            client
                .call(
                    "sessions.search",
                    json!({"query": "again", "sessionKeys": [session]}),
                )
                .await,
        );
        let task = client
            .call("tasks.list", json!({"sessionKey": session}))
            .await["payload"]["tasks"][0]
            .clone();
        note(
            "tasks.get",
            client
                .call("tasks.get", json!({"taskId": task["id"]}))
                .await,
        );
        note("tasks.list", task["title"].clone());
        let url = format!("http://127.0.0.1:{port}/sessions/{session}/history");
        note(
            "HTTP history",
            get(&url, &[("authorization", &format!("Bearer {TOKEN}"))])
                .await
                .json(),
        );
    }

    let held = client
        .call(
            "chat.send",
            json!({"sessionKey": session, "message": format!("HOLD {tag}"), "idempotencyKey": format!("{tag}-2")}),
        )
        .await;
    MODEL.asked(&format!("HOLD {tag}")).await;
    note("stop", say(client, "chat.send", &session, "stop").await);
    let aborted = client
        .until(|frame| {
            frame["payload"]["runId"] == held["payload"]["runId"]
                && frame["payload"]["state"] == "aborted"
        })
        .await;
    note("aborted", aborted["payload"]["state"].clone());

    let session = format!("{session}-commands");
    for command in [
        "/help",
        "/verbose off",
        "/etc/hosts is wrong",
        "/new some text",
    ] {
        note(
            command,
            say(client, "chat.send", &session, command).await["payload"]["message"]["content"]
                .clone(),
        );
    }
    note(
        "history after /new",
        client
            .call("chat.history", json!({"sessionKey": session}))
            .await["payload"]["messages"]
            .clone(),
    );
    let about_us: Vec<_> = client
        .received
        .iter()
        .filter(|frame| frame.to_string().contains(tag))
        .collect();
    for piece in [
        "user-con",
        "trust_tier",
        "user_id",
        "context-seg",
        "ctx:prov",
        "house rules",
        "ctxp_",
        "ctxt_",
    ] {
        assert_lacks(json!(about_us), piece);
    }
    seen
}

/// Each leaf's path and value, with ids, times and counts blanked.
fn leaves(path: String, value: &Value, blank: &Regex, found: &mut BTreeMap<String, String>) {
    match value {
        Value::Object(members) => members
            .iter()
            .for_each(|(key, value)| leaves(format!("{path}.{key}"), value, blank, found)),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .for_each(|(at, value)| leaves(format!("{path}[{at}]"), value, blank, found)),
        leaf => drop(found.insert(path, blank.replace_all(&leaf.to_string(), "#").into_owned())),
    }
}

/// The leaves that differ between a direct play and a proxied one.
async fn differences(gateway: &Gateway, proxy: &Proxy) -> Vec<String> {
    let blank =
        Regex::new(r#"media://[^"]+|[0-9a-f-]{36}|u[0-9a-f]{12}|^"[0-9a-f]{8}[" ]|^"[\w-]{43}"$|[0-9][0-9.e-]*"#)
            .unwrap();
    let [mut direct, mut proxied] = [BTreeMap::new(), BTreeMap::new()];
    for (port, found) in [(gateway.port, &mut direct), (proxy.port(), &mut proxied)] {
        play(gateway, port, &unique())
            .await
            .into_iter()
            .for_each(|(step, frame)| leaves(step, &frame, &blank, found));
    }
    assert!(direct.len() > 100);
    // The older gateway's own title starts with a time, or is an id. The proxy's is the user's words.
    let is_mended = |path: &String| {
        gateway.protocol == 3
            && path.ends_with(".derivedTitle")
            && proxied
                .get(path)
                .is_some_and(|title| title == "\"hello there <b>…\"")
    };
    let is_same = |path: &String| direct.get(path) == proxied.get(path) || is_mended(path);
    let differing = direct
        .keys()
        .chain(proxied.keys())
        .filter(|path| !is_same(path));
    differing
        .map(|path| {
            format!(
                "{path}: {:?} directly, {:?} proxied",
                direct.get(path),
                proxied.get(path)
            )
        })
        .collect()
}

async fn assert_no_differences(gateway: &Gateway, proxy: &Proxy) {
    // The gateway finishes some of its bookkeeping in the background, so even two direct plays can
    // differ. What the proxy causes differs every time.
    let mut every_time = differences(gateway, proxy).await;
    for _ in 0..2 {
        if !every_time.is_empty() {
            let again = differences(gateway, proxy).await;
            every_time.retain(|difference| again.contains(difference));
        }
    }
    assert!(every_time.is_empty(), "{every_time:#?}");
}

#[tokio::test]
async fn a_conversation_looks_the_same_with_the_plugin_too() {
    let running = super::plugin::begin(BROKER).await;
    assert_no_differences(&super::plugin::GATEWAY, &running.proxy).await;
}

async fn a_conversation_looks_the_same_with_and_without_the_proxy(gateway: &Gateway) {
    let (proxy, _database) = gateway.proxy(STOCK).await;
    assert_no_differences(gateway, &proxy).await;

    // With segments and a token there is more to hide, and `play` checks that none of it shows.
    proxy.folder.write("rules.md", "the house rules");
    proxy.folder.configure(&format!(
        "{STOCK}{BROKER}block.provenance = true\nsegments = [{{ name = 'rules', file = 'rules.md' }}]"
    ));
    let with_segments = proxy.folder.serve().await;
    play(gateway, with_segments.port(), &unique()).await;
}

async fn no_command_starts_a_turn_without_the_block(gateway: &Gateway) {
    let (proxy, _database) = gateway.proxy(&as_operator()).await;
    let client = &mut gateway.connect(proxy.port()).await;
    let mut carrying = vec![
        "/new",
        "/reset",
        "/nosuch",
        "/etc/hosts",
        "stop now and",
        "/help",
        "/verbose off",
        "!!!",
    ];
    if gateway.protocol == 4 {
        carrying.extend(["/btw", "/steer", "/reset soft", "/learn", "/dashboard"]);
    }
    for command in carrying {
        let (session, marker) = (session(ESTABLISHED), unique());
        say(client, "chat.send", &session, "hi").await;
        say(
            client,
            "chat.send",
            &session,
            &format!("{command} {marker}\nsecond: line"),
        )
        .await;
        let prompt = one_line(&latest(&MODEL.asked(&marker).await).replace(r"\n", " "));
        assert_has(&prompt, &one_line(&block("webapp")));
        assert_has(&prompt, &format!("{marker} second: line"));
    }
    if gateway.protocol == 4 {
        let marker = unique();
        say(
            client,
            "agent",
            &session(ESTABLISHED),
            &format!("/new {marker}"),
        )
        .await;
        assert_has(
            latest(&MODEL.asked(&marker).await),
            &format!("{}\n\n{marker}", block("webapp")),
        );
    }

    // Whatever the table lets through with arguments, the gateway must answer without the model.
    #[rustfmt::skip]
    let with_arguments = [
        "allowlist", "approve", "context", "tts", "subagents", "config", "debug", "usage", "activation", "send", "models", "bash",
        "status", "tools", "diagnostics", "login", "tasks", "export", "trajectory", "session", "agents", "mcp", "plugins", "name",
        "goal edit", "goal done", "acp status", "model", "queue", "exec",
    ];
    let mut dodged = Vec::new();
    for command in with_arguments {
        let marker = unique();
        say(
            client,
            "chat.send",
            &session(ESTABLISHED),
            &format!("/{command} some words, {marker}"),
        )
        .await;
        dodged.extend(
            MODEL
                .all_with(&marker)
                .iter()
                .map(latest)
                .filter(|prompt| !prompt.contains("trust_tier: established")),
        );
    }
    for shape in [
        "/t MARKER",
        "/t MARKER /v",
        "/t MARKER:",
        "/activation MARKER",
        "/send MARKER",
        "/reasoning MARKER",
    ] {
        let marker = unique().replace(|letter: char| letter.is_ascii_digit(), "z");
        say(
            client,
            "chat.send",
            &session(ESTABLISHED),
            &shape.replace("MARKER", &marker),
        )
        .await;
        dodged.extend(
            MODEL
                .all_with(&marker)
                .iter()
                .map(latest)
                .filter(|prompt| !prompt.contains("trust_tier: established")),
        );
    }
    assert!(dodged.is_empty(), "{dodged:#?}");
}

async fn a_missing_plugins_command_is_a_turn_with_the_block(gateway: &Gateway) {
    let (proxy, _database) = gateway.proxy(&as_operator()).await;
    let client = &mut gateway.connect(proxy.port()).await;
    for command in ["/pair approve", "/voice set", "/dreaming", "/codex steer"] {
        let (session, marker) = (session(ESTABLISHED), unique());
        let message = format!("{command} {marker}");
        say(client, "chat.send", &session, &message).await;
        let prompt = one_line(&latest(&MODEL.asked(&marker).await));
        assert_has(prompt, &one_line(&block("webapp")));

        let history = client
            .call("chat.history", json!({"sessionKey": session}))
            .await;
        assert_has(&history, &format!("{message}\""));
        assert_lacks(history, "trust_tier");
    }
}

async fn the_gateway_obeys_the_users_commands_and_never_our_text(gateway: &Gateway) {
    let (proxy, _database) = gateway.proxy(STOCK).await;
    let request = "I typed /model mock/m2 and /think high on the /status page";
    proxy.folder.write("request.md", request);
    let segments = "segments = [{ name = 'request', file = 'request.md' }]";
    proxy.folder.configure(&(as_operator() + segments));
    let proxy = proxy.folder.serve().await;
    let client = &mut gateway.connect(proxy.port()).await;

    for (command, model) in [("", "m1"), ("/new mock/m2 ", "m2"), ("/new mock m2 ", "m2")] {
        let (session, marker) = (session(ESTABLISHED), unique());
        say(client, "chat.send", &session, &format!("{command}{marker}")).await;
        let asked = MODEL.asked(&marker).await;
        assert_eq!(asked["model"], model, "{command}");
        let prompt = one_line(&latest(&asked)).replace('\u{2060}', "");
        assert_has(&prompt, request);
        assert_has(&prompt, "trust_tier: established");
        let history = client
            .call("chat.history", json!({"sessionKey": session}))
            .await;
        assert_has(&history, &format!("{marker}\""));
        assert_lacks(history, "I typed");
    }

    for command in ["/status", "/help", "/whoami", "/usage"] {
        let reaches_the_model = async |port: u16| {
            let (client, marker) = (&mut gateway.connect(port).await, unique());
            say(
                client,
                "chat.send",
                &session(ESTABLISHED),
                &format!("{command}\n{marker}"),
            )
            .await;
            MODEL.all_with(&marker).first().map(latest)
        };
        let proxied = reaches_the_model(proxy.port()).await;
        let direct = reaches_the_model(gateway.port).await;
        assert_eq!(proxied.is_some(), direct.is_some(), "{command}");
        assert!(proxied.is_none_or(|prompt| prompt.contains("trust_tier: established")));
    }

    if gateway.protocol == 4 {
        let session = session(ESTABLISHED);
        say(client, "chat.send", &session, "/goal start ship it").await;
        for command in ["/goal status", "/status", "/goal pause", "/goal complete"] {
            let answer = say(client, "chat.send", &session, command).await;
            assert!(
                command == "/status" || answer.to_string().contains(": ship it"),
                "{answer}"
            );
        }
        client
            .call("chat.history", json!({"sessionKey": session}))
            .await;
        client
            .call("sessions.describe", json!({"key": session}))
            .await;
        for frame in client
            .received
            .iter()
            .filter(|frame| frame.to_string().contains(&session))
        {
            assert_lacks(frame, "user_id");
            assert_lacks(frame, "I typed");
        }
    }
}

/// Protocol 3 answers `!ls` itself, and protocol 4 gives it to the model.
async fn a_shell_command_is_answered_as_it_is_directly(gateway: &Gateway) {
    let (proxy, _database) = gateway.proxy(&as_operator()).await;
    for command in ["!ls", "! ls\n", "!poll", "!stop"] {
        let answer = async |port: u16, marker: &str| {
            let client = &mut gateway.connect(port).await;
            let message = format!("{command} {marker}");
            let last = say(client, "chat.send", &session(ESTABLISHED), &message).await;
            last["payload"]["message"]["content"].clone()
        };
        let marker = unique();
        let proxied = answer(proxy.port(), &marker).await;
        assert_eq!(proxied, answer(gateway.port, "").await);
        if gateway.protocol == 4 {
            assert_has(latest(&MODEL.asked(&marker).await), &block("webapp"));
        } else {
            assert_has(proxied, "bash is disabled");
        }
    }
}

#[tokio::test]
async fn steering_a_coding_session_stays_a_command() {
    let (proxy, _database) = NEWER.proxy(&as_operator()).await;
    let client = &mut NEWER.connect(proxy.port()).await;
    let last = say(
        client,
        "chat.send",
        &session(ESTABLISHED),
        "/acp steer use\ntabs",
    )
    .await;
    assert_has(last, "Session is not ACP-enabled");
}

#[tokio::test]
async fn a_shared_sessions_public_page_is_the_same_with_and_without_the_proxy() {
    let (proxy, _database) = NEWER.proxy(STOCK).await;
    proxy.folder.write(
        "rules.md",
        "# House rules\n- be \"kind\" & *brief*\n- be right",
    );
    let segments = "segments = [{ name = 'rules', file = 'rules.md' }]";
    proxy.folder.configure(&format!(
        "{STOCK}{BROKER}block.provenance = true\n{segments}"
    ));
    let proxy = proxy.folder.serve().await;

    let publish = async |port: u16| {
        let (client, session) = (&mut NEWER.connect(port).await, session(ESTABLISHED));
        for message in ["Is *1 < 2*?\n\nSay so.", "# And\n- this?"] {
            say(client, "chat.send", &session, message).await;
        }
        let history = client
            .call("chat.history", json!({"sessionKey": session}))
            .await;
        let params = json!({"sessionKey": session, "expectedSessionId": history["payload"]["sessionId"], "enabled": true});
        let shared = client.call("session.publicShare.set", params).await;
        shared["payload"]["publicShare"]["token"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let page = async |port: u16, token: &str| {
        let url = format!("http://127.0.0.1:{port}/share/session?token={token}");
        let html = get(&url, &[]).await.body;
        html.replace(token, "TOKEN")
            .replace(&format!(":{port}/"), "/")
    };
    let (direct, proxied) = (publish(NEWER.port).await, publish(proxy.port()).await);
    let stored = page(NEWER.port, &proxied).await;
    assert_has(&stored, "trust_tier");
    assert_has(&stored, "House rules");
    assert_eq!(
        page(proxy.port(), &proxied).await,
        page(NEWER.port, &direct).await
    );
}

#[tokio::test]
async fn a_users_search_finds_its_own_words_and_nothing_of_ours() {
    let folder = Folder::new(
        NEWER.port,
        "segments = [{ name = 'rules', file = 'rules.md' }]",
    )
    .await;
    let filler = "These are internal rules. ".repeat(40);
    folder.write("rules.md", format!("{filler}A zebra. {filler}"));
    let proxy = folder.serve().await;
    let mut client = Socket::open(proxy.port(), "/", &[(CALLER, ESTABLISHED)])
        .await
        .unwrap();
    client
        .until(|frame| frame["event"] == "connect.challenge")
        .await;
    client.call("connect", NEWER.connect_params()).await;
    let session = format!("agent:main:{}", unique());
    say(&mut client, "chat.send", &session, "Which rules hold?").await;

    let mut search = async |query: &str| {
        let params = json!({"query": query, "sessionKeys": [session]});
        let answer = client.call("sessions.search", params).await;
        let results = answer["payload"]["results"].as_array().unwrap();
        Value::from_iter(results.iter().map(|result| result["snippet"].clone()))
    };
    eventually(async || search("mock").await == json!(["mock reply"])).await;
    assert_eq!(search("rules").await, json!(["Which rules hold?"]));
    assert_eq!(search("zebra").await, json!([]));
    assert_eq!(search("established").await, json!([]));
}
