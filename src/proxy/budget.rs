//! One budget for every large message that is held in memory, on either transport and in either direction.
//!
//! Small messages are not counted, so they carry on when it is spent. A connection holds few of them.

use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::Notify;

use super::admission::Admission;
use crate::workers::{self, HUGE, Workers};

/// Requests from clients that are not admitted may hold one part in this many.
const UNADMITTED_REQUESTS_SHARE: usize = 4;
/// Replies to them have a share of their own, which unfinished uploads cannot fill.
const UNADMITTED_REPLIES_SHARE: usize = 8;
/// One part in this many is kept from huge messages, so that they never crowd out ordinary ones.
const ORDINARY_SHARE: usize = 8;

/// A message's direction and sender, which decide its share of the budget and its workers.
#[derive(Clone, Copy)]
pub enum Lane {
    Requests(Admission),
    Replies(Admission),
}

impl Lane {
    pub fn workers(self) -> &'static Workers {
        static REPLIES: Workers = Workers::with_one_for_huge_work(2);
        static UNADMITTED: Workers = Workers::single();
        match self {
            Self::Requests(Admission::Granted) => &workers::REQUESTS,
            Self::Replies(Admission::Granted) => &REPLIES,
            Self::Requests(Admission::Pending) | Self::Replies(Admission::Pending) => &UNADMITTED,
        }
    }
}

pub struct Budget {
    ledger: Mutex<Holdings>,
    freed: Notify,
    gauge: Gauge,
}

#[derive(Default)]
struct Holdings {
    limit: usize,
    held: usize,
    unadmitted_requests: usize,
    unadmitted_replies: usize,
}

/// Room for one message. It is given back when this is dropped.
pub struct Reservation {
    budget: Arc<Budget>,
    bytes: usize,
    lane: Lane,
}

impl Holdings {
    /// Whether a message of `size` may take `more` bytes beside what it has. One that is larger than
    /// its whole share may once it has the share to itself, so that it does not wait for ever.
    fn allows(&self, size: usize, more: usize, lane: Lane) -> bool {
        let fits = |held: usize, share: usize| {
            let is_huge = size > HUGE;
            let kept_back = if is_huge { share / ORDINARY_SHARE } else { 0 };
            let held_by_others = held - (size - more);
            held_by_others == 0 || held.saturating_add(more) <= share - kept_back
        };
        let fits_its_share = match lane {
            Lane::Requests(Admission::Pending) => fits(
                self.unadmitted_requests,
                self.limit / UNADMITTED_REQUESTS_SHARE,
            ),
            Lane::Replies(Admission::Pending) => fits(
                self.unadmitted_replies,
                self.limit / UNADMITTED_REPLIES_SHARE,
            ),
            Lane::Requests(Admission::Granted) | Lane::Replies(Admission::Granted) => true,
        };
        fits_its_share && fits(self.held, self.limit)
    }

    fn record(&mut self, before: usize, after: usize, lane: Lane) {
        self.held = self.held - before + after;
        let share = match lane {
            Lane::Requests(Admission::Pending) => &mut self.unadmitted_requests,
            Lane::Replies(Admission::Pending) => &mut self.unadmitted_replies,
            Lane::Requests(Admission::Granted) | Lane::Replies(Admission::Granted) => return,
        };
        *share = *share - before + after;
    }
}

impl Budget {
    /// `gauge` is kept at the number of bytes held.
    pub fn new(limit: usize, gauge: Gauge) -> Self {
        let ledger = Mutex::new(Holdings {
            limit,
            ..Holdings::default()
        });
        Self {
            ledger,
            freed: Notify::new(),
            gauge,
        }
    }

    pub fn set_limit(&self, limit: usize) {
        self.ledger.lock().limit = limit;
        self.freed.notify_waiters();
    }

    /// A reservation that holds nothing yet.
    pub fn open(self: &Arc<Self>, lane: Lane) -> Reservation {
        Reservation {
            budget: self.clone(),
            bytes: 0,
            lane,
        }
    }
}

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Returns whether it now holds `size`. Shrinking always succeeds.
    pub fn try_resize(&mut self, size: usize) -> bool {
        let mut ledger = self.budget.ledger.lock();
        if size > self.bytes && !ledger.allows(size, size - self.bytes, self.lane) {
            return false;
        }
        ledger.record(self.bytes, size, self.lane);
        self.budget.gauge.set(ledger.held as i64);
        if size < self.bytes {
            self.budget.freed.notify_waiters();
        }
        self.bytes = size;
        true
    }

    /// Waits until it holds `size`.
    pub async fn resize(&mut self, size: usize) {
        let budget = self.budget.clone();
        loop {
            let freed = budget.freed.notified();
            if self.try_resize(size) {
                return;
            }
            freed.await;
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.try_resize(0);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::Admission::{Granted, Pending};
    use super::*;

    fn budget() -> Arc<Budget> {
        Arc::new(Budget::new(256 * HUGE, Gauge::default()))
    }

    fn all_of(budget: &Arc<Budget>, size: usize, admission: Admission) -> Vec<Reservation> {
        let one = || {
            let mut reservation = budget.open(Lane::Requests(admission));
            reservation.try_resize(size).then_some(reservation)
        };
        std::iter::from_fn(one).collect()
    }

    #[test]
    fn unadmitted_clients_and_huge_messages_each_leave_room_for_the_rest() {
        let budget = budget();
        let held = [
            (25 * HUGE, Pending),
            (HUGE, Pending),
            (25 * HUGE, Granted),
            (HUGE, Granted),
        ]
        .map(|(size, admission)| all_of(&budget, size, admission));
        assert_eq!(held.each_ref().map(Vec::len), [2, 14, 6, 42]);
        assert_eq!(budget.gauge.get(), 256 << 20);
        drop(held);
        assert_eq!(budget.gauge.get(), 0);
    }

    #[test]
    fn unadmitted_uploads_leave_room_for_unadmitted_replies() {
        let budget = budget();
        let _uploads = all_of(&budget, HUGE, Pending);
        assert!(budget.open(Lane::Replies(Pending)).try_resize(HUGE));
    }

    #[test]
    fn a_message_over_the_whole_budget_waits_until_it_is_alone() {
        let budget = budget();
        let (mut first, mut second) = (
            budget.open(Lane::Requests(Granted)),
            budget.open(Lane::Requests(Granted)),
        );
        assert!(first.try_resize(HUGE));
        let mut waiting = Box::pin(second.resize(300 * HUGE));
        assert!((&mut waiting).now_or_never().is_none());
        drop(first);
        assert!(waiting.now_or_never().is_some());
    }
}
