//! Keeps the owners of the founders' Safe fresh, in the background, so that no run waits for a chain.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use chrono::Utc;
use proxy_core::block::tier::Wallet;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::config::SafeSettings;
use crate::sources::safe;
use crate::telemetry::{Metrics, Telemetry};

const RETRY_AFTER: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct SafeOwners {
    owners: ArcSwap<HashSet<Wallet>>,
    /// Cancelled once a read has been tried, or there is no Safe to read.
    pub first_read: CancellationToken,
}

impl SafeOwners {
    pub fn load(&self) -> Guard<Arc<HashSet<Wallet>>> {
        self.owners.load()
    }

    /// Returns how many there are. A failed read keeps the last good set.
    pub async fn refresh(&self, settings: &SafeSettings) -> anyhow::Result<usize> {
        let owners = safe::owners(settings).await?;
        let count = owners.len();
        self.owners.store(Arc::new(owners));
        Ok(count)
    }

    /// Runs until the sender of `settings` is dropped.
    pub async fn keep_fresh(
        self: Arc<Self>,
        mut settings: watch::Receiver<Option<SafeSettings>>,
        telemetry: Arc<Telemetry>,
    ) {
        let mut known_address = None;
        loop {
            let current = settings.borrow_and_update().clone();
            let address = current.as_ref().map(|safe| safe.address.clone());
            // Another Safe's owners are not a "last good set".
            if address != known_address {
                known_address = address;
                self.owners.store(Arc::default());
                telemetry.metrics.safe_owners.set(0);
            }
            let wait = match current {
                Some(safe) => self.refresh_and_report(&safe, &telemetry.metrics).await,
                None => Duration::MAX,
            };
            self.first_read.cancel();
            if let Ok(Err(_)) = timeout(wait, settings.changed()).await {
                return;
            }
        }
    }

    /// Returns the time until the next read.
    async fn refresh_and_report(&self, settings: &SafeSettings, metrics: &Metrics) -> Duration {
        match self.refresh(settings).await {
            Ok(count) => {
                metrics.safe_owners.set(count as i64);
                metrics.safe_read_at.set(Utc::now().timestamp());
                settings.interval
            }
            Err(error) => {
                metrics.safe_failures.inc();
                tracing::warn!(
                    error = format!("{error:#}"),
                    "the Safe's owners could not be read; the last good set stays"
                );
                settings.interval.min(RETRY_AFTER)
            }
        }
    }
}
