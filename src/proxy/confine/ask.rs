//! Asks the gateway what a key or an id does not say, in the client's own name and with its scopes.

use std::time::Duration;

use hyper::StatusCode;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE};
use hyper::http::request::Parts;
use proxy_core::json;
use proxy_core::protocol::hello::Hello;
use proxy_core::protocol::refusal::Refusal;
use proxy_core::protocol::reply::{self, GatewayError};
use proxy_core::run::SessionKey;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::body;
use crate::gateway::client::GatewayClient;
use crate::gateway::pages::Ask;
use crate::proxy::client::{Client, Via};
use crate::proxy::scope::Held;
use crate::proxy::{browser, headers, upstream};
use crate::state::State;

/// A gateway that has just started may take many seconds over its first list.
const TIMEOUT: Duration = Duration::from_secs(60);

/// A question that led to no answer.
#[derive(Debug, thiserror::Error)]
pub enum AskError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Gateway(#[from] GatewayError),
}

/// A guess could hide a conversation from its owner, so the request fails with the question.
impl From<AskError> for Refusal {
    fn from(error: AskError) -> Self {
        match error {
            AskError::Refused(refusal) => refusal,
            AskError::Gateway(error) if error.is_retryable() => Self::OwnerUnknown,
            AskError::Gateway(error) => Self::OwnerWithheld(error.message),
        }
    }
}

impl Ask for Client<'_> {
    type Payload = Held;
    type Error = AskError;

    fn is_newer(&self) -> bool {
        self.hello().is_some_and(Hello::is_newer)
    }

    async fn ask(&mut self, method: &str, params: Value) -> Result<Held, AskError> {
        self.call(method, params).await
    }
}

impl Client<'_> {
    /// The gateway answers no question of a paired device's, and hangs up after a few.
    pub(super) fn may_ask(&self) -> bool {
        self.hello().is_none_or(|hello| !hello.is_for_a_node)
    }

    /// Returns the answer's payload.
    pub(super) async fn call(&self, method: &str, params: Value) -> Result<Held, AskError> {
        let asking = async {
            match self.via {
                Via::Socket(_, scope) => {
                    let answered = scope.ask(method, &params).await;
                    let Held { text, room } = answered.map_err(|_| Refusal::OwnerUnknown)?;
                    Ok(Held {
                        text: reply::payload(&text)?,
                        room,
                    })
                }
                Via::Http(head) => Ok(Held {
                    text: over_http(self.state, head, method, params).await?,
                    room: None,
                }),
            }
        };
        let answered = timeout(TIMEOUT, Box::pin(asking)).await;
        answered.map_err(|_| Refusal::OwnerUnknown)?
    }

    /// `null` if the gateway refuses for good, as it does what it cannot find.
    pub async fn find(&self, method: &str, params: Value) -> Result<String, Refusal> {
        match self.call(method, params).await {
            Err(AskError::Gateway(error)) if !error.is_retryable() => Ok("null".into()),
            found => Ok(found?.text),
        }
    }

    pub(super) async fn has_messages(&self, key: &SessionKey) -> Result<bool, Refusal> {
        if !self.may_ask() {
            return Ok(false);
        }
        let question = json!({"sessionKey": key.to_string(), "limit": 1});
        let page = self.call("chat.history", question).await?;
        Ok(json::skim(&page).items_of("messages").next().is_some())
    }
}

/// Only a history has an HTTP route, and only on the newer gateway. All else takes a socket.
async fn over_http(
    state: &State,
    head: &Parts,
    method: &str,
    mut params: Value,
) -> Result<String, AskError> {
    if method == "chat.history" {
        if let Some(page) = get_history(state, head, &params).await? {
            return Ok(page);
        }
        // Whatever its default agent, the older gateway gives a `user` to `main`.
        let key = params["sessionKey"].as_str().and_then(SessionKey::parse);
        if let Some(key) = key.filter(SessionKey::is_for_openai_user) {
            params["sessionKey"] = key.whole().into();
        }
    }
    let asking = async { connect_like(state, head).await?.call(method, params).await };
    asking
        .await
        .map_err(|error| match error.downcast::<GatewayError>() {
            Ok(refused) => refused.into(),
            Err(error) => upstream::gateway_failed(format!("{error:#}")).into(),
        })
}

/// `None` if the gateway has no such route.
async fn get_history(
    state: &State,
    head: &Parts,
    params: &Value,
) -> Result<Option<String>, AskError> {
    let path = upstream::history_path(params["sessionKey"].as_str().unwrap_or_default());
    let mut target = format!("{path}?limit={}", params["limit"]);
    target.extend(
        params["offset"]
            .as_str()
            .map(|cursor| format!("&cursor={cursor}")),
    );
    let response = upstream::get(state, head, &target).await?;
    let status = response.status();
    if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
        return Err(Refusal::OwnerUnknown.into());
    }
    if !headers::words(response.headers(), CONTENT_TYPE).any(|kind| headers::is_json(&kind)) {
        return Ok(None);
    }
    let page = body::read(response.into_body(), state.config.limits.message_bytes).await;
    let page = page.ok().filter(|page| !page.is_cut);
    let page = String::from_utf8_lossy(&page.ok_or(Refusal::OwnerUnknown)?.bytes).into_owned();
    match status {
        // A conversation that does not exist has no messages.
        StatusCode::OK | StatusCode::NOT_FOUND => Ok(Some(page)),
        _ => Err(GatewayError::of(json::skim(&page)).into()),
    }
}

/// Opens a socket with the credential of an HTTP request.
pub async fn connect_like(state: &State, head: &Parts) -> anyhow::Result<GatewayClient> {
    let bearer = head.headers.get(AUTHORIZATION);
    let bearer = bearer.and_then(|value| value.to_str().ok()?.split_once(' '));
    let own = bearer.map_or("", |(_, token)| token.trim());
    let token = browser::gateway_token(head, &state.config).unwrap_or(own);
    let mut client = state.gateway.client().await?;
    client.connect(token).await?;
    Ok(client)
}
