//! `/livez`, `/readyz` and `/metrics`.

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::{Request, Response, StatusCode};

use crate::app::App;
use crate::proxy::{Body, response};

const TEXT: &str = "text/plain; charset=utf-8";

pub async fn handle(app: Arc<App>, request: Request<Incoming>) -> Response<Body> {
    match request.uri().path() {
        // Readiness ignores the database: failing with it would take the gateway out of service too.
        "/readyz" if app.draining.is_cancelled() => {
            response(StatusCode::SERVICE_UNAVAILABLE, TEXT, "draining\n")
        }
        "/livez" | "/readyz" => response(StatusCode::OK, TEXT, "ok\n"),
        "/metrics" => response(
            StatusCode::OK,
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
            app.metrics.render(),
        ),
        _ => response(
            StatusCode::NOT_FOUND,
            TEXT,
            "try /livez, /readyz or /metrics\n",
        ),
    }
}
