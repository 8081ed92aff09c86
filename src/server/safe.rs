//! Keeps the owners of the founders' Safe fresh, in the background, so that no run waits for a chain.

use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::app::App;
use crate::sources::safe;

const RETRY_AFTER: Duration = Duration::from_secs(15);

pub async fn keep_fresh(app: Arc<App>, changed: Arc<Notify>) {
    let mut address = None;
    loop {
        let settings = app.setup.load().config.safe.clone();
        // Another Safe's owners are not a "last good set".
        if address != settings.as_ref().map(|safe| safe.address.clone()) {
            address = settings.as_ref().map(|safe| safe.address.clone());
            app.safe_owners.store(Arc::default());
            app.metrics.safe_owners.set(0);
        }
        let Some(settings) = settings else {
            changed.notified().await;
            continue;
        };
        let wait = match safe::owners(&settings).await {
            Ok(owners) => {
                let count = owners.len() as i64;
                app.safe_owners.store(Arc::new(owners));
                app.metrics.safe_owners.set(count);
                app.metrics.safe_read_at.set(Utc::now().timestamp());
                settings.interval
            }
            Err(error) => {
                app.metrics.safe_failures.inc();
                tracing::warn!(
                    error = format!("{error:#}"),
                    "the Safe's owners could not be read; the last good set stays"
                );
                settings.interval.min(RETRY_AFTER)
            }
        };
        timeout(wait, changed.notified()).await.ok();
    }
}
