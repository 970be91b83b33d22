//! The demo's agent: a script that calls tools through the gateway.

use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};

use crate::style::{BAD, FAINT, GOOD, STRONG, paint, say};

#[derive(Clone)]
pub struct Agent {
    pub url: String,
    pub key: String,
}

fn message(tool: &str, arguments: &Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}})
}

/// Says what the agent is about to do.
pub fn announce(story: &str, tool: &str, arguments: &Value) -> Result<()> {
    Ok(say!("\n{}\n   {}", paint(STRONG, story), paint(FAINT, format!("{tool} {arguments}")))?)
}

impl Agent {
    /// Calls a tool, repeating the call while it is held, and prints what the gateway answered.
    pub async fn call(self, tool: &str, arguments: Value, intent: &str) -> Result<()> {
        let client = Client::builder(TokioExecutor::new()).build_http();
        loop {
            let request = http::Request::post(&self.url)
                .header("authorization", format!("Bearer {}", self.key))
                .header("content-type", "application/json")
                .header("agent-intent", intent)
                .body(Full::<Bytes>::from(message(tool, &arguments).to_string()))?;
            let reply: Value =
                serde_json::from_slice(&client.request(request).await?.collect().await?.to_bytes())?;
            let text = reply
                .pointer("/result/content/0/text")
                .and_then(Value::as_str)
                .with_context(|| format!("unexpected answer: {reply}"))?;
            let verdict =
                match reply.pointer("/result/_meta/toolgate.dev~1refusal/reason").and_then(Value::as_str) {
                    Some("approval_pending") => continue,
                    Some("injection") => paint(BAD, "WITHHELD"),
                    Some(_) => paint(BAD, "BLOCKED "),
                    None => paint(GOOD, "PASSED  "),
                };
            return Ok(say!("   {verdict} {}", textwrap::wrap(text, 86).join("\n            "))?);
        }
    }

    /// The same call as a shell command.
    pub fn curl(&self, tool: &str, arguments: &Value) -> String {
        format!("curl {} -H \"Agent-Key: $KEY\" --json '{}'", self.url, message(tool, arguments))
    }
}
