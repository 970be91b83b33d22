//! Standalone policies: the same manifests as in a cluster, in a file or a folder.

mod draft;
mod manifest;
mod yaml;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub use draft::{Draft, Suite};
pub use manifest::Fault;
use manifest::Manifest;
use toolgate_crds::SecretRef;
use toolgate_engine::policy::{GatewayConfig, Problem, Source};

use crate::approvals::Grants;
use crate::disk::stamp;

/// A Secret's value given on the command line. It serves every namespace, and outranks a manifest.
pub struct GivenSecret {
    /// The Secret and key.
    pub reference: SecretRef,
    /// The value.
    pub value: String,
}

/// Each file's time and size, by which a change is noticed.
#[derive(Clone, Default, PartialEq)]
pub struct Listing(BTreeMap<PathBuf, Option<(SystemTime, u64)>>);

/// The policy files, and what is served from them.
pub struct PolicyFiles {
    root: PathBuf,
    data: PathBuf,
    given: Vec<GivenSecret>,
    /// The last readable state of each file.
    manifests: BTreeMap<PathBuf, Manifest>,
    configs: BTreeMap<String, GatewayConfig>,
    /// Set if the files are only being looked over: the install namespace that they are meant for.
    draft_for: Option<String>,
}

impl PolicyFiles {
    /// Nothing is read yet. The data folder is left out if it lies under `root`.
    pub fn new(root: PathBuf, data: PathBuf, given: Vec<GivenSecret>) -> Self {
        Self { root, data, given, manifests: BTreeMap::new(), configs: BTreeMap::new(), draft_for: None }
    }

    /// The files as they are now.
    pub fn list(&self) -> Listing {
        if !self.root.is_dir() {
            return Listing([(self.root.clone(), stamp(&self.root))].into());
        }
        let data = self.data.canonicalize().ok();
        let wanted = |entry: &walkdir::DirEntry| {
            let hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            entry.depth() == 0
                || !hidden && (!entry.file_type().is_dir() || entry.path().canonicalize().ok() != data)
        };
        let is_manifest = |path: &PathBuf| {
            path.extension().is_some_and(|ending| {
                ["yaml", "yml", "json"].iter().any(|known| ending.eq_ignore_ascii_case(known))
            })
        };
        let entries = walkdir::WalkDir::new(&self.root).follow_links(true).into_iter().filter_entry(wanted);
        // What cannot be walked may hold a baseline, so it is listed, and reading it reports the fault.
        let paths = entries.filter_map(|entry| match entry {
            Ok(entry) => Some(entry.into_path()).filter(is_manifest),
            Err(error) if error.loop_ancestor().is_some() => None,
            Err(error) => {
                let path = error.path().unwrap_or(&self.root).to_owned();
                let is_hidden =
                    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
                (error.depth() == 0
                    || !is_hidden && (is_manifest(&path) || path.extension().is_none() || path.exists()))
                .then_some(path)
            }
        });
        Listing(paths.map(|path| (path.clone(), stamp(&path))).collect())
    }

    /// Reads the listed files. One that has become unreadable keeps its last readable state.
    pub fn read(&mut self, listing: &Listing) -> Vec<Fault> {
        self.manifests.retain(|path, _| path.ancestors().any(|above| listing.0.contains_key(above)));
        let read = |path: &PathBuf| match Manifest::read(path) {
            Ok(mut manifest) => {
                let faults = std::mem::take(&mut manifest.faults);
                if faults.is_empty() || self.draft_for.is_some() {
                    self.manifests.insert(path.clone(), manifest);
                }
                faults
            }
            Err(fault) => vec![fault],
        };
        listing.0.keys().flat_map(read).collect()
    }

    /// Works out the configs. A policy that has become broken keeps its last good one.
    pub fn resolve(&mut self, grants: &Grants) -> Vec<Fault> {
        let secrets = self.manifests.values().flat_map(|manifest| &manifest.secrets);
        let secrets: HashMap<_, _> =
            secrets.map(|secret| ((&secret.namespace, &secret.name), &secret.content)).collect();
        let (mut configs, mut seen, mut faults) = (BTreeMap::new(), HashMap::new(), Vec::new());
        for (path, manifest) in &self.manifests {
            for policy in &manifest.policies {
                let key = format!("{}/{}", policy.namespace, policy.name);
                if let Some(first) = seen.insert(key.clone(), path) {
                    let message = format!(
                        "policy `{key}` is also defined in {}; rename or remove one",
                        first.display()
                    );
                    faults.push(
                        manifest.fault(&policy.place, &Problem { field: "metadata.name".into(), message }),
                    );
                    configs.remove(&key);
                    configs.extend(self.configs.get(&key).map(|last| (key, last.clone())));
                    continue;
                }
                let lookup = |wanted: &SecretRef| {
                    let given = self
                        .given
                        .iter()
                        .rfind(|given| given.reference == *wanted)
                        .map(|given| given.value.as_bytes());
                    let stored = || {
                        Some(secrets.get(&(&policy.namespace, &wanted.name))?.get(&wanted.key)?.as_slice())
                    };
                    let assumed = || {
                        self.draft_for.as_ref().map(|_| draft::stand_in(&policy.content, wanted).as_bytes())
                    };
                    given.or_else(stored).or_else(assumed).map(|value| String::from_utf8_lossy(value).into_owned()).ok_or_else(|| {
                        let SecretRef { name, key } = wanted;
                        let namespace = &policy.namespace;
                        format!("no Secret `{name}` with key `{key}` in namespace `{namespace}`; add its manifest, or pass `--secret {name}/{key}=env:VAR`")
                    })
                };
                let source = Source {
                    namespace: &policy.namespace,
                    name: &policy.name,
                    spec: &policy.content,
                    install_namespace: self.draft_for.as_deref().filter(|home| !home.is_empty()),
                };
                let resolution =
                    GatewayConfig::resolve(&source, &lookup, grants.of(&key), self.configs.get(&key));
                faults
                    .extend(resolution.problems.iter().map(|problem| manifest.fault(&policy.place, problem)));
                configs.extend(resolution.config.map(|config| (key, config)));
            }
        }
        self.configs = configs;
        faults
    }

    /// Fails unless there is a policy and none of these faults. `path` is what the user named.
    pub fn ensure_sound(&self, faults: &[Fault], path: &Path) -> anyhow::Result<()> {
        anyhow::ensure!(
            faults.is_empty(),
            "{}",
            faults.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")
        );
        anyhow::ensure!(
            !self.configs.is_empty(),
            "{} holds no GatePolicy; pass a manifest with `kind: GatePolicy`, or a folder of them",
            path.display()
        );
        Ok(())
    }

    /// What to serve.
    pub fn configs(&self) -> impl Iterator<Item = &GatewayConfig> {
        self.configs.values()
    }
}

#[cfg(test)]
mod tests;
