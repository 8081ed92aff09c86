//! A stand-in gateway that does as little as it can. A run streams `params.frames` deltas of 0.9 KB,
//! 50 a second, and then replies. If it streamed, the reply is the start of the message that it got.
//!
//! A user's client may not send `frames`. Its run has the label `FRAMES/SHARE`, and of its deltas only
//! one in SHARE is its own, as on a gateway that sends everyone's events to everyone.

use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpSocket, TcpStream};
use tokio::runtime::Handle;
use tokio_tungstenite::tungstenite::Message;

/// Serves on a thread of its own, and returns the port.
pub fn start() -> u16 {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let (port, runtime) = (socket.local_addr().unwrap().port(), super::runtime());
    let listener = runtime.block_on(async { socket.listen(4096).unwrap() });
    let apart = super::runtime();
    let neighbours = apart.handle().clone();
    std::thread::spawn(move || {
        super::yield_the_cpu_to_others();
        apart.block_on(std::future::pending::<()>());
    });
    std::thread::spawn(move || {
        runtime.block_on(async {
            while let Ok((tcp, _)) = listener.accept().await {
                tokio::spawn(route(tcp, neighbours.clone()));
            }
        });
    });
    port
}

async fn route(tcp: TcpStream, neighbours: Handle) -> anyhow::Result<()> {
    let mut start = [0; 6];
    tcp.peek(&mut start).await?;
    if &start == b"GET / " {
        return converse(tcp).await;
    }
    let tcp = tcp.into_std()?;
    neighbours.spawn(async move {
        let tcp = TcpStream::from_std(tcp)?;
        if start.starts_with(b"POST") {
            refuse(tcp).await
        } else {
            converse(tcp).await
        }
    });
    Ok(())
}

/// No HTTP caller has the token.
async fn refuse(mut tcp: TcpStream) -> anyhow::Result<()> {
    tcp.readable().await?;
    tcp.write_all(b"HTTP/1.1 401 Unauthorized\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
        .await?;
    tokio::io::copy(&mut tcp, &mut tokio::io::sink()).await?;
    Ok(())
}

const RUN: &str = "1024d14e-18d2-4b14-ad4d-677081cc0b34";

fn delta(key: &str) -> Message {
    let text =
        "The proxy reads each frame once, and \\\"most\\\" need no edit; context is <b>added</b> upstream. ".repeat(7);
    format!(
        r#"{{"type":"event","event":"agent","payload":{{"runId":"{RUN}","stream":"assistant","data":{{"text":"{text}","delta":" upstream."}},"sessionKey":"{key}","seq":3,"ts":1798176095424}},"seq":8}}"#
    )
    .into()
}

/// How many deltas a run has, and one in how many is its own.
fn stream(params: &Value) -> Option<(u64, u64)> {
    let Some(script) = params["extraSystemPrompt"].as_str() else {
        return Some((params["frames"].as_u64()?, 1));
    };
    let (frames, share) = script.split_once('/')?;
    Some((frames.parse().ok()?, share.parse().ok()?))
}

async fn converse(tcp: TcpStream) -> anyhow::Result<()> {
    tcp.set_nodelay(true)?;
    let mut socket = tokio_tungstenite::accept_async_with_config(tcp, super::lean()).await?;
    socket
        .send(r#"{"type":"event","event":"connect.challenge","payload":{"nonce":"n"}}"#.into())
        .await?;
    while let Some(message) = socket.next().await {
        let Message::Text(text) = message? else {
            continue;
        };
        let request: Value = serde_json::from_str(&text)?;
        let answer = |payload: Value| {
            format!(
                r#"{{"type":"res","id":{},"ok":true,"payload":{payload}}}"#,
                request["id"]
            )
            .into()
        };
        let stream = stream(&request["params"]);
        if let Some((frames, share)) = stream {
            socket.send(answer(json!({"status": "accepted"}))).await?;
            let own = delta(request["params"]["sessionKey"].as_str().unwrap_or_default());
            let anothers = delta(&format!("agent:main:{RUN}:1"));
            let mut ticks = tokio::time::interval(Duration::from_millis(20));
            for number in 0..frames {
                ticks.tick().await;
                socket
                    .send(if number % share == 0 {
                        own.clone()
                    } else {
                        anothers.clone()
                    })
                    .await?;
            }
        }
        let payload = match request["params"]["message"].as_str() {
            Some(message) => {
                let text = if stream.is_some() {
                    &message[..message.floor_char_boundary(200)]
                } else {
                    "Add it under `tools`."
                };
                json!({"status": "ok", "result": {"payloads": [{"text": text}]}})
            }
            None => json!({"type": "hello-ok", "protocol": 4}),
        };
        socket.send(answer(payload)).await?;
    }
    Ok(())
}
