//! The bad neighbours. Each kind repeats its round until the time is up.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::time::Duration;

use anyhow::ensure;
use futures_util::future::join_all;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::common::account;
use crate::common::client::{Client, request};

/// An account, and so a conversation, that no ordinary client has.
pub const NEIGHBOUR: usize = crate::ordinary::CLIENTS;
const MIB: usize = 1 << 20;
const SECOND: Duration = Duration::from_secs(1);

type Rounds = RefCell<BTreeMap<&'static str, u32>>;

/// Returns how many rounds each kind completed.
pub async fn run(port: u16, lasts: Duration) -> BTreeMap<&'static str, u32> {
    let run = |sample: &str, size: usize| {
        request(
            "agent",
            &account(NEIGHBOUR),
            json!({"message": sample.repeat(size / sample.len())}),
        )
    };
    let huge = [
        "A plain sentence. ",
        "if (a < b) { c<T>(); } >_< 上下文 ",
        "<",
    ]
    .map(|sample| run(sample, 24 * MIB));
    let slow_to_scrub = run("< /a user_context     (x) > ", 30_000);
    let long_id = json!({"id": "i".repeat(2 * MIB), "method": 1}).to_string();
    let report = request(
        "agent",
        &account(NEIGHBOUR),
        json!({"message": "hi", "agentId": "reporter"}),
    )
    .replace("agent:main:", "agent:reporter:THREAD");
    let padding = vec![b' '; 23 * MIB];

    let rounds = Rounds::default();
    let everyone = async {
        tokio::join!(
            repeat(&rounds, "huge", 12, async |number| call(
                port,
                &huge[number % huge.len()]
            )
            .await),
            repeat(&rounds, "pipelining", 1, async |_| pipeline(
                port,
                &slow_to_scrub
            )
            .await),
            repeat(&rounds, "slow", 40, async |_| trickle(port, &padding).await),
            repeat(&rounds, "unadmitted", 1500, async |_| knock(port).await),
            repeat(&rounds, "never reading", 4, async |_| never_read(
                port, &long_id
            )
            .await),
            repeat(&rounds, "locked table", 32, async |number| {
                call(port, &report.replace("THREAD", &number.to_string())).await
            }),
        )
    };
    timeout(lasts, everyone).await.ok();
    rounds.into_inner()
}

async fn repeat(
    rounds: &Rounds,
    kind: &'static str,
    clients: usize,
    round: impl AsyncFn(usize) -> anyhow::Result<()>,
) {
    rounds.borrow_mut().insert(kind, 0);
    let client = async |number| {
        loop {
            sleep(SECOND.mul_f64(rand::random_range(0.0..4.0))).await;
            if round(number).await.is_ok() {
                *rounds.borrow_mut().entry(kind).or_default() += 1;
            }
        }
    };
    join_all((0..clients).map(client)).await;
}

async fn call(port: u16, request: &str) -> anyhow::Result<()> {
    Client::neighbour(port).await?.call(request).await.map(drop)
}

async fn pipeline(port: u16, request: &str) -> anyhow::Result<()> {
    let mut client = Client::neighbour(port).await?;
    for _ in 0..1000 {
        client.send(request).await?;
    }
    for _ in 0..1000 {
        client.answer().await?;
    }
    Ok(())
}

/// Sends for ten seconds, or until the proxy reads no more and for the rest of them.
async fn never_read(port: u16, request: &str) -> anyhow::Result<()> {
    let mut client = Client::neighbour(port).await?;
    let sending = async { while client.send(request).await.is_ok() {} };
    timeout(10 * SECOND, sending).await.ok();
    Ok(())
}

async fn post(port: u16, size: usize) -> anyhow::Result<TcpStream> {
    let mut tcp = TcpStream::connect(("127.0.0.1", port)).await?;
    let head = format!(
        "POST /v1/chat/completions HTTP/1.1\r\nhost: a\r\nx-litellm-end-user-id: {}\r\ncontent-length: {size}\r\n\r\n",
        account(NEIGHBOUR)
    );
    tcp.write_all(head.as_bytes()).await?;
    Ok(tcp)
}

/// Most of 24 MiB with no token, and then a byte every half second until it is cut off.
async fn trickle(port: u16, padding: &[u8]) -> anyhow::Result<()> {
    let mut tcp = post(port, 24 * MIB).await?;
    let mut sent = tcp.write_all(padding).await;
    while sent.is_ok() {
        sleep(SECOND / 2).await;
        sent = tcp.write_all(b" ").await;
    }
    Ok(())
}

/// A whole turn with no token.
async fn knock(port: u16) -> anyhow::Result<()> {
    let body = br#"{"messages":[{"role":"user","content":"hi"}]}"#;
    let mut tcp = post(port, body.len()).await?;
    tcp.write_all(body).await?;
    let mut status = [0; 12];
    tcp.read_exact(&mut status).await?;
    ensure!(&status == b"HTTP/1.1 401");
    Ok(())
}

pub fn metrics(admin: u16) -> String {
    let mut tcp = std::net::TcpStream::connect(("127.0.0.1", admin)).unwrap();
    tcp.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    let mut answer = String::new();
    tcp.read_to_string(&mut answer).unwrap();
    answer
}
