mod model;
mod rule;
mod settings;
mod upstream;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::is_default;
pub use model::*;
pub use rule::*;
pub use settings::*;
pub use upstream::*;

/// One upstream, who may call it, and how.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "toolgate.dev",
    version = "v1alpha1",
    kind = "GatePolicy",
    namespaced,
    status = "GatePolicyStatus",
    shortname = "gp",
    category = "toolgate",
    doc = "A GatePolicy puts one MCP server or HTTP API behind the gateway, and says which agents may call it and how.",
    printcolumn(name = "Protocol", type_ = "string", json_path = ".spec.upstream.protocol"),
    printcolumn(name = "Mode", type_ = "string", json_path = ".spec.mode"),
    printcolumn(
        name = "Accepted",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Accepted\")].status"
    ),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(name = "URL", type_ = "string", json_path = ".status.url"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct GatePolicySpec {
    /// The MCP server or HTTP API to guard, and the credential that the gateway uses for it. Every
    /// policy but a baseline needs one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub upstream: Option<Upstream>,
    /// Whether the denials, constraints and approvals of `rules` apply to every other policy. A
    /// baseline lives in the install namespace and has no upstream. The default is `false`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub baseline: bool,
    /// Who may call the upstream. With none, nobody may.
    #[serde(default, skip_serializing_if = "is_default")]
    pub agents: Vec<Agent>,
    /// `Enforce` blocks and holds calls. `Shadow` lets them through and records what would have
    /// happened. The default is `Enforce`.
    #[serde(default)]
    pub mode: Mode,
    /// Whether a call is blocked when a check cannot be carried out, as when Redis is down or the
    /// audit log cannot be written. With `false` the check is skipped. The default is `true`.
    #[serde(default = "yes")]
    pub fail_closed: bool,
    /// What agents may do. Order does not matter: every matching rule applies and the strictest
    /// wins. A call that no rule allows is blocked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rules: Vec<Rule>,
    /// How calls are scanned for secrets and personal data. By default a finding blocks the call.
    #[serde(default, skip_serializing_if = "is_default")]
    pub egress: Egress,
    /// How results are checked before the agent reads them. By default one that looks injected is
    /// withheld.
    #[serde(default, skip_serializing_if = "is_default")]
    pub results: Results,
    /// When an agent that repeats itself is stopped. The default is 10 repeats within 60s.
    #[serde(default, rename = "loop", skip_serializing_if = "is_default")]
    pub loop_breaker: Loop,
    /// How calls are scored, and the score that holds one for a person.
    #[serde(default, skip_serializing_if = "is_default")]
    pub risk: Risk,
    /// Holds calls that a result may have steered. `Strict` holds every Write or Destructive call once
    /// the conversation has read an untrusted result, `Targeted` only those that look steered by one.
    /// The default is `None`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub flow: Flow,
    /// What `flow` takes for one conversation: a `Session`, or with `Agent` all of an agent's calls,
    /// whatever `Agent-Session` and `Agent-Task` say. The default is `Session`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub flow_scope: FlowScope,
    /// How an MCP server's tool definitions are treated. By default they are pinned.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tools: Tools,
    /// Deadlines and limits for held calls.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval: Approval,
}

fn yes() -> bool {
    true
}

/// Whether verdicts take effect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    /// Block and hold.
    #[default]
    Enforce,
    /// Only record.
    Shadow,
}

/// A caller: either a ServiceAccount, or a name with a key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Agent {
    /// What rules, reviews and the audit log call this agent. A key needs one; a ServiceAccount
    /// goes by its own name without it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// A ServiceAccount, as `name` in this namespace or `namespace/name`. The agent presents a
    /// projected token for the audience `toolgate`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service_account: Option<String>,
    /// The SHA-256 of the agent's key, in hex, as `toolgate keygen` prints it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key_sha256: Option<String>,
}

/// What the operator has observed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GatePolicyStatus {
    /// `Accepted` says whether the policy compiles and its Secrets exist. `Ready` says whether
    /// every gateway runs it.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The revision being served, as audit events name it. After a broken edit it is the last
    /// good one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: Option<String>,
    /// The URL to give to agents.
    #[serde(default, skip_serializing_if = "is_default")]
    pub url: Option<String>,
}
