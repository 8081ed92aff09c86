//! No client, stranger or dependency stalls the others, or holds memory without bound.

use std::process::Stdio;

use futures_util::future::join_all;
use futures_util::{SinkExt, StreamExt};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::Message;

use crate::support::*;

const CHAT: &str = "/v1/chat/completions";
const MIB: usize = 1 << 20;

fn chat(text: &str) -> Value {
    json!({"messages": [{"role": "user", "content": text}]})
}

/// A request with no token that announces `size` bytes, and sends the first of them.
async fn unfinished(proxy: &Proxy, path: &str, size: usize) -> TcpStream {
    let mut tcp = TcpStream::connect(proxy.address("listen")).await.unwrap();
    let head = format!(
        "POST {path} HTTP/1.1\r\nhost: a\r\nconnection: close\r\ncontent-length: {size}\r\n\r\n{{"
    );
    tcp.write_all(head.as_bytes()).await.unwrap();
    tcp
}

async fn response(mut tcp: impl AsyncReadExt + Unpin) -> String {
    let mut bytes = Vec::new();
    soon(tcp.read_to_end(&mut bytes)).await.ok();
    String::from_utf8(bytes).unwrap()
}

async fn metric_shows(proxy: &Proxy, sample: &str) {
    let line = format!("\ncontext_proxy_{sample}\n");
    eventually(async || proxy.metrics().await.contains(&line)).await;
}

/// Answers as a gateway whose token is `good`, until it has been given a turn with it.
async fn until_a_turn(gateway: &mut StandIn) -> Value {
    loop {
        let mut exchange = gateway.any_request().await;
        let body = exchange.json().await;
        match exchange.head.headers.get("authorization") {
            None => exchange.reply_json(401, json!("who?")),
            Some(_) if body == json!({}) => exchange.reply_json(400, json!("no message")),
            Some(_) => {
                exchange.reply_json(200, json!("ok"));
                return body;
            }
        }
    }
}

#[tokio::test]
async fn strangers_hold_only_their_share_of_memory_and_a_good_client_gets_past_them() {
    let (proxy, mut gateway) = start("limits.handshake = '10m'").await;
    let hogs = [
        unfinished(&proxy, "/hooks/agent", 24 * MIB).await,
        unfinished(&proxy, "/hooks/agent", 24 * MIB).await,
    ];
    metric_shows(&proxy, &format!("buffered_bytes {}", 48 * MIB)).await;

    let refused = response(unfinished(&proxy, "/hooks/agent", 24 * MIB).await).await;
    assert_has(&refused, "HTTP/1.1 503");
    assert_has(&refused, "limits.buffered_bytes");
    let stranger = response(unfinished(&proxy, CHAT, 24 * MIB).await);
    let (answer, _) = gateway.refusing(stranger).await;
    assert!(answer.starts_with("HTTP/1.1 401"), "{answer}");

    let url = proxy.url("listen", CHAT);
    let headers = [(CALLER, ACTIVE), ("authorization", "Bearer good")];
    let sending = post(&url, &headers, chat(&"x".repeat(10 * MIB)));
    let (answer, turn) = tokio::join!(sending, until_a_turn(&mut gateway));
    assert_eq!(answer.status, 200);
    assert!(turn.to_string().contains("trust_tier: active"));
    drop(hogs);
    metric_shows(&proxy, "buffered_bytes 0").await;
}

#[tokio::test]
async fn a_body_that_trickles_meets_a_deadline_as_a_whole() {
    let (proxy, mut gateway) = start("limits.upload = '300ms'\nlimits.handshake = '10m'").await;
    let (reading, mut writing) = unfinished(&proxy, CHAT, MIB).await.into_split();
    let trickle = eventually(async || writing.write_all(b" ").await.is_err());
    assert_has(
        tokio::join!(gateway.admitting(response(reading)), trickle).0,
        "limits.upload",
    );
}

