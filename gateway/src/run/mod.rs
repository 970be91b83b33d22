//! Starting and stopping a gateway, standalone or in a cluster.

mod cluster;
mod standalone;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
pub use cluster::Cluster;
pub use standalone::Standalone;
use tokio::task::JoinHandle;
use toolgate_control::admin::{Admin, bind};
use toolgate_control::approvals::Approvals;
use toolgate_control::shelf::Shelf;
use toolgate_engine::keys::Keyring;

pub use crate::audit::{Receiver, Settings as AuditSettings};
use crate::auth::Accounts;
use crate::capacity::Capacity;
use crate::mcp::pins::Pinned;
use crate::metrics::Metrics;
use crate::model::{Defaults, Models};
use crate::state::{Local, Redis, RedisOptions, Shared, Witness};
pub use crate::tls::Certificate;
use crate::{Gateway, Limits, audit, pipeline, server, suspensions};

/// What both ways of running are told.
pub struct Options {
    /// The agents' port.
    pub listen: SocketAddr,
    /// The port for metrics and probes.
    pub admin: SocketAddr,
    /// Where the audit log and local state go.
    pub data: PathBuf,
    /// The Redis that replicas share.
    pub redis: Option<RedisOptions>,
    /// For TLS on the agents' port.
    pub certificate: Option<Certificate>,
    /// How the audit log is kept.
    pub audit: AuditSettings,
    /// For how long the gateway goes on serving once it is told to stop.
    pub shutdown_delay: Duration,
    /// Size limits.
    pub limits: Limits,
    /// The web origins that may use the MCP door, beside loopback ones.
    pub origins: Vec<String>,
    /// The model and threshold for policies that name none.
    pub defaults: Defaults,
}

impl Options {
    /// The defaults, on any free ports of the loopback interface.
    pub fn local(data: PathBuf) -> Self {
        let any_port = (std::net::Ipv4Addr::LOCALHOST, 0).into();
        Self {
            listen: any_port,
            admin: any_port,
            data,
            redis: None,
            certificate: None,
            audit: AuditSettings::default(),
            shutdown_delay: Duration::ZERO,
            limits: Limits::default(),
            origins: Vec::new(),
            defaults: Defaults::default(),
        }
    }
}

/// Where a gateway keeps what it shares with reviewers and other gateways.
pub(crate) struct Stores {
    pub keys: Arc<Keyring>,
    pub approvals: Arc<Approvals>,
    pub shelf: Shelf,
    /// Only in a cluster.
    pub accounts: Option<Accounts>,
}

impl Gateway {
    /// A gateway with no policy yet.
    pub(crate) async fn assemble(options: &Options, metrics: Arc<Metrics>, stores: Stores) -> Result<Self> {
        let (Options { data, limits, .. }, Stores { keys, approvals, shelf, accounts }) = (options, stores);
        let unusable =
            || format!("cannot use the data folder `{}`; choose another with --data-dir", data.display());
        Ok(Self {
            limits: limits.clone(),
            origins: options.origins.clone(),
            catalog: Default::default(),
            accounts,
            state: Shared {
                redis: options.redis.as_ref().map(|redis| Redis::open(redis, keys.clone())).transpose()?,
                local: Arc::new(Local::open(data).with_context(unusable)?),
                witness: Witness::open(data).with_context(unusable)?,
            },
            approvals,
            audit: audit::Log::open(data, keys.clone(), options.audit.clone(), metrics.audit.clone())
                .with_context(unusable)?,
            keys,
            metrics,
            models: Models::new(options.defaults.clone()),
            pools: Default::default(),
            capacity: Capacity::new(limits.buffered_bytes, limits.connections),
            pins: Pinned::follow(shelf).await?,
            suspensions: Default::default(),
            news: Default::default(),
            rehearsal: None,
            leaving: Default::default(),
            draining: Default::default(),
            out_of_time: Default::default(),
            tasks: Default::default(),
        })
    }
}

/// A gateway that is serving.
pub struct Running {
    /// Where agents reach it.
    pub address: SocketAddr,
    /// Its admin port.
    pub admin: Admin,
    gateway: Arc<Gateway>,
    shutdown_delay: Duration,
    /// What must finish before the log is closed, and what after.
    ending: Vec<JoinHandle<()>>,
    sending: Option<JoinHandle<()>>,
}

/// A gateway whose admin port answers, and that is not ready yet.
struct Starting {
    options: Options,
    admin: Admin,
    metrics: Arc<Metrics>,
    assembled: Arc<OnceLock<Arc<Gateway>>>,
}

impl Starting {
    /// The admin port also serves `more`.
    async fn new(options: Options, more: axum::Router) -> Result<Self> {
        let (metrics, assembled) = (Arc::new(Metrics::new()?), Arc::<OnceLock<Arc<Gateway>>>::default());
        let (scraped, gateway) = (metrics.clone(), assembled.clone());
        let admin =
            Admin::serve(options.admin, move || scraped.scraped(gateway.get().map(Arc::as_ref)), more)
                .await?;
        Ok(Self { options, admin, metrics, assembled })
    }

    async fn assemble(&self, stores: Stores) -> Result<Arc<Gateway>> {
        let shelf = stores.shelf.clone();
        let gateway = Arc::new(Gateway::assemble(&self.options, self.metrics.clone(), stores).await?);
        suspensions::follow(&gateway, &shelf).await?;
        Ok(self.assembled.get_or_init(|| gateway).clone())
    }

    /// Opens the agents' port, once the policies are loaded.
    async fn serve(self, gateway: Arc<Gateway>) -> Result<Running> {
        let Self { options, admin, .. } = self;
        let tls = options.certificate.map(Certificate::follow).transpose()?;
        let listener = bind(options.listen, "--listen").await?;
        let (address, scheme) = (listener.local_addr()?, if tls.is_some() { "https" } else { "http" });
        let (sending, witness) = (gateway.audit.start(), gateway.clone());
        tokio::spawn(gateway.state.local.clone().maintain());
        tokio::spawn(async move {
            witness
                .state
                .keep_witness(pipeline::flow_mark(&witness), || witness.catalog.load().follows_flow)
                .await
        });
        tokio::spawn(crate::closer::close_abandoned(gateway.clone()));
        let ending = vec![tokio::spawn(server::serve(gateway.clone(), listener, tls))];
        admin.set_ready(true);
        tracing::info!(
            "listening for agents on {scheme}://{address}, and for admins on http://{}",
            admin.address
        );
        Ok(Running { address, admin, gateway, shutdown_delay: options.shutdown_delay, ending, sending })
    }
}

impl Running {
    /// Lets calls in flight finish, and tells waiting ones to come back.
    pub async fn stop(self) -> Result<()> {
        self.admin.set_ready(false);
        self.gateway.leaving.cancel();
        tokio::time::sleep(self.shutdown_delay).await;
        self.gateway.draining.cancel();
        futures_util::future::try_join_all(self.ending).await?;
        let is_closed = self.gateway.audit.close().await;
        let _ =
            tokio::time::timeout(Duration::from_secs(2), futures_util::future::join_all(self.sending)).await;
        ensure!(is_closed, "cannot sync the audit log");
        Ok(())
    }
}
