//! The official MCP clients and servers, driven through the scripts in `e2e/peers/`.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::{Process, eventually};

/// A program in `e2e/peers/`.
pub fn script(name: &str) -> Command {
    let mut command = Command::new(if name.ends_with(".py") { "python" } else { "node" });
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("peers").join(name));
    command
}

fn json_lines(process: &Process) -> Vec<Value> {
    process
        .log()
        .lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .filter(Value::is_object)
        .collect()
}

pub struct McpServer {
    process: Process,
    pub url: String,
}

impl McpServer {
    /// A server on the official SDK that speaks both eras.
    pub async fn fixture() -> Self {
        Self::start(&mut script("server.ts")).await
    }

    /// The official filesystem server, behind a bridge.
    pub async fn filesystem(folder: &Path) -> Self {
        Self::start(script("bridge.ts").arg(folder)).await
    }

    async fn start(command: &mut Command) -> Self {
        let process = Process::start(command);
        Self { url: format!("http://{}", process.logged("http://").await), process }
    }

    /// The fixture's tool runs so far.
    pub fn runs(&self) -> Vec<Value> {
        json_lines(&self.process)
    }
}

pub struct McpClient {
    process: Process,
    read: usize,
    pub version: String,
}

impl McpClient {
    pub const KINDS: [&str; 4] = ["v1", "v2", "modern", "python"];

    pub async fn connect(kind: &str, url: &str, key: &str) -> Self {
        let mut command = script(if kind == "python" { "client.py" } else { "client.ts" });
        let process = Process::start(command.args((kind != "python").then_some(kind)).args([url, key]));
        let mut client = Self { process, read: 0, version: String::new() };
        let hello = client.answer().await;
        client.version =
            hello["protocolVersion"].as_str().unwrap_or_else(|| panic!("{kind}: {hello}")).into();
        client
    }

    pub fn send(&mut self, command: Value) {
        self.process.send_line(&command.to_string());
    }

    /// The next `{result}` or `{error}`, if it has come.
    pub fn try_answer(&mut self) -> Option<Value> {
        json_lines(&self.process).into_iter().nth(self.read).inspect(|_| self.read += 1)
    }

    pub async fn answer(&mut self) -> Value {
        eventually("the MCP client's answer", async || self.try_answer()).await
    }

    pub async fn ask(&mut self, command: Value) -> Value {
        self.send(command);
        self.answer().await
    }

    pub fn start_tool(&mut self, name: &str, arguments: Value) {
        self.send(json!({"op": "callTool", "name": name, "arguments": arguments}));
    }

    /// A tool result's text, after `error: ` if it has `isError`.
    #[track_caller]
    pub fn text(answer: &Value) -> String {
        let text = answer["result"]["content"][0]["text"]
            .as_str()
            .unwrap_or_else(|| panic!("no tool result: {answer}"));
        format!("{}{text}", if answer["result"]["isError"] == true { "error: " } else { "" })
    }

    pub async fn tool(&mut self, name: &str, arguments: Value) -> String {
        self.start_tool(name, arguments);
        Self::text(&self.answer().await)
    }
}
