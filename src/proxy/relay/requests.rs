//! From the client to the gateway. Requests go through the pipeline side by side, so that each has
//! its own deadline, and leave in the order they came.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::{BoxFuture, ready};
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::Instant;

use super::{Gate, Progress, Relay};
use crate::protocol::refusal::Refusal;
use crate::protocol::socket::{Call, Expects};
use crate::proxy::Proxy;
use crate::proxy::pipeline::{self, Format, Forward, Inbound};
use crate::websocket::{Opcode, Violation};
use crate::workers::Admission;

/// Past any of these the client is not read, which is what bounds its memory.
const MOST_QUEUED: usize = 256;
const MOST_QUEUED_BYTES: usize = 1 << 20;
const MOST_UNREAD_REFUSALS: usize = 256;

#[derive(Default)]
pub struct Queue {
    /// Each with the size that it came in.
    outcomes: FuturesOrdered<BoxFuture<'static, (usize, Outcome)>>,
    bytes: usize,
}

enum Outcome {
    Request(Opcode, Call, Result<Forward, Refusal>),
    Unread(Opcode, Vec<u8>),
    Violation(Violation),
    Disconnected,
}

impl Relay {
    pub(super) fn poll_requests(&mut self, cx: &mut Context<'_>) -> Progress {
        let was_blocked = !self.may_read_client();
        let mut moved = false;
        while self.may_read_client() && self.read_request(cx) {
            moved = true;
        }
        while let Some(outcome) = self.next_outcome(cx) {
            self.deliver(outcome)?;
            moved = true;
        }
        let _ = self.gateway.poll_flush(cx);
        if self.client.outbox.is_empty() {
            self.unread_refusals = 0;
        }
        Continue(moved || (was_blocked && self.may_read_client()))
    }

    fn may_read_client(&self) -> bool {
        let is_full =
            |queue: &Queue| queue.outcomes.len() >= MOST_QUEUED || queue.bytes >= MOST_QUEUED_BYTES;
        !self.client.has_ended
            && self.gate != Gate::Deciding
            && !self.gateway.outbox.is_backed_up()
            && !self.queue.as_deref().is_some_and(is_full)
            && self.unread_refusals < MOST_UNREAD_REFUSALS
    }

    /// Queues the next message. Returns `false` if there is none yet.
    fn read_request(&mut self, cx: &mut Context<'_>) -> bool {
        let (opcode, payload) = loop {
            if !self.client.reader.is_empty() {
                match self.client.reader.next(self.size_limit()) {
                    Ok(Some(message)) => break (message.opcode, message.payload.into_owned()),
                    Ok(None) => {}
                    Err(violation) => return self.end_with(Outcome::Violation(violation)),
                }
            }
            match self.client.poll_fill(cx) {
                Poll::Ready(true) => {}
                Poll::Ready(false) => return self.end_with(Outcome::Disconnected),
                Poll::Pending => return false,
            }
        };
        if opcode == Opcode::Close {
            return self.end_with(Outcome::Unread(opcode, payload));
        }
        if !opcode.is_control() {
            self.last_request = Instant::now();
        }
        if opcode.is_control() || self.gate == Gate::Opaque {
            self.enqueue(payload.len(), ready(Outcome::Unread(opcode, payload)));
            return true;
        }
        let admission = if self.gate == Gate::Open {
            Admission::Admitted
        } else {
            Admission::Stranger
        };
        if admission == Admission::Stranger {
            self.gate = Gate::Deciding;
        }
        let size = payload.len();
        let inbound = Inbound {
            payload,
            format: Format::Frame(self.socket.clone()),
            admission,
            largest: self.max_payload,
        };
        self.enqueue(size, process(self.proxy.clone(), opcode, inbound));
        true
    }

    fn size_limit(&self) -> usize {
        let limits = &self.proxy.setup.load().config.limits;
        match self.gate {
            Gate::Shut | Gate::Deciding => limits.connect_bytes,
            Gate::Open | Gate::Opaque => limits.message_bytes.min(self.max_payload),
        }
    }

    fn end_with(&mut self, outcome: Outcome) -> bool {
        self.client.has_ended = true;
        self.enqueue(0, ready(outcome));
        true
    }

    fn enqueue(&mut self, size: usize, outcome: impl Future<Output = Outcome> + Send + 'static) {
        let queue = self.queue.get_or_insert_default();
        queue.bytes += size;
        queue
            .outcomes
            .push_back(outcome.map(move |outcome| (size, outcome)).boxed());
    }

    fn next_outcome(&mut self, cx: &mut Context<'_>) -> Option<Outcome> {
        let queue = self.queue.as_mut()?;
        let Poll::Ready(Some((size, outcome))) = queue.outcomes.poll_next_unpin(cx) else {
            return None;
        };
        queue.bytes -= size;
        self.queue.take_if(|queue| queue.outcomes.is_empty());
        Some(outcome)
    }

    fn deliver(&mut self, outcome: Outcome) -> Progress {
        match outcome {
            Outcome::Request(opcode, call, result) => {
                if self.gate == Gate::Deciding
                    && !(result.is_ok() && matches!(call.expects, Expects::Hello { .. }))
                {
                    self.gate = Gate::Shut;
                }
                match result {
                    Ok(forward) => {
                        self.gateway.outbox.send(opcode, &forward.payload);
                        self.calls.add(call, forward.settlement);
                    }
                    Err(refusal) => {
                        self.proxy.telemetry.metrics.count_refusal(&refusal);
                        self.client
                            .outbox
                            .send(Opcode::Text, refusal.to_frame(&call.raw_id).as_bytes());
                        self.unread_refusals += 1;
                    }
                }
            }
            Outcome::Unread(opcode, payload) => {
                self.gateway.outbox.send(opcode, &payload);
                if opcode == Opcode::Close {
                    self.await_close_reply();
                }
            }
            Outcome::Violation(violation) => {
                if let Violation::TooLarge { limit } = violation {
                    self.proxy
                        .telemetry
                        .metrics
                        .count_refusal(&Refusal::TooLarge { limit });
                }
                return self.close(violation.close_code(), &violation.to_string());
            }
            // No close frame is made up: the gateway sees what it would have seen.
            Outcome::Disconnected => return Break(()),
        }
        Continue(true)
    }
}

async fn process(proxy: Arc<Proxy>, opcode: Opcode, inbound: Inbound) -> Outcome {
    let processed = pipeline::process(&proxy.setup.load_full(), &proxy.telemetry, inbound).await;
    Outcome::Request(opcode, processed.call, processed.result)
}
