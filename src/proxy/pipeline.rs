//! The one pipeline, which both transports call: read, scrub, classify, enrich, place, and settle.

use std::sync::Arc;

use hyper::http::request::Parts;
use tokio::time::Instant;

use super::{ProxySetup, default_agent};
use crate::config::PluginSettings;
use crate::enrich::{Context, Delivery, Enricher, Memory, Position, Question};
use crate::json;
use crate::protocol::headers::{CHANNEL_HEADER, Headers, REPLY_HEADER};
use crate::protocol::openai::{self, Endpoint};
use crate::protocol::refusal::Refusal;
use crate::protocol::socket::{self, Call, Socket};
use crate::protocol::{Conversation, Request, RequestRules, Turn};
use crate::telemetry::{RunReport, Telemetry};
use crate::workers::{Admission, Lane};

/// A client's message, as it came.
pub struct Inbound<'a> {
    pub connection: u64,
    pub payload: Vec<u8>,
    pub format: Format,
    pub admission: Admission,
    /// The most that the gateway will take, context included.
    pub largest: usize,
    /// An HTTP request's head.
    pub head: Option<&'a Parts>,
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
    /// To be kept until the message is on its way.
    pub position: Option<Position>,
}

impl Forward {
    fn plain(payload: Vec<u8>, restarts: Option<Conversation>) -> Self {
        let settlement = Settlement {
            delivery: None,
            restarts,
        };
        Self {
            payload,
            settlement,
            position: None,
        }
    }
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

enum Received {
    Request(Box<Request>),
    /// An HTTP body that only starts like JSON.
    File(Vec<u8>),
}

/// One message's way through the pipeline.
struct Passage<'a> {
    setup: &'a ProxySetup,
    head: Option<&'a Parts>,
    enricher: &'a Enricher,
    telemetry: &'a Arc<Telemetry>,
    connection: u64,
    admission: Admission,
    largest: usize,
    arrived: Instant,
}

pub async fn process(
    setup: &ProxySetup,
    telemetry: &Arc<Telemetry>,
    inbound: Inbound<'_>,
) -> Processed {
    let Inbound {
        connection,
        payload,
        format,
        admission,
        largest,
        head,
    } = inbound;
    let passage = Passage {
        setup,
        head,
        enricher: &setup.enricher,
        telemetry,
        connection,
        admission,
        largest,
        arrived: Instant::now(),
    };
    let bytes = payload.len();
    let config = setup.config.clone();
    let reading = move || read(payload, &format, admission, &config.requests);
    let (call, content) = Lane::Requests(admission).run(bytes, reading).await;
    let result = match content {
        Ok(Received::Request(request)) => passage.rewrite(request).await,
        Ok(Received::File(payload)) => Ok(Forward::plain(payload, None)),
        Err(refusal) => Err(refusal),
    };
    let cause = result.as_ref().err().map(Refusal::cause);
    tracing::debug!(
        connection,
        bytes,
        cause,
        "a message went through the pipeline"
    );
    Processed { call, result }
}

impl Passage<'_> {
    async fn rewrite(&self, mut request: Box<Request>) -> Result<Forward, Refusal> {
        self.telemetry
            .metrics
            .forgeries
            .inc_by(request.forgeries as u64);
        let restarts = request.restarts.take();
        if let Some(conversation) = &restarts {
            self.enricher.memory().invalidate(conversation);
        }
        let Some(turn) = &request.turn else {
            let payload = self.place(request, Vec::new(), None).await?;
            return Ok(Forward::plain(payload, restarts));
        };
        let agent = match &turn.agent {
            Some(agent) => agent.clone(),
            None => default_agent::find(self.setup, self.head).await?,
        };
        let question = question(turn, agent, self.admission);
        let mut report = self.report(turn, request.forgeries);
        let result = self.enrich(request, &question, &mut report).await;
        report.send(self.telemetry, result.as_ref().err());
        result
    }

    async fn enrich(
        &self,
        mut request: Box<Request>,
        question: &Question,
        report: &mut RunReport,
    ) -> Result<Forward, Refusal> {
        let Context {
            parts,
            ticket,
            delivery,
            position,
        } = match self.plugin_for(&request) {
            Some(plugin) => self.enricher.ticket(plugin, question, report).await?,
            None => self.enricher.answer(question, report).await?,
        };
        if self.enricher.resolves_openai_user() {
            request.replace_user(report.account.as_ref());
        }
        let payload = self.place(request, parts, ticket).await?;
        if payload.len() > self.largest {
            return Err(Refusal::TooLarge {
                limit: self.largest,
            });
        }
        let settlement = Settlement {
            delivery,
            restarts: None,
        };
        Ok(Forward {
            payload,
            settlement,
            position,
        })
    }

    /// The plugin, if it will ask for this turn's block. Then the message carries only a ticket.
    fn plugin_for(&self, request: &Request) -> Option<&PluginSettings> {
        let config = &self.setup.config;
        let starts_a_run = !request.turn.as_ref()?.is_side_question;
        config
            .plugin
            .as_ref()
            .filter(|_| config.enrich && starts_a_run)
    }

    async fn place(
        &self,
        request: Box<Request>,
        parts: Vec<String>,
        ticket: Option<String>,
    ) -> Result<Vec<u8>, Refusal> {
        let size = request.text.len();
        let placed = Lane::Requests(self.admission).run(size, move || match ticket {
            Some(ticket) => request.finish_with_suffix(&format!(" {ticket}")),
            None => request.finish(&parts),
        });
        Ok(placed.await?.into_bytes())
    }

    fn report(&self, turn: &Turn, forgeries: usize) -> RunReport {
        RunReport {
            connection: Some(self.connection),
            run_id: turn.headers.run_id(),
            traceparent: turn.traceparent.clone(),
            forgeries,
            ..RunReport::new(turn.method, self.arrived)
        }
    }
}

/// Reads, scrubs and classifies.
fn read(
    payload: Vec<u8>,
    format: &Format,
    admission: Admission,
    rules: &RequestRules,
) -> (Call, Result<Received, Refusal>) {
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
            return (Call::default(), Ok(Received::File(payload)));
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
        request.map(|request| Received::Request(Box::new(request))),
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

fn question(turn: &Turn, agent: String, admission: Admission) -> Question {
    let header = |name: &str| turn.headers.get(name).map(str::to_owned);
    Question {
        admission,
        conversation: turn.conversation.clone(),
        idempotency_key: turn.idempotency_key.clone(),
        channel: header(CHANNEL_HEADER),
        reply_to: header(REPLY_HEADER),
        ..Question::new(turn.caller.clone(), turn.medium, agent)
    }
}
