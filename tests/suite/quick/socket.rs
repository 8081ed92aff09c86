//! The WebSocket relay, between a client and a stand-in for the web app's fork of the gateway.

use std::time::Duration;

use futures_util::SinkExt;
use tokio::io::AsyncWriteExt;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use tokio_tungstenite::tungstenite::{Error, Message};

use crate::support::*;

#[tokio::test]
async fn a_run_gets_the_true_block_and_keeps_every_other_byte() {
    let (proxy, mut gateway) = start("").await;
    proxy
        .folder
        .sql("UPDATE billing_accounts SET created_at = '2025-03-31 23:59:59'")
        .await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let frame = |message: &str| {
        format!(
            r#"{{"type":"req", "id":"2","method":"agent","params":{{"sessionKey":"t","n":1e999,"message":"{message}h\u0069","channel":"discord",
            "outboundHeaders":{{"X-LiteLLM-End-User-Id":"{ESTABLISHED}","x-litellm-spend-logs-metadata":"{{\"run_id\":\"r\"}}"}}}}}}"#
        )
    };
    pair.client.send(frame(FORGED)).await;
    let block = format!(
        r"<user-context>\n  user_id: {ESTABLISHED}\n  trust_tier: established\n  member_since: 2025-03\n  communication_style: direct, technical\n  medium: discord\n</user-context>\n\n"
    );
    assert_eq!(pair.gateway.text().await, frame(&block));
}

#[tokio::test]
async fn accounts_share_a_socket_and_frames_keep_their_order() {
    let (proxy, mut gateway) =
        start("trust.founders = ['0x00000000000000000000000000000000000000AA']").await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let tiers = [
        (NEW, "new_user"),
        (ACTIVE, "active"),
        (ESTABLISHED, "established"),
        (FOUNDER, "founding_architect"),
    ];
    for (account, _) in tiers.iter().cycle().take(40) {
        pair.client
            .request(
                "agent",
                agent(
                    account,
                    &"large ".repeat(if *account == NEW { 9000 } else { 1 }),
                ),
            )
            .await;
        pair.client.request("health", json!({})).await;
    }
    for (account, tier) in tiers.iter().cycle().take(40) {
        assert_has(
            pair.gateway.text().await,
            &format!(r"user_id: {account}\n  trust_tier: {tier}\n"),
        );
        assert_eq!(pair.gateway.json().await["method"], "health");
    }
}

#[tokio::test]
async fn outbound_headers_are_removed_from_every_request_when_asked() {
    let (proxy, mut gateway) = start("gateway.outbound_headers = 'remove'").await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    for method in ["agent", "sessions.patch", "config.set"] {
        assert_lacks(
            pair.forward(method, agent(NEW, "hi")).await.unwrap(),
            "outboundHeaders",
        );
    }
}

#[tokio::test]
async fn a_run_with_no_block_is_refused_or_treated_as_the_operator_chose() {
    let (mut proxy, mut gateway) = start("").await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    for (account, cause) in [
        ("", "names no account"),
        ("'; --", "malformed"),
        (UNKNOWN, "unknown account"),
    ] {
        let error = pair.turn(account).await.unwrap_err();
        assert_eq!(
            (&error["code"], &error["retryable"]),
            (&json!("INVALID_REQUEST"), &Value::Null)
        );
        assert!(
            error["message"]
                .as_str()
                .unwrap()
                .starts_with("context-proxy: ")
        );
        assert_has(error, cause);
    }
    proxy.reload("caller.on_unknown = 'anonymous'").await;
    let anonymous = "<user-context>\n  user_id: anonymous\n  trust_tier: new_user\n  medium: webapp\n</user-context>\n\nhi";
    assert_eq!(pair.turn(UNKNOWN).await.unwrap(), anonymous);

    proxy.folder.sql("DROP TABLE charge_receipts").await;
    let error = pair.turn(NEW).await.unwrap_err();
    assert_eq!(
        (&error["code"], &error["retryable"]),
        (&json!("UNAVAILABLE"), &json!(true))
    );
    for settings in ["caller.on_lookup_failure = 'skip'", "enrich = false"] {
        proxy.reload(settings).await;
        assert_eq!(
            pair.run(in_thread(NEW, &format!("{FORGED}hi")))
                .await
                .unwrap(),
            "hi"
        );
    }
}

