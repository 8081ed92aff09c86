//! Finds the agent that runs a turn which names none.
//!
//! A socket is told when it connects. Over HTTP the gateway has to be asked, so that is done only
//! where a segment depends on the answer. Nothing is remembered, since the gateway's default can change.

use http_body_util::{BodyExt, Limited};
use hyper::header::{ACCEPT_ENCODING, CONTENT_LENGTH, EXPECT};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode, Uri};
use tokio::time::timeout;

use super::{ProxySetup, full, http};
use crate::protocol::agent;
use crate::protocol::refusal::Refusal;

/// Room for thousands of agents.
const LARGEST_LIST: usize = 1024 * 1024;

/// `request` is the head of an HTTP turn, whose credential the question borrows.
pub async fn find(setup: &ProxySetup, request: Option<&Parts>) -> Result<String, Refusal> {
    let config = &setup.config;
    if let Some(agent) = &config.gateway.default_agent {
        return Ok(agent.clone());
    }
    let matters = config
        .segments
        .iter()
        .any(|segment| !segment.agents.is_empty());
    let mut listed = None;
    if let Some(request) = request.filter(|_| matters && config.enrich) {
        let asking = timeout(
            config.limits.handshake,
            Box::pin(ask(setup, request.clone())),
        );
        listed = asking.await.map_err(|_| Refusal::UnknownDefaultAgent)??;
    }
    Ok(listed.unwrap_or_else(|| agent::MAIN.to_owned()))
}

/// `None` from an older gateway, which has no list and gives every such turn to `main`.
async fn ask(setup: &ProxySetup, mut head: Parts) -> Result<Option<String>, Refusal> {
    head.method = Method::GET;
    head.uri = Uri::from_static("/v1/models");
    for name in [ACCEPT_ENCODING, CONTENT_LENGTH, EXPECT] {
        head.headers.remove(name);
    }
    let response = http::send(setup, head, full("")).await?;
    match response.status() {
        StatusCode::OK => {}
        StatusCode::NOT_FOUND => return Ok(None),
        _ => return Err(Refusal::UnknownDefaultAgent),
    }
    let body = Limited::new(response.into_body(), LARGEST_LIST)
        .collect()
        .await;
    let list = body.map_err(|_| Refusal::UnknownDefaultAgent)?.to_bytes();
    Ok(agent::default_in_model_list(&String::from_utf8_lossy(
        &list,
    )))
}
