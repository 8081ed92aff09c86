//! The caller's block and on-demand segments. The account comes from the token and nowhere else.

use chrono::Utc;
use hyper::StatusCode;
use serde_json::json;

use super::{Answer, Denied, Holder};
use crate::config::{Deliver, Segment, Source};
use crate::context::block::AccountId;
use crate::context::token::fingerprint;
use crate::workers::Admission;

fn account<'a>(holder: &Holder<'a>) -> Result<&'a AccountId, Denied> {
    holder
        .grant
        .account
        .as_ref()
        .ok_or(Denied::forbidden("the token is bound to no account"))
}

pub(super) async fn me(holder: &Holder<'_>) -> Result<Answer, Denied> {
    match holder
        .setup
        .enricher
        .block(account(holder)?, holder.grant.medium)
        .await
    {
        Ok(Some(block)) => Ok(Answer::Text(block.to_string())),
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

fn offered<'a>(holder: &Holder<'a>) -> impl Iterator<Item = &'a Segment> {
    let (grant, settings) = (holder.grant, holder.settings);
    let is_the_agent = move |name: &str| {
        settings
            .all_secrets()
            .any(|secret| grant.agent == Some(fingerprint(secret, name)))
    };
    let segments = holder.setup.config.segments.iter();
    segments.filter(move |segment| {
        segment.deliver == Deliver::OnDemand && segment.is_for(is_the_agent, grant.medium)
    })
}

pub(super) fn list(holder: &Holder<'_>) -> Answer {
    let described = offered(holder).map(|segment| {
        json!({"name": segment.name, "description": segment.description, "volatile": segment.volatile, "parameters": segment.parameters()})
    });
    Answer::Json(json!({"segments": described.collect::<Vec<_>>()}))
}

pub(super) async fn segment(
    holder: &Holder<'_>,
    name: &str,
    given: &[(String, String)],
) -> Result<Answer, Denied> {
    let segment = offered(holder).find(|segment| segment.name == name);
    let segment = segment.ok_or(Denied::forbidden(
        "no such segment is offered; /v1/segments lists those that are",
    ))?;
    let declared = segment.parameters();
    let value = |name: &String| {
        given
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    };
    let arguments: Vec<_> = declared.iter().map(value).collect();
    if arguments.iter().flatten().count() != given.len() {
        return Err(Denied::forbidden(format!(
            "this segment takes only these parameters, once each: [{}]",
            declared.join(", ")
        )));
    }
    let account = if matches!(segment.source, Source::File(_)) {
        None
    } else {
        Some(account(holder)?)
    };
    match holder
        .setup
        .enricher
        .read_segment(segment, account, &arguments, Admission::Admitted)
        .await
    {
        Some(content) => Ok(Answer::Text(content.wrapped(segment, Utc::now()))),
        None => Err(Denied::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "the segment's source could not be read; try again",
        )),
    }
}
