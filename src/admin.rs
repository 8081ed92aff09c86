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

#[derive(Clone)]
pub struct Readiness {
    /// Until the Safe's owners have been asked for, a founder would pass for a new user.
    pub started: CancellationToken,
    pub draining: CancellationToken,
}

pub fn router(telemetry: Arc<Telemetry>, stage: Readiness) -> Router {
    Router::new()
        .route("/livez", any("ok\n"))
        .route("/readyz", any(readiness).with_state(stage))
        .route("/metrics", any(metrics).with_state(telemetry))
        .fallback((StatusCode::NOT_FOUND, "try /livez, /readyz or /metrics\n"))
}

/// Ignores the database: failing with it would take the gateway out of service too.
async fn readiness(State(stage): State<Readiness>) -> impl IntoResponse {
    if stage.draining.is_cancelled() {
        (StatusCode::SERVICE_UNAVAILABLE, "draining\n")
    } else if !stage.started.is_cancelled() {
        (StatusCode::SERVICE_UNAVAILABLE, "starting\n")
    } else {
        (StatusCode::OK, "ok\n")
    }
}

async fn metrics(State(telemetry): State<Arc<Telemetry>>) -> impl IntoResponse {
    let kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    ([(CONTENT_TYPE, kind)], telemetry.metrics.render())
}
