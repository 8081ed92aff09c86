//! The caller's block and on-demand segments. The account comes from the grant and nowhere else.

use chrono::Utc;
use hyper::StatusCode;
use proxy_core::block::AccountId;
use proxy_core::protocol::refusal::Refusal;
use proxy_core::run::caller::{Caller, Values};
use proxy_core::run::token::fingerprint;
use proxy_core::run::{AgentId, Claims, Origin, Run};
use serde_json::json;
use tokio::time::Instant;

use super::answer::{BrokerAnswer, Denied};
use super::permitted::Permitted;
use crate::config::{Deliver, Segment, Source};
use crate::enrich::{Fallbacks, Placement};
use crate::sources::segments::Subject;
use crate::state::State;
use crate::telemetry::RunReport;

pub(super) async fn me(access: &Permitted<'_>) -> Result<BrokerAnswer, Denied> {
    require_values(access, access.state.config.accounts_use_values())?;
    let unknown = || Denied::new(StatusCode::NOT_FOUND, "the token's account does not exist");
    let run = identify(access).await?.ok_or_else(unknown)?;
    let block = access.state.enricher.render(&run, Placement::Alone).await;
    Ok(BrokerAnswer::Text(block.map_err(|_| unknown())?.text))
}

/// `None` if the account is not found.
async fn identify(access: &Permitted<'_>) -> Result<Option<Run>, Denied> {
    let claims = Claims {
        caller: Caller::Known(account(access)?.clone()),
        origin: Origin {
            values: values(access),
            ..Origin::new(access.grant.medium, AgentId::default())
        },
    };
    look_up(access.state, claims).await
}

pub(super) async fn look_up(state: &State, claims: Claims) -> Result<Option<Run>, Denied> {
    let (mut report, enricher) = (RunReport::new("broker", Instant::now()), &state.enricher);
    match enricher.run(claims, Fallbacks::REJECT, &mut report).await {
        Err(Refusal::LookupFailed(summary)) => Err(unavailable(&summary)),
        found => Ok(found.ok()),
    }
}

pub(super) fn list(access: &Permitted<'_>) -> BrokerAnswer {
    let described = offered(access).map(|segment| {
        json!({
            "name": segment.name,
            "description": segment.description,
            "volatile": segment.volatile,
            "parameters": segment.parameters(),
        })
    });
    BrokerAnswer::Json(json!({"segments": described.collect::<Vec<_>>()}))
}

pub(super) async fn segment(
    access: &Permitted<'_>,
    name: &str,
    given: &[(String, String)],
) -> Result<BrokerAnswer, Denied> {
    let segment = offered(access).find(|segment| segment.name == name);
    let segment = segment.ok_or(Denied::forbidden(
        "no such segment is offered; /v1/segments lists those that are",
    ))?;
    let declared = segment.parameters();
    let value = |name: &String| {
        let pair = given.iter().find(|(key, _)| key == name);
        pair.map(|(_, value)| value.as_str())
    };
    let arguments: Vec<_> = declared.iter().map(value).collect();
    if arguments.iter().flatten().count() != given.len() {
        let declared = declared.join(", ");
        let reason = format!("this segment takes only these parameters, once each: [{declared}]");
        return Err(Denied::forbidden(reason));
    }
    require_values(access, segment.uses_values())?;
    let (account, run) = match segment.source {
        Source::File(_) => (None, None),
        _ => (Some(account(access)?), identify(access).await?),
    };
    let values = &values(access);
    let profile = run.and_then(|run| run.profile);
    let name = &profile.map(|profile| profile.name).unwrap_or_default();
    let subject = account.map(|account| Subject {
        account,
        values,
        name,
    });
    let enricher = &access.state.enricher;
    let content = enricher
        .read_segment(segment, subject, &arguments, None)
        .await;
    let content = content.ok_or_else(|| unavailable("the segment's source could not be read"))?;
    let text = content.wrapped(segment, Some(Utc::now()));
    Ok(BrokerAnswer::Text(text))
}

fn unavailable(cause: &str) -> Denied {
    let reason = format!("{cause}; try again");
    Denied::new(StatusCode::SERVICE_UNAVAILABLE, reason)
}

fn account<'a>(access: &Permitted<'a>) -> Result<&'a AccountId, Denied> {
    let account = access.grant.account.as_ref();
    account.ok_or(Denied::forbidden("the token is bound to no account"))
}

fn require_values(access: &Permitted<'_>, are_needed: bool) -> Result<(), Denied> {
    if are_needed && access.origin.is_none() {
        return Err(Denied::forbidden(
            "this needs caller.values, which a token does not carry",
        ));
    }
    Ok(())
}

fn values(access: &Permitted<'_>) -> Values {
    let values = access.origin.map(|origin| origin.values.clone());
    values.unwrap_or_default()
}

fn offered<'a>(access: &Permitted<'a>) -> impl Iterator<Item = &'a Segment> {
    let (grant, settings) = (access.grant, access.settings);
    let is_agent = move |name: &AgentId| {
        let mut secrets = settings.all_secrets();
        secrets.any(|secret| grant.agent == Some(fingerprint(secret, name)))
    };
    let is_group = access.origin.is_some_and(|origin| origin.is_group);
    let segments = access.state.config.segments.iter();
    segments.filter(move |segment| {
        segment.deliver == Deliver::OnDemand
            && segment.is_for(is_agent, grant.medium)
            && (!is_group || segment.is_for_groups())
    })
}
