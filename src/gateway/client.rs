//! A small gateway client, for the commands and for questions of the proxy's own.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::{SinkExt, StreamExt};
use proxy_core::json::{self, Node};
use proxy_core::protocol::hello::{self, Hello};
use proxy_core::protocol::reply;
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;

use super::Gateway;
use super::pages::{Ask, Keep, Listed};
use crate::stream::Stream;
use crate::telemetry::hints;

const TIMEOUT: Duration = Duration::from_secs(15);
/// A change of settings, or a deletion, is answered only once the gateway has applied it.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);

pub struct GatewayClient {
    socket: WebSocketStream<Stream>,
    pub hello: Hello,
}

#[derive(Clone)]
pub struct SessionRow {
    pub key: String,
    pub session_id: Option<String>,
    /// The conversation that started it, if it is a sub-agent's.
    pub parent: Option<String>,
    pub archived_for: Option<String>,
}

impl Ask for GatewayClient {
    type Payload = String;
    type Error = anyhow::Error;

    fn is_newer(&self) -> bool {
        self.hello.is_newer()
    }

    async fn ask(&mut self, method: &str, params: Value) -> anyhow::Result<String> {
        self.call(method, params).await
    }
}

impl Gateway {
    pub async fn client(&self) -> anyhow::Result<GatewayClient> {
        GatewayClient::open(self.connect().await?, &self.authority).await
    }
}

impl GatewayClient {
    /// Upgrades, and waits for the gateway's challenge.
    pub async fn open(stream: Stream, authority: &str) -> anyhow::Result<Self> {
        let upgrade = tokio_tungstenite::client_async(format!("ws://{authority}/"), stream);
        let upgraded = timeout(TIMEOUT, upgrade).await;
        let (socket, _) = upgraded.context("no answer to the upgrade")??;
        let mut client = Self {
            socket,
            hello: Hello::default(),
        };
        client.receive("event", "connect.challenge").await?;
        Ok(client)
    }

    /// Connects as a backend that may also change settings and delete. The gateway's mode decides
    /// whether it reads `secret` as its token or its password.
    pub async fn connect(&mut self, secret: &str) -> anyhow::Result<()> {
        let params = json!({
            "minProtocol": 3,
            "maxProtocol": 4,
            "client": {
                "id": "gateway-client",
                "version": env!("CARGO_PKG_VERSION"),
                "platform": std::env::consts::OS,
                "mode": "backend",
            },
            "auth": {"token": secret, "password": secret},
            "scopes": ["operator.read", "operator.write", "operator.admin"],
        });
        let answer = self.exchange("connect", params).await?;
        let hello_ok = reply::payload(&answer).context("`connect` was refused; check the token")?;
        let hello_ok = json::skim(&hello_ok);
        ensure!(!hello::grants_no_scopes(hello_ok), hints::LOST_SCOPES);
        self.hello = Hello::read(hello_ok);
        Ok(())
    }

    /// Returns the payload of the first answer. A refusal is a [`reply::GatewayError`].
    pub async fn call(&mut self, method: &str, params: Value) -> anyhow::Result<String> {
        let answer = self.exchange(method, params).await?;
        reply::payload(&answer).with_context(|| format!("the gateway refused `{method}`"))
    }

    /// The same, for a payload that is small and of the gateway's own making.
    pub async fn call_for_value(&mut self, method: &str, params: Value) -> anyhow::Result<Value> {
        Ok(serde_json::from_str(&self.call(method, params).await?)?)
    }

    /// The same, or null from a gateway that has no such method.
    pub async fn call_if_known(&mut self, method: &str, params: Value) -> anyhow::Result<Value> {
        match self.call_for_value(method, params).await {
            Err(error) if format!("{error:#}").contains("unknown method") => Ok(Value::Null),
            answer => answer,
        }
    }

    /// Every conversation that `filters` selects, archived or not, with the latest first.
    pub async fn sessions(&mut self, mut filters: Value) -> anyhow::Result<Vec<SessionRow>> {
        if self.is_newer() {
            filters["archived"] = "all".into();
        }
        let mut rows = Listed::default();
        let keep = |row: Node<'_>| {
            let members = row.pick(["key", "sessionId", "spawnedBy", "archiveReason"]);
            let [key, session_id, parent, archived_for] =
                members.map(|text| text?.text().map(String::from));
            Some(SessionRow {
                key: key?,
                session_id,
                parent,
                archived_for,
            })
        };
        rows.add_sessions(self, filters, &(Arc::new(keep) as Keep<_>))
            .await?;
        Ok(rows.kept)
    }

    async fn exchange(&mut self, method: &str, params: Value) -> anyhow::Result<String> {
        let id = rand::random::<u32>().to_string();
        let request = json!({"type": "req", "id": id, "method": method, "params": params});
        self.socket.send(request.to_string().into()).await?;
        self.receive("id", &id).await
    }

    /// The next frame whose `member` is `wanted`.
    async fn receive(&mut self, member: &str, wanted: &str) -> anyhow::Result<String> {
        let receiving = async {
            loop {
                let message = self.socket.next().await;
                let message = message.context("the gateway closed the socket")??;
                let text = message.to_text().unwrap_or_default();
                if json::skim(text)
                    .get(member)
                    .is_some_and(|found| found.is(wanted))
                {
                    return Ok(text.to_owned());
                }
            }
        };
        timeout(ANSWER_TIMEOUT, receiving)
            .await
            .context("the gateway did not answer in time")?
    }
}
