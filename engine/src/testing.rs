//! Short ways to write policies and calls in tests.

use std::sync::Arc;

use http::{HeaderMap, HeaderName};
use serde_json::{Value, json};

use crate::call::Call;
use crate::json::Json;
use crate::keys::{Keyring, StoredKeys};
use crate::policy::{Caller, GatewayConfig, Policy, Resolution, Source};

/// The same cases on every run, unless PROPTEST_RNG_SEED and PROPTEST_CASES ask for others.
pub fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let rng_seed = Some(Config::default().rng_seed).filter(|seed| *seed != RngSeed::Random);
    Config { rng_seed: rng_seed.unwrap_or(RngSeed::Fixed(1)), failure_persistence: None, ..Config::default() }
}

pub fn keys() -> Keyring {
    Keyring::load(&serde_json::to_vec(&StoredKeys::new([1; 32], [2; 32])).unwrap()).unwrap()
}

/// Resolves a spec whose upstream and agents have defaults. Only the Secret `present` exists.
pub fn resolve(yaml: &str, last_good: Option<&GatewayConfig>) -> Resolution {
    let mut spec: Value = serde_saphyr::from_str(yaml).unwrap();
    let mcp = ["tools:", "resources:", "prompts:"].iter().any(|selector| yaml.contains(selector));
    let fields = spec.as_object_mut().unwrap();
    if !fields.contains_key("baseline") {
        let protocol = if mcp { "MCP" } else { "HTTP" };
        fields.entry("upstream").or_insert(json!({"protocol": protocol, "url": "https://h"}));
        fields.entry("agents").or_insert(json!([{"serviceAccount": "bot"}]));
    }
    let secrets = |secret: &toolgate_crds::SecretRef| match secret.name.as_str() {
        "present" => Ok("stored-value\n".to_owned()),
        other => Err(format!("no Secret `{other}`")),
    };
    GatewayConfig::resolve(
        &Source { namespace: "team", name: "p", spec: &spec, install_namespace: None },
        &secrets,
        &[],
        last_good,
    )
}

pub fn policy(yaml: &str) -> Policy {
    let resolution = resolve(yaml, None);
    assert_eq!(resolution.problems, []);
    Policy::compile(&resolution.config.unwrap()).unwrap()
}

pub fn caller(policy: &Policy) -> Arc<Caller> {
    policy.agents["system:serviceaccount:team:bot"].clone()
}

pub struct Request {
    /// `METHOD /path?query`; empty for MCP.
    line: String,
    headers: HeaderMap,
    body: String,
}

impl Request {
    pub fn http(line: &str, body: &str) -> Self {
        let kind =
            if body.starts_with('{') { "application/json" } else { "application/x-www-form-urlencoded" };
        Self { line: line.into(), headers: HeaderMap::new(), body: body.into() }.header("content-type", kind)
    }

    pub fn mcp(message: &str) -> Self {
        Self { line: String::new(), headers: HeaderMap::new(), body: message.into() }
    }

    pub fn tool(name: &str, arguments: &str) -> Self {
        Self::mcp(&format!(
            r#"{{"id":1,"method":"tools/call","params":{{"name":"{name}","arguments":{arguments}}}}}"#
        ))
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.insert(name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
        self
    }

    pub fn with_call<T>(&self, use_call: impl FnOnce(&Call) -> T) -> T {
        let body = self.body.as_bytes();
        let Some((method, target)) = self.line.split_once(' ') else {
            return use_call(
                &Call::mcp(Some(&Json::parse(body, 128).unwrap()), &self.headers, body).unwrap(),
            );
        };
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        use_call(&Call::http(method, path, query, &self.headers, body, 128).unwrap())
    }
}
