//! The two APIs: OpenAI-compatible chat completions, and TypeSafe AI's Jev.

use serde_json::{Value, json};

use super::{Endpoint, Question};
use crate::json::{self, Json};
use crate::text::{inert, shorten};

/// What a model made of a question.
#[derive(Clone, Debug, PartialEq)]
pub struct Judgement {
    /// From 0 to 1.
    pub score: f64,
    /// Why, in a sentence.
    pub explanation: String,
}

/// A successful HTTP reply, read.
pub struct Reply {
    /// The judgement, or why the reply is none. A failure is never a low score.
    pub judgement: Result<Judgement, String>,
    /// The tokens read and written, which are spent either way.
    pub tokens: [u64; 2],
}

/// How a server wants to be asked. The default suits most; [`Self::adjust`] follows the others'
/// complaints, so that users need not know which kind theirs is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Dialect {
    /// Reasoning models refuse `max_tokens`, and Ollama ignores its successor.
    completion_tokens: bool,
    no_temperature: bool,
    /// JSON mode, then a schema (which is all that LM Studio takes), then neither.
    formats_refused: u8,
}

impl Dialect {
    /// The same with a schema in place of JSON mode, unless that was tried.
    pub fn with_schema(self) -> Option<Self> {
        (self.formats_refused == 0).then_some(Self { formats_refused: 1, ..self })
    }

    /// The dialect to try after a 400 with this body, if the body points to one.
    pub fn adjust(self, complaint: &[u8]) -> Option<Self> {
        let complaint = String::from_utf8_lossy(complaint);
        let adjusted = Self {
            completion_tokens: self.completion_tokens || complaint.contains("max_completion_tokens"),
            no_temperature: self.no_temperature || complaint.contains("temperature"),
            formats_refused: 2.min(self.formats_refused + u8::from(complaint.contains("response_format"))),
        };
        (adjusted != self).then_some(adjusted)
    }
}

impl Endpoint {
    /// The body to post.
    pub fn request(&self, question: &Question, dialect: Dialect) -> String {
        if self.is_jev {
            let questions = json!({"verdict": {"type": "noul", "instructions": question.yes_or_no}});
            return format!(
                r#"{{"model":{},"state":{},"questions":{questions}}}"#,
                json::quote(&self.name),
                question.data
            );
        }
        let schema = json!({
            "type": "object",
            "properties": {"score": {"type": "number"}, "explanation": {"type": "string"}},
            "required": ["score", "explanation"],
            "additionalProperties": false,
        });
        let format = match dialect.formats_refused {
            0 => json!({"type": "json_object"}),
            1 => {
                json!({"type": "json_schema", "json_schema": {"name": "judgement", "strict": true, "schema": schema}})
            }
            _ => Value::Null,
        };
        let fields = [
            ("model", json!(self.name)),
            (
                "messages",
                json!([{"role": "system", "content": question.instructions}, {"role": "user", "content": question.fenced()}]),
            ),
            (
                if dialect.completion_tokens { "max_completion_tokens" } else { "max_tokens" },
                json!(self.max_tokens),
            ),
            ("temperature", json!((!dialect.no_temperature).then_some(self.temperature))),
            ("reasoning_effort", json!(self.reasoning_effort)),
            ("response_format", format),
        ];
        Value::from_iter(fields.into_iter().filter(|(_, value)| !value.is_null())).to_string()
    }

    /// Reads the body of a successful reply.
    pub fn read(&self, body: &[u8]) -> Reply {
        let reply: Value = serde_json::from_slice(body).unwrap_or_default();
        let names = if self.is_jev {
            ["input_tokens", "output_tokens"]
        } else {
            ["prompt_tokens", "completion_tokens"]
        };
        let tokens = names.map(|name| {
            reply.get("usage").and_then(|usage| usage.get(name)?.as_u64()).unwrap_or(0).min(1 << 32)
        });
        let judgement = match self.is_jev {
            true => judgement(
                reply.pointer("/answers/verdict/noul").and_then(Value::as_f64),
                "Jev gives a probability, and no explanation.",
            ),
            false => completion(&reply),
        };
        Reply { judgement, tokens }
    }
}

fn completion(reply: &Value) -> Result<Judgement, String> {
    let choice = reply.pointer("/choices/0").ok_or("its reply is not a chat completion")?;
    let text = |pointer| choice.pointer(pointer).and_then(Value::as_str).filter(|text| !text.is_empty());
    match (text("/finish_reason"), text("/message/refusal")) {
        (Some("length"), _) => {
            return Err("its answer was cut off; raise `maxTokens` or lower `reasoningEffort`".into());
        }
        (Some("content_filter"), _) => return Err("its answer was filtered".into()),
        (_, Some(_)) => return Err("it refused to answer".into()),
        _ => {}
    }
    let content = text("/message/content").ok_or("its answer is empty")?.trim();
    // Some models think aloud first, and some put JSON in a code block even in JSON mode.
    let content = content
        .strip_prefix("<think>")
        .and_then(|rest| rest.rsplit_once("</think>"))
        .map_or(content, |(_, rest)| rest.trim());
    let content = content
        .strip_prefix("```")
        .and_then(|rest| rest.strip_suffix("```"))
        .map_or(content, |inner| inner.trim_start_matches("json"));
    let answer = Json::parse(content.as_bytes(), 8)
        .ok()
        .filter(Json::is_object)
        .ok_or("its answer is not one JSON object")?;
    let score = answer
        .get("score")
        .filter(|score| score.value == json::Value::Number)
        .and_then(|score| score.raw.parse().ok());
    judgement(score, answer.str_at("explanation").unwrap_or_default())
}

fn judgement(score: Option<f64>, explanation: &str) -> Result<Judgement, String> {
    match (score, explanation.trim()) {
        (None, _) => Err("its answer has no numeric score".into()),
        (Some(score), _) if !(0.0..=1.0).contains(&score) => Err("its score is not from 0 to 1".into()),
        (_, "") => Err("its answer has no explanation".into()),
        (Some(score), explanation) => Ok(Judgement { score, explanation: inert(&shorten(explanation, 400)) }),
    }
}

impl Judgement {
    /// Whether a result with this score is treated as injected.
    pub fn finds_injection(&self) -> bool {
        self.score >= 0.5
    }
}
