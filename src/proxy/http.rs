//! Relays one HTTP request.

use std::net::IpAddr;
use std::sync::Arc;

use hyper::body::{Body as _, Incoming};
use hyper::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode, Uri, Version};
use percent_encoding::percent_decode_str;

use super::body::{self, Body, Received, full};
use super::pipeline::{self, Format, Inbound};
use super::{headers, upgrade};
use crate::protocol::openai::{self, Endpoint};
use crate::protocol::refusal::Refusal;
use crate::proxy::{Proxy, ProxySetup};
use crate::telemetry::hints;
use crate::workers::Admission;

/// Files that hold nothing of ours, and so may come back compressed.
const STATIC_FILES: [&str; 6] = [".js", ".mjs", ".css", ".svg", ".wasm", ".html"];

pub async fn handle(
    proxy: &Arc<Proxy>,
    peer: IpAddr,
    request: Request<Incoming>,
) -> Result<Response<Body>, Refusal> {
    let setup = proxy.setup.load_full();
    let (mut head, body) = request.into_parts();
    let is_upgrade = upgrade::is_websocket(&head);
    let path = prepare(&mut head, peer, proxy, &setup)?;
    if is_upgrade {
        return upgrade::relay(proxy, &setup, head, &path).await;
    }
    if !STATIC_FILES.iter().any(|ending| path.ends_with(ending)) {
        head.headers.remove(ACCEPT_ENCODING);
    }
    let endpoint = Endpoint::at(&path).filter(|_| head.method == Method::POST);
    let is_head = head.method == Method::HEAD;
    let response = if body.is_end_stream() {
        send(&setup, head, full("")).await?
    } else {
        Box::pin(send_with_body(proxy, &setup, head, body, endpoint)).await?
    };
    // All that a turn's response holds is the agent's reply.
    respond(
        response,
        &setup,
        setup.config.hide && endpoint.is_none(),
        is_head,
    )
    .await
}

/// Makes the request's head fit to forward, and returns its path as the gateway will resolve it.
fn prepare(
    head: &mut Parts,
    peer: IpAddr,
    proxy: &Proxy,
    setup: &ProxySetup,
) -> Result<String, Refusal> {
    let target = head
        .uri
        .path_and_query()
        .cloned()
        .filter(|_| head.method != Method::CONNECT);
    let target = target.ok_or(Refusal::Malformed("the request has no path"))?;
    let path =
        openai::resolve_path(target.as_str()).ok_or(Refusal::Malformed("the path is not valid"))?;
    let scrubber = &setup.config.requests.scrubber;
    if scrubber
        .holds_tag(&percent_decode_str(&target.as_str().replace('+', " ")).decode_utf8_lossy())
    {
        return Err(Refusal::Malformed("the URL holds a reserved tag"));
    }
    let is_coded = |name| {
        headers::words(&head.headers, name)
            .any(|coding| !["", "identity", "chunked"].contains(&&*coding))
    };
    if is_coded(CONTENT_ENCODING) || is_coded(hyper::header::TRANSFER_ENCODING) {
        return Err(Refusal::Compressed);
    }
    (head.uri, head.version) = (Uri::from(target), Version::HTTP_11);
    headers::remove_hop_by_hop(&mut head.headers);
    headers::attribute(&mut head.headers, peer, &setup.config.gateway.local_peers);
    proxy
        .telemetry
        .metrics
        .forgeries
        .inc_by(headers::scrub(&mut head.headers, scrubber)? as u64);
    Ok(path)
}

