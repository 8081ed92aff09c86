//! Relays one HTTP request.

use std::net::IpAddr;
use std::sync::Arc;

use hyper::body::{Body as _, Incoming};
use hyper::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, TRANSFER_ENCODING};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, Uri, Version};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use proxy_core::protocol::confine::routes;
use proxy_core::protocol::openai::{self, Endpoint};
use proxy_core::protocol::outcome::Outcome;
use proxy_core::protocol::refusal::Refusal;

use super::admission::{Admission, Credential};
use super::budget::Lane;
use super::buffer::{self, Buffer};
use super::client::{Client, Via};
use super::confine::route::{self, GuardedRoute};
use super::pipeline::{Next, Pipeline};
use super::reading::Format;
use super::response::{Editor, Responder};
use super::role::Role;
use super::shared::Proxy;
use super::upload::Upload;
use super::{browser, headers, socket, upstream};
use crate::body::{Body, full};
use crate::state::State;

/// Every gateway has this route, and asks for its own credential there.
const ALWAYS_GUARDED: &str = "/tools/invoke";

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
    Box::pin(browser::admit(&mut head, &path, &state)).await?;
    // Only these may come back compressed.
    if !routes::is_static_file(&path) {
        head.headers.remove(ACCEPT_ENCODING);
    }
    let endpoint = Endpoint::at(&path).filter(|_| head.method == Method::POST);
    let credential = (!browser::is_admitted(&head)).then(|| Credential::of(&head.headers, peer));
    let guarded = match endpoint {
        Some(_) => None,
        None => route::guard(&mut head, &path, &state.config)?,
    };
    let editor = Editor {
        // All that a turn's response holds is the agent's reply.
        hide: state.config.hide && endpoint.is_none(),
        lasts: browser::time_left(&head).filter(|_| endpoint.is_none()),
        ..Editor::default()
    };
    let mut exchange = Exchange {
        proxy,
        state: &state,
        connection,
        head,
        endpoint,
        credential,
        editor,
    };
    let response = Box::pin(exchange.send(body, guarded)).await?;
    let responder = Responder {
        budget: &proxy.budget,
        config: &state.config,
        admission: exchange.admission(),
        editor: Arc::new(exchange.editor),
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
    let target = head.uri.path_and_query().cloned();
    let target = target.filter(|_| head.method != Method::CONNECT);
    let target = target.ok_or(Refusal::NoPath)?;
    let path = openai::resolve_path(target.as_str()).ok_or(Refusal::InvalidPath)?;
    let scrubber = &state.config.requests.scrubber;
    let spaced = target.as_str().replace('+', " ");
    if scrubber.holds_tag(&percent_decode_str(&spaced).decode_utf8_lossy()) {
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
    let (config, headers) = (&state.config, &mut head.headers);
    headers::remove_hop_by_hop(headers, &config.requests.caller.headers);
    headers::attribute(headers, peer, &config.gateway.local_peers);
    let forgeries = headers::scrub(headers, scrubber)?;
    proxy.telemetry.metrics.forgeries.inc_by(forgeries as u64);
    if Role::of(config, false, None) == Role::Backend {
        headers::refuse_empty_caller(headers, &config.requests.caller)?;
    }
    Ok(path)
}

struct Exchange<'a> {
    proxy: &'a Proxy,
    state: &'a State,
    connection: u64,
    head: Parts,
    /// `None` on a path that starts no turn.
    endpoint: Option<&'static Endpoint>,
    /// A browser has none, and was admitted by its JWT.
    credential: Option<Credential>,
    /// For the response.
    editor: Editor,
}

impl Exchange<'_> {
    async fn send(
        &mut self,
        body: Incoming,
        guarded: Option<GuardedRoute>,
    ) -> Result<Response<Incoming>, Refusal> {
        let probed = match (&guarded, self.endpoint) {
            (Some(_), _) => Some(ALWAYS_GUARDED.to_owned()),
            (None, Some(_)) if !body.is_end_stream() => Some(self.head.uri.to_string()),
            (None, _) => None,
        };
        if let Some(target) = probed.filter(|_| self.admission() == Admission::Pending) {
            let verdict = upstream::probe(self.state, &self.head, &target).await?;
            self.note_credential(&verdict);
            if self.admission() == Admission::Pending {
                return Ok(verdict);
            }
        }
        if let Some(guarded) = guarded {
            let confined = guarded.confine(self.client()).await?;
            self.editor.view = confined.view;
            self.editor.agents = confined.agents;
            if let Some(path) = confined.path {
                let query = self.head.uri.query().map(|query| format!("?{query}"));
                let target = path + &query.unwrap_or_default();
                self.head.uri = target.try_into().map_err(|_| Refusal::InvalidPath)?;
            }
        }
        if body.is_end_stream() {
            return upstream::send(self.state, self.head.clone(), full("")).await;
        }
        self.forward(body).await
    }

    fn client(&self) -> Client<'_> {
        Client {
            proxy: self.proxy,
            state: self.state,
            via: Via::Http(&self.head),
            admission: self.admission(),
        }
    }

    async fn forward(&mut self, body: Incoming) -> Result<Response<Incoming>, Refusal> {
        let (state, admission) = (self.state, self.admission());
        let buffer = Buffer::new(body, self.proxy.budget.open(Lane::Requests(admission)));
        let mut upload = Upload::new(buffer, &state.config.limits);
        if self.endpoint.is_none() && !upload.may_be_json().await? {
            return upstream::send(state, self.head.clone(), upload.buffer.into_stream()).await;
        }
        upload.receive(admission).await?;
        let Buffer {
            bytes, reservation, ..
        } = upload.buffer;

        let pipeline = Pipeline {
            client: self.client(),
            connection: self.connection,
            max_bytes: state.config.limits.message_bytes,
        };
        // Only a socket's methods have answers of the proxy's own.
        let Next::Forward(forward) = pipeline.process(bytes, self.format()).await.result? else {
            return Err(Refusal::RouteNotAllowed);
        };
        let payload = buffer::guarded(forward.payload, (reservation, forward.position));
        let mut head = self.head.clone();
        headers::change(&mut head.headers, forward.http.headers)?;
        self.editor.response_suffix = forward.http.response_suffix;
        self.editor.view = forward.view.or(self.editor.view.take());
        let response = upstream::send_whole(state, head, payload).await?;
        if self.endpoint.is_some() {
            self.note_credential(&response);
        }
        let outcome = Outcome {
            status: response.status().as_str().into(),
            ..Outcome::default()
        };
        let mut settlement = forward.settlement;
        // The gateway ends a run whose response nobody reads.
        self.editor.place = settlement.place.take();
        let has_succeeded = response.status().is_success();
        settlement.end(&state.enricher.memory, has_succeeded, outcome);
        self.editor.ending = settlement.ending.map(Mutex::new);
        Ok(response)
    }

    fn note_credential(&self, response: &Response<Incoming>) {
        if let Some(credential) = self.credential {
            self.proxy.credentials.note(credential, response.status());
        }
    }

    fn admission(&self) -> Admission {
        match self.credential {
            Some(credential) => self.proxy.credentials.admission(credential),
            None => Admission::Granted,
        }
    }

    fn format(&self) -> Format {
        let request = &self.head.headers;
        Format::Body {
            endpoint: self.endpoint,
            headers: headers::for_turns(request, &self.state.config.requests.caller),
            claims_json: headers::words(request, CONTENT_TYPE).any(|kind| headers::is_json(&kind)),
            is_from_browser: browser::is_admitted(&self.head),
        }
    }
}
