//! Admits a *browser*: any client that has only its user's JWT. The proxy then speaks to the gateway
//! for it with `gateway.token`, as a local backend.

use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue, ORIGIN};
use hyper::http::request::Parts;
use proxy_core::protocol::browser;
use proxy_core::protocol::caller::without_bearer;
use proxy_core::protocol::refusal::Refusal;
use proxy_core::run::caller::CallerKey;

use super::cors;
use super::role::Role;
use crate::config::Config;
use crate::digest::digest;
use crate::state::State;

/// Marks a request whose JWT has been verified.
#[derive(Clone)]
struct Admitted;

pub fn is_admitted(head: &Parts) -> bool {
    head.extensions.get::<Admitted>().is_some()
}

/// Leaves any other client's request as it is.
pub async fn admit(head: &mut Parts, path: &str, state: &State) -> Result<(), Refusal> {
    let config = &state.config;
    let Some((secret, jwt)) = config.gateway.token.as_ref().zip(config.jwt.as_ref()) else {
        return Ok(());
    };
    let method = browser::method_for(path);
    let Some(token) = sole_token(
        &head.headers,
        &jwt.header,
        secret.expose(),
        method.is_some(),
    ) else {
        return Ok(());
    };
    let verified = state.enricher.verify(&token).await;
    if verified.is_err() && browser::may_have_own_tokens(path) {
        return Ok(());
    }
    if head.headers.contains_key(ORIGIN) && cors::origin(&head.headers, config).is_none() {
        return Err(Refusal::OriginNotAllowed);
    }
    verified?;
    if method != Some(head.method.as_str()) {
        return Err(Refusal::RouteNotForBrowsers);
    }
    if Role::of(config, true, None).is_rolled_back() {
        return Err(Refusal::Unconfined);
    }
    keep_listed_headers(&mut head.headers, config);
    // From here on it is read as any other signed request.
    let signed = HeaderName::try_from(&jwt.header).ok();
    let token = HeaderValue::try_from(token.expose()).ok();
    head.headers.extend(signed.zip(token));
    head.extensions.insert(Admitted);
    Ok(())
}

/// What the request offers as its JWT, unless it may hold a credential that is the gateway's to judge.
fn sole_token(
    headers: &HeaderMap,
    jwt_header: &str,
    gateway_token: &str,
    is_for_browsers: bool,
) -> Option<CallerKey> {
    let read = |name: &str| Some(without_bearer(headers.get(name)?.to_str().ok()?));
    let bearer = read(AUTHORIZATION.as_str());
    let beside = read(jwt_header).filter(|_| jwt_header != AUTHORIZATION);
    let token = match (bearer, beside) {
        (Some(bearer), _) if digest(bearer) == digest(gateway_token) => None,
        // A JWT starts with a JSON object in base64.
        (Some(bearer), _) if bearer.starts_with("eyJ") => Some(bearer),
        (Some(_), Some(_)) => None,
        _ => is_for_browsers.then(|| bearer.or(beside).unwrap_or_default()),
    };
    token.map(CallerKey::new)
}

/// Those of `caller.values` are still to be read.
fn keep_listed_headers(headers: &mut HeaderMap, config: &Config) {
    let values = &config.requests.caller.values;
    let is_listed = |name: &&HeaderName| {
        browser::HEADERS.contains(&name.as_str())
            || values.iter().any(|(_, header)| header == name.as_str())
    };
    let listed = headers.iter().filter(|(name, _)| is_listed(name));
    *headers = listed
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
}

/// The only place that lends `gateway.token` to a request.
pub fn gateway_token<'a>(head: &Parts, config: &'a Config) -> Option<&'a str> {
    let token = config.gateway.token.as_ref().filter(|_| is_admitted(head));
    token.map(|token| token.expose().as_str())
}
