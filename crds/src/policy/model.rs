use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::SecretRef;
use crate::is_default;

/// A model that judges calls or results. No field has a schema default, because each falls back on
/// the gateway's own setting.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Model {
    /// The base URL of an OpenAI-compatible API, such as `https://api.openai.com/v1`, or Jev's
    /// `https://api.typesafe.ai/v1/systemone`. Without it, the gateway's `LLM_BASE_URL`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub url: Option<String>,
    /// The model's name. Without it and `url`, the gateway's `LLM_MODEL`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// The Secret and key that hold the API key. The gateway's `LLM_API_KEY` is used only when
    /// `url` is left out too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub api_key_secret_ref: Option<SecretRef>,
    /// The header for the key. By default it is `api-key` for Azure's `/openai/deployments/` URLs,
    /// and otherwise `Authorization`, as a bearer token.
    #[serde(default, skip_serializing_if = "is_default")]
    pub api_key_header: Option<String>,
    /// How long to wait for an answer. Without it, the gateway's `LLM_TIMEOUT_MS`, or 10s.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout: Option<String>,
    /// The most tokens in an answer, reasoning included. The default is 300.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_tokens: Option<u32>,
    /// The `reasoning_effort` to ask for, such as `minimal` or `none`. Without it, none is sent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reasoning_effort: Option<String>,
    /// The sampling temperature. The default is 0; it is left out for a model that refuses it.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0, max = 2))]
    pub temperature: Option<f64>,
}

/// What happens to a call when the risk model fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnFailure {
    /// Ask a person.
    #[default]
    Hold,
    /// Refuse it.
    Block,
    /// Compare its raised base score with the threshold.
    Score,
}
