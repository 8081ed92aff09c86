//! Polls a socket's two halves until it ends. It takes any byte streams and tokio's clock, so its tests
//! need no socket and no real time.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::join;
use tokio::task::yield_now;
use tokio::time::timeout;
use tokio_util::sync::WaitForCancellationFutureOwned;

use super::ending::{Ending, Peer, Reason};
use super::replies::Replies;
use super::requests::Requests;
use super::session::{CLOSING, Link, Moved, PathKind, Session};
use super::side::{Side, TimeSlice, Transport};
use crate::proxy::shared::Proxy;

/// How often a draining socket looks whether it has become idle.
const DRAIN_TICK: Duration = Duration::from_millis(100);

pub struct Relay<S> {
    proxy: Arc<Proxy>,
    link: Link<S>,
    requests: Requests,
    replies: Replies,
}

impl<S: Transport> Relay<S> {
    pub fn new(
        proxy: Arc<Proxy>,
        connection: u64,
        client: Side<S>,
        gateway: Side<S>,
        path: PathKind,
    ) -> Box<Self> {
        let session = Session::new(connection, path, &proxy.state.load().config);
        Box::new(Self {
            proxy,
            link: Link {
                client,
                gateway,
                session,
            },
            requests: Requests::default(),
            replies: Replies::default(),
        })
    }

    /// The later stages are boxed so that they take no room in the task of an idle socket.
    pub async fn run(mut self: Box<Self>) {
        tracing::debug!(connection = self.link.session.connection, "a socket opened");
        self.proxy.telemetry.metrics.open_sockets.inc();
        let draining = pin!(self.proxy.shutdown.draining.clone().cancelled_owned());
        let ending = self.relay_until(draining).await;
        Box::pin(self.wind_down(ending)).await;
    }

    fn relay_until(
        &mut self,
        mut draining: Pin<&mut WaitForCancellationFutureOwned>,
    ) -> impl Future<Output = Option<Ending>> {
        let mut is_watching = false;
        poll_fn(move |cx| {
            // Polling the token takes locks. Once is enough for it to wake this task.
            let must_poll = !is_watching || self.proxy.shutdown.draining.is_cancelled();
            if must_poll && draining.as_mut().poll(cx).is_ready() {
                return Poll::Ready(None);
            }
            is_watching = true;
            self.poll(cx).map(Some)
        })
    }

    async fn wind_down(&mut self, ending: Option<Ending>) {
        let ending = match ending {
            Some(ending) => ending,
            None => self.drain().await,
        };
        self.end(ending).await;
    }

    /// Goes on relaying until the socket is idle, or the drain is out of time.
    async fn drain(&mut self) -> Ending {
        loop {
            if let Ok(ending) = timeout(DRAIN_TICK, poll_fn(|cx| self.poll(cx))).await {
                return ending;
            }
            if self.is_idle() || self.proxy.shutdown.out_of_time.is_cancelled() {
                return Peer::Client.ended(Reason::Drained);
            }
        }
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Ending> {
        // Each direction has a slice of its own, so that neither can starve the other.
        let mut for_replies = TimeSlice::default();
        let mut for_requests = TimeSlice::default();
        loop {
            match self.step(cx, &mut for_replies, &mut for_requests) {
                Err(ending) => return Poll::Ready(ending),
                Ok(_) if for_replies.is_spent() || for_requests.is_spent() => {
                    // Unlike a plain wake, this first lets the runtime look for other ready sockets.
                    ready!(pin!(yield_now()).poll(cx));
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
        let Self {
            proxy,
            link,
            requests,
            replies,
        } = self;
        let state = proxy.state.load();
        let replies_moved = replies.poll(cx, link, proxy, &state, for_replies)?;
        let requests_moved = requests.poll(cx, link, proxy, &state, for_requests)?;
        if let Some(peer) = link.session.closed_by()
            && link.client.outbox.is_closed
            && link.gateway.outbox.is_closed
        {
            return Err(peer.ended(Reason::Closed));
        }
        link.session.check_deadline(cx)?;
        Ok(replies_moved || requests_moved)
    }

    fn is_idle(&self) -> bool {
        self.link.session.is_idle()
            && self.requests.is_idle()
            && self.replies.is_idle()
            && self.link.client.outbox.is_empty()
    }

    async fn end(&mut self, ending: Ending) {
        // Nobody is left to do their work for.
        self.requests = Requests::default();
        self.replies = Replies::default();
        let Link {
            client,
            gateway,
            session,
        } = &mut self.link;
        if let Some((code, words)) = ending.close_frame() {
            client.outbox.close(code, &words);
            // To the gateway, the client has gone away.
            gateway.outbox.close(1001, &words);
        }
        let metrics = &self.proxy.telemetry.metrics;
        metrics.open_sockets.dec();
        ending.report(session.connection, metrics);
        timeout(CLOSING, join(client.linger(), gateway.linger()))
            .await
            .ok();
    }
}

#[cfg(test)]
mod tests;
