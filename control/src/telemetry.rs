//! Logs and traces.

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use opentelemetry::trace::TracerProvider;
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::{SpanExporter, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::{FilterExt, filter_fn};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

use crate::pool::Pools;

/// The target of the spans that are exported. Nothing else is, and they are not logged.
pub const TRACED: &str = "toolgate::traced";

/// Exports traces, if the environment asks for that.
pub struct Telemetry(Option<SdkTracerProvider>);

/// Libraries log what they send and receive, credentials included, so no `RUST_LOG` shows that.
fn is_safe_to_log(about: &Metadata) -> bool {
    let is_ours = about.target().starts_with("toolgate");
    about.is_event()
        && (is_ours || *about.level() <= Level::WARN && !about.target().starts_with("kube_client"))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Telemetry {
    /// Logs to standard error, as JSON or for people. `RUST_LOG` replaces `level`.
    pub fn start(json: bool, level: &str) -> Result<Self> {
        let wanted = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(level));
        let logs = fmt::layer().with_writer(std::io::stderr);
        let logs = match json {
            true => logs.json().flatten_event(true).boxed(),
            false => logs.with_ansi(std::io::stderr().is_terminal()).with_target(false).boxed(),
        };
        let provider = provider()?;
        let traces = provider.as_ref().map(|provider| {
            let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("toolgate"));
            let layer = layer
                .with_location(false)
                .with_threads(false)
                .with_tracked_inactivity(false)
                .with_target(false);
            layer.with_filter(filter_fn(|about| about.target() == TRACED))
        });
        // Without this, spans would be made for nobody.
        let is_exporting = provider.is_some();
        tracing_subscriber::registry()
            .with(filter_fn(move |about| is_exporting || about.target() != TRACED))
            .with(logs.with_filter(filter_fn(is_safe_to_log).and(wanted)))
            .with(traces)
            .init();
        Ok(Self(provider))
    }

    /// Sends the spans that are left.
    pub async fn stop(self) {
        if let Some(provider) = self.0 {
            let _ =
                tokio::task::spawn_blocking(move || provider.shutdown_with_timeout(Duration::from_secs(2)))
                    .await;
        }
    }
}

fn provider() -> Result<Option<SdkTracerProvider>> {
    let setting = |name: &str| {
        variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
            .or(variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
    };
    let is_off = variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let exporter = variable("OTEL_TRACES_EXPORTER").or(setting("ENDPOINT").map(|_| "otlp".into()));
    if is_off || exporter.as_deref() != Some("otlp") {
        return Ok(None);
    }
    ensure!(
        setting("PROTOCOL").is_none_or(|protocol| protocol == "http/protobuf"),
        "traces are sent only as http/protobuf; set OTEL_EXPORTER_OTLP_PROTOCOL to that, and name the collector's port 4318"
    );
    let client = Collector { runtime: tokio::runtime::Handle::current(), pools: Arc::default() };
    let exporter = SpanExporter::builder().with_http().with_http_client(client).build();
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|all| all.contains("service.name="));
    let resource =
        if is_named { Resource::builder() } else { Resource::builder().with_service_name("toolgate") };
    let exporter = exporter.context("the OTEL_* variables cannot be used")?;
    Ok(Some(
        SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource.build()).build(),
    ))
}

/// The exporter has a thread of its own, and hands its requests to the runtime.
struct Collector {
    runtime: tokio::runtime::Handle,
    pools: Arc<Pools>,
}

impl std::fmt::Debug for Collector {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("Collector")
    }
}

#[async_trait]
impl HttpClient for Collector {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let pools = self.pools.clone();
        let sent =
            self.runtime.spawn(async move { pools.fetch(request, Duration::from_secs(10)).await }).await?;
        let failure = sent.as_ref().map_or_else(
            |cause| Some(cause.clone()),
            |answer| (!answer.status().is_success()).then(|| answer.status().to_string()),
        );
        failure.iter().for_each(|cause| tracing::warn!("cannot send traces: {cause}"));
        Ok(sent?)
    }
}
