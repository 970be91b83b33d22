//! The failure table.

use serde_json::json;
use toolgate_e2e::*;

use crate::ALLOW_ALL;

/// The same rules under `failClosed: true`, under `false`, and in Shadow.
fn three_ways(url: &str, rules: &str) -> String {
    let ways = [("closed", ""), ("open", "failClosed: false"), ("shadow", "mode: Shadow")];
    ways.map(|(name, setting)| {
        policy(name, &format!("protocol: HTTP, url: '{url}/{name}'"), &format!("{rules}, {setting}"))
    })
    .concat()
}

async fn each_way(gateway: &Gateway, path: &str) -> Vec<String> {
    let mut answers = Vec::new();
    for name in ["closed", "open", "shadow"] {
        answers.push(gateway.call(&format!("GET /http/default/{name}{path}")).await.summary());
    }
    answers
}

#[tokio::test(flavor = "multi_thread")]
async fn without_redis_limits_fail_and_loops_are_counted_locally_until_it_is_back() {
    let (redis, upstream) = (Redis::start().await, Upstream::start(|_| Answer::json("{}")).await);
    let rules = "loop: {maxRepeats: 2}, rules: [{name: all, paths: ['/**']}, {name: few, paths: ['/few/*'], rateLimit: {max: 99, per: 1h}}]";
    let gateway = Standalone::start(&three_ways(&upstream.url, rules), &["--redis", &redis.url()]).await;
    assert_eq!(each_way(&gateway, "/few/1").await, ["200"; 3]);
    redis.process.signal("KILL");
    assert_eq!(each_way(&gateway, "/few/2").await, ["503 checker_failed", "200", "200"]);
    assert_eq!(gateway.verdicts()[3..], ["BLOCK checker_failed", "ALLOW", "SHADOW_BLOCK checker_failed"]);
    for expected in ["200", "200", "429 loop"] {
        assert_eq!(gateway.call("GET /http/default/closed/same").await.summary(), expected);
    }
    let keyed = json!({"targetUrl": format!("{}/open/a", upstream.url), "method": "POST", "intent": "x", "idempotencyKey": "k"});
    assert_eq!(gateway.call("POST /proxy").json(keyed).await.status, 503);
    assert!(gateway.metrics().await.contains(r#"toolgate_fail_closed_total{check="state"} 4"#));
    let _redis = redis.restart().await;
    until("the gateway to recover", async || {
        gateway.call("GET /http/default/closed/few/3").await.status == 200
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unwritable_audit_log_stops_calls_before_they_run() {
    let upstream = Upstream::counting().await;
    let gateway =
        Standalone::start(&three_ways(&upstream.url, "rules: [{name: all, paths: ['/**']}]"), &[]).await;
    let (audit, blocker) = (gateway.data.join("audit"), gateway.data.join("blocker"));
    // The gateway makes the folder again if it finds none, so this may take more than one try.
    until("a file in the folder's place", async || {
        let _ = std::fs::remove_dir_all(&audit);
        std::fs::write(&blocker, "").and_then(|()| std::fs::rename(&blocker, &audit)).is_ok()
    })
    .await;
    gateway.process.logged("cannot be written").await;
    assert_eq!(each_way(&gateway, "/a").await, ["503 checker_failed", "200", "200"]);
    assert_eq!(upstream.count(), 2);
    std::fs::remove_file(&audit).unwrap();
    gateway.process.logged("can be written again").await;
    assert_eq!(each_way(&gateway, "/a").await, ["200"; 3]);
    assert_eq!(gateway.verdicts(), ["BLOCK checker_failed", "ALLOW", "ALLOW", "ALLOW", "ALLOW", "ALLOW"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_result_that_cannot_be_read_is_a_failed_check() {
    let upstream = Upstream::start(|_| Answer::json("???").header("content-encoding", "unheard-of")).await;
    let gateway =
        Standalone::start(&three_ways(&upstream.url, "rules: [{name: all, paths: ['/**']}]"), &[]).await;
    assert_eq!(each_way(&gateway, "/a").await, ["503 checker_failed", "200", "200"]);
    assert_eq!(gateway.verdicts(), ["BLOCK checker_failed", "ALLOW", "SHADOW_BLOCK checker_failed"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_upstream_and_an_agent_that_hangs_up_are_both_audited() {
    let upstream = Upstream::counting().await;
    let gateway = Standalone::start(
        &Standalone::manifests(&upstream.url, ALLOW_ALL).replace("HTTP,", "HTTP, timeout: 300ms,"),
        &[],
    )
    .await;
    upstream.answer(false);
    let late = gateway.api("GET /a").await;
    assert!(late.summary() == "504 upstream_error" && late.text().contains("may have run"), "{late:?}");
    let impatient = gateway.tool(1, "t", json!({})).spawn();
    upstream.reaches(2).await;
    impatient.abort();
    until("the event", async || gateway.verdicts() == ["BLOCK upstream_error", "ALLOW"]).await;
    assert!(gateway.audit()[1]["detail"].as_str().unwrap().contains("hung up"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broken_edit_leaves_the_last_good_policy_in_force() {
    let upstream = Upstream::counting().await;
    let gateway = Standalone::both(&upstream.url, ALLOW_ALL).await;
    gateway
        .edit(
            &Standalone::manifests(&upstream.url, "rules: [{name: none, ALL, alow: false}]"),
            "policy.yaml:5: spec.rules[0].alow",
        )
        .await;
    gateway.edit("spec: [", "invalid YAML").await;
    assert_eq!(gateway.api("GET /a").await.status, 200);
    assert!(gateway.metrics().await.contains("toolgate_policy_reload_failures_total 2"));
    gateway
        .edit(
            &Standalone::manifests(&upstream.url, "rules: [{name: none, ALL, allow: false}]"),
            "serving policy default/mcp",
        )
        .await;
    assert_eq!(gateway.api("GET /a").await.summary(), "403 denied");
}
