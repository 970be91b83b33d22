use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::is_default;

/// The held call, and a person's decision on it.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "toolgate.dev",
    version = "v1alpha1",
    kind = "ApprovalRequest",
    namespaced,
    status = "ApprovalRequestStatus",
    derive = "PartialEq",
    shortname = "approval",
    shortname = "approvals",
    category = "toolgate",
    selectable = ".status.phase",
    selectable = ".spec.call.agent",
    selectable = ".spec.call.policy",
    doc = "An ApprovalRequest is an agent's call that waits for a person. Decide with `kubectl approve`, or patch spec.decision and spec.decidedBy.",
    printcolumn(name = "Agent", type_ = "string", json_path = ".spec.call.agent"),
    printcolumn(name = "Call", type_ = "string", json_path = ".spec.call.summary"),
    printcolumn(name = "Score", type_ = "number", json_path = ".spec.call.score"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Policy", type_ = "string", json_path = ".spec.call.policy", priority = "1"),
    printcolumn(name = "Decided By", type_ = "string", json_path = ".spec.decidedBy", priority = "1")
)]
#[serde(rename_all = "camelCase")]
pub struct ApprovalRequestSpec {
    /// What the agent wants to do. It cannot be edited: what is shown here is what runs.
    pub call: HeldCall,
    /// Set if what waits is a change to an MCP server's pinned tools, and not a call. `call` then
    /// describes the listing that showed it. Such a request ends at its decision.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tool_change: Option<ToolChange>,
    /// `Approved` or `Denied`. It is set once, by a user with the verb `approve`.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "Decision")]
    pub decision: Option<Decision>,
    /// Who decided: your own user name, as `kubectl auth whoami` prints it. Set it with `decision`.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 512))]
    pub decided_by: Option<String>,
    /// A remark for the audit log. After a denial the agent reads it too. Set it with `decision`.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 2000))]
    pub note: Option<String>,
    /// With an approval, how long this agent may repeat this tool, or method and path, without the
    /// same hold, such as `30m` or `1h`. At most `call.maxGrant`. Deleting the request ends it.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 32), regex(pattern = r"^([0-9]{1,6}(h|m|s))+$"))]
    pub grant_for: Option<String>,
}

impl HeldCall {
    /// Whether the body was sent as form fields.
    pub fn is_form(&self) -> bool {
        self.headers
            .get("content-type")
            .is_some_and(|kind| kind.to_lowercase().contains("x-www-form-urlencoded"))
    }
}

impl ApprovalRequest {
    /// The `namespace/name` of the policy that holds the call.
    pub fn policy_key(&self) -> String {
        let namespace = self.spec.call.policy_namespace.as_ref().or(self.metadata.namespace.as_ref());
        format!("{}/{}", namespace.map_or("", String::as_str), self.spec.call.policy)
    }

    /// The `namespace/name` of the policy whose approval settings apply: a baseline, if one holds the call.
    pub fn reviewing_policy(&self) -> String {
        let baseline = self.spec.call.holds.iter().find_map(|hold| hold.baseline.clone());
        baseline.unwrap_or_else(|| self.policy_key())
    }

    /// An undecided request.
    pub fn undecided(namespace: &str, name: &str, call: HeldCall, tool_change: Option<ToolChange>) -> Self {
        let spec = ApprovalRequestSpec {
            call,
            tool_change,
            decision: None,
            decided_by: None,
            note: None,
            grant_for: None,
        };
        let mut request = Self::new(name, spec);
        request.metadata.namespace = Some(namespace.into());
        request
    }

    /// Whether it claims to come from a gateway. One that a gateway is still making does not yet.
    pub fn is_bound(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.binding.is_some())
    }
}

/// A person's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Decision {
    /// The call may run once.
    Approved,
    /// The call may not run.
    Denied,
}

