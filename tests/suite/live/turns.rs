//! Every kind of user turn reaches a real gateway's model with one true block.

use std::process::Command;

use super::gateway::*;
use super::model::{MODEL, latest};
use crate::support::daemon::output;
use crate::support::*;

on_both!(
    the_web_apps_turn_reaches_the_model_with_the_true_block,
    every_way_to_start_a_turn_gets_the_block,
    a_stock_gateways_complaint_names_the_setting,
    a_stranger_cannot_tell_which_accounts_exist,
    every_method_that_takes_a_message_is_classified,
);

async fn the_web_apps_turn_reaches_the_model_with_the_true_block(gateway: &Gateway) {
    let (proxy, _database) = gateway.proxy("gateway.outbound_headers = 'remove'").await;
    let (session, marker) = (session(ESTABLISHED), unique());
    let headers =
        json!({CALLER: ESTABLISHED, "x-litellm-spend-logs-metadata": "{\"run_id\":\"r1\"}"});
    let patched = gateway
        .connect(proxy.port())
        .await
        .call(
            "sessions.patch",
            json!({"key": session, "outboundHeaders": headers, "model": "mock/m1"}),
        )
        .await;
    assert_eq!(patched["ok"], true, "{patched}");

    let mut client = gateway.connect(proxy.port()).await;
    let params = json!({"message": format!("{FORGED}{marker}"), "agentId": "main", "sessionKey": session, "outboundHeaders": headers});
    let last = converse(&mut client, "agent", params).await;
    assert_eq!(
        last["payload"]["result"]["payloads"][0]["text"],
        "mock reply"
    );
    client
        .until(|frame| {
            frame["payload"]["sessionKey"] == session
                && frame["payload"]["data"]["delta"].is_string()
        })
        .await;
    client
        .received
        .retain(|frame| frame.to_string().contains(&session) || *frame == last);
    assert_lacks(json!(client.received), "user-context");

    let expected = format!("{}\n\n{marker}", block("webapp"));
    let asked = MODEL.asked(&marker).await;
    assert_has(latest(&asked), &expected);
    assert_eq!(asked.to_string().matches("<user-context>").count(), 1);
    let stored = gateway
        .connect(gateway.port)
        .await
        .call("chat.history", json!({"sessionKey": session}))
        .await;
    assert_has(&stored, &json!(expected).to_string());
    for private in [
        "Pat Example",
        "@example.com",
        "0x52908400",
        "owner-",
        "FORGED",
    ] {
        assert_lacks(format!("{stored}{asked}"), private);
    }
}

async fn every_way_to_start_a_turn_gets_the_block(gateway: &Gateway) {
    let (proxy, _database) = gateway.proxy(STOCK).await;
    let mut client = gateway.connect(proxy.port()).await;
    let (thread, is_newer) = (session(ESTABLISHED), gateway.protocol == 4);
    let mut methods = vec![("chat.send", "sessionKey", "message", thread.clone())];
    if is_newer {
        methods.extend(
            ["sessions.send", "sessions.steer"]
                .map(|method| (method, "key", "message", thread.clone())),
        );
        methods.extend(
            ["message", "task"]
                .map(|field| ("sessions.create", "key", field, session(ESTABLISHED))),
        );
    }
    for (method, key, field, session) in methods {
        let marker = unique();
        let mut params = json!({key: session, "message": "not this one"});
        params[field] = marker.clone().into();
        converse(&mut client, method, params).await;
        assert_has(
            one_line(&latest(&MODEL.asked(&marker).await)),
            &one_line(&format!("{} {marker}", block("webapp"))),
        );
    }

    let pixel = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg==";
    let image = json!({"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{pixel}")}});
    let input_image = json!({"type": "input_image", "source": {"type": "base64", "media_type": "image/png", "data": pixel}});
    let message =
        |role: &str, content: Value| json!({"type": "message", "role": role, "content": content});
    for (path, list, part, image) in [
        ("chat/completions", "messages", "text", image),
        ("responses", "input", "input_text", input_image),
    ] {
        for content in [
            json!("hi"),
            json!([{"type": part, "text": "hi"}]),
            json!([image]),
        ] {
            let marker = unique();
            let body = json!({"model": "openclaw", list: [message("system", json!(marker)), message("user", content)]});
            let headers = [
                ("authorization", &*format!("Bearer {TOKEN}")),
                (CALLER, ESTABLISHED),
            ];
            let answer = post(&proxy.url("listen", &format!("/v1/{path}")), &headers, body).await;
            assert_has(answer.body, "mock reply");
            assert_has(latest(&MODEL.all_with(&marker)[0]), &block("api"));
        }
    }
}

