//! One end of a relayed socket: what was read from it, and what waits to be written to it.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};

use crate::proxy::Stream;
use crate::websocket::{self, Opcode, Reader, Sender};

thread_local! {
    /// Every socket is read through this, so one that has nothing to say holds no buffer.
    static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; 64 * 1024].into());
}

/// With this much unwritten, the other end is not read until the peer catches up.
const BACKLOG: usize = 64 * 1024;

pub struct Side {
    stream: Stream,
    pub reader: Reader,
    pub outbox: Outbox,
    /// The peer has closed, or broken the protocol, and is read no further.
    pub has_ended: bool,
}

pub struct Outbox {
    bytes: Vec<u8>,
    written: usize,
    /// The role that the proxy plays towards this peer.
    role: Sender,
    /// A close frame is the last thing sent.
    pub is_closed: bool,
    /// A write failed. What is sent from now on is dropped.
    is_broken: bool,
}

impl Outbox {
    pub fn send(&mut self, opcode: Opcode, payload: &[u8]) {
        if !self.is_closed && !self.is_broken {
            websocket::write(&mut self.bytes, self.role, opcode, payload);
        }
        self.is_closed |= opcode == Opcode::Close;
    }

    pub fn close(&mut self, code: u16, reason: &str) {
        self.send(
            Opcode::Close,
            &websocket::close(code, &format!("context-proxy: {reason}")),
        );
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn is_backed_up(&self) -> bool {
        self.bytes.len() >= BACKLOG
    }
}

impl Side {
    pub fn new(stream: Stream, peer: Sender, already_read: &[u8]) -> Self {
        let mut reader = Reader::new(peer);
        reader.feed(already_read);
        let role = if peer == Sender::Client {
            Sender::Server
        } else {
            Sender::Client
        };
        let outbox = Outbox {
            bytes: Vec::new(),
            written: 0,
            role,
            is_closed: false,
            is_broken: false,
        };
        Self {
            stream,
            reader,
            outbox,
            has_ended: false,
        }
    }

    /// Feeds the reader once. `false` means that the connection is gone.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        SCRATCH.with_borrow_mut(|scratch| {
            let mut buffer = ReadBuf::new(scratch);
            let is_read = ready!(Pin::new(&mut self.stream).poll_read(cx, &mut buffer)).is_ok();
            self.reader.feed(buffer.filled());
            Poll::Ready(is_read && !buffer.filled().is_empty())
        })
    }

    /// Writes everything that waits, in as few calls as the peer allows, and frees the space.
    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let outbox = &mut self.outbox;
        while !outbox.is_empty() {
            let stream = Pin::new(&mut self.stream);
            let is_done = match &outbox.bytes[outbox.written..] {
                [] => {
                    outbox.is_broken |= ready!(stream.poll_flush(cx)).is_err();
                    true
                }
                unwritten => {
                    let count = ready!(stream.poll_write(cx, unwritten)).unwrap_or(0);
                    outbox.written += count;
                    outbox.is_broken |= count == 0;
                    outbox.is_broken
                }
            };
            if is_done {
                (outbox.bytes, outbox.written) = (Vec::new(), 0);
            }
        }
        Poll::Ready(())
    }

    /// Closing with unread input would reset the connection, and the peer could lose the last frames.
    pub async fn linger(&mut self) {
        poll_fn(|cx| self.poll_flush(cx)).await;
        self.stream.shutdown().await.ok();
        tokio::io::copy(&mut self.stream, &mut tokio::io::sink())
            .await
            .ok();
    }
}
