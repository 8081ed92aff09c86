//! Calls one of `[[actions]]` for a run's account. The model chooses only the action and its parameters.

use std::collections::BTreeMap;

use hyper::{Method, Response, StatusCode};
use itertools::Itertools;
use proxy_core::block::pii::Name;
use proxy_core::run::Run;
use serde_json::Value;

use super::answer::{BrokerAnswer, Denied};
use super::pull;
use super::service::KnownRun;
use super::tools::{ACT, BrokerCall, Operation};
use crate::body::Prefix;
use crate::config::AppAction;
use crate::sources::{AppError, AppRequest};
use crate::state::State;
use crate::{text, web};

const MAX_CALLS: usize = 10;
const NO_ACCOUNT: &str =
    "actions are only for a user with an account, in a conversation of their own";
const UNKNOWN_OUTCOME: &str = "the outcome is unknown, and it may have been carried out. Do not send it \
                               again; tell the user, or look it up";

/// The parameters that the model gave, by name.
type Given<'a> = BTreeMap<&'a str, &'a str>;

pub(super) fn find<'a>(actions: &'a [AppAction], name: &str) -> Result<&'a AppAction, Denied> {
    let found = actions.iter().find(|action| action.name == name);
    found.ok_or_else(|| {
        let names = actions.iter().map(|action| &action.name).join(", ");
        Denied::forbidden(format!("there is no such action; there are [{names}]"))
    })
}

pub(super) async fn perform(
    state: &State,
    caller: &KnownRun,
    action: &AppAction,
    given: &[(String, String)],
) -> Result<BrokerAnswer, Denied> {
    let run = pull::look_up(state, caller.claims.clone()).await?;
    let run = run.filter(|run| !run.origin.is_group);
    let run = run.ok_or(Denied::forbidden(NO_ACCOUNT))?;
    let parameters = declared(action, given)?;
    let request = request(action, &run, &parameters)?;
    admit(action, &parameters, &caller.earlier_actions)?;

    let app = &state.enricher.sources.app;
    let response = app
        .act(request, &action.url, action.limits.max_bytes())
        .await;
    let response = response.map_err(|error| unanswered(action, &error))?;
    let status = response.status();
    // Any other answer may be an error page, which can quote the request's headers.
    if !status.is_success() && !status.is_client_error() {
        return Err(unsettled(
            action,
            status,
            &format!("the app answered {status}"),
        ));
    }
    let name = run.profile.map(|profile| profile.name).unwrap_or_default();
    match quote(state, action, &response, &name).await {
        said if status.is_client_error() => Err(Denied {
            apps_answer: Some(said),
            ..Denied::new(status, "the app refused")
        }),
        said if said.is_empty() => Ok(BrokerAnswer::Nothing),
        said => Ok(BrokerAnswer::Text(said)),
    }
}

fn admit(action: &AppAction, given: &Given<'_>, earlier: &[Value]) -> Result<(), Denied> {
    let is_same = |arguments: &Value| {
        let call = BrokerCall::by_name(ACT, arguments.clone()).map(|call| call.operation);
        matches!(call, Ok(Operation::Act { name, parameters })
            if name == action.name && declared(action, &parameters).is_ok_and(|it| it == *given))
    };
    if action.method != Method::GET && earlier.iter().any(is_same) {
        let reason = "this run has sent that very call already, and it is never sent twice";
        return Err(Denied::new(StatusCode::CONFLICT, reason));
    }
    if earlier.len() >= MAX_CALLS {
        let reason = format!("a run makes at most {MAX_CALLS} calls; answer the user now");
        return Err(Denied::new(StatusCode::TOO_MANY_REQUESTS, reason));
    }
    Ok(())
}

/// Each of the action's parameters once, and no other.
fn declared<'a>(action: &AppAction, given: &'a [(String, String)]) -> Result<Given<'a>, Denied> {
    let parameters: Given<'a> = given
        .iter()
        .map(|(name, value)| (&**name, &**value))
        .collect();
    let mut names = action.parameters.iter().map(|(name, _)| name.as_str());
    if let Some(missing) = names.clone().find(|name| !parameters.contains_key(name)) {
        return Err(Denied::forbidden(format!(
            "the parameter `{missing}` is missing"
        )));
    }
    if given.len() > action.parameters.len() {
        let names = names.join(", ");
        return Err(Denied::forbidden(format!(
            "a parameter is unknown; this action takes only these, once each: [{names}]"
        )));
    }
    Ok(parameters)
}

fn request(action: &AppAction, run: &Run, parameters: &Given<'_>) -> Result<AppRequest, Denied> {
    let account = run.account().ok_or(Denied::forbidden(NO_ACCOUNT))?;
    let (template, values) = (action.url.template.expose(), &run.origin.values);
    for name in &action.url.values {
        let value = values.get(name).map_or("", |value| value.expose());
        if !fits(template, name, value) {
            let reason = format!("this action needs the caller's `{name}`, which this run lacks");
            return Err(Denied::forbidden(reason));
        }
    }
    let is_in_url = |(name, _): &(&str, &str)| template.contains(&format!("{{{name}}}"));
    let (in_url, others): (Vec<_>, Vec<_>) = parameters.clone().into_iter().partition(is_in_url);
    if let Some((name, _)) = in_url
        .iter()
        .find(|(name, value)| !fits(template, name, value))
    {
        let reason = format!("`{name}` cannot be empty, `.` or `..`, or have such a step in it");
        return Err(Denied::forbidden(reason));
    }
    let request = AppRequest::about(&action.url, account, &in_url, values);
    let request = request.map_err(|_| Denied::forbidden("the action's URL is not valid"))?;
    Ok(request.with(action.method.clone(), &others))
}

/// Whether `value` stays in its place in the URL. Some servers decode a path before they resolve its dots.
fn fits(template: &str, name: &str, value: &str) -> bool {
    let is_dots = |step: &str| matches!(step.trim(), "." | "..");
    let (path, _) = template.split_once('?').unwrap_or((template, ""));
    let is_in_path = path.contains(&format!("{{{name}}}"));
    let climbs = is_in_path && value.split(['/', '\\', ';', '?', '#']).any(is_dots);
    !value.trim().is_empty() && !is_dots(value) && !climbs
}

fn unanswered(action: &AppAction, error: &AppError) -> Denied {
    let (status, cause) = match error {
        AppError::TimedOut => (
            StatusCode::GATEWAY_TIMEOUT,
            "the app did not answer in time",
        ),
        _ => (StatusCode::BAD_GATEWAY, "the app could not be reached"),
    };
    match error.precedes_sending() {
        true => Denied::new(status, format!("{cause}; nothing was sent")),
        false => unsettled(action, status, cause),
    }
}

/// For a call that was sent, and got neither a success nor a refusal.
fn unsettled(action: &AppAction, status: StatusCode, cause: &str) -> Denied {
    let reason = match action.method {
        Method::GET => cause.to_owned(),
        _ => format!("{cause}, so {UNKNOWN_OUTCOME}"),
    };
    Denied {
        apps_answer: Some(String::new()),
        ..Denied::new(status, reason)
    }
}

/// What the model may read of the app's answer.
async fn quote(
    state: &State,
    action: &AppAction,
    response: &Response<Prefix>,
    name: &Name,
) -> String {
    let Prefix { bytes, is_cut } = response.body();
    let said = text::decode(bytes, web::encoding(response.headers()), *is_cut);
    let said = said.unwrap_or_else(|_| "(the answer is not text)".into());
    let segments = &state.enricher.sources.segments;
    segments
        .masked(said, *is_cut, name, action.limits)
        .await
        .into_string()
}
