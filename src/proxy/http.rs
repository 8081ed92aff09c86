//! Relays one HTTP request.

use std::net::IpAddr;
use std::sync::Arc;

use hyper::body::{Body as _, Incoming};
use hyper::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, TRANSFER_ENCODING};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, Uri, Version};
use percent_encoding::percent_decode_str;
use proxy_core::protocol::openai::{self, Endpoint};
use proxy_core::protocol::refusal::Refusal;

use super::admission::{Admission, Credential};
use super::budget::Lane;
use super::buffer::{self, Buffer};
use super::pipeline::{Format, Pipeline};
use super::response::Responder;
use super::shared::Proxy;
use super::upload::Upload;
use super::{headers, socket, upstream};
use crate::body::{Body, full};
use crate::state::State;

/// Files that hold nothing of ours, and so may come back compressed.
const STATIC_FILES: [&str; 6] = [".js", ".mjs", ".css", ".svg", ".wasm", ".html"];

pub async fn handle(
    proxy: &Arc<Proxy>,
    connection: u64,
    peer: IpAddr,
    request: Request<Incoming>,
) -> Result<Response<Body>, Refusal> {
    let state = proxy.state.load_full();
    let (mut head, body) = request.into_parts();
    let is_upgrade = socket::is_upgrade(&head);
    let path = prepare(&mut head, peer, proxy, &state)?;
    if is_upgrade {
        return socket::upgrade(proxy, &state, connection, head, &path).await;
    }
    if !STATIC_FILES.iter().any(|ending| path.ends_with(ending)) {
        head.headers.remove(ACCEPT_ENCODING);
    }
    let endpoint = Endpoint::at(&path).filter(|_| head.method == Method::POST);
    let credential = Credential::of(&head.headers, peer);
    let exchange = Exchange {
        proxy,
        state: &state,
        connection,
        head,
        endpoint,
        credential,
    };
    let response = Box::pin(exchange.send(body)).await?;
    let responder = Responder {
        budget: &proxy.budget,
        config: &state.config,
        admission: proxy.credentials.admission(credential),
        // All that a turn's response holds is the agent's reply.
        hide: state.config.hide && endpoint.is_none(),
    };
    responder.pass_on(response).await
}

/// Makes the request's head ready to forward, and returns its path as the gateway will resolve it.
fn prepare(
    head: &mut Parts,
    peer: IpAddr,
    proxy: &Proxy,
    state: &State,
) -> Result<String, Refusal> {
    let target = head
        .uri
        .path_and_query()
        .cloned()
        .filter(|_| head.method != Method::CONNECT);
    let target = target.ok_or(Refusal::NoPath)?;
    let path = openai::resolve_path(target.as_str()).ok_or(Refusal::InvalidPath)?;
    let scrubber = &state.config.requests.scrubber;
    if scrubber
        .holds_tag(&percent_decode_str(&target.as_str().replace('+', " ")).decode_utf8_lossy())
    {
        return Err(Refusal::TagInUrl);
    }
    let is_coded = |name| {
        headers::words(&head.headers, name)
            .any(|coding| !["", "identity", "chunked"].contains(&&*coding))
    };
    if is_coded(CONTENT_ENCODING) || is_coded(TRANSFER_ENCODING) {
        return Err(Refusal::Compressed);
    }
    (head.uri, head.version) = (Uri::from(target), Version::HTTP_11);
    headers::remove_hop_by_hop(&mut head.headers);
    headers::attribute(&mut head.headers, peer, &state.config.gateway.local_peers);
    proxy
        .telemetry
        .metrics
        .forgeries
        .inc_by(headers::scrub(&mut head.headers, scrubber)? as u64);
    Ok(path)
}

struct Exchange<'a> {
    proxy: &'a Proxy,
    state: &'a State,
    connection: u64,
    head: Parts,
    /// `None` on a path that starts no turn.
    endpoint: Option<&'static Endpoint>,
    credential: Credential,
}

impl Exchange<'_> {
    async fn send(self, body: Incoming) -> Result<Response<Incoming>, Refusal> {
        if body.is_end_stream() {
            return upstream::send(self.state, self.head, full("")).await;
        }
        if self.endpoint.is_some() && self.admission() == Admission::Pending {
            // The gateway judges the credential, on a body that cannot start a run.
            let verdict = upstream::send_whole(self.state, self.head.clone(), "{}".into()).await?;
            self.proxy
                .credentials
                .note(self.credential, verdict.status());
            if self.admission() == Admission::Pending {
                return Ok(verdict);
            }
        }
        self.forward(body).await
    }

    async fn forward(self, body: Incoming) -> Result<Response<Incoming>, Refusal> {
        let (state, admission) = (self.state, self.admission());
        let buffer = Buffer::new(body, self.proxy.budget.open(Lane::Requests(admission)));
        let mut upload = Upload::new(buffer, &state.config.limits);
        if self.endpoint.is_none() && !upload.may_be_json().await? {
            return upstream::send(state, self.head, upload.buffer.into_stream()).await;
        }
        upload.receive(admission).await?;
        let Buffer {
            bytes, reservation, ..
        } = upload.buffer;

        let pipeline = Pipeline {
            state,
            proxy: self.proxy,
            connection: self.connection,
            admission,
            max_bytes: state.config.limits.message_bytes,
            head: Some(&self.head),
        };
        let forward = pipeline.process(bytes, self.format()).await.result?;
        let payload = buffer::guarded(forward.payload, (reservation, forward.position));
        let response = upstream::send_whole(state, self.head, payload).await?;
        if self.endpoint.is_some() {
            self.proxy
                .credentials
                .note(self.credential, response.status());
        }
        let deliveries = &state.enricher.memory.deliveries;
        forward
            .settlement
            .settle(deliveries, response.status().is_success());
        Ok(response)
    }

    fn admission(&self) -> Admission {
        self.proxy.credentials.admission(self.credential)
    }

    fn format(&self) -> Format {
        let request = &self.head.headers;
        Format::Body {
            endpoint: self.endpoint,
            headers: headers::for_turns(request, &self.state.config.requests.caller),
            claims_json: headers::words(request, CONTENT_TYPE).any(|kind| headers::is_json(&kind)),
        }
    }
}
