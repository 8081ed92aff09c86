//! Asks the gateway what a key or an id does not say, in the client's own name and with its scopes.

use std::time::Duration;

use hyper::header::{AUTHORIZATION, CONTENT_TYPE};
use hyper::http::request::Parts;
use proxy_core::json::{self, Node};
use proxy_core::protocol::confine::stored::{self, Holder, MESSAGES_IN_A_PAGE};
use proxy_core::protocol::refusal::Refusal;
use proxy_core::run::SessionKey;
use serde_json::Value;
use tokio::time::timeout;

use super::Client;
use super::scope::Frame;
use crate::body;
use crate::gateway::client::GatewayClient;
use crate::proxy::{headers, upstream};
use crate::state::State;
use crate::workers::REQUESTS;

const MAX_PAGES: usize = 50;
/// A gateway that has just started may take many seconds over its first list.
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Asker<'a> {
    pub state: &'a State,
    pub client: Client<'a>,
}

/// The payload of an answer, or `null` for an error.
pub fn payload(frame: &str) -> Node<'_> {
    let [ok, payload] = json::skim(frame).pick(["ok", "payload"]);
    payload
        .filter(|_| ok.is_some_and(Node::is_true))
        .unwrap_or(json::skim("null"))
}

impl Asker<'_> {
    pub async fn call(&self, method: &str, params: Value) -> Result<Frame, Refusal> {
        let asking = async {
            match self.client {
                Client::Socket { scope, .. } => scope.ask(method, &params).await.ok(),
                Client::Http(head) => {
                    Some((self.call_anew(head, method, params).await.ok()?, None))
                }
            }
        };
        let frame = self.in_time(asking).await?;
        let error = json::skim(&frame.0).get("error");
        match error.and_then(|error| error.get("code")) {
            Some(code) if code.is("UNAVAILABLE") => Err(Refusal::OwnerUnknown),
            _ => Ok(frame),
        }
    }

    pub async fn has_messages(&self, key: &SessionKey) -> Result<bool, Refusal> {
        let (holder, _) = self.read_page(key, 1, Value::Null, Holder::Empty).await?;
        Ok(holder != Holder::Empty)
    }

    pub async fn holder(&self, key: &SessionKey) -> Result<Holder, Refusal> {
        let (mut holder, mut next) = (Holder::Empty, Value::Null);
        for _ in 0..MAX_PAGES {
            (holder, next) = self
                .read_page(key, MESSAGES_IN_A_PAGE, next, holder)
                .await?;
            if next.is_null() || holder == Holder::Operator {
                break;
            }
        }
        Ok(holder)
    }

    /// Returns who holds the conversation so far, and where the next page starts.
    async fn read_page(
        &self,
        key: &SessionKey,
        limit: usize,
        start: Value,
        so_far: Holder,
    ) -> Result<(Holder, Value), Refusal> {
        let is_newer =
            matches!(self.client, Client::Socket { socket, .. } if socket.hello.is_newer());
        let mut params = stored::question(&key.to_string(), is_newer, limit, &start);
        let frame = match self.client {
            Client::Socket { .. } => self.call("chat.history", params).await?,
            Client::Http(head) => match self
                .in_time(self.get_history(head, key, limit, &start))
                .await?
            {
                Some(page) => (format!(r#"{{"ok":true,"payload":{page}}}"#), None),
                None => {
                    // Whatever its default agent, the older gateway gives a `user` to `main`.
                    if key.is_an_openai_users() {
                        params["sessionKey"] = key.whole().into();
                    }
                    self.call("chat.history", params).await?
                }
            },
        };
        let reading = REQUESTS.run(frame.0.len(), move || {
            let page = payload(&frame.0);
            (so_far.with(page), stored::next_page(page))
        });
        Ok(reading.await)
    }

    /// `Some(None)` from the older gateway, which has no such route.
    async fn get_history(
        &self,
        head: &Parts,
        key: &SessionKey,
        limit: usize,
        start: &Value,
    ) -> Option<Option<String>> {
        let cursor = start.as_str().map(|cursor| format!("&cursor={cursor}"));
        let target = format!(
            "{}?limit={limit}{}",
            upstream::history_path(&key.to_string()),
            cursor.unwrap_or_default()
        );
        let response = upstream::get(self.state, head, &target).await.ok()?;
        if response.status().is_server_error() || response.status() == 429 {
            return None;
        }
        if !headers::words(response.headers(), CONTENT_TYPE).any(|kind| headers::is_json(&kind)) {
            return Some(None);
        }
        let page = body::read(response.into_body(), self.state.config.limits.message_bytes)
            .await
            .ok()?;
        (!page.is_cut).then(|| Some(String::from_utf8_lossy(&page.bytes).into_owned()))
    }

    /// On a socket of its own, with the request's credential. A refused `connect` is the answer.
    async fn call_anew(&self, head: &Parts, method: &str, params: Value) -> anyhow::Result<String> {
        let bearer = head
            .headers
            .get(AUTHORIZATION)
            .and_then(|value| value.to_str().ok());
        let token = bearer
            .and_then(|value| value.split_once(' '))
            .map_or("", |(_, token)| token.trim());
        let gateway = &self.state.gateway;
        let mut client = GatewayClient::open(gateway.connect().await?, &gateway.authority).await?;
        let hello = client.connect(token).await?;
        match payload(&hello).is_object() {
            true => client.call(method, params).await,
            false => Ok(hello),
        }
    }

    async fn in_time<T>(&self, asking: impl Future<Output = Option<T>>) -> Result<T, Refusal> {
        let answered = timeout(TIMEOUT, Box::pin(asking)).await;
        answered.ok().flatten().ok_or(Refusal::OwnerUnknown)
    }
}
