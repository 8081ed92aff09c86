//! A small gateway client, for the commands and for questions of the proxy's own.

use std::time::Duration;

use anyhow::Context;
use futures_util::{SinkExt, StreamExt};
use proxy_core::json;
use serde_json::{Value, json};
use tokio_tungstenite::WebSocketStream;

use crate::stream::Stream;

const TIMEOUT: Duration = Duration::from_secs(15);
/// A change of settings, or a deletion, is answered only once the gateway has applied it.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);

pub struct GatewayClient(WebSocketStream<Stream>);

impl GatewayClient {
    /// Upgrades, and waits for the gateway's challenge.
    pub async fn open(stream: Stream, authority: &str) -> anyhow::Result<Self> {
        let upgrade = tokio_tungstenite::client_async(format!("ws://{authority}/"), stream);
        let mut client = Self(
            tokio::time::timeout(TIMEOUT, upgrade)
                .await
                .context("no answer to the upgrade")??
                .0,
        );
        client.receive("event", "connect.challenge").await?;
        Ok(client)
    }

    /// Connects as a backend that may also change settings and delete.
    pub async fn connect(&mut self, token: &str) -> anyhow::Result<String> {
        let client = json!({"id": "gateway-client", "version": env!("CARGO_PKG_VERSION"), "platform": std::env::consts::OS, "mode": "backend"});
        let scopes = ["operator.read", "operator.write", "operator.admin"];
        self.call(
            "connect",
            json!({"minProtocol": 3, "maxProtocol": 4, "client": client, "auth": {"token": token}, "scopes": scopes}),
        )
        .await
    }

    /// Returns the frame of the first answer.
    pub async fn call(&mut self, method: &str, params: Value) -> anyhow::Result<String> {
        let id = rand::random::<u32>().to_string();
        self.0
            .send(
                json!({"type": "req", "id": id, "method": method, "params": params})
                    .to_string()
                    .into(),
            )
            .await?;
        self.receive("id", &id).await
    }

    /// The next frame whose `member` is `wanted`.
    async fn receive(&mut self, member: &str, wanted: &str) -> anyhow::Result<String> {
        let receiving = async {
            loop {
                let message = self
                    .0
                    .next()
                    .await
                    .context("the gateway closed the socket")??;
                let text = message.to_text().unwrap_or_default();
                if json::skim(text)
                    .get(member)
                    .is_some_and(|found| found.is(wanted))
                {
                    return Ok(text.to_owned());
                }
            }
        };
        tokio::time::timeout(ANSWER_TIMEOUT, receiving)
            .await
            .context("the gateway did not answer in time")?
    }
}
