//! Starting and stopping a gateway, standalone or in a cluster.

mod cluster;
mod standalone;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
pub use cluster::Cluster;
pub use standalone::Standalone;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use toolgate_control::approvals::Approvals;
use toolgate_engine::keys::Keyring;

use crate::auth::Accounts;
use crate::metrics::Metrics;
use crate::model::{Defaults, Models};
use crate::state::{Local, Redis, Shared};
use crate::{Gateway, Limits, admin, audit, pipeline, server};

/// What both ways of running are told.
pub struct Options {
    /// The agents' port.
    pub listen: SocketAddr,
    /// The port for metrics and probes.
    pub admin: SocketAddr,
    /// Where the audit log and local state go.
    pub data: PathBuf,
    /// The URL of the Redis that replicas share.
    pub redis: Option<String>,
    /// Size limits.
    pub limits: Limits,
    /// The web origins that may use the MCP door, beside loopback ones.
    pub origins: Vec<String>,
    /// The model and threshold for policies that name none.
    pub defaults: Defaults,
}

/// A gateway that is serving.
pub struct Running {
    /// Where agents reach it.
    pub address: SocketAddr,
    /// Where its admin port is.
    pub admin: SocketAddr,
    gateway: Arc<Gateway>,
    ready: Arc<AtomicBool>,
    /// What must finish before the process may end.
    ending: Vec<JoinHandle<()>>,
}

/// A gateway whose admin port answers, and that is not ready yet.
struct Starting {
    options: Options,
    admin: SocketAddr,
    metrics: Arc<Metrics>,
    ready: Arc<AtomicBool>,
}

async fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}; choose another with {flag}"))
}

impl Starting {
    async fn new(options: Options) -> Result<Self> {
        let (metrics, ready) = (Arc::new(Metrics::new()?), Arc::<AtomicBool>::default());
        let listener = bind(options.admin, "--admin").await?;
        let admin = listener.local_addr()?;
        tokio::spawn(axum::serve(listener, admin::router(metrics.clone(), ready.clone())).into_future());
        Ok(Self { options, admin, metrics, ready })
    }

    fn assemble(
        &self,
        keys: Arc<Keyring>,
        approvals: Arc<Approvals>,
        accounts: Option<Accounts>,
    ) -> Result<Arc<Gateway>> {
        let Options { data, redis, limits, origins, .. } = &self.options;
        let unusable =
            || format!("cannot use the data folder `{}`; choose another with --data-dir", data.display());
        let redis = redis
            .as_deref()
            .map(Redis::open)
            .transpose()
            .context("--redis needs a URL such as redis://host:6379")?;
        Ok(Arc::new(Gateway {
            limits: limits.clone(),
            origins: origins.clone(),
            catalog: Default::default(),
            keys,
            accounts,
            state: Shared { local: Arc::new(Local::open(data).with_context(unusable)?), redis },
            approvals,
            audit: audit::Log::open(data).with_context(unusable)?,
            metrics: self.metrics.clone(),
            models: Models::new(self.options.defaults.clone()),
            pools: Default::default(),
            draining: Default::default(),
            out_of_time: Default::default(),
            tasks: Default::default(),
        }))
    }

    /// Opens the agents' port, once the policies are loaded.
    async fn serve(self, gateway: Arc<Gateway>) -> Result<Running> {
        let listener = bind(self.options.listen, "--listen").await?;
        let address = listener.local_addr()?;
        tokio::spawn(gateway.audit.clone().maintain());
        tokio::spawn(gateway.state.local.clone().maintain());
        tokio::spawn(pipeline::close_abandoned(gateway.clone()));
        let ending = vec![tokio::spawn(server::serve(gateway.clone(), listener))];
        self.ready.store(true, Ordering::Relaxed);
        tracing::info!("listening for agents on http://{address}, and for admins on http://{}", self.admin);
        Ok(Running { address, admin: self.admin, gateway, ready: self.ready, ending })
    }
}

impl Running {
    /// Lets calls in flight finish, and tells waiting ones to come back.
    pub async fn stop(self) -> Result<()> {
        self.ready.store(false, Ordering::Relaxed);
        self.gateway.draining.cancel();
        futures_util::future::try_join_all(self.ending).await?;
        self.gateway.audit.sync().await.context("cannot sync the audit log")
    }
}
