//! Scrubs text files that travel as base64 inside JSON.

use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, NO_PAD, STANDARD};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use super::document::relocate;
use super::tags::{self, Remove};
use super::{MOST_LAYERS, ScrubError};
use crate::json::{Edit, Node, Step};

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

/// The members that may hold a file.
pub const KEYS: [&str; 3] = ["content", "data", "file_data"];

/// Where an HTTP body has its messages: in an object, in a list, in the body.
const MESSAGE_DEPTH: usize = 3;

/// What one object says about the file it may hold.
#[derive(Default)]
struct Holder<'a> {
    depth: usize,
    contents: [Option<Node<'a>>; KEYS.len()],
    /// Its `mimeType` and `media_type`.
    media_types: [Option<Node<'a>>; 2],
    is_message: bool,
}

impl Holder<'_> {
    fn scrub_into(self, edits: &mut Vec<Edit>) -> Result<(), ScrubError> {
        // A chat message's `content` is prose, even if it happens to be base64.
        if self.is_message {
            return Ok(());
        }
        let media_types = self
            .media_types
            .map(|node| node.and_then(Node::text).unwrap_or_default())
            .join(";");
        for string in self.contents.into_iter().flatten() {
            edits.extend(relocate(string, edit(string, &media_types)?));
        }
        Ok(())
    }
}

pub fn edits(document: Node<'_>) -> Result<Vec<Edit>, ScrubError> {
    let mut edits = Vec::new();
    let mut in_messages = false;
    let (mut holders, mut depth) = (Vec::<Holder<'_>>::new(), 0_usize);
    for step in document.walk() {
        match step {
            Step::Open { key } => {
                depth += 1;
                if depth == MESSAGE_DEPTH - 1 {
                    in_messages = key.is_some_and(|key| key.is("messages") || key.is("input"));
                }
            }
            Step::Close => {
                if let Some(holder) = holders.pop_if(|holder| holder.depth == depth) {
                    holder.scrub_into(&mut edits)?;
                }
                depth = depth.saturating_sub(1);
            }
            Step::Text {
                key: Some(key),
                value,
            } => match &*key.text().unwrap_or_default() {
                "mimeType" => holder_at(&mut holders, depth).media_types[0] = Some(value),
                "media_type" => holder_at(&mut holders, depth).media_types[1] = Some(value),
                "role" if depth == MESSAGE_DEPTH && in_messages => {
                    holder_at(&mut holders, depth).is_message = true
                }
                other => {
                    if let Some(at) = KEYS.iter().position(|key| *key == other) {
                        holder_at(&mut holders, depth).contents[at] = Some(value);
                    }
                }
            },
            Step::Text { key: None, .. } | Step::Key(_) => {}
        }
    }
    Ok(edits)
}

fn holder_at<'h, 'a>(holders: &'h mut Vec<Holder<'a>>, depth: usize) -> &'h mut Holder<'a> {
    if holders.last().is_none_or(|holder| holder.depth != depth) {
        holders.push(Holder {
            depth,
            ..Holder::default()
        });
    }
    let last = holders.len() - 1;
    &mut holders[last]
}

fn edit(string: Node<'_>, media_types: &str) -> Result<Option<Edit>, ScrubError> {
    let text = string.text().unwrap_or_default();
    let start = match text.find(',') {
        Some(comma) if text.trim_start().starts_with("data:") => comma + 1,
        _ => 0,
    };
    let (data_url, encoded) = text.split_at(start);
    let declared = format!("{data_url};{media_types}").to_ascii_lowercase();
    let head = decode(encoded.get(..16).unwrap_or_default());
    let claims_text = ["text/", "json", "xml", "yaml"]
        .iter()
        .any(|kind| declared.contains(kind));
    if !claims_text
        && BINARY_SIGNATURES
            .iter()
            .any(|signature| head.starts_with(signature))
    {
        return Ok(None);
    }
    let original = decode(encoded);
    let mut file = original.clone();
    for encoding in encodings(&original, &declared) {
        let (text, _) = encoding.decode_without_bom_handling(&file);
        let scrubbed = super::Scrubber::default().text(&text)?;
        if scrubbed.removed > 0 {
            file = encode(&scrubbed.text, encoding);
        }
    }
    let file = scrub_bytes(file)?;
    Ok((file != original).then(|| Edit {
        span: start..text.len(),
        with: STANDARD.encode(file),
    }))
}

/// As lenient as Node: either alphabet, anything else skipped, padding anywhere.
fn decode(encoded: &str) -> Vec<u8> {
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        NO_PAD.with_decode_allow_trailing_bits(true),
    );
    STANDARD.decode(encoded).unwrap_or_else(|_| {
        let decode_run = |run: &str| {
            let mut digits: Vec<u8> = run.bytes().filter_map(standard_digit).collect();
            digits.truncate(digits.len() - usize::from(digits.len() % 4 == 1));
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

/// The encodings other than UTF-8 in which the gateway might read the file.
fn encodings(file: &[u8], declared: &str) -> Vec<&'static Encoding> {
    let labels = declared
        .split(';')
        .filter_map(|parameter| parameter.split_once('='));
    let mut encodings: Vec<_> = labels
        .filter_map(|(_, label)| Encoding::for_label(label.trim().trim_matches('"').as_bytes()))
        .collect();
    let zeros_from = |first: usize| {
        file.iter()
            .take(2048)
            .skip(first)
            .step_by(2)
            .filter(|byte| **byte == 0)
            .count()
    };
    match Encoding::for_bom(file) {
        Some((marked, _)) => encodings.push(marked),
        None if zeros_from(0) > zeros_from(1) => encodings.push(UTF_16BE),
        None if zeros_from(1) > 0 => encodings.push(UTF_16LE),
        None => {}
    }
    encodings.retain(|encoding| *encoding != UTF_8);
    encodings.sort_by_key(|encoding| encoding.name());
    encodings.dedup();
    encodings
}

fn encode(text: &str, encoding: &'static Encoding) -> Vec<u8> {
    if encoding == UTF_16LE {
        text.encode_utf16().flat_map(u16::to_le_bytes).collect()
    } else if encoding == UTF_16BE {
        text.encode_utf16().flat_map(u16::to_be_bytes).collect()
    } else {
        encoding.encode(text).0.into_owned()
    }
}

/// Reads the file as UTF-8, with each bad byte as one control character so that offsets hold.
fn scrub_bytes(mut file: Vec<u8>) -> Result<Vec<u8>, ScrubError> {
    for layer in 0..MOST_LAYERS {
        let mut text = String::with_capacity(file.len());
        for chunk in file.utf8_chunks() {
            text.push_str(chunk.valid());
            text.extend(chunk.invalid().iter().map(|_| '\u{1a}'));
        }
        let spans = tags::find(&text, Remove::in_layer(layer));
        if spans.is_empty() {
            return Ok(file);
        }
        let (mut kept, mut at) = (Vec::with_capacity(file.len()), 0);
        for span in spans {
            kept.extend_from_slice(&file[at..span.start]);
            at = span.end;
        }
        kept.extend_from_slice(&file[at..]);
        file = kept;
    }
    Err(ScrubError::TooManyLayers)
}
