//! `toolgate suspend` and `toolgate resume`: the emergency stop.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client, ResourceExt};
use toolgate_control::cluster::{self, CONFIG_LABEL, USUAL_NAMESPACE, describe};
use toolgate_control::report::{self, Report};
use toolgate_control::shelf::Shelf;
use toolgate_crds::GatePolicy;
use toolgate_engine::policy::callers;
use toolgate_engine::suspension::{Suspension, identify};
use toolgate_engine::text::inert;

use crate::kubeconfig::{self, Access};
use crate::style::{BAD, GOOD, paint, say};

/// How long the gateways get to confirm.
const PATIENCE: Duration = Duration::from_secs(10);

/// Stop all of an agent's calls at once, under every policy and in every mode
#[derive(Args)]
#[command(after_help = "Examples:
  toolgate suspend billing/refund-bot --reason 'refunds every order'
  toolgate suspend laptop --reason 'key leaked' --data-dir toolgate-data
  toolgate suspend                                  List the suspended agents")]
pub struct Suspend {
    /// Its name in a policy, or its ServiceAccount as NAMESPACE/NAME. Without it, list the suspended ones
    #[arg(requires = "reason")]
    agent: Option<String>,
    /// Why, for the audit log and for whoever thinks of resuming it
    #[arg(long, value_name = "TEXT", requires = "agent")]
    reason: Option<String>,
    #[command(flatten)]
    site: Site,
}

/// Let a suspended agent call again
#[derive(Args)]
#[command(after_help = "Example:\n  toolgate resume billing/refund-bot")]
pub struct Resume {
    /// As it was named when it was suspended
    agent: String,
    #[command(flatten)]
    site: Site,
}

#[derive(Args)]
struct Site {
    /// The data folder of a standalone gateway; without it, the cluster of your kubeconfig is meant
    #[arg(long, value_name = "DIR", env = "TOOLGATE_DATA_DIR")]
    data_dir: Option<PathBuf>,
    /// The namespace that Toolgate is installed in
    #[arg(short, long, default_value = USUAL_NAMESPACE, help_heading = "Cluster")]
    namespace: String,
    #[command(flatten)]
    access: Access,
}

/// The gateways to stop an agent at.
enum Gateways {
    Cluster(Client, String),
    Standalone(PathBuf),
}

impl Site {
    async fn gateways(self) -> Result<Gateways> {
        if let Some(data) = self.data_dir {
            return Ok(Gateways::Standalone(data));
        }
        let client = self
            .access
            .client()
            .await
            .map_err(|error| anyhow!("{error:#}; for a standalone gateway, pass --data-dir"))?;
        Ok(Gateways::Cluster(client, self.namespace))
    }
}

impl Gateways {
    fn shelf(&self) -> Shelf {
        match self {
            Self::Cluster(client, namespace) => Shelf::Cluster(Api::namespaced(client.clone(), namespace)),
            Self::Standalone(data) => Shelf::Folder(data.clone()),
        }
    }

    /// Each gateway's name and report, and whether it is running.
    async fn reports(&self) -> Result<Vec<(String, Report, bool)>> {
        match self {
            Self::Cluster(client, namespace) => {
                let leases = Api::<Lease>::namespaced(client.clone(), namespace)
                    .list(&ListParams::default().labels(report::LABEL))
                    .await;
                let leases =
                    leases.map_err(|error| anyhow!("cannot ask the gateways: {}", describe(&error)))?;
                let read = |lease: &Lease| {
                    Report::of_lease(lease)
                        .map(|(report, until)| (lease.name_any(), report, Timestamp::now() < until))
                };
                Ok(leases.iter().filter_map(read).collect())
            }
            Self::Standalone(data) => Report::saved(data).with_context(|| {
                format!(
                    "`{}` is not a gateway's data folder; pass the --data-dir of `toolgate serve`",
                    data.display()
                )
            }),
        }
    }

