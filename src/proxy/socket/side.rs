//! One end of a relayed socket: its stream, what was read from it, and what waits to be written to it.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use proxy_core::websocket::{Message, Reader, Sender};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::{Sleep, sleep};

use super::ending::{Peer, Reason};
use super::outbox::Outbox;
use crate::proxy::budget::{Budget, Lane, Reservation};
use crate::workers::{HUGE, SMALL};

const MAX_READ_BYTES: usize = 128 * 1024;

thread_local! {
    /// Every socket is read through this, so one that has nothing to say holds no buffer.
    static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; MAX_READ_BYTES].into());
}

pub trait Transport: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Transport for T {}

pub struct Side<S> {
    stream: S,
    pub inbox: Inbox,
    pub outbox: Outbox,
    /// The peer has closed, or broken the protocol, and is read no further.
    pub has_ended: bool,
    pub write_error: Option<io::Error>,
}

pub struct Inbox {
    reader: Reader,
    /// Only while a large message is on its way.
    room: Option<Box<Room>>,
}

/// A large message's part of the budget.
#[derive(Default)]
struct Room {
    held: Option<Reservation>,
    awaited: Option<BoxFuture<'static, Reservation>>,
    /// Runs from when the message first gets room.
    deadline: Option<Pin<Box<Sleep>>>,
}

/// The terms on which a side is read.
pub struct ReadLimits<'a> {
    /// Without this only control frames are taken, which is still enough to see the peer leave.
    pub takes_data: bool,
    pub max_bytes: usize,
    pub lane: Lane,
    pub budget: &'a Arc<Budget>,
    /// How long a large message may take to arrive.
    pub upload: Duration,
}

/// Bounds the work that one socket gets before the others have their turn.
#[derive(Default)]
pub struct TimeSlice {
    spent: usize,
}

impl TimeSlice {
    /// In bytes read or handled. This much takes a millisecond or so at worst.
    const WHOLE: usize = 64 * 1024;
    /// What a message costs beside its bytes.
    const MESSAGE: usize = 2 * 1024;

    pub fn spend_on_message(&mut self, bytes: usize) {
        self.spent += Self::MESSAGE + bytes;
    }

    pub fn is_spent(&self) -> bool {
        self.spent >= Self::WHOLE
    }
}

impl<S: Transport> Side<S> {
    pub fn new(stream: S, peer: Peer, already_read: &[u8]) -> Self {
        let (theirs, ours) = match peer {
            Peer::Client => (Sender::Client, Sender::Server),
            Peer::Gateway => (Sender::Server, Sender::Client),
        };
        let mut reader = Reader::new(theirs);
        reader.feed(already_read);
        Self {
            stream,
            inbox: Inbox { reader, room: None },
            outbox: Outbox::new(ours),
            has_ended: false,
            write_error: None,
        }
    }

    /// Whether a frame waits in the inbox, so that taking it needs no read.
    pub fn has_frame(&mut self) -> bool {
        matches!(self.inbox.reader.peek(), Ok(Some(frame)) if frame.is_here)
    }

