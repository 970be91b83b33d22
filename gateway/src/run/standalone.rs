//! A gateway that reads its policies from files, and does the operator's work itself.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use toolgate_control::approvals::{Approvals, Folder, Grants, sweep};
use toolgate_control::files::{GivenSecret, Listing, PolicyFiles};
use toolgate_control::keys;
use toolgate_control::report::Report;
use toolgate_control::shelf::Shelf;

use super::{Options, Running, Starting, Stores};
use crate::Gateway;

/// Looking at the files works on every kind of mount, which watching them does not.
const LOOK_EVERY: Duration = Duration::from_millis(200);

/// What only a standalone gateway is told.
pub struct Standalone {
    /// A manifest, or a folder of them.
    pub policy: PathBuf,
    /// Secrets from the command line.
    pub secrets: Vec<GivenSecret>,
    /// How long finished approval requests are kept.
    pub retention: Duration,
    /// What else the admin port serves.
    pub console: axum::Router,
}

impl Standalone {
    /// Fails, having changed nothing, if any policy is broken.
    pub async fn start(self, options: Options) -> Result<Running> {
        let mut files = PolicyFiles::new(self.policy.clone(), options.data.clone(), self.secrets);
        let listing = files.list();
        let faults = [files.read(&listing), files.resolve(&Grants::default())].concat();
        files.ensure_sound(&faults, &self.policy)?;

        let starting = Starting::new(options, self.console).await?;
        let keys = Arc::new(keys::in_folder(&starting.options.data)?);
        let approvals = Approvals::follow(Folder::create(&starting.options.data)?, keys.clone()).await?;
        let data = starting.options.data.clone();
        let stores =
            Stores { keys, approvals: approvals.clone(), shelf: Shelf::Folder(data.clone()), accounts: None };
        let gateway = starting.assemble(stores).await?;
        let grants = approvals.grants(Timestamp::now());
        files.resolve(&grants);
        let failures = load(&gateway, &files);
        anyhow::ensure!(failures.is_empty(), "{}", failures.join("\n"));
        for policy in gateway
            .catalog
            .load()
            .policies()
            .filter(|policy| !policy.agents.keys().any(|id| id.starts_with("key:")))
        {
            tracing::warn!(
                "no agent can call {} outside a cluster; add one from `toolgate keygen`",
                policy.key
            );
        }
        tokio::spawn(sweep(approvals, self.retention));
        let (reloading, runtime) = (gateway.clone(), tokio::runtime::Handle::current());
        // Reading and compiling block, so they get a thread of their own.
        std::thread::spawn(move || {
            let _pools_need_a_runtime = runtime.enter();
            reload(&reloading, files, listing, grants);
        });
        tokio::spawn(keep_reporting(gateway.clone(), save_report(&gateway, &data), data));
        starting.serve(gateway).await
    }
}

fn load(gateway: &Gateway, files: &PolicyFiles) -> Vec<String> {
    gateway.load(files.configs().map(|config| (config.key(), Ok(Arc::new(config.clone())))))
}

/// Tells `toolgate suspend` which agents there are, and which are stopped.
fn save_report(gateway: &Gateway, data: &Path) -> Option<File> {
    let catalog = gateway.catalog.load();
    let callers = catalog.policies().flat_map(|policy| policy.agents.values());
    let report = Report {
        agents: callers.map(|caller| (caller.name.clone(), caller.id.to_string())).collect(),
        ..gateway.report()
    };
    report
        .save(data, &gateway.audit.name())
        .inspect_err(|error| tracing::warn!("cannot save the gateway's report: {error}"))
        .ok()
}

async fn keep_reporting(gateway: Arc<Gateway>, mut _running: Option<File>, data: PathBuf) {
    let mut news = gateway.news.subscribe();
    news.mark_changed();
    while news.changed().await.is_ok() {
        let (gateway, data) = (gateway.clone(), data.clone());
        _running = tokio::task::spawn_blocking(move || save_report(&gateway, &data))
            .await
            .ok()
            .flatten()
            .or(_running);
    }
}

fn reload(gateway: &Gateway, mut files: PolicyFiles, mut loaded: Listing, mut grants: Grants) {
    let mut seen = loaded.clone();
    while !gateway.draining.is_cancelled() {
        std::thread::sleep(LOOK_EVERY);
        let (listing, live) = (files.list(), gateway.approvals.grants(Timestamp::now()));
        // Half a file can be a valid policy without its denials, so a change must have come to rest.
        let edited = listing == seen && listing != loaded;
        seen = listing;
        if !edited && live == grants {
            continue;
        }
        let mut faults = if edited { files.read(&seen) } else { Vec::new() };
        faults.extend(files.resolve(&live));
        grants = live;
        let failures = load(gateway, &files);
        if edited {
            loaded = seen.clone();
            gateway.warn_of(&faults.iter().map(ToString::to_string).chain(failures).collect::<Vec<_>>());
        }
    }
}
