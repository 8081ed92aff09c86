//! From the client to the gateway. Requests go through the pipeline side by side, so that their
//! look-ups overlap, and leave in the order they came.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::{BoxFuture, ready};
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::Instant;

use super::ending::{Ending, Peer, Reason};
use super::side::{Intake, Transport};
use super::slice::TimeSlice;
use super::{Gate, Moved, Relay};
use crate::protocol::other_sockets;
use crate::protocol::refusal::Refusal;
use crate::protocol::socket::Expects;
use crate::proxy::budget::Reservation;
use crate::proxy::pipeline::{self, Format, Inbound, Processed};
use crate::proxy::{Proxy, ProxySetup};
use crate::websocket::{Opcode, Violation};
use crate::workers::{Admission, Lane, SMALL};

/// Past this the client is not read, which bounds one socket's share of the database.
const MOST_QUEUED: usize = 32;

#[derive(Default)]
pub struct Queue {
    entries: FuturesOrdered<BoxFuture<'static, QueueEntry>>,
    bytes: usize,
}

struct QueueEntry {
    /// The size that it came in.
    size: usize,
    reservation: Option<Reservation>,
    item: Outgoing,
}

enum Outgoing {
    Request(Opcode, Box<Processed>),
    /// A control frame, or a message of another protocol.
    Unread(Opcode, Vec<u8>),
    Violation(Violation),
}

impl<S: Transport> Relay<S> {
    pub(super) fn poll_requests(
        &mut self,
        cx: &mut Context<'_>,
        proxy: &Proxy,
        setup: &Arc<ProxySetup>,
        slice: &mut TimeSlice,
    ) -> Moved {
        let mut moved = false;
        loop {
            while let Some(entry) = self.next_entry(cx) {
                self.deliver(entry)?;
                moved = true;
            }
            let _ = self.gateway.poll_flush(cx);
            self.has_unread_refusal &= !self.client.outbox.is_empty();
            if !self.may_read_client() {
                return Ok(moved);
            }
            let intake = self.intake(proxy, setup);
            let Poll::Ready(read) = self.client.poll_frame(cx, &intake, slice) else {
                return Ok(moved);
            };
            match read.and_then(|()| self.take_request(setup, intake.largest, slice)) {
                Ok(()) => {}
                // What came before it is still passed on.
                Err(Reason::Violation(violation)) => {
                    self.client.has_ended = true;
                    self.enqueue(0, None, ready(Outgoing::Violation(violation)));
                }
                Err(reason) => return Err(Peer::Client.ended(reason)),
            }
        }
    }

    fn may_read_client(&self) -> bool {
        let queued = self.queue.as_ref().map_or(0, |queue| queue.entries.len());
        !self.client.has_ended && queued < MOST_QUEUED && !self.gateway.outbox.is_backed_up()
    }

    fn intake<'a>(&self, proxy: &'a Proxy, setup: &ProxySetup) -> Intake<'a> {
        let limits = &setup.config.limits;
        // So a socket has at most one large message in the pipeline, and it is the last.
        let is_full = self.queue.as_ref().is_some_and(|queue| queue.bytes > SMALL);
        let ignores_refusals = self.has_unread_refusal && self.client.outbox.is_backed_up();
        Intake {
            takes_data: self.gate != Gate::Deciding && !is_full && !ignores_refusals,
            largest: match self.gate {
                Gate::Shut | Gate::Deciding | Gate::Undecided => limits.connect_bytes,
                Gate::Open | Gate::Opaque => limits.message_bytes.min(self.max_payload),
            },
            lane: Lane::Requests(self.admission()),
            budget: &proxy.budget,
            upload: limits.upload,
        }
    }

    /// Queues the message that has been read, if it is whole.
    fn take_request(
        &mut self,
        setup: &Arc<ProxySetup>,
        largest: usize,
        slice: &mut TimeSlice,
    ) -> Result<(), Reason> {
        let Some((message, reservation)) = self.client.inbox.take(largest)? else {
            return Ok(());
        };
        let (opcode, payload) = (message.opcode, message.payload.into_owned());
        let size = payload.len();
        slice.spend_on_message(size);
        self.client.has_ended = opcode == Opcode::Close;
        if !opcode.is_control() {
            self.last_request = Instant::now();
            if self.gate == Gate::Undecided && other_sockets::may_be_request(&payload) {
                self.expect_connect();
            }
        }
        if opcode.is_control() || matches!(self.gate, Gate::Undecided | Gate::Opaque) {
            self.enqueue(size, reservation, ready(Outgoing::Unread(opcode, payload)));
            return Ok(());
        }

        let inbound = Inbound {
            connection: self.connection,
            payload,
            format: Format::Frame(self.socket.clone()),
            admission: self.admission(),
            largest: self.max_payload,
            head: None,
        };
        if inbound.admission == Admission::Stranger {
            self.gate = Gate::Deciding;
        }
        let setup = setup.clone();
        let telemetry = self.proxy.telemetry.clone();
        self.enqueue(size, reservation, async move {
            let processed = pipeline::process(&setup, &telemetry, inbound).await;
            Outgoing::Request(opcode, Box::new(processed))
        });
        Ok(())
    }

    fn enqueue(
        &mut self,
        size: usize,
        reservation: Option<Reservation>,
        item: impl Future<Output = Outgoing> + Send + 'static,
    ) {
        let queue = self.queue.get_or_insert_default();
        queue.bytes += size;
        let entry = item.map(move |item| QueueEntry {
            size,
            reservation,
            item,
        });
        queue.entries.push_back(entry.boxed());
    }

    fn next_entry(&mut self, cx: &mut Context<'_>) -> Option<QueueEntry> {
        let queue = self.queue.as_mut()?;
        let Poll::Ready(Some(entry)) = queue.entries.poll_next_unpin(cx) else {
            return None;
        };
        queue.bytes -= entry.size;
        self.queue.take_if(|queue| queue.entries.is_empty());
        Some(entry)
    }

    fn deliver(&mut self, entry: QueueEntry) -> Result<(), Ending> {
        match entry.item {
            Outgoing::Request(opcode, processed) => {
                self.forward_or_refuse(opcode, *processed, entry.reservation)
            }
            Outgoing::Unread(opcode, payload) => {
                self.gateway.outbox.send(opcode, payload, entry.reservation);
                if opcode == Opcode::Close {
                    self.note_close(Peer::Client);
                }
            }
            Outgoing::Violation(violation) => {
                if let Violation::TooLarge { limit } = violation {
                    self.proxy
                        .telemetry
                        .metrics
                        .count_refusal(&Refusal::TooLarge { limit });
                }
                return Err(Peer::Client.ended(Reason::Violation(violation)));
            }
        }
        Ok(())
    }

    fn forward_or_refuse(
        &mut self,
        opcode: Opcode,
        processed: Processed,
        reservation: Option<Reservation>,
    ) {
        let Processed { call, result } = processed;
        let is_connect = result.is_ok() && matches!(call.expects, Expects::Hello { .. });
        if self.gate == Gate::Deciding && !is_connect {
            self.gate = Gate::Shut;
        }
        match result {
            Ok(forward) => {
                self.gateway
                    .outbox
                    .send(opcode, forward.payload, reservation);
                self.calls.add(call, forward.settlement);
            }
            Err(refusal) => {
                self.proxy.telemetry.metrics.count_refusal(&refusal);
                // It repeats the request's id, which may be most of the request.
                let frame = refusal.to_frame(&call.raw_id);
                self.client
                    .outbox
                    .send(Opcode::Text, frame.into_bytes(), reservation);
                self.has_unread_refusal = true;
            }
        }
    }
}
