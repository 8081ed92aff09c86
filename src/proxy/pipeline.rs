//! The one pipeline, which both transports call: read, scrub, classify, enrich, place, and settle.

use std::sync::Arc;

use tokio::time::Instant;

use super::ProxySetup;
use crate::enrich::{Context, Delivery, Memory, Question};
use crate::json;
use crate::protocol::headers::{CHANNEL_HEADER, Headers, REPLY_HEADER};
use crate::protocol::openai::{self, Endpoint};
use crate::protocol::refusal::Refusal;
use crate::protocol::socket::{self, Call, Socket};
use crate::protocol::{Conversation, Request, RequestRules, Turn};
use crate::telemetry::{RunReport, Telemetry};
use crate::workers::{Admission, Lane};

/// A client's message, as it came.
pub struct Inbound {
    pub payload: Vec<u8>,
    pub format: Format,
    pub admission: Admission,
    /// The most that the gateway will take, context included.
    pub largest: usize,
}

pub enum Format {
    Frame(Arc<Socket>),
    Body {
        /// `None` on a path that starts no turn.
        endpoint: Option<&'static Endpoint>,
        headers: Headers,
        claims_json: bool,
    },
}

pub struct Processed {
    /// How a request on a socket will be answered.
    pub call: Call,
    pub result: Result<Forward, Refusal>,
}

/// A message that is ready for the gateway.
pub struct Forward {
    pub payload: Vec<u8>,
    pub settlement: Settlement,
}

/// What is still to be recorded once the gateway has answered a request.
#[derive(Default)]
pub struct Settlement {
    delivery: Option<Delivery>,
    restarts: Option<Conversation>,
}

impl Settlement {
    pub fn settle(&self, memory: &Memory, was_taken: bool) {
        if let Some(delivery) = self.delivery {
            memory.settle(delivery, was_taken);
        }
        // Again, since a turn may have slipped in while the gateway was at it.
        if let Some(conversation) = &self.restarts {
            memory.invalidate(conversation);
        }
    }
}

enum Content {
    Request(Box<Request>),
    /// An HTTP body that only starts like JSON.
    File(Vec<u8>),
}

pub async fn process(
    setup: &ProxySetup,
    telemetry: &Arc<Telemetry>,
    inbound: Inbound,
) -> Processed {
    let Inbound {
        payload,
        format,
        admission,
        largest,
    } = inbound;
    let arrived = Instant::now();
    let size = payload.len();
    let lane = Lane::Requests(admission);
    let config = setup.config.clone();
    let (call, content) = lane
        .run(size, move || {
            read(payload, &format, admission, &config.requests)
        })
        .await;

    let result = async {
        let mut request = match content? {
            Content::Request(request) => request,
            Content::File(payload) => {
                return Ok(Forward {
                    payload,
                    settlement: Settlement::default(),
                });
            }
        };
        telemetry.metrics.forgeries.inc_by(request.forgeries as u64);
        let restarts = request.restarts.take();
        if let Some(conversation) = &restarts {
            setup.enricher.memory().invalidate(conversation);
        }
        let Some(turn) = &request.turn else {
            let payload = lane
                .run(size, move || request.finish(&[]))
                .await?
                .into_bytes();
            let settlement = Settlement {
                delivery: None,
                restarts,
            };
            return Ok(Forward {
                payload,
                settlement,
            });
        };

        let question = question(turn, admission);
        let mut report = report(turn, request.forgeries, arrived);
        let enriched = async {
            let Context { parts, delivery } = setup.enricher.answer(&question, &mut report).await?;
            let payload = lane
                .run(size, move || request.finish(&parts))
                .await?
                .into_bytes();
            if payload.len() > largest {
                return Err(Refusal::TooLarge { limit: largest });
            }
            let settlement = Settlement {
                delivery,
                restarts: None,
            };
            Ok(Forward {
                payload,
                settlement,
            })
        };
        let enriched = enriched.await;
        report.send(telemetry, enriched.as_ref().err());
        enriched
    };
    Processed {
        result: result.await,
        call,
    }
}

/// Reads, scrubs and classifies.
fn read(
    payload: Vec<u8>,
    format: &Format,
    admission: Admission,
    rules: &RequestRules,
) -> (Call, Result<Content, Refusal>) {
    let (call, request) = match format {
        Format::Frame(socket) => {
            let (call, request) = socket::read(decode(payload), socket, rules);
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
            return (Call::default(), Ok(Content::File(payload)));
        }
        Format::Body {
            endpoint, headers, ..
        } => (
            Call::default(),
            openai::read(decode(payload), *endpoint, headers, rules),
        ),
    };
    (
        call,
        request.map(|request| Content::Request(Box::new(request))),
    )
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
    if needs_connect && admission == Admission::Stranger {
        return Err(Refusal::NotConnected);
    }
    Ok(request)
}

fn question(turn: &Turn, admission: Admission) -> Question {
    let header = |name: &str| turn.headers.get(name).map(str::to_owned);
    Question {
        admission,
        conversation: turn.conversation.clone(),
        idempotency_key: turn.idempotency_key.clone(),
        channel: header(CHANNEL_HEADER),
        reply_to: header(REPLY_HEADER),
        ..Question::new(turn.caller.clone(), turn.medium, turn.agent.clone())
    }
}

fn report(turn: &Turn, forgeries: usize, arrived: Instant) -> RunReport {
    RunReport {
        run_id: turn.headers.run_id(),
        traceparent: turn.headers.get("traceparent").map(str::to_owned),
        forgeries,
        ..RunReport::new(turn.method, arrived)
    }
}
