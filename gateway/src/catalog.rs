//! The policies being served. A call reads one catalog, and a change swaps in another.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use toolgate_control::cluster::short_id;
use toolgate_control::report::Report;
use toolgate_crds::{Flow, FlowScope};
use toolgate_engine::keys::KeyHash;
use toolgate_engine::policy::{Baseline, Caller, GatewayConfig, Policy, Problem};
use toolgate_engine::scan::{Credentials, Detector};
use toolgate_engine::text::shorten;
use toolgate_engine::verdict::{Reason, Refusal};

use crate::capacity::{PolicyShares, Share};
use crate::metrics::Series;
use crate::model::Model;
use crate::{Gateway, upstream};

/// A config by its policy's `namespace/name`, or why it cannot be read.
pub type Published = (String, Result<Arc<GatewayConfig>, String>);

/// A policy with what serving it needs.
#[derive(Clone)]
pub struct Service {
    pub policy: Arc<Policy>,
    pub baselines: Arc<[Arc<Baseline>]>,
    pub client: Arc<upstream::Client>,
    pub risk_model: Option<Arc<Model>>,
    pub result_model: Option<Arc<Model>>,
    pub shares: Arc<HashMap<Arc<str>, PolicyShares>>,
    pub series: Arc<Series>,
    config: Arc<GatewayConfig>,
    /// The credentials of every policy in the namespace.
    held: Arc<Credentials>,
}

impl Service {
    pub fn detector(&self) -> Detector<'_> {
        self.policy.egress.detector(&self.held)
    }
}

/// An agent, under all the policies that admit it.
pub struct Agent {
    pub id: Arc<str>,
    pub share: Arc<Share>,
    /// The scopes in which some policy follows what it reads.
    pub flow_scopes: Vec<FlowScope>,
    /// Whether one of them needs more than that it has read something.
    pub is_targeted: bool,
    services: Vec<Arc<Service>>,
}

impl Agent {
    pub fn routes(self: &Arc<Self>) -> impl Iterator<Item = Route> {
        self.services.iter().filter_map(|service| self.route(service))
    }

    fn route(self: &Arc<Self>, service: &Arc<Service>) -> Option<Route> {
        Some(Route {
            caller: service.policy.agents.get(&self.id)?.clone(),
            service: service.clone(),
            agent: self.clone(),
        })
    }
}

/// One agent under one policy.
#[derive(Clone)]
pub struct Route {
    pub service: Arc<Service>,
    pub caller: Arc<Caller>,
    pub agent: Arc<Agent>,
}

#[derive(Default)]
pub struct Catalog {
    services: HashMap<String, Arc<Service>>,
    baselines: BTreeMap<String, (Arc<GatewayConfig>, Arc<Baseline>)>,
    agents: HashMap<Arc<str>, Arc<Agent>>,
    agents_by_key: HashMap<KeyHash, Arc<str>>,
    /// Each namespace's credentials, and their finder.
    held: HashMap<String, (BTreeSet<String>, Arc<Credentials>)>,
    failures: BTreeMap<String, String>,
    /// How much of a conversation's history the most patient loop limit needs.
    pub history: (usize, Duration),
    pub follows_flow: bool,
}

impl Catalog {
    pub fn agent_with_key(&self, key: &KeyHash) -> Option<Arc<str>> {
        self.agents_by_key.get(key).cloned()
    }

    /// An agent that some policy admits.
    pub fn agent(&self, id: &str) -> Result<&Arc<Agent>, Refusal> {
        self.agents.get(id).ok_or_else(no_such_service)
    }

    pub fn policies(&self) -> impl Iterator<Item = &Arc<Policy>> {
        self.services.values().map(|service| &service.policy)
    }

    pub fn service(&self, policy: &str) -> Option<&Arc<Service>> {
        self.services.get(policy)
    }

    /// A policy that does not admit the agent looks like one that does not exist.
    pub fn route(&self, policy: &str, agent: &str) -> Result<Route, Refusal> {
        let agent = self.agent(agent)?;
        self.services.get(policy).and_then(|service| agent.route(service)).ok_or_else(no_such_service)
    }

    /// Each policy and baseline, with its revision and whether it is in Shadow.
    pub fn loaded(&self) -> impl Iterator<Item = (&str, &str, bool)> {
        let baselines =
            self.baselines.values().map(|(_, one)| (one.key.as_str(), one.revision.as_str(), one.shadow));
        self.policies().map(|one| (one.key.as_str(), one.revision.as_str(), one.shadow)).chain(baselines)
    }

