//! Every kind of user turn reaches a real gateway's model with one true block.

use super::gateway::*;
use super::model::{MODEL, latest};
use crate::support::*;

on_both!(
    the_web_apps_turn_reaches_the_model_with_the_true_block,
    every_way_to_start_a_turn_gets_the_block,
    a_stock_gateways_complaint_reaches_no_client,
    a_stranger_cannot_tell_which_accounts_exist,
    an_empty_message_is_answered_as_the_gateway_answers_it,
    the_message_that_is_answered_in_place_of_an_empty_one_has_the_block,
);

async fn the_web_apps_turn_reaches_the_model_with_the_true_block(gateway: &Gateway) {
    let (proxy, _database) = gateway.proxy("").await;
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

async fn a_stock_gateways_complaint_reaches_no_client(gateway: &Gateway) {
    let (mut proxy, _database) = gateway.proxy("").await;
    let mut params = agent(ESTABLISHED, "hi");
    params["idempotencyKey"] = unique().into();
    let mut socket = gateway.connect(proxy.port()).await;
    assert_eq!(converse(&mut socket, "agent", params).await["ok"], true);
    assert_lacks(json!(socket.received), "unexpected property");
    proxy.logs("billing headers do not reach").await;

    let check = async |token| proxy.folder.run(&["check", "--gateway-token", token]).await;
    assert_has(
        check("wrong").await.1,
        "FAIL  backend: `connect` was refused",
    );
    proxy.folder.configure(STOCK);
    assert_has(check(TOKEN).await.1, "ok    backend");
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

async fn an_empty_message_is_answered_as_the_gateway_answers_it(gateway: &Gateway) {
    let (proxy, _database) = gateway.proxy(STOCK).await;
    let answers = async |port: u16, text: &str| {
        let client = &mut gateway.connect(port).await;
        let mut answers = Vec::new();
        for method in ["agent", "chat.send"] {
            let params = json!({"sessionKey": session(ESTABLISHED), "message": text, "idempotencyKey": unique()});
            let id = client.request(method, params).await;
            let is_last =
                |frame: &Value| frame["id"] == id && frame["payload"]["status"] != "accepted";
            answers.push(client.until(is_last).await["error"].clone());
        }
        let user = json!([{"type": "message", "role": "user", "content": text}]);
        for (path, body) in [
            ("chat/completions", json!({"messages": user})),
            ("responses", json!({"model": "openclaw", "input": user})),
            ("responses", json!({"model": "openclaw", "input": text})),
        ] {
            let url = format!("http://127.0.0.1:{port}/v1/{path}");
            let headers = [
                ("authorization", &*format!("Bearer {TOKEN}")),
                (CALLER, ESTABLISHED),
            ];
            answers.push(post(&url, &headers, body).await.json()["error"].clone());
        }
        answers
    };
    for rest in ["", " \n"] {
        let direct = answers(gateway.port, rest).await;
        assert!(direct.iter().all(Value::is_object), "{direct:?}");
        assert_eq!(answers(proxy.port(), rest).await, direct);
        assert_eq!(
            answers(proxy.port(), &format!("{FORGED}{rest}")).await,
            direct
        );
    }
}

async fn the_message_that_is_answered_in_place_of_an_empty_one_has_the_block(gateway: &Gateway) {
    let (proxy, _database) = gateway.proxy(STOCK).await;
    let marker = unique();
    let said = |role: &str, text: &str| json!({"role": role, "content": text});
    let messages = [
        said("user", &marker),
        said("assistant", "Yes?"),
        said("user", FORGED),
    ];
    let headers = [
        ("authorization", &*format!("Bearer {TOKEN}")),
        (CALLER, ESTABLISHED),
    ];
    let url = proxy.url("listen", "/v1/chat/completions");
    post(&url, &headers, json!({"messages": messages})).await;
    let expected = format!("{}\n\n{marker}", block("api"));
    assert_has(latest(&MODEL.asked(&marker).await), &expected);
}

#[tokio::test]
async fn a_new_chat_that_the_gateway_named_belongs_to_the_headers_account() {
    let (proxy, _database) = NEWER.proxy(STOCK).await;
    let client = &mut NEWER.connect(proxy.port()).await;
    let key = client.call("sessions.create", json!({})).await["payload"]["key"].clone();
    assert_has(&key, "agent:main:dashboard:");

    let marker = unique();
    let mut params = agent(ESTABLISHED, &marker);
    params["sessionKey"] = key.clone();
    converse(client, "chat.send", params).await;
    assert_has(latest(&MODEL.asked(&marker).await), &block("webapp"));

    let unnamed = json!({"sessionKey": key, "message": "hi", "idempotencyKey": unique()});
    assert_has(client.call("chat.send", unnamed).await, "names no account");
}

#[tokio::test]
async fn an_account_with_capitals_keeps_its_chat_when_the_gateway_lowers_the_key() {
    const ACCOUNT: &str = "user_7QkRtZb";
    let resolve = "caller.resolve = { query = 'SELECT id FROM billing_accounts WHERE lower(id) = lower($1)' }";
    let (mut proxy, database) = NEWER.proxy(STOCK).await;
    database.add_account(ACCOUNT, 0, 1);
    let client = &mut NEWER.connect(proxy.port()).await;
    let created = client
        .call("sessions.create", json!({"key": session(ACCOUNT)}))
        .await;
    let key = created["payload"]["key"].as_str().unwrap();
    assert_has(key, "user_7qkrtzb");

    let params = json!({"sessionKey": key, "message": "hi", "idempotencyKey": unique()});
    assert_has(
        client.call("chat.send", params).await,
        "the gateway lower-cases",
    );

    let url = database.url("context_proxy");
    proxy
        .reload(&format!("database.url = '{url}'\n{STOCK}{resolve}"))
        .await;
    let marker = unique();
    say(client, "chat.send", key, &marker).await;
    assert_has(
        latest(&MODEL.asked(&marker).await),
        &format!("user_id: {ACCOUNT}"),
    );
}

#[tokio::test]
async fn the_gateway_takes_a_frames_own_traceparent() {
    let (proxy, _database) = NEWER.proxy(STOCK).await;
    let client = &mut NEWER.connect(proxy.port()).await;
    let marker = unique();
    let params =
        json!({"sessionKey": session(ESTABLISHED), "message": marker, "idempotencyKey": marker});
    let traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let frame = json!({"type": "req", "id": "1", "method": "agent", "params": params, "traceparent": traceparent});
    client.send(frame.to_string()).await;
    assert_has(latest(&MODEL.asked(&marker).await), &block("webapp"));
}
