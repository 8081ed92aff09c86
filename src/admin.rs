//! `/livez`, `/readyz` and `/metrics`.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::any;
use tokio_util::sync::CancellationToken;

use crate::telemetry::Telemetry;

pub fn router(telemetry: Arc<Telemetry>, draining: CancellationToken) -> Router {
    Router::new()
        .route("/livez", any("ok\n"))
        .route("/readyz", any(readiness).with_state(draining))
        .route("/metrics", any(metrics).with_state(telemetry))
        .fallback((StatusCode::NOT_FOUND, "try /livez, /readyz or /metrics\n"))
}

/// Ignores the database: failing with it would take the gateway out of service too.
async fn readiness(State(draining): State<CancellationToken>) -> impl IntoResponse {
    if draining.is_cancelled() {
        (StatusCode::SERVICE_UNAVAILABLE, "draining\n")
    } else {
        (StatusCode::OK, "ok\n")
    }
}

async fn metrics(State(telemetry): State<Arc<Telemetry>>) -> impl IntoResponse {
    let kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    ([(CONTENT_TYPE, kind)], telemetry.metrics.render())
}
