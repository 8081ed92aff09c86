//! The caller's block and on-demand segments. The account comes from the grant and nowhere else.

use chrono::Utc;
use hyper::StatusCode;
use serde_json::json;

use super::{BrokerAnswer, Denied, Permitted};
use crate::config::{Deliver, Segment, Source};
use crate::context::block::AccountId;
use crate::context::token::fingerprint;
use crate::workers::Admission;

pub(super) async fn me(access: &Permitted<'_>) -> Result<BrokerAnswer, Denied> {
    let enricher = &access.setup.enricher;
    match enricher.block(account(access)?, access.grant.medium).await {
        Ok(Some(block)) => Ok(BrokerAnswer::Text(block.to_string())),
        Ok(None) => Err(Denied::new(
            StatusCode::NOT_FOUND,
            "the token's account does not exist",
        )),
        Err(failure) => Err(Denied::new(
            StatusCode::SERVICE_UNAVAILABLE,
            format!("{}; try again", failure.summary()),
        )),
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
        return Err(Denied::forbidden(format!(
            "this segment takes only these parameters, once each: [{}]",
            declared.join(", ")
        )));
    }
    let account = match segment.source {
        Source::File(_) => None,
        _ => Some(account(access)?),
    };
    let enricher = &access.setup.enricher;
    let reading = enricher.read_segment(segment, account, &arguments, Admission::Admitted);
    match reading.await {
        Some(content) => Ok(BrokerAnswer::Text(content.wrapped(segment, Utc::now()))),
        None => Err(Denied::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "the segment's source could not be read; try again",
        )),
    }
}

fn account<'a>(access: &Permitted<'a>) -> Result<&'a AccountId, Denied> {
    let account = access.grant.account.as_ref();
    account.ok_or(Denied::forbidden("the token is bound to no account"))
}

fn offered<'a>(access: &Permitted<'a>) -> impl Iterator<Item = &'a Segment> {
    let (grant, settings) = (access.grant, access.settings);
    let is_the_agent = move |name: &str| {
        settings
            .all_secrets()
            .any(|secret| grant.agent == Some(fingerprint(secret, name)))
    };
    let segments = access.setup.config.segments.iter();
    segments.filter(move |segment| {
        segment.deliver == Deliver::OnDemand && segment.is_for(is_the_agent, grant.medium)
    })
}
