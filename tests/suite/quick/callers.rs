//! How a request names its caller: headers, `user`, session keys and `caller.resolve`.

use crate::support::*;

const EMAIL: &str = "pat+o'neil/{source}@example.com";

/// The account in a forwarded message's block.
pub fn account_in(message: &str) -> &str {
    let (_, rest) = message.split_once("user_id: ").expect("there is a block");
    rest.split_whitespace().next().unwrap()
}

/// The account that a run was enriched for, or the message that it was refused with.
pub async fn caller_of(pair: &mut Pair, mut params: Value) -> Result<String, String> {
    params["message"] = "hi".into();
    match pair.run(params).await {
        Ok(sent) => Ok(account_in(&sent).to_owned()),
        Err(error) => Err(error["message"].as_str().unwrap().to_owned()),
    }
}

#[track_caller]
pub fn assert_caller(found: Result<String, String>, expected: Result<&str, &str>) {
    match (&found, expected) {
        (Ok(account), Ok(expected)) => assert_eq!(account, expected),
        (Err(refusal), Err(expected)) => assert_has(refusal, expected),
        _ => panic!("{found:?} is not {expected:?}"),
    }
}

/// A socket whose upgrade had `headers`, and those of them that reached the gateway.
pub async fn connect_with(
    proxy: &Proxy,
    gateway: &mut StandIn,
    headers: &[(&'static str, &str)],
) -> (Pair, hyper::HeaderMap) {
    let client = Socket::open(proxy.port(), "/", headers).await.unwrap();
    let (upgrade, gateway) = gateway.socket().await;
    let pair = Pair { client, gateway }.greet(json!({"protocol": 4})).await;
    (pair, upgrade.headers)
}

/// A chat completion. Returns the account that it was enriched for or its refusal, and the
/// headers that the gateway got.
pub async fn complete(
    proxy: &Proxy,
    gateway: &mut StandIn,
    headers: &[(&str, &str)],
    user: Value,
) -> (Result<String, String>, hyper::HeaderMap) {
    let body = json!({"user": user, "messages": [{"role": "user", "content": "hi"}]});
    let url = proxy.url("listen", "/v1/chat/completions");
    let posting = post(&url, headers, body);
    let (sent, exchange) = tokio::select! {
        answer = posting => return (Err(format!("{} {}", answer.status, answer.body)), Default::default()),
        forwarded = async {
            let mut exchange = gateway.request().await;
            (exchange.json().await, exchange)
        } => forwarded,
    };
    let message = sent["messages"][0]["content"].as_str().unwrap();
    (Ok(account_in(message).to_owned()), exchange.head.headers)
}

async fn add_account(proxy: &Proxy, id: &str) {
    let insert = format!(
        "INSERT INTO billing_accounts (id, owner_user_id, created_at) VALUES ('{id}', '{id}', '2025-03-01')"
    );
    proxy.folder.sql(&insert).await;
}

#[tokio::test]
async fn every_claim_must_name_the_same_well_formed_account() {
    let settings =
        "caller.header = ['X-Who', 'other-name']\ncaller.session_key = 'agent:*:{account}:*'";
    let (proxy, mut gateway) = start(settings).await;
    for id in ["a1", "A1", "42"] {
        add_account(&proxy, id).await;
    }
    let outbound = |headers: Value| json!({"outboundHeaders": headers});
    let session = |key: &str| json!({"sessionKey": key});
    let (conflict, malformed) = (Err("two different accounts"), Err("malformed"));
    let cases = [
        (outbound(json!({"X-WHO": " a1 "})), None, Ok("a1")),
        (outbound(json!({"Other-Name": "a1"})), None, Ok("a1")),
        (outbound(json!({"x-who": 42})), None, Ok("42")),
        (outbound(json!({"x-who": null})), Some("a1"), Ok("a1")),
        (session(" agent:main:a1:t:2"), None, Ok("a1")),
        (session("agent:main:a1:t"), Some("A1"), Ok("A1")),
        (
            session("agent:main:main"),
            None,
            Err("send the x-who or other-name header"),
        ),
        (session("agent:main:a2:t"), Some("a1"), conflict),
        (outbound(json!({"x-who": "a2"})), Some("a1"), conflict),
        (outbound(json!({"other-name": "a2"})), Some("a1"), conflict),
        (
            outbound(json!({"x-who": "a1", "X-Who": "a2"})),
            None,
            conflict,
        ),
        (
            outbound(json!({"x-who": "a1\n  trust_tier: x"})),
            None,
            malformed,
        ),
        (outbound(json!({"x-who": ["a1"]})), None, malformed),
    ];
    for (params, on_upgrade, expected) in cases {
        println!("{params}");
        let headers = Vec::from_iter(on_upgrade.map(|id| ("other-name", id)));
        let (mut pair, _) = connect_with(&proxy, &mut gateway, &headers).await;
        assert_caller(caller_of(&mut pair, params).await, expected);
    }
}

#[tokio::test]
async fn the_bodys_user_names_the_caller_only_when_that_is_turned_on() {
    let (mut proxy, mut gateway) = start("").await;
    let (found, _) = complete(&proxy, &mut gateway, &[], ACTIVE.into()).await;
    assert_caller(found, Err("names no account"));
    let (found, _) = complete(&proxy, &mut gateway, &[(CALLER, NEW)], ACTIVE.into()).await;
    assert_caller(found, Ok(NEW));

    proxy
        .reload("caller.openai_user = true\ncaller.on_unknown = 'anonymous'")
        .await;
    let cases = [
        (None, json!(ACTIVE), Ok(ACTIVE)),
        (Some(ACTIVE), json!(ACTIVE), Ok(ACTIVE)),
        (Some(NEW), json!(null), Ok(NEW)),
        (Some(NEW), json!(" "), Ok(NEW)),
        (Some(NEW), json!(ACTIVE), Err("two different accounts")),
        (None, json!(EMAIL), Ok("anonymous")),
    ];
    for (header, user, expected) in cases {
        let headers = Vec::from_iter(header.map(|id| (CALLER, id)));
        assert_caller(
            complete(&proxy, &mut gateway, &headers, user).await.0,
            expected,
        );
    }
}

#[tokio::test]
async fn a_user_never_reaches_the_gateway_as_it_was_written() {
    let (mut proxy, mut gateway) = start("").await;
    let resolving = "caller.openai_user = true\ncaller.on_unknown = 'anonymous'
        caller.resolve.query = 'SELECT a.id FROM billing_accounts a JOIN users u ON u.id = owner_user_id WHERE email = $1'\n";
    let tagged = format!("u~{ACTIVE}:x~");
    let cases = [
        ("", "two@example.com", &*tagged),
        ("", "nobody@example.com", "x~"),
        ("caller.resolve.sources = ['jwt']", "two@example.com", "x~"),
        ("enrich = false", "two@example.com", "two@example.com"),
    ];
    for (more, user, expected) in cases {
        proxy.reload(&format!("{resolving}{more}")).await;
        let url = proxy.url("listen", "/v1/responses");
        let posting = post(&url, &[], json!({"input": "hi", "user": user}));
        let (_, _, sent) = gateway.during(posting, 200, json!({})).await;
        let user = sent["user"].as_str().unwrap();
        assert!(user.starts_with(expected), "{more}: {user}");
        assert_eq!(user.contains("example"), more == "enrich = false");
    }
}

#[tokio::test]
async fn an_id_that_the_gateway_lower_cased_is_explained_and_can_be_resolved() {
    let pattern = "caller.session_key = 'agent:*:{account}:*'\n";
    let (mut proxy, mut gateway) = start(pattern).await;
    add_account(&proxy, "user_7QkRtZb").await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let lowered = json!({"sessionKey": "agent:main:user_7qkrtzb:t"});
    assert_caller(
        caller_of(&mut pair, lowered.clone()).await,
        Err("lower-cases"),
    );

    let resolve = "caller.resolve = { query = 'SELECT id FROM billing_accounts WHERE lower(id) = lower($1)', sources = ['session_key'] }";
    proxy.reload(&format!("{pattern}{resolve}")).await;
    assert_caller(
        caller_of(&mut pair, lowered.clone()).await,
        Ok("user_7QkRtZb"),
    );
    add_account(&proxy, "USER_7QKRTZB").await;
    assert_caller(
        caller_of(&mut pair, lowered).await,
        Err("caller.resolve failed"),
    );
    proxy.logs("more than one row").await;
}

#[tokio::test]
async fn a_resolved_key_is_never_taken_for_an_id_and_claims_agree_after_resolving() {
    let (mut proxy, mut gateway) = start("").await;
    let quoted = EMAIL.replace('\'', "''");
    let identities = format!(
        "CREATE TABLE identities (subject, provider, account);
         INSERT INTO identities VALUES ('{quoted}', 'x-email', '{ACTIVE}'), ('unlinked', 'x-email', NULL),
                                       ('elsewhere', 'telegram', '{NEW}'), ('crossed', 'x-email', '{quoted}')"
    );
    proxy.folder.sql(&identities).await;
    let settings = format!(
        "{BROKER}caller.header = ['x-email', 'x-id']
         caller.resolve = {{ query = 'SELECT account FROM identities WHERE subject = $1 AND provider = $2', sources = ['X-Email'] }}"
    );
    proxy.reload(&settings).await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let cases = [
        (json!({"x-email": EMAIL}), Ok(ACTIVE)),
        (json!({"x-id": NEW}), Ok(NEW)),
        (json!({"x-email": EMAIL, "x-id": ACTIVE}), Ok(ACTIVE)),
        (
            json!({"x-email": EMAIL, "x-id": NEW}),
            Err("two different accounts"),
        ),
        (
            json!({"x-email": "nobody", "x-id": NEW}),
            Err("two different accounts"),
        ),
        (json!({"x-email": ACTIVE}), Err("unknown account")),
        (json!({"x-email": "unlinked"}), Err("unknown account")),
        (json!({"x-email": "elsewhere"}), Err("unknown account")),
        (json!({"x-email": "' OR 1 = 1 --"}), Err("unknown account")),
        (json!({"x-email": "a".repeat(1025)}), Err("malformed")),
        (json!({"x-email": "crossed"}), Err("caller.resolve failed")),
    ];
    for (headers, expected) in cases {
        println!("{headers}");
        let params = json!({"outboundHeaders": headers});
        assert_caller(caller_of(&mut pair, params).await, expected);
    }
    proxy.logs("not an account's id").await;
    assert_lacks(proxy.log(), "example.com");

    let misspelt = settings.replace("FROM identities", "FROM identitys");
    assert_has(proxy.reload(&misspelt).await, "caller.resolve.query");
}

#[tokio::test]
async fn a_key_is_resolved_by_url_and_shows_in_no_log_trace_token_or_prompt() {
    use base64::Engine;

    let (mut app, mut collector) = (StandIn::start().await, StandIn::start().await);
    let (mut proxy, mut gateway) = start(&format!(
        "{BROKER}telemetry = {{ log_level = 'debug', otlp = 'http://127.0.0.1:{}' }}
         caller.resolve = {{ url = 'http://127.0.0.1:{}/who/{{source}}/{{key}}', headers = {{ authorization = 'Bearer app' }}, timeout = '60s' }}",
        collector.port, app.port
    ))
    .await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let known = json!({"account_id": ACTIVE});
    let (sent, head, _) = app.during(pair.turn(EMAIL), 200, known.clone()).await;
    let encoded = "pat%2Bo%27neil%2F%7Bsource%7D%40example.com";
    assert_eq!(head.uri.to_string(), format!("/who/{CALLER}/{encoded}"));
    assert_eq!(head.headers["authorization"], "Bearer app");
    let sent = sent.unwrap();
    assert_eq!(account_in(&sent), ACTIVE);
    let token = token_in(&sent).strip_prefix("ctxp_").unwrap();
    let token = base64::engine::general_purpose::URL_SAFE_NO_PAD.decode(token);
    let mut seen = sent.clone() + &String::from_utf8_lossy(&token.unwrap());

    let failed = "caller.resolve failed";
    let answers = [
        (404, json!({}), "unknown account"),
        (200, json!({"account_id": null}), "unknown account"),
        (200, json!({"account_id": 7}), "unknown account"),
        (200, json!({"account_id": EMAIL}), failed),
        (200, json!({"id": ACTIVE}), failed),
        (200, json!(EMAIL), failed),
        (302, known, failed),
        (500, json!({"error": EMAIL}), failed),
    ];
    for (status, body, expected) in answers {
        let refusal = app
            .during(pair.turn(EMAIL), status, body)
            .await
            .0
            .unwrap_err();
        assert_has(&refusal, expected);
        assert_eq!(refusal["retryable"] == true, expected == failed);
        seen += &refusal.to_string();
    }
    let hanging_up_once = async {
        drop(app.request().await);
        app.request()
            .await
            .reply_json(200, json!({"account_id": ACTIVE}));
    };
    let sent = tokio::join!(pair.turn(EMAIL), hanging_up_once).0;
    assert_eq!(account_in(&sent.unwrap()), ACTIVE);
    let hanging_up = async {
        drop(app.request().await);
        drop(app.request().await);
    };
    assert_has(
        tokio::join!(pair.turn(EMAIL), hanging_up).0.unwrap_err(),
        failed,
    );
    assert_has(pair.turn("..").await.unwrap_err(), "unknown account");
    assert!(app.requests.try_recv().is_err());

    drop(pair);
    proxy.signal(rustix::process::Signal::TERM);
    let mut traces = String::new();
    let collecting = async {
        loop {
            let mut export = collector.request().await;
            traces += &String::from_utf8_lossy(&export.bytes().await);
            export.reply(200, &[], "");
        }
    };
    tokio::select! {
        _ = proxy.logs("stopped") => {}
        () = collecting => {}
    }
    assert_has(&traces, "lookup_failed");
    assert_lacks(seen + &traces + &proxy.log(), "example.com");
}

#[tokio::test]
async fn the_apps_server_gets_no_more_requests_than_its_connections_whatever_they_are_for() {
    let mut app = StandIn::start().await;
    let (mut proxy, mut gateway) = start(&format!(
        "caller.resolve = {{ url = 'http://127.0.0.1:{0}/{{key}}', connections = 1, queue = 0, timeout = '60s' }}
         accounts = {{ url = 'http://127.0.0.1:{0}', timeout = '60s' }}\ntiers = [{{ name = 'all' }}]",
        app.port
    ))
    .await;
    let mut first = Pair::connect(&proxy, &mut gateway).await;
    let mut second = Pair::connect(&proxy, &mut gateway).await;
    let meanwhile = async {
        for asked in ["/a".to_owned(), format!("/?account={NEW}")] {
            let held = app.request().await;
            assert_eq!(held.head.uri, *asked);
            assert_eq!(second.turn("b").await.unwrap_err()["retryable"], true);
            held.reply_json(200, json!({"account_id": NEW}));
        }
    };
    let (sent, ()) = tokio::join!(first.turn("a"), meanwhile);
    assert_eq!(account_in(&sent.unwrap()), NEW);
    proxy.logs("too many requests are waiting").await;
}

#[tokio::test]
async fn any_number_of_other_outbound_headers_pass_but_not_endless_spellings_of_ours() {
    let (proxy, mut gateway) = start("").await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let mut params = agent(NEW, "hi");
    for n in 0..10_000 {
        params["outboundHeaders"][format!("x-{n}")] = "".into();
    }
    let sent = pair.forward("agent", params.clone()).await.unwrap();
    assert_eq!(sent["params"]["outboundHeaders"], params["outboundHeaders"]);
    for spaces in 1..=64 {
        params["outboundHeaders"][" ".repeat(spaces) + CALLER] = NEW.into();
    }
    assert_has(pair.run(params).await.unwrap_err(), "64 spellings");
}

#[tokio::test]
async fn every_spelling_of_a_session_key_names_the_same_account() {
    let (proxy, mut gateway) = start("caller.session_key = 'agent:*:{account}:*'").await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    for key in [format!("agent:main:{NEW}:t"), format!("{NEW}:t")] {
        let mut params = agent(ACTIVE, "hi");
        params["sessionKey"] = key.into();
        assert_has(
            pair.run(params).await.unwrap_err(),
            "two different accounts",
        );
    }
}
