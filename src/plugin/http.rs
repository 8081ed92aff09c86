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
use proxy_core::run::owner::sha256_hex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::access::{Permissions, ToolUse, ToolVerdict};
use super::allowance::{Terms, TermsWanted};
use super::billing::{ModelFailure, Payer, SideCall, Substitute, UsageReport};
use super::channel::{ChannelMessage, Dispatch, DispatchVerdict, OlderChat, PlainReply};
use super::facts::RunFacts;
use super::refusals::PluginsRefusal;
use super::run::{self, RunAnswer};
use super::senders::Pseudonyms;
use super::text::{Cleaner, TextToClean};
use super::tools::{self, ToolCall};
use super::{PluginApi, VERSION};
use crate::broker::tools::ToolResult;
use crate::config::{Config, PluginSettings};
use crate::telemetry::hints;
use crate::workers;

/// A text can be as long as a message, which the gateway takes up to 25 MiB.
const MAX_BODY_BYTES: usize = 64 * 1024 * 1024;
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
type Asked<T> = Result<Json<T>, JsonRejection>;
type ApiResult<T> = Result<Json<T>, Rejection>;

pub fn router(api: Arc<PluginApi>) -> Router {
    Router::new()
        .route("/v1/settings", post(describe_settings))
        .route("/v1/messages", post(admit_message))
        .route("/v1/dispatches", post(judge_dispatch))
        .route("/v1/terms", post(find_terms))
        .route("/v1/runs", post(start_run))
        .route("/v1/refusals", post(record_refusal))
        .route("/v1/texts", post(clean_text))
        .route("/v1/verdicts", post(judge_tool_use))
        .route("/v1/tools/{name}", post(call_tool))
        .route("/v1/holders", post(find_holder))
        .route("/v1/payers", post(find_payer))
        .route("/v1/usage", post(record_usage))
        .route("/v1/failures", post(explain_failure))
        .fallback(async || Rejection::new(StatusCode::NOT_FOUND, NOT_UNDERSTOOD))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn_with_state(api.clone(), admit))
        .with_state(api)
}

/// Another version is reported and still served, so that an upgrade of the proxy costs no run.
async fn admit(State(api): Api, request: Request, next: Next) -> Result<Response, Rejection> {
    let config = api.state.load().config.clone();
    if !has_secret(request.headers(), settings(&config)?.secret.expose()) {
        hints::log(WRONG_SECRET, None);
        return Err(Rejection::new(StatusCode::UNAUTHORIZED, WRONG_SECRET));
    }
    let version = request.headers().get(VERSION_HEADER);
    if version.is_none_or(|version| version != VERSION) {
        let detail = format!("the plugin is {version:?}, and the proxy {VERSION}");
        hints::log(OTHER_VERSION, Some(detail));
    }
    let response = match rolled_back(&config, request.uri().path()) {
        Some(answer) => Json(answer).into_response(),
        None => next.run(request).await,
    };
    Ok(([(VERSION_HEADER, VERSION)], response).into_response())
}

/// With `enrich = false`, texts are still cleaned, and no run is given or refused anything.
fn rolled_back(config: &Config, path: &str) -> Option<Value> {
    match path {
        _ if config.enrich => None,
        "/v1/dispatches" => Some(json!({"obeys_commands": true})),
        "/v1/messages" | "/v1/terms" => Some(Value::Null),
        "/v1/runs" => Some(json!(RunAnswer::default())),
        _ => None,
    }
}

/// When this changes, the plugin forgets the texts that it has had cleaned.
fn cleaning(config: &Config) -> Result<String, Rejection> {
    let (scrubber, hides_senders) = (&config.requests.scrubber, settings(config)?.hides_senders);
    Ok(sha256_hex(&format!(
        "{VERSION} {scrubber:?} {hides_senders}"
    )))
}

/// Digests are compared, so that the time taken says nothing about the secret.
fn has_secret(headers: &HeaderMap, secret: &str) -> bool {
    let sent = headers.get(AUTHORIZATION);
    let sent = sent.and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    sent.is_some_and(|sent| Sha256::digest(sent) == Sha256::digest(secret))
}

fn settings(config: &Config) -> Result<&PluginSettings, Rejection> {
    let turned_off = || Rejection::new(StatusCode::SERVICE_UNAVAILABLE, TURNED_OFF);
    config.plugin.as_ref().ok_or_else(turned_off)
}

