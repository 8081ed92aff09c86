//! Rate limits: each token's, and Discord's own.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, DefaultKeyedRateLimiter, Quota, RateLimiter};

use super::Denied;

/// Discord allows a bot 50 a second, and blocks the address of one that keeps going over.
const DISCORD_PER_SECOND: NonZeroU32 = NonZeroU32::new(45).expect("45 is not zero");

/// An operation on a channel, or `None` for all of Discord.
pub type Route = Option<(&'static str, u64)>;

pub struct RateLimits {
    tokens: DefaultKeyedRateLimiter<String>,
    discord: DefaultDirectRateLimiter,
    waits: Mutex<HashMap<Route, Instant>>,
}

impl RateLimits {
    pub fn new(calls_per_minute: Option<NonZeroU32>) -> Self {
        Self {
            tokens: RateLimiter::keyed(Quota::per_minute(
                calls_per_minute.unwrap_or(NonZeroU32::MIN),
            )),
            discord: RateLimiter::direct(Quota::per_second(DISCORD_PER_SECOND)),
            waits: Mutex::default(),
        }
    }

    /// Only verified tokens come here, and one that has been quiet for a minute is dropped.
    pub fn admit_token(&self, token: &str) -> Result<(), Denied> {
        if self.tokens.len() % 1024 == 1023 {
            self.tokens.retain_recent();
        }
        let checked = self.tokens.check_key(&token.to_owned());
        checked.map_err(|until| {
            Denied::wait(
                until.wait_time_from(self.tokens.clock().now()),
                "the token is over its rate limit",
            )
        })
    }

    pub fn admit_to_discord(&self, route: Route) -> Result<(), Denied> {
        let (mut waits, now) = (self.waits(), Instant::now());
        waits.retain(|_, until| *until > now);
        if let Some(until) = waits.get(&None).max(waits.get(&route)) {
            return Err(Denied::wait(*until - now, "Discord has asked for a wait"));
        }
        let checked = self.discord.check();
        checked.map_err(|until| {
            Denied::wait(
                until.wait_time_from(self.discord.clock().now()),
                "the bot is at Discord's limit",
            )
        })
    }

    pub fn hold_back(&self, route: Route, wait: Duration) {
        self.waits().insert(route, Instant::now() + wait);
    }

    fn waits(&self) -> MutexGuard<'_, HashMap<Route, Instant>> {
        self.waits.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
