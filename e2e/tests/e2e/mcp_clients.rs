//! Official clients, as they come, against a server on the official SDK.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::json;
use toolgate_e2e::*;

const RULES: &str = "rules: [{name: use, tools: [echo, slow], resources: ['note://public/**'], prompts: [greet]}, \
                     {name: ask, tools: [deploy, confirm], requireApproval: true}]";

async fn start(settings: &str) -> (McpServer, Standalone, String) {
    let server = McpServer::fixture().await;
    let gateway = Standalone::start(
        &policy("mcp", &format!("protocol: MCP, url: '{}'", server.url), &format!("{RULES}, {settings}")),
        &[],
    )
    .await;
    let url = format!("http://{}/mcp/default/mcp", gateway.address);
    (server, gateway, url)
}

#[tokio::test(flavor = "multi_thread")]
async fn every_client_works_in_its_own_era() {
    let (server, gateway, url) = start("").await;
    for (kind, version) in
        McpClient::KINDS.into_iter().zip(["2025-11-25", "2025-11-25", "2026-07-28", "2026-07-28"])
    {
        let mut client = McpClient::connect(kind, &url, KEY).await;
        assert_eq!(client.version, version);
        for (op, shown, hidden) in [
            ("listTools", "deploy", "hidden"),
            ("listResources", "public/a", "private/b"),
            ("listPrompts", "greet", "internal"),
        ] {
            let listed = client.ask(json!({"op": op})).await.to_string();
            assert!(listed.contains(shown) && !listed.contains(hidden), "{kind}: {listed}");
        }
        assert!(
            client.tool("hidden", json!({})).await.starts_with("error: Toolgate blocked this call (no_rule)")
        );
        assert!(
            client.ask(json!({"op": "readResource", "uri": "note://private/b"})).await["error"]
                .as_str()
                .unwrap()
                .contains("no_rule")
        );
        assert!(
            client
                .tool("echo", json!({"text": INJECTION}))
                .await
                .starts_with("error: Toolgate withheld this result")
        );
        assert_eq!(client.tool("echo", json!({"text": "héllo 🌍"})).await, "héllo 🌍");
        assert_eq!(
            client.ask(json!({"op": "readResource", "uri": "note://public/a"})).await["result"]["contents"]
                [0]["text"],
            "note public/a"
        );
        assert_eq!(
            client
                .ask(json!({"op": "callTool", "name": "slow", "arguments": {"steps": 3}, "progress": true}))
                .await["progress"],
            3
        );

        // The server's own request for input continues the same approval.
        client.start_tool("confirm", json!({"service": kind}));
        gateway.approve(&[&gateway.waiting().await, "--yes"]).success();
        assert_eq!(McpClient::text(&client.answer().await), format!("confirmed {kind}"));

        client.start_tool("deploy", json!({"service": kind}));
        gateway.approve(&[&gateway.waiting().await, "--deny", "--note", "wait for Monday"]).success();
        let denial = McpClient::text(&client.answer().await);
        assert!(denial.contains("approval_denied") && denial.contains("wait for Monday"), "{denial}");
        assert_eq!(client.tool("deploy", json!({"service": kind})).await, denial);
    }
    assert!(server.runs().iter().all(|run| run["tool"] != "hidden" && run["tool"] != "deploy"));
    assert_eq!(gateway.approve(&["-o", "name"]).success(), "");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_approval_after_100_seconds_completes_with_default_settings() {
    let (server, gateway, url) = start("").await;
    let mut clients = join_all(McpClient::KINDS.map(|kind| McpClient::connect(kind, &url, KEY))).await;
    let (started, mut results, mut told_to_repeat) = (Instant::now(), [const { None }; 4], [0; 4]);
    let deploy = |client: &mut McpClient, kind: &str| client.start_tool("deploy", json!({"service": kind}));
    clients.iter_mut().zip(McpClient::KINDS).for_each(|(client, kind)| deploy(client, kind));
    while results.iter().any(Option::is_none) {
        tokio::time::sleep(Duration::from_millis(200)).await;
        if started.elapsed() > Duration::from_secs(103) {
            gateway
                .approve(&["-o", "name"])
                .success()
                .lines()
                .for_each(|name| drop(gateway.approve(&[name, "--yes"]).success()));
        }
        for (index, (client, kind)) in clients.iter_mut().zip(McpClient::KINDS).enumerate() {
            match client.try_answer().map(|answer| McpClient::text(&answer)) {
                // What a model does when it is told to.
                Some(text) if text.contains("Repeat this call") => {
                    told_to_repeat[index] += 1;
                    deploy(client, kind);
                }
                Some(text) => results[index] = Some(text),
                None => {}
            }
        }
    }
    assert_eq!(results.map(Option::unwrap), McpClient::KINDS.map(|kind| format!("deployed {kind}")));
    assert_eq!((told_to_repeat, server.runs().len()), ([2, 2, 0, 0], 4));
    assert_eq!(gateway.verdicts(), [["ESCALATE rule"; 4], ["ALLOW"; 4]].concat());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_approval_after_the_client_gave_up_runs_nothing() {
    let (server, gateway, url) = start("").await;
    for kind in ["v1", "modern"] {
        let mut client = McpClient::connect(kind, &url, KEY).await;
        let gave_up = client.ask(json!({"op": "callTool", "name": "deploy", "arguments": {"service": kind}, "timeoutMs": 1500})).await;
        assert!(gave_up["error"].is_string(), "{gave_up}");
        // The cancellation was sent before this call, which gives it time to arrive.
        client.tool("slow", json!({"steps": 10})).await;
        let escalations = || gateway.verdicts().iter().filter(|verdict| *verdict == "ESCALATE rule").count();
        gateway.approve(&[&gateway.waiting().await, "--yes"]).success();
        until("the call to be let go", async || escalations() == if kind == "v1" { 1 } else { 2 }).await;
    }
    assert!(server.runs().iter().all(|run| run["tool"] != "deploy"));
}