#[tokio::test]
async fn a_crowd_of_strangers_gets_no_look_ups_and_a_good_client_is_served_among_them() {
    let mut site = StandIn::start().await;
    let segment = format!(
        "segments = [{{ name = 'a', url = 'http://127.0.0.1:{}', timeout = '10m' }}]",
        site.port
    );
    let (proxy, mut gateway) = start(&segment).await;
    let url = proxy.url("listen", CHAT);
    let stranger = || post(&url, &[(CALLER, NEW)], chat("hi"));

    let clients = async {
        let crowd = join_all((0..100).map(|_| stranger())).await;
        assert!(crowd.iter().all(|answer| answer.status == 401));
        let headers = [(CALLER, ACTIVE), ("authorization", "Bearer good")];
        site.during(post(&url, &headers, chat("hi")), 200, json!("news"))
            .await
            .0
    };
    let (answer, turn) = tokio::join!(clients, until_a_turn(&mut gateway));
    assert_eq!(answer.status, 200);
    assert_has(turn, "trust_tier: active");
    metric_shows(&proxy, "lookup_seconds_count 1").await;
}

#[tokio::test]
async fn work_for_a_client_that_has_left_is_dropped() {
    let mut site = StandIn::start().await;
    let segment = format!(
        "segments = [{{ name = 'a', url = 'http://127.0.0.1:{}', timeout = '10m' }}]",
        site.port
    );
    let (mut proxy, mut gateway) = start(&segment).await;
    let Pair {
        mut client,
        gateway: mut upstream,
    } = Pair::connect(&proxy, &mut gateway).await;
    client
        .request("agent", agent(NEW, &"large ".repeat(MIB / 2)))
        .await;
    let _unanswered = site.request().await;
    drop(client);
    assert!(!matches!(soon(upstream.stream.next()).await, Some(Ok(_))));
    let ended = proxy.logs("a socket ended").await;
    assert_eq!(
        (&ended["side"], &ended["reason"]),
        (&json!("client"), &json!("dropped"))
    );
    metric_shows(&proxy, "buffered_bytes 0").await;
}

#[tokio::test]
async fn a_socket_whose_gateway_never_reads_is_let_go() {
    let (mut proxy, mut gateway) = start("limits.stall = '1s'").await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let frame = Message::text(json!({"method": "x", "params": "x".repeat(MIB)}).to_string());
    for _ in 0..32 {
        soon(pair.client.stream.send(frame.clone())).await.ok();
    }
    let ended = proxy.logs("a socket ended").await;
    assert_eq!(
        (&ended["side"], &ended["reason"]),
        (&json!("gateway"), &json!("stalled"))
    );
    metric_shows(&proxy, "open_sockets 0").await;
}

/// The proxy with a standard error that is read only as far as the line with its addresses.
async fn unheard(folder: &Folder) -> (tokio::process::Child, impl Sized, Value) {
    let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_context-proxy"));
    command
        .args(["serve", "--config"])
        .arg(folder.path("proxy.toml"));
    let mut child = command
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    let first = soon(lines.next_line()).await.unwrap().unwrap();
    (child, lines, serde_json::from_str(&first).unwrap())
}

fn url(addresses: &Value, listener: &str, path: &str) -> String {
    format!("http://{}{path}", addresses[listener].as_str().unwrap())
}

#[tokio::test]
async fn a_log_that_nobody_reads_stops_neither_runs_nor_probes_nor_the_drain() {
    let mut gateway = StandIn::start().await;
    let folder = Folder::new(gateway.port, "").await;
    let (mut child, _unread, addresses) = unheard(&folder).await;
    let port = addresses["listen"]
        .as_str()
        .unwrap()
        .rsplit_once(':')
        .unwrap()
        .1;
    let client = Socket::open(port.parse().unwrap(), "/", &[]).await.unwrap();
    let mut pair = Pair {
        client,
        gateway: gateway.socket().await.1,
    }
    .greet(json!({}))
    .await;
    // Their lines are three times what a pipe holds.
    for _ in 0..1000 {
        pair.turn(NEW).await.unwrap();
    }
    assert_eq!(
        get(&url(&addresses, "admin", "/livez"), &[]).await.status,
        200
    );
    drop(pair);
    kill_process(
        Pid::from_raw(child.id().unwrap() as i32).unwrap(),
        Signal::TERM,
    )
    .unwrap();
    assert!(soon(child.wait()).await.unwrap().success());
}

