//! `check`: tests everything that the proxy depends on, and names the fix for each failure.

mod agents;
mod fix;
mod gateway;
mod limits;
mod plugin;
mod stored;
pub mod unsafe_settings;
mod workspace;

use anyhow::{Context, anyhow, ensure};
use hyper::{Request, StatusCode};
use serde_json::Value;

use super::say;
use crate::body::full;
use crate::config::Config;
use crate::gateway::Gateway;
use crate::gateway::client::GatewayClient;
use crate::sources::{Depth, Finding, Sources, Verdict};
use crate::telemetry::hints;
use crate::tls;

#[derive(Default)]
struct Report {
    failures: usize,
    has_saved_settings: bool,
}

impl Report {
    fn note<T>(&mut self, subject: &str, passed: &str, result: anyhow::Result<T>) -> Option<T> {
        match &result {
            Ok(_) => self.pass(subject, passed),
            Err(error) => self.fail(subject, &format!("{error:#}")),
        }
        result.ok()
    }

    fn record(&mut self, findings: Vec<Finding>) {
        for Finding { subject, verdict } in findings {
            match verdict {
                Verdict::Passed(passed) => self.pass(&subject, passed),
                Verdict::Warning(warning) => self.warn(&subject, &warning),
                Verdict::Failed(failure) | Verdict::Invalid(failure) => {
                    self.fail(&subject, &failure)
                }
            }
        }
    }

    fn pass(&self, subject: &str, passed: &str) {
        say(&format!("ok    {subject}: {passed}")).ok();
    }

    fn fail(&mut self, subject: &str, failure: &str) {
        say(&format!("FAIL  {subject}: {failure}")).ok();
        self.failures += 1;
    }

    fn warn(&self, subject: &str, warning: &str) {
        say(&format!("warn  {subject}: {warning}")).ok();
    }
}

pub async fn run(config: Config, gateway_token: Option<&str>, fix: bool) -> anyhow::Result<()> {
    let mut report = Report::default();
    report.pass("configuration", "valid");
    for warning in config.warnings() {
        report.warn("configuration", warning);
    }
    if let Some(settings) = &config.tls {
        let checked = tls::server(settings).and_then(|_| tls::ensure_in_date(&settings.cert));
        let passed = "they load, match their key and are in date";
        report.note("certificates", passed, checked);
    }
    let sources = Sources::new(&config, None);
    match &sources {
        Ok(sources) => report.record(sources.check(&config, Depth::Thorough).await),
        Err(error) => report.fail("database", &format!("{error:#}")),
    }
    if let Some(gateway) = report.note("gateway", "it answers", reach_gateway(&config).await) {
        if let Some(lent) = &config.gateway.token {
            let connected = connect_as_backend(&gateway, lent.expose()).await;
            report.note("gateway.token", "the gateway accepts it", connected);
        }
        match gateway_token {
            Some(token) => {
                let connected = connect_as_backend(&gateway, token).await;
                let passed = "it connects and keeps its scopes";
                if let Some(mut client) = report.note("backend", passed, connected) {
                    check_backend(&mut report, &mut client, &config, sources.ok(), fix).await;
                }
            }
            None => report.warn(
                "gateway",
                "whether its settings keep users apart was not checked; give --gateway-token",
            ),
        }
    }
    let failures = report.failures;
    ensure!(failures == 0, "{failures} of the checks failed");
    Ok(())
}

async fn reach_gateway(config: &Config) -> anyhow::Result<Gateway> {
    let (gateway, timeout) = (Gateway::new(config)?, config.limits.handshake);
    let asking = async {
        match gateway.send(Request::get("/").body(full(""))?).await {
            Ok(response) => Ok(response.status()),
            // A server that speaks only WebSocket, as the demo's does, hangs up on that.
            Err(error) => match gateway.client().await {
                Ok(_) => Ok(StatusCode::SWITCHING_PROTOCOLS),
                Err(_) => Err(error),
            },
        }
    };
    let answered = tokio::time::timeout(timeout, asking).await;
    let answered = answered.context("no answer in time").flatten();
    let status = answered.context(hints::GATEWAY_DOWN)?;
    ensure!(
        !matches!(status.as_u16(), 502 | 504),
        "something in front of it answers {status}; start it, or check gateway.url"
    );
    Ok(gateway)
}

async fn check_backend(
    report: &mut Report,
    client: &mut GatewayClient,
    config: &Config,
    sources: Option<Sources>,
    fix: bool,
) {
    plugin::check(report, client, config, fix).await;
    if let Some(sources) = sources
        && let Err(error) = stored::check(report, client, config, &sources, fix).await
    {
        let warning = format!("they were not all checked: {error:#}");
        report.warn("conversations", &warning);
    }
}

/// The plugin's entry in the gateway's settings, if it is installed and turned on.
pub async fn installed_plugin(config: &Config, token: &str) -> Option<Value> {
    let gateway = Gateway::new(config).ok()?;
    let mut client = connect_as_backend(&gateway, token).await.ok()?;
    let snapshot = gateway::read(&mut client).await.ok()?;
    let entry = snapshot["config"]["plugins"]["entries"].get(crate::plugin::ID)?;
    (entry["enabled"] != false).then(|| entry.clone())
}

async fn connect_as_backend(gateway: &Gateway, token: &str) -> anyhow::Result<GatewayClient> {
    let mut client = gateway.client().await?;
    let connected = client.connect(token).await;
    connected.map_err(|error| anyhow!(format!("{error:#}").replace(token, "…")))?;
    Ok(client)
}
