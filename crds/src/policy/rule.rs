use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Loop, Mode, OnInjection};
use crate::is_default;

/// Selects calls and says what happens to them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Rule {
    /// What refusals, reviews and the audit log call this rule. It is unique in the policy.
    pub name: String,
    /// MCP tools to select, as globs such as `read_*`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tools: Option<Vec<String>>,
    /// MCP resource URIs to select, as globs. `*` stays within a path segment; `**` crosses them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: Option<Vec<String>>,
    /// MCP prompts to select, as globs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prompts: Option<Vec<String>>,
    /// HTTP methods to select, in any letter case. Without it, a rule with `paths` selects all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub methods: Option<Vec<String>>,
    /// HTTP paths to select, relative to the upstream URL, as globs. `*` stays within a segment;
    /// `/a/**` is `/a` and all below it. Without it, a rule with `methods` selects all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paths: Option<Vec<String>>,
    /// The agents that the rule is for, as globs over their names. Without it, all of them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub agents: Option<Vec<String>>,
    /// A CEL condition that narrows the rule, over `args`, `query`, `headers`, `method`, `path`,
    /// `tool`, `agent` and `intent`. A rule with `when` never admits a call by itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub when: Option<String>,
    /// `false` blocks the selected calls, whatever other rules say. The default is `true`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow: Option<bool>,
    /// CEL conditions that a selected call must all meet. One that is false, or cannot be
    /// evaluated, blocks the call.
    #[serde(default, skip_serializing_if = "is_default")]
    pub constraints: Vec<String>,
    /// Whether a selected call waits for a person. The default is `false`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub require_approval: bool,
    /// The group that must approve calls which this rule holds. RBAC grants it as a resource name
    /// of the verb `approve`. The default is `default`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reviewers: Option<String>,
    /// `Read`, `Write` or `Destructive`; it sets the base risk score to 0.1, 0.3 or 0.7. Without it
    /// the score goes by method, and for `risk.tiers` GET, HEAD, OPTIONS and MCP's resources and
    /// prompts read, DELETE destroys and all else writes.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "Tier")]
    pub tier: Option<Tier>,
    /// `Shadow` tries this rule out: what it would block or hold is only recorded, and it admits
    /// and exempts nothing. The default is `Enforce`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mode: Mode,
    /// A limit on the selected calls, counted per agent. Without it there is none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rate_limit: Option<RateLimit>,
    /// Replaces the policy's `loop` settings for the selected calls.
    #[serde(default, rename = "loop", skip_serializing_if = "is_default")]
    pub loop_breaker: Loop,
    /// Secrets or personal data that the selected calls may carry. By default, none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_data: Vec<AllowData>,
    /// Whether results of the selected calls skip the injection checks. The default is `false`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trusted: bool,
    /// Replaces the policy's `results` settings for the selected calls.
    #[serde(default, skip_serializing_if = "is_default")]
    pub results: RuleResults,
}

/// How much harm a call can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Tier {
    /// Changes nothing.
    Read,
    /// Changes something.
    Write,
    /// Removes something.
    Destructive,
}

/// A rate limit or a spending budget.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RateLimit {
    /// The most calls, or the highest total of `sum`, in any period of length `per`.
    pub max: f64,
    /// The period, such as `1m` or `24h`.
    pub per: String,
    /// A CEL expression for what a call costs, such as `int(args.amount)`. Without it, each costs 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sum: Option<String>,
    /// What happens past the limit: `Block`, or `Hold` to ask a person. The default is `Block`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_exceed: Stop,
}

/// How a call is stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Stop {
    /// Refuse it.
    #[default]
    Block,
    /// Ask a person.
    Hold,
}

/// An exemption from the egress scan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AllowData {
    /// What may be sent: `secret`, `card`, `iban`, `national_id`, `email`, `phone`, or the name of
    /// one of `egress.patterns`.
    pub kind: String,
    /// Where it may appear, as the refusal names it: `recipient`, `files[*].content`,
    /// `query:token`, `header:x-trace`. It covers all below that place. Without it, anywhere.
    #[serde(default, skip_serializing_if = "is_default")]
    pub at: Option<String>,
    /// A CEL condition for the exemption. Without it, always.
    #[serde(default, skip_serializing_if = "is_default")]
    pub when: Option<String>,
}

/// A rule's own result settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RuleResults {
    /// `Block`, `Redact` or `Flag`, as on the policy. Where rules disagree the strictest wins.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "OnInjection")]
    pub on_injection: Option<OnInjection>,
}
