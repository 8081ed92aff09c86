//! The one client for the app's URLs: those of `[accounts]`, `caller.resolve`, `caller.link`, segments and actions.

use std::collections::HashMap;

use hyper::header::{CACHE_CONTROL, HeaderValue};
use hyper::{HeaderMap, Method, Response, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use proxy_core::block::{AccountId, Facts, Value};
use proxy_core::json::{self, Node};
use proxy_core::run::caller::{CallerKey, Values};
use tokio::time::{Instant, timeout_at};
use url::{Origin, Url};

use super::shares::{Access, QueueFull, Share, Shares};
use crate::body::Prefix;
use crate::config::AppUrl;
use crate::web;

const DEFAULT_CONNECTIONS: usize = 32;
const DEFAULT_QUEUE: usize = 1024;
/// Ample for one account's facts, and little enough to parse in place.
const MAX_ANSWER_BYTES: usize = 64 * 1024;
/// All but the characters that RFC 3986 calls unreserved.
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// No variant holds anything of the URL or the answer.
#[derive(Debug, thiserror::Error)]
pub enum AppError {
    #[error("the app's API gave no answer in time")]
    TimedOut,
    #[error("too many requests are waiting for the app's API")]
    Overloaded,
    #[error("the app's API cannot be reached: {0:#}")]
    Unreachable(anyhow::Error),
    #[error("the app's API answered {0}")]
    Status(StatusCode),
    #[error("the app's API answered with more than {MAX_ANSWER_BYTES} bytes")]
    TooLarge,
    #[error("the answer of the app's API has the wrong shape: {0}")]
    Shape(String),
}

impl AppError {
    /// Whether the app is sure not to have heard the request.
    pub fn precedes_sending(&self) -> bool {
        match self {
            Self::Unreachable(error) => {
                error.downcast_ref().is_some_and(reqwest::Error::is_connect)
            }
            _ => matches!(self, Self::Overloaded),
        }
    }
}

/// One of the app's URLs, with its placeholders filled in. It may hold PII.
pub struct AppRequest {
    pub url: Url,
    pub headers: HeaderMap,
    /// The method and the body of any request but a GET.
    change: Option<(Method, serde_json::Value)>,
}

impl AppRequest {
    /// A value that the run lacks is empty.
    pub fn new(
        source: &AppUrl,
        placeholders: &[(&str, &str)],
        values: &Values,
    ) -> Result<Self, AppError> {
        let value = |name| values.get(name).map_or("", CallerKey::expose);
        let names = source.values.iter();
        let values = names.map(|name| (name.as_str(), value(name)));
        let mut url = source.template.expose().clone();
        for (name, value) in placeholders.iter().copied().chain(values) {
            // However they are encoded, these two would lead to another path.
            if matches!(value, "." | "..") {
                return Err(AppError::Status(StatusCode::NOT_FOUND));
            }
            let encoded = utf8_percent_encode(value, ENCODED).to_string();
            url = url.replace(&format!("{{{name}}}"), &encoded);
        }
        Ok(Self {
            url: Url::parse(&url).map_err(|error| AppError::Unreachable(error.into()))?,
            headers: source.headers.expose().clone(),
            change: None,
        })
    }

    /// With the account in place of `{account}`, or else as `?account=`.
    pub fn about(
        source: &AppUrl,
        account: &AccountId,
        placeholders: &[(&str, &str)],
        values: &Values,
    ) -> Result<Self, AppError> {
        let account = account.as_str();
        let mut request = Self::new(
            source,
            &[&[("account", account)], placeholders].concat(),
            values,
        )?;
        if !source.template.expose().contains("{account}") {
            let mut query = request.url.query_pairs_mut();
            query.append_pair("account", account);
        }
        Ok(request)
    }

    /// With `members` in the query of a GET, or else as a JSON object.
    pub fn with(mut self, method: Method, members: &[(&str, &str)]) -> Self {
        if method != Method::GET {
            self.change = Some((method, members.iter().copied().collect()));
        } else if !members.is_empty() {
            self.url.query_pairs_mut().extend_pairs(members);
        }
        self
    }
}

/// Each server has its own connections, so that a slow one holds up no other.
#[derive(Default)]
pub struct App(HashMap<Origin, Shares>);

impl App {
    /// Of the limits that are written for one server, the lowest holds.
    pub fn new(urls: &[&AppUrl]) -> Self {
        let shares = |server: &Origin| {
            let on_server = || urls.iter().filter(|url| url.server == *server);
            let connections = on_server().filter_map(|url| url.connections).min();
            let queue = on_server().filter_map(|url| url.queue).min();
            Shares::new(
                connections.unwrap_or(DEFAULT_CONNECTIONS),
                queue.unwrap_or(DEFAULT_QUEUE),
            )
        };
        let entry = |url: &&AppUrl| (url.server.clone(), shares(&url.server));
        Self(urls.iter().map(entry).collect())
    }

    /// The response with the first `max_bytes` of its body.
    pub async fn send(
        &self,
        request: AppRequest,
        access: Access,
        max_bytes: usize,
    ) -> Result<Response<Prefix>, AppError> {
        let exchange = async {
            // Only a placeholder could have led to a server that the settings do not name.
            let shares = self.0.get(&request.url.origin());
            let shares = shares.ok_or(AppError::Status(StatusCode::NOT_FOUND))?;
            let acquired = shares.acquire(access.share).await;
            let _permit = acquired.map_err(|QueueFull| AppError::Overloaded)?;
            let (url, headers) = (&request.url, request.headers);
            let response = match request.change {
                None => web::get(url, headers, max_bytes).await,
                Some((method, body)) => {
                    web::send_once(method, url, headers, &body, max_bytes).await
                }
            };
            response.map_err(|error| AppError::Unreachable(error.into()))
        };
        let answered = timeout_at(access.deadline, exchange).await;
        answered.map_err(|_| AppError::TimedOut)?
    }

    /// Sends what a user has asked for. The timeout starts now.
    pub async fn act(
        &self,
        request: AppRequest,
        source: &AppUrl,
        max_bytes: usize,
    ) -> Result<Response<Prefix>, AppError> {
        let access = Access {
            share: Share::Actions,
            deadline: Instant::now() + source.timeout,
        };
        self.send(request, access, max_bytes).await
    }

    /// The members of the JSON object that the app answers with. The timeout starts now.
    pub async fn facts(&self, source: &AppUrl, mut request: AppRequest) -> Result<Facts, AppError> {
        // A cache on the way must not answer for the app.
        let no_cache = HeaderValue::from_static("no-cache");
        request.headers.append(CACHE_CONTROL, no_cache);
        let access = Access {
            share: Share::Accounts,
            deadline: Instant::now() + source.timeout,
        };
        let response = self.send(request, access, MAX_ANSWER_BYTES).await?;
        let (head, body) = response.into_parts();
        if !head.status.is_success() {
            return Err(AppError::Status(head.status));
        }
        if body.is_cut {
            return Err(AppError::TooLarge);
        }
        // Half a character in one member must not spoil the others.
        let (text, ..) = web::encoding(&head.headers).decode(&body.bytes);
        let object = json::parse(&text).filter(|answer| answer.is_object());
        let object = object.ok_or(AppError::Shape("it is not a JSON object".into()))?;
        let fact =
            |(name, member): (Node<'_>, _)| (name.text().unwrap_or_default().into(), value(member));
        Ok(Facts(object.members().map(fact).collect()))
    }
}

/// Only 404 means that the app does not know the caller.
pub fn found<T>(answer: Result<T, AppError>) -> Result<Option<T>, AppError> {
    match answer {
        Err(AppError::Status(StatusCode::NOT_FOUND)) => Ok(None),
        answer => answer.map(Some),
    }
}

fn value(member: Node<'_>) -> Value {
    if let Some(text) = member.text() {
        return Value::Text(text.into());
    }
    match member.raw() {
        "null" => Value::Null,
        "true" | "false" => Value::Boolean(member.is_true()),
        // A list of languages is read as one that a database keeps as text.
        list if member.is_array() => Value::Text(list.into()),
        // As a real, a long id would lose digits.
        digits if digits.bytes().all(|byte| byte.is_ascii_digit()) => digits
            .parse()
            .map_or_else(|_| Value::Text(digits.into()), Value::Integer),
        other => other
            .parse()
            .map_or_else(|_| Value::Other("JSON".into()), Value::Real),
    }
}
