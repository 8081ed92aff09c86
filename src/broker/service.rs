//! The one way in for every call: it checks the grant, acts, and audits.

use std::sync::Arc;

use chrono::Utc;
use hyper::header::AUTHORIZATION;
use hyper::{HeaderMap, StatusCode};
use proxy_core::block::AccountId;
use proxy_core::run::Origin;
use proxy_core::run::token::Grant;
use serde_json::Value;

use super::answer::{BrokerAnswer, Denied};
use super::discord::{self, DiscordLimits};
use super::limits::CallLimits;
use super::permitted::Permitted;
use super::pull;
use super::tools::{BrokerCall, Operation, ToolResult};
use crate::config::{BrokerSettings, Config};
use crate::state::LiveState;
use crate::telemetry::{AUDIT, Telemetry};

pub struct Broker {
    state: LiveState,
    call_limits: CallLimits,
    discord_limits: DiscordLimits,
    telemetry: Arc<Telemetry>,
}

pub(super) enum Proof {
    /// As the agent sent it.
    Token(Option<String>),
    /// From a door that already knows the run.
    Grant(Box<Grantee>),
}

/// Whoever makes a call.
pub(super) struct Grantee {
    grant: Grant,
    origin: Option<Origin>,
    /// Calls with the same key share `broker.calls_per_minute`.
    rate_key: String,
}

impl Broker {
    pub fn new(state: LiveState, telemetry: Arc<Telemetry>) -> Self {
        Self {
            state,
            call_limits: CallLimits::default(),
            discord_limits: DiscordLimits::default(),
            telemetry,
        }
    }

    /// Calls one of the tools for a run that the plugin has identified, which needs no token.
    pub async fn call_tool(
        self: &Arc<Self>,
        grant: Grant,
        origin: Origin,
        rate_key: String,
        name: &str,
        arguments: Value,
    ) -> ToolResult {
        let credential = Proof::Grant(Box::new(Grantee {
            grant,
            origin: Some(origin),
            rate_key,
        }));
        let call = BrokerCall::by_name(name, arguments);
        self.perform("plugin", credential, call).await.into()
    }

    pub(super) fn config(&self) -> Arc<Config> {
        self.state.load().config.clone()
    }

    /// `call` is an error if the request asked for nothing that exists. Only a holder is told so.
    pub(super) async fn perform(
        self: &Arc<Self>,
        via: &'static str,
        credential: Proof,
        call: Result<BrokerCall, Denied>,
    ) -> Result<BrokerAnswer, Denied> {
        // In a task of its own, so that a call is finished and audited even if the agent hangs up.
        let broker = self.clone();
        let task = tokio::spawn(async move {
            let mut audit = Audit::new(via, call.as_ref().ok());
            let result = broker.attempt(credential, call, &mut audit).await;
            audit.record(&result, &broker.telemetry);
            result
        });
        let failed = |_| Denied::new(StatusCode::INTERNAL_SERVER_ERROR, "the call failed");
        task.await.map_err(failed)?
    }

    async fn attempt(
        &self,
        credential: Proof,
        call: Result<BrokerCall, Denied>,
        audit: &mut Audit,
    ) -> Result<BrokerAnswer, Denied> {
        let state = self.state.load_full();
        let settings = state.config.broker.as_ref();
        let settings = settings.ok_or(Denied::forbidden("the broker has been turned off"))?;
        let grantee = credential.verify(settings)?;
        let grant = &grantee.grant;
        audit.account = grant.account.clone();
        audit.serial = Some(grant.serial);
        self.call_limits
            .admit(grantee.rate_key, settings.calls_per_minute)?;
        let BrokerCall { tool, operation } = call?;
        let scope = tool.scope;
        if !grant.scopes.contains(&scope) {
            let reason = format!("the token lacks the scope `{}`", scope.name());
            return Err(Denied::forbidden(reason));
        }

        let access = Permitted {
            state: &state,
            settings,
            grant,
            origin: grantee.origin.as_ref(),
        };
        match operation {
            Operation::Me => pull::me(&access).await,
            Operation::ListSegments => Ok(pull::list(&access)),
            Operation::GetSegment { name, parameters } => {
                pull::segment(&access, &name, &parameters).await
            }
            Operation::Discord { channel, action } => {
                discord::act(&access, &self.discord_limits, tool.name, channel, action).await
            }
        }
    }
}

/// `Bot` is what scripts written for Discord send.
pub(super) fn token(headers: &HeaderMap) -> Option<String> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let is_known = scheme.eq_ignore_ascii_case("bearer") || scheme.eq_ignore_ascii_case("bot");
    is_known.then(|| token.trim().to_owned())
}

impl Proof {
    fn verify(self, settings: &BrokerSettings) -> Result<Grantee, Denied> {
        let unauthorized = |reason: &str| Denied::new(StatusCode::UNAUTHORIZED, reason);
        let token = match self {
            Self::Grant(holder) => return Ok(*holder),
            Self::Token(token) => token,
        };
        let token = token.ok_or_else(|| unauthorized("send the token from the broker segment"))?;
        let verified = Grant::verify(&token, settings.all_secrets(), Utc::now());
        Ok(Grantee {
            grant: verified.map_err(|invalid| unauthorized(&invalid.to_string()))?,
            origin: None,
            rate_key: token,
        })
    }
}

/// What is recorded of a call. It has no room for a token or any content.
struct Audit {
    via: &'static str,
    operation: &'static str,
    channel: Option<u64>,
    account: Option<AccountId>,
    serial: Option<u16>,
}

impl Audit {
    fn new(via: &'static str, call: Option<&BrokerCall>) -> Self {
        Self {
            via,
            operation: call.map_or("unknown", |call| call.tool.name),
            channel: call.and_then(|call| match call.operation {
                Operation::Discord { channel, .. } => Some(channel),
                _ => None,
            }),
            account: None,
            serial: None,
        }
    }

    fn record(self, result: &Result<BrokerAnswer, Denied>, telemetry: &Telemetry) {
        let (status, outcome, reason) = match result {
            Ok(answer) => (answer.status(), "allowed", None),
            Err(denied) => (denied.status, "refused", Some(&denied.reason)),
        };
        let status = status.as_u16();
        telemetry.metrics.count_broker_call(self.operation, status);
        tracing::info!(
            target: AUDIT,
            via = self.via,
            operation = self.operation,
            status,
            outcome,
            account = self.account.as_ref().map(AccountId::as_str),
            serial = self.serial,
            channel = self.channel.map(|channel| channel.to_string()),
            reason,
            "broker audit"
        );
    }
}
