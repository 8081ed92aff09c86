//! Keeps count of each user's runs, so that one user's many do not hold up everyone else's.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use proxy_core::json;
use proxy_core::protocol::refusal::Refusal;
use proxy_core::run::owner::Owner;
use serde_json::json;
use tokio::time::Instant;

use super::client::Client;

const MAX_OWNERS: NonZeroUsize = NonZeroUsize::new(100_000).expect("it is not zero");
const LONGEST_HOLD: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Places(Arc<Mutex<LruCache<Owner, Vec<Occupant>>>>);

struct Occupant {
    run: String,
    since: Instant,
    /// Its socket has closed, so only the gateway can say whether it has ended.
    is_unwatched: bool,
}

/// One run's. Dropping it frees it, unless the run outlives its client.
pub struct RunPlace {
    places: Places,
    owner: Owner,
    run: String,
    pub outlives_client: bool,
}

impl Default for Places {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(LruCache::sparse(MAX_OWNERS))))
    }
}

impl Places {
    /// `run` is its id on the gateway, where the client chose one. A repeat needs no place of its own.
    pub async fn take(
        &self,
        client: Client<'_>,
        owner: &Owner,
        run: Option<&str>,
    ) -> Result<Option<RunPlace>, Refusal> {
        let limit = client.state.config.limits.runs_per_account;
        let run = run.map_or_else(|| rand::random::<u128>().to_string(), str::to_owned);
        if let Ok(place) = self.try_take(owner, &run, limit) {
            return Ok(place);
        }
        for earlier in self.unwatched(owner) {
            if Box::pin(has_ended(client, &earlier)).await {
                self.free(owner, &earlier);
            }
        }
        self.try_take(owner, &run, limit)
    }

    fn try_take(
        &self,
        owner: &Owner,
        run: &str,
        limit: usize,
    ) -> Result<Option<RunPlace>, Refusal> {
        let mut all = self.0.lock();
        let held = all.get_or_insert_mut(owner.clone(), Vec::new);
        held.retain(|it| it.since.elapsed() < LONGEST_HOLD);
        if held.iter().any(|it| it.run == run) {
            return Ok(None);
        }
        if held.len() >= limit {
            return Err(Refusal::TooManyRuns { limit });
        }
        held.push(Occupant {
            run: run.to_owned(),
            since: Instant::now(),
            is_unwatched: false,
        });
        Ok(Some(RunPlace {
            places: self.clone(),
            owner: owner.clone(),
            run: run.to_owned(),
            outlives_client: false,
        }))
    }

    fn unwatched(&self, owner: &Owner) -> Vec<String> {
        let mut all = self.0.lock();
        let held = all.get(owner).into_iter().flatten();
        let unwatched = held.filter(|it| it.is_unwatched);
        unwatched.map(|it| it.run.clone()).collect()
    }

    fn free(&self, owner: &Owner, run: &str) {
        let mut all = self.0.lock();
        if let Some(held) = all.get_mut(owner) {
            held.retain(|it| it.run != run);
            if held.is_empty() {
                all.pop(owner);
            }
        }
    }
}

impl Drop for RunPlace {
    fn drop(&mut self) {
        if !self.outlives_client {
            return self.places.free(&self.owner, &self.run);
        }
        let mut all = self.places.0.lock();
        for occupant in all.get_mut(&self.owner).into_iter().flatten() {
            occupant.is_unwatched |= occupant.run == self.run;
        }
    }
}

async fn has_ended(client: Client<'_>, run: &str) -> bool {
    let question = json!({"runId": run, "timeoutMs": 0});
    let answer = client.find("agent.wait", question).await;
    answer.is_ok_and(|answer| {
        let [status, ended] = json::skim(&answer).pick(["status", "endedAt"]);
        ended.is_some() || status.is_some_and(|it| it.is("ok") || it.is("error"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_place_outlives_its_socket_for_ten_minutes() {
        let (places, owner) = (Places::default(), Owner::Unknown(1));
        let mut place = places.try_take(&owner, "a", 1).unwrap().unwrap();
        place.outlives_client = true;
        drop(place);
        tokio::time::advance(LONGEST_HOLD - Duration::from_secs(1)).await;
        assert!(places.try_take(&owner, "b", 1).is_err());
        tokio::time::advance(Duration::from_secs(1)).await;
        assert!(places.try_take(&owner, "b", 1).is_ok());
    }
}