    /// Adds the services, once the baselines are in.
    fn fill(&mut self, services: Vec<Service>, previous: &Self, gateway: &Gateway) {
        let mut secrets: HashMap<String, BTreeSet<String>> = HashMap::new();
        for Service { policy, .. } in &services {
            let own = policy.secrets().chain(&gateway.models.defaults.model.key);
            secrets.entry(policy.namespace.clone()).or_default().extend(own.cloned());
        }
        for (namespace, values) in secrets {
            let unchanged = previous.held.get(&namespace).filter(|(before, _)| *before == values);
            let finder = unchanged
                .map_or_else(|| Arc::new(Credentials::to_block(&values)), |(_, finder)| finder.clone());
            self.held.insert(namespace, (values, finder));
        }
        let baselines: Arc<[_]> = self.baselines.values().map(|(_, baseline)| baseline.clone()).collect();
        let mut agents = HashMap::new();
        for service in services {
            let held = self
                .held
                .get(&service.policy.namespace)
                .map(|(_, finder)| finder.clone())
                .unwrap_or_default();
            let service = Arc::new(Service { held, baselines: baselines.clone(), ..service });
            let policy = &service.policy;
            for Caller { id, key, .. } in policy.agents.values().map(Arc::as_ref) {
                self.agents_by_key.extend(key.map(|key| (key, id.clone())));
                let agent = agents.entry(id.clone()).or_insert_with(|| Agent {
                    id: id.clone(),
                    share: gateway.capacity.of_agent(id),
                    flow_scopes: Vec::new(),
                    is_targeted: false,
                    services: Vec::new(),
                });
                agent.services.push(service.clone());
                agent.is_targeted |= policy.flow == Flow::Targeted;
                if policy.flow != Flow::None && !agent.flow_scopes.contains(&policy.flow_scope) {
                    agent.flow_scopes.push(policy.flow_scope);
                }
            }
            for limit in policy.loop_limits() {
                self.history = (self.history.0.max(limit.depth()), self.history.1.max(limit.window));
            }
            self.follows_flow |= policy.flow != Flow::None;
            self.services.insert(policy.key.clone(), service);
        }
        self.agents = agents.into_iter().map(|(id, agent)| (id, Arc::new(agent))).collect();
    }
}

fn in_one_line(problems: Vec<Problem>) -> String {
    problems.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
}

pub fn no_such_service() -> Refusal {
    Refusal::new(Reason::NotFound, "this agent has no such service; check the URL and the policy's `agents`")
}

impl Gateway {
    /// Serves exactly these policies. One that cannot be loaded keeps what it had, and is answered with the cause.
    pub fn load(&self, configs: impl IntoIterator<Item = Published>) -> Vec<String> {
        let (previous, mut catalog, mut services) =
            (self.catalog.load_full(), Catalog::default(), Vec::new());
        for (key, config) in configs {
            let (last, last_baseline) =
                (previous.service(&key).map(Arc::as_ref), previous.baselines.get(&key));
            let loaded = config.and_then(|config| match config.spec.baseline {
                true => baseline(config, last_baseline)
                    .map(|baseline| drop(catalog.baselines.insert(key.clone(), baseline))),
                false => self.service(config, last).map(|service| services.push(service)),
            });
            if let Err(cause) = loaded {
                services.extend(last.cloned());
                catalog.baselines.extend(last_baseline.map(|last| (key.clone(), last.clone())));
                catalog.failures.insert(key, cause);
            }
        }
        catalog.fill(services, &previous, self);
        let fresh = catalog.failures.iter().filter(|(key, cause)| previous.failures.get(*key) != Some(cause));
        let failures = fresh.map(|(key, cause)| format!("policy {key} cannot be loaded: {cause}")).collect();
        self.catalog.store(Arc::new(catalog));
        self.capacity.forget_unused();
        self.news.send_replace(());
        failures
    }

    /// Warns of the changes that did not take effect.
    pub fn warn_of(&self, failures: &[String]) {
        self.metrics.reload_failures.inc_by(u64::from(!failures.is_empty()));
        failures.iter().for_each(|failure| tracing::warn!("{failure} (the last good policy stays)"));
    }

    /// What this gateway runs now.
    pub fn report(&self) -> Report {
        let catalog = self.catalog.load();
        Report {
            revisions: catalog.loaded().map(|(key, revision, _)| (short_id(key), revision.into())).collect(),
            failures: catalog
                .failures
                .iter()
                .take(100)
                .map(|(key, cause)| (short_id(key), shorten(cause, 300).into()))
                .collect(),
            suspended: self.suspensions.all(),
            agents: BTreeSet::new(),
        }
    }

    fn service(&self, config: Arc<GatewayConfig>, last: Option<&Service>) -> Result<Service, String> {
        if let Some(unchanged) =
            last.filter(|last| Arc::ptr_eq(&last.config, &config) || last.config == config)
        {
            return Ok(unchanged.clone());
        }
        let policy = Policy::compile(&config).map_err(in_one_line)?;
        // Its connections and its OAuth token outlive a change to the rules.
        let same_upstream = |last: &&Service| {
            let (old, new) = (&last.policy.upstream, &policy.upstream);
            (&old.url, &old.credential, &old.ca) == (&new.url, &new.credential, &new.ca)
        };
        let client = match last.filter(same_upstream) {
            Some(last) => last.client.clone(),
            None if self.rehearsal.is_some() => Arc::default(),
            None => Arc::new(upstream::Client::new(&policy, &self.pools)?),
        };
        let model = |settings: Option<&_>| {
            settings
                .filter(|_| self.rehearsal.is_none())
                .map(|settings| self.models.get(settings, &self.pools, &self.metrics))
                .transpose()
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
            baselines: Arc::default(),
            shares: Arc::new(
                policy
                    .agents
                    .keys()
                    .map(|id| (id.clone(), self.capacity.of_policy(&policy.key, id)))
                    .collect(),
            ),
            series: Arc::new(self.metrics.series(&policy.key)),
            policy: Arc::new(policy),
            client,
            risk_model,
            result_model,
            config,
            held: Arc::default(),
        })
    }
}

fn baseline(
    config: Arc<GatewayConfig>,
    last: Option<&(Arc<GatewayConfig>, Arc<Baseline>)>,
) -> Result<(Arc<GatewayConfig>, Arc<Baseline>), String> {
    if let Some(unchanged) = last.filter(|(before, _)| *before == config) {
        return Ok(unchanged.clone());
    }
    let baseline = Baseline::compile(&config).map_err(in_one_line)?;
    tracing::info!("serving baseline {} at revision {}", baseline.key, baseline.revision);
    Ok((config, Arc::new(baseline)))
}
