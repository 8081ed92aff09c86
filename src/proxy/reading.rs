//! The pipeline's first step, which waits for nothing and so can run on another thread.

use std::sync::Arc;

use proxy_core::json;
use proxy_core::protocol::confine;
use proxy_core::protocol::headers::Headers;
use proxy_core::protocol::hello::Socket;
use proxy_core::protocol::openai::{self, Endpoint};
use proxy_core::protocol::refusal::Refusal;
use proxy_core::protocol::request::Request;
use proxy_core::protocol::socket::{self, Call};

use super::admission::Admission;
use super::confine::Plan;
use crate::config::Config;

pub enum Format {
    Frame {
        socket: Arc<Socket>,
        is_user: bool,
    },
    Body {
        /// `None` on a path that starts no turn.
        endpoint: Option<&'static Endpoint>,
        headers: Headers,
        claims_json: bool,
    },
}

pub enum Received {
    Request(Box<Request>, Plan),
    /// An HTTP body that only starts like JSON.
    File(Vec<u8>),
}

/// Reads, scrubs and classifies.
pub fn read(
    payload: Vec<u8>,
    format: &Format,
    admission: Admission,
    config: &Config,
) -> (Call, Result<Received, Refusal>) {
    let (call, request) = match format {
        Format::Frame { socket, .. } => {
            let (call, request) = socket::read(decode(payload), socket, &config.requests);
            (
                call,
                request.and_then(|request| require_connect(request, admission)),
            )
        }
        Format::Body {
            endpoint: None,
            claims_json: false,
            ..
        } if !is_json(&payload) => {
            return (Call::default(), Ok(Received::File(payload)));
        }
        Format::Body {
            endpoint, headers, ..
        } => {
            let request = openai::read(decode(payload), *endpoint, headers, &config.requests);
            (Call::default(), request)
        }
    };
    let received = request.and_then(|request| {
        let plan = plan(&request, &call, format, config)?;
        Ok(Received::Request(Box::new(request), plan))
    });
    (call, received)
}

fn plan(request: &Request, call: &Call, format: &Format, config: &Config) -> Result<Plan, Refusal> {
    let (text, rules) = (&request.text, &config.requests);
    match format {
        Format::Frame { socket, is_user } => {
            // The backend's requests are read no further, unless they may be for a caller's `main`.
            let may_be_for_main = match &request.turn {
                Some(turn) => turn
                    .conversation
                    .as_ref()
                    .is_none_or(|key| socket.hello.is_main(key)),
                None => call.outbound_method.is_some(),
            };
            if !is_user && !may_be_for_main {
                return Ok(Plan::Untouched);
            }
            let plan = confine::frame::plan(
                text,
                socket,
                rules,
                &config.conversations.methods,
                rand::random(),
            );
            Ok(Plan::Frame(Box::new(plan?)))
        }
        Format::Body {
            endpoint: Some(endpoint),
            headers,
            ..
        } if json::skim(text).is_object() => {
            let plan = confine::openai::plan(text, endpoint, headers, rules, rand::random());
            Ok(Plan::Openai(Box::new(plan?)))
        }
        Format::Body { .. } => Ok(Plan::Untouched),
    }
}

/// The gateway, too, reads a bad byte as U+FFFD.
fn decode(payload: Vec<u8>) -> String {
    match simdutf8::basic::from_utf8(&payload) {
        Ok(text) => text.to_owned(),
        Err(_) => String::from_utf8_lossy(&payload).into_owned(),
    }
}

fn is_json(payload: &[u8]) -> bool {
    json::parse(json::trim(&String::from_utf8_lossy(payload))).is_some()
}

/// On a socket, nothing is looked up or forgotten for a caller whom the gateway has not admitted.
fn require_connect(request: Request, admission: Admission) -> Result<Request, Refusal> {
    let needs_connect = request.turn.is_some() || request.restarts.is_some();
    if needs_connect && admission == Admission::Pending {
        return Err(Refusal::NotConnected);
    }
    Ok(request)
}
