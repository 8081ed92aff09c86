//! What is still to be recorded once the gateway has answered a request.

use proxy_core::protocol::outcome::Outcome;
use proxy_core::run::SessionKey;

use super::places::RunPlace;
use crate::enrich::{Delivery, Memory, RunKey};
use crate::telemetry::RunEnding;

#[derive(Default)]
pub struct Settlement {
    pub delivery: Option<Delivery>,
    pub restarts: Option<SessionKey>,
    /// The run whose block a retry is to repeat, unless the gateway turns this attempt down.
    pub first_attempt: Option<RunKey>,
    pub ending: Option<Box<RunEnding>>,
    pub place: Option<Box<RunPlace>>,
}

impl Settlement {
    /// The gateway has taken the run.
    pub fn start(&mut self, memory: &Memory) {
        self.first_attempt = None;
        if let Some(ending) = &mut self.ending {
            ending.outcome.status = "started".into();
        }
        self.settle(memory, true);
    }

    pub fn end(&mut self, memory: &Memory, has_succeeded: bool, outcome: Outcome) {
        if let Some(key) = self.first_attempt.filter(|_| !has_succeeded) {
            memory.retries.forget_block(key);
        }
        if let Some(mut place) = self.place.take() {
            place.outlives_client = false;
        }
        if let Some(ending) = &mut self.ending {
            ending.outcome = outcome;
        }
        self.settle(memory, has_succeeded);
    }

    fn settle(&self, memory: &Memory, was_taken: bool) {
        if let Some(delivery) = &self.delivery {
            memory.deliveries.settle(delivery, was_taken);
        }
        // Again, since a turn may have slipped in while the gateway was at it.
        if let Some(conversation) = &self.restarts {
            memory.deliveries.invalidate(conversation);
        }
    }
}
