//! A client that behaves as the web app does.

use std::time::{Duration, Instant};

use anyhow::Context;
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_tungstenite::WebSocketStream;
use tokio_util::either::Either;

pub struct Client {
    socket: WebSocketStream<Either<TcpStream, Box<TlsStream<TcpStream>>>>,
    /// Events received since `connect`.
    pub events: u64,
    accepted_at: Option<Instant>,
}

#[derive(Debug)]
pub struct Turn {
    pub answer: String,
    pub events: u64,
    pub accepted_after: Duration,
}

pub fn request(method: &str, account: &str, mut params: Value) -> String {
    params["outboundHeaders"] = json!({"x-litellm-end-user-id": account, "x-litellm-spend-logs-metadata": r#"{"run_id":"r1"}"#});
    params["sessionKey"] = format!("agent:main:{account}:1").into();
    json!({"type": "req", "id": "2", "method": method, "params": params}).to_string()
}

pub fn agent(account: &str) -> String {
    request(
        "agent",
        account,
        json!({"message": "How do I add a tool?", "agentId": "main", "idempotencyKey": "k"}),
    )
}

impl Client {
    pub async fn connect(port: u16, tls: Option<&TlsConnector>) -> anyhow::Result<Self> {
        Self::open(port, "/", tls).await
    }

    /// The stand-in gateway serves these apart, so that it is not what slows the others.
    pub async fn neighbour(port: u16) -> anyhow::Result<Self> {
        Self::open(port, "/neighbour", None).await
    }

    async fn open(port: u16, path: &str, tls: Option<&TlsConnector>) -> anyhow::Result<Self> {
        let tcp = TcpStream::connect(("127.0.0.1", port)).await?;
        tcp.set_nodelay(true)?;
        let stream = match tls {
            Some(tls) => Either::Right(Box::new(tls.connect("localhost".try_into()?, tcp).await?)),
            None => Either::Left(tcp),
        };
        let (mut socket, _) = tokio_tungstenite::client_async_with_config(
            format!("ws://localhost{path}"),
            stream,
            super::lean(),
        )
        .await?;
        socket.next().await.context("no challenge")??;
        let mut client = Self {
            socket,
            events: 0,
            accepted_at: None,
        };
        client
            .call(r#"{"type":"req","id":"1","method":"connect","params":{}}"#)
            .await?;
        Ok(client)
    }

    /// Returns the last answer.
    pub async fn call(&mut self, request: &str) -> anyhow::Result<String> {
        self.send(request).await?;
        self.answer().await
    }

    pub async fn send(&mut self, request: &str) -> anyhow::Result<()> {
        Ok(self.socket.send(request.into()).await?)
    }

    pub async fn answer(&mut self) -> anyhow::Result<String> {
        loop {
            let frame = self
                .socket
                .next()
                .await
                .context("the socket ended")??
                .into_text()?;
            if frame.starts_with(r#"{"type":"event""#) {
                self.events += 1;
            } else if frame.contains(r#""status":"accepted""#) {
                self.accepted_at = Some(Instant::now());
            } else {
                anyhow::ensure!(
                    frame.starts_with(r#"{"type":"res""#),
                    "the socket was closed: {frame}"
                );
                return Ok(frame.to_string());
            }
        }
    }

    /// A call that must succeed.
    pub async fn run(&mut self, request: &str) {
        let answer = self.call(request).await.unwrap();
        assert!(answer.contains(r#""ok":true"#), "{answer}");
    }
}

/// A whole turn: one fresh socket for `sessions.patch`, and another for the run.
pub async fn turn(port: u16, account: &str, run: &str) -> anyhow::Result<Turn> {
    let mut patching = Client::connect(port, None).await?;
    patching
        .call(&request("sessions.patch", account, json!({"model": "m"})))
        .await?;
    patching.socket.close(None).await?;
    let mut running = Client::connect(port, None).await?;
    let sent_at = Instant::now();
    let answer = running.call(run).await?;
    running.socket.close(None).await?;
    Ok(Turn {
        answer,
        events: running.events,
        accepted_after: running
            .accepted_at
            .map_or(Duration::ZERO, |at| at - sent_at),
    })
}
