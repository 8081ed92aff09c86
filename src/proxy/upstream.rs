//! Sends a client's HTTP request on to the gateway, and asks the gateway questions in its name.

use bytes::Bytes;
use hyper::body::Incoming;
use hyper::header::{
    ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, CONTENT_LENGTH, COOKIE, EXPECT, HeaderMap, HeaderValue,
};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode, Uri};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proxy_core::block::AccountId;
use proxy_core::protocol::refusal::Refusal;
use proxy_core::protocol::{caller, openai};
use proxy_core::run::owner::sha256_hex;
use proxy_core::run::{AgentId, SessionKey};
use tokio::time::timeout;

use super::{browser, headers};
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
    let lent = browser::gateway_token(&head, &state.config);
    if let Some(token) = lent {
        for (_, name) in &state.config.requests.caller.values {
            head.headers.remove(name);
        }
        let bearer = HeaderValue::try_from(format!("Bearer {token}"));
        head.headers.extend(bearer.map(|it| (AUTHORIZATION, it)));
    }
    let is_attributed = head.headers.keys().any(headers::is_forwarding);
    let sent = state.gateway.send(Request::from_parts(head, body)).await;
    let response = sent.map_err(|error| gateway_failed(format!("{error:#}")))?;
    if is_attributed && response.status() == StatusCode::FORBIDDEN {
        hints::log(hints::FORWARDING_HEADERS, None);
    }
    // To a browser, 401 means that its user must sign in again.
    if lent.is_some() && response.status() == StatusCode::UNAUTHORIZED {
        return Err(Refusal::GatewayTokenRefused);
    }
    Ok(response)
}

fn remove_token_cookies(headers: &mut HeaderMap) {
    let cookies = headers.get_all(COOKIE).iter();
    let kept = cookies.map(|cookies| caller::without_tokens(cookies.as_bytes()));
    let kept = Vec::from_iter(kept.filter(|cookies| !cookies.is_empty()));
    headers.remove(COOKIE);
    for cookies in kept.into_iter().flat_map(HeaderValue::try_from) {
        headers.append(COOKIE, cookies);
    }
}

/// Asks for `target` with the credential of the request `like`.
pub async fn get(state: &State, like: &Parts, target: &str) -> Result<Response<Incoming>, Refusal> {
    let head = question(like, Method::GET, target)?;
    send(state, head, full("")).await
}

/// Has the gateway judge the credential of the request `like`, on a body that can do nothing.
pub async fn probe(
    state: &State,
    like: &Parts,
    target: &str,
) -> Result<Response<Incoming>, Refusal> {
    send_whole(state, question(like, Method::POST, target)?, "{}".into()).await
}

fn question(like: &Parts, method: Method, target: &str) -> Result<Parts, Refusal> {
    let mut head = like.clone();
    head.method = method;
    head.uri = Uri::try_from(target).map_err(|_| Refusal::InvalidPath)?;
    for name in [ACCEPT, ACCEPT_ENCODING, CONTENT_LENGTH, EXPECT] {
        head.headers.remove(name);
    }
    Ok(head)
}

pub fn history_path(key: &str) -> String {
    let key = utf8_percent_encode(key, NON_ALPHANUMERIC);
    format!("/sessions/{key}/history")
}

pub fn gateway_failed(error: String) -> Refusal {
    hints::log(hints::GATEWAY_DOWN, Some(error));
    Refusal::GatewayDown
}

/// The gateway's agents, with its default first. Nothing is remembered, since they can change. An
/// older gateway has no list, and gives every turn that names no agent to `main`.
pub async fn agents(state: &State, turn: &Parts) -> Result<Vec<AgentId>, Refusal> {
    let asking = async {
        let response = get(state, turn, "/v1/models").await?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::NOT_FOUND => return Ok(Vec::new()),
            _ => return Err(Refusal::UnknownDefaultAgent),
        }
        let list = body::read(response.into_body(), MAX_LIST_BYTES).await;
        let list = list.ok().filter(|list| !list.is_cut);
        let list = list.ok_or(Refusal::UnknownDefaultAgent)?;
        Ok(openai::agents(&String::from_utf8_lossy(&list.bytes)))
    };
    let answered = timeout(state.config.limits.handshake, asking).await;
    answered.map_err(|_| Refusal::UnknownDefaultAgent)?
}

/// A ticket is worth nothing unless the plugin will ask for its block. Nothing is remembered, since
/// the gateway can drop a plugin while it runs. The same request learns whose the ledger says `key` is.
pub async fn ask_plugin(
    state: &State,
    key: Option<&SessionKey>,
    secret: &str,
) -> Result<Option<AccountId>, Refusal> {
    let mut request = Request::get("/context-proxy/ready");
    if let Some(key) = key.map(SessionKey::canonical) {
        let key = utf8_percent_encode(&key, NON_ALPHANUMERIC).to_string();
        let proof = sha256_hex(&format!("{key} {secret}"));
        request = request.header("x-context-proxy-conversation", format!("{key} {proof}"));
    }
    let asking = async { state.gateway.send(request.body(full(""))?).await };
    let response = timeout(state.config.limits.handshake, asking).await;
    let response = response.map_err(|error| gateway_failed(error.to_string()))?;
    let response = response.map_err(|error| gateway_failed(format!("{error:#}")))?;
    // The Control UI answers 200 on any path.
    if !response.headers().contains_key("x-context-proxy-ready") {
        return Err(Refusal::PluginMissing);
    }
    let holder = response.headers().get("x-context-proxy-holder");
    Ok(holder.and_then(|id| AccountId::new(id.to_str().ok()?)))
}