async fn send_with_body(
    proxy: &Arc<Proxy>,
    setup: &Arc<ProxySetup>,
    head: Parts,
    body: Incoming,
    endpoint: Option<&'static Endpoint>,
) -> Result<Response<Incoming>, Refusal> {
    let limits = &setup.config.limits;
    let bytes = match body::receive(
        body,
        endpoint.is_some(),
        limits.message_bytes,
        limits.handshake,
    )
    .await?
    {
        Received::Whole(bytes) => bytes,
        Received::Other(body) => return send(setup, head, body).await,
    };
    let inbound = Inbound {
        payload: bytes,
        format: Format::Body {
            endpoint,
            headers: headers::for_turns(&head.headers, &setup.config.requests.caller),
            claims_json: headers::words(&head.headers, CONTENT_TYPE).any(|kind| is_json(&kind)),
        },
        admission: Admission::Admitted,
        largest: limits.message_bytes,
    };
    match pipeline::process(setup, &proxy.telemetry, inbound)
        .await
        .result
    {
        Ok(forward) => {
            let response = send_whole(setup, head, forward.payload).await?;
            forward
                .settlement
                .settle(setup.enricher.memory(), response.status().is_success());
            Ok(response)
        }
        Err(refusal) if refusal.is_about_the_message() => Err(refusal),
        // The refusal could tell a stranger which accounts exist. So the gateway first judges the
        // credential, on a body that cannot start a run, and its own refusal comes before ours.
        Err(refusal) => {
            let verdict = send_whole(setup, head, b"{}".into()).await?;
            let is_admitted =
                verdict.status().is_success() || matches!(verdict.status().as_u16(), 400 | 422);
            if is_admitted {
                Err(refusal)
            } else {
                Ok(verdict)
            }
        }
    }
}

async fn send_whole(
    setup: &ProxySetup,
    mut head: Parts,
    body: Vec<u8>,
) -> Result<Response<Incoming>, Refusal> {
    head.headers.insert(CONTENT_LENGTH, body.len().into());
    send(setup, head, full(body)).await
}

pub async fn send(
    setup: &ProxySetup,
    mut head: Parts,
    body: Body,
) -> Result<Response<Incoming>, Refusal> {
    // A caller's JWT may be a credential for the app, and is for the proxy alone.
    if let Some(name) = &setup.config.requests.caller.token_header {
        head.headers.remove(name);
    }
    let is_attributed = head.headers.keys().any(headers::is_forwarding);
    let sent = setup
        .gateway
        .send(
            Request::from_parts(head, body),
            setup.config.limits.handshake,
        )
        .await;
    let response = sent.map_err(|error| gateway_failed(format!("{error:#}")))?;
    if is_attributed && response.status() == StatusCode::FORBIDDEN {
        hints::log(hints::FORWARDING_HEADERS, None);
    }
    Ok(response)
}

pub fn gateway_failed(error: String) -> Refusal {
    hints::log(hints::GATEWAY_DOWN, Some(error));
    Refusal::GatewayDown
}

fn is_json(content_type: &str) -> bool {
    let essence = content_type.split(';').next().unwrap_or_default().trim();
    essence == "application/json" || essence.ends_with("+json")
}

pub async fn respond(
    response: Response<Incoming>,
    setup: &ProxySetup,
    hide: bool,
    is_head: bool,
) -> Result<Response<Body>, Refusal> {
    let (mut head, body) = response.into_parts();
    headers::remove_hop_by_hop(&mut head.headers);
    let kind = headers::words(&head.headers, CONTENT_TYPE)
        .next()
        .unwrap_or_default();
    let limit = setup.config.limits.reply_bytes();
    let is_readable = !is_head
        && !body.is_end_stream()
        && head.status != StatusCode::PARTIAL_CONTENT
        && !head.headers.contains_key(CONTENT_ENCODING);
    let body = if is_readable && is_json(&kind) {
        let bytes = body::hidden_whole(body, hide, limit)
            .await
            .map_err(|error| gateway_failed(error.to_string()))?;
        head.headers.insert(CONTENT_LENGTH, bytes.len().into());
        full(bytes)
    } else if is_readable
        && ["text/event-stream", "application/x-ndjson"]
            .iter()
            .any(|lines| kind.starts_with(lines))
    {
        head.headers.remove(CONTENT_LENGTH);
        body::hidden_by_line(body, hide, limit)
    } else {
        body::streamed(body)
    };
    Ok(Response::from_parts(head, body))
}

pub fn refuse(proxy: &Proxy, refusal: &Refusal) -> Response<Body> {
    proxy.telemetry.metrics.count_refusal(refusal);
    let status = StatusCode::from_u16(refusal.status()).unwrap_or(StatusCode::BAD_REQUEST);
    let mut response = body::response(status, "application/json", refusal.to_body());
    if refusal.is_retryable() {
        response.headers_mut().insert(RETRY_AFTER, 1.into());
    }
    response
}
