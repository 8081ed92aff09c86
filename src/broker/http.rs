//! The operations as HTTP routes. Discord's keep its own paths and shapes.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Json, Router};
use bytes::Bytes;
use hyper::header::{CACHE_CONTROL, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method, StatusCode};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};
use tokio::time::timeout;
use url::form_urlencoded;

use super::answer::{BrokerAnswer, Denied};
use super::mcp;
use super::service::{Broker, Proof, token};
use super::tools::{BrokerCall, TOOLS, Tool, placeholder};
use crate::body;

const MAX_BODY_BYTES: usize = 64 * 1024;
const NOT_ALLOWED: &str = "not allowed; there are GET /v1/me, GET /v1/segments and GET /v1/segments/NAME, and under \
     /discord/api/v10/channels/ID you may fetch a message or history, send a message, retitle a thread, or add a reaction";

pub fn router(broker: Arc<Broker>) -> Router {
    Router::new()
        .route("/mcp", any(tools))
        .fallback(answer)
        .with_state(broker)
}

/// Nothing is refused here: the broker checks the token first, and audits every request.
async fn answer(State(broker): State<Arc<Broker>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let body = read_body(&broker, body).await;
    let call = body.and_then(|body| call(&head, &body));
    perform(&broker, &head.headers, call).await
}

async fn tools(State(broker): State<Arc<Broker>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    match read_body(&broker, body).await {
        Ok(body) => mcp::handle(broker, Request::from_parts(head, body)).await,
        Err(denied) => perform(&broker, &head.headers, Err(denied)).await,
    }
}

/// A tool's arguments stand in the path, and then in a GET's query or any other request's body.
fn call(head: &Parts, body: &[u8]) -> Result<BrokerCall, Denied> {
    let route = |tool| Some((tool, path_arguments(tool, head)?));
    let routed = TOOLS.iter().find_map(route);
    let (tool, mut arguments) = routed.ok_or(Denied::forbidden(NOT_ALLOWED))?;
    let query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    let query: Vec<_> = query
        .map(|(name, value)| (name.into_owned(), value.into()))
        .collect();
    let body: Map<String, Value> = match body {
        [] | b"null" => Map::new(),
        json => serde_json::from_slice(json)
            .map_err(|_| Denied::forbidden("the body must be JSON; files cannot be sent"))?,
    };
    match tool.method {
        Method::GET if body.is_empty() => arguments.extend(query),
        Method::GET => return Err(Denied::forbidden("this request takes no body")),
        _ if query.is_empty() => arguments.extend(body),
        _ => return Err(Denied::forbidden("this request takes no query")),
    }
    tool.call(arguments)
}

/// `None` if the request is not for this tool.
fn path_arguments(tool: &Tool, head: &Parts) -> Option<Vec<(String, Value)>> {
    let mut steps = head.uri.path().split('/');
    let mut arguments = Vec::new();
    for wanted in tool.path.split('/') {
        let step = percent_decode_str(steps.next()?).decode_utf8().ok()?;
        match placeholder(wanted) {
            Some(name) if !step.is_empty() => arguments.push((name.to_owned(), step.into())),
            _ if step == wanted => {}
            _ => return None,
        }
    }
    (head.method == tool.method && steps.next().is_none()).then_some(arguments)
}

async fn read_body(broker: &Broker, body: Body) -> Result<Bytes, Denied> {
    let deadline = broker.config().limits.handshake;
    match timeout(deadline, body::read(body, MAX_BODY_BYTES)).await {
        Ok(Ok(body)) if !body.is_cut => Ok(body.bytes),
        _ => Err(Denied::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "the body is over 64 KiB or incomplete",
        )),
    }
}

async fn perform(
    broker: &Arc<Broker>,
    headers: &HeaderMap,
    call: Result<BrokerCall, Denied>,
) -> Response {
    let credential = Proof::Token(token(headers));
    let result = broker.perform("http", credential, call).await;
    ([(CACHE_CONTROL, "no-store")], result).into_response()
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
