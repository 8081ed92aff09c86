//! Takes an HTTP request's body through the pipeline to the gateway.
//!
//! The gateway judges a credential only when it gets the request, which is after the proxy's work. So
//! callers whom it has not yet admitted share a small part of the proxy. When that part is taken, the
//! gateway is asked first: a good client then goes on as admitted, and a stranger costs nothing more.

use std::sync::Arc;

use hyper::Response;
use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::http::request::Parts;

use super::body::{self, Buffer};
use super::credentials::Credential;
use super::pipeline::{self, Format, Inbound};
use super::upload::Upload;
use super::{Proxy, ProxySetup, headers, http};
use crate::protocol::openai::Endpoint;
use crate::protocol::refusal::Refusal;
use crate::workers::{Admission, Lane};

pub struct Exchange<'a> {
    pub proxy: &'a Arc<Proxy>,
    pub setup: &'a ProxySetup,
    pub connection: u64,
    pub head: Parts,
    /// `None` on a path that starts no turn.
    pub endpoint: Option<&'static Endpoint>,
    pub credential: Credential,
}

/// Why a request went no further.
enum Stop {
    Refused(Refusal),
    /// The gateway's own answer to a credential that it does not accept.
    NotAdmitted(Box<Response<Incoming>>),
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl Exchange<'_> {
    pub async fn send(self, body: Incoming) -> Result<Response<Incoming>, Refusal> {
        match self.try_send(body).await {
            Ok(response) => Ok(response),
            Err(Stop::NotAdmitted(response)) => Ok(*response),
            Err(Stop::Refused(refusal)) => Err(refusal),
        }
    }

    async fn try_send(self, body: Incoming) -> Result<Response<Incoming>, Stop> {
        let proxy = self.proxy;
        let mut admission = proxy.credentials.admission(self.credential);
        let buffer = Buffer::new(body, proxy.budget.open(Lane::Requests(admission)));
        let mut upload = Upload::new(buffer, &self.setup.config.limits);
        if self.endpoint.is_none() && !upload.may_be_json().await? {
            return Ok(http::send(self.setup, self.head, upload.buffer.into_stream()).await?);
        }
        match upload.receive(admission).await {
            Err(Refusal::OutOfMemory) if self.may_be_promoted(admission) => {
                admission = self.ask_gateway().await?;
                upload.buffer.reservation = proxy.budget.open(Lane::Requests(admission));
                upload.receive(admission).await?;
            }
            received => received?,
        }
        let Buffer {
            bytes, reservation, ..
        } = upload.buffer;

        let mut permit = None;
        if self.may_be_promoted(admission) {
            permit = proxy.strangers_turns.try_acquire().ok();
            if permit.is_none() {
                admission = self.ask_gateway().await?;
            }
        }
        let inbound = self.inbound(bytes, admission);
        let processed = pipeline::process(self.setup, &proxy.telemetry, inbound).await;
        drop(permit);

        let forward = match processed.result {
            Ok(forward) => forward,
            Err(refusal) => {
                // The refusal could tell a stranger which accounts exist, so the gateway's comes first.
                if self.endpoint.is_some() && !refusal.is_about_the_message() {
                    drop(reservation);
                    self.ask_gateway().await?;
                }
                return Err(refusal.into());
            }
        };
        let payload = body::guarded(forward.payload, (reservation, forward.position));
        let response = http::send_whole(self.setup, self.head, payload).await?;
        if self.endpoint.is_some() {
            proxy.credentials.note(self.credential, response.status());
        }
        let memory = self.setup.enricher.memory();
        forward
            .settlement
            .settle(memory, response.status().is_success());
        Ok(response)
    }

    /// Only a turn's route is known to do nothing with an empty body, so only there can the gateway be asked.
    fn may_be_promoted(&self, admission: Admission) -> bool {
        admission == Admission::Stranger && self.endpoint.is_some()
    }

    /// Has the gateway judge the credential, on a body that cannot start a run.
    async fn ask_gateway(&self) -> Result<Admission, Stop> {
        let verdict = http::send_whole(self.setup, self.head.clone(), "{}".into()).await?;
        match self
            .proxy
            .credentials
            .note(self.credential, verdict.status())
        {
            Admission::Admitted => Ok(Admission::Admitted),
            Admission::Stranger => Err(Stop::NotAdmitted(Box::new(verdict))),
        }
    }

    fn inbound(&self, payload: Vec<u8>, admission: Admission) -> Inbound<'_> {
        let config = &self.setup.config;
        let request = &self.head.headers;
        Inbound {
            connection: self.connection,
            payload,
            format: Format::Body {
                endpoint: self.endpoint,
                headers: headers::for_turns(request, &config.requests.caller),
                claims_json: headers::words(request, CONTENT_TYPE)
                    .any(|kind| headers::is_json(&kind)),
            },
            admission,
            largest: config.limits.message_bytes,
            head: Some(&self.head),
        }
    }
}
