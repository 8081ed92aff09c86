//! HTTP bodies: holding one in memory within the budget, and streaming the rest.

use std::io::Error;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body as _, Frame, Incoming};
use tokio::time::timeout;

use super::budget::Reservation;
use crate::body::Body;
use crate::workers::SMALL;

pub fn streamed(body: Incoming) -> Body {
    body.map_err(Error::other).boxed_unsync()
}

/// Bytes that keep `guard` until the last of them has been written.
pub fn guarded(bytes: Vec<u8>, guard: impl Send + 'static) -> Bytes {
    struct Guarded<T> {
        bytes: Vec<u8>,
        _guard: T,
    }
    impl<T> AsRef<[u8]> for Guarded<T> {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }
    Bytes::from_owner(Guarded {
        bytes,
        _guard: guard,
    })
}

/// A body, and as much of it as has been read.
pub struct Buffer {
    body: Incoming,
    pub bytes: Vec<u8>,
    pub reservation: Reservation,
}

impl Buffer {
    pub fn new(body: Incoming, reservation: Reservation) -> Self {
        Self {
            body,
            bytes: Vec::new(),
            reservation,
        }
    }

    /// What has been read, and what the sender has announced beyond it.
    pub fn known_size(&self) -> usize {
        let announced = usize::try_from(self.body.size_hint().lower()).unwrap_or(usize::MAX);
        self.bytes.len().saturating_add(announced)
    }

    /// Reads one more piece. Returns `false` at the end of the body.
    pub async fn read_more(&mut self) -> hyper::Result<bool> {
        let Some(frame) = self.body.frame().await.transpose()? else {
            return Ok(false);
        };
        self.bytes
            .extend_from_slice(&frame.into_data().unwrap_or_default());
        Ok(true)
    }

    /// Returns whether the budget had room for `size` bytes within `wait`.
    pub async fn make_room(&mut self, size: usize, wait: Duration) -> bool {
        if size <= SMALL.max(self.reservation.bytes()) {
            return true;
        }
        let has_room = self.reservation.try_resize(size)
            || (!wait.is_zero() && timeout(wait, self.reservation.resize(size)).await.is_ok());
        if has_room {
            // In one step, since growing towards it would leave each smaller copy behind.
            self.bytes.reserve(size.saturating_sub(self.bytes.len()));
        }
        has_room
    }

    /// What has been read, and then the rest as it comes.
    pub fn into_stream(self) -> Body {
        let rest = self.body.into_data_stream().map_err(Error::other);
        let chunks = stream::iter([Ok(Bytes::from(self.bytes))]).chain(rest);
        StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync()
    }
}
