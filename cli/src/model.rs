//! The gateway-wide model, from flags or the environment.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use toolgate_engine::model::Settings;

/// The model that assesses calls, for every policy that names none.
#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct ModelFlags {
    /// The base URL of an OpenAI-compatible API, or Jev's /v1/systemone
    #[arg(long, value_name = "URL", env = "LLM_BASE_URL")]
    model_url: Option<String>,
    /// The model's name
    #[arg(long, value_name = "NAME", env = "LLM_MODEL")]
    model: Option<String>,
    /// The API key; prefer the variable, which process lists do not show
    #[arg(long, value_name = "KEY", env = "LLM_API_KEY", hide_env_values = true)]
    model_key: Option<String>,
    /// How long to wait for an answer [default: 10000]
    #[arg(long, value_name = "MS", env = "LLM_TIMEOUT_MS", value_parser = clap::value_parser!(u32).range(1..))]
    model_timeout: Option<u32>,
    /// The most tokens in an answer, reasoning included [default: 300]
    #[arg(long, value_name = "N", env = "LLM_MAX_TOKENS", value_parser = clap::value_parser!(u32).range(1..))]
    model_max_tokens: Option<u32>,
    /// The reasoning_effort to ask for, such as minimal or none
    #[arg(long, value_name = "EFFORT", env = "LLM_REASONING_EFFORT")]
    model_reasoning_effort: Option<String>,
}

impl ModelFlags {
    /// Half a configuration is an error, since calls would then go unassessed without a word.
    pub fn settings(self) -> Result<Settings> {
        let given = |value: Option<String>| value.filter(|value| !value.trim().is_empty());
        let settings = Settings {
            url: given(self.model_url),
            name: given(self.model),
            key: given(self.model_key),
            timeout: self.model_timeout.map(|millis| Duration::from_millis(millis.into())),
            max_tokens: self.model_max_tokens,
            reasoning_effort: given(self.model_reasoning_effort),
            ..Settings::default()
        };
        match (&settings.url, settings.over(&Settings::default())) {
            (None, _) if settings.name.is_some() => {
                bail!("LLM_MODEL is set without LLM_BASE_URL; set that too, as in https://api.openai.com/v1")
            }
            (Some(_), Err(cause)) => bail!("LLM_BASE_URL cannot be used: {cause}"),
            _ => Ok(settings),
        }
    }
}
