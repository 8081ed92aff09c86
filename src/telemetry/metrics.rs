//! The Prometheus metrics. None is touched for a streamed frame.

use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};
use proxy_core::block::style::LeftOut;
use proxy_core::protocol::refusal::Refusal;

use super::log_queue::LOG;

type Counters<const N: usize, Value = &'static str> = Family<[(&'static str, Value); N], Counter>;

/// A client may choose a model's name, so past this many series the model is `other`.
const MAX_USAGE_SERIES: u64 = 1000;

/// What a run's calls to a model used.
#[derive(Clone, Copy, Default, serde::Deserialize)]
#[serde(default)]
pub struct UsageCounts {
    /// Those read from a cache included.
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// The gateway's estimate, in US dollars.
    pub cost: Option<f64>,
}

pub struct Metrics {
    registry: Registry,
    runs: Counters<2, String>,
    refusals: Counters<1>,
    styles_left_out: Counters<1>,
    fields_left_out: Counters<1, String>,
    segments: Counters<2, String>,
    broker_calls: Counters<2, String>,
    reloads: Counters<1>,
    sockets_ended: Counters<2>,
    input_tokens: Counters<2, String>,
    output_tokens: Counters<2, String>,
    cost: Family<[(&'static str, String); 2], Counter<f64, AtomicU64>>,
    usage_series: Counter,
    pub forgeries: Counter,
    pub lookup_failures: Counter,
    pub lookup_seconds: Histogram,
    pub added_seconds: Histogram,
    pub open_sockets: Gauge,
    pub buffered_bytes: Gauge,
    pub safe_failures: Counter,
    pub safe_owners: Gauge,
    pub safe_read_at: Gauge,
}

/// Makes metrics, and registers each as it is made.
struct Registrar(Registry);

impl Registrar {
    fn add<M: Metric + Clone + Default>(&mut self, name: &str, help: &str) -> M {
        let metric = M::default();
        self.0.register(name, help, metric.clone());
        metric
    }

    /// From 100 µs to 3.3 s.
    fn seconds(&mut self, name: &str, help: &str) -> Histogram {
        let histogram = Histogram::new(exponential_buckets(0.0001, 2.0, 16));
        self.0.register(name, help, histogram.clone());
        histogram
    }
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("context_proxy");
        let help = "Log lines that could not be written";
        registry.register("log_lines_lost", help, LOG.lost_lines.clone());
        let help = "Those of them that audited a broker call";
        registry.register("audit_lines_lost", help, LOG.lost_audit_lines.clone());
        let mut all = Registrar(registry);
        let metrics = Self {
            sockets_ended: all.add("sockets_ended", "WebSockets that ended, by side and reason"),
            input_tokens: all.add("input_tokens", "Tokens that models read, by tier and model"),
            output_tokens: all.add(
                "output_tokens",
                "Tokens that models wrote, by tier and model",
            ),
            cost: all.add("cost_dollars", "The gateway's estimate of what those cost"),
            buffered_bytes: all.add("buffered_bytes", "Large messages held in memory"),
            runs: all.add("runs", "Users' turns, by outcome and tier"),
            refusals: all.add("refusals", "Requests that were not forwarded, by cause"),
            styles_left_out: all.add("styles_left_out", "Styles kept out of a block, by reason"),
            fields_left_out: all.add(
                "fields_left_out",
                "Stored values that were outside their field's kind, by field",
            ),
            segments: all.add("segments", "Segments offered to runs, by name and outcome"),
            broker_calls: all.add(
                "broker_calls",
                "Calls to the broker, by operation and status",
            ),
            reloads: all.add("reloads", "Reloads of the configuration, by outcome"),
            forgeries: all.add("forgeries_removed", "Reserved tags taken out of requests"),
            lookup_failures: all.add("lookup_failures", "Look-ups that failed, refused or not"),
            lookup_seconds: all.seconds("lookup_seconds", "Time to look an account up"),
            added_seconds: all.seconds(
                "added_seconds",
                "Time from a turn's arrival to its forwarding",
            ),
            open_sockets: all.add("open_sockets", "WebSockets being relayed"),
            safe_failures: all.add("safe_read_failures", "Failed reads of the Safe's owners"),
            safe_owners: all.add("safe_owners", "Owners in the last good read of the Safe"),
            safe_read_at: all.add("safe_read_timestamp_seconds", "When that read was"),
            usage_series: Counter::default(),
            registry: all.0,
        };
        // Prometheus sees no increase in a series that first appears at 1, and alerts rest on these.
        for outcome in ["ok", "failed"] {
            metrics.reloads.get_or_create_owned(&[("outcome", outcome)]);
        }
        for cause in [
            "lookup_failed",
            "segment_failed",
            "gateway_down",
            "plugin_missing",
            "too_many_connections",
            "out_of_memory",
        ] {
            metrics.refusals.get_or_create_owned(&[("cause", cause)]);
        }
        metrics
    }
}

impl Metrics {
    pub fn count_run(&self, outcome: &str, tier: &str) {
        let labels = [("outcome", outcome.into()), ("tier", tier.into())];
        self.runs.get_or_create(&labels).inc();
    }

    /// `tier` is `none` for a run with no block.
    pub fn count_usage(&self, tier: &str, model: &str, usage: UsageCounts) {
        // The encoder writes a label's value as it is.
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:/@+".contains(&byte);
        let mut labels = [("tier", tier.into()), ("model", model.into())];
        let is_new = self.cost.get(&labels).is_none();
        let is_full = is_new && self.usage_series.inc() >= MAX_USAGE_SERIES;
        if is_full || model.len() > 128 || !model.bytes().all(is_plain) {
            labels[1].1 = "other".into();
        }
        let cost = usage.cost.unwrap_or_default().max(0.0);
        self.cost.get_or_create(&labels).inc_by(cost);
        self.input_tokens
            .get_or_create(&labels)
            .inc_by(usage.input_tokens);
        self.output_tokens
            .get_or_create(&labels)
            .inc_by(usage.output_tokens);
    }

    pub fn count_refusal(&self, refusal: &Refusal) {
        let labels = [("cause", refusal.cause())];
        self.refusals.get_or_create(&labels).inc();
    }

    pub fn count_style_left_out(&self, reason: LeftOut) {
        let labels = [("reason", reason.into())];
        self.styles_left_out.get_or_create(&labels).inc();
    }

    pub fn count_field_left_out(&self, field: &str) {
        let labels = [("field", field.into())];
        self.fields_left_out.get_or_create(&labels).inc();
    }

    pub fn count_segment(&self, name: &str, outcome: &str) {
        let labels = [("name", name.into()), ("outcome", outcome.into())];
        self.segments.get_or_create(&labels).inc();
    }

    pub fn count_broker_call(&self, operation: &str, status: u16) {
        let labels = [
            ("operation", operation.into()),
            ("status", status.to_string()),
        ];
        self.broker_calls.get_or_create(&labels).inc();
    }

    pub fn count_socket_ending(&self, side: &'static str, reason: &'static str) {
        let labels = [("side", side), ("reason", reason)];
        self.sockets_ended.get_or_create(&labels).inc();
    }

    pub fn count_reload(&self, outcome: &'static str) {
        self.reloads.get_or_create(&[("outcome", outcome)]).inc();
    }

    pub fn render(&self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        encode(&mut text, &self.registry).ok();
        text
    }
}
