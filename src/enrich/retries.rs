//! What a run's first attempt was given. The gateway refuses a retry whose text differs.

use chrono::{DateTime, TimeDelta, Utc};
use lru::LruCache;
use parking_lot::Mutex;
use proxy_core::run::{Run, SessionKey};

use super::deliveries::Delivery;
use crate::digest::digest;

const MAX_BYTES: usize = 32 << 20;
/// A run lasts up to ten minutes, and the gateway knows its key for five more.
const WINDOW: TimeDelta = TimeDelta::minutes(15);

/// The same for every attempt at one run.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RunKey(u64);

impl RunKey {
    pub fn new(run: &Run, idempotency_key: &str) -> Self {
        let origin = &run.origin;
        let conversation = origin.conversation.as_ref().map(SessionKey::name);
        let place = (
            &origin.agent,
            conversation,
            &origin.channel,
            &origin.reply_to,
            &origin.values,
        );
        Self(digest((idempotency_key, run.account(), place)))
    }
}

#[derive(Clone, Default)]
pub struct Attempt {
    pub made_at: DateTime<Utc>,
    /// Only where a retry starts no run. Any other gets a fresh one.
    pub block: Option<String>,
    pub segments: Vec<String>,
    pub outcomes: Vec<(String, &'static str)>,
    pub delivery: Option<Delivery>,
    pub token: Option<RunToken>,
}

/// The segment with a run's broker token.
#[derive(Clone)]
pub struct RunToken {
    pub segment: String,
    /// From then on it has too little time left to give to a run.
    pub renew_at: DateTime<Utc>,
}

impl Attempt {
    pub fn empty(made_at: DateTime<Utc>) -> Self {
        Self {
            made_at,
            ..Self::default()
        }
    }

    fn bytes(&self) -> usize {
        // Room for the block and the token too.
        const OVERHEAD: usize = 1536;
        OVERHEAD + self.segments.iter().map(String::len).sum::<usize>()
    }
}

pub struct Retries(Mutex<Attempts>);

struct Attempts {
    attempts: LruCache<RunKey, Attempt>,
    bytes: usize,
}

impl Default for Retries {
    fn default() -> Self {
        let attempts = LruCache::unbounded();
        Self(Mutex::new(Attempts { attempts, bytes: 0 }))
    }
}

impl Retries {
    pub fn get(&self, key: RunKey, now: DateTime<Utc>) -> Option<Attempt> {
        let mut ledger = self.0.lock();
        ledger.drop_oldest_while(|oldest, _| now - oldest.made_at >= WINDOW);
        ledger.attempts.peek(&key).cloned()
    }

    /// Keeps a first attempt. Of a later one, only its block and its token are kept.
    pub fn put(&self, key: RunKey, attempt: Attempt) {
        let mut ledger = self.0.lock();
        if let Some(earlier) = ledger.attempts.peek_mut(&key) {
            (earlier.block, earlier.token) = (attempt.block, attempt.token);
            return;
        }
        ledger.bytes += attempt.bytes();
        ledger.attempts.put(key, attempt);
        ledger.drop_oldest_while(|_, bytes| bytes > MAX_BYTES);
    }

    /// The gateway started no run, so the next attempt will.
    pub fn forget_block(&self, key: RunKey) {
        if let Some(attempt) = self.0.lock().attempts.peek_mut(&key) {
            attempt.block = None;
        }
    }
}

impl Attempts {
    fn drop_oldest_while(&mut self, must_go: impl Fn(&Attempt, usize) -> bool) {
        while let Some((_, oldest)) = self.attempts.peek_lru()
            && must_go(oldest, self.bytes)
        {
            self.bytes -= oldest.bytes();
            self.attempts.pop_lru();
        }
    }
}
