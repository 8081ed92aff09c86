//! Finds where a value ends. Every read steps over whole strings, so that must be quick.

use memchr::memchr;

use crate::cost;

/// How many bytes are tested at once.
const CHUNK: usize = 64;

/// Just past the quote that closes the string at `opening`, or the end if none does.
pub fn string_end(bytes: &[u8], opening: usize) -> usize {
    let mut at = opening + 1;
    // In a chunk that could not be skipped, quotes are looked at one by one. So they are in the
    // first, or each short string would cost a whole chunk.
    let mut searched_singly_until = at + CHUNK;
    while let Some(distance) = memchr(b'"', &bytes[at..]) {
        let quote = at + distance;
        let before = bytes[at..quote].iter().rev();
        let backslashes = before.take_while(|byte| **byte == b'\\').count();
        cost::count(distance + 1);
        at = quote + 1;
        if backslashes % 2 == 0 {
            return at;
        }
        if at >= searched_singly_until {
            at = past_escaped_quotes(bytes, at);
            searched_singly_until = at + CHUNK;
        }
    }
    cost::count(bytes.len() - at);
    bytes.len()
}

/// Skips the chunks in which each quote follows a single backslash. Code is full of these, and a
/// search for each would cost more than this test, which the compiler vectorises.
fn past_escaped_quotes(bytes: &[u8], from: usize) -> usize {
    let mut at = from;
    while let Some(window) = bytes[at - 2..].first_chunk::<{ CHUNK + 2 }>() {
        let mut may_close = false;
        for index in 0..CHUNK {
            let is_escaped = (window[index] != b'\\') & (window[index + 1] == b'\\');
            may_close |= (window[index + 2] == b'"') & !is_escaped;
        }
        cost::count(CHUNK);
        if may_close {
            break;
        }
        at += CHUNK;
    }
    // A run of backslashes must be counted whole.
    let skipped = bytes[from..at].iter().rev();
    at - skipped.take_while(|byte| **byte == b'\\').count()
}

pub fn value_end(bytes: &[u8], start: usize) -> usize {
    let (mut at, mut depth) = (start, 0_usize);
    while let Some(byte) = bytes.get(at) {
        cost::count(1);
        match byte {
            b'"' if depth == 0 => return string_end(bytes, at),
            b'"' => at = string_end(bytes, at) - 1,
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return at + 1,
            b'}' | b']' | b',' | b' ' | b'\t' | b'\r' | b'\n' if depth == 0 => break,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    at
}