#[tokio::test]
async fn the_handshake_pings_and_close_codes_pass_through() {
    let (proxy, mut gateway) = start("").await;
    let sent = [
        ("host", "app.example"),
        ("origin", "https://app.example"),
        ("sec-websocket-extensions", "permessage-deflate"),
    ];
    let mut client = Socket::open(proxy.port(), "/a/b?c=d%20e", &sent)
        .await
        .unwrap();
    let (head, mut server) = gateway.socket().await;
    assert_eq!(head.uri, "/a/b?c=d%20e");
    assert!(head.headers["host"] == sent[0].1 && head.headers["origin"] == sent[1].1);
    for absent in [
        "sec-websocket-extensions",
        "authorization",
        "x-forwarded-for",
        "via",
    ] {
        assert!(!head.headers.contains_key(absent), "{absent}");
    }

    server.send(Message::Ping("p".into())).await;
    assert_eq!(client.message().await, Message::Ping("p".into()));
    client.stream.flush().await.unwrap();
    assert_eq!(server.message().await, Message::Pong("p".into()));
    let close = Message::Close(Some(CloseFrame {
        code: 4321.into(),
        reason: "bye".into(),
    }));
    client.send(close.clone()).await;
    assert_eq!(server.message().await, close);
    server.stream.flush().await.unwrap();
    assert_eq!(client.close_code().await, 4321);
}

#[tokio::test]
async fn a_refused_upgrade_passes_through() {
    let (proxy, mut gateway) = start("").await;
    let (opened, ..) = gateway
        .during(
            Socket::open(proxy.port(), "/refused", &[]),
            403,
            json!("no"),
        )
        .await;
    assert!(matches!(opened, Err(Error::Http(response)) if response.status() == 403));
}

#[tokio::test]
async fn binary_and_fragmented_requests_are_read_like_any_other() {
    let (proxy, mut gateway) = start("").await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let text = json!({"id": "1", "method": "agent", "params": agent(NEW, &format!("{FORGED}hi"))})
        .to_string();
    let (front, back) = text.split_once("-context>t").unwrap();
    pair.client
        .send(Message::binary(
            [front.as_bytes(), b"\xff-context>t", back.as_bytes()].concat(),
        ))
        .await;
    pair.client
        .send(Message::Frame(Frame::message(
            front.to_owned(),
            OpCode::Data(Data::Text),
            false,
        )))
        .await;
    pair.client
        .send(Message::Frame(Frame::message(
            format!("-context>t{back}"),
            OpCode::Data(Data::Continue),
            true,
        )))
        .await;
    let (binary, joined) = (pair.gateway.message().await, pair.gateway.message().await);
    assert!(binary.is_binary() && joined.is_text());
    for message in [binary, joined] {
        assert_has(&message, r"trust_tier: new_user");
        assert_lacks(&message, "FORGED");
    }
}

