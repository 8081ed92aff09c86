//! The operations as HTTP routes. Discord's keep its own paths and shapes.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, patch, put};
use axum::{Json, Router};
use bytes::Bytes;
use hyper::header::{AUTHORIZATION, CACHE_CONTROL, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method, StatusCode};
use serde_json::Value;
use tokio::time::timeout;
use url::form_urlencoded;

use super::discord::Action;
use super::operation::{Operation, Parameters, channel_id};
use super::{Broker, BrokerAnswer, Denied, Proof, mcp};

const MAX_BODY_BYTES: usize = 64 * 1024;

type Parse = fn(Inputs) -> Result<Operation, Denied>;
type PathValues = Result<Path<HashMap<String, String>>, PathRejection>;

pub fn router(broker: Arc<Broker>) -> Router {
    let handler = |parse: Parse| move |broker, path, request| answer(parse, broker, path, request);
    let channel = Router::new()
        .route("/", patch(handler(retitle)))
        .route("/messages", get(handler(history)).post(handler(send)))
        .route("/messages/{message}", get(handler(message)))
        .route(
            "/messages/{message}/reactions/{emoji}/{user}",
            put(handler(react)),
        )
        .method_not_allowed_fallback(handler(|_| Err(not_allowed())));
    Router::new()
        .route("/v1/me", get(handler(me)))
        .route("/v1/segments", get(handler(list_segments)))
        .route("/v1/segments/{name}", get(handler(get_segment)))
        .route("/mcp", any(tools))
        .nest("/discord/api/v10/channels/{channel}", channel)
        .method_not_allowed_fallback(handler(|_| Err(not_allowed())))
        .fallback(handler(|_| Err(not_allowed())))
        .with_state(broker)
}

fn not_allowed() -> Denied {
    Denied::forbidden(
        "not allowed; there are GET /v1/me, GET /v1/segments and GET /v1/segments/NAME, and under \
         /discord/api/v10/channels/ID you may fetch a message or history, send a message, retitle \
         a thread, or add a reaction",
    )
}

fn me(inputs: Inputs) -> Result<Operation, Denied> {
    inputs.refuse_query()?;
    Ok(Operation::Me)
}

fn list_segments(inputs: Inputs) -> Result<Operation, Denied> {
    inputs.refuse_query()?;
    Ok(Operation::ListSegments)
}

fn get_segment(inputs: Inputs) -> Result<Operation, Denied> {
    Ok(Operation::GetSegment {
        name: inputs.path("name").to_owned(),
        parameters: inputs.query,
    })
}

fn message(inputs: Inputs) -> Result<Operation, Denied> {
    let channel = inputs.channel()?;
    let action = Action::message(inputs.path("message"))?;
    inputs.refuse_body()?;
    inputs.refuse_query()?;
    Ok(Operation::Discord { channel, action })
}

fn history(inputs: Inputs) -> Result<Operation, Denied> {
    let channel = inputs.channel()?;
    let action = Action::history(&inputs.query)?;
    inputs.refuse_body()?;
    Ok(Operation::Discord { channel, action })
}

fn send(inputs: Inputs) -> Result<Operation, Denied> {
    let channel = inputs.channel()?;
    let action = Action::send(channel, &inputs.body)?;
    inputs.refuse_query()?;
    Ok(Operation::Discord { channel, action })
}

fn retitle(inputs: Inputs) -> Result<Operation, Denied> {
    let channel = inputs.channel()?;
    let action = Action::retitle(&inputs.body)?;
    inputs.refuse_query()?;
    Ok(Operation::Discord { channel, action })
}

fn react(inputs: Inputs) -> Result<Operation, Denied> {
    // Not part of the route, because some clients write it as `%40me`.
    if inputs.path("user") != "@me" {
        return Err(not_allowed());
    }
    let channel = inputs.channel()?;
    let action = Action::react(inputs.path("message"), inputs.path("emoji"))?;
    inputs.refuse_body()?;
    inputs.refuse_query()?;
    Ok(Operation::Discord { channel, action })
}

