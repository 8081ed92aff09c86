//! From the gateway to the client: one read, one search of each frame, and one write for a burst.

use std::ops::ControlFlow::Continue;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;

use super::calls::Greeting;
use super::{Gate, Progress, Relay};
use crate::protocol::reply::{self, Interest};
use crate::protocol::socket::Socket;
use crate::scrub::hide;
use crate::websocket::Opcode;
use crate::workers::{Admission, Lane, SMALL};

impl Relay {
    pub(super) fn poll_replies(&mut self, cx: &mut Context<'_>) -> Progress {
        let mut moved = false;
        loop {
            if let Some(Poll::Ready((opcode, payload))) =
                self.hiding.as_mut().map(|hiding| hiding.poll_unpin(cx))
            {
                self.hiding = None;
                self.client.outbox.send(opcode, &payload);
            }
            if self.may_read_gateway() && !self.gateway.reader.is_empty() {
                moved |= self.pass_on_replies()?;
            }
            let was_backed_up = self.client.outbox.is_backed_up();
            let _ = self.client.poll_flush(cx);
            if !self.may_read_gateway() {
                return Continue(moved);
            }
            if was_backed_up {
                continue;
            }
            match self.gateway.poll_fill(cx) {
                Poll::Ready(true) => {}
                Poll::Ready(false) => {
                    return self.close(1011, "the gateway dropped the connection");
                }
                Poll::Pending => return Continue(moved),
            }
        }
    }

    fn may_read_gateway(&self) -> bool {
        !self.gateway.has_ended && self.hiding.is_none() && !self.client.outbox.is_backed_up()
    }

    /// Handles the messages that have been read. It has moved if one of them calls for a new poll.
    fn pass_on_replies(&mut self) -> Progress {
        let setup = self.proxy.setup.load();
        let config = &setup.config;
        let mut moved = false;
        loop {
            let message = match self.gateway.reader.next(config.limits.reply_bytes()) {
                Ok(Some(message)) => message,
                Ok(None) => return Continue(moved),
                Err(violation) => {
                    return self.close(1011, &format!("from the gateway: {violation}"));
                }
            };
            let (opcode, payload) = (message.opcode, message.payload);
            if opcode.is_control() || self.gate == Gate::Opaque {
                self.client.outbox.send(opcode, &payload);
                if opcode == Opcode::Close {
                    self.gateway.has_ended = true;
                    self.await_close_reply();
                    return Continue(true);
                }
                continue;
            }

            let interest = Interest {
                run_endings: !self.calls.is_empty(),
                compactions: !config.segments.is_empty(),
            };
            let greeting = reply::read(&payload, &interest)
                .and_then(|reply| self.calls.notice(&reply, setup.enricher.memory()));
            let hide = config.hide;
            if payload.len() > SMALL && hide::may_hold_ours(&payload) {
                let payload = payload.into_owned();
                let size = payload.len();
                let edit = move || (opcode, reply::for_client(&payload, hide).unwrap_or(payload));
                self.hiding = Some(Lane::Replies(Admission::Admitted).run(size, edit).boxed());
            } else {
                self.client.outbox.send(
                    opcode,
                    reply::for_client(&payload, hide)
                        .as_deref()
                        .unwrap_or(&payload),
                );
            }
            if let Some(greeting) = greeting.filter(|_| self.gate == Gate::Deciding) {
                self.greeted(greeting);
                moved = true;
            }
            if self.hiding.is_some() {
                return Continue(true);
            }
        }
    }

    fn greeted(&mut self, greeting: Greeting) {
        let Greeting::Accepted {
            protocol,
            max_payload,
        } = greeting
        else {
            self.gate = Gate::Shut;
            return;
        };
        self.socket = Arc::new(Socket {
            headers: self.socket.headers.clone(),
            protocol,
        });
        (self.gate, self.max_payload, self.deadline) = (Gate::Open, max_payload, None);
    }
}
