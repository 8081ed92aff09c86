//! What a user's client may send and hear, where a real gateway cannot be made to show it.

use super::callers::connect_with;
use crate::support::issuer::{SigningKey, claims};
use crate::support::*;

const SECRET: &str = "a secret of thirty-two bytes or more";
const TOKEN: &str = "x-user-token";

fn key_of(account: &str) -> String {
    format!("agent:main:{account}:t")
}

/// Those of the conversations whose events reach the client.
async fn heard(pair: &mut Pair, keys: &[&str]) -> Vec<String> {
    for key in keys {
        let event = json!({"type": "event", "event": "chat", "payload": {"sessionKey": key}});
        pair.gateway.send(event.to_string()).await;
    }
    pair.gateway
        .send(r#"{"type":"event","event":"tick"}"#)
        .await;
    let mut heard = Vec::new();
    while let Some(key) = pair.client.json().await["payload"]["sessionKey"].as_str() {
        heard.push(key.to_owned());
    }
    heard
}

async fn refusal(pair: &mut Pair, method: &str, params: Value) -> Value {
    pair.forward(method, params).await.unwrap_err()
}

#[tokio::test]
async fn the_settings_open_rooms_methods_and_everything_to_an_operator() {
    let settings = format!(
        "conversations = {{ shared = ['agent:*:room-*'], operators = ['{FOUNDER}'], methods = ['weather.get', '/debug'] }}"
    );
    let (proxy, mut gateway) = start(&settings).await;
    let (mut user, _) = connect_with(&proxy, &mut gateway, &[(CALLER, NEW)]).await;
    let (own, other, room) = (key_of(NEW), key_of(ACTIVE), "agent:main:room-1");
    assert_eq!(heard(&mut user, &[&other, &own, room]).await, [&own, room]);

    let weather = user
        .forward("weather.get", json!({"key": "k", "sessionKey": "main"}))
        .await;
    assert_eq!(
        weather.unwrap()["params"],
        json!({"key": "k", "sessionKey": format!("u~{NEW}:main")})
    );
    let chat = |message: &str| json!({"sessionKey": room, "message": message});
    assert_eq!(
        user.forward("chat.send", chat("/debug show"))
            .await
            .unwrap()["params"],
        chat("/debug show")
    );
    for (method, params, cause) in [
        (
            "logs.tail",
            json!({}),
            "may not call `logs.tail`; list the account in conversations.operators",
        ),
        (
            "agent",
            json!({"message": "hi", "to": "+1"}),
            "may not send `to` with `agent`",
        ),
        (
            "agent",
            json!({"message": "hi", "deliver": true}),
            "`deliver`",
        ),
        (
            "node.event",
            json!({"event": "agent.request", "payloadJSON": r#"{"message":"hi","deliver":true}"#}),
            "`deliver`",
        ),
        ("chat.send", chat("/steer left"), "cannot be steered"),
        (
            "sessions.create",
            json!({"key": room, "parentSessionKey": own, "fork": true}),
            "cannot start from",
        ),
    ] {
        assert_has(refusal(&mut user, method, params).await, cause);
    }

    let global = chat("/model a/b --global");
    let sent = user.forward("chat.send", global.clone()).await.unwrap();
    assert_has(
        &sent["params"]["message"],
        "</user-context>\\n\\n\u{2060}/model a/b --global",
    );

    let (mut operator, _) = connect_with(&proxy, &mut gateway, &[(CALLER, FOUNDER)]).await;
    assert_eq!(heard(&mut operator, &[&other, &own]).await.len(), 2);
    let sent = operator.forward("chat.send", global.clone()).await.unwrap();
    assert_eq!(sent["params"], global);
    operator.forward("logs.tail", json!({})).await.unwrap();
    let url = proxy.url("listen", "/tools/invoke");
    let (answer, ..) = gateway
        .during(
            post(&url, &[(CALLER, FOUNDER)], r#"{"tool":"a"}"#),
            200,
            json!({}),
        )
        .await;
    assert_eq!(answer.status, 200);
    assert_eq!(
        gateway
            .admitting(post(&url, &[(CALLER, NEW)], r#"{"tool":"a"}"#))
            .await
            .status,
        403
    );
}

#[tokio::test]
async fn without_the_plugin_a_user_gets_a_replys_file_only_where_tools_are_shared() {
    let (mut proxy, mut gateway) = start("").await;
    let link = |account| format!("/api/chat/media/outgoing/agent:main:u~{account}:a/1/full");
    let (own, other) = (link(NEW), link(ACTIVE));
    let (own, other) = (proxy.url("listen", &own), proxy.url("listen", &other));
    let user = [(CALLER, NEW)];
    let refusal = gateway.admitting(get(&own, &user)).await;
    assert_has(refusal.body, "whose a reply's file is");

    proxy.reload("conversations.shared_tools = true").await;
    assert_eq!(gateway.admitting(get(&other, &user)).await.status, 403);
    let (answer, ..) = gateway.during(get(&own, &user), 200, json!({})).await;
    assert_eq!(answer.status, 200);
}

#[tokio::test]
async fn no_way_of_leaving_the_key_out_reaches_the_operators_main() {
    let (proxy, mut gateway) = start("").await;
    let (mut pair, _) = connect_with(&proxy, &mut gateway, &[(CALLER, NEW)]).await;
    for params in [
        r#"{"message":"hi"}"#,
        r#"{"message":"hi","sessionKey":null}"#,
        r#"{"message":"hi","sessionKey":" "}"#,
        r#"{"message":"hi","sessionKey":"main","sessionKey":""}"#,
        r#"{"message":"hi","session\u004bey":"\u004dAIN "}"#,
    ] {
        pair.client
            .send(format!(
                r#"{{"type":"req","id":"1","method":"agent","params":{params}}}"#
            ))
            .await;
        let key = pair.gateway.json().await["params"]["sessionKey"].take();
        assert_eq!(
            key.as_str().unwrap().to_lowercase(),
            format!("u~{NEW}:main"),
            "{params}"
        );
    }
    let event = json!({"event": "voice.transcript", "payloadJSON": r#"{"text":"hi"}"#});
    let sent = pair.forward("node.event", event).await.unwrap();
    let payload: Value =
        serde_json::from_str(sent["params"]["payloadJSON"].as_str().unwrap()).unwrap();
    assert_eq!(payload["sessionKey"], format!("u~{NEW}:main"));
    assert_has(&payload["text"], "user_id");
}

#[tokio::test]
async fn a_caller_with_no_account_is_tagged_by_a_digest_and_a_failed_resolve_by_nothing() {
    let settings = "caller.on_unknown = 'anonymous'\ncaller.on_lookup_failure = 'anonymous'
        caller.resolve.query = 'SELECT a.id FROM billing_accounts a JOIN users u ON u.id = owner_user_id WHERE email = $1'";
    let (proxy, mut gateway) = start(settings).await;
    let (mut pair, _) = connect_with(&proxy, &mut gateway, &[(CALLER, "nobody@example.com")]).await;
    let turn = json!({"message": "hi", "sessionKey": "chat", "idempotencyKey": "1"});
    let sent = pair.forward("agent", turn.clone()).await.unwrap();
    assert!(
        sent["params"]["sessionKey"]
            .as_str()
            .unwrap()
            .starts_with("x~")
    );
    assert_lacks(sent, "nobody");

    proxy
        .folder
        .sql("ALTER TABLE users RENAME email TO gone")
        .await;
    assert_eq!(refusal(&mut pair, "agent", turn).await["retryable"], true);
    assert_eq!(
        refusal(&mut pair, "sessions.list", json!({})).await["retryable"],
        true
    );
}

#[tokio::test]
async fn a_stored_conversation_is_asked_about_unseen_and_never_guessed_at() {
    let (proxy, mut gateway) = start("").await;
    let (mut pair, _) = connect_with(&proxy, &mut gateway, &[(CALLER, NEW)]).await;
    pair.client
        .request("chat.history", json!({"sessionKey": "chat"}))
        .await;
    let question = pair.gateway.json().await;
    let busy =
        json!({"type": "res", "id": question["id"], "ok": false, "error": {"code": "UNAVAILABLE"}});
    pair.gateway.send(busy.to_string()).await;
    assert_eq!(pair.client.json().await["error"]["retryable"], true);

    pair.gateway
        .answer(&question["id"], json!({"messages": ["another's"]}))
        .await;
    pair.gateway
        .send(r#"{"type":"event","event":"chat","payload":"#)
        .await;
    pair.gateway
        .send(r#"{"type":"event","event":"tick"}"#)
        .await;
    assert_eq!(pair.client.json().await["event"], "tick");
}

#[tokio::test]
async fn a_turn_is_refused_with_the_gateways_reason_if_its_history_is() {
    let (proxy, mut gateway) = start("").await;
    let url = proxy.url("listen", "/v1/chat/completions");
    let turn = json!({"user": "pat", "messages": [{"role": "user", "content": "hi"}]});
    let refusing = async {
        gateway.any_request().await.reply_json(400, json!({}));
        let question = gateway.any_request().await;
        assert_has(question.head.uri.path(), "/history");
        let error = json!({"type": "migration_required", "message": "run the doctor"});
        question.reply_json(409, json!({"ok": false, "error": error}));
    };
    let (answer, ()) = tokio::join!(post(&url, &[(CALLER, NEW)], turn), refusing);
    assert_eq!(answer.status, 403);
    assert_has(answer.body, "whose the conversation is: run the doctor");
}

#[tokio::test]
async fn a_turn_claims_a_conversation_with_no_block_only_if_it_is_nobodys() {
    let (proxy, mut gateway) = start("conversations.claim = true").await;
    for (account, key, is_claimed) in [
        (NEW, "chat".to_owned(), true),
        (ACTIVE, "chat".to_owned(), false),
        (NEW, key_of(ACTIVE), false),
        (NEW, "pager:direct:7".to_owned(), false),
    ] {
        let (mut pair, _) = connect_with(&proxy, &mut gateway, &[(CALLER, account)]).await;
        pair.client
            .request("agent", json!({"sessionKey": key, "message": "hi"}))
            .await;
        let turn = loop {
            let request = pair.gateway.json().await;
            if request["method"] == "agent" {
                break request;
            }
            let is_stored = !request["params"]["sessionKey"]
                .as_str()
                .unwrap()
                .contains('~');
            let messages =
                Vec::from_iter(is_stored.then(|| json!({"role": "user", "content": "hi"})));
            pair.gateway
                .answer(&request["id"], json!({"messages": messages}))
                .await;
        };
        assert_eq!(turn["params"]["sessionKey"] == key, is_claimed, "{key}");
    }
}

#[tokio::test]
async fn with_signed_tokens_no_client_is_the_backend() {
    let settings = format!(
        "caller.jwt = {{ secret = '{SECRET}', issuer = 'the-app', audience = 'the-agent' }}"
    );
    let (proxy, mut gateway) = start(&settings).await;
    let token = SigningKey::secret(SECRET).sign(&claims(NEW));
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let (own, other) = (key_of(NEW), key_of(ACTIVE));
    assert_eq!(heard(&mut pair, &[&own, &other]).await, [""; 0]);
    assert_has(
        refusal(&mut pair, "chat.history", json!({"sessionKey": own})).await,
        "signed token",
    );

    let billing = |account| json!({"key": own, "outboundHeaders": {TOKEN: token, CALLER: account}});
    assert_has(
        refusal(&mut pair, "sessions.patch", billing(ACTIVE)).await,
        "two different accounts",
    );
    pair.forward("sessions.patch", billing(NEW)).await.unwrap();
    assert_eq!(heard(&mut pair, &[&own, &other]).await, [own.as_str()]);

    let bearer = [("authorization", "Bearer the-gateways")];
    for (path, status) in [("/tools/invoke", 403), ("/a-plugins/route", 403)] {
        assert_eq!(
            post(&proxy.url("listen", path), &bearer, "{}").await.status,
            status,
            "{path}"
        );
    }
    let history = proxy.url("listen", "/sessions/main/history");
    assert_has(
        gateway.admitting(get(&history, &bearer)).await.body,
        "signed token",
    );
    for (path, headers) in [("/hooks/agent", &bearer[..]), ("/telegram-webhook", &[])] {
        let url = proxy.url("listen", path);
        assert_eq!(
            gateway
                .during(post(&url, headers, r#"{"a":1}"#), 200, json!({}))
                .await
                .0
                .status,
            200
        );
    }
    for path in ["/readyz", "/chat/main", "/assets/a.js", "/share/session"] {
        let url = proxy.url("listen", path);
        assert_eq!(
            gateway
                .during(get(&url, &[]), 200, json!({}))
                .await
                .0
                .status,
            200
        );
    }
}

#[tokio::test]
async fn a_backend_hears_the_main_that_it_named_as_it_wrote_it() {
    let (proxy, mut gateway) = start("").await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let mut params = agent(NEW, "hi");
    (params["sessionKey"], params["idempotencyKey"]) = ("agent:main:main".into(), "1".into());
    let sent = pair.forward("chat.send", params).await.unwrap();
    let (own, other) = (
        format!("agent:main:u~{NEW}:main"),
        format!("agent:main:u~{ACTIVE}:main"),
    );
    assert_eq!(
        (
            &sent["params"]["sessionKey"],
            &sent["params"]["idempotencyKey"]
        ),
        (&json!(own), &json!("1"))
    );
    assert_eq!(
        heard(&mut pair, &[&own, &other]).await,
        ["agent:main:main", &other]
    );
}

#[tokio::test]
async fn a_caller_header_that_names_nobody_does_not_make_a_client_the_backend() {
    let (proxy, mut gateway) = start("").await;
    let history = proxy.url("listen", "/sessions/main/history");
    for value in ["", " ", "<user-context></user-context>"] {
        let refusal = get(&history, &[(CALLER, value)]).await;
        assert_eq!(refusal.status, 400, "{value:?}");
        assert_has(refusal.body, "x-litellm-end-user-id header is empty");
        assert!(
            Socket::open(proxy.port(), "/", &[(CALLER, value)])
                .await
                .is_err()
        );
    }
    let hop_by_hop = [(CALLER, NEW), ("connection", CALLER)];
    let (_, head, _) = gateway
        .during(get(&history, &hop_by_hop), 200, json!({}))
        .await;
    assert_has(head.uri, &NEW[..8]);
}

#[tokio::test]
async fn the_backend_cannot_mix_two_accounts_by_a_session_key_or_an_idempotency_key() {
    let settings = format!(
        "conversations = {{ operators = ['{FOUNDER}'], shared = ['room'] }}\ncaller.on_unknown = 'anonymous'"
    );
    let (proxy, mut gateway) = start(&settings).await;
    // A question to the gateway would be taken for the turn, and fail the test.
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let turn = |account, key: &str, run: &str| {
        let mut params = agent(account, "hi");
        (params["sessionKey"], params["idempotencyKey"]) = (key.into(), run.into());
        params
    };
    let (session, idempotency) = (
        Some("session key is already in use"),
        Some("idempotency key was just used"),
    );
    for (account, key, run, expected) in [
        (UNKNOWN, "chat", "1", None),
        (NEW, "chat", "2", None),
        (NEW, "chat", "2", None),
        (ACTIVE, "Agent:main:CHAT", "3", session),
        (FOUNDER, "chat", "4", None),
        (FOUNDER, &format!("u~{NEW}:main"), "4a", None),
        (UNKNOWN, "chat", "4b", session),
        (NEW, "chat", "5", None),
        (ACTIVE, "other", "5", idempotency),
        (NEW, "other", "5a", None),
        (ACTIVE, &key_of(NEW), "6", Some("another account's")),
        (NEW, &key_of(NEW), "7", None),
        (NEW, "room", "8", None),
        (ACTIVE, "room", "9", None),
        (NEW, "main", "10", None),
        (ACTIVE, "main", "11", None),
    ] {
        match (pair.run(turn(account, key, run)).await, expected) {
            (Ok(_), None) => {}
            (Err(error), Some(cause)) => assert_has(error, cause),
            (result, _) => panic!("turn {run}: {result:?}"),
        }
    }
    pair.forward("sessions.delete", json!({"key": "chat"}))
        .await
        .unwrap();
    pair.run(turn(ACTIVE, "chat", "12")).await.unwrap();
}

#[tokio::test]
async fn a_room_stores_nothing_that_is_one_accounts() {
    let settings = format!(
        "{BROKER}conversations.shared = ['room']
        segments = [
            {{ name = 'own', query = \"SELECT 'private to ' || $1\" }},
            {{ name = 'pulled', query = \"SELECT 'private to ' || $1\", deliver = 'on-demand' }},
            {{ name = 'all', query = \"SELECT 'for everyone'\", groups = true }},
        ]"
    );
    let (proxy, mut gateway) = start(&settings).await;
    let (mut pair, _) = connect_with(&proxy, &mut gateway, &[(CALLER, NEW)]).await;
    let turn = |key: &str| json!({"sessionKey": key, "message": "hi"});
    assert_has(pair.run(turn("main")).await.unwrap(), "private to");
    let in_room = pair.run(turn("room")).await.unwrap();
    assert_has(&in_room, "for everyone");
    assert_lacks(&in_room, "private to");
    let child = json!({"sessionKey": "agent:main:subagent:1", "spawnedBy": "agent:main:room"});
    pair.gateway
        .send(json!({"type": "event", "event": "agent", "payload": child}).to_string())
        .await;
    assert_eq!(pair.client.json().await["payload"], child);
    assert_has(
        pair.run(turn("agent:main:subagent:1")).await.unwrap_err(),
        "shared conversation",
    );
    let bearer = format!("Bearer {}", token_in(&in_room));
    for path in ["/v1/me", "/v1/segments/pulled"] {
        let pulled = get(&proxy.url("broker", path), &[("authorization", &bearer)]).await;
        assert_eq!(pulled.status, 403, "{}", pulled.body);
    }
}

#[tokio::test]
async fn a_list_waits_for_the_turn_before_it_and_holds_up_nothing_after_it() {
    let mut app = StandIn::start().await;
    let segment = format!(
        "segments = [{{ name = 'a', url = 'http://127.0.0.1:{}', timeout = '10m' }}]",
        app.port
    );
    let (proxy, mut gateway) = start(&segment).await;
    let (mut pair, _) = connect_with(&proxy, &mut gateway, &[(CALLER, NEW)]).await;
    let main = json!({"sessionKey": "main"});
    pair.client
        .request("chat.send", json!({"sessionKey": "main", "message": "hi"}))
        .await;
    pair.client.request("sessions.list", json!({})).await;
    pair.client.request("chat.abort", main).await;
    app.request().await.reply(200, &[], "at last");

    // The list's question is never answered.
    assert_eq!(pair.gateway.json().await["method"], "chat.send");
    let next = [pair.gateway.json().await, pair.gateway.json().await];
    assert!(
        next.iter().any(|request| request["method"] == "chat.abort"),
        "{next:?}"
    );
}

#[tokio::test]
async fn a_long_key_is_no_accounts_id_where_any_id_would_be_found() {
    let settings = "database.query = 'SELECT $1 AS account_id'\ntiers = [{ name = 'customer' }]";
    let (proxy, mut gateway) = start(settings).await;
    let mut params = agent("7", "hi");
    params["sessionKey"] = "a-conversation-with-a-long-name".into();
    Pair::connect(&proxy, &mut gateway)
        .await
        .run(params)
        .await
        .unwrap();
}
