//! Turns bytes into text. A byte-order mark is followed, and nothing is guessed.

use std::path::Path;
use std::{fs, io};

use encoding_rs::{Encoding, UTF_8};

pub const NOT_UTF_8: &str = "it is not valid UTF-8; save it as UTF-8";

pub fn read(path: &Path) -> io::Result<String> {
    decode(&fs::read(path)?, UTF_8, false)
}

/// Bytes that were cut short may end inside a character.
pub fn decode(bytes: &[u8], encoding: &'static Encoding, is_cut: bool) -> io::Result<String> {
    let mut decoder = encoding.new_decoder();
    let capacity = decoder.max_utf8_buffer_length(bytes.len());
    let mut text = String::with_capacity(capacity.unwrap_or_default());
    let (_, _, is_malformed) = decoder.decode_to_string(bytes, &mut text, !is_cut);
    if is_malformed {
        return Err(io::Error::new(io::ErrorKind::InvalidData, NOT_UTF_8));
    }
    Ok(text)
}
