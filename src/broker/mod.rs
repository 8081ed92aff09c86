//! The broker: lets the agent pull context with its run's token. HTTP and MCP are two spellings of
//! the same calls, and both pass through [`perform`], which checks, acts and audits.

mod call;
mod discord;
mod http;
mod limits;
mod mcp;
mod pull;

use std::net::SocketAddr;
use std::time::Duration;

use chrono::{DateTime, Utc};
use hyper::StatusCode;

use crate::app::{App, Setup};
use crate::config;
use crate::context::block::AccountId;
use crate::context::segment::{Provenance, Text};
use crate::context::token::{self, Grant, Scope};
use crate::protocol::Turn;
pub use call::Call;
pub use http::handle;
pub use limits::Limits;

/// In `outboundHeaders` or HTTP headers: the run's own channel, and the message that it replies to.
const CHANNEL_HEADER: &str = "x-context-channel-id";
const REPLY_HEADER: &str = "x-context-reply-to";

/// The segment that gives a run its token. Every word is paid for on every turn.
pub fn segment(
    settings: &config::Broker,
    address: SocketAddr,
    turn: &Turn,
    account: &AccountId,
    now: DateTime<Utc>,
) -> String {
    // Ids come from the client, and are about to stand in trusted text.
    let id = |header| {
        turn.headers
            .get(header)
            .filter(|id| id.len() <= 64 && AccountId::new(id).is_some())
    };
    let grant = Grant {
        serial: rand::random(),
        expires: now + settings.token_ttl,
        scopes: settings.scopes.clone(),
        medium: turn.medium,
        agent: Some(token::fingerprint(settings.signing_secret(), &turn.agent)),
        account: Some(account.clone()),
        channels: id(CHANNEL_HEADER)
            .and_then(token::snowflake)
            .into_iter()
            .collect(),
    };
    let has_discord =
        !grant.channels.is_empty() && grant.scopes.iter().any(|scope| scope.is_discord());
    let routes = [
        (grant.scopes.contains(&Scope::Me), " /v1/me"),
        (grant.scopes.contains(&Scope::Segments), " /v1/segments"),
        (has_discord, " /discord/api/v10"),
    ];
    let routes: String = routes
        .into_iter()
        .filter_map(|(is_open, route)| is_open.then_some(route))
        .collect();
    let base = settings
        .url
        .as_ref()
        .map_or(format!("http://{address}"), |url| {
            url.as_str().trim_end_matches('/').into()
        });
    let mut text = format!(
        "token: {}\nBearer: {base}{routes}",
        grant.sign(settings.signing_secret())
    );
    for (label, value) in [
        ("reply_to", id(REPLY_HEADER)),
        ("channel", id(CHANNEL_HEADER)),
    ] {
        text.extend(value.map(|value| format!("\n{label}: {value}")));
    }
    Text::trusted(&text).wrapped(&Provenance {
        source: "broker",
        injected_at: now,
        volatile: true,
        last_modified: None,
    })
}

enum Answer {
    Text(String),
    Json(serde_json::Value),
    Nothing,
}

/// A refusal, with a reason that the agent can act on. It never repeats what was sent.
#[derive(Debug)]
pub struct Denied {
    status: StatusCode,
    reason: String,
    /// Discord's own error code, where the refusal is Discord's.
    code: u64,
    retry_after: Option<Duration>,
}

impl Denied {
    fn new(status: StatusCode, reason: impl Into<String>) -> Self {
        Self {
            status,
            reason: reason.into(),
            code: 0,
            retry_after: None,
        }
    }

    fn forbidden(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, reason)
    }

    fn wait(retry_after: Duration, reason: &str) -> Self {
        Self {
            retry_after: Some(retry_after),
            ..Self::new(StatusCode::TOO_MANY_REQUESTS, reason)
        }
    }

    /// In Discord's shape, which scripts written for it already read.
    fn to_json(&self) -> serde_json::Value {
        let mut body = serde_json::json!({"message": format!("context-proxy: {}", self.reason), "code": self.code});
        if let Some(wait) = self.retry_after {
            body["retry_after"] = wait.as_secs_f64().into();
            body["global"] = false.into();
        }
        body
    }
}

/// What an admitted call acts with.
struct Holder<'a> {
    app: &'a App,
    setup: &'a Setup,
    settings: &'a config::Broker,
    grant: &'a Grant,
}

/// `call` is an error if the request asked for nothing that exists; only a token's holder is told so.
async fn perform(
    app: &App,
    via: &str,
    token: Option<&str>,
    call: Result<Call, Denied>,
) -> Result<Answer, Denied> {
    let setup = app.setup.load_full();
    let operation = call.as_ref().map_or("unknown", Call::name);
    let channel = call.as_ref().ok().and_then(Call::channel);
    let mut holder = None;
    let result = async {
        let settings = setup
            .config
            .broker
            .as_ref()
            .ok_or(Denied::forbidden("the broker has been turned off"))?;
        let token = token.ok_or(Denied::new(
            StatusCode::UNAUTHORIZED,
            "send the token from the broker segment",
        ))?;
        let grant = Grant::verify(token, settings.all_secrets(), Utc::now());
        let grant = holder.insert(
            grant.map_err(|invalid| Denied::new(StatusCode::UNAUTHORIZED, invalid.to_string()))?,
        );
        setup.broker_limits.admit_token(token)?;
        let call = call?;
        if !grant.scopes.contains(&call.scope()) {
            return Err(Denied::forbidden(format!(
                "the token lacks the scope `{}`",
                call.scope().name()
            )));
        }
        let holder = Holder {
            app,
            setup: &setup,
            settings,
            grant,
        };
        match call {
            Call::Me => pull::me(&holder).await,
            Call::Segments => Ok(pull::list(&holder)),
            Call::Segment { name, arguments } => pull::segment(&holder, &name, &arguments).await,
            Call::Discord { channel, action } => discord::act(&holder, channel, action).await,
        }
    }
    .await;

    let status = result
        .as_ref()
        .map_or_else(|denied| denied.status, Answer::status)
        .as_u16();
    app.metrics.count_broker_call(operation, status);
    tracing::info!(
        via,
        operation,
        status,
        outcome = if result.is_ok() { "allowed" } else { "refused" },
        account = holder
            .as_ref()
            .and_then(|grant| grant.account.as_ref())
            .map(AccountId::as_str),
        serial = holder.as_ref().map(|grant| grant.serial),
        channel = channel.map(|channel| channel.to_string()),
        reason = result.as_ref().err().map(|denied| &denied.reason),
        "broker audit"
    );
    result
}

impl Answer {
    fn status(&self) -> StatusCode {
        if matches!(self, Self::Nothing) {
            StatusCode::NO_CONTENT
        } else {
            StatusCode::OK
        }
    }
}
