//! Prometheus metrics. No label holds anything that an agent can choose.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::Duration;

use jiff::Timestamp;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    exponential_buckets,
};
use toolgate_control::admin::register;
use toolgate_crds::{ApprovalRequest, Phase};
use toolgate_engine::approval::lifecycle;
use toolgate_engine::audit::Outcome;
use toolgate_engine::verdict::{Reason, Refusal, Verdict};

use crate::Gateway;
use crate::pipeline::Stage;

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
    Pins,
}

const CHECK_NAMES: [&str; 8] =
    ["state", "audit", "approvals", "result", "authentication", "risk_model", "result_model", "pins"];
/// Alerts must see the first of these, which a series that starts at one would hide.
const ALERTED: [Reason; 5] = [
    Reason::Injection,
    Reason::Secret,
    Reason::UpstreamError,
    Reason::NotificationFailed,
    Reason::ApprovalExpired,
];

pub struct Metrics {
    registry: Registry,
    calls: IntCounterVec,
    rules: IntCounterVec,
    rejected: IntCounterVec,
    fail_closed: IntCounterVec,
    /// The risk score, the added time and the upstream's time.
    of_calls: [HistogramVec; 3],
    checks: [Histogram; Stage::CHECKS.len()],
    decisions: HistogramVec,
    /// How many are pending, and for how long the oldest has been.
    waiting: [IntGaugeVec; 2],
    policies: IntGaugeVec,
    pub reload_failures: IntCounter,
    /// Read, and written.
    pub model_tokens: [IntCounter; 2],
    pub model_seconds: Histogram,
    pub audit: AuditMetrics,
}

#[derive(Clone)]
pub struct AuditMetrics {
    pub bytes: IntCounter,
    pub free_bytes: IntGauge,
    pub errors: IntCounter,
    pub lost: IntCounter,
    pub unsent: IntCounter,
}

