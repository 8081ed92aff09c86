//! Limits how often each of many callers may do something.

use std::time::Duration;

use governor::clock::Clock;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;

/// Keys whose quota is whole again are dropped each time that this many have been added.
const SWEEP_EVERY: usize = 1024;

/// The limiter, and the quota that it was made for.
#[derive(Default)]
pub struct CallLimits(Mutex<Option<(Quota, DefaultKeyedRateLimiter<String>)>>);

impl CallLimits {
    /// An error is the time to wait. Counting starts again if a reload changes the quota. Only verified
    /// callers may come here, so that nobody else can add a key.
    pub fn admit(&self, key: String, quota: Quota) -> Result<(), Duration> {
        let mut current = self.0.lock();
        current.take_if(|(made_for, _)| *made_for != quota);
        let (_, limiter) = current.get_or_insert_with(|| (quota, RateLimiter::keyed(quota)));
        if (limiter.len() + 1).is_multiple_of(SWEEP_EVERY) {
            limiter.retain_recent();
        }
        let checked = limiter.check_key(&key);
        checked.map_err(|until| until.wait_time_from(limiter.clock().now()))
    }
}
