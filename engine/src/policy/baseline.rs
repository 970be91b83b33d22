//! Baselines: rules that restrict every policy's calls, whatever those policies say.

use std::time::Duration;

use serde_json::Value;
use toolgate_crds::{Mode, Protocol};

use super::problem::Problems;
use super::{ApprovalSettings, GatewayConfig, Problem, approval_settings};
use crate::rules::Rule;
use crate::scan::egress;
use crate::{loops, rules};

const FIELDS: [&str; 4] = ["baseline", "mode", "rules", "approval"];
const RULE_FIELDS: [&str; 13] = [
    "name",
    "tools",
    "resources",
    "prompts",
    "methods",
    "paths",
    "agents",
    "when",
    "allow",
    "constraints",
    "requireApproval",
    "reviewers",
    "mode",
];

/// A compiled baseline.
pub struct Baseline {
    /// The install namespace, where its holds are created.
    pub namespace: String,
    /// `namespace/name`.
    pub key: String,
    /// A short hash of its spec.
    pub revision: String,
    /// Whether its own verdicts are only recorded.
    pub shadow: bool,
    pub(crate) rules: Vec<Rule>,
    /// For MCP, and for HTTP.
    approval: [ApprovalSettings; 2],
}

impl Baseline {
    /// Compiles a config with `baseline: true`, or lists all that is wrong with it.
    pub fn compile(config: &GatewayConfig) -> Result<Self, Vec<Problem>> {
        let (spec, problems) = (&config.spec, &mut Problems::default());
        let mut stated = serde_json::to_value(spec).unwrap_or_default();
        // It is always written out, so only `false` was stated.
        stated.as_object_mut().filter(|_| spec.fail_closed).map(|fields| fields.remove("failClosed"));
        refuse_others(&stated, "", &FIELDS, problems);
        for (index, rule) in spec.rules.iter().enumerate() {
            let at = format!("rules[{index}]");
            refuse_others(
                &serde_json::to_value(rule).unwrap_or_default(),
                &format!("{at}."),
                &RULE_FIELDS,
                problems,
            );
            if rule.allow != Some(false) && rule.constraints.is_empty() && !rule.require_approval {
                problems.add(
                    at,
                    "a baseline admits nothing; add `allow: false`, `constraints` or `requireApproval: true`",
                );
            }
        }
        if spec.approval.max_grant.is_some() {
            problems.add("approval.maxGrant", "a baseline's holds allow no standing grant; remove this");
        }
        let unused = loops::Limit { max_repeats: 2, window: Duration::ZERO };
        let mut rules = rules::compile(spec, None, &egress::Settings::default(), unused, problems);
        rules.iter_mut().for_each(|rule| rule.name = format!("{}/{}", config.name, rule.name).into());
        let approval = [
            approval_settings(&spec.approval, Protocol::Mcp, problems),
            approval_settings(&spec.approval, Protocol::Http, &mut Problems::default()),
        ];
        if !problems.0.is_empty() {
            return Err(std::mem::take(&mut problems.0));
        }
        Ok(Self {
            namespace: config.namespace.clone(),
            key: config.key(),
            revision: config.revision(),
            shadow: spec.mode == Mode::Shadow,
            rules,
            approval,
        })
    }

    /// The deadlines and limits of the calls that it holds.
    pub fn approval(&self, protocol: Protocol) -> &ApprovalSettings {
        let [mcp, http] = &self.approval;
        if protocol == Protocol::Mcp { mcp } else { http }
    }
}

fn refuse_others(stated: &Value, at: &str, known: &[&str], problems: &mut Problems) {
    for field in stated.as_object().into_iter().flat_map(|fields| fields.keys()) {
        if !known.contains(&field.as_str()) {
            problems.add(
                format!("{at}{field}"),
                "a baseline can only deny, constrain and require approval; remove this",
            );
        }
    }
}
