//! The policies being served. A call reads one catalog, and a change swaps in another.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use toolgate_control::cluster::Revisions;
use toolgate_engine::keys::KeyHash;
use toolgate_engine::policy::{Caller, GatewayConfig, Policy};
use toolgate_engine::scan::{Credentials, Detector};
use toolgate_engine::verdict::{Reason, Refusal};

use crate::model::Model;
use crate::{Gateway, upstream};

/// A policy with what serving it needs.
#[derive(Clone)]
pub struct Service {
    pub policy: Arc<Policy>,
    pub client: Arc<upstream::Client>,
    pub risk_model: Option<Arc<Model>>,
    pub result_model: Option<Arc<Model>>,
    config: Arc<GatewayConfig>,
    /// The credentials of every policy in the namespace.
    held: Arc<Credentials>,
}

impl Service {
    pub fn detector(&self) -> Detector<'_> {
        self.policy.egress.detector(&self.held)
    }
}

/// One agent under one policy.
#[derive(Clone)]
pub struct Route {
    pub service: Arc<Service>,
    pub caller: Arc<Caller>,
}

#[derive(Default)]
pub struct Catalog {
    services: HashMap<String, Arc<Service>>,
    routes: HashMap<Arc<str>, Vec<Route>>,
    agents_by_key: HashMap<KeyHash, Arc<str>>,
    /// How much of a conversation's history the most patient loop limit needs.
    pub history: (usize, Duration),
}

impl Catalog {
    pub fn agent_with_key(&self, key: &KeyHash) -> Option<Arc<str>> {
        self.agents_by_key.get(key).cloned()
    }

    /// The policies that admit an agent.
    pub fn routes(&self, agent: &str) -> &[Route] {
        self.routes.get(agent).map_or(&[], Vec::as_slice)
    }

    pub fn service(&self, policy: &str) -> Option<&Arc<Service>> {
        self.services.get(policy)
    }

    /// A policy that does not admit the agent looks like one that does not exist.
    pub fn route(&self, policy: &str, agent: &str) -> Result<Route, Refusal> {
        let route = |service: &Arc<Service>| {
            Some(Route { caller: service.policy.agents.get(agent)?.clone(), service: service.clone() })
        };
        self.services.get(policy).and_then(route).ok_or_else(no_such_service)
    }

    pub fn revisions(&self) -> Revisions {
        self.services.iter().map(|(key, service)| (key.clone(), service.policy.revision.clone())).collect()
    }

    fn new(services: Vec<Service>, model_key: Option<&String>) -> Self {
        let mut secrets: HashMap<String, Vec<String>> = HashMap::new();
        for Service { policy, .. } in &services {
            secrets.entry(policy.namespace.clone()).or_default().extend(policy.secrets().cloned());
        }
        let held: HashMap<_, _> = secrets
            .into_iter()
            .map(|(namespace, values)| {
                (namespace, Arc::new(Credentials::to_block(values.iter().chain(model_key))))
            })
            .collect();
        let mut catalog = Self::default();
        for service in services {
            let service = Arc::new(Service {
                held: held.get(&service.policy.namespace).cloned().unwrap_or_default(),
                ..service
            });
            for caller in service.policy.agents.values() {
                catalog.agents_by_key.extend(caller.key.map(|key| (key, caller.id.clone())));
                catalog
                    .routes
                    .entry(caller.id.clone())
                    .or_default()
                    .push(Route { service: service.clone(), caller: caller.clone() });
            }
            for limit in service.policy.loop_limits() {
                catalog.history = (catalog.history.0.max(limit.depth()), catalog.history.1.max(limit.window));
            }
            catalog.services.insert(service.policy.key.clone(), service);
        }
        catalog
    }
}

pub fn no_such_service() -> Refusal {
    Refusal::new(Reason::NotFound, "this agent has no such service; check the URL and the policy's `agents`")
}

impl Gateway {
    /// Serves exactly these policies. One that cannot be loaded keeps what it had, and is answered with the cause.
    pub fn load(
        &self,
        configs: impl IntoIterator<Item = (String, Result<GatewayConfig, String>)>,
    ) -> Vec<String> {
        let (previous, mut failures) = (self.catalog.load_full(), Vec::new());
        let load = |(key, config): (String, Result<GatewayConfig, String>)| {
            let last = previous.service(&key).map(Arc::as_ref);
            config.and_then(|config| self.service(config, last)).map(Some).unwrap_or_else(|cause| {
                failures.push(format!("policy {key} cannot be loaded: {cause}"));
                last.cloned()
            })
        };
        self.catalog.store(Arc::new(Catalog::new(
            configs.into_iter().filter_map(load).collect(),
            self.models.defaults.model.key.as_ref(),
        )));
        failures
    }

    /// Warns of the changes that did not take effect.
    pub fn report(&self, failures: &[String]) {
        self.metrics.reload_failures.inc_by(u64::from(!failures.is_empty()));
        failures.iter().for_each(|failure| tracing::warn!("{failure} (the last good policy stays)"));
    }

    fn service(&self, config: GatewayConfig, last: Option<&Service>) -> Result<Service, String> {
        if let Some(unchanged) = last.filter(|last| *last.config == config) {
            return Ok(unchanged.clone());
        }
        let policy = Policy::compile(&config)
            .map_err(|problems| problems.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))?;
        // Its connections and its OAuth token outlive a change to the rules.
        let same_upstream = |last: &&Service| {
            let (old, new) = (&last.policy.upstream, &policy.upstream);
            (&old.url, &old.credential, &old.ca) == (&new.url, &new.credential, &new.ca)
        };
        let client = match last.filter(same_upstream) {
            Some(last) => last.client.clone(),
            None => Arc::new(upstream::Client::new(&policy, &self.pools)?),
        };
        let model = |settings: Option<&_>| {
            settings.map(|settings| self.models.get(settings, &self.pools, &self.metrics)).transpose()
        };
        let nothing_of_its_own = self.models.defaults.model.url.as_ref().map(|_| Default::default());
        let risk_model = model(
            policy
                .risk
                .model
                .as_ref()
                .or(nothing_of_its_own.as_ref())
                .filter(|_| !policy.risk.tiers.is_empty()),
        )?;
        let result_model = model(policy.result_model.as_ref())?;
        tracing::info!("serving policy {} at revision {}", policy.key, policy.revision);
        Ok(Service {
            policy: Arc::new(policy),
            client,
            risk_model,
            result_model,
            config: Arc::new(config),
            held: Arc::default(),
        })
    }
}
