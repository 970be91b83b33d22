//! The admin port. It answers from the first moment, before the program has synced.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use axum::Router;
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use prometheus::core::Collector;
use prometheus::{Registry, TextEncoder};
use tokio::net::TcpListener;

/// An admin port that is being served.
pub struct Admin {
    /// Where it listens.
    pub address: SocketAddr,
    ready: Arc<AtomicBool>,
}

/// Listens on the address that `flag` gave.
pub async fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}; choose another with {flag}"))
}

/// Adds a metric to a registry, and answers it.
pub fn register<M: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<M>,
) -> prometheus::Result<M> {
    metric.and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric))
}

impl Admin {
    /// Serves the probes, `more`, and the metrics of whatever registry `metrics` answers at each scrape.
    pub async fn serve(
        address: SocketAddr,
        metrics: impl Fn() -> Registry + Clone + Send + Sync + 'static,
        more: Router,
    ) -> Result<Self> {
        let listener = bind(address, "--admin").await?;
        let admin = Self { address: listener.local_addr()?, ready: Arc::default() };
        let ready = admin.ready.clone();
        let readiness = async move || match ready.load(Ordering::Relaxed) {
            true => (StatusCode::OK, "ready\n"),
            false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
        };
        // With many policies this takes long enough to hold up calls.
        let scrape = async move || {
            let text =
                tokio::task::spawn_blocking(move || TextEncoder::new().encode_to_string(&metrics().gather()))
                    .await;
            text.ok()
                .and_then(Result::ok)
                .map(|text| ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
                .ok_or(StatusCode::INTERNAL_SERVER_ERROR)
        };
        let router = more
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(readiness))
            .route("/metrics", get(scrape));
        tokio::spawn(axum::serve(listener, router).into_future());
        Ok(admin)
    }

    /// Sets what `/readyz` says.
    pub fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::Relaxed);
    }
}
