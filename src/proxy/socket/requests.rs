//! From the client to the gateway. Requests go through the pipeline side by side, so that their
//! look-ups overlap, and leave in the order they came. One that the proxy answers itself starts to
//! ask the gateway when its turn to leave has come, and from then on holds up no other.

use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::{BoxFuture, ready};
use futures_util::stream::{FuturesOrdered, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use proxy_core::protocol::other_sockets;
use proxy_core::protocol::refusal::Refusal;
use proxy_core::protocol::socket::Call;
use proxy_core::websocket::{Opcode, Violation};
use tokio::time::Instant;

use super::detached::Detached;
use super::ending::{Ending, Peer, Reason};
use super::session::{Gate, Link, Moved, Session};
use super::side::{ReadLimits, TimeSlice, Transport};
use crate::proxy::budget::{Lane, Reservation};
use crate::proxy::pipeline::{Forward, Next, Pipeline, Processed};
use crate::proxy::reading::Format;
use crate::proxy::settlement::Settlement;
use crate::proxy::shared::{IDLE_AFTER, Proxy};
use crate::state::State;
use crate::workers::SMALL;

/// Past this the client is not read, which bounds one socket's share of the database.
const MAX_QUEUED: usize = 32;

pub struct Requests {
    /// Only while it holds something, so that an idle socket stays small.
    queue: Option<Box<Queue>>,
    /// The client's outbox holds an answer of the proxy's own.
    has_unread_answer: bool,
    last_request: Instant,
}

impl Default for Requests {
    fn default() -> Self {
        Self {
            queue: None,
            has_unread_answer: false,
            last_request: Instant::now(),
        }
    }
}

#[derive(Default)]
struct Queue {
    entries: FuturesOrdered<BoxFuture<'static, QueueEntry>>,
    bytes: usize,
    answers: FuturesUnordered<BoxFuture<'static, Option<Vec<u8>>>>,
}

impl Queue {
    fn len(&self) -> usize {
        self.entries.len() + self.answers.len()
    }
}

struct QueueEntry {
    /// The size that it came in.
    size: usize,
    reservation: Option<Reservation>,
    item: Outgoing,
}

enum Outgoing {
    Request(Opcode, Box<Processed>, Detached),
    /// A control frame, or a message of another protocol.
    Unread(Opcode, Vec<u8>),
    Violation(Violation),
}

impl Requests {
    pub fn is_idle(&self) -> bool {
        self.queue.is_none() && self.last_request.elapsed() >= IDLE_AFTER
    }

    pub fn poll<S: Transport>(
        &mut self,
        cx: &mut Context<'_>,
        link: &mut Link<S>,
        proxy: &Arc<Proxy>,
        state: &Arc<State>,
        slice: &mut TimeSlice,
    ) -> Moved {
        let mut moved = false;
        loop {
            while !link.session.trials.hold_others(proxy)
                && let Some(entry) = self.next_entry(cx)
            {
                self.deliver(entry, link, proxy)?;
                moved = true;
            }
            while let Some(frame) = self.next_answer(cx) {
                self.answer(frame, None, link);
                moved = true;
            }
            self.queue.take_if(|queue| queue.len() == 0);
            if self.queue.is_some() {
                for question in link.session.scope.take_questions() {
                    link.gateway
                        .outbox
                        .send(Opcode::Text, question.into_bytes(), None);
                }
            }
            let _ = link.gateway.poll_flush(cx);
            self.has_unread_answer &= !link.client.outbox.is_empty();
            if !self.may_read(link) {
                return Ok(moved);
            }
            let limits = self.read_limits(link, proxy, state);
            let Poll::Ready(read) = link.client.poll_frame(cx, &limits, slice) else {
                return Ok(moved);
            };
            match read.and_then(|()| link.client.inbox.take(limits.max_bytes)) {
                Ok(None) => {}
                Ok(Some((message, reservation))) => {
                    let (opcode, payload) = (message.opcode, message.payload.into_owned());
                    slice.spend_on_message(payload.len());
                    link.client.has_ended = opcode == Opcode::Close;
                    self.take(
                        opcode,
                        payload,
                        reservation,
                        &mut link.session,
                        proxy,
                        state,
                    );
                }
                // What came before it is still passed on.
                Err(Reason::Violation(violation)) => {
                    link.client.has_ended = true;
                    self.enqueue(0, None, ready(Outgoing::Violation(violation)));
                }
                Err(reason) => return Err(Peer::Client.ended(reason)),
            }
        }
    }

    fn may_read<S>(&self, link: &Link<S>) -> bool {
        let queued = self.queue.as_ref().map_or(0, |queue| queue.len());
        !link.client.has_ended && queued < MAX_QUEUED && !link.gateway.outbox.is_backed_up()
    }

    fn read_limits<'a, S>(
        &self,
        link: &Link<S>,
        proxy: &'a Proxy,
        state: &State,
    ) -> ReadLimits<'a> {
        let (limits, session) = (&state.config.limits, &link.session);
        // So a socket has at most one large message in the pipeline, and it is the last.
        let is_full = self.queue.as_ref().is_some_and(|queue| queue.bytes > SMALL);
        let ignores_answers = self.has_unread_answer && link.client.outbox.is_backed_up();
        ReadLimits {
            takes_data: session.gate() != Gate::Deciding && !is_full && !ignores_answers,
            max_bytes: match session.gate() {
                Gate::Shut | Gate::Deciding | Gate::Undecided => limits.connect_bytes,
                Gate::Open | Gate::Opaque => limits.message_bytes.min(session.max_payload()),
            },
            lane: Lane::Requests(session.admission()),
            budget: &proxy.budget,
            upload: limits.upload,
        }
    }

    /// Queues a message that has been read.
    fn take(
        &mut self,
        opcode: Opcode,
        payload: Vec<u8>,
        reservation: Option<Reservation>,
        session: &mut Session,
        proxy: &Arc<Proxy>,
        state: &Arc<State>,
    ) {
        let size = payload.len();
        if !opcode.is_control() {
            self.last_request = Instant::now();
            if session.gate() == Gate::Undecided && other_sockets::may_be_request(&payload) {
                session.expect_connect(state.config.limits.handshake);
            }
        }
        if opcode.is_control() || matches!(session.gate(), Gate::Undecided | Gate::Opaque) {
            return self.enqueue(size, reservation, ready(Outgoing::Unread(opcode, payload)));
        }

        session.note_request();
        let detached = Detached::new(session, proxy, state);
        let (connection, max_bytes) = (session.connection, session.max_payload());
        self.enqueue(size, reservation, async move {
            let pipeline = Pipeline {
                client: detached.client(),
                connection,
                max_bytes,
            };
            let processed = pipeline
                .process(payload, Format::Frame(detached.socket.clone()))
                .await;
            Outgoing::Request(opcode, Box::new(processed), detached)
        });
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
        Some(entry)
    }

    fn next_answer(&mut self, cx: &mut Context<'_>) -> Option<Vec<u8>> {
        match self.queue.as_mut()?.answers.poll_next_unpin(cx) {
            Poll::Ready(answer) => answer.map(Option::unwrap_or_default),
            Poll::Pending => None,
        }
    }

    /// In the gateway's place.
    fn answer<S>(&mut self, frame: Vec<u8>, reservation: Option<Reservation>, link: &mut Link<S>) {
        link.client.outbox.send(Opcode::Text, frame, reservation);
        self.has_unread_answer = true;
    }

    fn deliver<S>(
        &mut self,
        entry: QueueEntry,
        link: &mut Link<S>,
        proxy: &Proxy,
    ) -> Result<(), Ending> {
        let (metrics, reservation) = (&proxy.telemetry.metrics, entry.reservation);
        match entry.item {
            Outgoing::Request(opcode, processed, detached) => {
                let Processed { call, result } = *processed;
                let settlement = match result {
                    Ok(Next::Forward(forward)) => {
                        Some(send_on(*forward, opcode, &call, reservation, link))
                    }
                    Ok(Next::Answer(question)) => {
                        let answer = detached.answer(question, call.raw_id.clone());
                        let queue = self.queue.get_or_insert_default();
                        queue.answers.push(answer.boxed());
                        None
                    }
                    Err(refusal) => {
                        metrics.count_refusal(&refusal);
                        // It repeats the request's id, which may be most of the request.
                        self.answer(
                            refusal.to_frame(&call.raw_id).into_bytes(),
                            reservation,
                            link,
                        );
                        None
                    }
                };
                link.session.note_processed(call, settlement);
            }
            Outgoing::Unread(opcode, payload) => {
                link.gateway.outbox.send(opcode, payload, reservation);
                if opcode == Opcode::Close {
                    link.session.note_close(Peer::Client);
                }
            }
            Outgoing::Violation(violation) => {
                if let Violation::TooLarge { limit } = violation {
                    metrics.count_refusal(&Refusal::TooLarge { limit });
                }
                return Err(Peer::Client.ended(Reason::Violation(violation)));
            }
        }
        Ok(())
    }
}

fn send_on<S>(
    forward: Forward,
    opcode: Opcode,
    call: &Call,
    mut reservation: Option<Reservation>,
    link: &mut Link<S>,
) -> Settlement {
    let payload = Bytes::from(forward.payload);
    if let Some(recipient) = forward.on_trial {
        let trials = &mut link.session.trials;
        trials.add(&call.raw_id, recipient, payload.clone(), reservation.take());
    }
    link.gateway
        .outbox
        .send_shared(opcode, payload, reservation);
    forward.settlement
}