    /// Reads until the inbox holds a frame that may be taken.
    pub fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
        limits: &ReadLimits<'_>,
        slice: &mut TimeSlice,
    ) -> Poll<Result<(), Reason>> {
        while !slice.is_spent() {
            let mut read_size = SMALL;
            if let Some(frame) = self.inbox.reader.peek().map_err(Reason::Violation)? {
                if !frame.is_control && !limits.takes_data {
                    break;
                }
                // Taking it will refuse it, from its header.
                if frame.size > limits.max_bytes {
                    return Poll::Ready(Ok(()));
                }
                if frame.size > SMALL {
                    // A message in fragments asks twice at most, and holds little while it waits.
                    let size = match frame.size {
                        size if frame.is_final => size,
                        ..=HUGE => HUGE,
                        _ => limits.max_bytes,
                    };
                    ready!(self.inbox.poll_room(cx, size, limits))?;
                    read_size = MAX_READ_BYTES;
                }
                if frame.is_here {
                    return Poll::Ready(Ok(()));
                }
            }
            if self.inbox.is_overdue(cx) {
                return Poll::Ready(Err(Reason::SlowMessage));
            }
            slice.spent += ready!(self.poll_fill(cx, read_size))?;
        }
        Poll::Pending
    }

    /// Feeds the reader once, and returns how much.
    fn poll_fill(&mut self, cx: &mut Context<'_>, most: usize) -> Poll<Result<usize, Reason>> {
        SCRATCH.with_borrow_mut(|scratch| {
            let mut buffer = ReadBuf::new(&mut scratch[..most]);
            let result = ready!(Pin::new(&mut self.stream).poll_read(cx, &mut buffer));
            self.inbox.reader.feed(buffer.filled());
            Poll::Ready(match (result, buffer.filled().len()) {
                (Err(error), _) => Err(error.into()),
                // After a failed write, that failure is why there is no more to read.
                (Ok(()), 0) if let Some(error) = self.write_error.take() => Err(error.into()),
                (Ok(()), 0) => Err(Reason::Dropped),
                (Ok(()), count) => Ok(count),
            })
        })
    }

    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Err(error) = ready!(self.outbox.poll_flush(cx, &mut self.stream)) {
            self.write_error = Some(error);
        }
        Poll::Ready(())
    }

    /// Closing with unread input would reset the connection, and the peer could lose the last frames.
    pub async fn linger(&mut self) {
        self.inbox = Inbox {
            reader: Reader::new(Sender::Client),
            room: None,
        };
        poll_fn(|cx| self.poll_flush(cx)).await;
        self.stream.shutdown().await.ok();
        tokio::io::copy(&mut self.stream, &mut tokio::io::sink())
            .await
            .ok();
    }
}

impl Inbox {
    /// The message that the waiting frames complete, with its room if it is large.
    pub fn take(
        &mut self,
        max_bytes: usize,
    ) -> Result<Option<(Message<'_>, Option<Reservation>)>, Reason> {
        let Some(message) = self.reader.next(max_bytes).map_err(Reason::Violation)? else {
            return Ok(None);
        };
        let room = self.room.take_if(|_| !message.opcode.is_control());
        let mut reservation = room.and_then(|room| room.held);
        if let Some(reservation) = &mut reservation {
            reservation.try_resize(message.payload.len());
        }
        Ok(Some((message, reservation)))
    }

    fn poll_room(
        &mut self,
        cx: &mut Context<'_>,
        size: usize,
        limits: &ReadLimits<'_>,
    ) -> Poll<Result<(), Reason>> {
        let room = self.room.get_or_insert_default();
        if room.held.as_ref().is_some_and(|held| held.bytes() >= size) {
            return Poll::Ready(Ok(()));
        }
        let awaited = room.awaited.get_or_insert_with(|| {
            let held = room.held.take();
            let mut reservation = held.unwrap_or_else(|| limits.budget.open(limits.lane));
            Box::pin(async move {
                reservation.resize(size).await;
                reservation
            })
        });
        let Poll::Ready(reservation) = awaited.poll_unpin(cx) else {
            return match self.is_overdue(cx) {
                true => Poll::Ready(Err(Reason::SlowMessage)),
                false => Poll::Pending,
            };
        };
        room.awaited = None;
        room.held = Some(reservation);
        room.deadline
            .get_or_insert_with(|| Box::pin(sleep(limits.upload)));
        self.reader.make_room(MAX_READ_BYTES);
        Poll::Ready(Ok(()))
    }

    fn is_overdue(&mut self, cx: &mut Context<'_>) -> bool {
        let deadline = self.room.as_mut().and_then(|room| room.deadline.as_mut());
        deadline.is_some_and(|deadline| deadline.poll_unpin(cx).is_ready())
    }
}
