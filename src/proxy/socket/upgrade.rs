//! Passes a WebSocket handshake through, and hands both connections to a relay if it succeeds.

use std::sync::Arc;

use hyper::header::{CONNECTION, CONTENT_LENGTH, HeaderValue, SEC_WEBSOCKET_EXTENSIONS, UPGRADE};
use hyper::http::request::Parts;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use proxy_core::protocol::other_sockets;
use proxy_core::protocol::refusal::Refusal;
use tokio::time::timeout;

use super::ending::Peer;
use super::relay::Relay;
use super::session::PathKind;
use super::side::Side;
use crate::body::{Body, full};
use crate::proxy::admission::Admission;
use crate::proxy::response::{Editor, Responder};
use crate::proxy::shared::Proxy;
use crate::proxy::{headers, upstream};
use crate::state::State;
use crate::stream::Stream;

/// Any other upgrade is ignored, as HTTP allows: it would be a tunnel that nothing inspects.
pub fn is_upgrade(head: &Parts) -> bool {
    headers::words(&head.headers, UPGRADE).any(|word| word == "websocket")
}

pub async fn upgrade(
    proxy: &Arc<Proxy>,
    state: &State,
    connection: u64,
    mut head: Parts,
    resolved_path: &str,
) -> Result<Response<Body>, Refusal> {
    let client = head.extensions.remove::<OnUpgrade>();
    let client = client.ok_or(Refusal::UpgradeOverHttp10)?;
    let path = path_kind(state, &head, resolved_path);

    // An extension could compress frames past the scrubber.
    let headers = &mut head.headers;
    headers.remove(SEC_WEBSOCKET_EXTENSIONS);
    headers.remove(CONTENT_LENGTH);
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    let sending = upstream::send(state, head, full(""));
    let answered = timeout(state.config.limits.handshake, sending).await;
    let too_late = |_| upstream::gateway_failed("no answer to an upgrade in time".into());
    let mut response = answered.map_err(too_late)??;
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        let responder = Responder {
            budget: &proxy.budget,
            config: &state.config,
            admission: Admission::Pending,
            editor: Arc::new(Editor {
                hide: state.config.hide,
                ..Editor::default()
            }),
        };
        return responder.pass_on(response).await;
    }
    if response.headers().contains_key(SEC_WEBSOCKET_EXTENSIONS) {
        return Err(upstream::gateway_failed(
            "it chose a WebSocket extension that was not offered".into(),
        ));
    }

    let gateway = hyper::upgrade::on(&mut response);
    let shared = proxy.clone();
    proxy.shutdown.connections.spawn(async move {
        let client = side(client.await.ok()?, Peer::Client)?;
        let gateway = side(gateway.await.ok()?, Peer::Gateway)?;
        // A task of its own, so that nothing of the handshake stays allocated with the socket.
        let relay = Relay::new(shared.clone(), connection, client, gateway, path);
        shared.shutdown.connections.spawn(relay.run());
        Some(())
    });
    Ok(response.map(|_| full("")))
}

fn path_kind(state: &State, head: &Parts, resolved_path: &str) -> PathKind {
    let config = &state.config;
    let is_match = |listed: &String| match listed.strip_suffix('*') {
        Some(prefix) => resolved_path.starts_with(prefix),
        None => resolved_path == listed,
    };
    // Both readings of the path must agree, or a listed path could stand in for the gateway's own.
    if head.uri.path() == resolved_path && config.gateway.opaque_paths.iter().any(is_match) {
        return PathKind::Opaque;
    }
    let headers = headers::for_turns(&head.headers, &config.requests.caller);
    if other_sockets::may_speak_another_protocol(resolved_path) {
        PathKind::BuiltIn(headers)
    } else {
        PathKind::Gateway(headers)
    }
}

fn side(upgraded: Upgraded, peer: Peer) -> Option<Side<Stream>> {
    let parts = upgraded.downcast::<TokioIo<Stream>>().ok()?;
    Some(Side::new(parts.io.into_inner(), peer, &parts.read_buf))
}
