//! Takes a configuration into service, at start-up or on SIGHUP.

use std::path::Path;
use std::sync::Arc;

use anyhow::ensure;

use super::Parts;
use crate::config::{Config, Source};
use crate::enrich::Enricher;
use crate::sources::jwt::JwtVerifier;
use crate::state::State;
use crate::tls;

/// Fails on what only a change of configuration can mend, and on what would break a `working` setup.
/// Other faults may pass by themselves, and are logged.
pub(super) async fn inspect(
    config: &Config,
    enricher: &Enricher,
    working: Option<&State>,
) -> anyhow::Result<()> {
    let sources = &enricher.sources;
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
    for warning in &sources.warnings {
        tracing::warn!("{warning}");
    }
    if !config.enrich {
        return Ok(());
    }
    if let Err(failure) = sources.accounts.inspect().await {
        ensure!(!failure.needs_new_settings(), "database.query: {failure}");
        if let Some(working) = working {
            ensure!(
                working.config.enrich && working.enricher.sources.accounts.inspect().await.is_err(),
                "database: {failure}"
            );
        }
        tracing::error!(error = %failure, "look-ups will fail until this is mended");
    }
    inspect_callers(enricher, working.map(|working| &working.enricher)).await?;
    // A URL cannot be tried without making up an account, which is left to `check`.
    for segment in config
        .segments
        .iter()
        .filter(|segment| !matches!(segment.source, Source::Url(_)))
    {
        let Err(error) = sources.segments.inspect(segment).await else {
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

async fn inspect_callers(enricher: &Enricher, working: Option<&Enricher>) -> anyhow::Result<()> {
    if let Some(resolver) = &enricher.sources.resolver
        && let Err(failure) = resolver.inspect().await
    {
        ensure!(
            !failure.is_querys_fault(),
            "caller.resolve.query: {failure}"
        );
        if let Some(working) = working {
            let was_failing = match &working.sources.resolver {
                Some(previous) => previous.inspect().await.is_err(),
                None => false,
            };
            ensure!(was_failing, "caller.resolve.query: {failure}");
        }
        tracing::error!(error = %failure, "caller.resolve will fail until this is mended");
    }
    if let Some(verifier) = &enricher.jwt
        && let Err(error) = verifier.inspect().await
    {
        let error = format!("{error:#}");
        let was_working =
            working.is_some_and(|working| working.jwt.as_ref().is_none_or(JwtVerifier::has_keys));
        ensure!(!was_working, "caller.jwt.jwks: {error}");
        tracing::error!(
            error,
            "tokens will be refused until caller.jwt.jwks has keys"
        );
    }
    Ok(())
}

async fn fails_already(working: &State, name: &str) -> bool {
    let mut segments = working.config.segments.iter();
    match segments.find(|segment| segment.required && segment.name == name) {
        Some(segment) => working
            .enricher
            .sources
            .segments
            .inspect(segment)
            .await
            .is_err(),
        None => false,
    }
}

impl Parts {
    pub(super) async fn reload(&mut self, path: &Path) {
        match self.apply(path).await {
            Ok(()) => {
                self.telemetry.metrics.count_reload("ok");
                tracing::info!("reloaded");
            }
            Err(error) => {
                self.telemetry.metrics.count_reload("failed");
                tracing::error!(
                    error = format!("{error:#}"),
                    "the reload failed, and nothing has changed"
                );
            }
        }
    }

    /// All that can fail comes before any part is changed.
    async fn apply(&mut self, path: &Path) -> anyhow::Result<()> {
        let old = self.state.load_full();
        let mut config = Config::load(path)?;
        for setting in keep_until_restart(&mut config, &old.config) {
            tracing::warn!(
                setting,
                "this setting changed, but needs a restart to take effect"
            );
        }
        let config = Arc::new(config);
        let new = State::new(config.clone(), old.enricher.reloaded(config.clone())?)?;
        inspect(&config, &new.enricher, Some(&old)).await?;

        self.state.store(Arc::new(new));
        self.proxy.budget.set_limit(config.limits.buffered_bytes);
        if config.safe != old.config.safe {
            self.safe.send_replace(config.safe.clone());
        }
        Ok(())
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
    let plugin = match (&mut new.plugin, &old.plugin) {
        (Some(new), Some(old)) => keep("plugin.listen", &mut new.listen, &old.listen),
        (added @ Some(_), None) => added.take().map(|_| "plugin"),
        (None, _) => None,
    };
    let others = [
        keep("listen", &mut new.listen, &old.listen),
        keep("admin.listen", &mut new.admin_listen, &old.admin_listen),
        keep("telemetry", &mut new.telemetry, &old.telemetry),
    ];
    others
        .into_iter()
        .chain([broker, plugin])
        .flatten()
        .collect()
}
