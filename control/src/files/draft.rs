//! Policy files that are looked over and not served, so that their Secrets need not be at hand.

use std::path::{Path, PathBuf};

use serde_json::Value;
use toolgate_crds::{CREDENTIAL_LABEL, SecretRef};
use toolgate_engine::policy::{GatewayConfig, Policy, Problem};

use super::manifest::{Manifest, Place};
use super::{Fault, GivenSecret, PolicyFiles};
use crate::approvals::Grants;

const ASSUMED: &str = "toolgate-assumed-credential";

/// What a Secret that is not at hand is taken to hold.
pub(super) fn stand_in(spec: &Value, wanted: &SecretRef) -> &'static str {
    let is_authority = spec.pointer("/upstream/ca/secretRef") == serde_json::to_value(wanted).ok().as_ref();
    if is_authority { "-----BEGIN CERTIFICATE-----\nAA==\n-----END CERTIFICATE-----" } else { ASSUMED }
}

/// Some files, read once.
pub struct Draft {
    files: PolicyFiles,
    /// All that is wrong with their policies.
    pub faults: Vec<Fault>,
}

/// A document of test cases.
pub struct Suite<'a> {
    /// Its content, unchecked.
    pub content: &'a Value,
    manifest: &'a Manifest,
    place: &'a Place,
}

impl Suite<'_> {
    /// A problem, at its line.
    pub fn fault(&self, problem: &Problem) -> Fault {
        self.manifest.fault(self.place, problem)
    }
}

impl Draft {
    /// Reads each file or folder. Without an install namespace, a baseline may be anywhere, as standalone.
    pub fn read(paths: &[PathBuf], given: Vec<GivenSecret>, install_namespace: Option<&str>) -> Self {
        let mut files = PolicyFiles::new(PathBuf::new(), "toolgate-data".into(), given);
        files.draft_for = Some(install_namespace.unwrap_or_default().into());
        let mut listing = super::Listing::default();
        for path in paths {
            files.root = path.clone();
            listing.0.extend(files.list().0);
        }
        let faults = [files.read(&listing), files.resolve(&Grants::default())].concat();
        Self { files, faults }
    }

    /// Fails unless there is a policy and nothing is wrong.
    pub fn sound(self, path: &Path) -> anyhow::Result<Self> {
        self.files.ensure_sound(&self.faults, path).map(|()| self)
    }

    /// The policies that compile.
    pub fn configs(&self) -> impl Iterator<Item = &GatewayConfig> {
        self.files.configs()
    }

    /// Whether the credential of a policy's upstream is only assumed.
    pub fn assumes_credential(policy: &Policy) -> bool {
        policy.upstream.secrets.iter().any(|secret| secret == ASSUMED)
            || policy.upstream.ca.iter().any(|authority| authority.len() == 1)
    }

    /// A problem of one of the configs, at its line.
    pub fn fault(&self, config: &GatewayConfig, problem: &Problem) -> Option<Fault> {
        self.files.manifests.values().find_map(|manifest| {
            let policy = manifest
                .policies
                .iter()
                .find(|policy| (&policy.namespace, &policy.name) == (&config.namespace, &config.name))?;
            Some(manifest.fault(&policy.place, problem))
        })
    }

    /// The Secrets in the files that a config names, and that a cluster would not let it have.
    pub fn unlabelled(&self, config: &GatewayConfig) -> Vec<Problem> {
        let all: Vec<_> = self.files.manifests.values().flat_map(|manifest| &manifest.unlabelled).collect();
        let named = config
            .secret_refs()
            .into_iter()
            .filter(|(_, secret)| all.contains(&&(config.namespace.clone(), secret.name.clone())));
        let problem = |(field, secret): (&str, &SecretRef)| Problem {
            field: format!("spec.{field}"),
            message: format!(
                "in a cluster, Secret `{}` cannot be used; label it `{CREDENTIAL_LABEL}: \"true\"`",
                secret.name
            ),
        };
        named.map(problem).collect()
    }

    /// The documents that hold `cases`.
    pub fn suites(&self) -> impl Iterator<Item = Suite<'_>> {
        self.files.manifests.values().flat_map(|manifest| {
            manifest.suites.iter().map(move |(place, content)| Suite { content, manifest, place })
        })
    }
}
