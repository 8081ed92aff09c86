//! Scrubs one attached text file, in each encoding in which the gateway may read it.

use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, NO_PAD, STANDARD};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use regex::regex;

use super::{MAX_LAYERS, ScrubError, Scrubber, until_clean};
use crate::{cost, json};

/// How images, documents, archives and sound begin. Cutting bytes out of one would break it.
const BINARY_SIGNATURES: [&[u8]; 9] = [
    b"\x89PNG",
    b"\xff\xd8\xff",
    b"GIF8",
    b"RIFF",
    b"%PDF",
    b"PK\x03\x04",
    b"\x1f\x8b",
    b"OggS",
    b"ID3",
];

/// Stands for a byte that is no character. It is one byte long, and invisible.
const SUBSTITUTE: char = '\u{1a}';

pub struct TextFile {
    bytes: Vec<u8>,
    /// Besides UTF-8.
    encodings: Vec<&'static Encoding>,
}

impl TextFile {
    /// `None` for a binary file. `media_types` are those that were declared, or empty.
    pub fn decode(base64: &str, media_types: [&str; 3]) -> Result<Option<Self>, ScrubError> {
        let media_types = media_types.map(str::to_ascii_lowercase);
        let is_text = |media_type: &String| regex!("text/|json|xml|yaml").is_match(media_type);
        let head = decode_base64(base64.get(..16).unwrap_or_default());
        let opens_it = |signature: &&[u8]| head.starts_with(signature);
        if BINARY_SIGNATURES.iter().any(opens_it) && !media_types.iter().any(is_text) {
            return Ok(None);
        }
        let bytes = decode_base64(base64);
        let mut encodings = Vec::new();
        for media_type in &media_types {
            encodings.extend(charset(media_type)?);
        }
        encodings.extend(utf16(&bytes));
        encodings.retain(|encoding| *encoding != UTF_8);
        encodings.sort_by_key(|encoding| encoding.name());
        encodings.dedup();
        Ok(Some(Self { bytes, encodings }))
    }

    /// The clean file as base64, if it was not clean already.
    pub fn scrub(mut self, scrubber: &Scrubber) -> Result<Option<String>, ScrubError> {
        let mut removed = 0;
        for encoding in self.encodings {
            cost::count(self.bytes.len());
            let (text, _) = encoding.decode_without_bom_handling(&self.bytes);
            let scrubbed = until_clean(text, |text| scrubber.text_pass(text))?;
            if scrubbed.removed > 0 {
                removed += scrubbed.removed;
                self.bytes = encode(&scrubbed.text, encoding);
            }
        }
        removed += scrub_as_utf8(&mut self.bytes, scrubber)?;
        Ok((removed > 0).then(|| STANDARD.encode(self.bytes)))
    }
}

/// As lenient as Node: either alphabet, anything else skipped, padding anywhere.
fn decode_base64(encoded: &str) -> Vec<u8> {
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        NO_PAD.with_decode_allow_trailing_bits(true),
    );
    cost::count(encoded.len());
    STANDARD.decode(encoded).unwrap_or_else(|_| {
        let decode_run = |run: &str| {
            let mut digits: Vec<u8> = run.bytes().filter_map(standard_digit).collect();
            if digits.len() % 4 == 1 {
                digits.pop();
            }
            LENIENT.decode(digits).unwrap_or_default()
        };
        encoded.split('=').flat_map(decode_run).collect()
    })
}

fn standard_digit(byte: u8) -> Option<u8> {
    match byte {
        b'-' | b'+' => Some(b'+'),
        b'_' | b'/' => Some(b'/'),
        _ => byte.is_ascii_alphanumeric().then_some(byte),
    }
}

/// The gateway goes by the first charset that a type names. Where quotes or odd characters could
/// make it count differently from us, all must agree.
fn charset(media_type: &str) -> Result<Option<&'static Encoding>, ScrubError> {
    cost::count(media_type.len());
    let parameters = media_type.split(';').map(str::trim_ascii_start);
    let labels = parameters.filter_map(|parameter| parameter.strip_prefix("charset="));
    let mut named = labels.filter_map(|label| {
        let unquoted = label.split('"').nth(1).unwrap_or(label).replace('\\', "");
        Encoding::for_label(unquoted.as_bytes())
    });
    let first = named.next();
    let is_plain = |byte: u8| matches!(byte, b' '..=b'~') && !b"\"\\".contains(&byte);
    if !media_type.bytes().all(is_plain) && named.any(|other| Some(other) != first) {
        return Err(ScrubError::UnclearCharset);
    }
    Ok(first)
}

/// The gateway tells UTF-16 by its byte-order mark, or by where the zeros stand.
fn utf16(file: &[u8]) -> Option<&'static Encoding> {
    let zeros_from = |first: usize| {
        let every_other = file.iter().take(2048).skip(first).step_by(2);
        every_other.filter(|byte| **byte == 0).count()
    };
    match Encoding::for_bom(file) {
        Some((marked, _)) => Some(marked),
        None if zeros_from(0) > zeros_from(1) => Some(UTF_16BE),
        None if zeros_from(1) > 0 => Some(UTF_16LE),
        None => None,
    }
}

fn encode(text: &str, encoding: &'static Encoding) -> Vec<u8> {
    if encoding == UTF_16LE {
        return text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    }
    if encoding == UTF_16BE {
        return text.encode_utf16().flat_map(u16::to_be_bytes).collect();
    }
    // The encoder asks for several times the room that it needs, so it is given pieces. It would
    // also write each bad byte as an entity of eight.
    const PIECE: usize = 16 * 1024;
    let (mut bytes, mut rest) = (Vec::new(), text);
    while !rest.is_empty() {
        let (piece, later) = rest.split_at(rest.floor_char_boundary(PIECE));
        let piece = piece.replace(char::REPLACEMENT_CHARACTER, &SUBSTITUTE.to_string());
        bytes.extend_from_slice(&encoding.encode(&piece).0);
        rest = later;
    }
    bytes
}

/// Bytes that are not UTF-8 stay in the file as they are.
fn scrub_as_utf8(file: &mut Vec<u8>, scrubber: &Scrubber) -> Result<usize, ScrubError> {
    let mut removed = 0;
    for _ in 0..MAX_LAYERS {
        cost::count(file.len());
        let mut text = String::with_capacity(file.len());
        for chunk in file.utf8_chunks() {
            text.push_str(chunk.valid());
            text.extend(chunk.invalid().iter().map(|_| SUBSTITUTE));
        }
        let cuts = scrubber.cuts(&text)?;
        if cuts.is_empty() {
            return Ok(removed);
        }
        removed += cuts.len();
        json::cut(file, &cuts)?;
    }
    Err(ScrubError::TooManyLayers)
}
