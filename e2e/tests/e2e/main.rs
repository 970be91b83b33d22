//! Toolgate as users meet it. One test binary keeps the build short.

mod accounts;
mod admission;
mod approvals;
mod audit_log;
mod authoring;
mod baselines;
mod commands;
mod console;
mod credentials;
mod envelope;
mod failures;
mod flow;
mod http_door;
mod mcp_clients;
mod mcp_door;
mod models;
mod monitoring;
mod operator;
mod pins;
mod plugin;
mod quotas;
mod replicas;
mod slack;
mod stores;
mod suspension;
mod tls;
mod traces;
mod transparency;
mod unchanged;

const ALLOW_ALL: &str = "rules: [{name: all, ALL}]";
const HOLD_ALL: &str = "rules: [{name: ask, ALL, requireApproval: true}]";

/// A Secret that policies in a cluster may name.
fn secret(name: &str, value: &str) -> String {
    let metadata = serde_json::json!({"name": name, "labels": {"toolgate.dev/credential": "true"}});
    format!(
        "---\n{}\n",
        serde_json::json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"value": value}})
    )
}
