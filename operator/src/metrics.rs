//! The operator's Prometheus metrics.

use prometheus::{
    Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
};
use toolgate_control::admin::register;

#[derive(Clone)]
pub struct Metrics {
    pub registry: Registry,
    /// Those that succeeded, and those that failed.
    pub reconciles: [IntCounter; 2],
    pub reconcile_seconds: Histogram,
    pub leader: IntGauge,
    /// Ready, pending and invalid.
    pub policies: [IntGauge; 3],
    pub slack_failures: IntCounter,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new_custom(Some("toolgate_operator".into()), None)?;
        let reconciles = register(
            &registry,
            IntCounterVec::new(Opts::new("reconciles_total", "Passes over the policies."), &["result"]),
        )?;
        let policies = register(
            &registry,
            IntGaugeVec::new(Opts::new("policies", "GatePolicies, as the leader sees them."), &["state"]),
        )?;
        Ok(Self {
            reconciles: ["ok", "error"].map(|result| reconciles.with_label_values(&[result])),
            reconcile_seconds: register(
                &registry,
                Histogram::with_opts(HistogramOpts::new(
                    "reconcile_duration_seconds",
                    "Time that a pass takes.",
                )),
            )?,
            leader: register(&registry, IntGauge::new("leader", "Whether this replica is the leader."))?,
            policies: ["ready", "pending", "invalid"].map(|state| policies.with_label_values(&[state])),
            slack_failures: register(
                &registry,
                IntCounter::new("slack_failures_total", "Requests to Slack that failed."),
            )?,
            registry,
        })
    }
}
