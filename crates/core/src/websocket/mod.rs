//! WebSocket framing (RFC 6455) with no I/O and no buffers of its own to keep while a socket is idle.
//!
//! A full endpoint on each side would parse, copy and re-encode every frame. A relay needs less: a
//! gateway's frame that needs no edit goes on as the bytes that were read.

mod frame;
mod reader;

pub use frame::{Opcode, Sender, Violation, close, write, write_header, write_payload};
pub use reader::{Message, Reader};

#[cfg(test)]
mod tests;
