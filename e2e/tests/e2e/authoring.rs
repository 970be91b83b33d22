//! Writing, checking, testing and replaying a policy.

use std::process::Command;

use serde_json::{Value, json};
use toolgate_e2e::*;

use crate::ALLOW_ALL;

fn saved(folder: &tempfile::TempDir, name: &str, text: &str) -> String {
    std::fs::write(folder.path().join(name), text).unwrap();
    folder.path().join(name).display().to_string()
}

#[test]
fn the_examples_are_clean_and_their_cases_reach_every_rule() {
    toolgate(&["test", "--strict", &project("examples")]).success();
    for name in ["github", "stripe", "filesystem", "kubernetes", "baseline"] {
        toolgate(&["check", "--strict", &project(&format!("examples/{name}.yaml"))]).success();
    }
}

#[test]
fn the_commands_in_the_manual_work() {
    for page in ["README.md", "docs/tutorial.md"] {
        let binaries = binary("toolgate").with_file_name("");
        run(Command::new(project("e2e/docs/run")).arg(binaries).arg(project(page)), "").success();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn init_writes_a_policy_that_fits_the_live_server_and_a_key_that_works() {
    let folder = tempfile::tempdir().unwrap();
    let server = McpServer::filesystem(folder.path()).await;
    let made = toolgate(&["init", "--mcp", &server.url, "--name", "mcp"]);
    let key = format!("agt_{}", &made.stderr.split_once("agt_").unwrap().1[..64]);
    let manifest = made.success();
    toolgate(&["check", "--live", "--strict", &saved(&folder, "policy.yaml", &manifest)]).success();
    let gateway = Standalone::start(&manifest, &[]).await;
    assert_eq!(gateway.tool(1, "made_up", json!({})).key(&key).await.summary(), "200 no_rule");

    let policy = gateway.policy_file();
    let verdict = |tool| {
        toolgate(&["explain", "--policy", &policy, "-o", "json", tool]).stdout.parse::<Value>().unwrap()["verdict"].take()
    };
    assert_eq!([verdict("read_text_file"), verdict("write_file")], ["ALLOW", "ESCALATE"]);
    let misspelt = saved(&folder, "misspelt.yaml", &manifest.replace("write_file", "write_fiel"));
    let checked = toolgate(&["check", "--live", "--strict", &misspelt]);
    assert!(!checked.succeeded && (checked.stdout + &checked.stderr).contains("write_file"));
}

#[test]
fn init_stays_short_for_a_thousand_operations() {
    let folder = tempfile::tempdir().unwrap();
    let item = json!({"get": {}, "post": {}, "put": {}, "delete": {}});
    let paths: serde_json::Map<_, _> =
        (0..250).map(|kind| (format!("/v1/kind{kind}/{{id}}"), item.clone())).collect();
    let description =
        json!({"openapi": "3.1.0", "servers": [{"url": "https://api.example.com"}], "paths": paths});
    let manifest =
        toolgate(&["init", "--openapi", &saved(&folder, "api.json", &description.to_string())]).success();
    assert!(manifest.lines().count() < 100, "{manifest}");
    let policy = saved(&folder, "policy.yaml", &manifest);
    assert!(
        toolgate(&["explain", "--policy", &policy, "DELETE", "/v1/kind7/1"]).success().contains("ESCALATE")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn check_accepts_what_a_cluster_accepts_and_nothing_else() {
    let (cluster, folder) = (Cluster::start().await, tempfile::tempdir().unwrap());
    let _operator = cluster.operator(&[]).await;
    let long_name = format!("rules: [{{name: {}, paths: [/a]}}]", "n".repeat(300));
    let specs = [
        (true, "rules: [{name: a, paths: ['/**']}]"),
        (true, "rules: [{name: a, paths: [/a], constraints: ['args.n > 1']}], flow: Targeted"),
        (true, "rules: [{name: a, paths: [/a], allow: null}], risk: {threshold: 1}"),
        (false, "rules: [{name: a, paths: [/a], require_approval: true}]"),
        (false, "rules: [{name: a, paths: [/a], when: 'args.n >'}]"),
        (false, "rules: [{name: a, paths: [/a], when: 'arg.n > 1'}]"),
        (false, "rules: [{name: a, paths: ['/[a']}]"),
        (false, "rules: [{name: a, paths: [/a]}, {name: a, paths: [/b]}]"),
        (false, "rules: [{name: a, tools: [t]}]"),
        (false, "rules: [{name: a, paths: [/a], rateLimit: {max: -1, per: 1m}}]"),
        (false, "rules: [{name: a, paths: [/a], rateLimit: {max: 1, per: soon}}]"),
        (false, "rules: [{name: a, paths: [/a]}], mode: shadow"),
        (false, "rules: [{name: a, paths: [/a]}], risk: {threshold: 2}"),
        (false, "rules: [{name: a, paths: /a}]"),
        (true, &long_name),
    ];
    for (index, (is_good, spec)) in specs.into_iter().enumerate() {
        let manifest = policy(&format!("p{index}"), "protocol: HTTP, url: 'https://api.example.com'", spec);
        let accepted = cluster.kubectl("admin", &["apply", "-f-"], &manifest).succeeded
            && eventually("a verdict", async || {
                let status = cluster.get(&format!("gatepolicy p{index}"))["status"].take();
                Some(
                    status["conditions"].as_array()?.iter().find(|one| one["type"] == "Accepted")?["status"]
                        == "True",
                )
            })
            .await;
        let checked = toolgate(&["check", &saved(&folder, "policy.yaml", &manifest)]);
        assert_eq!((checked.succeeded, accepted), (is_good, is_good), "{spec}: {checked:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn replay_sums_up_what_would_change_and_guesses_nothing() {
    let (upstream, folder) = (Upstream::counting().await, tempfile::tempdir().unwrap());
    let gateway = Standalone::both(&upstream.url, ALLOW_ALL).await;
    for (amount, memo) in [(5, "short".to_owned()), (500, "short".into()), (5, "long ".repeat(1000))] {
        gateway.api("POST /pay").json(json!({"amount": amount, "memo": memo})).await;
    }
    let replay =
        |policy: &str| toolgate(&["replay", "--fail-on-change", "--policy", policy, gateway.data_dir()]);
    replay(&gateway.policy_file()).success();
    let rules = "rules: [{name: all, paths: ['/**']}, {name: large, paths: [/pay], when: 'args.amount > 100', requireApproval: true}, \
        {name: wordy, paths: [/pay], when: \"args.memo.endsWith('!')\", allow: false}]";
    let changed = replay(&saved(
        &folder,
        "new.yaml",
        &policy("api", &format!("protocol: HTTP, url: '{}'", upstream.url), rules),
    ));
    let summary = changed.stdout.to_lowercase();
    assert!(
        !changed.succeeded && ["large", "500", "undecidable"].iter().all(|part| summary.contains(part)),
        "{changed:?}"
    );
}
