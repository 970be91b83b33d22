//! How the operator and the gateways talk: through objects in the install namespace.
//!
//! The operator publishes one labelled Secret per policy. Each gateway keeps a Lease that lists the
//! revisions it runs.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PatchParams};
use kube::runtime::reflector::{self, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use toolgate_engine::keys::sha256;
use toolgate_engine::policy::GatewayConfig;
use toolgate_engine::text::root_cause;

/// Selects the published configs.
pub const CONFIG_LABEL: &str = "toolgate.dev/gateway-config";
/// Selects the gateways' reports.
pub const GATEWAY_LABEL: &str = "toolgate.dev/gateway";
/// How often a gateway renews its report. It counts for three times as long.
pub const REPORT_EVERY: Duration = Duration::from_secs(10);

const CONFIG_KEY: &str = "config.json";
const POLICY_ANNOTATION: &str = "toolgate.dev/policy";
const REVISIONS_ANNOTATION: &str = "toolgate.dev/revisions";

/// The revision of each policy, by `namespace/name`.
pub type Revisions = BTreeMap<String, String>;

/// For server-side apply.
pub fn owned() -> PatchParams {
    PatchParams::apply("toolgate").force()
}

/// The name of the Secret that holds the config of the policy `namespace/name`.
pub fn config_name(policy: &str) -> String {
    let digest = sha256(policy.as_bytes());
    format!("toolgate-config-{:016x}", u64::from_be_bytes(digest.first_chunk().copied().unwrap_or_default()))
}

/// The Secret that publishes a config.
pub fn config_secret(config: &GatewayConfig) -> serde_json::Result<Secret> {
    let content = k8s_openapi::ByteString(serde_json::to_vec(config)?);
    let metadata = labelled(config_name(&config.key()), CONFIG_LABEL, POLICY_ANNOTATION, config.key());
    Ok(Secret { metadata, data: Some([(CONFIG_KEY.into(), content)].into()), ..Secret::default() })
}

/// The policy that a published Secret is for, and its config.
pub fn read_config(secret: &Secret) -> (String, Result<GatewayConfig, String>) {
    let content = secret.data.as_ref().and_then(|data| data.get(CONFIG_KEY));
    let policy = secret.annotations().get(POLICY_ANNOTATION).cloned().unwrap_or_default();
    (policy, GatewayConfig::decode(content.map_or(&[], |content| &content.0)))
}

/// A gateway's report.
pub fn report(gateway: &str, revisions: &Revisions) -> serde_json::Result<Lease> {
    let spec = LeaseSpec { renew_time: Some(MicroTime(Timestamp::now())), ..LeaseSpec::default() };
    let metadata =
        labelled(gateway.into(), GATEWAY_LABEL, REVISIONS_ANNOTATION, serde_json::to_string(revisions)?);
    Ok(Lease { metadata, spec: Some(spec) })
}

/// What a report says, and until when it counts.
pub fn read_report(lease: &Lease) -> Option<(Revisions, Timestamp)> {
    let revisions = serde_json::from_str(lease.annotations().get(REVISIONS_ANNOTATION)?).ok()?;
    Some((revisions, lease.spec.as_ref()?.renew_time.as_ref()?.0 + 3 * REPORT_EVERY))
}

fn labelled(name: String, label: &str, annotation: &str, value: String) -> ObjectMeta {
    ObjectMeta {
        name: Some(name),
        labels: Some([(label.into(), "true".into())].into()),
        annotations: Some([(annotation.into(), value)].into()),
        ..ObjectMeta::default()
    }
}

/// An API error in one line, without Rust's own detail.
pub fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => format!("the API server is unreachable: {}", root_cause(other)),
    }
}

/// Retries a broken watch every second or so: a long pause would hold up decisions.
struct Steady;

impl Iterator for Steady {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        Some(Duration::from_millis(rand::random_range(500..1500)))
    }
}

impl kube::runtime::utils::Backoff for Steady {
    fn reset(&mut self) {}
}

/// The changes to the objects with this label, or to all. It logs its errors and never ends.
pub fn changes<K>(api: Api<K>, label: Option<&str>) -> impl Stream<Item = watcher::Event<K>> + Send + use<K>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let config = label.map_or_else(watcher::Config::default, |label| {
        watcher::Config::default().labels(&format!("{label}=true"))
    });
    let (url, mut failing) = (api.resource_url().to_owned(), false);
    watcher(api, config).backoff(Steady).filter_map(move |event| {
        match &event {
            Err(error) if !failing => tracing::warn!("cannot watch {url}, and keeps trying: {error}"),
            _ => {}
        }
        failing = event.is_err() || failing && matches!(event, Ok(watcher::Event::Init));
        std::future::ready(event.ok())
    })
}

/// A copy of some objects that keeps itself current and signals `changed`. It is answered once whole.
pub async fn mirror<K>(
    api: Api<K>,
    kind: K::DynamicType,
    label: Option<&str>,
    changed: watch::Sender<()>,
) -> anyhow::Result<Store<K>>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
    K::DynamicType: Eq + std::hash::Hash + Clone + Send + Sync,
{
    let mut writer = reflector::store::Writer::new(kind);
    let store = writer.as_reader();
    tokio::spawn(changes(api, label).for_each(move |event| {
        writer.apply_watcher_event(&event.modify(|object| object.meta_mut().managed_fields = None));
        changed.send_replace(());
        std::future::ready(())
    }));
    store.wait_until_ready().await?;
    Ok(store)
}
