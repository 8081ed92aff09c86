//! From the gateway to the client: one read, one search of each frame, and one write for a burst.

use std::borrow::Cow;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;

use super::calls::Greeting;
use super::ending::{Peer, Reason};
use super::side::{Intake, Transport};
use super::slice::TimeSlice;
use super::{Gate, Moved, Relay};
use crate::protocol::other_sockets;
use crate::protocol::reply::{self, Interest};
use crate::protocol::socket::Socket;
use crate::proxy::budget::Reservation;
use crate::proxy::{Proxy, ProxySetup};
use crate::scrub::hide;
use crate::websocket::Opcode;
use crate::workers::{Admission, Lane, SMALL};

/// The gateway sends large frames, `hello-ok` among them, only to those whom it has admitted.
const LANE: Lane = Lane::Replies(Admission::Admitted);

/// A large reply, as the client may see it.
pub struct Hidden {
    opcode: Opcode,
    payload: Vec<u8>,
    reservation: Option<Reservation>,
}

impl<S: Transport> Relay<S> {
    pub(super) fn poll_replies(
        &mut self,
        cx: &mut Context<'_>,
        proxy: &Proxy,
        setup: &ProxySetup,
        slice: &mut TimeSlice,
    ) -> Moved {
        let limits = &setup.config.limits;
        let intake = Intake {
            takes_data: true,
            largest: limits.reply_bytes(),
            lane: LANE,
            budget: &proxy.budget,
            upload: limits.upload,
        };
        loop {
            self.poll_hiding(cx);
            // Frames that were read together are written together.
            if !self.may_read_gateway() || !self.gateway.has_frame() || slice.is_spent() {
                let _ = self.client.poll_flush(cx);
            }
            // What a client sent before its close frame is still to be passed on.
            if let Some(error) = self.client.write_error.take_if(|_| !self.client.has_ended) {
                return Err(Peer::Client.ended(error.into()));
            }
            if !self.may_read_gateway() {
                return Ok(false);
            }
            let passed = match self.gateway.poll_frame(cx, &intake, slice) {
                Poll::Ready(read) => read.and_then(|()| self.pass_on_reply(setup, slice)),
                Poll::Pending => {
                    // A large frame that waits for room must not hold back those before it.
                    let _ = self.client.poll_flush(cx);
                    return Ok(false);
                }
            };
            if passed.map_err(|reason| Peer::Gateway.ended(reason))? {
                return Ok(true);
            }
        }
    }

    fn may_read_gateway(&self) -> bool {
        !self.gateway.has_ended && self.hiding.is_none() && !self.client.outbox.is_backed_up()
    }

    fn poll_hiding(&mut self, cx: &mut Context<'_>) {
        if let Some(hiding) = &mut self.hiding
            && let Poll::Ready(hidden) = hiding.poll_unpin(cx)
        {
            self.hiding = None;
            self.client
                .outbox
                .send(hidden.opcode, hidden.payload, hidden.reservation);
        }
    }

    /// Handles one message. Returns whether it changed the state of the socket.
    fn pass_on_reply(&mut self, setup: &ProxySetup, slice: &mut TimeSlice) -> Result<bool, Reason> {
        let config = &setup.config;
        let Some((message, reservation)) = self.gateway.inbox.take(config.limits.reply_bytes())?
        else {
            return Ok(false);
        };
        let (opcode, payload) = (message.opcode, message.payload);
        slice.spend_on_message(payload.len());
        if self.gate == Gate::Undecided && !opcode.is_control() {
            // The gateway's first message, which never repeats a turn, settles it.
            let is_its_own = other_sockets::is_gateway_frame(&payload);
            self.client.outbox.send(opcode, payload, reservation);
            if is_its_own {
                self.expect_connect();
            } else {
                self.gate = Gate::Opaque;
            }
            return Ok(true);
        }
        if opcode.is_control() || self.gate == Gate::Opaque {
            self.client.outbox.send(opcode, payload, reservation);
            if opcode == Opcode::Close {
                self.gateway.has_ended = true;
                self.note_close(Peer::Gateway);
            }
            return Ok(opcode == Opcode::Close);
        }

        let interest = Interest {
            run_endings: !self.calls.is_empty(),
            compactions: !config.segments.is_empty(),
        };
        let memory = setup.enricher.memory();
        let greeting =
            reply::read(&payload, &interest).and_then(|reply| self.calls.notice(&reply, memory));
        let hide = config.hide;
        if payload.len() > SMALL && hide::may_hold_ours(&payload) {
            let payload = payload.into_owned();
            let size = payload.len();
            let edit = move || Hidden {
                opcode,
                payload: reply::for_client(&payload, hide).unwrap_or(payload),
                reservation,
            };
            self.hiding = Some(LANE.run(size, edit).boxed());
        } else {
            let hidden = reply::for_client(&payload, hide);
            self.client
                .outbox
                .send(opcode, hidden.map_or(payload, Cow::Owned), reservation);
        }
        let Some(greeting) = greeting.filter(|_| self.gate == Gate::Deciding) else {
            return Ok(false);
        };
        self.greeted(greeting);
        Ok(true)
    }

    fn greeted(&mut self, greeting: Greeting) {
        let connection = self.connection;
        let Greeting::Accepted { hello, max_payload } = greeting else {
            tracing::debug!(connection, "the gateway refused `connect`");
            self.gate = Gate::Shut;
            return;
        };
        let protocol = hello.protocol;
        tracing::debug!(connection, protocol, "the gateway accepted `connect`");
        let headers = self.socket.headers.clone();
        self.socket = Arc::new(Socket { headers, hello });
        self.gate = Gate::Open;
        self.max_payload = max_payload;
        self.deadline.take_if(|_| self.closed_by.is_none());
    }
}
