//! What waits to be written to one end of a socket.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use proxy_core::websocket::{self, Opcode, Sender};
use tokio::io::AsyncWrite;

use crate::proxy::budget::Reservation;
use crate::workers::SMALL;

/// With this much unwritten, the other end is not read until the peer catches up.
const BACKLOG: usize = 64 * 1024;
/// A large message is framed in pieces, since copying it whole would hold up every other socket.
const PIECE: usize = 128 * 1024;

pub struct Outbox {
    /// Frames, ready for the stream.
    bytes: Vec<u8>,
    written: usize,
    /// Only while a large message is on its way.
    unframed: Option<Box<Unframed>>,
    /// The role that the proxy plays towards this peer.
    role: Sender,
    /// A close frame is the last thing sent.
    pub is_closed: bool,
    /// A write failed. What is sent from now on is dropped.
    is_broken: bool,
}

/// A large message, and any that came after it.
#[derive(Default)]
struct Unframed {
    messages: VecDeque<Unsent>,
    /// How much of the first has been framed, and with which mask.
    framed: usize,
    mask: Option<[u8; 4]>,
}

struct Unsent {
    opcode: Opcode,
    payload: Bytes,
    _reservation: Option<Reservation>,
}

impl Outbox {
    pub fn new(role: Sender) -> Self {
        Self {
            bytes: Vec::new(),
            written: 0,
            unframed: None,
            role,
            is_closed: false,
            is_broken: false,
        }
    }

    /// The `reservation` is held for as long as the payload is.
    pub fn send<'a>(
        &mut self,
        opcode: Opcode,
        payload: impl Into<Cow<'a, [u8]>>,
        reservation: Option<Reservation>,
    ) {
        let payload = payload.into();
        if payload.len() > SMALL || self.unframed.is_some() {
            return self.send_shared(opcode, payload.into_owned().into(), reservation);
        }
        if self.takes(opcode) {
            websocket::write(&mut self.bytes, self.role, opcode, &payload);
        }
    }

    /// Notes a close frame, after which it takes nothing.
    fn takes(&mut self, opcode: Opcode) -> bool {
        let is_open = !self.is_closed && !self.is_broken;
        self.is_closed |= opcode == Opcode::Close;
        is_open
    }

    /// The same for a payload that is also kept elsewhere, and too large to copy.
    pub fn send_shared(
        &mut self,
        opcode: Opcode,
        payload: Bytes,
        reservation: Option<Reservation>,
    ) {
        if payload.len() <= SMALL && self.unframed.is_none() {
            return self.send(opcode, &*payload, reservation);
        }
        if !self.takes(opcode) {
            return;
        }
        let unframed = self.unframed.get_or_insert_default();
        unframed.messages.push_back(Unsent {
            opcode,
            payload,
            _reservation: reservation,
        });
    }

    pub fn close(&mut self, code: u16, reason: &str) {
        let payload = websocket::close(code, &format!("context-proxy: {reason}"));
        self.send(Opcode::Close, payload, None);
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty() && self.unframed.is_none()
    }

    pub fn is_backed_up(&self) -> bool {
        self.bytes.len() >= BACKLOG || self.unframed.is_some()
    }

    /// Writes everything that waits, in as few calls as the peer allows, and frees the space.
    pub fn poll_flush(
        &mut self,
        cx: &mut Context<'_>,
        stream: &mut (impl AsyncWrite + Unpin),
    ) -> Poll<io::Result<()>> {
        if self.is_empty() {
            return Poll::Ready(Ok(()));
        }
        let result = ready!(self.poll_write_all(cx, stream));
        self.is_broken |= result.is_err();
        self.bytes = Vec::new();
        self.written = 0;
        self.unframed = None;
        Poll::Ready(result)
    }

    fn poll_write_all(
        &mut self,
        cx: &mut Context<'_>,
        stream: &mut (impl AsyncWrite + Unpin),
    ) -> Poll<io::Result<()>> {
        while self.written < self.bytes.len() || self.frame_next_piece() {
            let unwritten = &self.bytes[self.written..];
            match ready!(Pin::new(&mut *stream).poll_write(cx, unwritten))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.written += count,
            }
        }
        Pin::new(stream).poll_flush(cx)
    }

    /// Puts it in place of the bytes that have been written. Returns `false` if there is none.
    fn frame_next_piece(&mut self) -> bool {
        let Some(rest) = self.unframed.as_deref_mut() else {
            return false;
        };
        let Some(next) = rest.messages.front() else {
            return false;
        };
        let size = next.payload.len();
        self.bytes.clear();
        self.written = 0;
        if rest.framed == 0 {
            rest.mask = websocket::write_header(&mut self.bytes, self.role, next.opcode, size);
        }
        let end = size.min(rest.framed + PIECE);
        websocket::write_payload(&mut self.bytes, &next.payload[rest.framed..end], rest.mask);
        rest.framed = end;
        if end == size {
            rest.framed = 0;
            rest.messages.pop_front();
            self.unframed.take_if(|rest| rest.messages.is_empty());
        }
        true
    }
}
