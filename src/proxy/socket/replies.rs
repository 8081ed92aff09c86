//! From the gateway to the client: one read, one search of each frame, and one write for a burst.

use std::borrow::Cow;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use proxy_core::hide;
use proxy_core::protocol::other_sockets;
use proxy_core::protocol::reply::{self, Reply};
use proxy_core::websocket::Opcode;

use super::detached::{Detached, REPLY_LANE};
use super::ending::{Peer, Reason};
use super::outbox::Outbox;
use super::session::{Gate, Link, Moved, Session};
use super::side::{ReadLimits, TimeSlice, Transport};
use crate::proxy::budget::Reservation;
use crate::proxy::role::Role;
use crate::proxy::shared::Proxy;
use crate::state::State;
use crate::workers::SMALL;

#[derive(Default)]
pub struct Replies {
    /// A large reply that is being judged on another thread, or a greeting that waits for a look-up.
    judging: Option<BoxFuture<'static, Option<GatewayFrame<'static>>>>,
}

/// A whole message from the gateway.
struct GatewayFrame<'a> {
    opcode: Opcode,
    payload: Cow<'a, [u8]>,
    reservation: Option<Reservation>,
}

impl GatewayFrame<'_> {
    fn send(self, outbox: &mut Outbox) {
        outbox.send(self.opcode, self.payload, self.reservation);
    }
}

impl Replies {
    pub fn is_idle(&self) -> bool {
        self.judging.is_none()
    }

    pub fn poll<S: Transport>(
        &mut self,
        cx: &mut Context<'_>,
        link: &mut Link<S>,
        proxy: &Arc<Proxy>,
        state: &Arc<State>,
        slice: &mut TimeSlice,
    ) -> Moved {
        let limits = ReadLimits {
            takes_data: true,
            max_bytes: state.config.limits.reply_bytes(),
            lane: REPLY_LANE,
            budget: &proxy.budget,
            upload: state.config.limits.upload,
        };
        loop {
            self.poll_judging(cx, link);
            // Frames that were read together are written together.
            if !self.may_read(link) || !link.gateway.has_frame() || slice.is_spent() {
                let _ = link.client.poll_flush(cx);
            }
            // What a client sent before its close frame is still to be passed on.
            if let Some(error) = link.client.write_error.take_if(|_| !link.client.has_ended) {
                return Err(Peer::Client.ended(error.into()));
            }
            if !self.may_read(link) {
                return Ok(false);
            }
            let Poll::Ready(read) = link.gateway.poll_frame(cx, &limits, slice) else {
                // A large frame that waits for room must not hold back those before it.
                let _ = link.client.poll_flush(cx);
                return Ok(false);
            };
            let passed = read.and_then(|()| self.take(link, proxy, state, slice));
            if passed.map_err(|reason| Peer::Gateway.ended(reason))? {
                return Ok(true);
            }
        }
    }

    fn may_read<S>(&self, link: &Link<S>) -> bool {
        !link.gateway.has_ended && self.judging.is_none() && !link.client.outbox.is_backed_up()
    }

    fn poll_judging<S>(&mut self, cx: &mut Context<'_>, link: &mut Link<S>) {
        if let Some(judging) = &mut self.judging
            && let Poll::Ready(judged) = judging.poll_unpin(cx)
        {
            self.judging = None;
            if let Some(frame) = judged {
                frame.send(&mut link.client.outbox);
            }
        }
    }

    /// Handles one message. Returns whether it changed the state of the socket.
    fn take<S>(
        &mut self,
        link: &mut Link<S>,
        proxy: &Arc<Proxy>,
        state: &Arc<State>,
        slice: &mut TimeSlice,
    ) -> Result<bool, Reason> {
        let Link {
            client,
            gateway,
            session,
        } = link;
        let config = &state.config;
        let Some((message, reservation)) = gateway.inbox.take(config.limits.reply_bytes())? else {
            return Ok(false);
        };
        let (opcode, payload) = (message.opcode, message.payload);
        slice.spend_on_message(payload.len());
        let frame = GatewayFrame {
            opcode,
            payload,
            reservation,
        };
        if opcode.is_control() || matches!(session.gate(), Gate::Undecided | Gate::Opaque) {
            gateway.has_ended |= opcode == Opcode::Close;
            let has_changed = note_unread(&frame, session, state);
            frame.send(&mut client.outbox);
            return Ok(has_changed);
        }
        let scope = &session.scope;
        if scope.drops_unread(&frame.payload, session.socket(), config) {
            return Ok(false);
        }
        let reply = reply::read(&frame.payload, &session.interest(state));
        if let Some(Reply::Answer(answer)) = &reply {
            if let Some((repeat, reservation)) = session.trials.judge(answer, proxy, config) {
                gateway.outbox.send(Opcode::Text, repeat, reservation);
                return Ok(true);
            }
            if scope.is_answered_by(answer) {
                scope.take_answer(&frame.payload, frame.reservation);
                return Ok(true);
            }
        }
        let is_greeting = reply.is_some_and(|reply| session.note_reply(&reply, proxy, state));
        if let Some(frame) = self.judge(frame, is_greeting, session, proxy, state) {
            frame.send(&mut client.outbox);
        }
        Ok(is_greeting)
    }

    /// What the client gets of a frame, if that can be said at once. Otherwise it is left `judging`.
    fn judge<'a>(
        &mut self,
        frame: GatewayFrame<'a>,
        is_greeting: bool,
        session: &Session,
        proxy: &Arc<Proxy>,
        state: &Arc<State>,
    ) -> Option<GatewayFrame<'a>> {
        let (scope, config, size) = (&session.scope, &state.config, frame.payload.len());
        let role = || scope.hears_as(config).0;
        let greets_user = is_greeting && session.gate() == Gate::Open && role() == Role::User;
        let is_heavy =
            size > SMALL && (role().has_own_keys() || hide::may_hold_ours(&frame.payload));
        if !greets_user && !is_heavy {
            let passage = scope.for_client(&frame.payload, session.socket(), config, &proxy.known);
            let payload = passage.apply(frame.payload)?;
            return Some(GatewayFrame { payload, ..frame });
        }
        let (detached, payload) = (
            Detached::new(session, proxy, state),
            frame.payload.into_owned(),
        );
        let (opcode, reservation) = (frame.opcode, frame.reservation);
        let judging = async move {
            if greets_user {
                detached.identify().await;
            }
            let payload = detached.for_client(payload).await?.into();
            Some(GatewayFrame {
                opcode,
                payload,
                reservation,
            })
        };
        self.judging = Some(judging.boxed());
        None
    }
}

/// Learns from a control frame, or a message of what may be another protocol. Returns whether that
/// changed the state of the socket.
fn note_unread(frame: &GatewayFrame<'_>, session: &mut Session, state: &State) -> bool {
    if frame.opcode == Opcode::Close {
        session.note_close(Peer::Gateway);
    } else if frame.opcode.is_control() || session.gate() == Gate::Opaque {
        return false;
    } else if other_sockets::is_gateway_frame(&frame.payload) {
        // The gateway's first message, which never repeats a turn, settles the protocol.
        session.expect_connect(state.config.limits.handshake);
    } else {
        session.stop_reading();
    }
    true
}
