//! One OpenTelemetry span for each run, continuing the request's `traceparent`, exported over OTLP/HTTP.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use hyper::{Request, Response};
use opentelemetry::KeyValue;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Span, SpanKind, Status, Tracer, TracerProvider};
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{
    OTEL_EXPORTER_OTLP_ENDPOINT, OTEL_EXPORTER_OTLP_TRACES_ENDPOINT, SpanExporter,
    WithExportConfig, WithHttpConfig,
};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};
use proxy_core::block::label::Label;
use tokio::runtime::Handle;
use url::Url;

use super::hints;
use super::run::{RunReport, Treatment};
use crate::web;

const NAME: &str = "context-proxy";
const EXPORT_FAILED: &str =
    "traces could not be exported; check telemetry.otlp or OTEL_EXPORTER_OTLP_*";

pub struct Traces {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

impl Traces {
    /// `None` if neither the setting nor OpenTelemetry's own variables name a collector, or if
    /// those turn tracing off.
    pub fn start(collector: Option<&Url>) -> anyhow::Result<Option<Self>> {
        if is_turned_off(|name| std::env::var(name).unwrap_or_default()) {
            return Ok(None);
        }
        let is_set = |name: &str| std::env::var(name).is_ok_and(|value| !value.is_empty());
        let mut exporter = SpanExporter::builder()
            .with_http()
            .with_http_client(OnRuntime(Handle::current()));
        match collector {
            Some(collector) => exporter = exporter.with_endpoint(traces_endpoint(collector)),
            // The exporter reads these, and the variables for its headers, by itself.
            None if is_set(OTEL_EXPORTER_OTLP_ENDPOINT)
                || is_set(OTEL_EXPORTER_OTLP_TRACES_ENDPOINT) => {}
            None => return Ok(None),
        }
        let mut resource = Resource::builder();
        if !is_set("OTEL_SERVICE_NAME") {
            resource = resource.with_service_name(NAME);
        }
        // A variable meant for another program, such as one for gRPC, must not stop the proxy.
        let exporter = match exporter.build() {
            Err(error) if collector.is_none() => {
                hints::log(EXPORT_FAILED, Some(error.to_string()));
                return Ok(None);
            }
            built => built?,
        };
        let provider = SdkTracerProvider::builder()
            .with_batch_exporter(exporter)
            .with_resource(resource.build())
            .build();
        Ok(Some(Self {
            tracer: provider.tracer(NAME),
            provider,
        }))
    }

    pub fn record(&self, run: &RunReport, lasted: Duration) {
        let header = |value| ("traceparent".to_owned(), value);
        let carrier = HashMap::<_, _>::from_iter(run.traceparent.clone().map(header));
        let parent = TraceContextPropagator::new().extract(&carrier);
        let account = run.account.as_ref().map(|account| account.as_str());
        let attributes = [
            ("context_proxy.method", Some(run.method)),
            ("context_proxy.outcome", Some(run.outcome.into())),
            ("context_proxy.cause", run.cause),
            ("context_proxy.tier", run.tier.as_ref().map(Label::as_str)),
            ("context_proxy.account", account),
            ("context_proxy.run_id", run.run_id.as_deref()),
        ];
        let attributes = attributes
            .into_iter()
            .filter_map(|(key, value)| Some(KeyValue::new(key, value?.to_owned())));
        let builder = self.tracer.span_builder("context-proxy run");
        let mut span = builder
            .with_kind(SpanKind::Server)
            .with_start_time(SystemTime::now() - lasted)
            .with_attributes(attributes)
            .start_with_context(&self.tracer, &parent);
        if run.outcome == Treatment::Refused {
            span.set_status(Status::error(run.cause.unwrap_or_default()));
        }
        span.end();
    }

    pub async fn flush(&self) {
        let provider = self.provider.clone();
        let shut_down = move || provider.shutdown_with_timeout(Duration::from_secs(3));
        tokio::task::spawn_blocking(shut_down).await.ok();
    }
}

/// The SDK reads neither variable. The second lists exporters, and OTLP is the only one here.
fn is_turned_off(variable: impl Fn(&str) -> String) -> bool {
    let exporters = variable("OTEL_TRACES_EXPORTER");
    let is_otlp = |name: &str| name.trim().eq_ignore_ascii_case("otlp");
    let uses_otlp = exporters.is_empty() || exporters.split(',').any(is_otlp);
    let disabled = variable("OTEL_SDK_DISABLED");
    disabled.trim().eq_ignore_ascii_case("true") || !uses_otlp
}

fn traces_endpoint(collector: &Url) -> Url {
    let mut endpoint = collector.clone();
    let base = collector.path().trim_end_matches('/');
    if !base.ends_with("/v1/traces") {
        endpoint.set_path(&format!("{base}/v1/traces"));
    }
    endpoint
}

/// The exporter has a thread of its own with no reactor, so its requests go to the proxy's runtime.
#[derive(Debug)]
struct OnRuntime(Handle);

#[async_trait::async_trait]
impl HttpClient for OnRuntime {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let (head, body) = request.into_parts();
        let url = Url::parse(&head.uri.to_string())?;
        let request = web::request(head.method, &url).headers(head.headers);
        let sending = web::send(request.body(body), Duration::from_secs(10));
        let response = self.0.spawn(sending).await?;
        match &response {
            Ok(response) if response.status().is_success() => {}
            Ok(response) => hints::log(EXPORT_FAILED, Some(response.status().to_string())),
            Err(error) => hints::log(EXPORT_FAILED, Some(format!("{error:#}"))),
        }
        Ok(response?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn opentelemetrys_own_switches_turn_tracing_off() {
        for (name, value, is_off) in [
            ("OTEL_SDK_DISABLED", "TRUE", true),
            ("OTEL_SDK_DISABLED", "false", false),
            ("OTEL_TRACES_EXPORTER", "none", true),
            ("OTEL_TRACES_EXPORTER", "console", true),
            ("OTEL_TRACES_EXPORTER", "console, otlp", false),
        ] {
            let variable = |asked: &str| if asked == name { value } else { "" }.to_owned();
            assert_eq!(is_turned_off(variable), is_off, "{name}={value}");
        }
    }
}
