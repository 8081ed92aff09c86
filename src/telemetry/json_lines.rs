//! Log lines as JSON. tracing-subscriber's own go piece by piece through `fmt`, at several times the
//! cost, and every run has one.

use std::time::SystemTime;

use serde::Serializer as _;
use serde::ser::SerializeMap;
use tracing::{Event, Subscriber};
use tracing_serde::SerdeMapVisitor;
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;

use super::AUDIT;
use super::log_queue::LOG;

pub struct JsonLines;

impl<S: Subscriber> Layer<S> for JsonLines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if let Ok(line) = line(event) {
            LOG.push(&line, event.metadata().target() == AUDIT);
        }
    }
}

fn line(event: &Event<'_>) -> serde_json::Result<Vec<u8>> {
    let mut line = Vec::with_capacity(512);
    let mut serializer = serde_json::Serializer::new(&mut line);
    let mut fields = serializer.serialize_map(None)?;
    // humantime cannot write a time before 1970.
    let now = humantime::format_rfc3339_micros(SystemTime::now().max(SystemTime::UNIX_EPOCH));
    fields.serialize_entry("timestamp", &format_args!("{now}"))?;
    fields.serialize_entry("level", event.metadata().level().as_str())?;
    let mut visitor = SerdeMapVisitor::new(fields);
    event.record(&mut visitor);
    visitor.finish()?;
    line.push(b'\n');
    Ok(line)
}
