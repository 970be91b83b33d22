//! Prometheus metrics. No label holds anything that an agent can choose.

use prometheus::{Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Registry, TextEncoder};
use toolgate_engine::audit::Outcome;
use toolgate_engine::verdict::Refusal;

/// A check that can fail.
#[derive(Clone, Copy)]
pub enum Check {
    State,
    Audit,
    Approvals,
    Result,
    Authentication,
    RiskModel,
    ResultModel,
}

const CHECK_NAMES: [&str; 7] =
    ["state", "audit", "approvals", "result", "authentication", "risk_model", "result_model"];

pub struct Metrics {
    registry: Registry,
    calls: IntCounterVec,
    rejected: IntCounterVec,
    fail_closed: IntCounterVec,
    risk: Histogram,
    pub reload_failures: IntCounter,
    /// Read, and written.
    pub model_tokens: [IntCounter; 2],
    pub model_seconds: Histogram,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new_custom(Some("toolgate".into()), None)?;
        let counters = |name, help, labels| {
            let counters = IntCounterVec::new(Opts::new(name, help), labels)?;
            registry.register(Box::new(counters.clone())).map(|()| counters)
        };
        let calls = counters("calls_total", "Calls, by how they ended.", &["policy", "verdict", "reason"])?;
        let rejected = counters(
            "rejected_requests_total",
            "Requests that a door refused before any policy judged them.",
            &["reason"],
        )?;
        let fail_closed = counters("fail_closed_total", "Checks that could not be carried out.", &["check"])?;
        CHECK_NAMES.iter().for_each(|check| fail_closed.with_label_values(&[check]).reset());
        let tenths = (1..=10).map(|tenth| f64::from(tenth) / 10.0).collect();
        let risk =
            Histogram::with_opts(HistogramOpts::new("risk_score", "Risk scores of calls.").buckets(tenths))?;
        let reload_failures =
            IntCounter::new("policy_reload_failures_total", "Policy changes that could not be loaded.")?;
        let tokens = counters("model_tokens_total", "Tokens that models read and wrote.", &["direction"])?;
        let model_tokens = ["input", "output"].map(|direction| tokens.with_label_values(&[direction]));
        let model_seconds = Histogram::with_opts(HistogramOpts::new(
            "model_duration_seconds",
            "Time spent waiting for a model.",
        ))?;
        registry.register(Box::new(model_seconds.clone()))?;
        registry.register(Box::new(risk.clone()))?;
        registry.register(Box::new(reload_failures.clone()))?;
        Ok(Self {
            registry,
            calls,
            rejected,
            fail_closed,
            risk,
            reload_failures,
            model_tokens,
            model_seconds,
        })
    }

    pub fn call(&self, policy: &str, outcome: &Outcome) {
        self.calls
            .with_label_values(&[
                policy,
                outcome.verdict.into(),
                outcome.reason.as_deref().unwrap_or_default(),
            ])
            .inc();
        outcome.score.into_iter().for_each(|score| self.risk.observe(score));
    }

    pub fn rejected(&self, refusal: &Refusal) {
        self.rejected.with_label_values(&[refusal.reason.name()]).inc();
    }

    pub fn count_failure(&self, check: Check) {
        CHECK_NAMES
            .get(check as usize)
            .into_iter()
            .for_each(|name| self.fail_closed.with_label_values(&[name]).inc());
    }

    /// Counts a failed check, and answers its refusal.
    pub fn failed(&self, check: Check, detail: impl Into<String>) -> Refusal {
        self.count_failure(check);
        Refusal::checker_failed(detail)
    }

    pub fn render(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}
