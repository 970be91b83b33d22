//! The pipeline with no upstream, model or person behind it, for trying a policy out.

use std::sync::Arc;

use anyhow::{Result, bail};
use bytes::Bytes;
use http::{HeaderMap, Method};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use tempfile::TempDir;
use toolgate_control::approvals::{Approvals, Folder};
use toolgate_control::keys;
use toolgate_control::shelf::Shelf;
use toolgate_crds::{Protocol, Tier};
use toolgate_engine::audit::{Outcome, Record};
use toolgate_engine::call::{Call, headers};
use toolgate_engine::json::{DEFAULT_DEPTH, Json};
use toolgate_engine::policy::{GatewayConfig, Policy};
use toolgate_engine::replay::{self, Judged, Recorded};
use toolgate_engine::rules::Terms;
use toolgate_engine::verdict::{Findings, Reason, Refusal, Verdict};

use crate::catalog::Route;
use crate::metrics::Metrics;
use crate::pipeline::{self, Door, Request};
use crate::run::{Options, Stores};
use crate::state::{Spend, Store};
use crate::{Gateway, mcp};

/// A call as an agent would send it.
#[derive(Clone, Default)]
pub struct Attempt {
    /// The policy's `namespace/name`.
    pub policy: String,
    /// The agent's identity.
    pub agent: String,
    /// The HTTP method; for MCP, POST.
    pub method: Method,
    /// The path and query; nothing for MCP.
    pub target: String,
    /// The headers.
    pub headers: HeaderMap,
    /// The body; for MCP, the whole message.
    pub body: Bytes,
    /// What the agent says that it is for.
    pub intent: Option<String>,
    /// What the user asked of the agent.
    pub task: Option<String>,
}

/// All that stands in for the world outside, and what the call came to there.
#[derive(Clone, Default)]
pub struct Scene {
    /// The time.
    pub at: Timestamp,
    /// What the upstream answers.
    pub result: http::Response<Bytes>,
    /// Whether a person approves a hold.
    pub is_approved: bool,
    /// How the model rates the call.
    pub model_score: Option<f64>,
    /// What has happened so far.
    pub trace: Trace,
}

/// A call's way through the pipeline.
#[derive(Clone, Default, Serialize)]
pub struct Trace {
    /// The rules that applied, the baselines' included.
    pub matched: Vec<Arc<str>>,
    /// Those that hold the call, or all that apply to one that passes.
    pub deciding: Vec<Arc<str>>,
    /// The highest tier that one of them states.
    pub tier: Option<Tier>,
    /// Each check that ran, and what it was the first to find.
    pub stages: Vec<(&'static str, Vec<String>)>,
    /// Whether any check held it.
    #[serde(skip)]
    pub was_held: bool,
    /// As the audit log would have it.
    pub outcome: Outcome,
}

impl Scene {
    pub(crate) fn matched(&mut self, terms: &Terms) {
        self.trace.deciding = terms.matched.iter().copied().cloned().collect();
        (self.trace.matched, self.trace.tier) =
            (terms.matched.iter().copied().cloned().collect(), terms.tier);
    }

    pub(crate) fn passed(&mut self, stage: &'static str, findings: &Findings) {
        self.trace.was_held =
            findings.verdict() == Verdict::Escalate || self.trace.was_held && findings.block.is_none();
        match findings.verdict() {
            Verdict::Allow => {}
            _ => {
                self.trace.deciding = findings
                    .holds
                    .iter()
                    .filter(|_| findings.block.is_none())
                    .filter_map(|hold| hold.rule.as_deref().map(Into::into))
                    .collect()
            }
        }
        let blocks = [("blocks", &findings.block), ("would block", &findings.shadow_block)];
        let blocks = blocks.into_iter().filter_map(|(verb, refusal)| {
            let Refusal { rule, detail, .. } = refusal.as_ref()?;
            Some(format!(
                "{verb} it: {detail}{}",
                rule.as_ref().map(|rule| format!(" (rule `{rule}`)")).unwrap_or_default()
            ))
        });
        let holds = findings
            .holds
            .iter()
            .map(|hold| ("holds", hold))
            .chain(findings.shadow_hold.iter().map(|hold| ("would hold", hold)));
        let found = blocks.chain(holds.map(|(verb, hold)| format!("{verb} it: {}", hold.message)));
        let fresh = found
            .filter(|line| !self.trace.stages.iter().any(|(_, earlier)| earlier.contains(line)))
            .collect();
        self.trace.stages.push((stage, fresh));
    }

    pub(crate) fn ended(&mut self, outcome: &Outcome) {
        self.trace.outcome = outcome.clone();
    }
}

/// A gateway that nothing is connected to.
pub struct Rehearsal {
    gateway: Arc<Gateway>,
    _data: TempDir,
}

impl Rehearsal {
    /// Serves these configs.
    pub async fn of(configs: impl IntoIterator<Item = GatewayConfig>) -> Result<Self> {
        let data = tempfile::tempdir()?;
        let keys = Arc::new(keys::in_folder(data.path())?);
        let approvals = Approvals::follow(Folder::create(data.path())?, keys.clone()).await?;
        let stores = Stores { keys, approvals, shelf: Shelf::Folder(data.path().into()), accounts: None };
        let gateway =
            Gateway::assemble(&Options::local(data.path().into()), Arc::new(Metrics::new()?), stores).await?;
        let gateway = Arc::new(Gateway { rehearsal: Some(Mutex::default()), ..gateway });
        if let Some(failure) =
            gateway.load(configs.into_iter().map(|config| (config.key(), Ok(config.into())))).pop()
        {
            bail!(failure);
        }
        Ok(Self { gateway, _data: data })
    }

