//! The operator: it publishes each GatePolicy as gateway config, moves ApprovalRequests through their
//! phases, and puts them to Slack. Gateways go on without it; only changes wait.

mod approvals;
mod events;
mod metrics;
mod policies;
mod slack;
mod status;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Parser;
use kube_lease_manager::LeaseManagerBuilder;
use tokio::sync::watch;
use toolgate_control::admin::Admin;
use toolgate_control::approvals::{Approvals, Kubernetes, sweep};
use toolgate_control::cluster::{Home, Installation};
use toolgate_control::telemetry::Telemetry;
use toolgate_control::{keys, process};

use crate::events::Events;
use crate::metrics::Metrics;

/// A standby takes over this many seconds after the leader dies. The leader renews a third earlier.
const LEASE_SECONDS: u64 = 15;

/// Reconciles GatePolicies and ApprovalRequests
#[derive(Parser)]
#[command(name = "toolgate-operator", version)]
struct Options {
    /// The address for /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDR", env = "TOOLGATE_ADMIN", default_value = "0.0.0.0:9090")]
    admin: SocketAddr,
    /// Where agents reach the gateways, for each policy's status
    #[arg(long, env = "TOOLGATE_GATEWAY_URL", value_name = "URL", default_value = "")]
    gateway_url: String,
    /// How long finished ApprovalRequests are kept
    #[arg(long, env = "TOOLGATE_RETENTION", value_name = "DURATION", default_value = "24h", value_parser = toolgate_engine::policy::duration)]
    retention: Duration,
    /// Create a Secret of this name with a random `password`, if there is none
    #[arg(long, value_name = "NAME", env = "TOOLGATE_GENERATE_REDIS_SECRET")]
    generate_redis_secret: Option<String>,
    #[command(flatten)]
    installation: Installation,
    #[command(flatten)]
    slack: slack::Settings,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let (options, metrics) = (Options::parse(), Metrics::new()?);
    let _logs = Telemetry::start(true, "info")?;
    let registry = metrics.registry.clone();
    let admin = Admin::serve(options.admin, move || registry.clone(), Default::default()).await?;
    let home = options.installation.connect("toolgate-operator").await?;
    let election = LeaseManagerBuilder::new(home.client.clone(), "toolgate-operator")
        .with_namespace(&home.namespace)
        .with_identity(&home.identity)
        .with_duration(LEASE_SECONDS)
        .with_grace(LEASE_SECONDS / 3);
    let (mut leading, elector) =
        election.build().await.context("cannot join the leader election")?.watch().await;
    admin.set_ready(true);
    tracing::info!("standing for leader, and listening for admins on http://{}", admin.address);

    let slack = slack::Slack::new(&options.slack, metrics.slack_failures.clone());
    let term = async {
        leading.wait_for(|leads| *leads).await?;
        metrics.leader.set(1);
        tokio::select! {
            led = lead(&options, &home, &slack, &metrics) => led,
            // A fresh process is the surest way to stop everything that a leader does.
            _ = leading.wait_for(|leads| !leads) => bail!("another replica has become the leader"),
        }
    };
    let ended = tokio::select! {
        ended = term => ended,
        terminated = process::termination() => Ok(terminated?),
    };
    slack.finish().await;
    drop(leading);
    let _released = tokio::time::timeout(Duration::from_secs(3), elector).await;
    ended
}

async fn lead(options: &Options, home: &Home, slack: &Arc<slack::Slack>, metrics: &Metrics) -> Result<()> {
    if let Some(name) = &options.generate_redis_secret {
        keys::ensure_secret(&home.own(), name, "password", hex::encode(rand::random::<[u8; 32]>()).into())
            .await?;
    }
    let keys = Arc::new(keys::ensure_in_cluster(&home.own(), &options.installation.keys_secret).await?);
    let approvals = Approvals::follow(Kubernetes::new(home.client.clone(), &home.watched), keys).await?;
    let (events, (channels, known_channels)) = (Events::new(home.client.clone()), watch::channel(None));
    let controller =
        policies::Controller::start(home, &options.gateway_url, events.clone(), metrics.clone(), channels)
            .await?;
    tokio::join!(
        controller.run(&approvals),
        sweep(approvals.clone(), options.retention),
        approvals::announce(approvals.clone(), events),
        slack.run(approvals.clone(), known_channels),
    );
    Ok(())
}
