//! The plugin's listener. It takes the secret and nothing else.

use std::sync::Arc;

use axum::extract::rejection::JsonRejection;
use axum::extract::{DefaultBodyLimit, Path, Request, State};
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use proxy_core::protocol::refusal::Refusal;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::run::{self, RunAnswer, RunFacts};
use super::tools::{self, ToolCall};
use super::{PluginApi, VERSION};
use crate::telemetry::hints;

const MAX_BODY_BYTES: usize = 64 * 1024;
const VERSION_HEADER: &str = "x-context-proxy-version";

const WRONG_SECRET: &str =
    "the plugin's `secret` in openclaw.json is not the proxy's plugin.secret; tell the operator";
const TURNED_OFF: &str =
    "the proxy has no [plugin] section, but the gateway runs the plugin; tell the operator";
const NOT_UNDERSTOOD: &str = "the proxy does not understand the plugin; the operator must run \
                              `context-proxy plugin FOLDER` again, and restart the gateway";
const OTHER_VERSION: &str = "the plugin and the proxy are of different versions; run \
                             `context-proxy plugin FOLDER` again, and restart the gateway";

type Api = State<Arc<PluginApi>>;

pub fn router(api: Arc<PluginApi>) -> Router {
    Router::new()
        .route("/v1/runs", post(start_run))
        .route("/v1/tools", post(list_tools))
        .route("/v1/tools/{name}", post(call_tool))
        .fallback(async || Rejection::new(StatusCode::NOT_FOUND, NOT_UNDERSTOOD))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn_with_state(api.clone(), admit))
        .with_state(api)
}

/// Another version is reported and still served, so that an upgrade of the proxy costs no run.
async fn admit(State(api): Api, request: Request, next: Next) -> Result<Response, Rejection> {
    let config = api.state.load().config.clone();
    let settings = config.plugin.as_ref().ok_or_else(Rejection::turned_off)?;
    if !has_secret(request.headers(), settings.secret.expose()) {
        hints::log(WRONG_SECRET, None);
        return Err(Rejection::new(StatusCode::UNAUTHORIZED, WRONG_SECRET));
    }
    let version = request.headers().get(VERSION_HEADER);
    if version.is_none_or(|version| version != VERSION) {
        let detail = format!("the plugin is {version:?}, and the proxy {VERSION}");
        hints::log(OTHER_VERSION, Some(detail));
    }
    Ok(([(VERSION_HEADER, VERSION)], next.run(request).await).into_response())
}

/// Digests are compared, so that the time taken says nothing about the secret.
fn has_secret(headers: &HeaderMap, secret: &str) -> bool {
    let sent = headers.get(AUTHORIZATION);
    let sent = sent.and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    sent.is_some_and(|sent| Sha256::digest(sent) == Sha256::digest(secret))
}

async fn start_run(
    State(api): Api,
    facts: Result<Json<RunFacts>, JsonRejection>,
) -> Result<Json<RunAnswer>, Rejection> {
    let Json(facts) = facts?;
    let state = api.state.load_full();
    let settings = state.config.plugin.as_ref();
    let settings = settings.ok_or_else(Rejection::turned_off)?;
    let answer = run::start(&state, settings, facts, &api.telemetry).await?;
    Ok(Json(answer))
}

async fn list_tools(State(api): Api) -> Json<Vec<String>> {
    Json(tools::offered(&api.state.load().config))
}

async fn call_tool(
    State(api): Api,
    Path(name): Path<String>,
    call: Result<Json<ToolCall>, JsonRejection>,
) -> Result<Response, Rejection> {
    let Json(call) = call?;
    let result = api.call_tool(&name, call).await;
    Ok(Json(json!({"text": result.text, "is_error": result.is_error})).into_response())
}

/// The gateway shows the message to the user whose run was refused.
struct Rejection {
    status: StatusCode,
    message: String,
}

impl Rejection {
    fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
        }
    }

    fn turned_off() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, TURNED_OFF)
    }
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        let status = StatusCode::from_u16(refusal.status()).unwrap_or(StatusCode::BAD_REQUEST);
        let advice = match refusal {
            Refusal::UnknownAccount => "; ask the operator to link this chat to an account",
            _ if refusal.is_retryable() => "; try again in a minute",
            _ => "",
        };
        Self::new(status, format!("{refusal}{advice}"))
    }
}

/// The parser's own message is left out, since it could quote a sender's id.
impl From<JsonRejection> for Rejection {
    fn from(rejection: JsonRejection) -> Self {
        match rejection.status() {
            status @ StatusCode::PAYLOAD_TOO_LARGE => Self::new(status, "the call is over 64 KiB"),
            status => Self::new(status, NOT_UNDERSTOOD),
        }
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let body = json!({"message": format!("context-proxy: {}", self.message)});
        (self.status, Json(body)).into_response()
    }
}