/// All that a request says besides its route.
struct Inputs {
    path: HashMap<String, String>,
    query: Parameters,
    body: Value,
}

impl Inputs {
    fn new(head: &Parts, path: PathValues, body: &[u8]) -> Result<Self, Denied> {
        // The router takes HEAD for GET, which would act and then throw the answer away.
        if head.method == Method::HEAD {
            return Err(not_allowed());
        }
        let Path(path) = path.map_err(|_| not_allowed())?;
        let query = head.uri.query().unwrap_or_default();
        let query = form_urlencoded::parse(query.as_bytes()).into_owned();
        let body = match body {
            [] => Value::Null,
            json => serde_json::from_slice(json)
                .map_err(|_| Denied::forbidden("the body must be JSON; files cannot be sent"))?,
        };
        Ok(Self {
            path,
            query: query.collect(),
            body,
        })
    }

    fn path(&self, name: &str) -> &str {
        self.path.get(name).map_or("", String::as_str)
    }

    fn channel(&self) -> Result<u64, Denied> {
        channel_id(self.path("channel"))
    }

    fn refuse_query(&self) -> Result<(), Denied> {
        if self.query.is_empty() {
            return Ok(());
        }
        Err(Denied::forbidden("this request takes no query"))
    }

    fn refuse_body(&self) -> Result<(), Denied> {
        match &self.body {
            Value::Null => Ok(()),
            Value::Object(fields) if fields.is_empty() => Ok(()),
            _ => Err(Denied::forbidden("this request takes no body")),
        }
    }
}

/// Nothing is refused here: the broker checks the token first, and audits every request.
async fn answer(
    parse: Parse,
    State(broker): State<Arc<Broker>>,
    path: PathValues,
    request: Request,
) -> Response {
    let (head, body) = request.into_parts();
    let body = read_body(&broker, body).await;
    let inputs = body.and_then(|body| Inputs::new(&head, path, &body));
    perform(&broker, &head.headers, inputs.and_then(parse)).await
}

async fn tools(State(broker): State<Arc<Broker>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    match read_body(&broker, body).await {
        Ok(body) => mcp::handle(broker, Request::from_parts(head, body)).await,
        Err(denied) => perform(&broker, &head.headers, Err(denied)).await,
    }
}

async fn read_body(broker: &Broker, body: Body) -> Result<Bytes, Denied> {
    let deadline = broker.config().limits.handshake;
    match timeout(deadline, to_bytes(body, MAX_BODY_BYTES)).await {
        Ok(Ok(body)) => Ok(body),
        _ => Err(Denied::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "the body is over 64 KiB or incomplete",
        )),
    }
}

async fn perform(
    broker: &Arc<Broker>,
    headers: &HeaderMap,
    operation: Result<Operation, Denied>,
) -> Response {
    let credential = Proof::Token(token(headers));
    let result = broker.perform("http", credential, operation).await;
    ([(CACHE_CONTROL, "no-store")], result).into_response()
}

/// `Bot` is what scripts written for Discord send.
pub(super) fn token(headers: &HeaderMap) -> Option<String> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let is_known = scheme.eq_ignore_ascii_case("bearer") || scheme.eq_ignore_ascii_case("bot");
    is_known.then(|| token.trim().to_owned())
}

impl IntoResponse for BrokerAnswer {
    fn into_response(self) -> Response {
        match self {
            Self::Text(text) => text.into_response(),
            Self::Json(value) => Json(value).into_response(),
            Self::Nothing => self.status().into_response(),
        }
    }
}

impl IntoResponse for Denied {
    fn into_response(self) -> Response {
        let mut headers = HeaderMap::new();
        if let Some(wait) = self.retry_after {
            headers.insert(RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).into());
        }
        if self.status == StatusCode::UNAUTHORIZED {
            headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        (self.status, headers, Json(self.to_json())).into_response()
    }
}
