//! The GatePolicy controller.
//!
//! After any change it compares everything that should be published with everything that is. So a
//! config whose policy went away while the operator was down needs no finalizer to be swept.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams};
use kube::runtime::events::EventType;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::watch;
use toolgate_control::approvals::{Approvals, Grants};
use toolgate_control::cluster::{self, CONFIG_LABEL, GATEWAY_LABEL, Revisions, mirror};
use toolgate_control::process::sleep_until;
use toolgate_crds::{CREDENTIAL_LABEL, GatePolicy, GatePolicyStatus, SecretRef};
use toolgate_engine::policy::{GatewayConfig, Problem, Resolution, Source};

use crate::events::Events;
use crate::status::Observed;

const CONCURRENT_WRITES: usize = 16;
/// How long the report of a gateway that died is kept.
const STALE_REPORT: Duration = Duration::from_secs(300);

/// Policies are read untyped, so that the engine can report a field that the types would reject.
pub struct Controller {
    client: Client,
    kind: ApiResource,
    configs: Api<Secret>,
    leases: Api<Lease>,
    policies: Store<DynamicObject>,
    credentials: Store<Secret>,
    published: Store<Secret>,
    reports: Store<Lease>,
    changed: watch::Receiver<()>,
    gateway_url: String,
    events: Events,
}

/// One policy after a pass, and what it was worked out from.
struct Outcome {
    policy: Arc<DynamicObject>,
    /// The versions of the Secrets that it named.
    secrets: Vec<(ObjectRef<Secret>, Option<String>)>,
    resolution: Resolution,
    /// The Secret that publishes its config.
    wanted: Option<Secret>,
}

impl Controller {
    pub async fn start(
        client: Client,
        namespace: &str,
        gateway_url: String,
        events: Events,
    ) -> anyhow::Result<Self> {
        let (signal, changed) = watch::channel(());
        let kind = ApiResource::erase::<GatePolicy>(&());
        let (configs, leases) =
            (Api::namespaced(client.clone(), namespace), Api::namespaced(client.clone(), namespace));
        let (policies, credentials, published, reports) = tokio::try_join!(
            mirror(Api::all_with(client.clone(), &kind), kind.clone(), None, signal.clone()),
            mirror(Api::all(client.clone()), (), Some(CREDENTIAL_LABEL), signal.clone()),
            mirror(configs.clone(), (), Some(CONFIG_LABEL), signal.clone()),
            mirror(leases.clone(), (), Some(GATEWAY_LABEL), signal),
        )?;
        tracing::info!("watching {} policies; gateway config goes to namespace {namespace}", policies.len());
        Ok(Self {
            client,
            kind,
            configs,
            leases,
            policies,
            credentials,
            published,
            reports,
            changed,
            gateway_url,
            events,
        })
    }

    /// Runs for ever.
    pub async fn run(mut self, approvals: &Approvals) {
        let (mut outcomes, mut requests) = (HashMap::new(), approvals.changes());
        loop {
            self.changed.mark_unchanged();
            let now = Timestamp::now();
            let grants = approvals.grants(now);
            outcomes = self.resolve_all(outcomes, &grants);
            let (gateways, lapses) = self.live_gateways(now).await;
            let mut failed = self.sweep_orphans(&outcomes).await;
            let writes: Vec<_> =
                outcomes.values().map(|outcome| self.reconcile(outcome, &gateways)).collect();
            failed.extend(
                stream::iter(writes)
                    .buffer_unordered(CONCURRENT_WRITES)
                    .filter_map(async |done| done.err())
                    .collect::<Vec<_>>()
                    .await,
            );
            if let Some(error) = failed.first() {
                tracing::warn!("{} writes failed, and will be tried again: {error}", failed.len());
            }
            let retry = failed.first().map(|_| now + Duration::from_secs(1));
            let grants_change =
                async { while requests.changed().await.is_ok() && approvals.grants(now) == grants {} };
            tokio::select! {
                _ = self.changed.changed() => {}
                () = grants_change => {}
                () = sleep_until([retry, lapses, grants.next_end()].into_iter().flatten().min()) => {}
            }
        }
    }

    /// Each policy's outcome, by the name of its config. One whose inputs are unchanged is kept.
    fn resolve_all(
        &self,
        mut previous: HashMap<String, Outcome>,
        grants: &Grants,
    ) -> HashMap<String, Outcome> {
        let resolve = |policy: Arc<DynamicObject>| {
            let key = format!("{}/{}", policy.namespace().unwrap_or_default(), policy.name_any());
            let (name, grants) = (cluster::config_name(&key), grants.of(&key));
            let identity = |policy: &DynamicObject| (policy.uid(), policy.meta().generation);
            let outcome = match previous.remove(&name) {
                Some(last)
                    if identity(&last.policy) == identity(&policy)
                        && last
                            .secrets
                            .iter()
                            .all(|(secret, version)| self.version_of(secret) == *version)
                        && last.resolution.config.as_ref().is_none_or(|config| config.grants == grants) =>
                {
                    Outcome { policy, ..last }
                }
                // A policy that was deleted and made again does not inherit its predecessor's config.
                Some(last) => {
                    let last_good = last.resolution.config.filter(|_| last.policy.uid() == policy.uid());
                    self.resolve(policy, grants, last_good)
                }
                None => {
                    let was_served = policy.data.pointer("/status/revision").is_some();
                    let last_good = self
                        .published(&name)
                        .filter(|_| was_served)
                        .and_then(|secret| cluster::read_config(&secret).1.ok());
                    self.resolve(policy, grants, last_good)
                }
            };
            (name, outcome)
        };
        self.policies.state().into_iter().map(resolve).collect()
    }

