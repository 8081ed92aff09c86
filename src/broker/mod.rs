//! The broker: lets the agent pull context. HTTP, MCP and the plugin's tools are spellings of the same
//! [`Operation`]s, and all pass through [`Broker::perform`], which checks, acts and audits.

mod answer;
mod discord;
mod http;
mod limits;
mod mcp;
mod operation;
mod pull;
pub mod tools;

use std::sync::Arc;

use answer::{BrokerAnswer, Denied};
use chrono::Utc;
use discord::DiscordLimits;
pub use http::router;
use hyper::StatusCode;
use limits::CallLimits;
use operation::Operation;
use proxy_core::block::AccountId;
use proxy_core::run::token::Grant;
use serde_json::Value;
use tools::ToolResult;

use crate::config::{BrokerSettings, Config};
use crate::state::{LiveState, State};
use crate::telemetry::{AUDIT, Telemetry};

pub struct Broker {
    state: LiveState,
    call_limits: CallLimits,
    discord_limits: DiscordLimits,
    telemetry: Arc<Telemetry>,
}

enum Proof {
    /// As the agent sent it.
    Token(Option<String>),
    /// From a door that already knows the run.
    Grant(Grantee),
}

/// Whoever makes a call.
struct Grantee {
    grant: Grant,
    /// Calls with the same key share `broker.calls_per_minute`.
    rate_key: String,
}

/// What an allowed operation acts with.
struct Permitted<'a> {
    state: &'a State,
    settings: &'a BrokerSettings,
    grant: &'a Grant,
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

    /// Calls one of the [`tools::TOOLS`] for a run that the plugin has identified, which needs no token.
    pub async fn call_tool(
        self: &Arc<Self>,
        grant: Grant,
        rate_key: String,
        name: &str,
        arguments: Value,
    ) -> ToolResult {
        let credential = Proof::Grant(Grantee { grant, rate_key });
        let operation = tools::operation(name, arguments);
        self.perform("plugin", credential, operation).await.into()
    }

    fn config(&self) -> Arc<Config> {
        self.state.load().config.clone()
    }

    /// `operation` is an error if the request asked for nothing that exists. Only a holder is told so.
    async fn perform(
        self: &Arc<Self>,
        via: &'static str,
        credential: Proof,
        operation: Result<Operation, Denied>,
    ) -> Result<BrokerAnswer, Denied> {
        // In a task of its own, so that a call is finished and audited even if the agent hangs up.
        let broker = self.clone();
        let task = tokio::spawn(async move {
            let mut audit = Audit::new(via, operation.as_ref().ok());
            let result = broker.attempt(credential, operation, &mut audit).await;
            audit.record(&result, &broker.telemetry);
            result
        });
        let failed = |_| Denied::new(StatusCode::INTERNAL_SERVER_ERROR, "the call failed");
        task.await.map_err(failed)?
    }

    async fn attempt(
        &self,
        credential: Proof,
        operation: Result<Operation, Denied>,
        audit: &mut Audit,
    ) -> Result<BrokerAnswer, Denied> {
        let state = self.state.load_full();
        let settings = state.config.broker.as_ref();
        let settings = settings.ok_or(Denied::forbidden("the broker has been turned off"))?;
        let Grantee { grant, rate_key } = credential.verify(settings)?;
        audit.account = grant.account.clone();
        audit.serial = Some(grant.serial);
        self.call_limits
            .admit(rate_key, settings.calls_per_minute)?;
        let operation = operation?;
        let scope = operation.scope();
        if !grant.scopes.contains(&scope) {
            let reason = format!("the token lacks the scope `{}`", scope.name());
            return Err(Denied::forbidden(reason));
        }

        let access = Permitted {
            state: &state,
            settings,
            grant: &grant,
        };
        match operation {
            Operation::Me => pull::me(&access).await,
            Operation::ListSegments => Ok(pull::list(&access)),
            Operation::GetSegment { name, parameters } => {
                pull::segment(&access, &name, &parameters).await
            }
            Operation::Discord { channel, action } => {
                discord::act(&access, &self.discord_limits, channel, action).await
            }
        }
    }
}

impl Proof {
    fn verify(self, settings: &BrokerSettings) -> Result<Grantee, Denied> {
        let unauthorized = |reason: &str| Denied::new(StatusCode::UNAUTHORIZED, reason);
        let token = match self {
            Self::Grant(holder) => return Ok(holder),
            Self::Token(None) => {
                return Err(unauthorized("send the token from the broker segment"));
            }
            Self::Token(Some(token)) => token,
        };
        match Grant::verify(&token, settings.all_secrets(), Utc::now()) {
            Ok(grant) => Ok(Grantee {
                grant,
                rate_key: token,
            }),
            Err(invalid) => Err(unauthorized(&invalid.to_string())),
        }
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
    fn new(via: &'static str, operation: Option<&Operation>) -> Self {
        Self {
            via,
            operation: operation.map_or("unknown", Operation::name),
            channel: operation.and_then(Operation::channel),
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
