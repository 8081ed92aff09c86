//! Receives a request's body, within its limits of size, time and memory.

use std::time::Duration;

use proxy_core::json;
use proxy_core::protocol::refusal::Refusal;
use tokio::time::{Instant, timeout_at};

use super::admission::Admission;
use super::buffer::Buffer;
use crate::config::Limits;
use crate::workers::SMALL;

pub struct Upload<'a> {
    pub buffer: Buffer,
    limits: &'a Limits,
    deadline: Instant,
}

impl<'a> Upload<'a> {
    pub fn new(buffer: Buffer, limits: &'a Limits) -> Self {
        Self {
            buffer,
            limits,
            deadline: Instant::now() + limits.upload,
        }
    }

    /// The gateway parses a body as JSON whatever its `Content-Type`, so only its first character
    /// can show that it is something else.
    pub async fn may_be_json(&mut self) -> Result<bool, Refusal> {
        let mut leading_space = 0;
        while leading_space <= SMALL && self.read_more().await? {
            let unseen = &self.buffer.bytes[leading_space..];
            let first_chunk = unseen.utf8_chunks().next();
            let valid = first_chunk.map_or("", |chunk| chunk.valid());
            let text = valid.trim_start_matches(json::is_space);
            leading_space += valid.len() - text.len();
            // Fewer than four bytes may be the start of one more space.
            if !text.is_empty() || unseen.len() - valid.len() >= 4 {
                return Ok(text.starts_with(['{', '[', '"']));
            }
        }
        Ok(true)
    }

    /// Reads the rest.
    pub async fn receive(&mut self, admission: Admission) -> Result<(), Refusal> {
        loop {
            let size = self.buffer.known_size();
            let limit = self.limits.message_bytes;
            if size > limit {
                return Err(Refusal::TooLarge { limit });
            }
            // A body that waited while it held room could be waiting for one that waits for it.
            let may_wait = admission == Admission::Granted && self.buffer.reservation.bytes() == 0;
            let wait = if may_wait {
                self.limits.handshake
            } else {
                Duration::ZERO
            };
            if !self.buffer.make_room(size, wait).await {
                return Err(Refusal::OutOfMemory);
            }
            if !self.read_more().await? {
                return Ok(());
            }
        }
    }

    async fn read_more(&mut self) -> Result<bool, Refusal> {
        let idle_deadline = Instant::now() + self.limits.handshake;
        match timeout_at(idle_deadline.min(self.deadline), self.buffer.read_more()).await {
            Ok(Ok(has_more)) => Ok(has_more),
            Err(_) if self.deadline < idle_deadline => Err(Refusal::SlowBody),
            Ok(Err(_)) | Err(_) => Err(Refusal::IncompleteBody),
        }
    }
}
