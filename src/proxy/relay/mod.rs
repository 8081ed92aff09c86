//! Relays one WebSocket.
//!
//! One task polls both directions, each of which stops only for its own reasons: [`requests`] for a
//! look-up or a slow gateway, [`replies`] for a slow client. A look-up never stalls a stream. The
//! relay takes any byte streams and tokio's clock, so its tests need no socket and no real time.

mod calls;
mod ending;
mod outbox;
mod replies;
mod requests;
mod side;
mod slice;

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join};
use tokio::task::yield_now;
use tokio::time::{Instant, Sleep, sleep, timeout};

use super::{IDLE_AFTER, Proxy};
use crate::protocol::headers::Headers;
use crate::protocol::socket::Socket;
use crate::workers::Admission;
use calls::Calls;
pub use ending::Peer;
use ending::{Ending, Reason};
use replies::Hidden;
use requests::Queue;
pub use side::Side;
use side::Transport;
use slice::TimeSlice;

/// How long a peer has to answer a close frame, and then to close its connection.
const CLOSING: Duration = Duration::from_secs(5);
/// How often a draining socket looks whether it has become idle.
const DRAIN_TICK: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
enum Gate {
    /// The gateway has not accepted a `connect`. Nothing is looked up.
    Shut,
    /// One request is out, and those after it wait to see whether it was a `connect` that succeeded.
    Deciding,
    Open,
    /// Nothing has shown yet whether the socket speaks the gateway's protocol or another.
    Undecided,
    /// It speaks another protocol, whose messages pass unread.
    Opaque,
}

/// What a socket's path says about its protocol. The headers are those that its turns are read with.
pub enum PathKind {
    Gateway(Headers),
    /// A built-in socket with another protocol, if this gateway has it.
    BuiltIn(Headers),
    /// One of `gateway.opaque_paths`.
    Opaque,
}

pub struct Relay<S> {
    proxy: Arc<Proxy>,
    /// The number by which the log knows this socket.
    connection: u64,
    client: Side<S>,
    gateway: Side<S>,
    gate: Gate,
    socket: Arc<Socket>,
    /// The largest message that the gateway said it takes.
    max_payload: usize,
    queue: Option<Box<Queue>>,
    /// The client's outbox holds a refusal.
    has_unread_refusal: bool,
    /// A large reply that is being edited on another thread.
    hiding: Option<BoxFuture<'static, Hidden>>,
    calls: Calls,
    last_request: Instant,
    /// Runs until `connect` is accepted, and again from the first close frame.
    deadline: Option<Pin<Box<Sleep>>>,
    /// Who sent the first close frame.
    closed_by: Option<Peer>,
}

/// Why polling stopped before there was nothing left to do.
enum Pause {
    Ended(Ending),
    /// The socket has had its share of the thread.
    SliceSpent,
}

/// Whether a direction did something that may let the other go on. An error ends the relay.
type Moved = Result<bool, Ending>;

impl<S: Transport> Relay<S> {
    pub fn new(
        proxy: Arc<Proxy>,
        connection: u64,
        client: Side<S>,
        gateway: Side<S>,
        path: PathKind,
    ) -> Box<Self> {
        let handshake = proxy.setup.load().config.limits.handshake;
        let (gate, headers) = match path {
            PathKind::Gateway(headers) => (Gate::Shut, headers),
            PathKind::BuiltIn(headers) => (Gate::Undecided, headers),
            PathKind::Opaque => (Gate::Opaque, Headers::default()),
        };
        Box::new(Self {
            proxy,
            connection,
            client,
            gateway,
            gate,
            deadline: (gate == Gate::Shut).then(|| Box::pin(sleep(handshake))),
            socket: Arc::new(Socket {
                headers,
                ..Socket::default()
            }),
            max_payload: usize::MAX,
            queue: None,
            has_unread_refusal: false,
            hiding: None,
            calls: Calls::default(),
            last_request: Instant::now(),
            closed_by: None,
        })
    }

    /// The later stages are boxed so that they take no room in the task of an idle socket.
    pub async fn run(mut self: Box<Self>) {
        tracing::debug!(connection = self.connection, "a socket opened");
        self.proxy.telemetry.metrics.open_sockets.inc();
        let ending = match self.relay_until_drain().await {
            Some(ending) => ending,
            None => Box::pin(self.drain()).await,
        };
        Box::pin(self.end(ending)).await;
    }