    /// Each name and identity that a policy knows.
    async fn agents(&self) -> Result<BTreeSet<(String, String)>> {
        let Self::Cluster(client, namespace) = self else {
            return Ok(self.reports().await?.into_iter().flat_map(|(_, report, _)| report.agents).collect());
        };
        let policies = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::erase::<GatePolicy>(&()))
            .list(&ListParams::default())
            .await;
        let policies = policies.map_err(|error| anyhow!("cannot list the policies: {}", describe(&error)))?;
        let listed = |policy: &DynamicObject| {
            let agents = policy
                .data
                .pointer("/spec/agents")
                .and_then(|agents| serde_json::from_value::<Vec<_>>(agents.clone()).ok());
            callers(&agents.unwrap_or_default(), &policy.namespace().unwrap_or_default())
        };
        // A broken edit, or a stopped operator, leaves an older list in force. Not everyone may read those.
        let configs = Api::<Secret>::namespaced(client.clone(), namespace)
            .list(&ListParams::default().labels(CONFIG_LABEL))
            .await;
        let configs = configs.into_iter().flatten().filter_map(|secret| cluster::read_config(&secret).1.ok());
        let served = configs.flat_map(|config| callers(&config.spec.agents, &config.namespace));
        Ok(policies
            .iter()
            .flat_map(listed)
            .chain(served)
            .map(|caller| (caller.name, caller.id.to_string()))
            .collect())
    }

    /// Waits until every running gateway has the agent stopped, or not.
    async fn confirm(&self, id: &str, is_suspended: bool) -> Result<()> {
        let began = Instant::now();
        let mut reports = loop {
            let mut reports = self.reports().await?;
            reports.retain(|(.., is_running)| *is_running);
            if began.elapsed() > PATIENCE
                || reports.iter().all(|(_, report, _)| report.suspended.contains(id) == is_suspended)
            {
                break reports;
            }
            tokio::time::sleep(Duration::from_millis(25)).await;
        };
        match self {
            _ if !reports.is_empty() => {}
            Self::Cluster(_, namespace) => bail!(
                "no gateway reports from namespace {namespace}, so this takes effect only when one starts there; \
                 -n names the namespace that Toolgate is installed in, not the agent's"
            ),
            Self::Standalone(_) => say!("  No gateway is running. This takes effect when one starts.")?,
        }
        reports.sort_by(|a, b| a.0.cmp(&b.0));
        let mut silent = 0;
        for (name, report, _) in reports {
            let agrees = report.suspended.contains(id) == is_suspended;
            silent += usize::from(!agrees);
            say!(
                "  {} {}",
                inert(&name),
                if agrees { paint(GOOD, "confirms") } else { paint(BAD, "has not confirmed") }
            )?;
        }
        if silent > 0 {
            bail!(
                "not every gateway has confirmed within {} s; one that cannot reach the API server goes on as before, so stop its pod",
                PATIENCE.as_secs()
            );
        }
        Ok(())
    }
}

impl Suspend {
    /// Fails unless every running gateway confirms.
    pub async fn run(self) -> Result<()> {
        let gateways = self.site.gateways().await?;
        let Some((agent, reason)) = self.agent.zip(self.reason) else { return list(&gateways).await };
        let agent = identify(&agent, &gateways.agents().await?).map_err(anyhow::Error::msg)?;
        let user =
            kubeconfig::user(if let Gateways::Cluster(client, _) = &gateways { Some(client) } else { None })
                .await?;
        let order = Suspension::new(agent, reason, user, Timestamp::now());
        let stored = gateways
            .shelf()
            .update(&order.agent_id, |earlier| Some(earlier.unwrap_or(&order).clone()))
            .await?;
        let verb = if stored.as_ref() == Some(&order) { "is" } else { "was already" };
        say!("{} ({}) {verb} suspended.", inert(&order.agent), order.agent_id)?;
        gateways.confirm(&order.agent_id, true).await
    }
}

async fn list(gateways: &Gateways) -> Result<()> {
    gateways.reports().await?;
    let all = gateways.shelf().list::<Suspension>().await?;
    if all.is_empty() {
        eprintln!("No agent is suspended.");
    }
    for Suspension { agent, agent_id, by, since, reason, .. } in all {
        say!("{}", inert(&format!("{agent} ({agent_id}), by {by} since {since:.0}: {reason}")))?;
    }
    Ok(())
}

impl Resume {
    /// Fails unless every running gateway confirms.
    pub async fn run(self) -> Result<()> {
        let gateways = self.site.gateways().await?;
        let suspended = gateways
            .shelf()
            .list::<Suspension>()
            .await?
            .into_iter()
            .map(|order| (order.agent, order.agent_id))
            .collect();
        let (name, id) =
            identify(&self.agent, &suspended).map_err(|why| anyhow!("among the suspended agents, {why}"))?;
        gateways.shelf().update::<Suspension>(&id, |_| None).await?;
        say!("{} ({id}) is resumed.", inert(&name))?;
        gateways.confirm(&id, false).await
    }
}