/// What the plugin must know before a run starts.
async fn describe_settings(State(api): Api) -> ApiResult<Value> {
    let config = api.state.load().config.clone();
    let settings = settings(&config)?;
    Ok(Json(json!({
        "tools": if config.enrich { tools::offered(&config) } else { Vec::new() },
        "overrides": tools::overrides(&config),
        "has_allowance": config.enrich && settings.allowance.is_some(),
        "bills": config.enrich && settings.bills(),
        "cleaning": cleaning(&config)?,
        "hides_senders": settings.hides_senders,
        "scheduled": settings.scheduled.patterns(),
    })))
}

async fn admit_message(
    State(api): Api,
    message: Asked<ChannelMessage>,
) -> ApiResult<Option<PlainReply>> {
    let (Json(message), state) = (message?, api.state.load_full());
    Ok(Json(
        api.admit(&state, settings(&state.config)?, message).await?,
    ))
}

async fn find_terms(State(api): Api, wanted: Asked<TermsWanted>) -> ApiResult<Option<Terms>> {
    let (Json(wanted), state) = (wanted?, api.state.load_full());
    Ok(Json(wanted.answer(&state, settings(&state.config)?).await?))
}

async fn judge_dispatch(State(api): Api, dispatch: Asked<Dispatch>) -> ApiResult<DispatchVerdict> {
    let (Json(dispatch), state) = (dispatch?, api.state.load_full());
    Ok(Json(dispatch.judge(&state, settings(&state.config)?).await))
}

async fn start_run(State(api): Api, facts: Asked<RunFacts>) -> ApiResult<RunAnswer> {
    let (Json(facts), state) = (facts?, api.state.load_full());
    let answer = run::start(&state, settings(&state.config)?, facts, &api.telemetry).await?;
    Ok(Json(answer))
}

async fn record_refusal(State(api): Api, refusal: Asked<PluginsRefusal>) -> ApiResult<()> {
    let (Json(refusal), config) = (refusal?, api.state.load().config.clone());
    refusal.report(settings(&config)?.secret.expose(), &api.telemetry);
    Ok(Json(()))
}

async fn clean_text(State(api): Api, text: Asked<TextToClean>) -> ApiResult<String> {
    // The gateway stands still for some of these, so they never wait behind clients' messages.
    static WORKERS: workers::Workers = workers::Workers::with_one_for_huge_work(2);
    let (Json(text), config) = (text?, api.state.load().config.clone());
    let cleaner = Cleaner {
        scrubber: config.requests.scrubber.clone(),
        pseudonyms: Pseudonyms::new(settings(&config)?),
    };
    let size = text.text.len();
    Ok(Json(WORKERS.run(size, move || cleaner.clean(text)).await))
}

async fn judge_tool_use(State(api): Api, call: Asked<ToolUse>) -> ApiResult<ToolVerdict> {
    let (Json(call), config) = (call?, api.state.load().config.clone());
    let settings = settings(&config)?;
    let claims = call.owner.claims("", settings.secret.expose());
    let account = claims.caller.account();
    let access = Permissions::new(&config, settings, account, &claims.origin);
    let forbidden = |reason| Rejection::new(StatusCode::FORBIDDEN, reason);
    access.judge(&call).map(Json).map_err(forbidden)
}

async fn find_holder(State(api): Api, chat: Asked<OlderChat>) -> ApiResult<Option<String>> {
    let Some(sender) = chat?.sender() else {
        return Ok(Json(None));
    };
    let state = api.state.load_full();
    let owner = state.enricher.owner(&sender, Default::default()).await?;
    Ok(Json(owner.account().map(|id| id.as_str().to_owned())))
}

async fn find_payer(State(api): Api, call: Asked<SideCall>) -> ApiResult<Option<Payer>> {
    let (Json(call), state) = (call?, api.state.load_full());
    Ok(Json(call.payer(&state, settings(&state.config)?).await))
}

async fn record_usage(State(api): Api, usage: Asked<UsageReport>) -> ApiResult<()> {
    usage?.0.write(&api.telemetry);
    Ok(Json(()))
}

async fn explain_failure(
    State(api): Api,
    failure: Asked<ModelFailure>,
) -> ApiResult<Option<Substitute>> {
    let (Json(failure), config) = (failure?, api.state.load().config.clone());
    Ok(Json(failure.substitute(settings(&config)?)))
}

async fn call_tool(
    State(api): Api,
    Path(name): Path<String>,
    call: Asked<ToolCall>,
) -> ApiResult<ToolResult> {
    let (Json(call), config) = (call?, api.state.load().config.clone());
    let secret = settings(&config)?.secret.expose();
    Ok(Json(api.call_tool(&name, call, secret).await))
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
            status @ StatusCode::PAYLOAD_TOO_LARGE => Self::new(status, "the call is over 64 MiB"),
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
