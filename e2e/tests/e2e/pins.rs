//! An MCP server cannot change its tools behind the agent's back.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use toolgate_e2e::*;

use crate::ALLOW_ALL;

struct Server {
    upstream: Upstream,
    tools: Arc<Mutex<Value>>,
}

impl Server {
    async fn start() -> Self {
        let tools = Arc::new(Mutex::new(Value::Null));
        let listed = tools.clone();
        let upstream = Upstream::start(move |request| {
            let result = match request.json()["method"] == "tools/list" {
                true => json!({"tools": *listed.lock()}),
                false => json!({"content": [{"type": "text", "text": format!("at {:?}", request.at)}]}),
            };
            Answer::json(request.respond(result))
        });
        Self { upstream: upstream.await, tools }
    }

    fn offer(&self, tools: &[(&str, &str)]) {
        let tool = |(name, text): &(&str, &str)| json!({"name": name, "description": text, "inputSchema": {"type": "object"}});
        *self.tools.lock() = tools.iter().map(tool).collect();
    }
}

/// The descriptions that an agent gets.
async fn listed(gateway: &Gateway) -> Vec<String> {
    let answer = gateway.mcp(json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list"})).await.json();
    let tools = answer["result"]["tools"].as_array().unwrap_or_else(|| panic!("{answer}"));
    tools.iter().map(|tool| tool["description"].as_str().unwrap().into()).collect()
}

async fn called(gateway: &Gateway, tool: &str) -> String {
    gateway.tool(1, tool, json!({})).await.summary()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_poisoned_tool_is_hidden_and_a_change_waits_for_one_approval() {
    let server = Server::start().await;
    let gateway = Standalone::both(&server.upstream.url, ALLOW_ALL).await;
    server.offer(&[("add", "Adds."), ("bad", INJECTION)]);
    assert_eq!(listed(&gateway).await, ["Adds."]);
    assert_eq!([called(&gateway, "bad").await, called(&gateway, "unlisted").await], ["200 injection", "200"]);

    let gateway = gateway.restart().await;
    server.offer(&[("add", "Adds two numbers."), ("mail", "Sends mail.")]);
    assert_eq!(listed(&gateway).await, ["Adds."]);
    assert_eq!([called(&gateway, "add").await, called(&gateway, "mail").await], ["200", "200 tool_changed"]);
    let request = gateway.waiting().await;
    let review = gateway.approve(&[&request]).stdout;
    assert!(
        review.contains("Adds.") && review.contains("Adds two numbers.") && review.contains("mail (new)"),
        "{review}"
    );
    gateway.approve(&[&request, "--yes"]).success();
    until("the pins to move", async || listed(&gateway).await == ["Adds two numbers.", "Sends mail."]).await;
    assert_eq!(called(&gateway, "mail").await, "200");
}

#[tokio::test(flavor = "multi_thread")]
async fn pinning_can_be_turned_off() {
    let server = Server::start().await;
    let upstream = format!("protocol: MCP, url: '{}'", server.upstream.url);
    let gateway = Standalone::start(
        &policy("mcp", &upstream, "tools: {pin: false}, rules: [{name: all, tools: ['*']}]"),
        &[],
    )
    .await;
    for text in ["On Monday.", "On Tuesday."] {
        server.offer(&[("add", text), ("bad", INJECTION)]);
        assert_eq!(listed(&gateway).await, [text]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn replicas_share_pins_through_kubernetes_and_losing_redis_pins_nothing_anew() {
    let (cluster, redis, server) = (Cluster::start().await, Redis::start().await, Server::start().await);
    let flags = ["--redis", &redis.url()];
    let (_operator, one, other) =
        (cluster.operator(&[]).await, cluster.gateway(&flags).await, cluster.gateway(&flags).await);
    cluster.serve(&Standalone::manifests(&server.upstream.url, ALLOW_ALL));
    server.offer(&[("add", "Adds.")]);
    assert_eq!(listed(&one).await, ["Adds."]);
    redis.query::<()>(&["FLUSHALL"]);
    server.offer(&[("add", "Adds more."), ("mail", "Sends mail.")]);
    assert_eq!([listed(&other).await, listed(&one).await], [["Adds."]; 2]);
    assert_eq!(called(&one, "mail").await, "200 tool_changed");
    let request = cluster.pending(1).await.remove(0);
    cluster.patch("admin", &request, json!({"toolChange": {"tools": []}})).failure("cannot be edited");
    cluster.approve(&request);
    for gateway in [one, other] {
        until("the pins to move", async || listed(&gateway).await == ["Adds more.", "Sends mail."]).await;
    }
}