#[tokio::test]
async fn an_audit_line_that_is_lost_is_counted() {
    let folder = Folder::new(1, BROKER).await;
    let (_child, log, addresses) = unheard(&folder).await;
    drop(log);
    assert_eq!(
        get(&url(&addresses, "broker", "/v1/me"), &[]).await.status,
        401
    );
    let metrics = url(&addresses, "admin", "/metrics");
    eventually(async || {
        get(&metrics, &[])
            .await
            .body
            .contains("audit_lines_lost_total 1")
    })
    .await;
}

#[tokio::test]
async fn runs_pipelined_on_one_conversation_read_their_segments_in_order() {
    let mut site = StandIn::start().await;
    let (proxy, mut gateway) = start(&format!(
        "segments = [{{ name = 'a', url = 'http://127.0.0.1:{}/{{account}}', timeout = '10m', deliver = 'on-change', groups = true }}]
        conversations.shared = ['shared']",
        site.port
    ))
    .await;
    let in_thread = |account: &str, thread: &str| {
        let mut params = agent(account, "hi");
        params["sessionKey"] = thread.into();
        params
    };
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    pair.client.request("agent", in_thread(NEW, "shared")).await;
    let first = site.request().await;
    pair.client
        .request("agent", in_thread(ACTIVE, "shared"))
        .await;
    metric_shows(&proxy, "lookup_seconds_count 2").await;

    // Another conversation is not held up, and its read comes before that of the run which waits.
    let mut other = Pair::connect(&proxy, &mut gateway).await;
    let (_, head, _) = site
        .during(other.run(in_thread(FOUNDER, "other")), 200, json!("x"))
        .await;
    assert_has(head.uri, FOUNDER);
    first.reply(200, &[], "old");
    site.request().await.reply(200, &[], "new");
    assert_has(pair.gateway.text().await, r"-->\nold\n");
    assert_has(pair.gateway.text().await, r"-->\nnew\n");
}

#[tokio::test]
async fn a_retry_never_gets_an_expired_token() {
    let (proxy, mut gateway) = start(&format!("{BROKER}broker.token_ttl = '1s'")).await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let mut params = agent(ACTIVE, "hi");
    params["idempotencyKey"] = "k".into();
    let first = pair.run(params.clone()).await.unwrap();
    let bearer = format!("Bearer {}", token_in(&first));
    let me = proxy.url("broker", "/v1/me");
    eventually(async || {
        get(&me, &[("authorization", &bearer)])
            .await
            .body
            .contains("expired")
    })
    .await;
    assert_ne!(token_in(&pair.run(params).await.unwrap()), token_in(&first));
}

#[tokio::test]
async fn a_segments_timeout_includes_the_wait_for_earlier_runs_and_holds_up_no_other_segment() {
    const RUNS: usize = 32;
    let mut site = StandIn::start().await;
    let (proxy, mut gateway) = start(&format!(
        "segments = [{{ name = 'locked', url = 'http://127.0.0.1:{}', timeout = '2s' }},\n\
         {{ name = 'free', query = \"SELECT 'be kind'\", required = true, timeout = '10m' }}]",
        site.port
    ))
    .await;
    let mut pair = Pair::connect(&proxy, &mut gateway).await;
    let mut params = agent(NEW, "hi");
    params["sessionKey"] = "thread".into();
    for _ in 0..RUNS {
        pair.client.request("agent", params.clone()).await;
    }
    for _ in 0..RUNS {
        let forwarded = pair.gateway.text().await;
        assert_has(&forwarded, "(unavailable: ");
        assert_has(&forwarded, "be kind");
    }
    // Had each run begun its timeout only when its turn came, each would have asked the site.
    let asked = std::iter::from_fn(|| site.requests.try_recv().ok()).count();
    assert!(asked < RUNS, "{asked}");
}
