//! Timing and tracing a call's way through the pipeline.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::HeaderMap;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TraceContextExt;
use opentelemetry_http::HeaderInjector;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use toolgate_control::telemetry::TRACED;
use toolgate_engine::audit::Outcome;
use toolgate_engine::call::{Call, Payload, mcp};
use toolgate_engine::verdict::Findings;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::Request;
use crate::Gateway;

/// A step of the pipeline. The checks come first.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Rules,
    Egress,
    Limits,
    Flow,
    Risk,
    Result,
    Approval,
    Upstream,
    Audit,
}

impl Stage {
    pub const CHECKS: [Self; 6] =
        [Self::Rules, Self::Egress, Self::Limits, Self::Flow, Self::Risk, Self::Result];

    pub fn name(self) -> &'static str {
        match self {
            Self::Rules => "rules",
            Self::Egress => "egress",
            Self::Limits => "limits",
            Self::Flow => "flow",
            Self::Risk => "risk",
            Self::Result => "result",
            Self::Approval => "approval",
            Self::Upstream => "upstream",
            Self::Audit => "audit",
        }
    }
}

pub struct Stages {
    gateway: Arc<Gateway>,
    current: Option<(Stage, Instant, Span)>,
    call: Span,
    /// The time spent on getting an approval.
    pub waited: Duration,
}

/// A member of the caller's trace context. A header may be a proxy's, so MCP's own comes first.
fn stated<'a>(call: &'a Call, name: &str) -> Option<&'a str> {
    let in_message = if let Payload::Message(message) = call.payload {
        mcp::meta(message, "traceparent").map(|_| mcp::meta(message, name))
    } else {
        None
    };
    in_message.unwrap_or_else(|| call.headers.get(name)?.to_str().ok())
}

impl Stages {
    /// Also answers the id of the call's trace, which the caller may have even if the gateway exports none.
    pub fn start(gateway: &Arc<Gateway>, request: &Request) -> (Self, Option<String>) {
        let (policy, agent) = (&request.route.service.policy.key, &request.route.caller.name);
        let call = tracing::info_span!(target: TRACED, parent: None, "call", otel.kind = "server", toolgate.policy = policy, toolgate.agent = agent);
        let parent = stated(&request.call, "traceparent").map(|_| {
            let given = ["traceparent", "tracestate"]
                .map(|name| Some((name.to_owned(), stated(&request.call, name)?.to_owned())));
            TraceContextPropagator::new().extract(&given.into_iter().flatten().collect::<HashMap<_, _>>())
        });
        let context = match (call.is_disabled(), parent) {
            (true, parent) => parent,
            (false, parent) => {
                let _ = parent.map(|parent| call.set_parent(parent));
                Some(call.context())
            }
        };
        let trace =
            context.map(|context| context.span().span_context().clone()).filter(|span| span.is_valid());
        (
            Self { gateway: gateway.clone(), current: None, call, waited: Duration::ZERO },
            trace.map(|span| span.trace_id().to_string()),
        )
    }

    /// Ends the stage before, if there is one.
    pub fn begin(&mut self, stage: Stage) {
        let now = self.end();
        let kind = if stage == Stage::Upstream { "client" } else { "internal" };
        let span = tracing::info_span!(target: TRACED, parent: &self.call, "stage", otel.name = stage.name(), otel.kind = kind);
        self.current = Some((stage, now, span));
    }

    pub fn end(&mut self) -> Instant {
        let now = Instant::now();
        match self.current.take() {
            Some((Stage::Approval, began, _)) => self.waited += now - began,
            Some((stage, began, _)) => self.gateway.metrics.stage(stage, now - began),
            None => {}
        }
        now
    }

    /// Tells a rehearsal what has been found by the end of this stage.
    pub fn found(&self, findings: &Findings) {
        if let Some((scene, (stage, ..))) = self.gateway.rehearsal.as_ref().zip(self.current.as_ref()) {
            scene.lock().passed(stage.name(), findings);
        }
    }

    /// Makes the current stage the parent of what the upstream does.
    pub fn hand_on(&self, headers: &mut HeaderMap) {
        if let Some((.., span)) = self.current.as_ref().filter(|(.., span)| !span.is_disabled()) {
            TraceContextPropagator::new().inject_context(&span.context(), &mut HeaderInjector(headers));
        }
    }

    /// Notes how the call ended. Nothing that the agent or the tool wrote goes into a span.
    pub fn conclude(&self, outcome: &Outcome) {
        if !self.call.is_disabled() {
            let facts = [
                ("verdict", Some(outcome.verdict.into())),
                ("reason", outcome.reason.as_deref()),
                ("rule", outcome.rule.as_deref()),
            ];
            for (name, value) in facts.into_iter().filter_map(|(name, value)| Some((name, value?))) {
                self.call.set_attribute(format!("toolgate.{name}"), value.to_owned());
            }
        }
    }
}

impl Drop for Stages {
    fn drop(&mut self) {
        self.end();
    }
}
