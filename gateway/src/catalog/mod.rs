//! The policies being served. A call reads one catalog, and a change swaps in another.

mod load;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use toolgate_crds::FlowScope;
use toolgate_engine::keys::KeyHash;
use toolgate_engine::policy::{Baseline, Caller, GatewayConfig, Policy};
use toolgate_engine::scan::{Credentials, Detector};
use toolgate_engine::verdict::{Reason, Refusal};

use crate::capacity::{PolicyShares, Share};
use crate::metrics::Series;
use crate::model::Model;
use crate::upstream;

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
}

pub fn no_such_service() -> Refusal {
    Refusal::new(Reason::NotFound, "this agent has no such service; check the URL and the policy's `agents`")
}
