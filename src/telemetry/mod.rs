//! Logs, metrics and traces. None of them is ever given a message's text, a style, a wallet or a
//! credential, and no metric has an account in a label.

pub mod hints;
mod json_lines;
mod log_queue;
mod metrics;
mod run;
mod traces;

use std::io::{IsTerminal, stderr};

use log_queue::{LOG, LogWriter};
pub use metrics::{Metrics, UsageCounts};
use run::PluginsRefusals;
pub use run::{RunEnding, RunReport};
pub use traces::Traces;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

use crate::config;

/// The `target` of a log line that audits a call, so that losing one is counted apart.
pub const AUDIT: &str = concat!(env!("CARGO_CRATE_NAME"), "::audit");

#[derive(Default)]
pub struct Telemetry {
    pub metrics: Metrics,
    pub traces: Option<Traces>,
    plugins_refusals: PluginsRefusals,
}

impl Telemetry {
    pub fn new(traces: Option<Traces>) -> Self {
        Self {
            traces,
            ..Self::default()
        }
    }
}

pub fn start_logging(settings: &config::TelemetrySettings) {
    // Libraries log requests, parameters and URLs, so only this crate's lines are let through.
    let filter = Targets::new()
        .with_default(LevelFilter::OFF)
        .with_target(env!("CARGO_CRATE_NAME"), settings.level);
    let lines = if settings.json_logs.unwrap_or(!stderr().is_terminal()) {
        json_lines::JsonLines.boxed()
    } else {
        let text = fmt::layer()
            .with_writer(LogWriter::default())
            .with_target(false)
            .log_internal_errors(false);
        text.with_ansi(stderr().is_terminal()).boxed()
    };
    tracing_subscriber::registry()
        .with(lines)
        .with(filter)
        .init();
    std::thread::spawn(|| LOG.write_for_ever());
}

pub fn flush_logs() {
    LOG.flush();
}
