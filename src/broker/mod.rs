//! The broker: lets the agent pull context with its run's token. HTTP and MCP are two spellings of
//! the same calls, and both pass through [`perform`], which checks, acts and audits.

mod call;
mod discord;
mod http;
mod limits;
mod mcp;
mod pull;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use chrono::Utc;
use hyper::StatusCode;

use crate::config::{self, Config};
use crate::context::block::AccountId;
use crate::context::token::Grant;
use crate::enrich::Enricher;
use crate::telemetry::{AUDIT, Telemetry};
pub use call::Call;
pub use http::router;
use limits::RateLimits;

pub struct Broker {
    setup: ArcSwap<BrokerSetup>,
    telemetry: Arc<Telemetry>,
}

/// What a reload replaces.
struct BrokerSetup {
    config: Arc<Config>,
    enricher: Arc<Enricher>,
    limits: Arc<RateLimits>,
}

fn calls_per_minute(config: &Config) -> Option<NonZeroU32> {
    config.broker.as_ref().map(|broker| broker.calls_per_minute)
}

impl Broker {
    pub fn new(config: Arc<Config>, enricher: Arc<Enricher>, telemetry: Arc<Telemetry>) -> Self {
        let limits = Arc::new(RateLimits::new(calls_per_minute(&config)));
        let setup = ArcSwap::from_pointee(BrokerSetup {
            config,
            enricher,
            limits,
        });
        Self { setup, telemetry }
    }

    /// Keeps what has been counted against the rate limits, unless they change.
    pub fn reload(&self, config: Arc<Config>, enricher: Arc<Enricher>) {
        let previous = self.setup.load();
        let rate = calls_per_minute(&config);
        let limits = if rate == calls_per_minute(&previous.config) {
            previous.limits.clone()
        } else {
            Arc::new(RateLimits::new(rate))
        };
        self.setup.store(Arc::new(BrokerSetup {
            config,
            enricher,
            limits,
        }));
    }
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
    setup: &'a BrokerSetup,
    settings: &'a config::BrokerSettings,
    grant: &'a Grant,
}

/// `call` is an error if the request asked for nothing that exists; only a token's holder is told so.
async fn perform(
    broker: &Broker,
    via: &str,
    token: Option<&str>,
    call: Result<Call, Denied>,
) -> Result<Answer, Denied> {
    let setup = broker.setup.load_full();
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
        setup.limits.admit_token(token)?;
        let call = call?;
        if !grant.scopes.contains(&call.scope()) {
            return Err(Denied::forbidden(format!(
                "the token lacks the scope `{}`",
                call.scope().name()
            )));
        }
        let holder = Holder {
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
    broker
        .telemetry
        .metrics
        .count_broker_call(operation, status);
    tracing::info!(target: AUDIT,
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
