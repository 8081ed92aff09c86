//! Hands log lines to a thread that writes them, so that a blocked standard error stops nothing else.
//!
//! The queue is bounded in bytes. A line that does not fit, or cannot be written, is counted as lost.

use std::io::{self, Write, stderr};
use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use prometheus_client::metrics::counter::Counter;
use tracing::Metadata;
use tracing_subscriber::fmt::MakeWriter;

use super::AUDIT;

const MAX_BYTES: usize = 1 << 20;
/// Audit lines have room of their own, past the point where others are dropped.
const MAX_BYTES_WITH_AUDIT: usize = 2 * MAX_BYTES;
/// The writer rests this long after each batch, so that a busy proxy does not wake it for each line.
const BATCH: Duration = Duration::from_millis(5);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// One for the process, as standard error is.
pub static LOG: LazyLock<LogQueue> = LazyLock::new(LogQueue::default);

#[derive(Default)]
pub struct LogQueue {
    state: Mutex<Queued>,
    filled: Condvar,
    emptied: Condvar,
    pub lost_lines: Counter,
    pub lost_audit_lines: Counter,
}

#[derive(Default)]
struct Queued {
    batch: Batch,
    is_writing: bool,
}

#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    lines: u64,
    audit_lines: u64,
}

impl LogQueue {
    pub fn push(&self, line: &[u8], is_audit: bool) {
        let mut state = self.state.lock();
        let room = if is_audit {
            MAX_BYTES_WITH_AUDIT
        } else {
            MAX_BYTES
        };
        if state.batch.bytes.len() + line.len() > room {
            return self.count_lost(1, is_audit.into());
        }
        if state.batch.lines == 0 && !state.is_writing {
            self.filled.notify_one();
        }
        state.batch.bytes.extend_from_slice(line);
        state.batch.lines += 1;
        state.batch.audit_lines += u64::from(is_audit);
    }

    pub fn write_for_ever(&self) {
        loop {
            let batch = self.next_batch();
            if stderr().write_all(&batch.bytes).is_err() {
                self.count_lost(batch.lines, batch.audit_lines);
            }
            std::thread::sleep(BATCH);
        }
    }

    /// Waits, for a short time at most, until every line has been written.
    pub fn flush(&self) {
        let is_busy = |state: &mut Queued| state.is_writing || state.batch.lines > 0;
        let mut state = self.state.lock();
        self.emptied
            .wait_while_for(&mut state, is_busy, FLUSH_TIMEOUT);
    }

    fn next_batch(&self) -> Batch {
        let mut state = self.state.lock();
        state.is_writing = false;
        self.emptied.notify_all();
        self.filled
            .wait_while(&mut state, |state| state.batch.lines == 0);
        state.is_writing = true;
        std::mem::take(&mut state.batch)
    }

    fn count_lost(&self, lines: u64, audit_lines: u64) {
        self.lost_lines.inc_by(lines);
        self.lost_audit_lines.inc_by(audit_lines);
    }
}

/// Writes to [`LOG`]. Each write is one whole line.
#[derive(Default)]
pub struct LogWriter {
    is_audit: bool,
}

impl MakeWriter<'_> for LogWriter {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        Self::default()
    }

    fn make_writer_for(&self, metadata: &Metadata<'_>) -> Self {
        Self {
            is_audit: metadata.target() == AUDIT,
        }
    }
}

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        LOG.push(line, self.is_audit);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_its_bound_lines_are_counted_as_lost_and_audit_lines_last_longer() {
        let (queue, line) = (LogQueue::default(), [b'x'; 1024]);
        let lost = || [&queue.lost_lines, &queue.lost_audit_lines].map(Counter::get);
        (0..1030).for_each(|_| queue.push(&line, false));
        assert_eq!(lost(), [6, 0]);
        (0..1030).for_each(|_| queue.push(&line, true));
        assert_eq!(lost(), [12, 6]);
        assert_eq!(queue.next_batch().bytes.len(), MAX_BYTES_WITH_AUDIT);
    }
}