/// A call as a reviewer sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HeldCall {
    /// The call in a few words, for lists.
    pub summary: String,
    /// The policy's name for the agent.
    pub agent: String,
    /// The agent's identity: its ServiceAccount's user name, or `key:` and a digest of its key.
    #[schemars(length(max = 512))]
    pub agent_id: String,
    /// The GatePolicy that the call was made under.
    pub policy: String,
    /// That policy's namespace, if a baseline holds the call and it is not this one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub policy_namespace: Option<String>,
    /// The HTTP method, or the MCP method such as `tools/call`.
    pub method: String,
    /// The full URL that the call goes to.
    pub url: String,
    /// The MCP tool, resource or prompt. HTTP calls have none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tool: Option<String>,
    /// The HTTP path, relative to the upstream URL. MCP calls have none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: Option<String>,
    /// The request's headers, without credentials.
    #[serde(default, skip_serializing_if = "is_default")]
    pub headers: BTreeMap<String, String>,
    /// The whole body, or the MCP arguments as JSON.
    #[serde(default, skip_serializing_if = "is_default")]
    pub body: String,
    /// Whether `body` is in base64, because it is not text.
    #[serde(default, skip_serializing_if = "is_default")]
    pub binary: bool,
    /// What the agent says the call is for. These are the agent's own words: trust the call.
    #[serde(default, skip_serializing_if = "is_default")]
    pub intent: Option<String>,
    /// The conversation that the call belongs to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub session: Option<String>,
    /// The conversation's last few calls before this one, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recent: Vec<String>,
    /// The risk score, from 0 to 1.
    pub score: f64,
    /// How the score came about.
    pub explanation: String,
    /// Why the call was held.
    pub holds: Vec<Hold>,
    /// The groups that held the call. Whoever decides needs the verb `approve` for each.
    #[schemars(length(max = 16), inner(length(max = 63)))]
    pub reviewers: Vec<String>,
    /// When the call was held.
    pub held_at: Time,
    /// When the request expires unless someone has decided.
    pub expires_at: Time,
    /// How long the agent has to come back after an approval, in seconds.
    pub valid_for_seconds: i64,
    /// The longest `grantFor` that the policy allows. Without it, none.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 32))]
    pub max_grant: Option<String>,
    /// A keyed digest of the call. The same call joins this request while it is open.
    pub fingerprint: String,
    /// The HTTP request, encrypted, for `POST /proxy/execute`. MCP calls have none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sealed: Option<String>,
}

/// One cause of a hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Hold {
    /// `rule`, `risk`, `flow`, `rate_limit`, `secret`, `pii` or `tool_changed`.
    pub reason: String,
    /// The rule that held the call, if one did.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rule: Option<String>,
    /// The cause in a sentence.
    pub message: String,
    /// The group that must approve.
    pub reviewers: String,
    /// The `namespace/name` of the baseline policy that the rule belongs to, if it is a baseline's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub baseline: Option<String>,
}

/// How an MCP server's tools differ from their pins.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolChange {
    /// The tools that are new or changed. Approving pins these very definitions.
    pub tools: Vec<ChangedTool>,
}

/// One new or changed tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChangedTool {
    /// The tool's name.
    pub name: String,
    /// Its pinned definition, as JSON. A new tool has none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub before: Option<String>,
    /// The definition that the server lists now, as JSON.
    pub after: String,
}

/// A request's message in Slack.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SlackMessage {
    /// The id of the channel.
    pub channel: String,
    /// The message's id. It is absent while the message is being posted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ts: Option<String>,
    /// The phase that the message shows.
    #[serde(default)]
    pub shows: Phase,
    /// Whether it could not be posted, which blocks the call.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed: bool,
}

/// How far the request has come. Only Toolgate writes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApprovalRequestStatus {
    /// `Pending`, then `Approved`, `Denied` or `Expired`. An approved request expires, or goes
    /// through `Executing` to `Executed` or `Failed`.
    #[serde(default)]
    pub phase: Phase,
    /// What came of the request, in a sentence.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: Option<String>,
    /// The gateway's proof that it made this very object. Without it the request never runs.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 128))]
    pub binding: Option<String>,
    /// When the decision was first seen.
    #[serde(default, skip_serializing_if = "is_default")]
    pub decided_at: Option<Time>,
    /// When an execution that has not reported back counts as failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub execution_deadline: Option<Time>,
    /// Set while the MCP server waits for more input: a digest of the state that the agent must
    /// bring to continue.
    #[serde(default, skip_serializing_if = "is_default")]
    pub awaiting_input: Option<String>,
    /// When the request reached its last phase.
    #[serde(default, skip_serializing_if = "is_default")]
    pub finished_at: Option<Time>,
    /// When a gateway took on writing the closing audit event.
    #[serde(default, skip_serializing_if = "is_default")]
    pub audit_claimed_at: Option<Time>,
    /// Whether the closing audit event is written. The request is kept until it is.
    #[serde(default, skip_serializing_if = "is_default")]
    pub audited: bool,
    /// Whether its grant was ended early, because the agent was suspended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub grant_revoked: bool,
    /// The request's message in Slack, if its policy names a channel.
    #[serde(default, skip_serializing_if = "is_default")]
    pub slack: Option<SlackMessage>,
}

impl ApprovalRequestStatus {
    /// Whether nothing follows. For a change of tools that is already so at `Approved`.
    pub fn is_final(&self) -> bool {
        self.finished_at.is_some()
            || !matches!(self.phase, Phase::Pending | Phase::Approved | Phase::Executing)
    }
}

/// A step in a request's life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    /// Waiting for a person.
    #[default]
    Pending,
    /// Waiting for the agent.
    Approved,
    /// Refused by a person.
    Denied,
    /// Not decided, or not used, in time.
    Expired,
    /// Claimed by one gateway.
    Executing,
    /// The upstream answered.
    Executed,
    /// It was claimed, but no answer is known.
    Failed,
}
