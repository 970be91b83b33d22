use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Model, OnFailure, Stop, Tier};
use crate::is_default;

/// The scan of what a call sends.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Egress {
    /// What a finding does: `Block`, or `Hold` to ask a person. The default is `Block`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_finding: Stop,
    /// How many different e-mail addresses and phone numbers one call may carry. The default is 20.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_contacts: Option<u32>,
    /// Further kinds of data to stop and mask, such as your own customer numbers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub patterns: Vec<DataPattern>,
}

/// A kind of data that a policy defines.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DataPattern {
    /// The kind's name, for refusals, `allowData` and `results.mask`.
    pub name: String,
    /// A regular expression that finds it, in RE2 syntax.
    pub regex: String,
}

/// The checks of what comes back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Results {
    /// What happens to a result that tries to instruct the agent: `Block` withholds it, `Redact`
    /// cuts out the passage, `Flag` delivers it and marks the audit event. The default is `Block`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_injection: OnInjection,
    /// Kinds of data to mask in results, such as `card` and `secret`. By default, none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mask: Vec<String>,
    /// A model that also reads each result that passed the local scan; `{}` means the gateway's.
    /// Without it, none does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub model: Option<Model>,
    /// The model skips results with no more than this many characters of text. The default is 200.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_length: Option<u32>,
    /// A result with more characters of text than this fails the model's check. The default is 100000.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_length: Option<u32>,
}

/// What happens to an injected result, from the mildest to the strictest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum OnInjection {
    /// Deliver it.
    Flag,
    /// Cut out the passage.
    Redact,
    /// Withhold it.
    #[default]
    Block,
}

/// The loop breaker's settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Loop {
    /// How many times running a conversation may make the same call, or cycle of up to 5 calls,
    /// with unchanged results: 2 to 200. The default is 10.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_repeats: Option<u32>,
    /// The time within which those repeats count. The default is 60s.
    #[serde(default, skip_serializing_if = "is_default")]
    pub window: Option<String>,
}

/// Risk scoring.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Risk {
    /// A score from 0 to 1 at or above which a call is held. Without it, the gateway's
    /// `RISK_THRESHOLD`; failing that, 0.5 with a model, and with none scores hold nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0, max = 1))]
    pub threshold: Option<f64>,
    /// Base scores by HTTP method, replacing the defaults: DELETE 0.7, PUT 0.5, PATCH 0.4, POST 0.3,
    /// GET 0.1, HEAD and OPTIONS 0.05, anything else 0.2. The key `MCP` stands for MCP calls.
    #[serde(default, skip_serializing_if = "is_default")]
    pub method_scores: BTreeMap<String, f64>,
    /// The model that compares each call with its stated intent. Without it, the gateway's, if it has one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub model: Option<Model>,
    /// The tiers of call that the model assesses. The default is all; `[]` turns the model off.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tiers: Option<Vec<Tier>>,
    /// What happens when the model fails: `Hold` asks a person, `Block` refuses, `Score` compares the
    /// base score plus 0.3 with the threshold. The default is `Hold`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_failure: OnFailure,
    /// Your own rules for the model, in plain words, such as "production DNS is at least 0.8".
    #[serde(default, skip_serializing_if = "is_default")]
    pub instructions: Option<String>,
    /// How many characters of a call's query and body the model is shown. Long values are shortened
    /// to fit. The default is 4000.
    #[serde(default, skip_serializing_if = "is_default")]
    pub body_chars: Option<u32>,
}

/// Settings for held calls.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Approval {
    /// How long an MCP request stays open before the client is told to repeat it. The default is
    /// 50s, since common clients give up at 60s.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wait: Option<String>,
    /// How long a person has to decide. The default is 120s for MCP and 24h for HTTP.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout: Option<String>,
    /// How long the agent has to come back after an approval. The default is 1h.
    #[serde(default, skip_serializing_if = "is_default")]
    pub valid_for: Option<String>,
    /// How many undecided requests one agent may have under this policy. The default is 20.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_pending: Option<u32>,
    /// The longest standing grant that a reviewer may give. Without it, they may give none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_grant: Option<String>,
    /// A Slack channel in which held calls can also be decided. Without it, nothing is posted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub slack: Option<Slack>,
}

/// Deciding from Slack.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Slack {
    /// The channel's id, such as `C0123456789`. The app must be a member.
    pub channel: String,
    /// For each `reviewers` group, or `default`, the ids of the Slack users who may decide. With
    /// none, nobody may.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approvers: BTreeMap<String, Vec<String>>,
}

/// Which calls are held for what the conversation has read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Flow {
    /// None.
    #[default]
    None,
    /// Those that look steered.
    Targeted,
    /// All that change anything.
    Strict,
}

/// What counts as one conversation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FlowScope {
    /// The calls with one `Agent-Session`.
    #[default]
    Session,
    /// All of an agent's calls.
    Agent,
}

/// Settings for an MCP server's tools.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tools {
    /// Whether agents keep getting the definitions that were first listed until a person approves a
    /// change. The default is `true`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pin: Option<bool>,
}
