//! Keeps the bot within Discord's limits. Discord blocks an address that keeps going over them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep};

use crate::broker::answer::Denied;
use crate::config::Secret;

/// Discord allows a bot 50.
const CALLS_PER_WINDOW: usize = 45;
const WINDOW: Duration = Duration::from_secs(1);

/// What a wait applies to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum RouteKey {
    All,
    One {
        operation: &'static str,
        channel: u64,
    },
}

pub struct DiscordLimits {
    calls: Arc<Semaphore>,
    told: Mutex<Told>,
}

/// What Discord's answers have told us.
#[derive(Default)]
struct Told {
    waits: HashMap<RouteKey, Instant>,
    rejected_token: Option<Secret<String>>,
}

/// Leave to make one call. A call can reach Discord at any time before its answer, so it counts
/// from its start until a whole window after this is dropped.
pub struct CallPermit(Option<OwnedSemaphorePermit>);

impl Drop for CallPermit {
    fn drop(&mut self) {
        let permit = self.0.take();
        let window = sleep(WINDOW);
        tokio::spawn(async move {
            window.await;
            drop(permit);
        });
    }
}

impl Default for DiscordLimits {
    fn default() -> Self {
        Self {
            calls: Arc::new(Semaphore::new(CALLS_PER_WINDOW)),
            told: Mutex::default(),
        }
    }
}

impl DiscordLimits {
    pub fn admit(&self, token: &Secret<String>, route: RouteKey) -> Result<CallPermit, Denied> {
        let now = Instant::now();
        let mut told = self.told.lock();
        if told.rejected_token.as_ref() == Some(token) {
            return Err(token_rejected());
        }
        told.waits.retain(|_, until| *until > now);
        if let Some(until) = told.waits.get(&RouteKey::All).max(told.waits.get(&route)) {
            return Err(Denied::wait(*until - now, "Discord has asked for a wait"));
        }
        match self.calls.clone().try_acquire_owned() {
            Ok(permit) => Ok(CallPermit(Some(permit))),
            Err(_) => Err(Denied::wait(WINDOW, "the bot is at Discord's limit")),
        }
    }

    /// A shorter wait does not end a longer one.
    pub fn hold_back(&self, route: RouteKey, wait: Duration) {
        let end = Instant::now() + wait;
        let mut told = self.told.lock();
        let until = told.waits.entry(route).or_insert(end);
        *until = end.max(*until);
    }

    /// Stops all calls until the settings hold another token.
    pub fn reject(&self, token: &Secret<String>) -> Denied {
        self.told.lock().rejected_token = Some(token.clone());
        token_rejected()
    }
}

/// Not a 401, which would look like a fault of the agent's own token.
fn token_rejected() -> Denied {
    Denied::new(
        StatusCode::BAD_GATEWAY,
        "Discord rejects the bot's token (broker.discord.token); no call is made until it is replaced",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn no_second_holds_fifty_calls_however_long_each_takes_to_arrive() {
        let (limits, token) = (DiscordLimits::default(), Secret::new(String::new()));
        let mut in_flight = Vec::new();
        let mut arrivals = Vec::new();
        for tick in 0..500 {
            while let Ok(permit) = limits.admit(&token, RouteKey::All) {
                in_flight.push(permit);
            }
            // The first calls are slow to connect, and arrive together just before a second is over.
            if tick >= 95 {
                arrivals.extend(in_flight.drain(..).map(|_| Instant::now()));
            }
            sleep(Duration::from_millis(10)).await;
        }
        assert!(arrivals.len() >= 4 * CALLS_PER_WINDOW, "{}", arrivals.len());
        assert!(
            arrivals
                .windows(50)
                .all(|calls| calls[49] - calls[0] >= WINDOW)
        );
    }
}