    /// The policies, baselines aside, in order.
    pub fn policies(&self) -> Vec<Arc<Policy>> {
        let mut policies: Vec<_> = self.gateway.catalog.load().policies().cloned().collect();
        policies.sort_by_key(|policy| policy.key.clone());
        policies
    }

    /// Forgets the calls so far.
    pub fn start_over(&self) {
        self.gateway.state.local.clear();
    }

    /// Makes a call.
    pub async fn play(&self, attempt: &Attempt, scene: Scene) -> Trace {
        let Some(current) = &self.gateway.rehearsal else { return Trace::default() };
        *current.lock() = scene;
        let refused = self.run(attempt).await.err();
        let mut trace = std::mem::take(&mut current.lock().trace);
        refused.iter().for_each(|refusal| trace.outcome.refused(Verdict::Block, refusal));
        trace
    }

    async fn run(&self, attempt: &Attempt) -> Result<(), Refusal> {
        let (gateway, Attempt { method, body, .. }) = (&self.gateway, attempt);
        let (route, mut forwarded) =
            (gateway.catalog.load().route(&attempt.policy, &attempt.agent)?, attempt.headers.clone());
        headers::keep_forwarded(&mut forwarded);
        let is_mcp = route.service.policy.upstream.protocol == Protocol::Mcp;
        let message =
            is_mcp.then(|| Json::parse(body, DEFAULT_DEPTH)).transpose().map_err(Refusal::malformed)?;
        let (path, query) = attempt.target.split_once('?').unwrap_or((&attempt.target, ""));
        let (call, door) = match message.as_ref() {
            None => (Call::http(method.as_str(), path, query, &forwarded, body, DEFAULT_DEPTH)?, Door::Http),
            message => (
                Call::mcp(message, &forwarded, body)?,
                Door::Mcp(mcp::Exchange::new(message, &forwarded, false, &gateway.keys)),
            ),
        };
        let call = Call { intent: attempt.intent.as_deref(), task: attempt.task.as_deref(), ..call };
        let mut request = Request {
            route,
            call,
            method: method.clone(),
            body: body.clone(),
            door,
            hangup: &Default::default(),
            room: None,
        };
        if let pipeline::Outcome::Reply(pipeline::Reply {
            body: pipeline::Body::Stream(mut events), ..
        }) = pipeline::run(gateway, &mut request).await
        {
            while events.recv().await.is_some() {}
        }
        Ok(())
    }

    /// Judges a recorded call as far as its event allows, or answers nothing if its policy is not here.
    /// Events must come in order of time.
    pub async fn judge(&self, record: &Record<'_>, recorded: &Recorded<'_>) -> Option<Judged> {
        let (gateway, policy) = (&self.gateway, record.policy.as_deref()?);
        let route = {
            let catalog = gateway.catalog.load();
            catalog.service(policy)?;
            catalog.route(policy, record.agent_id.as_deref()?)
        };
        let Ok(route) = route else {
            return Some(Judged::blocked(&Refusal::new(
                Reason::NotFound,
                "the policy does not list the agent",
            )));
        };
        let message = recorded.message();
        let Some(call) = recorded.call(message.as_ref()) else {
            return Some(Judged::Undecidable("its event does not hold the whole call", None));
        };
        let mut findings = Findings::new(route.service.policy.shadow);
        let terms = pipeline::apply_rules(
            gateway,
            &route,
            &call,
            if call.path().is_some() { call.method } else { "POST" },
            &mut findings,
        );
        let spent = self.count(&route, &terms, record.time, &mut findings).await;
        let judged = replay::conclude(
            &route.service.policy,
            route.service.detector(),
            record,
            &call,
            &terms,
            findings,
        );
        if !spent.is_empty() && judged.is_blocked() {
            let refunds: Vec<_> =
                spent.into_iter().map(|spend| Spend { units: -spend.units, ..spend }).collect();
            let _ = gateway.state.local.spend(&refunds).await;
        }
        Some(judged)
    }

    async fn count(
        &self,
        route: &Route,
        terms: &Terms<'_>,
        at: Timestamp,
        findings: &mut Findings,
    ) -> Vec<Spend> {
        let spends: Vec<_> =
            terms.charges.iter().map(|charge| pipeline::spend(&self.gateway, route, charge, at)).collect();
        if !spends.is_empty() {
            let usage = self.gateway.state.local.spend(&spends).await.unwrap_or_default();
            terms
                .charges
                .iter()
                .zip(&usage)
                .for_each(|(charge, usage)| _ = charge.check(usage, at, findings));
        }
        spends
    }
}
