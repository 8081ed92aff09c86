//! What an operation gives back: an answer, or the reason why there is none.

use std::time::Duration;

use hyper::StatusCode;
use serde_json::{Value, json};

pub enum BrokerAnswer {
    Text(String),
    Json(Value),
    Nothing,
}

impl BrokerAnswer {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::Text(_) | Self::Json(_) => StatusCode::OK,
            Self::Nothing => StatusCode::NO_CONTENT,
        }
    }
}

/// A refusal, with a reason that the agent can act on. It never repeats what was sent.
#[derive(Debug)]
pub struct Denied {
    pub status: StatusCode,
    pub reason: String,
    /// Discord's own error code, where the refusal is Discord's.
    pub code: u64,
    pub retry_after: Option<Duration>,
    /// Present if an action may have reached the app. Unlike the reason, it is never logged.
    pub apps_answer: Option<String>,
}

impl Denied {
    pub fn new(status: StatusCode, reason: impl Into<String>) -> Self {
        Self {
            status,
            reason: reason.into(),
            code: 0,
            retry_after: None,
            apps_answer: None,
        }
    }

    pub fn forbidden(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, reason)
    }

    pub fn wait(retry_after: Duration, reason: &str) -> Self {
        Self {
            retry_after: Some(retry_after),
            ..Self::new(StatusCode::TOO_MANY_REQUESTS, reason)
        }
    }

    /// In Discord's shape, which scripts written for it already read.
    pub fn to_json(&self) -> Value {
        let message = format!("context-proxy: {}", self.reason);
        let mut body = json!({"message": message, "code": self.code});
        if let Some(wait) = self.retry_after {
            body["retry_after"] = wait.as_secs_f64().into();
            body["global"] = false.into();
        }
        if let Some(answer) = self.apps_answer.as_ref().filter(|it| !it.is_empty()) {
            body["answer"] = answer.as_str().into();
        }
        body
    }
}
