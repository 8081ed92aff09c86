//! Turns a stream of bytes into whole, valid messages.

use std::borrow::Cow;

use super::frame::{Header, Opcode, Sender, apply_mask};

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Violation {
    #[error("{0}")]
    Protocol(&'static str),
    #[error("text that is not UTF-8")]
    NotUtf8,
    #[error("message over the limit of {limit} bytes")]
    TooLarge { limit: usize },
}

impl Violation {
    pub fn close_code(self) -> u16 {
        match self {
            Self::Protocol(_) => 1002,
            Self::NotUtf8 => 1007,
            Self::TooLarge { .. } => 1009,
        }
    }
}

#[derive(Debug)]
pub struct Message<'a> {
    pub opcode: Opcode,
    /// Unmasked, and joined if it came in fragments.
    pub payload: Cow<'a, [u8]>,
}

#[derive(Debug)]
pub struct Reader {
    sender: Sender,
    buffer: Vec<u8>,
    /// How much of `buffer` has been returned already.
    taken: usize,
    fragments: Option<(Opcode, Vec<u8>)>,
}

impl Reader {
    pub fn new(sender: Sender) -> Self {
        Self {
            sender,
            buffer: Vec::new(),
            taken: 0,
            fragments: None,
        }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    /// The next message, or `None` until more bytes are fed. A message over `limit` is refused from
    /// its header, before any of it is kept.
    pub fn next(&mut self, limit: usize) -> Result<Option<Message<'_>>, Violation> {
        loop {
            let Some((header, size)) = self.whole_frame(limit)? else {
                self.release_taken();
                return Ok(None);
            };
            let payload = self.taken + header.size..self.taken + header.size + size;
            self.taken = payload.end;
            if let Some(mask) = header.mask {
                apply_mask(&mut self.buffer[payload.clone()], mask);
            }
            if header.is_final && header.opcode != Opcode::Continuation {
                return checked(header.opcode, Cow::Borrowed(&self.buffer[payload]));
            }
            let (_, joined) = self.fragments.get_or_insert((header.opcode, Vec::new()));
            joined.extend_from_slice(&self.buffer[payload]);
            if let Some((opcode, joined)) = self.fragments.take_if(|_| header.is_final) {
                return checked(opcode, Cow::Owned(joined));
            }
        }
    }

    fn whole_frame(&self, limit: usize) -> Result<Option<(Header, usize)>, Violation> {
        let unread = &self.buffer[self.taken..];
        let Some(header) = Header::parse(unread, self.sender)? else {
            return Ok(None);
        };
        let size = usize::try_from(header.payload_size).unwrap_or(usize::MAX);
        if !header.opcode.is_control() {
            if (header.opcode == Opcode::Continuation) != self.fragments.is_some() {
                return Err(Violation::Protocol("fragments out of order"));
            }
            let so_far = self
                .fragments
                .as_ref()
                .map_or(0, |(_, joined)| joined.len());
            if size > limit.saturating_sub(so_far) {
                return Err(Violation::TooLarge { limit });
            }
        }
        Ok((unread.len() - header.size >= size).then_some((header, size)))
    }

    /// Leaves an idle socket with no allocation, and a busy one with no more than it needs.
    fn release_taken(&mut self) {
        if self.taken > 0 {
            self.buffer = self.buffer[self.taken..].to_vec();
            self.taken = 0;
        }
    }
}

fn checked(opcode: Opcode, payload: Cow<'_, [u8]>) -> Result<Option<Message<'_>>, Violation> {
    let text = match (opcode, &*payload) {
        (Opcode::Text, text) => text,
        (Opcode::Close, [_]) => return Err(Violation::Protocol("half a close code")),
        (Opcode::Close, [high, low, reason @ ..]) => match u16::from_be_bytes([*high, *low]) {
            1000..=1003 | 1007..=1014 | 3000..=4999 => reason,
            _ => return Err(Violation::Protocol("reserved close code")),
        },
        _ => &[],
    };
    simdutf8::basic::from_utf8(text).map_err(|_| Violation::NotUtf8)?;
    Ok(Some(Message { opcode, payload }))
}
