//! Sends a client's HTTP request on to the gateway, and asks the gateway questions in its name.

use bytes::Bytes;
use hyper::body::Incoming;
use hyper::header::{ACCEPT_ENCODING, CONTENT_LENGTH, COOKIE, EXPECT, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode, Uri};
use proxy_core::protocol::caller;
use proxy_core::protocol::openai;
use proxy_core::protocol::refusal::Refusal;
use proxy_core::run::AgentId;
use tokio::time::timeout;

use super::headers;
use crate::body::{self, Body, full};
use crate::state::State;
use crate::telemetry::hints;

/// Room for thousands of agents.
const MAX_LIST_BYTES: usize = 1024 * 1024;

pub async fn send_whole(
    state: &State,
    mut head: Parts,
    body: Bytes,
) -> Result<Response<Incoming>, Refusal> {
    head.headers.insert(CONTENT_LENGTH, body.len().into());
    send(state, head, full(body)).await
}

pub async fn send(
    state: &State,
    mut head: Parts,
    body: Body,
) -> Result<Response<Incoming>, Refusal> {
    // A caller's JWT may be a credential for the app, and is for the proxy alone.
    if let Some(name) = &state.config.requests.caller.token_header {
        head.headers.remove(name);
        remove_token_cookies(&mut head.headers);
    }
    let is_attributed = head.headers.keys().any(headers::is_forwarding);
    let sent = state.gateway.send(Request::from_parts(head, body)).await;
    let response = sent.map_err(|error| gateway_failed(format!("{error:#}")))?;
    if is_attributed && response.status() == StatusCode::FORBIDDEN {
        hints::log(hints::FORWARDING_HEADERS, None);
    }
    Ok(response)
}

fn remove_token_cookies(headers: &mut HeaderMap) {
    let cookies = headers.get_all(COOKIE).iter();
    let kept: Vec<_> = cookies
        .map(|cookies| caller::without_tokens(cookies.as_bytes()))
        .collect();
    headers.remove(COOKIE);
    let kept = kept.into_iter().filter(|cookies| !cookies.is_empty());
    headers.extend(
        kept.flat_map(HeaderValue::try_from)
            .map(|cookies| (COOKIE, cookies)),
    );
}

pub fn gateway_failed(error: String) -> Refusal {
    hints::log(hints::GATEWAY_DOWN, Some(error));
    Refusal::GatewayDown
}

/// The agent that runs an HTTP turn which names none. Nothing is remembered, since it can change.
/// `None` from an older gateway, which has no list and gives every such turn to `main`.
pub async fn default_agent(state: &State, turn: &Parts) -> Result<Option<AgentId>, Refusal> {
    let mut head = turn.clone();
    head.method = Method::GET;
    head.uri = Uri::from_static("/v1/models");
    for name in [ACCEPT_ENCODING, CONTENT_LENGTH, EXPECT] {
        head.headers.remove(name);
    }
    let asking = async {
        let response = send(state, head, full("")).await?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::NOT_FOUND => return Ok(None),
            _ => return Err(Refusal::UnknownDefaultAgent),
        }
        let list = body::read(response.into_body(), MAX_LIST_BYTES).await;
        let list = list.ok().filter(|list| !list.is_cut);
        let list = list.ok_or(Refusal::UnknownDefaultAgent)?;
        Ok(openai::default_agent(&String::from_utf8_lossy(&list.bytes)))
    };
    let answered = timeout(state.config.limits.handshake, asking).await;
    answered.map_err(|_| Refusal::UnknownDefaultAgent)?
}
