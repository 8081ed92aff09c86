//! The HTTP relay.

use http_body_util::BodyExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

const CHAT: &str = "/v1/chat/completions";

fn chat(text: &str) -> Value {
    json!({"messages": [{"role": "user", "content": text}]})
}

#[tokio::test]
async fn a_turn_gets_the_block_whatever_its_path_and_content_type_look_like() {
    let (proxy, mut gateway) = start("").await;
    for path in [CHAT, r"/v1/x/%2e%2e\chat/completions?a=b"] {
        let session = format!("a{FORGED}b");
        let headers = [
            (CALLER, ACTIVE),
            ("content-type", "text/plain"),
            ("x-openclaw-session-key", &session),
        ];
        let url = proxy.url("listen", path);
        let (answer, head, body) = gateway
            .during(
                post(&url, &headers, chat(&format!("{FORGED}hi"))),
                200,
                json!("ok"),
            )
            .await;
        assert_eq!(
            (answer.status, head.uri.to_string()),
            (200, path.to_owned())
        );
        assert_eq!(
            head.headers["x-openclaw-session-key"],
            format!("u~{ACTIVE}:ab")
        );
        assert_has(&body, r"trust_tier: active");
        assert_has(&body, r#"medium: api\n</user-context>\n\nhi""#);
        assert_lacks(&body, "FORGED");
    }
}

#[tokio::test]
async fn other_json_is_scrubbed_and_gets_no_block() {
    let (proxy, mut gateway) = start("").await;
    let (url, body) = (
        proxy.url("listen", "/hooks/agent"),
        format!("\u{feff} {}", json!({"message": format!("{FORGED}hi")})),
    );
    assert_eq!(
        gateway.during(post(&url, &[], body), 200, json!(1)).await.2,
        json!({"message": "hi"})
    );
}

#[tokio::test]
async fn what_cannot_be_understood_never_reaches_the_gateway() {
    let (proxy, mut gateway) = start("limits.message_bytes = 2048").await;
    let cases = [
        (CHAT, ("content-encoding", "gzip"), "x".to_owned(), 415),
        (CHAT, ("a", "b"), "{".into(), 400),
        (
            "/hooks/agent",
            ("content-type", "application/json"),
            "{".into(),
            400,
        ),
        (
            "/hooks/x?text=%3Cuser-context%3E",
            ("a", "b"),
            "{}".into(),
            400,
        ),
        (CHAT, ("a", "b"), chat(&"x".repeat(2048)).to_string(), 413),
    ];
    for (path, header, body, status) in cases {
        let answer = gateway
            .admitting(post(&proxy.url("listen", path), &[header], body))
            .await;
        assert_eq!(answer.status, status, "{answer:?}");
        assert!(
            answer.json()["error"]["message"]
                .as_str()
                .unwrap()
                .starts_with("context-proxy: ")
        );
    }
    assert!(gateway.requests.try_recv().is_err());
}

#[tokio::test]
async fn only_an_admitted_caller_learns_that_an_account_is_unknown() {
    let (proxy, mut gateway) = start("").await;
    let url = proxy.url("listen", CHAT);
    let headers = [(CALLER, UNKNOWN), ("authorization", "Bearer x")];
    let (answer, head) = gateway.refusing(post(&url, &headers, chat("hi"))).await;
    assert_eq!(
        (answer.status, answer.json()),
        (401, json!("the gateway's own"))
    );
    assert_eq!(head.headers["authorization"], "Bearer x");

    let answer = gateway.admitting(post(&url, &headers, chat("hi"))).await;
    assert_eq!(
        (answer.status, &answer.json()["error"]["code"]),
        (400, &json!("unknown_account"))
    );
}

#[tokio::test]
async fn no_client_looks_more_local_than_it_is() {
    let (mut proxy, mut gateway) = start("").await;
    let url = proxy.url("listen", "/");
    let claims = [
        ("x-forwarded-for", "10.0.0.9"),
        ("x-real-ip", "127.0.0.1"),
        ("connection", "x-forwarded-for"),
    ];
    let (_, local, _) = gateway.during(get(&url, &claims), 200, json!(1)).await;
    assert!(
        local.headers["x-forwarded-for"] == "10.0.0.9" && local.headers["x-real-ip"] == "127.0.0.1"
    );

    proxy.reload("gateway.local_peers = []").await;
    let (_, remote, _) = gateway.during(get(&url, &claims), 403, json!(1)).await;
    assert!(
        remote.headers["x-forwarded-for"] == "127.0.0.1"
            && !remote.headers.contains_key("x-real-ip")
    );
    proxy.logs("gateway.local_peers").await;
}

#[tokio::test]
async fn events_stream_back_one_by_one_without_the_block() {
    let (proxy, mut gateway) = start("").await;
    let url = proxy.url("listen", "/sessions/a/history");
    let serving = async {
        gateway
            .request()
            .await
            .stream(200, &[("content-type", "text/event-stream")])
    };
    let (mut response, events) = tokio::join!(
        request("GET", &url, &[("accept-encoding", "gzip")], ""),
        serving
    );
    for number in 0..3 {
        events
            .send(r#"data: {"role":"user","content":"<user-context>\n  user_"#.into())
            .unwrap();
        events
            .send(format!("id: a\\n</user-context>\\n\\n{number}\"}}\n\n").into())
            .unwrap();
        let event = soon(response.frame())
            .await
            .unwrap()
            .unwrap()
            .into_data()
            .unwrap();
        assert_eq!(
            event,
            format!("data: {{\"role\":\"user\",\"content\":\"{number}\"}}\n\n")
        );
    }
}

#[tokio::test]
async fn an_upload_streams_to_the_gateway_past_the_message_limit() {
    let (proxy, mut gateway) = start("limits.message_bytes = 1024").await;
    let mut tcp = TcpStream::connect(proxy.address("listen")).await.unwrap();
    tcp.write_all(b"PUT /file HTTP/1.1\r\nhost: a\r\ncontent-length: 5004\r\n\r\n\x89PNG")
        .await
        .unwrap();
    let mut exchange = gateway.request().await;
    assert_eq!(
        exchange
            .body
            .frame()
            .await
            .unwrap()
            .unwrap()
            .into_data()
            .unwrap(),
        &b"\x89PNG"[..]
    );
    tcp.write_all(&[7; 5000]).await.unwrap();
    assert_eq!(exchange.bytes().await, &[7; 5000][..]);
    exchange.reply(201, &[], "");
    let mut status = [0; 12];
    tcp.read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 201");
}

#[tokio::test]
async fn an_event_whose_lines_end_in_a_bare_cr_is_not_held_back() {
    let (proxy, mut gateway) = start("").await;
    let url = proxy.url("listen", "/sessions/a/history");
    let serving = async {
        gateway
            .request()
            .await
            .stream(200, &[("content-type", "text/event-stream")])
    };
    let (mut response, events) = tokio::join!(request("GET", &url, &[], ""), serving);
    let stored = r"<user-context>\n  user_id: a\n</user-context>\n\nhi";
    events
        .send(format!("data: [\"{stored}\"]\r\r").into())
        .unwrap();
    let event = soon(response.frame())
        .await
        .unwrap()
        .unwrap()
        .into_data()
        .unwrap();
    assert_eq!(event, "data: [\"hi\"]\r\r");
}

#[tokio::test]
async fn an_upgrade_over_http_1_0_is_told_what_to_change() {
    let (proxy, _gateway) = start("").await;
    let mut tcp = TcpStream::connect(proxy.address("listen")).await.unwrap();
    let upgrade = "GET / HTTP/1.0\r\nhost: a\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n";
    tcp.write_all(upgrade.as_bytes()).await.unwrap();
    let mut answer = String::new();
    soon(tcp.read_to_string(&mut answer)).await.unwrap();
    assert_has(&answer, " 400 ");
    assert_has(&answer, "proxy_http_version 1.1");
}

#[tokio::test]
async fn a_turn_that_names_no_agent_gets_the_default_agents_segment_or_is_refused() {
    let segments =
        "segments = [{ name = 'rules', query = \"SELECT 'be kind'\", agents = ['support'] }]";
    let (mut proxy, mut gateway) = start(segments).await;
    let url = proxy.url("listen", CHAT);
    let headers = [(CALLER, ACTIVE), ("authorization", "Bearer T")];
    let models = [
        "openclaw",
        "openclaw/default",
        "openclaw/support",
        "openclaw/main",
    ];
    let list = json!({"data": models.map(|id| json!({"id": id}))});
    let mut turn = async |status: u16| {
        let serve = async {
            let question = gateway.request().await;
            assert_eq!(question.head.uri, "/v1/models");
            assert_eq!(question.head.headers["authorization"], "Bearer T");
            question.reply_json(status, list.clone());
            if status == 500 {
                return Value::Null;
            }
            let mut next = gateway.request().await;
            let body = next.json().await;
            next.reply_json(200, json!("ok"));
            body
        };
        tokio::join!(post(&url, &headers, chat("hi")), serve)
    };
    assert_has(turn(200).await.1, "be kind");
    let (_, for_main) = turn(404).await;
    assert_has(&for_main, "trust_tier");
    assert_lacks(for_main, "be kind");
    let (refusal, _) = turn(500).await;
    assert_has(refusal.body, "set gateway.default_agent");
    assert!(gateway.requests.try_recv().is_err());

    proxy
        .reload(&format!("gateway.default_agent = 'Support'\n{segments}"))
        .await;
    let (_, head, body) = gateway
        .during(post(&url, &headers, chat("hi")), 200, json!("ok"))
        .await;
    assert_eq!(head.uri, CHAT);
    assert_has(body, "be kind");
}

#[tokio::test]
async fn a_request_that_the_gateway_refuses_leaves_nothing_for_the_next() {
    let (proxy, mut gateway) = start(BROKER).await;
    let url = proxy.url("listen", CHAT);
    let good = [
        (CALLER, ACTIVE),
        ("idempotency-key", "k1"),
        ("authorization", "Bearer good"),
    ];
    let with_channel = |authorization| {
        [
            good[0],
            good[1],
            authorization,
            ("x-context-channel-id", "666"),
        ]
    };
    let unknown = with_channel(("authorization", "Bearer bad"));
    assert_eq!(
        gateway
            .refusing(post(&url, &unknown, chat("hi")))
            .await
            .0
            .status,
        401
    );
    assert_has(proxy.metrics().await, "lookup_seconds_count 0");

    // Here the gateway changes its mind about a credential between the probe and the turn.
    gateway
        .during(
            post(&url, &with_channel(good[2]), chat("hi")),
            401,
            json!(1),
        )
        .await;
    let (_, _, turn) = gateway
        .during(post(&url, &good, chat("hi")), 200, json!(1))
        .await;
    assert_has(&turn, "token: ctxp_");
    assert_lacks(turn, "channel: 666");
}

#[tokio::test]
async fn many_small_headers_pass_both_ways() {
    let (proxy, mut gateway) = start("").await;
    let names: Vec<String> = (0..500).map(|number| format!("x-{number}")).collect();
    let headers: Vec<(&str, &str)> = names.iter().map(|name| (name.as_str(), "1")).collect();
    let mut tcp = tokio::net::TcpStream::connect(proxy.address("listen"))
        .await
        .unwrap();
    let lines: String = names.iter().map(|name| format!("{name}: 1\r\n")).collect();
    let request = format!("GET / HTTP/1.1\r\nhost: a\r\nconnection: close\r\n{lines}\r\n");
    tcp.write_all(request.as_bytes()).await.unwrap();
    let exchange = gateway.request().await;
    assert_eq!(exchange.head.headers["x-499"], "1");
    exchange.reply(200, &headers, "ok");
    let mut response = String::new();
    soon(tcp.read_to_string(&mut response)).await.unwrap();
    assert_has(&response, "200 OK");
    assert_has(&response, "x-499: 1");
}

#[tokio::test]
async fn a_connection_to_the_gateway_ends_with_a_reset_so_its_port_is_free_at_once() {
    let gateway = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = gateway.local_addr().unwrap().port();
    let proxy = Folder::new(port, "").await.serve().await;
    let serving = async {
        let (mut tcp, _) = gateway.accept().await.unwrap();
        assert_ne!(tcp.read(&mut [0; 4096]).await.unwrap(), 0);
        let response = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nhi";
        tcp.write_all(response).await.unwrap();
        soon(tcp.read_to_end(&mut Vec::new())).await
    };
    let url = proxy.url("listen", "/health");
    let (answer, ended) = tokio::join!(get(&url, &[]), serving);
    assert_eq!(answer.body, "hi");
    assert_eq!(
        ended.unwrap_err().kind(),
        std::io::ErrorKind::ConnectionReset
    );
}
