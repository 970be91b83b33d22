//! Asking a model: which one, in what words, and what counts as an answer.

mod excerpt;
mod question;
mod wire;

use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue, Uri};
pub use question::{CallQuestion, Question, ResultLimits};
pub use wire::{Dialect, Judgement, Reply};

use crate::policy::problem::Problems;
use crate::policy::{GatewayConfig, endpoint, sensitive};

const USUAL_TIMEOUT: Duration = Duration::from_secs(10);
const USUAL_MAX_TOKENS: u32 = 300;

/// What a policy, or the gateway, says about a model. It holds a key, so it has no `Debug`.
#[derive(Clone, Default)]
pub struct Settings {
    /// The API's base URL.
    pub url: Option<String>,
    /// The model's name.
    pub name: Option<String>,
    /// The API key.
    pub key: Option<String>,
    /// The header for the key.
    pub key_header: Option<HeaderName>,
    /// How long to wait.
    pub timeout: Option<Duration>,
    /// The most tokens in an answer.
    pub max_tokens: Option<u32>,
    /// The `reasoning_effort` to ask for.
    pub reasoning_effort: Option<String>,
    /// The sampling temperature.
    pub temperature: Option<f64>,
}

/// A model, with nothing left open.
#[derive(Clone, PartialEq)]
pub struct Endpoint {
    /// Where questions are posted.
    pub uri: Uri,
    /// The model's name.
    pub name: String,
    /// The header that carries the key.
    pub key: Option<(HeaderName, HeaderValue)>,
    /// How long to wait, the queue included.
    pub timeout: Duration,
    is_jev: bool,
    max_tokens: u32,
    reasoning_effort: Option<String>,
    temperature: f64,
}

impl Settings {
    pub(crate) fn compile(
        field: &str,
        spec: &toolgate_crds::Model,
        config: &GatewayConfig,
        problems: &mut Problems,
    ) -> Self {
        let at = |name: &str| format!("{field}.{name}");
        if let Some(url) = &spec.url {
            let needs_name = problems
                .keep(at("url"), endpoint(url))
                .is_some_and(|(url, _)| implied_name(url.path()).is_none());
            if needs_name && spec.name.is_none() {
                problems.add(field, "a model with its own `url` needs a `name`; add one");
            }
        }
        if spec.max_tokens == Some(0) || spec.temperature.is_some_and(|value| !(0.0..=2.0).contains(&value)) {
            problems
                .add(field, "a number is out of range; `maxTokens` is above 0 and `temperature` from 0 to 2");
        }
        let key = spec.api_key_secret_ref.as_ref().and_then(|reference| {
            problems.keep(
                at("apiKeySecretRef"),
                config.secret(reference).and_then(|key| sensitive(key).map(|_| key.to_owned())),
            )
        });
        let header = |name: &String| {
            name.parse().map_err(|_| "this is not a header name; write one such as `api-key`".to_owned())
        };
        Self {
            url: spec.url.clone(),
            name: spec.name.clone(),
            key,
            key_header: spec
                .api_key_header
                .as_ref()
                .and_then(|name| problems.keep(at("apiKeyHeader"), header(name))),
            timeout: problems.duration(at("timeout"), spec.timeout.as_deref()),
            max_tokens: spec.max_tokens,
            reasoning_effort: spec.reasoning_effort.clone(),
            temperature: spec.temperature,
        }
    }

    /// These settings over the gateway's. With a URL of their own they inherit only the timeout, so
    /// the gateway's key never goes where a policy points.
    pub fn over(&self, gateway: &Self) -> Result<Endpoint, String> {
        let nothing = Self::default();
        let base = if self.url.is_some() { &nothing } else { gateway };
        let given = self
            .url
            .as_ref()
            .or(base.url.as_ref())
            .ok_or("the model has no `url`, and the gateway has no LLM_BASE_URL; set one")?;
        let (mut url, _) = endpoint(given)?;
        let path = url.path().trim_end_matches('/').to_owned();
        let is_jev = path.ends_with("/systemone");
        url.set_path(&if is_jev || path.ends_with("/chat/completions") {
            path.clone()
        } else {
            format!("{path}/chat/completions")
        });
        let usual_header = if path.contains("/openai/deployments/") {
            HeaderName::from_static("api-key")
        } else {
            AUTHORIZATION
        };
        let header = self.key_header.clone().or_else(|| base.key_header.clone()).unwrap_or(usual_header);
        let scheme = if header == AUTHORIZATION { "Bearer " } else { "" };
        let key = self
            .key
            .as_ref()
            .or(base.key.as_ref())
            .map(|key| sensitive(&format!("{scheme}{}", key.trim())))
            .transpose()?;
        Ok(Endpoint {
            uri: endpoint(url.as_str())?.1,
            name: self
                .name
                .as_deref()
                .or(base.name.as_deref())
                .or(implied_name(&path))
                .ok_or("the model has no name; set LLM_MODEL")?
                .into(),
            key: key.map(|key| (header, key)),
            timeout: self.timeout.or(gateway.timeout).unwrap_or(USUAL_TIMEOUT),
            is_jev,
            max_tokens: self.max_tokens.or(base.max_tokens).unwrap_or(USUAL_MAX_TOKENS),
            reasoning_effort: self.reasoning_effort.clone().or_else(|| base.reasoning_effort.clone()),
            temperature: self.temperature.or(base.temperature).unwrap_or(0.0),
        })
    }
}

/// The name that a URL's path settles: Jev's usual model, or an Azure deployment.
fn implied_name(path: &str) -> Option<&str> {
    let deployment = || path.split_once("/openai/deployments/")?.1.split('/').next();
    path.trim_end_matches('/').ends_with("/systemone").then_some("jev-latest").or_else(deployment)
}

#[cfg(test)]
mod tests;
