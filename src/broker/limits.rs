//! `broker.calls_per_minute`, for each token or run.

use std::num::NonZeroU32;

use governor::clock::Clock;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;

use super::answer::Denied;

/// Keys that have been quiet for a minute are dropped each time that this many have been added.
const SWEEP_EVERY: usize = 1024;

/// The limiter, and the rate that it was made for.
#[derive(Default)]
pub struct CallLimits(Mutex<Option<(NonZeroU32, DefaultKeyedRateLimiter<String>)>>);

impl CallLimits {
    /// Counting starts again if a reload changes the rate. Only verified holders come here, so nobody
    /// else can add a key.
    pub fn admit(&self, key: String, per_minute: NonZeroU32) -> Result<(), Denied> {
        let mut current = self.0.lock();
        current.take_if(|(rate, _)| *rate != per_minute);
        let quota = Quota::per_minute(per_minute);
        let fresh = || (per_minute, RateLimiter::keyed(quota));
        let (_, limiter) = current.get_or_insert_with(fresh);
        if (limiter.len() + 1).is_multiple_of(SWEEP_EVERY) {
            limiter.retain_recent();
        }
        limiter.check_key(&key).map_err(|until| {
            let wait = until.wait_time_from(limiter.clock().now());
            Denied::wait(wait, "the token is over its rate limit")
        })
    }
}
