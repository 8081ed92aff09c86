//! Relays one HTTP request.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use hyper::body::{Body as _, Incoming};
use hyper::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HeaderValue, RETRY_AFTER,
};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode, Uri, Version};
use percent_encoding::percent_decode_str;

use super::body::{Body, full};
use super::exchange::Exchange;
use super::response::Responder;
use super::{Client, Proxy, ProxySetup, headers, upgrade};
use crate::protocol::openai::{self, Endpoint};
use crate::protocol::refusal::Refusal;
use crate::telemetry::hints;

/// Files that hold nothing of ours, and so may come back compressed.
const STATIC_FILES: [&str; 6] = [".js", ".mjs", ".css", ".svg", ".wasm", ".html"];

pub async fn handle(
    proxy: &Arc<Proxy>,
    client: Client,
    request: Request<Incoming>,
) -> Result<Response<Body>, Refusal> {
    let setup = proxy.setup.load_full();
    let (mut head, body) = request.into_parts();
    let is_upgrade = upgrade::is_websocket(&head);
    let path = prepare(&mut head, client.address, proxy, &setup)?;
    if is_upgrade {
        return upgrade::relay(proxy, &setup, client.connection, head, &path).await;
    }
    if !STATIC_FILES.iter().any(|ending| path.ends_with(ending)) {
        head.headers.remove(ACCEPT_ENCODING);
    }
    let endpoint = Endpoint::at(&path).filter(|_| head.method == Method::POST);
    let credential = proxy.credentials.of(&head.headers, client.address);
    let response = if body.is_end_stream() {
        send(&setup, head, full("")).await?
    } else {
        let exchange = Exchange {
            proxy,
            setup: &setup,
            connection: client.connection,
            head,
            endpoint,
            credential,
        };
        Box::pin(exchange.send(body)).await?
    };
    let responder = Responder {
        budget: &proxy.budget,
        config: &setup.config,
        admission: proxy.credentials.admission(credential),
        // All that a turn's response holds is the agent's reply.
        hide: setup.config.hide && endpoint.is_none(),
    };
    responder.pass_on(response).await
}

/// Makes the request's head ready to forward, and returns its path as the gateway will resolve it.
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

pub async fn send_whole(
    setup: &ProxySetup,
    mut head: Parts,
    body: Bytes,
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

pub fn refuse(proxy: &Proxy, refusal: &Refusal) -> Response<Body> {
    proxy.telemetry.metrics.count_refusal(refusal);
    let mut response = Response::new(full(refusal.to_body()));
    *response.status_mut() =
        StatusCode::from_u16(refusal.status()).unwrap_or(StatusCode::BAD_REQUEST);
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if refusal.is_retryable() {
        headers.insert(RETRY_AFTER, 1.into());
    }
    response
}
