//! The gateway config: a policy, its Secrets and its live grants, as one versioned value.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use toolgate_crds::{GatePolicySpec, SecretRef};

use super::problem::{Problems, read_all};
use super::{Baseline, Policy, Problem};
use crate::approval::Grant;

const FORMAT: u32 = 1;

/// Looks up a Secret's key in the policy's namespace, or says what to do about its absence.
pub type Secrets<'a> = &'a dyn Fn(&SecretRef) -> Result<String, String>;

/// All that a gateway needs to serve one policy. It holds credentials, so it has no `Debug`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GatewayConfig {
    version: u32,
    /// The policy's namespace.
    pub namespace: String,
    /// The policy's name.
    pub name: String,
    /// The policy.
    pub spec: GatePolicySpec,
    /// The values that the policy names, by `name/key`.
    secrets: BTreeMap<String, String>,
    /// Standing grants.
    pub grants: Vec<Grant>,
}

/// A policy as its author last wrote it.
pub struct Source<'a> {
    /// Its namespace.
    pub namespace: &'a str,
    /// Its name.
    pub name: &'a str,
    /// Its `spec`, not yet checked.
    pub spec: &'a serde_json::Value,
    /// The only namespace in which a baseline counts, where there is one.
    pub install_namespace: Option<&'a str>,
}

/// What to serve for a policy, and what is wrong with it.
pub struct Resolution {
    /// The new config; after a broken edit, the last good one; or nothing.
    pub config: Option<GatewayConfig>,
    /// Empty if the policy is accepted.
    pub problems: Vec<Problem>,
}

impl GatewayConfig {
    /// Turns a policy into the config to serve. If it is broken, the spec of `last_good` is served
    /// with today's Secrets, so that a revoked credential never outlives its Secret.
    pub fn resolve(
        source: &Source,
        secrets: Secrets,
        grants: &[Grant],
        last_good: Option<&Self>,
    ) -> Resolution {
        let build = |spec| Self::build(source, spec, secrets, grants, last_good);
        let (spec, unread) = read_all("spec", source.spec.clone());
        let built = match (spec.map(build), unread.is_empty()) {
            (Some(built), true) => built,
            // What a dropped field leaves missing follows from a problem that is already listed.
            (built, _) => {
                let is_news = |new: &Problem| unread.iter().all(|old| !old.touches(new));
                let more: Vec<_> =
                    built.and_then(Result::err).into_iter().flatten().filter(is_news).collect();
                Err([unread, more].concat())
            }
        };
        match built {
            Ok(config) => Resolution { config: Some(config), problems: Vec::new() },
            Err(problems) => {
                Resolution { config: last_good.and_then(|last| build(last.spec.clone()).ok()), problems }
            }
        }
    }

    fn build(
        source: &Source,
        spec: GatePolicySpec,
        secrets: Secrets,
        grants: &[Grant],
        last_good: Option<&Self>,
    ) -> Result<Self, Vec<Problem>> {
        let mut missing = Problems::default();
        if let Some(home) = source.install_namespace.filter(|home| spec.baseline && *home != source.namespace)
        {
            missing.add(
                "baseline",
                format!("a baseline counts only in the install namespace; move it to `{home}`"),
            );
        }
        let lookup =
            |(field, reference)| Some((secret_id(reference), missing.keep(field, secrets(reference))?));
        let secrets = secret_refs(&spec).into_iter().filter_map(lookup).collect();
        let (namespace, name) = (source.namespace.into(), source.name.into());
        let config = Self { version: FORMAT, namespace, name, spec, secrets, grants: grants.to_vec() };
        let known_to_compile =
            last_good.is_some_and(|last| last.spec == config.spec && last.secrets == config.secrets);
        if !known_to_compile {
            let compiled = match config.spec.baseline {
                true => Baseline::compile(&config).err(),
                false => Policy::compile(&config).err(),
            };
            let compiled = compiled.into_iter().flatten();
            let fresh: Vec<_> =
                compiled.filter(|new| missing.0.iter().all(|old| old.field != new.field)).collect();
            missing.0.extend(fresh);
        }
        // It is published as one Secret.
        if serde_json::to_vec(&config).is_ok_and(|published| published.len() > 1 << 20) {
            missing.0.push(Problem {
                field: "spec".into(),
                message: "with its Secrets the policy is larger than 1 MiB; split it".into(),
            });
        }
        if missing.0.is_empty() { Ok(config) } else { Err(missing.0) }
    }

    /// Reads a published config.
    pub fn decode(bytes: &[u8]) -> Result<Self, String> {
        // The error's own text could quote a credential.
        let unreadable = |error: serde_json::Error| format!("it cannot be read at column {}", error.column());
        let config: Self = serde_json::from_slice(bytes).map_err(unreadable)?;
        if config.version == FORMAT {
            Ok(config)
        } else {
            Err(format!("it has the later format {}", config.version))
        }
    }

    /// Each Secret that the policy names, and where.
    pub fn secret_refs(&self) -> Vec<(&'static str, &SecretRef)> {
        secret_refs(&self.spec)
    }

    /// `namespace/name`.
    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// A short hash of the spec.
    pub fn revision(&self) -> String {
        let digest = crate::keys::sha256(&serde_json::to_vec(&self.spec).unwrap_or_default());
        hex::encode(digest.first_chunk::<6>().copied().unwrap_or_default())
    }

    /// A Secret's value, without the line break that `echo` and editors leave on it.
    pub(crate) fn secret(&self, reference: &SecretRef) -> Result<&str, String> {
        let value = self.secrets.get(&secret_id(reference)).map_or("", |value| value.trim());
        if value.is_empty() {
            return Err(format!(
                "key `{}` of Secret `{}` is empty; give it a value",
                reference.key, reference.name
            ));
        }
        Ok(value)
    }
}

fn secret_id(reference: &SecretRef) -> String {
    format!("{}/{}", reference.name, reference.key)
}

fn secret_refs(spec: &GatePolicySpec) -> Vec<(&'static str, &SecretRef)> {
    let upstream = spec.upstream.as_ref();
    let auth = upstream.and_then(|upstream| upstream.auth.as_ref());
    let named = [
        ("upstream.auth.bearer.secretRef", auth.and_then(|auth| Some(&auth.bearer.as_ref()?.secret_ref))),
        ("upstream.auth.basic.secretRef", auth.and_then(|auth| Some(&auth.basic.as_ref()?.secret_ref))),
        ("upstream.auth.header.secretRef", auth.and_then(|auth| Some(&auth.header.as_ref()?.secret_ref))),
        (
            "upstream.auth.oauth2.clientSecretRef",
            auth.and_then(|auth| Some(&auth.oauth2.as_ref()?.client_secret_ref)),
        ),
        (
            "risk.model.apiKeySecretRef",
            spec.risk.model.as_ref().and_then(|model| model.api_key_secret_ref.as_ref()),
        ),
        (
            "results.model.apiKeySecretRef",
            spec.results.model.as_ref().and_then(|model| model.api_key_secret_ref.as_ref()),
        ),
        ("upstream.ca.secretRef", upstream.and_then(|upstream| Some(&upstream.ca.as_ref()?.secret_ref))),
    ];
    named.into_iter().filter_map(|(field, reference)| Some((field, reference?))).collect()
}
