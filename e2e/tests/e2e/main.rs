//! Toolgate as users meet it. One test binary keeps the build short.

mod accounts;
mod admission;
mod approvals;
mod commands;
mod credentials;
mod envelope;
mod failures;
mod http_door;
mod mcp_clients;
mod mcp_door;
mod models;
mod operator;
mod plugin;
mod quotas;
mod replicas;
mod stores;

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
