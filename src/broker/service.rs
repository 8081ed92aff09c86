//! The one way in for every call: it checks the grant, acts, and audits.

use std::sync::Arc;

use chrono::Utc;
use governor::Quota;
use hyper::header::AUTHORIZATION;
use hyper::{HeaderMap, StatusCode};
use proxy_core::block::AccountId;
use proxy_core::run::token::{Grant, Scope, fingerprint, snowflake};
use proxy_core::run::{Claims, Origin};
use serde_json::Value;

use super::act;
use super::answer::{BrokerAnswer, Denied};
use super::discord::{self, DiscordLimits};
use super::permitted::Permitted;
use super::pull;
use super::tools::{BrokerCall, Operation, ToolResult};
use crate::config::{BrokerSettings, Config};
use crate::rate::CallLimits;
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
    Run(Box<KnownRun>),
}

/// A run that the plugin vouches for.
pub struct KnownRun {
    pub claims: Claims,
    pub serial: u16,
    /// The arguments of each of its calls that may have reached the app.
    pub earlier_actions: Vec<Value>,
}

/// Whoever makes a call.
struct Grantee {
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
        run: KnownRun,
        name: &str,
        arguments: Value,
    ) -> ToolResult {
        let call = BrokerCall::by_name(name, arguments);
        self.perform("plugin", Proof::Run(run.into()), call)
            .await
            .into()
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
        let operation = call.as_ref().map(|call| &call.operation);
        if let (Proof::Run(run), Ok(Operation::Act { name, parameters })) = (&credential, operation)
        {
            audit.account = run.claims.caller.account().cloned();
            audit.serial = Some(run.serial);
            let action = act::find(&state.config.actions, name)?;
            audit.action = Some(action.name.clone());
            return act::perform(&state, run, action, parameters).await;
        }
        let Some(settings) = &state.config.broker else {
            call?;
            return Err(Denied::forbidden("the broker has been turned off"));
        };
        let grantee = credential.verify(settings)?;
        let grant = &grantee.grant;
        audit.account = grant.account.clone();
        audit.serial = Some(grant.serial);
        let quota = Quota::per_minute(settings.calls_per_minute);
        let admitted = self.call_limits.admit(grantee.rate_key, quota);
        admitted.map_err(|wait| Denied::wait(wait, "the token is over its rate limit"))?;
        let BrokerCall { tool, operation } = call?;
        if let Some(scope) = tool.scope.filter(|scope| !grant.scopes.contains(scope)) {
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
            Operation::Act { .. } => Err(Denied::forbidden("no token opens actions")),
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
            Self::Run(run) => return Ok(run.into_grantee(settings)),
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

impl KnownRun {
    fn into_grantee(self, settings: &BrokerSettings) -> Grantee {
        let (Claims { caller, origin }, serial) = (self.claims, self.serial);
        let account = caller.account().cloned();
        // Without an account, only the Discord channel that the sender wrote in is open.
        let is_open = |scope: &Scope| account.is_some() || scope.is_discord();
        let channel = origin.channel.as_deref().and_then(snowflake);
        Grantee {
            rate_key: format!("{serial} {account:?}"),
            grant: Grant {
                serial,
                expires: Utc::now() + settings.token_ttl,
                scopes: settings.scopes.iter().copied().filter(is_open).collect(),
                medium: origin.medium,
                agent: Some(fingerprint(settings.signing_secret(), &origin.agent)),
                channels: channel.into_iter().collect(),
                account,
            },
            origin: Some(origin),
        }
    }
}

/// What is recorded of a call. It has no room for a token or any content.
struct Audit {
    via: &'static str,
    operation: &'static str,
    action: Option<String>,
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
            action: None,
            account: None,
            serial: None,
        }
    }

    fn record(self, result: &Result<BrokerAnswer, Denied>, telemetry: &Telemetry) {
        let (status, outcome, reason) = match result {
            Ok(answer) => (answer.status(), "allowed", None),
            Err(denied) if denied.apps_answer.is_some() => {
                (denied.status, "failed", Some(&denied.reason))
            }
            Err(denied) => (denied.status, "refused", Some(&denied.reason)),
        };
        let status = status.as_u16();
        telemetry.metrics.count_broker_call(self.operation, status);
        tracing::info!(
            target: AUDIT,
            via = self.via,
            operation = self.operation,
            action = self.action,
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