    async fn relay_until_drain(&mut self) -> Option<Ending> {
        let draining = self.proxy.shutdown.draining.clone();
        let mut drained = pin!(draining.cancelled());
        let mut is_watching = false;
        loop {
            let next = poll_fn(|cx| {
                // Polling the token takes locks. Once is enough for it to wake this task.
                if (!is_watching || draining.is_cancelled()) && drained.as_mut().poll(cx).is_ready()
                {
                    return Poll::Ready(None);
                }
                is_watching = true;
                self.poll(cx).map(Some)
            });
            match next.await? {
                Pause::Ended(ending) => return Some(ending),
                Pause::SliceSpent => yield_now().await,
            }
        }
    }

    /// Goes on relaying until the socket is idle, or the drain is out of time.
    async fn drain(&mut self) -> Ending {
        loop {
            match timeout(DRAIN_TICK, poll_fn(|cx| self.poll(cx))).await {
                Ok(Pause::Ended(ending)) => return ending,
                Ok(Pause::SliceSpent) => yield_now().await,
                Err(_) => {}
            }
            if self.is_idle() || self.proxy.shutdown.out_of_time.is_cancelled() {
                return Peer::Client.ended(Reason::Drained);
            }
        }
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Pause> {
        // Each direction has a slice of its own, so that neither can starve the other.
        let mut for_replies = TimeSlice::default();
        let mut for_requests = TimeSlice::default();
        loop {
            match self.step(cx, &mut for_replies, &mut for_requests) {
                Err(ending) => return Poll::Ready(Pause::Ended(ending)),
                Ok(_) if for_replies.is_spent() || for_requests.is_spent() => {
                    return Poll::Ready(Pause::SliceSpent);
                }
                Ok(true) => {}
                Ok(false) => return Poll::Pending,
            }
        }
    }

    fn step(
        &mut self,
        cx: &mut Context<'_>,
        for_replies: &mut TimeSlice,
        for_requests: &mut TimeSlice,
    ) -> Moved {
        let proxy = self.proxy.clone();
        let setup = proxy.setup.load();
        let replies_moved = self.poll_replies(cx, &proxy, &setup, for_replies)?;
        let requests_moved = self.poll_requests(cx, &proxy, &setup, for_requests)?;
        if let Some(peer) = self.closed_by
            && self.client.outbox.is_closed
            && self.gateway.outbox.is_closed
        {
            return Err(peer.ended(Reason::Closed));
        }
        if self
            .deadline
            .as_mut()
            .is_some_and(|deadline| deadline.poll_unpin(cx).is_ready())
        {
            return Err(match (self.closed_by, self.gate) {
                (Some(peer), _) => peer.other().ended(Reason::CloseUnanswered),
                (None, Gate::Deciding) => Peer::Gateway.ended(Reason::SlowHandshake),
                (None, _) => Peer::Client.ended(Reason::SlowHandshake),
            });
        }
        Ok(replies_moved || requests_moved)
    }

    fn admission(&self) -> Admission {
        match self.gate {
            Gate::Open => Admission::Admitted,
            Gate::Shut | Gate::Deciding | Gate::Undecided | Gate::Opaque => Admission::Stranger,
        }
    }

    /// An undecided socket has turned out to speak the gateway's protocol.
    fn expect_connect(&mut self) {
        let handshake = self.proxy.setup.load().config.limits.handshake;
        self.gate = Gate::Shut;
        self.deadline
            .get_or_insert_with(|| Box::pin(sleep(handshake)));
    }

    fn is_idle(&self) -> bool {
        let is_busy = !self.calls.is_empty()
            || self.queue.is_some()
            || self.hiding.is_some()
            || !self.client.outbox.is_empty();
        !is_busy && self.last_request.elapsed() >= IDLE_AFTER
    }

    /// A close frame has been passed on. The other side has a short time to answer it.
    fn note_close(&mut self, peer: Peer) {
        self.closed_by.get_or_insert(peer);
        self.deadline = Some(Box::pin(sleep(CLOSING)));
    }

    async fn end(&mut self, ending: Ending) {
        // Nobody is left to do this work for.
        self.queue = None;
        self.hiding = None;
        if let Some((code, words)) = ending.close_frame() {
            self.client.outbox.close(code, &words);
            // To the gateway, the client has gone away.
            self.gateway.outbox.close(1001, &words);
        }
        let metrics = &self.proxy.telemetry.metrics;
        metrics.open_sockets.dec();
        ending.report(self.connection, metrics);
        timeout(CLOSING, join(self.client.linger(), self.gateway.linger()))
            .await
            .ok();
    }
}

#[cfg(test)]
mod tests;
