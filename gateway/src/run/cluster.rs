//! A gateway that serves what the operator publishes. If the API server goes away, the last config stays.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, Patch};
use kube::runtime::reflector::Store;
use kube::{Api, Client};
use tokio::sync::watch;
use toolgate_control::approvals::{Approvals, Kubernetes};
use toolgate_control::cluster::{self, CONFIG_LABEL, REPORT_EVERY};
use toolgate_control::keys;

use super::{Options, Running, Starting};
use crate::Gateway;
use crate::auth::Accounts;

/// What only a gateway in a cluster is told.
pub struct Cluster {
    /// The install namespace, if it is not that of the pod or the kubeconfig.
    pub namespace: Option<String>,
}

impl Cluster {
    /// Answers once the gateway has synced, even with no policy.
    pub async fn start(self, options: Options) -> Result<Running> {
        if options.redis.is_none() {
            tracing::warn!(
                "without --redis, limits, idempotency keys and stored results are not shared with other replicas"
            );
        }
        let starting = Starting::new(options).await?;
        let client = Client::try_default().await.context("cannot find a cluster")?;
        let namespace = self.namespace.unwrap_or_else(|| client.default_namespace().to_owned());
        let secrets = Api::<Secret>::namespaced(client.clone(), &namespace);
        let keys = Arc::new(keys::await_in_cluster(&secrets).await?);
        let (signal, mut changed) = watch::channel(());
        let (configs, approvals, accounts) = tokio::join!(
            cluster::mirror(secrets, (), Some(CONFIG_LABEL), signal),
            Approvals::follow(Kubernetes::new(client.clone(), None), keys.clone()),
            Accounts::new(client.clone()),
        );
        let (configs, gateway) = (configs?, starting.assemble(keys, approvals?, Some(accounts))?);
        changed.mark_unchanged();
        load(&gateway, &configs).await;

        let (loaded, reloaded) = watch::channel(());
        let following = gateway.clone();
        tokio::spawn(async move {
            while changed.changed().await.is_ok() {
                load(&following, &configs).await;
                loaded.send_replace(());
            }
        });
        let mut running = starting.serve(gateway.clone()).await?;
        running.ending.push(tokio::spawn(report(gateway, Api::namespaced(client, &namespace), reloaded)));
        Ok(running)
    }
}

async fn load(gateway: &Arc<Gateway>, configs: &Store<Secret>) {
    let (gateway, secrets) = (gateway.clone(), configs.state());
    let _ = tokio::task::spawn_blocking(move || {
        gateway.report(&gateway.load(secrets.iter().map(|secret| cluster::read_config(secret))))
    })
    .await;
}

/// Tells the operator which revisions this gateway runs, until it stops.
async fn report(gateway: Arc<Gateway>, leases: Api<Lease>, mut reloaded: watch::Receiver<()>) {
    let name = format!("toolgate-gateway-{:08x}", rand::random::<u32>());
    let renew = async {
        loop {
            let Ok(lease) = cluster::report(&name, &gateway.catalog.load().revisions()) else { return };
            let renewed = leases.patch(&name, &cluster::owned(), &Patch::Apply(lease)).await;
            let pause = renewed.map_or_else(
                |error| {
                    tracing::warn!("cannot report the loaded revisions: {}", cluster::describe(&error));
                    Duration::from_secs(2)
                },
                |_| REPORT_EVERY,
            );
            let _ = tokio::time::timeout(pause, reloaded.changed()).await;
        }
    };
    gateway.draining.run_until_cancelled(renew).await;
    let _ =
        tokio::time::timeout(Duration::from_secs(2), leases.delete(&name, &DeleteParams::default())).await;
}
