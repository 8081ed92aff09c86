//! A segment from a file.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Context;
use chrono::{DateTime, Utc};
use encoding_rs::UTF_8;
use proxy_core::block::segment::{CUT, Text};
use proxy_core::scrub::Scrubber;
use tokio::time::{Instant, timeout_at};

use super::{Content, Segments};
use crate::config::{Segment, TextLimits};
use crate::text;

impl Segments {
    pub(super) async fn read_file(
        &self,
        segment: &Segment,
        path: &Path,
        deadline: Instant,
    ) -> anyhow::Result<Content> {
        let thread = self.file_threads.get(&segment.name);
        let thread = thread.context("the segment is not configured")?;
        let (owned_path, limits, scrubber) =
            (path.to_owned(), segment.limits, self.scrubber.clone());
        let reading = thread.run(move || read(&owned_path, limits, &scrubber));
        timeout_at(deadline, reading)
            .await
            .context("the file was not read in time")?
            .with_context(|| format!("cannot read {}", path.display()))
    }
}

/// Opened by name every time, so that a rename or a swapped symlink shows at once.
fn read(path: &Path, limits: TextLimits, scrubber: &Scrubber) -> io::Result<Content> {
    // Opening a pipe would wait for a writer.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let file = File::open(path)?;
    let modified = file.metadata()?.modified().ok();
    let most_bytes = limits.max_bytes();
    let mut bytes = Vec::new();
    file.take(most_bytes as u64).read_to_end(&mut bytes)?;
    let is_cut = bytes.len() == most_bytes;
    let mark = if is_cut { CUT } else { "" };
    let text = format!("{}\n{mark}", text::decode(&bytes, UTF_8, is_cut)?);
    Ok(Content {
        text: Text::trusted(&text, scrubber).within(limits.max_chars),
        last_modified: modified.and_then(in_seconds),
    })
}

fn in_seconds(time: SystemTime) -> Option<DateTime<Utc>> {
    let seconds = time.duration_since(UNIX_EPOCH).ok()?.as_secs();
    DateTime::from_timestamp(seconds.try_into().ok()?, 0)
}