/// One policy's series, looked up once.
pub struct Series {
    policy: String,
    allowed: IntCounter,
    /// Made on the first call, since each is a dozen series.
    histograms: OnceLock<[Histogram; 3]>,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new_custom(Some("toolgate".into()), None)?;
        let counter = |name, help| register(&registry, IntCounter::new(name, help));
        let counters =
            |name, help, labels| register(&registry, IntCounterVec::new(Opts::new(name, help), labels));
        let gauges =
            |name, help, labels| register(&registry, IntGaugeVec::new(Opts::new(name, help), labels));
        let histograms = |name, help, labels, buckets| {
            register(&registry, HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets), labels))
        };
        let (brief, long) = (exponential_buckets(1e-5, 3.0, 13)?, exponential_buckets(1e-3, 2.5, 14)?);
        let rejected = counters(
            "rejected_requests_total",
            "Requests that a door refused before any policy judged them.",
            &["reason"],
        )?;
        [Reason::Unauthorized, Reason::Overloaded]
            .iter()
            .for_each(|reason| rejected.with_label_values(&[reason.name()]).reset());
        let fail_closed = counters("fail_closed_total", "Checks that could not be carried out.", &["check"])?;
        CHECK_NAMES.iter().for_each(|check| fail_closed.with_label_values(&[check]).reset());
        let tokens = counters("model_tokens_total", "Tokens that models read and wrote.", &["direction"])?;
        let dropped =
            counters("events_dropped_total", "Events that were not logged, or not sent.", &["sink"])?;
        let checks =
            histograms("check_duration_seconds", "Time spent in each check.", &["check"], brief.clone())?;
        let tenths = (1..=10).map(|tenth| f64::from(tenth) / 10.0).collect();
        Ok(Self {
            calls: counters("calls_total", "Calls, by how they ended.", &["policy", "verdict", "reason"])?,
            rules: counters(
                "rule_verdicts_total",
                "Calls that a rule stopped, or would have.",
                &["policy", "rule", "verdict"],
            )?,
            rejected,
            fail_closed,
            of_calls: [
                histograms("risk_score", "Risk scores of calls.", &["policy"], tenths)?,
                histograms(
                    "added_duration_seconds",
                    "Time in the gateway, without waits for the upstream or a person.",
                    &["policy"],
                    brief,
                )?,
                histograms(
                    "upstream_duration_seconds",
                    "Time spent waiting for the upstream.",
                    &["policy"],
                    long.clone(),
                )?,
            ],
            checks: Stage::CHECKS.map(|stage| checks.with_label_values(&[stage.name()])),
            decisions: histograms(
                "approval_decision_seconds",
                "Time from a hold to its decision.",
                &["policy", "decision"],
                exponential_buckets(2.0, 3.0, 11)?,
            )?,
            waiting: [
                gauges("approvals_pending", "Requests that wait for a person.", &["policy"])?,
                gauges(
                    "approval_oldest_pending_seconds",
                    "How long the oldest of them has waited.",
                    &["policy"],
                )?,
            ],
            policies: gauges(
                "policy_info",
                "The policies that are loaded.",
                &["policy", "revision", "mode"],
            )?,
            reload_failures: counter(
                "policy_reload_failures_total",
                "Policy changes that could not be loaded.",
            )?,
            model_tokens: ["input", "output"].map(|direction| tokens.with_label_values(&[direction])),
            model_seconds: histograms(
                "model_duration_seconds",
                "Time spent waiting for a model.",
                &[],
                long,
            )?
            .with_label_values::<&str>(&[]),
            audit: AuditMetrics {
                bytes: counter("audit_bytes_total", "Bytes written to the audit log, before compression.")?,
                free_bytes: register(
                    &registry,
                    IntGauge::new("audit_free_bytes", "Free space where the audit log is."),
                )?,
                errors: counter("audit_errors_total", "Failures to write, sync or rotate the audit log.")?,
                lost: dropped.with_label_values(&["audit"]),
                unsent: dropped.with_label_values(&["receiver"]),
            },
            registry,
        })
    }

    pub fn series(&self, policy: &str) -> Series {
        let calls =
            |verdict: Verdict, reason| self.calls.with_label_values(&[policy, verdict.into(), reason]);
        ALERTED.iter().for_each(|reason| drop(calls(Verdict::Block, reason.name())));
        Series { policy: policy.into(), allowed: calls(Verdict::Allow, ""), histograms: OnceLock::new() }
    }

    /// `waited` is the time spent waiting for a person; nothing for a call that has no request to time.
    pub fn call(&self, series: &Series, outcome: &Outcome, waited: Option<Duration>) {
        let (policy, verdict) = (series.policy.as_str(), outcome.verdict.into());
        match &outcome.reason {
            None => series.allowed.inc(),
            Some(reason) => {
                self.calls.with_label_values(&[policy, verdict, reason]).inc();
                outcome
                    .rule
                    .iter()
                    .for_each(|rule| self.rules.with_label_values(&[policy, rule, verdict]).inc());
            }
        }
        let Some(waited) = waited else { return };
        let [risk, added, upstream] = series
            .histograms
            .get_or_init(|| self.of_calls.each_ref().map(|each| each.with_label_values(&[policy])));
        let (total, sent) = (outcome.timings.total_us as f64 / 1e6, outcome.timings.upstream_us as f64 / 1e6);
        outcome.score.into_iter().for_each(|score| risk.observe(score));
        added.observe((total - sent - waited.as_secs_f64()).max(0.0));
        if sent > 0.0 {
            upstream.observe(sent);
        }
    }

    pub fn stage(&self, stage: Stage, took: Duration) {
        self.checks.get(stage as usize).into_iter().for_each(|check| check.observe(took.as_secs_f64()));
    }

    /// Notes how long a decision took. The gateway that writes the closing event does, so each counts once.
    pub fn closed(&self, request: &ApprovalRequest) {
        if let Some((decision, at)) = request.spec.decision.zip(lifecycle::stored(request).decided_at) {
            let took = at.0.duration_since(request.spec.call.held_at.0).as_secs_f64();
            self.decisions.with_label_values(&[request.policy_key(), format!("{decision:?}")]).observe(took);
        }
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

    /// The registry for a scrape, with the gauges of a gateway that has started brought up to date.
    pub fn scraped(&self, gateway: Option<&Gateway>) -> Registry {
        let Some(gateway) = gateway else { return self.registry.clone() };
        let (catalog, now) = (gateway.catalog.load(), Timestamp::now());
        let mut waiting: HashMap<_, [i64; 2]> = HashMap::new();
        self.waiting.iter().chain([&self.policies]).for_each(IntGaugeVec::reset);
        for (policy, revision, shadow) in catalog.loaded() {
            self.policies
                .with_label_values(&[policy, revision, if shadow { "Shadow" } else { "Enforce" }])
                .set(1);
            waiting.insert(policy.to_owned(), [0, 0]);
        }
        for pending in gateway.approvals.select(|known| {
            known.authentic && lifecycle::settled(&known.request, now).phase == Phase::Pending
        }) {
            let [count, oldest] = waiting.entry(pending.request.policy_key()).or_default();
            (*count, *oldest) =
                (*count + 1, now.duration_since(pending.request.spec.call.held_at.0).as_secs().max(*oldest));
        }
        for (policy, values) in waiting {
            self.waiting
                .iter()
                .zip(values)
                .for_each(|(gauges, value)| gauges.with_label_values(&[&policy]).set(value));
        }
        self.registry.clone()
    }
}
