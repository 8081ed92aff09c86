//! Takes a configuration into service, at start-up or on SIGHUP.

use std::path::Path;
use std::sync::Arc;

use anyhow::ensure;
use tokio::sync::Notify;

use crate::app::{App, Setup};
use crate::config::{Config, Source};
use crate::sources::database::Failure;
use crate::tls;

/// Fails on what only a change of configuration can mend, and on what would break a `working` setup.
/// Other faults may pass by themselves, and are logged.
pub async fn inspect(setup: &Setup, working: Option<&Setup>) -> anyhow::Result<()> {
    let config = &setup.config;
    for warning in config.warnings() {
        tracing::warn!("{warning}");
    }
    if let Some(Err(error)) = config
        .tls
        .as_ref()
        .map(|settings| tls::ensure_in_date(&settings.cert))
    {
        ensure!(working.is_none(), "tls.cert: {error:#}");
        tracing::error!(
            error = format!("{error:#}"),
            "clients will refuse the certificate"
        );
    }
    if !config.enrich {
        return Ok(());
    }
    if let Err(failure) = setup.accounts.inspect().await {
        ensure!(
            !matches!(failure, Failure::Shape(_)) && !failure.is_about_syntax(),
            "database.query: {failure}"
        );
        if let Some(working) = working {
            ensure!(
                working.config.enrich && working.accounts.inspect().await.is_err(),
                "database: {failure}"
            );
        }
        tracing::error!(error = %failure, "look-ups will fail until this is mended");
    }
    // A URL cannot be tried without making up an account, which is left to `check`.
    for segment in config
        .segments
        .iter()
        .filter(|segment| !matches!(segment.source, Source::Url(_)))
    {
        let Err(error) = setup
            .segments
            .inspect(segment, &setup.accounts.database)
            .await
        else {
            continue;
        };
        let error = format!("{error:#}");
        if let Some(working) = working.filter(|_| segment.required) {
            ensure!(
                fails_already(working, &segment.name).await,
                "the required segment {}: {error}",
                segment.name
            );
        }
        tracing::warn!(
            segment = segment.name,
            error,
            "a segment cannot be read yet"
        );
    }
    Ok(())
}

async fn fails_already(setup: &Setup, name: &str) -> bool {
    match setup
        .config
        .segments
        .iter()
        .find(|segment| segment.required && segment.name == name)
    {
        Some(segment) => setup
            .segments
            .inspect(segment, &setup.accounts.database)
            .await
            .is_err(),
        None => false,
    }
}

pub async fn reload(app: &App, path: &Path, safe_changed: &Notify) {
    let previous = app.setup.load_full();
    let built = async {
        let mut config = Config::load(path)?;
        for setting in keep_until_restart(&mut config, &previous.config) {
            tracing::warn!(
                setting,
                "this setting changed, but needs a restart to take effect"
            );
        }
        let setup = Setup::new(config, Some(&previous))?;
        inspect(&setup, Some(&previous)).await?;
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
            tracing::error!(
                error = format!("{error:#}"),
                "the reload failed, and nothing has changed"
            );
        }
    }
}

/// Puts back the settings that cannot change in a running process, and names them.
fn keep_until_restart(new: &mut Config, old: &Config) -> Vec<&'static str> {
    fn keep<T: PartialEq + Clone>(
        name: &'static str,
        new: &mut T,
        old: &T,
    ) -> Option<&'static str> {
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
