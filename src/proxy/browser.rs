//! Admits a *browser*: any client that has only its user's JWT. The proxy then speaks to the gateway
//! for it with `gateway.token`, as a local backend.

use std::time::Duration;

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
struct Admitted {
    time_left: Duration,
}

/// What a request offers as its JWT.
struct OfferedJwt {
    token: CallerKey,
    /// Otherwise it has a bearer of another kind too, which is the gateway's to judge.
    is_alone: bool,
}

pub fn is_admitted(head: &Parts) -> bool {
    time_left(head).is_some()
}

/// How long a browser's JWT still lasts.
pub fn time_left(head: &Parts) -> Option<Duration> {
    head.extensions.get().map(|it: &Admitted| it.time_left)
}

/// Leaves a request that has the gateway's token as it is. `path` has been resolved.
pub async fn admit(head: &mut Parts, path: &str, state: &State) -> Result<(), Refusal> {
    let config = &state.config;
    let Some((secret, jwt)) = config.gateway.token.as_ref().zip(config.jwt.as_ref()) else {
        return Ok(());
    };
    let method = browser::method_for(path);
    let offer = OfferedJwt::of(
        &head.headers,
        &jwt.header,
        secret.expose(),
        method.is_some(),
    );
    let Some(OfferedJwt { token, is_alone }) = offer else {
        return Ok(());
    };
    let verified = state.enricher.verify(&token).await;
    if verified.is_err() && browser::may_have_own_tokens(path) {
        return Ok(());
    }
    if head.headers.contains_key(ORIGIN) && cors::origin(&head.headers, config).is_none() {
        return Err(Refusal::OriginNotAllowed);
    }
    let time_left = verified?.time_left;
    if !is_alone {
        return Ok(());
    }
    if method != Some(head.method.as_str()) || head.uri.path() != path {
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
    head.extensions.insert(Admitted { time_left });
    Ok(())
}

impl OfferedJwt {
    /// On a route for browsers, every request but one with the gateway's token makes an offer.
    fn of(
        headers: &HeaderMap,
        jwt_header: &str,
        gateway_token: &str,
        is_for_browsers: bool,
    ) -> Option<Self> {
        let read = |name: &str| Some(without_bearer(headers.get(name)?.to_str().ok()?));
        let bearer = read(AUTHORIZATION.as_str());
        let beside = read(jwt_header).filter(|_| jwt_header != AUTHORIZATION);
        let (token, is_alone) = match (bearer, beside) {
            (Some(bearer), _) if digest(bearer) == digest(gateway_token) => return None,
            // A JWT starts with a JSON object in base64.
            (Some(bearer), _) if bearer.starts_with("eyJ") => (bearer, true),
            _ if !is_for_browsers => return None,
            (Some(_), Some(beside)) => (beside, false),
            _ => (bearer.or(beside).unwrap_or_default(), true),
        };
        let token = CallerKey::new(token);
        Some(Self { token, is_alone })
    }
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
