//! A call and its result as people write them, in a test case or on the command line.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderName, HeaderValue};
use serde::Deserialize;
use serde_json::{Value, json};
use toolgate_crds::Protocol;
use toolgate_engine::json::quote;
use toolgate_engine::policy::Policy;
use toolgate_engine::suspension::identify;
use toolgate_engine::text::suggest;
use toolgate_gateway::rehearsal::Attempt;

const JSON: &str = "application/json";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Call {
    pub tool: Option<String>,
    pub resource: Option<String>,
    pub prompt: Option<String>,
    pub method: Option<String>,
    pub path: Option<String>,
    pub args: Option<Value>,
    pub form: Option<BTreeMap<String, Value>>,
    /// For MCP, the arguments as written.
    pub body: Option<String>,
    pub headers: BTreeMap<String, Value>,
    pub intent: Option<String>,
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// The policy with this name, or the only one.
pub fn choose<'p>(policies: &'p [Arc<Policy>], name: Option<&str>) -> Result<&'p Arc<Policy>, String> {
    let fitting: Vec<_> = policies
        .iter()
        .filter(|policy| name.is_none_or(|name| policy.key == name || policy.name == name))
        .collect();
    let keys =
        |policies: &[&'p Arc<Policy>]| policies.iter().map(|policy| policy.key.as_str()).collect::<Vec<_>>();
    match (fitting.as_slice(), name) {
        ([only], _) => Ok(only),
        ([], None) => Err("there is only a baseline; add a policy for it to restrict".into()),
        ([], Some(name)) => {
            Err(format!("there is no policy `{name}`; {}", suggest(name, &keys(&Vec::from_iter(policies)))))
        }
        (several, _) => {
            Err(format!("there are several policies; name one of `{}`", keys(several).join("`, `")))
        }
    }
}

fn agent_of(policy: &Policy, name: Option<&str>) -> Result<String, String> {
    let known: std::collections::BTreeSet<_> =
        policy.agents.values().map(|agent| (agent.name.clone(), agent.id.to_string())).collect();
    match (name, known.first()) {
        (Some(name), _) => identify(name, &known).map(|(_, id)| id),
        (None, Some((_, only))) if known.len() == 1 => Ok(only.clone()),
        (None, None) => Err(format!("policy `{}` lists no agent; add one", policy.key)),
        _ => Err(format!(
            "the policy has several agents; name one of `{}`",
            known.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join("`, `")
        )),
    }
}

impl Call {
    /// The call as this agent, or the policy's only one, would send it.
    pub fn attempt(&self, policy: &Policy, agent: Option<&str>) -> Result<Attempt, String> {
        let mut attempt = Attempt {
            policy: policy.key.clone(),
            agent: agent_of(policy, agent)?,
            intent: self.intent.clone(),
            ..Attempt::default()
        };
        let (kind, body) = match (&self.args, &self.form, &self.body) {
            (None, None, None) => (None, String::new()),
            (Some(args), None, None) => (Some(JSON), args.to_string()),
            (None, Some(fields), None)
                if let Some((key, _)) = fields.iter().find(|(_, value)| value.is_object()) =>
            {
                return Err(format!("a form has no nested fields; write `\"{key}[name]\": value`"));
            }
            (None, Some(fields), None) => {
                let values = |value: &Value| {
                    value.as_array().map_or(vec![plain(value)], |items| items.iter().map(plain).collect())
                };
                let pairs = fields
                    .iter()
                    .flat_map(|(key, value)| values(value).into_iter().map(move |value| (key, value)));
                (
                    Some("application/x-www-form-urlencoded"),
                    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish(),
                )
            }
            (None, None, Some(body)) => (Some("text/plain"), body.clone()),
            _ => return Err("set only one of `args`, `form` and `body`".into()),
        };
        let named = [
            ("tools/call", "name", &self.tool),
            ("resources/read", "uri", &self.resource),
            ("prompts/get", "name", &self.prompt),
        ];
        let named: Vec<_> =
            named.into_iter().filter_map(|(method, key, name)| Some((method, key, name.as_ref()?))).collect();
        let (kind, method, body) = match (
            policy.upstream.protocol,
            named.as_slice(),
            &self.method,
            &self.path,
        ) {
            (Protocol::Mcp, [(method, key, name)], None, None) if self.form.is_none() => {
                let arguments =
                    if body.is_empty() { String::new() } else { format!(r#","arguments":{body}"#) };
                (
                    Some(JSON),
                    "POST",
                    format!(
                        r#"{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{{"{key}":{}{arguments}}}}}"#,
                        quote(name)
                    ),
                )
            }
            (Protocol::Http, [], Some(method), Some(path)) if path.starts_with('/') => {
                attempt.target = path.clone();
                (kind, method.as_str(), body)
            }
            (Protocol::Mcp, ..) => {
                return Err(format!(
                    "`{}` guards an MCP server; name one tool, resource or prompt",
                    policy.key
                ));
            }
            (Protocol::Http, ..) => {
                return Err(format!(
                    "`{}` guards an HTTP API; give a method, and a path that starts with `/`",
                    policy.key
                ));
            }
        };
        attempt.method =
            method.to_uppercase().parse().map_err(|_| format!("`{method}` is not an HTTP method"))?;
        attempt.body = body.into();
        attempt.headers.extend(kind.map(|kind| (CONTENT_TYPE, HeaderValue::from_static(kind))));
        for (name, value) in &self.headers {
            let header = name
                .trim()
                .parse::<HeaderName>()
                .ok()
                .zip(HeaderValue::from_bytes(plain(value).trim().as_bytes()).ok());
            let (name, value) =
                header.ok_or_else(|| format!("`{name}` is not a header, or its value is not one line"))?;
            attempt.headers.insert(name, value);
        }
        Ok(attempt)
    }
}

/// The upstream's answer. Without a result, one that differs with `serial`, so that repeats are no loop.
pub fn answer(policy: &Policy, result: Option<&Value>, serial: usize) -> http::Response<Bytes> {
    let text = result.map_or_else(|| serial.to_string(), plain);
    let (kind, body) = match policy.upstream.protocol {
        Protocol::Mcp => (
            JSON,
            json!({"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": text}]}})
                .to_string(),
        ),
        Protocol::Http => (if result.is_some_and(Value::is_string) { "text/plain" } else { JSON }, text),
    };
    let mut response = http::Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
