//! From a GatePolicy to something that can judge calls.

mod agents;
mod baseline;
mod config;
pub(crate) mod problem;
mod upstream;

use foldhash::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub use agents::{Caller, callers};
pub use baseline::Baseline;
pub use config::{GatewayConfig, Resolution, Secrets, Source};
use problem::Problems;
pub use problem::{Problem, duration, read_all};
use toolgate_crds::{Flow, FlowScope, Mode, OnInjection, Protocol};
pub use upstream::{Credential, OAuth2Client, Upstream, endpoint, is_forbidden_address, sensitive};

use crate::approval::Grant;
use crate::rules::Rule;
use crate::scan::{Credentials, Kind, egress};
use crate::{loops, model, risk, rules};

/// A compiled policy.
pub struct Policy {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// `namespace/name`.
    pub key: String,
    /// A short hash of its spec.
    pub revision: String,
    /// Where calls go.
    pub upstream: Upstream,
    /// The upstream's credential, to scrub from results.
    pub credentials: Arc<Credentials>,
    /// Who may call, by identity.
    pub agents: HashMap<Arc<str>, Arc<Caller>>,
    /// Whether verdicts are only recorded.
    pub shadow: bool,
    /// Whether a failed check blocks.
    pub fail_closed: bool,
    /// Sorted by name, so that their order in the policy cannot matter.
    pub(crate) rules: Vec<Rule>,
    /// How calls are scanned.
    pub egress: egress::Settings,
    /// What happens to an injected result, unless a rule says otherwise.
    pub(crate) on_injection: OnInjection,
    /// What is masked in results.
    pub mask: Vec<Kind>,
    /// The model that reads results, if one does.
    pub result_model: Option<model::Settings>,
    /// Which results it reads.
    pub result_limits: model::ResultLimits,
    pub(crate) loop_limit: loops::Limit,
    /// How calls are scored.
    pub risk: risk::Settings,
    /// Deadlines and limits for held calls.
    pub approval: ApprovalSettings,
    /// Which calls are held for what the conversation has read.
    pub flow: Flow,
    /// What that takes for one conversation.
    pub flow_scope: FlowScope,
    /// Whether the server's tools are pinned.
    pub pins_tools: bool,
    /// Standing grants.
    pub grants: Vec<Grant>,
}

/// Deadlines and limits for held calls.
pub struct ApprovalSettings {
    /// How long an MCP request stays open.
    pub wait: Duration,
    /// How long a person has.
    pub timeout: Duration,
    /// How long an approval lasts.
    pub valid_for: Duration,
    /// How many requests an agent may have waiting.
    pub max_pending: usize,
    /// The longest standing grant.
    pub max_grant: Option<Duration>,
}

impl Policy {
    /// Compiles a config, or lists all that is wrong with it.
    pub fn compile(config: &GatewayConfig) -> Result<Self, Vec<Problem>> {
        let (spec, problems) = (&config.spec, &mut Problems::default());
        let Some(protocol) = spec.upstream.as_ref().map(|upstream| upstream.protocol) else {
            return Err(vec![Problem {
                field: "spec".into(),
                message: "`upstream` is missing; add it".into(),
            }]);
        };
        let upstream = Upstream::compile(config, problems);
        let agents = agents::compile(config, problems);
        let egress = egress::Settings::compile(&spec.egress, problems);
        let usual = loops::Limit { max_repeats: 10, window: Duration::from_secs(60) };
        let loop_limit = loop_limit("loop", &spec.loop_breaker, usual, problems);
        let rules = rules::compile(spec, Some(protocol), &egress, loop_limit, problems);
        let mask = spec.results.mask.iter().enumerate();
        let mask = mask
            .filter_map(|(at, name)| problems.keep(format!("results.mask[{at}]"), egress.kind(name)))
            .collect();
        let risk = risk::Settings::compile(config, problems);
        let result_model = spec
            .results
            .model
            .as_ref()
            .map(|spec| model::Settings::compile("results.model", spec, config, problems));
        let [min_length, max_length] =
            [spec.results.min_length.unwrap_or(200), spec.results.max_length.unwrap_or(100_000)]
                .map(|chars| chars as usize);
        let approval = approval_settings(&spec.approval, protocol, problems);
        let Some(upstream) = upstream.filter(|_| problems.0.is_empty()) else {
            return Err(std::mem::take(&mut problems.0));
        };
        Ok(Self {
            namespace: config.namespace.clone(),
            name: config.name.clone(),
            key: config.key(),
            revision: config.revision(),
            credentials: Arc::new(Credentials::to_scrub(&upstream.secrets)),
            upstream,
            agents,
            shadow: spec.mode == Mode::Shadow,
            fail_closed: spec.fail_closed,
            rules,
            egress,
            on_injection: spec.results.on_injection,
            mask,
            result_model,
            result_limits: model::ResultLimits { min_length, max_length },
            loop_limit,
            risk,
            approval,
            flow: spec.flow,
            flow_scope: spec.flow_scope,
            pins_tools: spec.tools.pin.unwrap_or(true),
            grants: config.grants.clone(),
        })
    }

