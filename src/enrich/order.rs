//! Queues that make the runs of one conversation read a segment in the order in which they are forwarded.
//!
//! Otherwise a later run could carry older text than an earlier one, and the agent would keep it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

/// The runs in each queue, by the number that each drew on arrival.
#[derive(Default)]
pub struct Order(Mutex<HashMap<u64, watch::Sender<BTreeSet<u64>>>>);

/// A run's position in a queue. Dropping it lets the next run go on.
pub struct Position {
    order: Arc<Order>,
    queue: u64,
    number: u64,
    runs: watch::Receiver<BTreeSet<u64>>,
}

impl Order {
    pub fn join(self: &Arc<Self>, queue: u64) -> Position {
        let mut queues = self.0.lock();
        let runs = queues.entry(queue).or_default();
        let number = runs.borrow().last().map_or(0, |last| last + 1);
        runs.send_modify(|runs| {
            runs.insert(number);
        });
        Position {
            order: self.clone(),
            queue,
            number,
            runs: runs.subscribe(),
        }
    }
}

impl Position {
    pub async fn wait_until_first(&mut self) {
        let is_first = |runs: &BTreeSet<u64>| runs.first() == Some(&self.number);
        self.runs.wait_for(is_first).await.ok();
    }
}

impl Drop for Position {
    fn drop(&mut self) {
        let mut queues = self.order.0.lock();
        let Some(runs) = queues.get(&self.queue) else {
            return;
        };
        runs.send_modify(|runs| {
            runs.remove(&self.number);
        });
        if runs.borrow().is_empty() {
            queues.remove(&self.queue);
        }
    }
}
