//! The operator: it publishes each GatePolicy as gateway config, and moves ApprovalRequests through
//! their phases. Gateways go on without it; only changes wait.

mod approvals;
mod events;
mod policies;
mod status;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::Parser;
use kube::{Api, Client};
use toolgate_control::approvals::{Approvals, Kubernetes, sweep};
use toolgate_control::{keys, process};

use crate::events::Events;

/// Reconciles GatePolicies and ApprovalRequests
#[derive(Parser)]
#[command(name = "toolgate-operator", version)]
struct Options {
    /// The namespace that Toolgate is installed in [default: that of the pod or the kubeconfig]
    #[arg(long, env = "TOOLGATE_NAMESPACE")]
    namespace: Option<String>,
    /// Where agents reach the gateways, for each policy's status
    #[arg(long, env = "TOOLGATE_GATEWAY_URL", value_name = "URL", default_value = "")]
    gateway_url: String,
    /// How long finished ApprovalRequests are kept
    #[arg(long, env = "TOOLGATE_RETENTION", value_name = "DURATION", default_value = "24h", value_parser = toolgate_engine::policy::duration)]
    retention: Duration,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    process::init_logging(true, "info");
    tokio::select! {
        stopped = run(options) => stopped,
        terminated = process::termination() => Ok(terminated?),
    }
}

async fn run(options: Options) -> anyhow::Result<()> {
    let client = Client::try_default().await.context("cannot find a cluster")?;
    let namespace = options.namespace.unwrap_or_else(|| client.default_namespace().to_owned());
    let keys = Arc::new(keys::ensure_in_cluster(&Api::namespaced(client.clone(), &namespace)).await?);
    let approvals = Approvals::follow(Kubernetes::new(client.clone(), None), keys).await?;
    let events = Events::new(client.clone());
    tokio::spawn(sweep(approvals.clone(), options.retention));
    tokio::spawn(approvals::announce(approvals.clone(), events.clone()));
    policies::Controller::start(client, &namespace, options.gateway_url, events).await?.run(&approvals).await;
    Ok(())
}
