//! Divides a source's connections, so that no kind of work can take those that another needs.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::workers::Admission;

/// What a request to a source is for, and whom.
#[derive(Clone, Copy, Debug)]
pub enum Share {
    Accounts(Admission),
    Segments(Admission),
}

/// The share's queue is full.
#[derive(Debug)]
pub struct QueueFull;

/// The right to use one connection.
pub struct Permit {
    _held: Vec<OwnedSemaphorePermit>,
}

/// The limits of one share.
struct Quota {
    /// A permit for each request that is running or waiting.
    accepted: Arc<Semaphore>,
    /// A running request holds a permit of each. The last is that of all the connections.
    running: Vec<Arc<Semaphore>>,
}

impl Quota {
    fn whole(connections: usize, queue: usize) -> Self {
        Self {
            accepted: Semaphore::new(connections + queue).into(),
            running: vec![Semaphore::new(connections).into()],
        }
    }

    /// A part of this quota, with a queue of its own.
    fn part(&self, connections: usize, queue: usize) -> Self {
        let mut part = Self::whole(connections.max(1), queue);
        part.running.extend(self.running.iter().cloned());
        part
    }
}

pub struct Shares {
    accounts: Quota,
    segments: Quota,
    strangers_accounts: Quota,
    strangers_segments: Quota,
}

impl Shares {
    pub fn new(connections: usize, queue: usize) -> Self {
        let accounts = Quota::whole(connections, queue);
        let segments = accounts.part(connections / 2, queue);
        Self {
            strangers_accounts: accounts.part(connections / 4, queue / 16),
            strangers_segments: segments.part(connections / 4, queue / 16),
            accounts,
            segments,
        }
    }

    /// Waits for a connection, unless too many of this share are waiting already.
    pub async fn acquire(&self, share: Share) -> Result<Permit, QueueFull> {
        let quota = match share {
            Share::Accounts(Admission::Admitted) => &self.accounts,
            Share::Segments(Admission::Admitted) => &self.segments,
            Share::Accounts(Admission::Stranger) => &self.strangers_accounts,
            Share::Segments(Admission::Stranger) => &self.strangers_segments,
        };
        let accepted = quota.accepted.clone().try_acquire_owned();
        let mut held = vec![accepted.map_err(|_| QueueFull)?];
        for semaphore in &quota.running {
            held.extend(semaphore.clone().acquire_owned().await);
        }
        Ok(Permit { _held: held })
    }

    /// A connection that nobody is using or waiting for.
    pub fn spare(&self) -> Option<Permit> {
        let permit = self.accounts.running.last()?.clone().try_acquire_owned();
        Some(Permit {
            _held: vec![permit.ok()?],
        })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::workers::Admission::{Admitted, Stranger};

    /// Takes all that a share can have without waiting.
    fn exhaust(shares: &Shares, share: Share) -> Vec<Permit> {
        std::iter::from_fn(|| shares.acquire(share).now_or_never()?.ok()).collect()
    }

    #[test]
    fn strangers_and_segments_together_leave_connections_for_look_ups() {
        let shares = Shares::new(8, 1024);
        let taken = [
            Share::Segments(Stranger),
            Share::Segments(Admitted),
            Share::Accounts(Stranger),
            Share::Accounts(Admitted),
        ]
        .map(|share| exhaust(&shares, share));
        assert_eq!(taken.each_ref().map(Vec::len), [2, 2, 2, 2]);
        assert!(shares.spare().is_none());
        drop(taken);
        assert_eq!(exhaust(&shares, Share::Accounts(Admitted)).len(), 8);
    }

    #[test]
    fn strangers_are_refused_at_once_past_their_own_short_queue() {
        let shares = Shares::new(8, 32);
        let stranger = Share::Accounts(Stranger);
        let _running = exhaust(&shares, stranger);
        let mut waiting = [(); 2].map(|()| Box::pin(shares.acquire(stranger)));
        for request in &mut waiting {
            assert!(request.now_or_never().is_none());
        }
        assert!(matches!(
            shares.acquire(stranger).now_or_never(),
            Some(Err(QueueFull))
        ));
        assert_eq!(exhaust(&shares, Share::Accounts(Admitted)).len(), 6);
    }
}
