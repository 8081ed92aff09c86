//! The pipeline's first step, which waits for nothing and so can run on another thread.

use std::sync::Arc;

use proxy_core::json;
use proxy_core::protocol::browser;
use proxy_core::protocol::headers::Headers;
use proxy_core::protocol::hello::Socket;
use proxy_core::protocol::openai::{self, Endpoint};
use proxy_core::protocol::refusal::Refusal;
use proxy_core::protocol::request::Request;
use proxy_core::protocol::socket::{self, Call};

use super::admission::Admission;
use crate::config::Config;

pub enum Format {
    Frame(Arc<Socket>),
    Body {
        /// `None` on a path that starts no turn.
        endpoint: Option<&'static Endpoint>,
        headers: Headers,
        claims_json: bool,
        is_from_browser: bool,
    },
}

pub enum Received {
    Request(Box<Request>),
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
    let (rules, nonce) = (&config.requests, rand::random());
    let (call, request) = match format {
        Format::Frame(socket) => {
            let (call, request) = socket::read(decode(payload), socket, rules, nonce);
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
            endpoint,
            headers,
            is_from_browser,
            ..
        } => {
            let request = openai::read(decode(payload), *endpoint, headers, rules, nonce);
            let request = request.and_then(|request| match endpoint {
                Some(endpoint) if *is_from_browser => {
                    browser::check_turn(&request.text, endpoint).map(|()| request)
                }
                _ => Ok(request),
            });
            (Call::default(), request)
        }
    };
    (call, request.map(Box::new).map(Received::Request))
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
    let needs_connect = request.effect().restarts || request.may_be_turn();
    if needs_connect && admission == Admission::Pending {
        return Err(Refusal::NotConnected);
    }
    Ok(request)
}