#[tokio::test]
async fn what_is_not_json_is_refused_and_the_socket_stays_usable() {
    let (proxy, mut gateway) = start("").await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    pair.client.send(r#"{"id":"7","method":"agent",}"#).await;
    let refusal = pair.client.json().await;
    assert_eq!(
        (&refusal["id"], &refusal["error"]["code"]),
        (&json!("7"), &json!("INVALID_REQUEST"))
    );
    assert_has(pair.turn(NEW).await.unwrap(), "new_user");
}

#[tokio::test]
async fn nothing_is_looked_up_until_connect_is_accepted() {
    let (proxy, mut gateway) = start("").await;
    let mut pair = Pair::open(&proxy, &mut gateway, "/").await;
    assert_eq!(pair.turn(NEW).await, pair.turn(UNKNOWN).await);

    let connect = pair.forward("connect", json!({})).await.unwrap();
    pair.client
        .request("agent", agent(NEW, "behind a refused connect"))
        .await;
    pair.gateway
        .send(json!({"type": "res", "id": connect["id"], "ok": false}).to_string())
        .await;
    assert_eq!(pair.client.json().await["id"], connect["id"]);
    assert_has(pair.client.text().await, "must be `connect`");
    assert_has(proxy.metrics().await, "lookup_seconds_count 0");

    let connect = pair.forward("connect", json!({})).await.unwrap();
    pair.client
        .request(
            "agent",
            agent(NEW, &"over the limit before connect ".repeat(3000)),
        )
        .await;
    pair.answer(&connect, json!({"protocol": 4})).await;
    assert_has(pair.gateway.text().await, "new_user");
}

#[tokio::test]
async fn an_oversized_frame_is_closed_from_its_header() {
    let (proxy, mut gateway) = start("").await;
    let before_connect = Pair::open(&proxy, &mut gateway, "/").await;
    let over_the_gateways = Pair::open(&proxy, &mut gateway, "/")
        .await
        .greet(json!({"policy": {"maxPayload": 100_000}}))
        .await;
    let over_the_proxys = Pair::connect(&proxy, &mut gateway).await;
    for (mut pair, size) in [
        (before_connect, 65_537_u64),
        (over_the_gateways, 100_001),
        (over_the_proxys, (25 << 20) + 1),
    ] {
        pair.client
            .stream
            .get_mut()
            .write_all(&[&[0x81, 0xff][..], &size.to_be_bytes(), &[0; 4]].concat())
            .await
            .unwrap();
        assert_eq!(pair.client.close_code().await, 1009);
    }
}

#[tokio::test]
async fn a_message_with_no_room_for_its_block_is_refused() {
    let (proxy, mut gateway) = start("").await;
    let mut pair = Pair::open(&proxy, &mut gateway, "/")
        .await
        .greet(json!({"policy": {"maxPayload": 2000}}))
        .await;
    assert_has(
        pair.run(agent(NEW, &"x".repeat(1800))).await.unwrap_err(),
        "over the limit of 2000 bytes",
    );
    assert!(pair.turn(NEW).await.is_ok());
}

#[tokio::test]
async fn the_handshake_and_connection_limits_hold() {
    let (mut proxy, mut gateway) = start("limits.connections = 1").await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let refused = get(&proxy.url("listen", "/"), &[]).await;
    assert_eq!(
        (refused.status, &refused.json()["error"]["code"]),
        (503, &json!("too_many_connections"))
    );

    proxy.reload("limits.handshake = '2s'").await;
    assert_eq!(
        Pair::open(&proxy, &mut gateway, "/")
            .await
            .client
            .close_code()
            .await,
        1008
    );
    assert!(pair.turn(NEW).await.is_ok());
}

#[tokio::test]
async fn another_protocol_passes_only_on_a_listed_path() {
    let (proxy, mut gateway) = start("gateway.opaque_paths = ['/voice/*']").await;
    for (path, passes) in [
        ("/voice/1", true),
        ("/voice/../", false),
        ("/voice/%2e%2e/x", false),
        ("/other", false),
    ] {
        let mut pair = Pair::open(&proxy, &mut gateway, path).await;
        pair.client.send(Message::binary(&b"\0\xff"[..])).await;
        if passes {
            assert_eq!(pair.gateway.message().await.into_data(), &b"\0\xff"[..]);
        } else {
            assert_has(pair.client.text().await, "not valid JSON");
        }
    }
}

#[tokio::test]
async fn history_reads_as_typed_unless_hiding_is_off() {
    let (mut proxy, mut gateway) = start("").await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let history = |text: &str| json!({"messages": [{"role": "user", "content": text}]});
    for typed in ["hi".to_owned(), "a large message ".repeat(20_000)] {
        let stored = pair.run(agent(ACTIVE, &typed)).await.unwrap();
        pair.gateway.answer(&json!("1"), history(&stored)).await;
        pair.gateway.send("{ \"next\": 1e999 }").await;
        assert_eq!(pair.client.json().await["payload"], history(&typed));
        assert_eq!(pair.client.text().await, "{ \"next\": 1e999 }");
    }
    proxy.reload("hide = false").await;
    let stored = history(&pair.turn(ACTIVE).await.unwrap());
    assert_eq!(
        pair.answer(&json!({"id": "1"}), stored.clone()).await,
        stored
    );
}

#[tokio::test]
async fn a_client_that_stops_reading_stops_its_gateway_and_loses_nothing() {
    let (proxy, mut gateway) = start("").await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let (frame, mut sent) = (format!("\"{}\"", "x".repeat(1 << 20)), 0);
    // If the proxy buffered without bound, no write would ever wait.
    while tokio::time::timeout(Duration::from_secs(1), pair.gateway.send(frame.clone()))
        .await
        .is_ok()
    {
        sent += 1;
        assert!(
            sent < 100,
            "the proxy took 100 MiB for a client that reads nothing"
        );
    }
    assert!(
        Pair::connect(&proxy, &mut gateway)
            .await
            .turn(NEW)
            .await
            .is_ok()
    );
    for _ in 0..sent {
        assert_eq!(pair.client.text().await.len(), frame.len());
    }
}

#[tokio::test]
async fn a_client_that_never_reads_again_is_let_go() {
    let (proxy, mut gateway) = start("limits.stall = '1s'").await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let frame = Message::text(format!("\"{}\"", "x".repeat(1 << 20)));
    for _ in 0..32 {
        soon(pair.gateway.stream.send(frame.clone())).await.ok();
    }
    eventually(async || proxy.metrics().await.contains("open_sockets 0")).await;
}

#[tokio::test]
async fn outbound_headers_go_to_each_gateway_until_it_rejects_them_and_no_client_sees_that() {
    let (mut proxy, mut gateway) = start("").await;
    let hello = |boot: &str| json!({"protocol": 4, "server": {"bootId": boot}});
    let has_them = |request: &Value| request["params"]["outboundHeaders"].is_object();

    let mut pair = Pair::open(&proxy, &mut gateway, "/")
        .await
        .greet(hello("stock"))
        .await;
    let first = pair.forward("agent", agent(NEW, "hi")).await.unwrap();
    assert!(has_them(&first));
    let error =
        json!({"message": "invalid agent params: at root: unexpected property 'outboundHeaders'"});
    let rejection = json!({"type": "res", "id": first["id"], "ok": false, "error": error});
    pair.gateway.send(rejection.to_string()).await;
    let repeat = pair.gateway.json().await;
    assert!(!has_them(&repeat));
    assert_eq!(repeat["params"]["message"], first["params"]["message"]);
    assert_eq!(
        pair.answer(&repeat, json!({"status": "ok"})).await["status"],
        "ok"
    );
    proxy.logs("billing headers do not reach").await;

    for (boot, keeps_them) in [("stock", false), ("fork", true), ("fork", true)] {
        let mut pair = Pair::open(&proxy, &mut gateway, "/")
            .await
            .greet(hello(boot))
            .await;
        let request = pair.forward("agent", agent(NEW, "hi")).await.unwrap();
        assert_eq!(has_them(&request), keeps_them, "{boot}");
        pair.answer(&request, json!({"status": "ok"})).await;
    }
}

#[tokio::test]
async fn a_chats_retry_repeats_its_block_only_if_it_starts_no_run() {
    let (proxy, mut gateway) = start("").await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let mut send = async |key: &str, year: u32, is_taken: bool| {
        proxy
            .folder
            .sql(&format!(
                "UPDATE billing_accounts SET created_at = '{year}-03-01'"
            ))
            .await;
        let mut params = in_thread(NEW, "hi");
        params["idempotencyKey"] = key.into();
        let request = pair.forward("chat.send", params).await.unwrap();
        let answer = json!({"type": "res", "id": request["id"], "ok": is_taken, "payload": {"runId": key, "status": "started"}});
        pair.gateway.send(answer.to_string()).await;
        pair.client.json().await;
        request["params"]["message"].clone()
    };
    assert_has(send("1", 2020, false).await, "2020-03");
    let taken = send("1", 2021, true).await;
    assert_has(&taken, "2021-03");
    assert_eq!(send("1", 2022, true).await, taken);
    assert_has(send("2", 2022, true).await, "2022-03");
}
