//! `broker.calls_per_minute`, for each token or run.

use std::num::NonZeroU32;
use std::sync::Arc;

use governor::clock::Clock;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};

use super::Denied;
use crate::config::Config;

/// Keys that have been quiet for a minute are dropped each time that this many have been added.
const SWEEP_EVERY: usize = 1024;

pub struct CallLimits {
    per_minute: NonZeroU32,
    limiter: DefaultKeyedRateLimiter<String>,
}

fn per_minute(config: &Config) -> NonZeroU32 {
    let broker = config.broker.as_ref();
    broker.map_or(NonZeroU32::MIN, |broker| broker.calls_per_minute)
}

impl CallLimits {
    pub fn new(config: &Config) -> Self {
        let per_minute = per_minute(config);
        Self {
            per_minute,
            limiter: RateLimiter::keyed(Quota::per_minute(per_minute)),
        }
    }

    pub fn reloaded(self: Arc<Self>, config: &Config) -> Arc<Self> {
        if self.per_minute == per_minute(config) {
            self
        } else {
            Arc::new(Self::new(config))
        }
    }

    /// Only verified holders come here, so no stranger can add a key.
    pub fn admit(&self, key: String) -> Result<(), Denied> {
        if (self.limiter.len() + 1).is_multiple_of(SWEEP_EVERY) {
            self.limiter.retain_recent();
        }
        self.limiter.check_key(&key).map_err(|until| {
            let wait = until.wait_time_from(self.limiter.clock().now());
            Denied::wait(wait, "the token is over its rate limit")
        })
    }
}
