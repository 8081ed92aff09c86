//! From the gateway to the client: one read, one search of each frame, and one write for a burst.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use proxy_core::hide;
use proxy_core::protocol::confine::Sender;
use proxy_core::protocol::other_sockets;
use proxy_core::protocol::reply::{self, Passage, Reply};
use proxy_core::websocket::Opcode;

use super::ending::{Peer, Reason};
use super::session::{Gate, Link, Moved};
use super::side::{ReadLimits, TimeSlice, Transport};
use crate::proxy::admission::Admission;
use crate::proxy::budget::{Lane, Reservation};
use crate::proxy::confine::{Client, Confiner};
use crate::proxy::shared::Proxy;
use crate::state::State;
use crate::workers::SMALL;

/// The gateway sends large frames, `hello-ok` among them, only to those whom it has admitted.
const LANE: Lane = Lane::Replies(Admission::Granted);

#[derive(Default)]
pub struct Replies {
    /// A large reply that is being judged on another thread, or a greeting that waits for a look-up.
    judging: Option<BoxFuture<'static, Judged>>,
}

struct Judged {
    opcode: Opcode,
    payload: Vec<u8>,
    verdict: Passage,
    reservation: Option<Reservation>,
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
            lane: LANE,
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
            if let Some(payload) = judged.verdict.apply(judged.payload.into()) {
                link.client
                    .outbox
                    .send(judged.opcode, payload, judged.reservation);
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
        if session.gate() == Gate::Undecided && !opcode.is_control() {
            // The gateway's first message, which never repeats a turn, settles it.
            match other_sockets::is_gateway_frame(&payload) {
                true => session.expect_connect(config.limits.handshake),
                false => session.stop_reading(),
            }
            client.outbox.send(opcode, payload, reservation);
            return Ok(true);
        }
        if opcode.is_control() || session.gate() == Gate::Opaque {
            client.outbox.send(opcode, payload, reservation);
            if opcode == Opcode::Close {
                gateway.has_ended = true;
                session.note_close(Peer::Gateway);
            }
            return Ok(opcode == Opcode::Close);
        }

        if session
            .scope
            .drops_unread(&payload, session.socket(), config)
        {
            return Ok(false);
        }
        let reply = reply::read(&payload, &session.interest(state));
        if let Some(Reply::Answer(answer)) = &reply
            && let Some((repeat, reservation)) = session.trials.judge(answer, proxy, config)
        {
            gateway.outbox.send(Opcode::Text, repeat, reservation);
            return Ok(true);
        }
        if matches!(&reply, Some(Reply::Answer(answer)) if session.scope.is_answered_by(answer)) {
            let frame = String::from_utf8_lossy(&payload).into_owned();
            session.scope.take_answer((frame, reservation));
            return Ok(true);
        }
        let is_greeting = reply.is_some_and(|reply| session.note_reply(&reply, proxy, state));
        let is_user = session.scope.is_user(config);
        let greets_user = is_greeting && is_user && config.enrich && session.gate() == Gate::Open;
        let is_heavy = payload.len() > SMALL && (is_user || hide::may_hold_ours(&payload));
        if !greets_user && !is_heavy {
            let verdict = session.scope.for_client(&payload, session.socket(), config);
            if let Some(payload) = verdict.apply(payload) {
                client.outbox.send(opcode, payload, reservation);
            }
            return Ok(is_greeting);
        }

        let (proxy, state, payload) = (proxy.clone(), state.clone(), payload.into_owned());
        let (socket, scope) = (session.socket().clone(), session.scope.clone());
        let judging = async move {
            if greets_user {
                let confiner = Confiner {
                    proxy: &proxy,
                    state: &state,
                    client: Client::Socket {
                        socket: &socket,
                        scope: &scope,
                    },
                    admission: Admission::Granted,
                };
                // If this fails, the socket hears nobody until one of its requests is identified.
                let sender = Sender::of(&socket.headers, None, &state.config.requests.caller);
                confiner.view(&sender).await.ok();
            }
            let judging = LANE.workers().run(payload.len(), move || Judged {
                opcode,
                verdict: scope.for_client(&payload, &socket, &state.config),
                payload,
                reservation,
            });
            judging.await
        };
        self.judging = Some(judging.boxed());
        Ok(is_greeting)
    }
}
