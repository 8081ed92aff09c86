//! Turns a stream of bytes into whole, valid messages.

use std::borrow::Cow;
use std::ops::Range;

use super::frame::{Header, Opcode, Sender, Violation, apply_mask};

#[derive(Debug)]
pub struct Message<'a> {
    pub opcode: Opcode,
    /// Unmasked, and joined if it came in fragments.
    pub payload: Cow<'a, [u8]>,
}

/// The next frame, as its header announces it.
pub struct Upcoming {
    pub is_control: bool,
    pub is_final: bool,
    /// The size of its message, up to this frame's end.
    pub size: usize,
    /// Whether all of the frame has been fed.
    pub is_here: bool,
}

/// A payload larger than this takes the buffer with it, and is not copied.
const WORTH_TAKING: usize = 16 * 1024;

#[derive(Debug)]
pub struct Reader {
    sender: Sender,
    buffer: Vec<u8>,
    /// How much of `buffer` has been returned already.
    taken: usize,
    /// Boxed, since nearly every socket never has any.
    fragments: Option<Box<Fragments>>,
}

#[derive(Debug)]
struct Fragments {
    opcode: Opcode,
    joined: Vec<u8>,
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

    /// `None` until the next frame's header has been fed.
    pub fn peek(&mut self) -> Result<Option<Upcoming>, Violation> {
        let unread = &self.buffer[self.taken..];
        let upcoming = Header::parse(unread, self.sender)?.map(|header| {
            let size = usize::try_from(header.payload_size).unwrap_or(usize::MAX);
            let is_control = header.opcode.is_control();
            let earlier = if is_control { 0 } else { self.fragments_size() };
            Upcoming {
                is_control,
                is_final: header.is_final,
                size: size.saturating_add(earlier),
                is_here: unread.len() - header.size >= size,
            }
        });
        if !upcoming.as_ref().is_some_and(|frame| frame.is_here) {
            self.release_taken();
        }
        Ok(upcoming)
    }

    /// Makes room for the next frame and `spare` bytes more in one step, in place of growing towards it.
    pub fn make_room(&mut self, spare: usize) {
        if let Ok(Some(header)) = Header::parse(&self.buffer[self.taken..], self.sender) {
            let size = usize::try_from(header.payload_size).unwrap_or(0);
            self.buffer.reserve_exact(size.saturating_add(spare));
        }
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
                return checked(header.opcode, self.payload(payload));
            }
            let fragments = self.fragments.get_or_insert_with(|| {
                Box::new(Fragments {
                    opcode: header.opcode,
                    joined: Vec::new(),
                })
            });
            fragments.joined.extend_from_slice(&self.buffer[payload]);
            if let Some(whole) = self.fragments.take_if(|_| header.is_final) {
                return checked(whole.opcode, Cow::Owned(whole.joined));
            }
        }
    }

    fn payload(&mut self, span: Range<usize>) -> Cow<'_, [u8]> {
        if span.len() <= WORTH_TAKING {
            return Cow::Borrowed(&self.buffer[span]);
        }
        let rest = self.buffer.split_off(span.end);
        let mut payload = std::mem::replace(&mut self.buffer, rest);
        payload.drain(..span.start);
        self.taken = 0;
        Cow::Owned(payload)
    }

    fn fragments_size(&self) -> usize {
        let fragments = self.fragments.as_ref();
        fragments.map_or(0, |fragments| fragments.joined.len())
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
            if size > limit.saturating_sub(self.fragments_size()) {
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