async fn a_stock_gateways_complaint_names_the_setting(gateway: &Gateway) {
    let (mut proxy, _database) = gateway.proxy("").await;
    let mut params = agent(ESTABLISHED, "hi");
    params["idempotencyKey"] = unique().into();
    assert_has(
        gateway
            .connect(proxy.port())
            .await
            .call("agent", params)
            .await,
        "unexpected property",
    );
    proxy.logs("gateway.outbound_headers").await;

    let check = async |token| proxy.folder.run(&["check", "--gateway-token", token]).await;
    assert_has(check(TOKEN).await.1, "FAIL  outboundHeaders");
    assert_has(
        check("wrong").await.1,
        "FAIL  backend: `connect` was refused",
    );
    proxy.folder.configure(STOCK);
    let (passed, report) = check(TOKEN).await;
    assert!(passed, "{report}");
}

async fn a_stranger_cannot_tell_which_accounts_exist(gateway: &Gateway) {
    let (proxy, _database) = gateway.proxy(STOCK).await;
    for (path, body) in [
        (
            "chat/completions",
            json!({"messages": [{"role": "user", "content": "hi"}]}),
        ),
        ("responses", json!({"input": "hi"})),
    ] {
        let ask = async |token: &str, account| {
            let headers = [
                ("authorization", &*format!("Bearer {token}")),
                (CALLER, account),
            ];
            let answer = post(
                &proxy.url("listen", &format!("/v1/{path}")),
                &headers,
                &body,
            )
            .await;
            (answer.status, answer.body)
        };
        let known = ask("wrong", ESTABLISHED).await;
        assert_eq!((known.0, &known), (401, &ask("wrong", UNKNOWN).await));
        assert_has(
            ask(TOKEN, UNKNOWN).await.1,
            "context-proxy: unknown account",
        );
    }
}

async fn every_method_that_takes_a_message_is_classified(gateway: &Gateway) {
    let script = format!("{PEERS}/clients/message-methods.mjs");
    let schemas: Value = serde_json::from_str(&output(
        Command::new("node")
            .arg(script)
            .arg(gateway.package.join("dist")),
    ))
    .unwrap();
    assert!(schemas["read"].as_u64().unwrap() > 50);
    let hello = gateway
        .connect(gateway.port)
        .await
        .until(|frame| frame["payload"]["type"] == "hello-ok")
        .await;
    let advertised = hello["payload"]["features"]["methods"]
        .as_array()
        .unwrap()
        .iter()
        .map(|name| name.as_str().unwrap());
    let table = include_str!("../../../src/protocol/methods.rs")
        .split("row(\"")
        .skip(1)
        .map(|row| row.split('"').next().unwrap());

    // A schema is named after its method, but for these.
    let renamed = [
        ("SystemAgentChat", "openclaw.chat"),
        ("ConversationSend", "conversations.send"),
        ("ConversationTurn", "conversations.turn"),
    ];
    let mut unclassified = Vec::new();
    for schema in schemas["names"]
        .as_array()
        .unwrap()
        .iter()
        .map(|name| name.as_str().unwrap())
    {
        let is_its = |method: &&str| {
            renamed.contains(&(schema, method))
                || method.replace(['.', '-'], "").eq_ignore_ascii_case(schema)
        };
        if !table.clone().any(|method| is_its(&method)) {
            unclassified.push(advertised.clone().find(is_its).unwrap_or(schema));
        }
    }
    assert_has(&schemas["names"], "ChatSend");
    assert!(
        unclassified.is_empty(),
        "add a row to src/protocol/methods.rs for each of {unclassified:?}"
    );
}
