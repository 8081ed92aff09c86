//! A bounded pool of connections, which are kept alive, renewed, and tested once one has failed.
//!
//! The pool is not sqlx's, which pings after every use, has one queue for every kind of query, and
//! never gives up on a query that has timed out.

use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::connection::{Connection, Connector};
use super::job::{Job, Rows};
use super::sqlite::FileId;
use super::{Access, DatabaseError};
use crate::config::PoolSettings;
use crate::sources::shares::{QueueFull, Shares};

struct Pooled {
    connection: Connection,
    file: Option<FileId>,
    opened: Instant,
    used: Instant,
    /// When it last answered a query or a ping.
    heard: Instant,
    /// Another connection has gone silent since then, as they all do when a NAT forgets them.
    is_suspect: bool,
}

pub struct Pool {
    connector: Connector,
    settings: PoolSettings,
    shares: Shares,
    /// The one used last is last, and is taken first, so that spare ones grow old and close.
    idle: Mutex<Vec<Pooled>>,
    upkeep: Once,
}

impl Pool {
    pub fn new(connector: Connector, settings: PoolSettings) -> Self {
        Self {
            connector,
            settings,
            shares: Shares::new(settings.connections, settings.queue),
            idle: Mutex::default(),
            upkeep: Once::new(),
        }
    }

    /// The job runs in a task of its own. When its caller leaves or times out, the task still waits
    /// for the server to end the statement, and so the connection is not lost.
    pub async fn run(self: &Arc<Self>, job: Job, access: Access) -> Result<Rows, DatabaseError> {
        self.upkeep.call_once(|| {
            tokio::spawn(keep_up(Arc::downgrade(self), self.settings.keepalive));
        });
        let permit = timeout_at(access.deadline, self.shares.acquire(access.share))
            .await
            .map_err(|_| DatabaseError::TimedOut)?
            .map_err(|QueueFull| DatabaseError::Overloaded)?;

        let servers_deadline = Instant::now() + self.settings.timeout;
        let give_up = access.deadline.max(servers_deadline) + self.longest_round_trip();
        let pool = self.clone();
        let task = tokio::spawn(async move {
            let _permit = permit;
            let result = timeout_at(give_up, pool.perform(&job, access.deadline)).await;
            result.unwrap_or_else(|_| Err(pool.timed_out()))
        });
        match timeout_at(access.deadline, task).await {
            Ok(Ok(result)) => result,
            Ok(Err(_)) => Err(DatabaseError::Unreachable("its driver stopped".into())),
            Err(_) => Err(self.timed_out()),
        }
    }

    /// What a live connection is given to answer a ping. It leaves a run the time to open another.
    fn longest_round_trip(&self) -> Duration {
        self.settings.timeout / 4
    }

    fn timed_out(&self) -> DatabaseError {
        self.suspect_the_idle();
        DatabaseError::TimedOut
    }

    fn suspect_the_idle(&self) {
        for pooled in self.idle.lock().iter_mut() {
            pooled.is_suspect = true;
        }
    }

    async fn perform(&self, job: &Job, deadline: Instant) -> Result<Rows, DatabaseError> {
        let file = self.connector.file().await?;
        if let Some(pooled) = self.reuse(file).await {
            match self.perform_on(pooled, job, deadline).await {
                // After a restart of the database the others are dead too.
                Err(DatabaseError::Unreachable(_)) => self.idle.lock().clear(),
                result => return result,
            }
        }
        let connection = Box::pin(self.connector.connect()).await?;
        let now = Instant::now();
        let pooled = Pooled {
            connection,
            file,
            opened: now,
            used: now,
            heard: now,
            is_suspect: false,
        };
        Box::pin(self.perform_on(pooled, job, deadline)).await
    }

    async fn reuse(&self, file: Option<FileId>) -> Option<Pooled> {
        let now = Instant::now();
        let mut pooled = {
            let mut idle = self.idle.lock();
            idle.retain(|pooled| pooled.file == file && !self.has_expired(pooled, now));
            idle.pop()?
        };
        if pooled.is_suspect && !Box::pin(self.answers(&mut pooled)).await {
            self.idle.lock().retain(|other| !other.is_suspect);
            return None;
        }
        Some(pooled)
    }

    async fn perform_on(
        &self,
        mut pooled: Pooled,
        job: &Job,
        deadline: Instant,
    ) -> Result<Rows, DatabaseError> {
        let result = pooled.connection.run(job, deadline).await;
        if job.spares_connection(&result) {
            pooled.used = Instant::now();
            pooled.heard = pooled.used;
            self.put_back(pooled);
        }
        result
    }

    fn has_expired(&self, pooled: &Pooled, now: Instant) -> bool {
        now - pooled.opened > self.settings.lifetime
            || now - pooled.used > self.settings.idle_timeout
    }

    async fn answers(&self, pooled: &mut Pooled) -> bool {
        let pinged = timeout(self.longest_round_trip(), pooled.connection.ping()).await;
        pooled.heard = Instant::now();
        pooled.is_suspect = false;
        matches!(pinged, Ok(Ok(())))
    }

    /// Closes the idle connections that have expired, and pings the others.
    async fn sweep(&self) {
        let started = Instant::now();
        while let Some(_permit) = self.shares.spare()
            && let Some(mut pooled) = self.take_unheard_since(started)
        {
            if self.has_expired(&pooled, started) {
                let closing = pooled.connection.close();
                timeout(self.longest_round_trip(), closing).await.ok();
            } else if self.answers(&mut pooled).await {
                self.put_back(pooled);
            } else {
                self.suspect_the_idle();
            }
        }
    }

    fn take_unheard_since(&self, time: Instant) -> Option<Pooled> {
        let mut idle = self.idle.lock();
        let position = idle.iter().position(|pooled| pooled.heard < time)?;
        Some(idle.remove(position))
    }

    fn put_back(&self, pooled: Pooled) {
        let mut idle = self.idle.lock();
        let position = idle.partition_point(|other| other.used <= pooled.used);
        idle.insert(position, pooled);
    }
}

/// Ends once the pool has been dropped, as it is by a reload.
async fn keep_up(pool: Weak<Pool>, interval: Duration) {
    loop {
        sleep(interval).await;
        let Some(pool) = pool.upgrade() else {
            return;
        };
        pool.sweep().await;
    }
}
