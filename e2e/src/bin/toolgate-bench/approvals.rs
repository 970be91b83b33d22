//! Held calls on a real API server, with the operator, a gateway and Redis.

use std::time::Instant;

use futures_util::StreamExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::json;
use toolgate_control::approvals::{Change, Kubernetes, Store};
use toolgate_crds::Decision;
use toolgate_e2e::*;
use toolgate_engine::approval::lifecycle::Answer;

use crate::{Samples, header};

const WAITING: usize = 1000;

pub async fn run() {
    let (cluster, redis, upstream) = tokio::join!(Cluster::start(), Redis::start(), Upstream::counting());
    let (_operator, gateway) =
        (cluster.operator(&[]).await, cluster.gateway(&["--redis", &redis.url()]).await);
    let spec = "approval: {maxPending: 2000, wait: 10m, timeout: 10m}, rules: [{name: all, ALL}, {name: ask, when: \"tool == 'held'\", requireApproval: true}]";
    cluster.serve(&Standalone::manifests(&upstream.url, spec));
    let config = kube::Config::from_custom_kubeconfig(
        Kubeconfig::read_from(cluster.kubeconfig("approver")).unwrap(),
        &KubeConfigOptions::default(),
    )
    .await;
    let store = Kubernetes::new(config.unwrap().try_into().unwrap(), &[]);
    let mut changes = store.watch().unwrap();
    changes.next().await;
    let mut hold = async |n: usize| {
        let waiting = gateway.tool(n, "held", json!({"n": n, "note": "x".repeat(500)})).spawn();
        loop {
            match changes.next().await.unwrap() {
                Change::Applied(request)
                    if request.is_bound()
                        && request.spec.call.body.starts_with(&format!(r#"{{"n":{n},"#)) =>
                {
                    return (waiting, request);
                }
                _ => {}
            }
        }
    };

    let (mut visible, mut woken, mut answered) = (Samples::default(), Samples::default(), Samples::default());
    let answer =
        Answer { decision: Decision::Approved, decided_by: "approver".into(), note: None, grant_for: None };
    for n in 0..300 {
        let sent = Instant::now();
        let (waiting, request) = hold(n).await;
        visible.0.push(sent.elapsed());
        let decided = Instant::now();
        store.decide(&request, &answer).await.unwrap();
        assert_eq!(waiting.await.unwrap().summary(), "200");
        answered.0.push(decided.elapsed());
        woken.0.push(upstream.last().at - decided);
    }
    header("Approvals");
    visible.print("From the call to its request in a watch");
    woken.print("From sending the decision to the tool being called");
    answered.print("From sending the decision to the agent's result");

    let ordinary = async |n: usize| assert_eq!(gateway.tool(n, "plain", json!({})).await.summary(), "200");
    Samples::of(3000, &ordinary).await.print("An ordinary call");
    let (before, mut waiting) = (gateway.process.resident_mib(), Vec::new());
    for n in 0..WAITING {
        waiting.push(hold(1000 + n).await.0);
    }
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    Samples::of(3000, &ordinary).await.print("An ordinary call, beside 1,000 waiting ones");
    assert!(waiting.iter().all(|call| !call.is_finished()));
    println!(
        "\n{WAITING} waiting calls took the gateway from {before:.0} to {:.0} MiB.",
        gateway.process.resident_mib()
    );
    waiting.iter().for_each(|call| call.abort());
}
