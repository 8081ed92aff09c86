//! Takes a configuration into service, at start-up or on SIGHUP.

use std::path::Path;
use std::sync::Arc;

use anyhow::{bail, ensure};

use super::Reloadable;
use crate::config::Config;
use crate::enrich::Enricher;
use crate::sources::{Depth, Finding, Verdict};
use crate::state::State;
use crate::tls;

/// Fails on what only a change of configuration can mend, and on what would break a `working` setup.
/// Other faults may pass by themselves, and are logged.
pub(super) async fn inspect(
    config: &Config,
    enricher: &Enricher,
    working: Option<&State>,
) -> anyhow::Result<()> {
    for warning in config.warnings() {
        tracing::warn!("{warning}");
    }
    if let Some(settings) = &config.tls
        && let Err(error) = tls::ensure_in_date(&settings.cert)
    {
        ensure!(working.is_none(), "tls.cert: {error:#}");
        let error = format!("{error:#}");
        tracing::error!(error, "clients will refuse the certificate");
    }
    for Finding { subject, verdict } in findings(config, enricher).await {
        match verdict {
            Verdict::Passed(_) => {}
            Verdict::Warning(warning) => tracing::warn!(subject, "{warning}"),
            Verdict::Invalid(error) => bail!("{subject}: {error}"),
            Verdict::Failed(error) => {
                if let Some(working) = working {
                    ensure!(fails_already(working, &subject).await, "{subject}: {error}");
                }
                tracing::error!(subject, error, "runs will fail until this is mended");
            }
        }
    }
    Ok(())
}

/// With `enrich = false` no run needs the sources, so a rollback works while they do not.
async fn findings(config: &Config, enricher: &Enricher) -> Vec<Finding> {
    match config.enrich {
        true => enricher.sources.check(config, Depth::Quick).await,
        false => Vec::new(),
    }
}

async fn fails_already(working: &State, subject: &str) -> bool {
    let fails = |finding: &Finding| finding.subject == subject && finding.verdict.is_failure();
    let findings = findings(&working.config, &working.enricher).await;
    findings.iter().any(fails)
}

impl Reloadable {
    pub(super) async fn reload(&mut self, path: &Path) {
        match self.apply(path).await {
            Ok(()) => {
                self.telemetry.metrics.count_reload("ok");
                tracing::info!("reloaded");
            }
            Err(error) => {
                self.telemetry.metrics.count_reload("failed");
                let error = format!("{error:#}");
                tracing::error!(error, "the reload failed, and nothing has changed");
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
    let kept = [
        keep("listen", &mut new.listen, &old.listen),
        keep("admin.listen", &mut new.admin_listen, &old.admin_listen),
        keep("telemetry", &mut new.telemetry, &old.telemetry),
        match (&mut new.broker, &old.broker) {
            (Some(new), Some(old)) => keep("broker.listen", &mut new.listen, &old.listen),
            (added, _) => added.take().map(|_| "broker"),
        },
        match (&mut new.plugin, &old.plugin) {
            (Some(new), Some(old)) => keep("plugin.listen", &mut new.listen, &old.listen),
            (added, _) => added.take().map(|_| "plugin"),
        },
    ];
    kept.into_iter().flatten().collect()
}
