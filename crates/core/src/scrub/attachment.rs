//! Finds the files that travel as base64 inside JSON.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::candidates::has_unicode_escape;
use super::nesting::Nesting;
use super::{ScrubError, Scrubber, file};
use crate::cost;
use crate::json::{Edit, Node, Step};

/// The members that may hold a file.
const CONTENT_KEYS: [&str; 3] = ["content", "data", "file_data"];
const TYPE_KEYS: [&str; 2] = ["mimeType", "media_type"];

/// Where an HTTP body has its messages: in an object, in a list, in the body.
const MESSAGE_DEPTH: usize = 3;
/// Bounds the memory for objects that hold a file and are not yet read to their end.
pub const MAX_NESTED: usize = 1024;

/// What one object says about the file it may hold.
#[derive(Default)]
struct FileHolder<'a> {
    depth: usize,
    contents: [Option<Node<'a>>; CONTENT_KEYS.len()],
    media_types: [Option<Node<'a>>; TYPE_KEYS.len()],
    /// A chat message's `content` is prose, even if it happens to be base64.
    is_message: bool,
}

/// One pass. It gives the edits that put clean files in place of forged ones, in order.
pub fn edits(
    document: Node<'_>,
    scrubber: &Scrubber,
    nesting: Nesting,
) -> Result<Vec<Edit>, ScrubError> {
    let mut edits = Vec::new();
    if !may_hold_file(document.raw()) {
        return Ok(edits);
    }
    let mut holders = Vec::<FileHolder<'_>>::new();
    let (mut depth, mut in_messages) = (0_usize, false);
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
                    holder.scrub_into(&mut edits, scrubber)?;
                }
                depth = depth.saturating_sub(1);
            }
            Step::Key(_) => {}
            Step::Text { key, value } => {
                let read_inner = |inner: Node<'_>, nesting| self::edits(inner, scrubber, nesting);
                let inner_edits = match value.may_hold_json() && may_hold_file(value.raw()) {
                    true => nesting.read_inner(value, read_inner)?,
                    false => Vec::new(),
                };
                if !inner_edits.is_empty() {
                    // What they insert is base64, which needs no escaping.
                    edits.extend(value.relocate(inner_edits));
                    continue;
                }
                let key = key.and_then(Node::text).unwrap_or_default();
                let place_in = |keys: &[&str]| keys.iter().position(|known| *known == key);
                if let Some(place) = place_in(&CONTENT_KEYS) {
                    holder_at(&mut holders, depth)?.contents[place] = Some(value);
                } else if let Some(place) = place_in(&TYPE_KEYS) {
                    holder_at(&mut holders, depth)?.media_types[place] = Some(value);
                } else if key == "role" && depth == MESSAGE_DEPTH && in_messages {
                    holder_at(&mut holders, depth)?.is_message = true;
                }
            }
        }
    }
    edits.sort_unstable_by_key(|edit| edit.span.start);
    Ok(edits)
}

/// A file needs its key, and in JSON only `\u` can spell that in another way, at any depth.
fn may_hold_file(written: &str) -> bool {
    static KEYS: LazyLock<[Finder<'static>; CONTENT_KEYS.len()]> =
        LazyLock::new(|| CONTENT_KEYS.map(|key| Finder::new(&format!("\"{key}")).into_owned()));
    cost::count(written.len());
    KEYS.iter()
        .any(|key| key.find(written.as_bytes()).is_some())
        || has_unicode_escape(written)
}

fn holder_at<'h, 'a>(
    holders: &'h mut Vec<FileHolder<'a>>,
    depth: usize,
) -> Result<&'h mut FileHolder<'a>, ScrubError> {
    if holders.last().is_none_or(|holder| holder.depth != depth) {
        holders.push(FileHolder {
            depth,
            ..FileHolder::default()
        });
    }
    let innermost = holders.len() - 1;
    if innermost >= MAX_NESTED {
        return Err(ScrubError::TooManyNestedFiles);
    }
    Ok(&mut holders[innermost])
}

impl FileHolder<'_> {
    fn scrub_into(self, edits: &mut Vec<Edit>, scrubber: &Scrubber) -> Result<(), ScrubError> {
        if self.is_message {
            return Ok(());
        }
        let types = self.media_types.map(|node| node.and_then(Node::text));
        let types = types.map(Option::unwrap_or_default);
        for string in self.contents.into_iter().flatten() {
            let text = string.text().unwrap_or_default();
            let start = match text.trim_start().starts_with("data:") {
                true => text.find(',').map_or(0, |comma| comma + 1),
                false => 0,
            };
            let span = start..text.len();
            let (data_url, encoded) = text.split_at(start);
            let declared = [data_url.trim_end_matches(','), &types[0], &types[1]];
            let Some(file) = file::TextFile::decode(encoded, declared)? else {
                continue;
            };
            drop(text);
            let edit = file.scrub(scrubber)?.map(|with| Edit { span, with });
            edits.extend(string.relocate(edit));
        }
        Ok(())
    }
}
