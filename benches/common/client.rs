//! A client that behaves as the web app does.

use std::time::{Duration, Instant};

use anyhow::Context;
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_util::either::Either;

pub struct Client {
    socket: WebSocketStream<Either<TcpStream, Box<TlsStream<TcpStream>>>>,
    /// Events received since `connect`.
    pub events: u64,
    /// Those of them that were not its user's.
    pub foreign_events: u64,
    account: Option<String>,
    accepted_at: Option<Instant>,
}

#[derive(Debug)]
pub struct Turn {
    pub answer: String,
    pub events: u64,
    pub foreign_events: u64,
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
        json!({"message": "How do I add a tool?", "agentId": "main", "idempotencyKey": account}),
    )
}

impl Client {
    pub async fn connect(port: u16, tls: Option<&TlsConnector>) -> anyhow::Result<Self> {
        Self::open(port, "/", tls, None).await
    }

    /// A client that names its user on the upgrade, or with `None` the backend.
    pub async fn of(port: u16, account: Option<&str>) -> anyhow::Result<Self> {
        Self::open(port, "/", None, account).await
    }

    /// The stand-in gateway serves these apart, so that it is not what slows the others.
    pub async fn neighbour(port: u16) -> anyhow::Result<Self> {
        Self::open(port, "/neighbour", None, None).await
    }

    async fn open(
        port: u16,
        path: &str,
        tls: Option<&TlsConnector>,
        account: Option<&str>,
    ) -> anyhow::Result<Self> {
        let tcp = TcpStream::connect(("127.0.0.1", port)).await?;
        tcp.set_nodelay(true)?;
        let stream = match tls {
            Some(tls) => Either::Right(Box::new(tls.connect("localhost".try_into()?, tcp).await?)),
            None => Either::Left(tcp),
        };
        let mut upgrade = format!("ws://localhost{path}").into_client_request()?;
        if let Some(account) = account {
            upgrade
                .headers_mut()
                .insert("x-litellm-end-user-id", account.parse()?);
        }
        let (mut socket, _) =
            tokio_tungstenite::client_async_with_config(upgrade, stream, super::lean()).await?;
        socket.next().await.context("no challenge")??;
        let mut client = Self {
            socket,
            events: 0,
            foreign_events: 0,
            account: account.map(Into::into),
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
                let is_foreign = self
                    .account
                    .as_ref()
                    .is_some_and(|own| !frame.contains(own));
                self.foreign_events += u64::from(is_foreign);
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
pub async fn turn(port: u16, account: &str, run: &str, is_user: bool) -> anyhow::Result<Turn> {
    let user = is_user.then_some(account);
    let mut patching = Client::of(port, user).await?;
    patching
        .call(&request("sessions.patch", account, json!({"model": "m"})))
        .await?;
    patching.socket.close(None).await?;
    let mut running = Client::of(port, user).await?;
    let sent_at = Instant::now();
    let answer = running.call(run).await?;
    running.socket.close(None).await?;
    Ok(Turn {
        answer,
        events: running.events,
        foreign_events: running.foreign_events,
        accepted_after: running
            .accepted_at
            .map_or(Duration::ZERO, |at| at - sent_at),
    })
}
