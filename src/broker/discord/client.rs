//! Makes one call to Discord's API within its limits, and heeds what the answer says of them.

use std::time::Duration;

use bytes::Bytes;
use hyper::header::{AUTHORIZATION, USER_AGENT};
use hyper::{Method, Response, StatusCode};
use reqwest::RequestBuilder;
use serde_json::Value;

use super::limits::{DiscordLimits, RouteKey};
use crate::broker::answer::Denied;
use crate::config::DiscordSettings;
use crate::web;

/// Discord requires the form `DiscordBot (URL, VERSION)`.
const AGENT: &str = concat!(
    "DiscordBot (https://docs.rs/",
    env!("CARGO_PKG_NAME"),
    ", ",
    env!("CARGO_PKG_VERSION"),
    ")"
);
const TIMEOUT: Duration = Duration::from_secs(10);
/// These two are for a 429 that does not say how long to wait.
const LIMIT_WAIT: Duration = Duration::from_secs(1);
const BAN_WAIT: Duration = Duration::from_secs(60);
const MAX_WAIT_SECONDS_LENGTH: f64 = 86_400.0;

/// For one operation in one channel.
pub struct ChannelClient<'a> {
    pub settings: &'a DiscordSettings,
    pub limits: &'a DiscordLimits,
    pub channel: u64,
    pub operation: &'static str,
}

impl ChannelClient<'_> {
    /// `path` follows the channel's own.
    pub fn request(&self, method: Method, path: &[&str], query: &[(&str, u64)]) -> RequestBuilder {
        let mut url = self.settings.url.clone();
        if let Ok(mut steps) = url.path_segments_mut() {
            let channel = ["channels", &self.channel.to_string()];
            steps.pop_if_empty().extend(channel).extend(path);
        }
        for (name, value) in query {
            url.query_pairs_mut().append_pair(name, &value.to_string());
        }
        let credential = format!("Bot {}", self.settings.token.expose());
        web::request(method, &url)
            .header(USER_AGENT, AGENT)
            .header(AUTHORIZATION, credential)
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Value, Denied> {
        let _permit = self.limits.admit(&self.settings.token, self.route())?;
        let sent = web::send(request, TIMEOUT).await;
        let response =
            sent.map_err(|error| failed(format!("Discord cannot be reached: {error:#}")))?;
        if header(&response, "x-ratelimit-remaining") == Some("0")
            && let Some(wait) = wait_in(&response, "x-ratelimit-reset-after")
        {
            self.limits.hold_back(self.route(), wait);
        }

        let body: Option<Value> = serde_json::from_slice(response.body()).ok();
        match (response.status(), body) {
            (StatusCode::NO_CONTENT, _) => Ok(Value::Null),
            (status, Some(body)) if status.is_success() => Ok(body),
            (StatusCode::TOO_MANY_REQUESTS, body) => Err(self.hold_back(&response, body)),
            (StatusCode::UNAUTHORIZED, _) => Err(self.limits.reject(&self.settings.token)),
            (status, body) if status.is_client_error() => {
                let code = body.and_then(|body| body["code"].as_u64()).unwrap_or(0);
                let reason = format!("Discord answered {status}, with error code {code}");
                Err(Denied {
                    code,
                    ..Denied::new(status, reason)
                })
            }
            (status, _) => Err(failed(format!(
                "Discord answered {status} with nothing usable"
            ))),
        }
    }

    fn hold_back(&self, response: &Response<Bytes>, body: Option<Value>) -> Denied {
        let in_header = wait_in(response, "retry-after");
        let (route, wait) = match body.filter(Value::is_object) {
            Some(body) => {
                let is_global = body["global"] == true
                    || header(response, "x-ratelimit-global") == Some("true");
                let route = if is_global {
                    RouteKey::All
                } else {
                    self.route()
                };
                let in_body = body["retry_after"].as_f64().and_then(seconds);
                (route, in_body.or(in_header).unwrap_or(LIMIT_WAIT))
            }
            // This is not the API speaking, but a ban on the whole address.
            None => (RouteKey::All, in_header.unwrap_or(BAN_WAIT)),
        };
        self.limits.hold_back(route, wait);
        Denied::wait(wait, "Discord has asked for a wait")
    }

    fn route(&self) -> RouteKey {
        RouteKey::One {
            operation: self.operation,
            channel: self.channel,
        }
    }
}

fn failed(reason: String) -> Denied {
    Denied::new(StatusCode::BAD_GATEWAY, reason)
}

fn header<'a>(response: &'a Response<Bytes>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn wait_in(response: &Response<Bytes>, name: &str) -> Option<Duration> {
    seconds(header(response, name)?.parse().ok()?)
}

fn seconds(count: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(count.clamp(0.0, MAX_WAIT_SECONDS_LENGTH)).ok()
}
