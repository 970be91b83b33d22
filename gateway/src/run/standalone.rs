//! A gateway that reads its policies from files, and does the operator's work itself.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;
use toolgate_control::approvals::{Approvals, Folder, Grants, sweep};
use toolgate_control::files::{GivenSecret, Listing, PolicyFiles};
use toolgate_control::keys;

use super::{Options, Running, Starting};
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
}

impl Standalone {
    /// Fails, having changed nothing, if any policy is broken.
    pub async fn start(self, options: Options) -> Result<Running> {
        let mut files = PolicyFiles::new(self.policy.clone(), options.data.clone(), self.secrets);
        let listing = files.list();
        let faults = [files.read(&listing), files.resolve(&Grants::default())].concat();
        if !faults.is_empty() {
            bail!("{}", faults.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"));
        }
        if files.configs().next().is_none() {
            bail!(
                "{} holds no GatePolicy; pass a manifest with `kind: GatePolicy`, or a folder of them",
                self.policy.display()
            );
        }

        let starting = Starting::new(options).await?;
        let keys = Arc::new(keys::in_folder(&starting.options.data)?);
        let approvals = Approvals::follow(Folder::create(&starting.options.data)?, keys.clone()).await?;
        let gateway = starting.assemble(keys, approvals.clone(), None)?;
        let grants = approvals.grants(Timestamp::now());
        files.resolve(&grants);
        let failures = load(&gateway, &files);
        anyhow::ensure!(failures.is_empty(), "{}", failures.join("\n"));
        tokio::spawn(sweep(approvals, self.retention));
        let (reloading, runtime) = (gateway.clone(), tokio::runtime::Handle::current());
        // Reading and compiling block, so they get a thread of their own.
        std::thread::spawn(move || {
            let _pools_need_a_runtime = runtime.enter();
            reload(&reloading, files, listing, grants);
        });
        starting.serve(gateway).await
    }
}

fn load(gateway: &Gateway, files: &PolicyFiles) -> Vec<String> {
    gateway.load(files.configs().map(|config| (config.key(), Ok(config.clone()))))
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
            gateway.report(&faults.iter().map(ToString::to_string).chain(failures).collect::<Vec<_>>());
        }
    }
}
