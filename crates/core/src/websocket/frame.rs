//! One frame: its header, its mask, and how to write one.

const MAX_HEADER_LENGTH: usize = 14;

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

#[derive(Clone, Copy, Debug, PartialEq, strum::FromRepr)]
#[repr(u8)]
pub enum Opcode {
    Continuation = 0,
    Text = 1,
    Binary = 2,
    Close = 8,
    Ping = 9,
    Pong = 10,
}

impl Opcode {
    pub fn is_control(self) -> bool {
        self as u8 >= Self::Close as u8
    }
}

/// A client masks its frames, and a server must not.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sender {
    Client,
    Server,
}

pub struct Header {
    pub opcode: Opcode,
    pub is_final: bool,
    pub mask: Option<[u8; 4]>,
    pub size: usize,
    pub payload_size: u64,
}

impl Header {
    /// `Ok(None)` until `bytes` holds the whole header.
    pub fn parse(bytes: &[u8], sender: Sender) -> Result<Option<Self>, Violation> {
        let &[first, second, ..] = bytes else {
            return Ok(None);
        };
        let opcode = Opcode::from_repr(first & 0x7f);
        let opcode = opcode.ok_or(Violation::Protocol("reserved bits or opcode"))?;
        let (is_final, is_masked, short_size) =
            (first & 0x80 != 0, second & 0x80 != 0, second & 0x7f);
        if is_masked != (sender == Sender::Client) {
            return Err(Violation::Protocol("wrong masking"));
        }
        if opcode.is_control() && (!is_final || short_size > 125) {
            return Err(Violation::Protocol("control frame too long or fragmented"));
        }
        let size_end = match short_size {
            126 => 4,
            127 => 10,
            _ => 2,
        };
        let size = size_end + if is_masked { 4 } else { 0 };
        let Some(header) = bytes.get(..size) else {
            return Ok(None);
        };
        let big_endian = |number, byte: &u8| number << 8 | u64::from(*byte);
        let payload_size = match &header[2..size_end] {
            [] => short_size.into(),
            extended => extended.iter().fold(0, big_endian),
        };
        Ok(Some(Self {
            opcode,
            is_final,
            mask: header[size_end..].try_into().ok(),
            size,
            payload_size,
        }))
    }
}

pub fn apply_mask(payload: &mut [u8], mask: [u8; 4]) {
    let (words, tail) = payload.as_chunks_mut::<4>();
    for word in words {
        *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(mask)).to_ne_bytes();
    }
    tail.iter_mut()
        .zip(mask)
        .for_each(|(byte, key)| *byte ^= key);
}

/// Appends a whole message, as one frame.
pub fn write(out: &mut Vec<u8>, sender: Sender, opcode: Opcode, payload: &[u8]) {
    out.reserve(payload.len() + MAX_HEADER_LENGTH);
    let mask = write_header(out, sender, opcode, payload.len());
    write_payload(out, payload, mask);
}

/// Begins a message of `size` bytes, and returns the mask for its payload.
pub fn write_header(
    out: &mut Vec<u8>,
    sender: Sender,
    opcode: Opcode,
    size: usize,
) -> Option<[u8; 4]> {
    let masked = if sender == Sender::Client { 0x80 } else { 0 };
    out.push(0x80 | opcode as u8);
    match u16::try_from(size) {
        Ok(size @ ..126) => out.push(masked | size as u8),
        Ok(size) => out.extend([masked | 126].into_iter().chain(size.to_be_bytes())),
        Err(_) => {
            out.push(masked | 127);
            out.extend((size as u64).to_be_bytes());
        }
    }
    let mask: Option<[u8; 4]> = (sender == Sender::Client).then(rand::random);
    out.extend(mask.into_iter().flatten());
    mask
}

/// A payload may be written in pieces, of which all but the last are a multiple of four bytes.
pub fn write_payload(out: &mut Vec<u8>, piece: &[u8], mask: Option<[u8; 4]>) {
    let start = out.len();
    out.extend_from_slice(piece);
    if let Some(mask) = mask {
        apply_mask(&mut out[start..], mask);
    }
}

/// A close frame's payload.
pub fn close(code: u16, reason: &str) -> Vec<u8> {
    let reason = &reason[..reason.floor_char_boundary(123)];
    [&code.to_be_bytes(), reason.as_bytes()].concat()
}
