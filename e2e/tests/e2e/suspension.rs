//! The emergency stop.

use http_body_util::BodyExt;
use toolgate_e2e::*;

const RULES: &str = "rules: [{name: all, paths: ['/**']}, {name: ask, paths: [/pay], requireApproval: true}]";

fn policies(url: &str) -> String {
    let upstream = format!("protocol: HTTP, url: '{url}'");
    policy("api", &upstream, RULES) + &policy("shadow", &upstream, &format!("mode: Shadow, {RULES}"))
}

#[tokio::test(flavor = "multi_thread")]
async fn suspending_blocks_every_mode_ends_streams_and_voids_approvals() {
    let upstream = Upstream::start(|request| {
        if !request.line.contains("/stream") {
            return Answer::json("{}");
        }
        let (chunks, stream) = tokio::sync::mpsc::unbounded_channel();
        chunks.send("data: hello\n\n".into()).unwrap();
        tokio::spawn(async move { chunks.closed().await });
        Answer::events(stream)
    })
    .await;
    let gateway = Standalone::start(&policies(&upstream.url), &[]).await;
    let mut stream = gateway.api("GET /stream").open().await.unwrap().into_body();
    stream.frame().await.unwrap().unwrap();
    let action = gateway.api("POST /pay").await.action();
    gateway.approve(&[&action, "--yes"]).success();

    let data = gateway.data_dir().to_owned();
    toolgate(&["suspend", "bto", "--reason", "x", "--data-dir", &data]).failure("bto");
    toolgate(&["suspend", "bot", "--reason", "it loops", "--data-dir", &data]).success();
    for line in ["GET /http/default/api/a", "GET /http/default/shadow/a"] {
        assert_eq!(gateway.call(line).await.summary(), "403 suspended");
    }
    while let Some(Ok(_)) = stream.frame().await {}
    assert_eq!(gateway.api("GET /a").key(OTHER_KEY).await.status, 200);

    let gateway = gateway.restart().await;
    assert_eq!(gateway.api("GET /a").await.summary(), "403 suspended");
    assert!(toolgate(&["suspend", "--data-dir", &data]).success().contains("it loops"));
    toolgate(&["resume", "bot", "--data-dir", &data]).success();
    assert_eq!(gateway.api("GET /b").await.status, 200);
    assert_ne!(gateway.execute(&action).await.status, 200);
    assert!(upstream.received().iter().all(|request| !request.line.contains("/pay")));
}

#[tokio::test(flavor = "multi_thread")]
async fn every_replica_confirms_a_stop_without_the_operator() {
    let (cluster, redis, upstream) =
        (Cluster::start().await, Redis::start().await, Upstream::counting().await);
    let operator = cluster.operator(&[]).await;
    let one = cluster.gateway(&["--redis", &redis.url(), "POD_NAME=one"]).await;
    let other = cluster.gateway(&["--redis", &redis.url(), "POD_NAME=other"]).await;
    cluster.serve(&policies(&upstream.url));
    drop(operator);
    let as_user = |user| format!("KUBECONFIG={}", cluster.kubeconfig(user).display());
    toolgate(&["suspend", "bot", "--reason", "x", &as_user("stranger")]).failure("forbidden");
    toolgate(&["suspend", "bot", "--reason", "x", "-n", "default", &as_user("admin")])
        .failure("no gateway reports");
    let said = toolgate(&["suspend", "bot", "--reason", "it loops", &as_user("admin")]).success();
    assert!(said.contains("one") && said.contains("other"), "{said}");
    for gateway in [&one, &other] {
        assert_eq!(gateway.api("GET /a").await.summary(), "403 suspended");
    }
    toolgate(&["resume", "bot", &as_user("admin")]).success();
    assert_eq!([one.api("GET /b").await.status, other.api("GET /c").await.status], [200; 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_grant_ends_with_a_suspension_and_a_damaged_order_resumes_nobody() {
    let upstream = Upstream::counting().await;
    let manifests = policies(&upstream.url).replace("rules:", "approval: {maxGrant: 1h}, rules:");
    let gateway = Standalone::start(&manifests, &[]).await;
    let pay = async |number: u32| gateway.api("POST /pay").json(serde_json::json!({"n": number})).await;
    gateway.approve(&[&pay(0).await.action(), "--yes", "--for", "1h"]).success();
    until("the grant", async || pay(1).await.status == 200).await;
    toolgate(&["suspend", "bot", "--reason", "x", "--data-dir", gateway.data_dir()]).success();

    let order =
        std::fs::read_dir(gateway.data.join("suspension")).unwrap().map(|entry| entry.unwrap().path());
    let order =
        order.into_iter().find(|path| path.extension().is_some_and(|ending| ending == "json")).unwrap();
    std::fs::write(&order, "{").unwrap();
    gateway.process.logged("repair or delete it").await;
    assert_eq!(pay(2).await.summary(), "403 suspended");
    std::fs::remove_file(order).unwrap();
    until("a hold", async || pay(rand::random()).await.status == 428).await;
}
