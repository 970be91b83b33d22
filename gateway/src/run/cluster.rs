//! A gateway that serves what the operator publishes. If the API server goes away, the last config stays.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::{DeleteParams, Patch};
use tokio::sync::watch;
use toolgate_control::approvals::{Approvals, Kubernetes};
use toolgate_control::cluster::{self, CONFIG_LABEL, Home, Installation, Mirror};
use toolgate_control::shelf::Shelf;
use toolgate_control::{keys, report};

use super::{Options, Running, Starting, Stores};
use crate::Gateway;
use crate::auth::Accounts;
use crate::catalog::Published;

/// What only a gateway in a cluster is told.
pub struct Cluster(pub Installation);

impl Cluster {
    /// Answers once the gateway has synced, even with no policy.
    pub async fn start(self, options: Options) -> Result<Running> {
        if options.redis.is_none() {
            tracing::warn!(
                "without --redis, limits, data flow, idempotency keys and stored results are not shared with other replicas"
            );
        }
        let starting = Starting::new(options, axum::Router::new()).await?;
        let home = self.0.connect("toolgate-gateway").await?;
        let keys = Arc::new(keys::await_in_cluster(&home.own(), &self.0.keys_secret).await?);
        let (signal, mut changed) = watch::channel(());
        let (configs, approvals, accounts) = tokio::join!(
            Mirror::of(vec![home.own()], (), Some(CONFIG_LABEL), signal),
            Approvals::follow(Kubernetes::new(home.client.clone(), &home.watched), keys.clone()),
            Accounts::new(home.client.clone()),
        );
        let stores = Stores {
            keys,
            approvals: approvals?,
            shelf: Shelf::Cluster(home.own()),
            accounts: Some(accounts),
        };
        let gateway = starting.assemble(stores).await?;
        changed.mark_unchanged();
        let mut loader =
            Loader { gateway: gateway.clone(), configs: configs?, read: HashMap::new() }.load().await?;
        tokio::spawn(async move {
            while changed.changed().await.is_ok() {
                loader = loader.load().await?;
            }
            anyhow::Ok(())
        });
        // No policy may count as ready while a gateway that has not reported is taking calls.
        let mut news = gateway.news.subscribe();
        news.mark_changed();
        renew(&gateway, &home).await;
        let mut running = starting.serve(gateway.clone()).await?;
        running.ending.push(tokio::spawn(keep_reporting(gateway, home, news)));
        Ok(running)
    }
}

struct Loader {
    gateway: Arc<Gateway>,
    configs: Mirror<Secret>,
    /// What each version of each Secret held, so that a change costs only its own reading.
    read: HashMap<(String, Option<String>), Published>,
}

impl Loader {
    async fn load(mut self) -> Result<Self> {
        let work = move || {
            let mut before = std::mem::take(&mut self.read);
            for secret in self.configs.state() {
                let version = (secret.name_any(), secret.resource_version());
                let published = before.remove(&version).unwrap_or_else(|| {
                    let (policy, config) = cluster::read_config(&secret);
                    (policy, config.map(Arc::new))
                });
                self.read.insert(version, published);
            }
            self.gateway.warn_of(&self.gateway.load(self.read.values().cloned()));
            self
        };
        Ok(tokio::task::spawn_blocking(work).await?)
    }
}

/// Tells the operator what this gateway runs, and answers when to do so again.
async fn renew(gateway: &Gateway, home: &Home) -> Duration {
    let (leases, lease) = (home.own::<Lease>(), Patch::Apply(gateway.report().lease(&home.identity)));
    let cause =
        match tokio::time::timeout(report::EVERY, leases.patch(&home.identity, &cluster::owned(), &lease))
            .await
        {
            Ok(Ok(_)) => return report::EVERY,
            Ok(Err(error)) => cluster::describe(&error),
            Err(_) => "the API server does not answer".into(),
        };
    tracing::warn!("cannot report the loaded revisions: {cause}");
    Duration::from_secs(2)
}

async fn keep_reporting(gateway: Arc<Gateway>, home: Home, mut news: watch::Receiver<()>) {
    let forever = async {
        let mut pause = report::EVERY;
        loop {
            let _ = tokio::time::timeout(pause, news.changed()).await;
            pause = renew(&gateway, &home).await;
            // Each report has the operator look at every policy, so a burst of changes shares one.
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    gateway.draining.run_until_cancelled(forever).await;
    let leases = home.own::<Lease>();
    let _ =
        tokio::time::timeout(Duration::from_secs(2), leases.delete(&home.identity, &DeleteParams::default()))
            .await;
}
