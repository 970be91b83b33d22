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
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams};
use kube::runtime::events::EventType;
use kube::runtime::reflector::ObjectRef;
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::watch;
use toolgate_control::approvals::{Approvals, Grants};
use toolgate_control::cluster::{self, CONFIG_LABEL, Home, Mirror, scopes};
use toolgate_control::process::sleep_until;
use toolgate_control::report::{self, Report};
use toolgate_crds::{CREDENTIAL_LABEL, GatePolicy, GatePolicyStatus, SecretRef};
use toolgate_engine::policy::{GatewayConfig, Resolution, Source};

use crate::events::Events;
use crate::metrics::Metrics;
use crate::slack::{Audience, Channels};
use crate::status::Observed;

const CONCURRENT_WRITES: usize = 16;
/// A change to one policy must not wait while a thousand others get their status.
const STATUSES_IN_A_PASS: usize = 100;
/// How long the report of a gateway that died is kept.
const STALE_REPORT: Duration = Duration::from_secs(300);

/// Policies are read untyped, so that the engine can report a field that the types would reject.
pub struct Controller {
    client: Client,
    kind: ApiResource,
    configs: Api<Secret>,
    leases: Api<Lease>,
    policies: Mirror<DynamicObject>,
    credentials: Mirror<Secret>,
    published: Mirror<Secret>,
    reports: Mirror<Lease>,
    changed: watch::Receiver<()>,
    gateway_url: String,
    events: Events,
    metrics: Metrics,
    channels: watch::Sender<Channels>,
}

/// One policy after a pass, and what it was worked out from.
struct Outcome {
    policy: Arc<DynamicObject>,
    /// The versions of the Secrets that it named.
    secrets: Vec<(ObjectRef<Secret>, Option<String>)>,
    resolution: Resolution,
    /// The Secret that publishes its config.
    wanted: Option<Secret>,
    revision: Option<String>,
    channel: Option<Arc<Audience>>,
}

impl Controller {
    pub async fn start(
        home: &Home,
        gateway_url: &str,
        events: Events,
        metrics: Metrics,
        channels: watch::Sender<Channels>,
    ) -> anyhow::Result<Self> {
        let (Home { client, watched, namespace, .. }, (signal, changed)) = (home, watch::channel(()));
        let kind = ApiResource::erase::<GatePolicy>(&());
        let (policies, credentials, published, reports) = tokio::try_join!(
            Mirror::of(
                scopes(client, watched, &kind, Api::namespaced_with),
                kind.clone(),
                None,
                signal.clone()
            ),
            Mirror::of(
                scopes(client, watched, &(), |client, namespace, ()| Api::namespaced(client, namespace)),
                (),
                Some(CREDENTIAL_LABEL),
                signal.clone()
            ),
            Mirror::of(vec![home.own()], (), Some(CONFIG_LABEL), signal.clone()),
            Mirror::of(vec![home.own()], (), Some(report::LABEL), signal),
        )?;
        tracing::info!(
            "watching {} policies; gateway config goes to namespace {namespace}",
            policies.state().len()
        );
        Ok(Self {
            client: client.clone(),
            kind,
            configs: home.own(),
            leases: home.own(),
            policies,
            credentials,
            published,
            reports,
            changed,
            gateway_url: gateway_url.into(),
            events,
            metrics,
            channels,
        })
    }

    /// Runs for ever.
    pub async fn run(mut self, approvals: &Approvals) {
        let (mut outcomes, mut requests) = (HashMap::new(), approvals.changes());
        loop {
            self.changed.mark_unchanged();
            let now = Timestamp::now();
            let (grants, timer) = (approvals.grants(now), self.metrics.reconcile_seconds.start_timer());
            outcomes = self.resolve_all(outcomes, &grants);
            let channels = outcomes.values().filter_map(|outcome| {
                Some((outcome.resolution.config.as_ref()?.key(), outcome.channel.clone()?))
            });
            self.channels.send_replace(Some(channels.collect()));
            let (gateways, lapses) = self.live_gateways(now).await;
            // A policy is not served before the baselines that restrict it, and config goes before status.
            let (baselines, others): (Vec<_>, Vec<_>) = outcomes.values().partition(|outcome| {
                outcome.resolution.config.as_ref().is_some_and(|config| config.spec.baseline)
            });
            let mut failed = failures(baselines.iter().map(|outcome| self.publish(outcome))).await;
            // Those that are served already must still get their rotated Secrets.
            let is_served = |outcome: &Outcome| {
                outcome.wanted.as_ref().is_some_and(|wanted| self.published(&wanted.name_any()).is_some())
            };
            let due: Vec<_> =
                others.into_iter().filter(|outcome| failed.is_empty() || is_served(outcome)).collect();
            failed.extend(failures(due.iter().map(|outcome| self.publish(outcome))).await);
            failed.extend(self.sweep_orphans(&outcomes).await);
            let (statuses, mut counts) = (self.statuses(&outcomes, &gateways), [0; 3]);
            for (.., status) in &statuses {
                let holds = |index| {
                    status
                        .conditions
                        .get(index)
                        .is_some_and(|condition: &Condition| condition.status == "True")
                };
                let [ready, pending, invalid] = &mut counts;
                *(if holds(1) {
                    ready
                } else if holds(0) {
                    pending
                } else {
                    invalid
                }) += 1;
            }
            self.metrics.policies.iter().zip(counts).for_each(|(gauge, count)| gauge.set(count));
            let mut stale = statuses.iter().filter(|(_, previous, status)| previous != status);
            failed.extend(
                failures(
                    stale
                        .by_ref()
                        .take(STATUSES_IN_A_PASS)
                        .map(|(outcome, previous, status)| self.tell(outcome, previous, status)),
                )
                .await,
            );
            let is_behind = stale.next().is_some();
            timer.observe_duration();
            self.metrics
                .reconciles
                .get(usize::from(!failed.is_empty()))
                .into_iter()
                .for_each(|count| count.inc());
            if let Some(error) = failed.first() {
                tracing::warn!("{} writes failed, and will be tried again: {error}", failed.len());
            }
            let retry = (is_behind || !failed.is_empty()).then(|| now + Duration::from_secs(1));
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
            install_namespace: self.configs.namespace(),
        };
        let resolution = GatewayConfig::resolve(&source, &lookup, grants, last_good.as_ref());
        let wanted = resolution.config.as_ref().and_then(|config| cluster::config_secret(config).ok());
        let config = resolution.config.as_ref();
        let (revision, channel) =
            (config.map(GatewayConfig::revision), config.map(Audience::of).map(Arc::new));
        Outcome { policy, secrets: named.into_inner(), resolution, wanted, revision, channel }
    }

