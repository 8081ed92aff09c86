//! What waits to be written to one end of a socket.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::AsyncWrite;

use crate::proxy::budget::Reservation;
use crate::websocket::{self, Opcode, Sender};

/// With this much unwritten, the other end is not read until the peer catches up.
const BACKLOG: usize = 64 * 1024;

pub struct Outbox {
    bytes: Vec<u8>,
    written: usize,
    /// The room of the large messages among the bytes.
    reservations: Vec<Reservation>,
    /// The role that the proxy plays towards this peer.
    role: Sender,
    /// A close frame is the last thing sent.
    pub is_closed: bool,
    /// A write failed. What is sent from now on is dropped.
    is_broken: bool,
}

impl Outbox {
    pub fn new(role: Sender) -> Self {
        Self {
            bytes: Vec::new(),
            written: 0,
            reservations: Vec::new(),
            role,
            is_closed: false,
            is_broken: false,
        }
    }

    /// The `reservation` is held until the message has been written.
    pub fn send(&mut self, opcode: Opcode, payload: &[u8], reservation: Option<Reservation>) {
        if !self.is_closed && !self.is_broken {
            websocket::write(&mut self.bytes, self.role, opcode, payload);
            self.reservations.extend(reservation);
        }
        self.is_closed |= opcode == Opcode::Close;
    }

    pub fn close(&mut self, code: u16, reason: &str) {
        let payload = websocket::close(code, &format!("context-proxy: {reason}"));
        self.send(Opcode::Close, &payload, None);
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn is_backed_up(&self) -> bool {
        self.bytes.len() >= BACKLOG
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
        self.reservations = Vec::new();
        Poll::Ready(result)
    }

    fn poll_write_all(
        &mut self,
        cx: &mut Context<'_>,
        stream: &mut (impl AsyncWrite + Unpin),
    ) -> Poll<io::Result<()>> {
        while self.written < self.bytes.len() {
            let unwritten = &self.bytes[self.written..];
            match ready!(Pin::new(&mut *stream).poll_write(cx, unwritten))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.written += count,
            }
        }
        Pin::new(stream).poll_flush(cx)
    }
}