    /// Every credential that the gateway holds for this policy.
    pub fn secrets(&self) -> impl Iterator<Item = &String> {
        let models = [&self.risk.model, &self.result_model].into_iter().flatten();
        self.upstream.secrets.iter().chain(models.filter_map(|model| model.key.as_ref()))
    }

    /// The policy's loop limit and those of its rules.
    pub fn loop_limits(&self) -> impl Iterator<Item = loops::Limit> {
        self.rules.iter().filter_map(|rule| rule.loop_limit).chain([self.loop_limit])
    }
}

/// Whether `text` can name a Kubernetes object.
pub fn is_name(text: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|byte| plain(byte) || byte == b'-')
    };
    text.len() <= 253 && text.split('.').all(is_label)
}

pub(crate) fn loop_limit(
    field: &str,
    spec: &toolgate_crds::Loop,
    usual: loops::Limit,
    problems: &mut Problems,
) -> loops::Limit {
    let max_repeats = spec.max_repeats.unwrap_or(usual.max_repeats);
    if spec.max_repeats.is_some_and(|repeats| !(2..=200).contains(&repeats)) {
        problems.add(format!("{field}.maxRepeats"), "this is out of range; write a number from 2 to 200");
    }
    let window = problems.duration(format!("{field}.window"), spec.window.as_deref());
    loops::Limit { max_repeats, window: window.unwrap_or(usual.window) }
}

fn approval_settings(
    spec: &toolgate_crds::Approval,
    protocol: Protocol,
    problems: &mut Problems,
) -> ApprovalSettings {
    if let Some(slack) = &spec.slack {
        let is_id = |id: &str| {
            id.len() > 1 && id.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit())
        };
        if !is_id(&slack.channel) {
            problems.add(
                "approval.slack.channel",
                "this is not a channel's id; copy one such as `C0123456789` from its details",
            );
        }
        for (group, _) in slack.approvers.iter().filter(|(_, users)| !users.iter().all(|user| is_id(user))) {
            problems.add(
                format!("approval.slack.approvers.{group}"),
                "an entry is not a member id; copy one such as `U0123456789` from the person's profile",
            );
        }
    }
    let mut duration =
        |field, text: &Option<String>| problems.duration(format!("approval.{field}"), text.as_deref());
    let usual_timeout = Duration::from_secs(if protocol == Protocol::Mcp { 120 } else { 24 * 3600 });
    ApprovalSettings {
        wait: duration("wait", &spec.wait).unwrap_or(Duration::from_secs(50)),
        timeout: duration("timeout", &spec.timeout).unwrap_or(usual_timeout),
        valid_for: duration("validFor", &spec.valid_for).unwrap_or(Duration::from_secs(3600)),
        max_pending: spec.max_pending.unwrap_or(20) as usize,
        max_grant: duration("maxGrant", &spec.max_grant),
    }
}

#[cfg(test)]
mod tests;