    fn version_of(&self, secret: &ObjectRef<Secret>) -> Option<String> {
        self.credentials.get(secret)?.resource_version()
    }

    fn published(&self, name: &str) -> Option<Arc<Secret>> {
        self.published.get(&ObjectRef::new(name).within(self.configs.namespace()?))
    }

    /// What each live gateway runs, and when the first report lapses.
    async fn live_gateways(&self, now: Timestamp) -> (Vec<Report>, Option<Timestamp>) {
        let mut live = Vec::new();
        for lease in self.reports.state() {
            match Report::of_lease(&lease) {
                Some((report, until)) if now < until => live.push((report, until)),
                Some((_, until)) if now < until + STALE_REPORT => {}
                _ => drop(self.leases.delete(&lease.name_any(), &DeleteParams::default()).await),
            }
        }
        let lapses = live.iter().map(|(_, until)| *until).min();
        (live.into_iter().map(|(report, _)| report).collect(), lapses)
    }

    async fn sweep_orphans(&self, outcomes: &HashMap<String, Outcome>) -> Vec<String> {
        let is_orphan = |name: &String| outcomes.get(name).is_none_or(|outcome| outcome.wanted.is_none());
        let orphans = self.published.state().into_iter().map(|secret| secret.name_any()).filter(is_orphan);
        let delete = async |name: String| match self.configs.delete(&name, &DeleteParams::default()).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            deleted => deleted.map(drop),
        };
        failures(orphans.map(delete)).await
    }

    async fn publish(&self, outcome: &Outcome) -> kube::Result<()> {
        let is_current = |wanted: &&Secret| {
            self.published(&wanted.name_any()).is_some_and(|secret| secret.data == wanted.data)
        };
        if let Some(wanted) = outcome.wanted.as_ref().filter(|wanted| !is_current(wanted)) {
            self.configs.patch(&wanted.name_any(), &cluster::owned(), &Patch::Apply(wanted)).await?;
        }
        Ok(())
    }

    /// Each policy's status as it is, and as it should be.
    fn statuses<'o>(
        &self,
        outcomes: &'o HashMap<String, Outcome>,
        gateways: &[Report],
    ) -> Vec<(&'o Outcome, GatePolicyStatus, GatePolicyStatus)> {
        let compare = |outcome: &'o Outcome| {
            let stored = outcome
                .policy
                .data
                .get("status")
                .and_then(|status| serde::Deserialize::deserialize(status).ok());
            let previous: GatePolicyStatus = stored.unwrap_or_default();
            let observed = Observed {
                generation: outcome.policy.meta().generation,
                resolution: &outcome.resolution,
                revision: outcome.revision.as_deref(),
                gateways,
                gateway_url: &self.gateway_url,
            };
            let status = observed.status(&previous, Timestamp::now());
            (outcome, previous, status)
        };
        outcomes.values().map(compare).collect()
    }

    async fn tell(
        &self,
        outcome: &Outcome,
        previous: &GatePolicyStatus,
        status: &GatePolicyStatus,
    ) -> kube::Result<()> {
        let Outcome { policy, resolution, .. } = outcome;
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
            patched => drop(patched?),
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

/// Makes some writes, several at a time, and answers why any failed.
async fn failures(writes: impl Iterator<Item = impl Future<Output = kube::Result<()>>>) -> Vec<String> {
    let done = stream::iter(writes.collect::<Vec<_>>()).buffer_unordered(CONCURRENT_WRITES);
    done.filter_map(async |done| done.err().map(|error| cluster::describe(&error))).collect().await
}