    fn resolve(
        &self,
        policy: Arc<DynamicObject>,
        grants: &[toolgate_engine::approval::Grant],
        last_good: Option<GatewayConfig>,
    ) -> Outcome {
        let (namespace, named) =
            (policy.namespace().unwrap_or_default(), std::cell::RefCell::new(Vec::new()));
        let lookup = |SecretRef { name, key }: &SecretRef| {
            let reference = ObjectRef::new(name).within(&namespace);
            let secret = self.credentials.get(&reference);
            named
                .borrow_mut()
                .push((reference, secret.as_ref().and_then(|secret| secret.resource_version())));
            let secret = secret.ok_or_else(|| {
                format!("no Secret `{name}` with the label {CREDENTIAL_LABEL}=true in this namespace; create or label it")
            })?;
            let value = secret.data.as_ref().and_then(|data| data.get(key));
            let value = value
                .ok_or_else(|| format!("Secret `{name}` has no key `{key}`; add it, or name another"))?;
            Ok(String::from_utf8_lossy(&value.0).into_owned())
        };
        let source = Source {
            namespace: &namespace,
            name: &policy.name_any(),
            spec: policy.data.get("spec").unwrap_or(&Value::Null),
        };
        let mut resolution = GatewayConfig::resolve(&source, &lookup, grants, last_good.as_ref());
        let mut wanted = resolution.config.as_ref().and_then(|config| cluster::config_secret(config).ok());
        let size: usize = wanted
            .iter()
            .flat_map(|secret| secret.data.iter().flatten())
            .map(|(_, value)| value.0.len())
            .sum();
        if size > 1 << 20 {
            let message = "with its Secrets the policy is larger than 1 MiB; split it".into();
            resolution.problems.push(Problem { field: "spec".into(), message });
            wanted = last_good.as_ref().and_then(|config| cluster::config_secret(config).ok());
            resolution.config = last_good;
        }
        Outcome { policy, secrets: named.into_inner(), resolution, wanted }
    }

    fn version_of(&self, secret: &ObjectRef<Secret>) -> Option<String> {
        self.credentials.get(secret)?.resource_version()
    }

    fn published(&self, name: &str) -> Option<Arc<Secret>> {
        self.published.get(&ObjectRef::new(name).within(self.configs.namespace()?))
    }

    /// What each live gateway runs, and when the first report lapses.
    async fn live_gateways(&self, now: Timestamp) -> (Vec<Revisions>, Option<Timestamp>) {
        let mut live = Vec::new();
        for lease in self.reports.state() {
            match cluster::read_report(&lease) {
                Some((revisions, until)) if now < until => live.push((revisions, until)),
                Some((_, until)) if now < until + STALE_REPORT => {}
                _ => drop(self.leases.delete(&lease.name_any(), &DeleteParams::default()).await),
            }
        }
        let lapses = live.iter().map(|(_, until)| *until).min();
        (live.into_iter().map(|(revisions, _)| revisions).collect(), lapses)
    }

    async fn sweep_orphans(&self, outcomes: &HashMap<String, Outcome>) -> Vec<String> {
        let is_orphan = |name: &String| outcomes.get(name).is_none_or(|outcome| outcome.wanted.is_none());
        let orphans = self.published.state().into_iter().map(|secret| secret.name_any()).filter(is_orphan);
        let delete = async |name: String| match self.configs.delete(&name, &DeleteParams::default()).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => None,
            deleted => deleted.err().map(|error| cluster::describe(&error)),
        };
        stream::iter(orphans)
            .map(delete)
            .buffer_unordered(CONCURRENT_WRITES)
            .filter_map(std::future::ready)
            .collect()
            .await
    }

    async fn reconcile(&self, outcome: &Outcome, gateways: &[Revisions]) -> Result<(), String> {
        let Outcome { policy, resolution, wanted, .. } = outcome;
        let is_current = |wanted: &&Secret| {
            self.published(&wanted.name_any()).is_some_and(|secret| secret.data == wanted.data)
        };
        if let Some(wanted) = wanted.as_ref().filter(|wanted| !is_current(wanted)) {
            let applied =
                self.configs.patch(&wanted.name_any(), &cluster::owned(), &Patch::Apply(wanted)).await;
            applied.map_err(|error| cluster::describe(&error))?;
        }

        let stored = policy.data.get("status").and_then(|status| serde_json::from_value(status.clone()).ok());
        let previous: GatePolicyStatus = stored.unwrap_or_default();
        let observed = Observed {
            generation: policy.meta().generation,
            resolution,
            gateways,
            gateway_url: &self.gateway_url,
        };
        let status = observed.status(&previous, Timestamp::now());
        if status == previous {
            return Ok(());
        }
        // The version keeps a pass over a stale copy from announcing the same change twice.
        let patch = json!({
            "metadata": {"resourceVersion": policy.resource_version()},
            "status": {"conditions": status.conditions, "revision": status.revision, "url": status.url},
        });
        let api = Api::<DynamicObject>::namespaced_with(
            self.client.clone(),
            &policy.namespace().unwrap_or_default(),
            &self.kind,
        );
        match api.patch_status(&policy.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await {
            Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => return Ok(()),
            patched => drop(patched.map_err(|error| cluster::describe(&error))?),
        }
        if let Some(accepted) =
            status.conditions.first().filter(|accepted| previous.conditions.first() != Some(accepted))
        {
            let kind = if resolution.problems.is_empty() { EventType::Normal } else { EventType::Warning };
            self.events
                .record(&policy.object_ref(&self.kind), kind, &accepted.reason, &accepted.message)
                .await;
        }
        Ok(())
    }
}
