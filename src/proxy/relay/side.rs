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
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::{Sleep, sleep};

use super::ending::{Peer, Reason};
use super::outbox::Outbox;
use super::slice::TimeSlice;
use crate::proxy::budget::{Budget, Reservation};
use crate::websocket::{Message, Reader, Sender};
use crate::workers::{Admission, SMALL};

const LARGEST_READ: usize = 128 * 1024;

thread_local! {
    /// Every socket is read through this, so one that has nothing to say holds no buffer.
    static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; LARGEST_READ].into());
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

enum Room {
    Awaited(BoxFuture<'static, Reservation>),
    Held {
        reservation: Reservation,
        deadline: Pin<Box<Sleep>>,
    },
}

/// The terms on which a side is read.
pub struct Intake<'a> {
    /// Without this only control frames are taken, which is still enough to see the peer leave.
    pub takes_data: bool,
    pub largest: usize,
    pub admission: Admission,
    pub budget: &'a Arc<Budget>,
    /// How long a large message may take to arrive.
    pub upload: Duration,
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
        intake: &Intake<'_>,
        slice: &mut TimeSlice,
    ) -> Poll<Result<(), Reason>> {
        while !slice.is_spent() {
            let mut read_size = SMALL;
            if let Some(frame) = self.inbox.reader.peek().map_err(Reason::Violation)? {
                if !frame.is_control && !intake.takes_data {
                    break;
                }
                // Taking it will refuse it, from its header.
                if frame.size > intake.largest {
                    return Poll::Ready(Ok(()));
                }
                if frame.size > SMALL {
                    // Room is taken once, so that no two messages can each wait for the other's.
                    let size = if frame.is_final {
                        frame.size
                    } else {
                        intake.largest
                    };
                    ready!(self.inbox.poll_room(cx, size, intake));
                    read_size = LARGEST_READ;
                }
                if frame.is_here {
                    return Poll::Ready(Ok(()));
                }
            }
            if self.inbox.is_overdue(cx) {
                return Poll::Ready(Err(Reason::SlowMessage));
            }
            slice.spend(ready!(self.poll_fill(cx, read_size))?);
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
                (Ok(()), 0) => Err(self
                    .write_error
                    .take()
                    .map_or(Reason::Dropped, Reason::from)),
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
        largest: usize,
    ) -> Result<Option<(Message<'_>, Option<Reservation>)>, Reason> {
        let Some(message) = self.reader.next(largest).map_err(Reason::Violation)? else {
            return Ok(None);
        };
        let room = self.room.take_if(|_| !message.opcode.is_control());
        let reservation = room.and_then(|room| match *room {
            Room::Held {
                mut reservation, ..
            } => reservation
                .try_resize(message.payload.len())
                .then_some(reservation),
            Room::Awaited(_) => None,
        });
        Ok(Some((message, reservation)))
    }

    fn poll_room(&mut self, cx: &mut Context<'_>, size: usize, intake: &Intake<'_>) -> Poll<()> {
        let room = self.room.get_or_insert_with(|| {
            let mut reservation = intake.budget.open(intake.admission);
            Box::new(Room::Awaited(Box::pin(async move {
                reservation.resize(size).await;
                reservation
            })))
        });
        if let Room::Awaited(awaited) = &mut **room {
            let reservation = ready!(awaited.poll_unpin(cx));
            let deadline = Box::pin(sleep(intake.upload));
            **room = Room::Held {
                reservation,
                deadline,
            };
            self.reader.make_room(LARGEST_READ);
        }
        Poll::Ready(())
    }

    fn is_overdue(&mut self, cx: &mut Context<'_>) -> bool {
        match self.room.as_deref_mut() {
            Some(Room::Held { deadline, .. }) => deadline.poll_unpin(cx).is_ready(),
            Some(Room::Awaited(_)) | None => false,
        }
    }
}
