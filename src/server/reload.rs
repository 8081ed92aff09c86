//! Takes a configuration into service, at start-up or on SIGHUP.

use std::path::Path;
use std::sync::Arc;

use anyhow::bail;
use tokio::sync::Notify;

use crate::app::{App, Setup};
use crate::config::Config;
use crate::sources::database::Failure;

/// Fails on what only a change of configuration can mend. What may pass by itself is logged.
pub async fn inspect(setup: &Setup) -> anyhow::Result<()> {
    let config = &setup.config;
    for warning in config.warnings() {
        tracing::warn!("{warning}");
    }
    if !config.enrich {
        return Ok(());
    }
    const SYNTAX_ERROR: &str = "42601";
    match setup.accounts.inspect().await {
        Ok(_) => {}
        Err(failure @ Failure::Shape(_)) => bail!("database.query: {failure}"),
        Err(Failure::Refused { code, message }) if code == SYNTAX_ERROR => bail!("database.query: {message}"),
        Err(failure) => tracing::error!(error = %failure, "look-ups will fail until this is mended"),
    }
    Ok(())
}

pub async fn reload(app: &App, path: &Path, safe_changed: &Notify) {
    let previous = app.setup.load_full();
    let built = async {
        let mut config = Config::load(path)?;
        for setting in keep_until_restart(&mut config, &previous.config) {
            tracing::warn!(setting, "this setting changed, but needs a restart to take effect");
        }
        let setup = Setup::new(config, Some(&previous))?;
        inspect(&setup).await?;
        anyhow::Ok(setup)
    };
    match built.await {
        Ok(setup) => {
            let is_another_safe = setup.config.safe != previous.config.safe;
            app.setup.store(Arc::new(setup));
            if is_another_safe {
                safe_changed.notify_one();
            }
            app.metrics.count_reload("ok");
            tracing::info!("reloaded");
        }
        Err(error) => {
            app.metrics.count_reload("failed");
            tracing::error!(error = format!("{error:#}"), "the reload failed, and nothing has changed");
        }
    }
}

/// Puts back the settings that cannot change in a running process, and names them.
fn keep_until_restart(new: &mut Config, old: &Config) -> Vec<&'static str> {
    fn keep<T: PartialEq + Clone>(name: &'static str, new: &mut T, old: &T) -> Option<&'static str> {
        (std::mem::replace(new, old.clone()) != *old).then_some(name)
    }
    let broker = match (&mut new.broker, &old.broker) {
        (Some(new), Some(old)) => keep("broker.listen", &mut new.listen, &old.listen),
        (added @ Some(_), None) => added.take().map(|_| "broker"),
        (None, _) => None,
    };
    let others = [
        keep("listen", &mut new.listen, &old.listen),
        keep("admin.listen", &mut new.admin_listen, &old.admin_listen),
        keep("telemetry", &mut new.telemetry, &old.telemetry),
    ];
    others.into_iter().chain([broker]).flatten().collect()
}
