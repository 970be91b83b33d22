//! The admin port. It answers from the first moment, before the gateway has synced.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;

use crate::metrics::Metrics;

pub fn router(metrics: Arc<Metrics>, ready: Arc<AtomicBool>) -> Router {
    let readiness = async move || match ready.load(Ordering::Relaxed) {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    };
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(async move || ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], metrics.render())))
}
