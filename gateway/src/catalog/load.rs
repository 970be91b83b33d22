//! Making a catalog from published configs, keeping what has not changed.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use toolgate_control::cluster::short_id;
use toolgate_control::report::Report;
use toolgate_crds::Flow;
use toolgate_engine::policy::{Baseline, Caller, GatewayConfig, Policy, Problem};
use toolgate_engine::scan::Credentials;
use toolgate_engine::text::shorten;

use super::{Agent, Catalog, Published, Service};
use crate::{Gateway, upstream};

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

impl Catalog {
    /// Adds the services, once the baselines are in.
    fn fill(&mut self, services: Vec<Service>, previous: &Self, gateway: &Gateway) {
        let mut secrets: HashMap<String, BTreeSet<String>> = HashMap::default();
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
        let mut agents = HashMap::default();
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
