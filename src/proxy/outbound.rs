//! Whether the gateway takes `outboundHeaders`. A fork bills by them, and a stock gateway rejects the
//! request. So they are sent until the gateway has said so, and that request is repeated without them.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, Ordering};

use lru::LruCache;
use parking_lot::Mutex;
use proxy_core::protocol::hello::Hello;

use crate::config::Config;
use crate::digest::digest;
use crate::telemetry::hints;

const MAX_REMEMBERED: NonZeroUsize = NonZeroUsize::new(4096).expect("it is not zero");

/// One method of one run of the gateway. A fork may take them in some methods only, and may replace
/// a stock gateway at any time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Recipient(u64);

impl Recipient {
    pub fn new(method: &str, hello: &Hello, connection: u64) -> Self {
        Self(digest((method, hello.boot_id.as_ref().ok_or(connection))))
    }
}

pub struct OutboundSupport {
    accepts: Mutex<LruCache<Recipient, bool>>,
    was_ever_rejected: AtomicBool,
}

impl Default for OutboundSupport {
    fn default() -> Self {
        Self {
            accepts: Mutex::new(LruCache::sparse(MAX_REMEMBERED)),
            was_ever_rejected: AtomicBool::new(false),
        }
    }
}

impl OutboundSupport {
    /// `None` until it has answered.
    pub fn accepts(&self, recipient: Recipient) -> Option<bool> {
        self.accepts.lock().get(&recipient).copied()
    }

    pub fn was_ever_rejected(&self) -> bool {
        self.was_ever_rejected.load(Ordering::Relaxed)
    }

    pub fn note_accepted(&self, recipient: Recipient) {
        self.accepts.lock().put(recipient, true);
    }

    pub fn note_rejected(&self, recipient: Recipient, config: &Config) {
        self.accepts.lock().put(recipient, false);
        let is_first = !self.was_ever_rejected.swap(true, Ordering::Relaxed);
        if is_first && !config.plugin.as_ref().is_some_and(|plugin| plugin.bills()) {
            hints::log(hints::NOT_BILLED, None);
        }
    }
}
