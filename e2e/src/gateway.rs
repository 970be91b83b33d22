use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use toolgate_control::audit::{Merged, chains};
use toolgate_engine::audit::Chain;
use toolgate_engine::keys::sha256;

use crate::process::configure;
use crate::{Call, Output, Process, binary, eventually, run};

/// The keys of the agents `bot` and `other`.
pub const KEY: &str = concat!("agt_", "1111111111111111111111111111111111111111111111111111111111111111");
pub const OTHER_KEY: &str =
    concat!("agt_", "2222222222222222222222222222222222222222222222222222222222222222");

/// A manifest that admits both agents. `upstream` and `spec` are members of YAML flow mappings.
pub fn policy(name: &str, upstream: &str, spec: &str) -> String {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    let agents = [("bot", KEY), ("other", OTHER_KEY)]
        .map(|(name, key)| json!({"name": name, "keySha256": hex::encode(sha256(key.as_bytes()))}));
    let agents =
        if spec.starts_with("agents:") { String::new() } else { format!("agents: {}, ", json!(agents)) };
    format!(
        "---\napiVersion: toolgate.dev/v1alpha1\nkind: GatePolicy\nmetadata: {{name: {name}, namespace: {namespace}}}\n\
         spec: {{upstream: {{{upstream}}}, {agents}{spec}}}\n"
    )
}

/// A running `toolgate serve`.
pub struct Gateway {
    pub process: Process,
    pub address: String,
    pub admin: String,
    pub data: PathBuf,
}

impl Gateway {
    pub fn command(data: &Path) -> Command {
        let mut command = Command::new(binary("toolgate"));
        command.args(["serve", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--data-dir"]).arg(data);
        command
    }

    pub async fn start(command: &mut Command, data: &Path) -> Self {
        let process = Process::start(command);
        let address =
            async |marker| process.logged(marker).await.split([',', '"']).next().unwrap().to_owned();
        Self {
            address: address("for agents on http").await.split_once("://").unwrap().1.into(),
            admin: address("for admins on http://").await,
            process,
            data: data.into(),
        }
    }

    /// A request by the agent `bot`.
    pub fn call(&self, line: &str) -> Call {
        Call::new(&self.address, line).key(KEY)
    }

    /// A request to the HTTP policy `default/api`.
    pub fn api(&self, line: &str) -> Call {
        self.call(&line.replacen(' ', " /http/default/api", 1))
    }

    /// A message to the MCP policy `default/mcp`.
    pub fn mcp(&self, message: impl ToString) -> Call {
        self.call("POST /mcp/default/mcp")
            .header("accept", "application/json, text/event-stream")
            .json(message)
    }

    pub fn tool(&self, id: impl Into<Value>, name: &str, arguments: Value) -> Call {
        self.mcp(json!({"jsonrpc": "2.0", "id": id.into(), "method": "tools/call", "params": {"name": name, "arguments": arguments}}))
    }

    pub fn execute(&self, action: &str) -> Call {
        self.call(&format!("POST /proxy/execute/{action}"))
    }

    /// The action's status, once it is this one.
    pub async fn status(&self, action: &str, status: &str) -> Value {
        let ask = async || {
            Some(self.call(&format!("GET /status/{action}")).await.json())
                .filter(|answer| answer["status"] == status)
        };
        eventually(&format!("{action} to be {status}"), ask).await
    }

    pub async fn metrics(&self) -> String {
        Call::new(&self.admin, "GET /metrics").await.text()
    }

    pub fn data_dir(&self) -> &str {
        self.data.to_str().unwrap()
    }

    /// Every audit event. Each chain must verify.
    pub fn audit(&self) -> Vec<Value> {
        let events = |lines| {
            let mut chain = Chain::default();
            Merged::of(vec![lines]).map(Result::unwrap).map(move |line| {
                chain.follow(line.as_bytes(), None).unwrap();
                serde_json::from_str(&line).unwrap()
            })
        };
        chains(&self.data.join("audit"), None, &(std::sync::Arc::new(|_| {}) as _))
            .unwrap()
            .into_iter()
            .flat_map(events)
            .collect()
    }

    /// Each event's verdict and reason: `ALLOW`, `BLOCK denied`.
    pub fn verdicts(&self) -> Vec<String> {
        let verdict = |event: &Value| {
            Some(
                format!("{} {}", event["verdict"].as_str()?, event["reason"].as_str().unwrap_or_default())
                    .trim()
                    .into(),
            )
        };
        self.audit().iter().filter_map(verdict).collect()
    }
}

/// A gateway with its own policy file and data folder.
pub struct Standalone {
    pub gateway: Gateway,
    folder: TempDir,
    flags: Vec<String>,
}

impl Deref for Standalone {
    type Target = Gateway;

    fn deref(&self) -> &Gateway {
        &self.gateway
    }
}

impl Standalone {
    /// Serves `default/api` and `default/mcp` from one upstream. `ALL` in `spec` selects every call.
    pub async fn both(url: &str, spec: &str) -> Self {
        Self::start(&Self::manifests(url, spec), &[]).await
    }

    pub fn manifests(url: &str, spec: &str) -> String {
        policy("api", &format!("protocol: HTTP, url: '{url}'"), &spec.replace("ALL", "paths: ['/**']"))
            + &policy(
                "mcp",
                &format!("protocol: MCP, url: '{url}/mcp'"),
                &spec.replace("ALL", "tools: ['*']"),
            )
    }

    pub async fn start(manifests: &str, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("policy.yaml"), manifests).unwrap();
        Self::serve(folder, flags.iter().map(|flag| flag.to_string()).collect()).await
    }

    async fn serve(folder: TempDir, flags: Vec<String>) -> Self {
        let (data, policy) = (folder.path().join("data"), folder.path().join("policy.yaml"));
        let mut command = Gateway::command(&data);
        configure(command.arg("--policy").arg(policy), &flags).env("GIVEN_SECRET", "from-the-environment");
        Self { gateway: Gateway::start(&mut command, &data).await, folder, flags }
    }

    pub fn policy_file(&self) -> String {
        self.folder.path().join("policy.yaml").display().to_string()
    }

    /// Kills the gateway, and starts another on the same files.
    pub async fn restart(self) -> Self {
        drop(self.gateway);
        Self::serve(self.folder, self.flags).await
    }

    pub async fn restart_with(self, flags: &[&str]) -> Self {
        Self { flags: flags.iter().map(|flag| flag.to_string()).collect(), ..self }.restart().await
    }

    /// Saves the policy file, and waits until the gateway has logged `marker` once more.
    pub async fn edit(&self, manifests: &str, marker: &str) {
        let before = self.process.log().matches(marker).count();
        std::fs::write(self.folder.path().join("policy.yaml"), manifests).unwrap();
        crate::until(marker, async || self.process.log().matches(marker).count() > before).await;
    }

    pub fn approve(&self, arguments: &[&str]) -> Output {
        run(
            Command::new(binary("toolgate")).arg("approve").arg("--data-dir").arg(&self.data).args(arguments),
            "",
        )
    }

    /// The name of a waiting request, once there is one.
    pub async fn waiting(&self) -> String {
        eventually("a held call", async || {
            Some(self.approve(&["-o", "name"]).success().lines().next()?.to_owned())
        })
        .await
    }
}
