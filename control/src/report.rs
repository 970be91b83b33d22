//! What a gateway says of itself: in a Lease in a cluster, and in its data folder when standalone.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::cluster::{labelled, short_id};
use crate::disk;

/// Selects the gateways' Leases.
pub const LABEL: &str = "toolgate.dev/gateway";
/// How often a gateway renews its Lease. It counts for three times as long.
pub const EVERY: Duration = Duration::from_secs(10);
const ANNOTATION: &str = "toolgate.dev/report";
const FOLDER: &str = "gateways";

/// Policies go by [`short_id`], so that thousands fit in an annotation.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// The revision of each policy that it serves.
    pub revisions: BTreeMap<String, String>,
    /// Why it could not load some.
    pub failures: BTreeMap<String, String>,
    /// The identities of the agents that it stops.
    pub suspended: BTreeSet<String>,
    /// Standalone, each name and identity that its policies know.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub agents: BTreeSet<(String, String)>,
}

impl Report {
    /// Whether the gateway serves this revision of the policy `namespace/name`.
    pub fn runs(&self, policy: &str, revision: &str) -> bool {
        self.revisions.get(&short_id(policy)).is_some_and(|running| running == revision)
    }

    /// The report as the Lease of the gateway `name`.
    pub fn lease(&self, name: &str) -> Lease {
        let spec = LeaseSpec { renew_time: Some(MicroTime(Timestamp::now())), ..LeaseSpec::default() };
        let metadata =
            labelled(name.into(), LABEL, ANNOTATION, serde_json::to_string(self).unwrap_or_default());
        Lease { metadata, spec: Some(spec) }
    }

    /// What a Lease says, and until when it counts.
    pub fn of_lease(lease: &Lease) -> Option<(Self, Timestamp)> {
        let report = serde_json::from_str(lease.annotations().get(ANNOTATION)?).ok()?;
        Some((report, lease.spec.as_ref()?.renew_time.as_ref()?.0 + 3 * EVERY))
    }

    /// Saves the report of the gateway `name`, which counts as running while the answer is kept.
    pub fn save(&self, data: &Path, name: &str) -> io::Result<File> {
        let path = data.join(FOLDER).join(name);
        disk::create_folder(&data.join(FOLDER))?;
        let mut locked = None;
        disk::replace_with(&path, |file| {
            file.lock()?;
            locked = Some(file.try_clone()?);
            io::Write::write_all(file, &serde_json::to_vec(self)?)
        })?;
        locked.ok_or_else(|| io::Error::other("the report was not written"))
    }

    /// Each report in a data folder, with its gateway's name and whether that is running.
    pub fn saved(data: &Path) -> io::Result<Vec<(String, Self, bool)>> {
        let read = |entry: std::fs::DirEntry| {
            let name = entry.file_name().into_string().ok().filter(|name| !name.starts_with('.'))?;
            let file = File::open(entry.path()).ok()?;
            Some((
                name,
                serde_json::from_reader(io::BufReader::new(&file)).ok()?,
                file.try_lock_shared().is_err(),
            ))
        };
        Ok(std::fs::read_dir(data.join(FOLDER))?.flatten().filter_map(read).collect())
    }
}
