//! How the operator and the gateways talk: through objects in the install namespace.
//!
//! The operator publishes one labelled Secret per policy. Each gateway keeps a Lease that lists the
//! revisions it runs.

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{Stream, StreamExt};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, PatchParams};
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use toolgate_engine::keys::sha256;
use toolgate_engine::policy::GatewayConfig;
use toolgate_engine::text::root_cause;

/// Where the documentation installs Toolgate.
pub const USUAL_NAMESPACE: &str = "toolgate-system";
/// Selects the published configs.
pub const CONFIG_LABEL: &str = "toolgate.dev/gateway-config";

const CONFIG_KEY: &str = "config.json";
const POLICY_ANNOTATION: &str = "toolgate.dev/policy";

/// What the operator and the gateways are both told about their cluster.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Installation {
    /// The namespace that Toolgate is installed in [default: that of the pod or the kubeconfig]
    #[arg(long, env = "TOOLGATE_NAMESPACE")]
    namespace: Option<String>,
    /// The only other namespaces to watch, separated by commas [default: all]
    #[arg(long, value_name = "LIST", env = "TOOLGATE_WATCH_NAMESPACES", value_delimiter = ',')]
    watch_namespaces: Vec<String>,
    /// The Secret with the sealing and signing keys; the operator creates it if it is absent
    #[arg(long, value_name = "NAME", env = "TOOLGATE_KEYS_SECRET", default_value = "toolgate-keys")]
    pub keys_secret: String,
    /// What this process is called in its Lease [default: a random name]
    #[arg(long, value_name = "NAME", env = "POD_NAME")]
    pod_name: Option<String>,
}

/// A connection to the cluster that Toolgate is installed in.
#[derive(Clone)]
pub struct Home {
    /// The client.
    pub client: Client,
    /// The install namespace.
    pub namespace: String,
    /// The namespaces to watch; with none, all.
    pub watched: Vec<String>,
    /// This process.
    pub identity: String,
}

impl Installation {
    /// `program` starts the name of a process that is not in a pod.
    pub async fn connect(&self, program: &str) -> anyhow::Result<Home> {
        let client = anyhow::Context::context(Client::try_default().await, "cannot find a cluster")?;
        let namespace = self.namespace.clone().unwrap_or_else(|| client.default_namespace().to_owned());
        let listed =
            self.watch_namespaces.iter().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty());
        let mut watched: Vec<_> = listed.collect();
        watched.extend((!watched.is_empty()).then(|| namespace.clone()));
        watched.sort();
        watched.dedup();
        let identity =
            self.pod_name.clone().unwrap_or_else(|| format!("{program}-{:08x}", rand::random::<u32>()));
        Ok(Home { client, namespace, watched, identity })
    }
}

impl Home {
    /// The objects of a kind in the install namespace.
    pub fn own<K: Resource<Scope = NamespaceResourceScope, DynamicType: Default>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }
}

/// One way in for each namespace, or with none, one for all. `within` makes each of the first kind.
pub fn scopes<K: Resource>(
    client: &Client,
    namespaces: &[String],
    kind: &K::DynamicType,
    within: fn(Client, &str, &K::DynamicType) -> Api<K>,
) -> Vec<Api<K>> {
    match namespaces {
        [] => vec![Api::all_with(client.clone(), kind)],
        _ => namespaces.iter().map(|namespace| within(client.clone(), namespace, kind)).collect(),
    }
}

/// For server-side apply.
pub fn owned() -> PatchParams {
    PatchParams::apply("toolgate").force()
}

/// Sixteen hex digits that stand for a longer name.
pub fn short_id(name: &str) -> String {
    hex::encode(sha256(name.as_bytes()).first_chunk::<8>().copied().unwrap_or_default())
}

/// The name of the Secret that holds the config of the policy `namespace/name`.
pub fn config_name(policy: &str) -> String {
    format!("toolgate-config-{}", short_id(policy))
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

pub(crate) fn labelled(name: String, label: &str, annotation: &str, value: String) -> ObjectMeta {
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

/// A copy of some objects that keeps itself current.
pub struct Mirror<K: Resource<DynamicType: Eq + Hash> + 'static>(Vec<Store<K>>);

impl<K> Mirror<K>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
    K::DynamicType: Eq + Hash + Clone + Send + Sync,
{
    /// Signals `changed` after each change. It is answered once whole.
    pub async fn of(
        scopes: Vec<Api<K>>,
        kind: K::DynamicType,
        label: Option<&str>,
        changed: watch::Sender<()>,
    ) -> anyhow::Result<Self> {
        let follow = |api| {
            let (mut writer, changed) = (reflector::store::Writer::new(kind.clone()), changed.clone());
            let store = writer.as_reader();
            tokio::spawn(changes(api, label).for_each(move |event: watcher::Event<K>| {
                writer.apply_watcher_event(&event.modify(|object| object.meta_mut().managed_fields = None));
                changed.send_replace(());
                std::future::ready(())
            }));
            store
        };
        let stores: Vec<_> = scopes.into_iter().map(follow).collect();
        try_join_all(stores.iter().map(Store::wait_until_ready)).await?;
        Ok(Self(stores))
    }

    /// All of them.
    pub fn state(&self) -> Vec<Arc<K>> {
        self.0.iter().flat_map(Store::state).collect()
    }

    /// One of them.
    pub fn get(&self, key: &ObjectRef<K>) -> Option<Arc<K>> {
        self.0.iter().find_map(|store| store.get(key))
    }
}
