//! The broker over HTTP.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::response::IntoResponse;
use http_body_util::{BodyExt, Limited};
use hyper::header::{AUTHORIZATION, CACHE_CONTROL, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Request, Response, StatusCode};
use percent_encoding::percent_decode_str;
use serde_json::Value;
use tokio::time::timeout;
use url::form_urlencoded;

use super::Broker;
use super::{Answer, Call, Denied, mcp, perform};

const LARGEST_BODY: usize = 64 * 1024;
const JSON: &str = "application/json";
const TEXT: &str = "text/plain; charset=utf-8";

pub fn router(broker: Arc<Broker>) -> Router {
    Router::new().fallback(handle).with_state(broker)
}

fn response(status: StatusCode, kind: &'static str, body: impl Into<Body>) -> Response<Body> {
    (status, [(hyper::header::CONTENT_TYPE, kind)], body.into()).into_response()
}

/// In a task of its own, so that a call is finished and audited even if the agent hangs up.
async fn handle(State(broker): State<Arc<Broker>>, request: Request<Body>) -> Response<Body> {
    tokio::spawn(answer(broker, request))
        .await
        .unwrap_or_else(|_| response(StatusCode::INTERNAL_SERVER_ERROR, TEXT, ""))
}

async fn answer(broker: Arc<Broker>, request: Request<Body>) -> Response<Body> {
    let (head, body) = request.into_parts();
    let deadline = broker.setup.load().config.limits.handshake;
    let body = timeout(deadline, Limited::new(body, LARGEST_BODY).collect())
        .await
        .ok()
        .and_then(Result::ok);
    let body = body.map(|body| body.to_bytes()).ok_or(Denied::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        "the body is over 64 KiB or incomplete",
    ));
    let call = match body {
        Ok(body) if head.uri.path() == "/mcp" => {
            return mcp::handle(broker, Request::from_parts(head, body)).await;
        }
        Ok(body) => call(&head, &body),
        Err(denied) => Err(denied),
    };
    let mut response = match perform(&broker, "http", token(&head.headers), call).await {
        Ok(Answer::Text(text)) => response(StatusCode::OK, TEXT, text),
        Ok(Answer::Json(value)) => response(StatusCode::OK, JSON, value.to_string()),
        Ok(nothing @ Answer::Nothing) => response(nothing.status(), TEXT, ""),
        Err(denied) => refusal(&denied),
    };
    response
        .headers_mut()
        .insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

/// `Bot` is what scripts written for Discord send.
pub(super) fn token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    ["bearer", "bot"]
        .iter()
        .any(|known| scheme.eq_ignore_ascii_case(known))
        .then_some(token.trim())
}

fn call(head: &Parts, body: &[u8]) -> Result<Call, Denied> {
    let steps: Vec<_> = head
        .uri
        .path()
        .split('/')
        .skip(1)
        .map(|step| percent_decode_str(step).decode_utf8_lossy())
        .collect();
    let query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes())
        .into_owned()
        .collect();
    let body = if body.is_empty() {
        Ok(Value::Null)
    } else {
        serde_json::from_slice(body)
    };
    let body =
        body.map_err(|_| Denied::forbidden("the body must be JSON; files cannot be sent"))?;
    Call::parse(
        &head.method,
        &steps.iter().map(|step| &**step).collect::<Vec<_>>(),
        query,
        &body,
    )
}

fn refusal(denied: &Denied) -> Response<Body> {
    let mut response = response(denied.status, JSON, denied.to_json().to_string());
    if let Some(wait) = denied.retry_after {
        response
            .headers_mut()
            .insert(RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).into());
    }
    if denied.status == StatusCode::UNAUTHORIZED {
        response
            .headers_mut()
            .insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}
