//! Each command, from start to exit, on a small input and a large one.

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;
use toolgate_e2e::*;

use crate::load::{self, call, cost};

const EVENTS: usize = 300_000;

/// Prints the best of three runs, and the most memory that was seen in them.
async fn time(what: &str, arguments: &[&str]) {
    let (mut best, mut peak) = (Duration::MAX, 0);
    for _ in 0..3 {
        let mut command = Command::new(binary("toolgate"));
        let quiet =
            command.args(arguments).stdout(std::process::Stdio::null()).stderr(std::process::Stdio::null());
        let (began, mut child) = (Instant::now(), quiet.spawn().unwrap());
        while child.try_wait().unwrap().is_none() {
            let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
            let kib = status
                .split_once("VmHWM:")
                .and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
            peak = peak.max(kib.unwrap_or(0));
            std::thread::sleep(Duration::from_millis(1));
        }
        assert!(child.wait().unwrap().success(), "{what} failed");
        best = best.min(began.elapsed());
    }
    println!("| {what} | {:.0} | {} |", best.as_secs_f64() * 1e3, peak >> 10);
}

pub async fn run() {
    let (upstream, folder) = (load::upstream().await, tempfile::tempdir().unwrap());
    let save = |name: &str, text: String| {
        std::fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name).display().to_string()
    };
    let mcp = format!("protocol: MCP, url: '{}'", upstream.url);
    let gateway = Standalone::start(&policy("mcp", &mcp, "rules: [{name: all, tools: ['*']}]"), &[]).await;
    let stricter =
        "rules: [{name: all, tools: ['*']}, {name: many, when: 'args.limit > 90', requireApproval: true}]";
    let (stricter, data) = (save("stricter.yaml", policy("mcp", &mcp, stricter)), gateway.data_dir());
    println!("\n| Command | ms | Peak memory, MiB |\n|---|--:|--:|");
    for (numbers, count) in [(0..EVENTS / 10, "30,000"), (EVENTS / 10..EVENTS, "300,000")] {
        cost(&gateway, numbers, |number| call(&gateway, number)).await;
        upstream.drain();
        tokio::time::sleep(Duration::from_secs(2)).await;
        time(&format!("`audit verify`, {count} events"), &["audit", "verify", data]).await;
        time(&format!("`audit show -o csv`, {count} events"), &["audit", "show", "-o", "csv", data]).await;
        time(&format!("`replay`, {count} events"), &["replay", "--policy", &stricter, data]).await;
    }

    let rules: String = (0..20)
        .map(|rule| {
            format!("{{name: r{rule}, tools: ['t{rule}_*'], constraints: ['size(args) < {rule}']}}, ")
        })
        .collect();
    let many = (0..1000).map(|number| policy(&format!("p{number}"), &mcp, &format!("rules: [{rules}]")));
    let (many, stripe) = (save("many.yaml", many.collect()), project("examples/stripe.yaml"));
    time("`check`, one policy", &["check", &stripe]).await;
    time("`check`, 1,000 policies of 20 rules", &["check", &many]).await;
    time("`explain`", &["explain", "--policy", &stripe, "GET", "/v1/charges"]).await;
    time("`test`, the examples", &["test", &project("examples")]).await;
    let item = json!({"get": {}, "post": {}, "put": {}, "delete": {}});
    let paths: serde_json::Map<_, _> =
        (0..2500).map(|kind| (format!("/v1/g{}/k{kind}/{{id}}", kind % 50), item.clone())).collect();
    let description =
        save("api.json", json!({"servers": [{"url": "https://example.com"}], "paths": paths}).to_string());
    time("`init --openapi`, 10,000 operations", &["init", "--openapi", &description]).await;
}
