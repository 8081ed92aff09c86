//! Asks the gateway what a key or an id does not say, in the client's own name and with its scopes.

use std::time::Duration;

use hyper::StatusCode;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE};
use hyper::http::request::Parts;
use proxy_core::json;
use proxy_core::protocol::confine::stored::{self, Holder, MESSAGES_IN_A_PAGE};
use proxy_core::protocol::refusal::Refusal;
use proxy_core::protocol::reply::{self, GatewayError};
use proxy_core::run::SessionKey;
use serde_json::Value;
use tokio::time::timeout;

use super::Client;
use super::scope::Held;
use crate::body;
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

/// A question that led to no answer.
pub enum Failure {
    Refused(Refusal),
    Gateway(GatewayError),
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<GatewayError> for Failure {
    fn from(error: GatewayError) -> Self {
        match error.is_retryable() {
            true => Self::Refused(Refusal::OwnerUnknown),
            false => Self::Gateway(error),
        }
    }
}

/// A guess could hide a conversation from its owner, so the request fails with the question.
impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Refused(refusal) => refusal,
            Failure::Gateway(error) => Self::OwnerWithheld(error.message),
        }
    }
}

impl Asker<'_> {
    /// The gateway answers no question of a paired device's, and hangs up after a few.
    pub fn may_ask(&self) -> bool {
        !matches!(self.client, Client::Socket { socket, .. } if socket.hello.is_for_a_node)
    }

    /// Returns the answer's payload.
    pub async fn call(&self, method: &str, params: Value) -> Result<Held, Failure> {
        in_time(async {
            match self.client {
                Client::Socket { scope, .. } => {
                    let answered = scope.ask(method, &params).await;
                    let (frame, room) = answered.map_err(|_| Refusal::OwnerUnknown)?;
                    Ok((reply::payload(&frame)?, room))
                }
                Client::Http(head) => match self.call_anew(head, method, params).await {
                    Ok(payload) => Ok((payload, None)),
                    Err(error) => Err(match error.downcast::<GatewayError>() {
                        Ok(refused) => refused.into(),
                        Err(error) => upstream::gateway_failed(format!("{error:#}")).into(),
                    }),
                },
            }
        })
        .await
    }

    /// `null` if the gateway gives an error, as it does for what it cannot find.
    pub async fn find(&self, method: &str, params: Value) -> Result<Held, Refusal> {
        match self.call(method, params).await {
            Err(Failure::Gateway(_)) => Ok(("null".into(), None)),
            found => Ok(found?),
        }
    }

    pub async fn has_messages(&self, key: &SessionKey) -> Result<bool, Refusal> {
        if !self.may_ask() {
            return Ok(false);
        }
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
        let (page, room) = match self.client {
            Client::Socket { .. } => self.call("chat.history", params).await?,
            Client::Http(head) => {
                match in_time(self.get_history(head, key, limit, &start)).await? {
                    Some(page) => (page, None),
                    None => {
                        // Whatever its default agent, the older gateway gives a `user` to `main`.
                        if key.is_for_openai_user() {
                            params["sessionKey"] = key.whole().into();
                        }
                        self.call("chat.history", params).await?
                    }
                }
            }
        };
        let reading = REQUESTS.run(page.len(), move || {
            let (page, _room) = (json::skim(&page), room);
            (so_far.with(page), stored::next_page(page))
        });
        Ok(reading.await)
    }

    /// `None` from the older gateway, which has no such route.
    async fn get_history(
        &self,
        head: &Parts,
        key: &SessionKey,
        limit: usize,
        start: &Value,
    ) -> Result<Option<String>, Failure> {
        let cursor = start.as_str().map(|cursor| format!("&cursor={cursor}"));
        let target = format!(
            "{}?limit={limit}{}",
            upstream::history_path(&key.to_string()),
            cursor.unwrap_or_default()
        );
        let response = upstream::get(self.state, head, &target).await?;
        let status = response.status();
        if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            return Err(Refusal::OwnerUnknown.into());
        }
        if !headers::words(response.headers(), CONTENT_TYPE).any(|kind| headers::is_json(&kind)) {
            return Ok(None);
        }
        let page = body::read(response.into_body(), self.state.config.limits.message_bytes).await;
        let page = page.ok().filter(|page| !page.is_cut);
        let page = page.ok_or(Refusal::OwnerUnknown)?;
        let page = String::from_utf8_lossy(&page.bytes).into_owned();
        match status {
            // A conversation that does not exist has no messages.
            StatusCode::OK | StatusCode::NOT_FOUND => Ok(Some(page)),
            _ => Err(GatewayError::of(json::skim(&page)).into()),
        }
    }

    /// On a socket of its own, with the request's credential.
    async fn call_anew(&self, head: &Parts, method: &str, params: Value) -> anyhow::Result<String> {
        let bearer = head
            .headers
            .get(AUTHORIZATION)
            .and_then(|value| value.to_str().ok());
        let token = bearer
            .and_then(|value| value.split_once(' '))
            .map_or("", |(_, token)| token.trim());
        let mut client = self.state.gateway.client().await?;
        client.connect(token).await?;
        client.call(method, params).await
    }
}

async fn in_time<T>(asking: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let answered = timeout(TIMEOUT, Box::pin(asking)).await;
    answered.map_err(|_| Refusal::OwnerUnknown)?
}
