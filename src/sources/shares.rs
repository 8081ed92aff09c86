//! Divides a source's connections, so that no kind of work can take those that another needs.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

/// What a request to a source is for.
#[derive(Clone, Copy, Debug)]
pub enum Share {
    Accounts,
    Segments,
    Actions,
}

/// The terms on which a request may use a source.
#[derive(Clone, Copy)]
pub struct Access {
    pub share: Share,
    pub deadline: Instant,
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
    actions: Quota,
}

impl Shares {
    pub fn new(connections: usize, queue: usize) -> Self {
        let accounts = Quota::whole(connections, queue);
        let others = accounts.part(connections * 3 / 4, queue);
        Self {
            segments: others.part(connections / 2, queue),
            actions: others.part(connections / 2, queue),
            accounts,
        }
    }

    /// Waits for a connection, unless too many of this share are waiting already.
    pub async fn acquire(&self, share: Share) -> Result<Permit, QueueFull> {
        let quota = match share {
            Share::Accounts => &self.accounts,
            Share::Segments => &self.segments,
            Share::Actions => &self.actions,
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

    /// Takes all that a share can have without waiting.
    fn exhaust(shares: &Shares, share: Share) -> Vec<Permit> {
        std::iter::from_fn(|| shares.acquire(share).now_or_never()?.ok()).collect()
    }

    #[test]
    fn segments_and_actions_leave_connections_for_look_ups() {
        let shares = Shares::new(8, 1024);
        let taken = [Share::Segments, Share::Accounts].map(|share| exhaust(&shares, share));
        assert_eq!(taken.each_ref().map(Vec::len), [4, 4]);
        assert!(shares.spare().is_none());
        drop(taken);
        assert_eq!(exhaust(&shares, Share::Accounts).len(), 8);
        let taken =
            [Share::Actions, Share::Segments, Share::Accounts].map(|it| exhaust(&shares, it));
        assert_eq!(taken.each_ref().map(Vec::len), [4, 2, 2]);
    }

    #[test]
    fn a_share_is_refused_at_once_past_its_own_queue() {
        let shares = Shares::new(8, 2);
        let _running = exhaust(&shares, Share::Segments);
        let mut waiting = [(); 2].map(|()| Box::pin(shares.acquire(Share::Segments)));
        for request in &mut waiting {
            assert!(request.now_or_never().is_none());
        }
        let one_more = shares.acquire(Share::Segments).now_or_never();
        assert!(matches!(one_more, Some(Err(QueueFull))));
        assert_eq!(exhaust(&shares, Share::Accounts).len(), 4);
    }
}
