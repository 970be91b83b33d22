//! Ten minutes of traffic to three replicas, while each part of the system is killed in turn.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::json;
use toolgate_e2e::*;

const LENGTH: Duration = Duration::from_secs(600);
const BETWEEN_KILLS: Duration = Duration::from_secs(10);
const SPEC: &str = "approval: {timeout: 1m, validFor: 1m, maxPending: 200}, rules: [{name: all, ALL}, \
    {name: never, when: \"path.startsWith('/denied')\", allow: false}, {name: ask, when: \"path.startsWith('/held')\", requireApproval: true}]";

#[derive(Default)]
struct Traffic {
    addresses: Mutex<Vec<String>>,
    has_ended: AtomicBool,
    /// The paths of the calls that got an answer, and of those that a person approved.
    answered: Mutex<Vec<String>>,
    approved: Mutex<HashSet<String>>,
}

impl Traffic {
    fn to_any(&self, line: &str) -> Call {
        Call::new(&self.addresses.lock()[rand::random_range(0..3)], line).key(KEY)
    }

    /// Nothing if the replica was down, or died meanwhile.
    async fn post(&self, path: &str, body: serde_json::Value) -> Option<Reply> {
        let reply =
            self.to_any(&format!("POST /http/default/api{path}")).json(body).send(&mut None).await.ok()?;
        self.answered.lock().push(path.into());
        Some(reply)
    }

    async fn ordinary(self: Arc<Self>, client: usize) {
        for number in (0..).take_while(|_| !self.has_ended.load(Relaxed)) {
            let kind = ["allowed", "allowed", "denied", "leaking"][number % 4];
            self.post(
                &format!("/{kind}/{client}/{number}"),
                json!({"note": if kind == "leaking" { TOKEN } else { "hello" }}),
            )
            .await;
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Has each call decided, and then asks several replicas at once to run it, again and again.
    async fn held(self: Arc<Self>, kubeconfig: std::path::PathBuf) {
        for number in (0..).take_while(|_| !self.has_ended.load(Relaxed)) {
            tokio::time::sleep(Duration::from_millis(200)).await;
            let (path, approves) = (format!("/held/{number}"), number % 4 > 0);
            let Some(reply) = self.post(&path, json!({})).await.filter(|reply| reply.status == 428) else {
                continue;
            };
            let (action, kubeconfig) = (reply.action(), kubeconfig.clone());
            self.approved.lock().extend(approves.then_some(path));
            let mut decide = std::process::Command::new(binary("kubectl-approve"));
            decide
                .env("KUBECONFIG", kubeconfig)
                .args([action.as_str(), if approves { "--yes" } else { "--deny" }]);
            tokio::task::spawn_blocking(move || toolgate_e2e::run(&mut decide, "")).await.unwrap();
            for _ in 0..3 {
                let execute = async |_| {
                    drop(self.to_any(&format!("POST /proxy/execute/{action}")).send(&mut None).await)
                };
                futures_util::future::join_all((0..4).map(execute)).await;
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    }
}

pub async fn run() {
    let (mut cluster, mut redis, upstream) =
        tokio::join!(Cluster::start(), Redis::start(), Upstream::counting());
    let (mut operator, url) = (cluster.operator(&[]).await, redis.url());
    let flags = ["--redis", &url, "--audit-segment-size", "4MiB"];
    let mut gateways =
        vec![cluster.gateway(&flags).await, cluster.gateway(&flags).await, cluster.gateway(&flags).await];
    cluster.serve(&Standalone::manifests(&upstream.url, SPEC));
    let traffic = Arc::new(Traffic::default());
    *traffic.addresses.lock() = gateways.iter().map(|gateway| gateway.address.clone()).collect();
    let mut clients: Vec<_> = (0..4).map(|client| tokio::spawn(traffic.clone().ordinary(client))).collect();
    clients.push(tokio::spawn(traffic.clone().held(cluster.kubeconfig("approver"))));

    // The third replica is spared until the end, to show its memory.
    let (began, mut kills, mut memory, mut ran) =
        (Instant::now(), 0, Vec::new(), HashMap::<String, usize>::new());
    while began.elapsed() < LENGTH {
        tokio::time::sleep(BETWEEN_KILLS).await;
        memory.push(gateways[2].process.resident_mib());
        match kills % 5 {
            index @ (0 | 1) => {
                gateways[index].process.signal("KILL");
                gateways[index].process.exit().await;
                gateways[index] = cluster.gateway_in(&gateways[index].data.clone(), &flags).await;
                traffic.addresses.lock()[index] = gateways[index].address.clone();
            }
            2 => {
                drop(operator);
                operator = cluster.operator(&[]).await;
            }
            3 => {
                redis.process.signal("KILL");
                tokio::time::sleep(Duration::from_secs(2)).await;
                redis = redis.restart().await;
            }
            _ => cluster.restart_api_server().await,
        }
        kills += 1;
    }
    traffic.has_ended.store(true, Relaxed);
    futures_util::future::try_join_all(clients).await.unwrap();
    gateways[2].process.signal("KILL");
    for request in upstream.drain() {
        *ran.entry(request.line.replace("POST ", "")).or_default() += 1;
    }

    let mut recorded = HashSet::new();
    for gateway in &gateways {
        let kubeconfig = format!("KUBECONFIG={}", cluster.kubeconfig("admin").display());
        let key = gateway.process.logged(r#"\"key\":\""#).await;
        toolgate(&["audit", "verify", gateway.data_dir(), "--key", &key[..64], &kubeconfig]).success();
        recorded.extend(
            gateway.audit().iter().filter_map(|event| Some(event["call"]["path"].as_str()?.to_owned())),
        );
    }
    let (answered, approved) = (traffic.answered.lock(), traffic.approved.lock());
    let is_permitted = |path: &String| path.starts_with("/allowed") || approved.contains(path);
    let faults = [
        (
            "Calls that reached the upstream and should not have",
            ran.keys().filter(|path| !is_permitted(path)).count(),
        ),
        ("Calls that ran twice", ran.values().filter(|runs| **runs > 1).count()),
        (
            "Answered calls in no chain that verifies",
            answered.iter().filter(|path| !recorded.contains(*path)).count(),
        ),
    ];
    let executed = ran.keys().filter(|path| path.starts_with("/held")).count();
    println!("\n| Count | |\n|---|--:|\n| Kills | {kills} |\n| Answered calls | {} |", answered.len());
    println!("| Approvals attempted | {} |\n| Approved calls that ran | {executed} |", approved.len());
    faults.iter().for_each(|(what, count)| println!("| {what} | {count} |"));
    let sampled: Vec<_> =
        memory.iter().step_by(memory.len() / 8).chain(memory.last()).map(|mib| format!("{mib:.0}")).collect();
    println!("\nThe spared replica's memory, in MiB, from start to end: {}.", sampled.join(", "));
    assert!(executed > 0 && faults.iter().all(|(_, count)| *count == 0));
}
