//! Relays one WebSocket.
//!
//! One task polls both directions, each of which stops only for its own reasons: [`requests`] for a
//! look-up or a slow gateway, [`replies`] for a slow client. A look-up never stalls a stream.

mod calls;
mod replies;
mod requests;
mod side;

use std::future::poll_fn;
use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::{BoxFuture, join};
use tokio::time::{Instant, Sleep, sleep, timeout};

use super::IDLE_AFTER;
use crate::protocol::headers::Headers;
use crate::protocol::socket::Socket;
use crate::proxy::Proxy;
use crate::websocket::Opcode;
use calls::Calls;
use requests::Queue;
pub use side::Side;

/// How long a peer has to answer a close frame, and then to close its connection.
const CLOSING: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
enum Gate {
    /// The gateway has not accepted a `connect`. Nothing is looked up.
    Shut,
    /// One request is out, and those behind it wait to see whether it was a `connect` that succeeded.
    Deciding,
    Open,
    /// A listed path, whose messages pass unread.
    Opaque,
}

pub struct Relay {
    proxy: Arc<Proxy>,
    client: Side,
    gateway: Side,
    gate: Gate,
    socket: Arc<Socket>,
    /// The largest message that the gateway said it takes.
    max_payload: usize,
    queue: Option<Box<Queue>>,
    /// Refusals written since the client last caught up.
    unread_refusals: usize,
    /// A large reply that is being edited on another thread.
    hiding: Option<BoxFuture<'static, (Opcode, Vec<u8>)>>,
    calls: Calls,
    last_request: Instant,
    /// Runs until `connect` is accepted, and again from the first close frame.
    deadline: Option<Pin<Box<Sleep>>>,
}

/// `Break` ends the relay. `Continue(true)` means that something moved, so more may be possible.
type Progress = ControlFlow<(), bool>;

impl Relay {
    /// `headers` is `None` on a path that carries another protocol.
    pub fn new(
        proxy: Arc<Proxy>,
        client: Side,
        gateway: Side,
        headers: Option<Headers>,
    ) -> Box<Self> {
        let handshake = proxy.setup.load().config.limits.handshake;
        Box::new(Self {
            client,
            gateway,
            gate: if headers.is_some() {
                Gate::Shut
            } else {
                Gate::Opaque
            },
            deadline: headers.is_some().then(|| Box::pin(sleep(handshake))),
            socket: Arc::new(Socket {
                headers: headers.unwrap_or_default(),
                protocol: 0,
            }),
            max_payload: usize::MAX,
            queue: None,
            unread_refusals: 0,
            hiding: None,
            calls: Calls::default(),
            last_request: Instant::now(),
            proxy,
        })
    }

    /// The later stages are boxed so that they take no room in the task of an idle socket.
    pub async fn run(mut self: Box<Self>) {
        let proxy = self.proxy.clone();
        proxy.telemetry.metrics.open_sockets.inc();
        let mut draining = pin!(proxy.shutdown.draining.cancelled());
        let mut is_watching = false;
        let must_drain = poll_fn(|cx| {
            if self.poll(cx).is_ready() {
                return Poll::Ready(false);
            }
            // Polling the token takes locks. Once is enough for it to wake this task.
            if std::mem::replace(&mut is_watching, true) && !proxy.shutdown.draining.is_cancelled()
            {
                return Poll::Pending;
            }
            draining.as_mut().poll(cx).map(|()| true)
        });
        if must_drain.await {
            Box::pin(self.drain()).await;
        }
        proxy.telemetry.metrics.open_sockets.dec();
        Box::pin(timeout(
            CLOSING,
            join(self.client.linger(), self.gateway.linger()),
        ))
        .await
        .ok();
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            match self.step(cx) {
                Continue(true) => {}
                Continue(false) => return Poll::Pending,
                Break(()) => return Poll::Ready(()),
            }
        }
    }

    fn step(&mut self, cx: &mut Context<'_>) -> Progress {
        let moved = self.poll_replies(cx)? | self.poll_requests(cx)?;
        if self.client.outbox.is_closed && self.gateway.outbox.is_closed {
            return Break(());
        }
        if self
            .deadline
            .as_mut()
            .is_some_and(|deadline| deadline.as_mut().poll(cx).is_ready())
        {
            return self.close(1008, "the handshake took too long (limits.handshake)");
        }
        Continue(moved)
    }

    async fn drain(&mut self) {
        let proxy = self.proxy.clone();
        while !self.is_idle() && !proxy.shutdown.out_of_time.is_cancelled() {
            if timeout(Duration::from_millis(100), poll_fn(|cx| self.poll(cx)))
                .await
                .is_ok()
            {
                return;
            }
        }
        let _ = self.close(1001, "shutting down");
    }

    fn is_idle(&self) -> bool {
        let is_busy = !self.calls.is_empty()
            || self.queue.is_some()
            || self.hiding.is_some()
            || !self.client.outbox.is_empty();
        !is_busy && self.last_request.elapsed() >= IDLE_AFTER
    }

    /// Ends the socket on the proxy's own account. To the gateway, the client has gone away.
    fn close(&mut self, code: u16, reason: &str) -> Progress {
        self.client.outbox.close(code, reason);
        self.gateway.outbox.close(1001, reason);
        Break(())
    }

    fn await_close_reply(&mut self) {
        self.deadline = Some(Box::pin(sleep(CLOSING)));
    }
}
