use futures_util::future::join_all;
use serde_json::{Value, json};
use toolgate_e2e::*;

use crate::HOLD_ALL;

struct Fleet {
    gateways: Vec<Gateway>,
    _operator: Process,
    cluster: Cluster,
    redis: Redis,
    upstream: Upstream,
}

impl Fleet {
    async fn start(spec: &str, timeout: &str) -> Self {
        let (cluster, redis, upstream) = tokio::join!(Cluster::start(), Redis::start(), Upstream::counting());
        let mut fleet =
            Self { gateways: Vec::new(), _operator: cluster.operator(&[]).await, cluster, redis, upstream };
        for _ in 0..3 {
            fleet.gateways.push(fleet.gateway().await);
        }
        fleet.cluster.serve(
            &Standalone::manifests(&fleet.upstream.url, spec)
                .replace("protocol:", &format!("timeout: {timeout}, protocol:")),
        );
        fleet
    }

    async fn gateway(&self) -> Gateway {
        self.cluster.gateway(&["--redis", &self.redis.url()]).await
    }

    /// Sends fifty calls at once, round robin.
    fn fifty(&self, call: impl Fn(&Gateway, usize) -> Call) -> impl Future<Output = Vec<Reply>> {
        let calls: Vec<_> = self
            .gateways
            .iter()
            .cycle()
            .take(50)
            .enumerate()
            .map(|(n, gateway)| call(gateway, n).spawn())
            .collect();
        async { join_all(calls).await.into_iter().map(Result::unwrap).collect() }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn fifty_calls_on_three_gateways_make_one_request_and_one_upstream_call() {
    let fleet = Fleet::start(HOLD_ALL, "60s").await;
    let Fleet { cluster, upstream, gateways, redis, .. } = &fleet;
    let pay = |gateway: &Gateway, n: usize| {
        gateway.api("POST /pay").form("to=plain-recipient").header("idempotency-key", &n.to_string())
    };
    let held = fleet.fifty(pay).await;
    let id = cluster.pending(1).await.remove(0);
    assert!(held.iter().all(|reply| reply.action() == id));
    cluster.approve(&id);
    let mut statuses: Vec<_> =
        fleet.fifty(|gateway, _| gateway.execute(&id)).await.iter().map(|reply| reply.status).collect();
    statuses.sort_unstable();
    assert_eq!((statuses, upstream.count()), ([vec![200], vec![409; 49]].concat(), 1));
    for gateway in gateways {
        assert!(gateway.status(&id, "EXECUTED").await["result"]["body"].as_str().unwrap().contains("run 1"));
    }

    // Repeats that arrive while it runs all get its result. One that comes later is a new call.
    cluster.approve(&pay(&gateways[0], 0).await.action());
    upstream.answer(false);
    let repeats = fleet.fifty(pay);
    upstream.reaches(2).await;
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    upstream.answer(true);
    let repeats = repeats.await;
    assert!(repeats.iter().all(|reply| reply.text().contains("run 2") || reply.status == 428), "{repeats:?}");
    assert!(repeats.iter().filter(|reply| reply.status == 200).count() > 1);
    assert_eq!(upstream.count(), 2);

    let waiting = fleet.fifty(|gateway, n| gateway.tool(n, "deploy", json!({"service": "plain-service"})));
    let is_deploy = |item: &&Value| item["spec"]["call"]["tool"] == "deploy";
    let deploys = || {
        cluster.get("approvalrequests")["items"]
            .as_array()
            .unwrap()
            .iter()
            .filter(is_deploy)
            .cloned()
            .collect::<Vec<_>>()
    };
    let request = eventually("the held tool call", async || deploys().pop()).await;
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    cluster.approve(request["metadata"]["name"].as_str().unwrap());
    for (n, reply) in waiting.await.iter().enumerate() {
        assert_eq!(
            (&reply.json()["id"], &reply.json()["result"]["content"][0]["text"]),
            (&json!(n), &json!("run 3"))
        );
    }
    assert_eq!((deploys().len(), upstream.count()), (1, 3));

    // A flood of different holds meets approval.maxPending, however it is spread.
    let flood = fleet.fifty(|gateway, n| gateway.api(&format!("POST /flood/{n}")).key(OTHER_KEY)).await;
    let (created, refused): (Vec<_>, Vec<_>) = flood.iter().partition(|reply| reply.status == 428);
    assert!(
        created.len() == 20 && refused.iter().all(|reply| reply.summary() == "429 too_many_pending"),
        "{} held",
        created.len()
    );

    redis.query::<()>(&["CONFIG", "SET", "rdbcompression", "no"]);
    let keys: Vec<String> = redis.query(&["KEYS", "*"]);
    assert!(keys.len() > 3);
    for key in keys {
        let stored = format!("{key}{}", String::from_utf8_lossy(&redis.query::<Vec<u8>>(&["DUMP", &key])));
        assert!(
            redis.query::<i64>(&["PTTL", &key]) != -1
                && !stored.contains("plain-")
                && !stored.contains("run "),
            "{stored}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gateway_killed_at_any_step_loses_nothing_and_runs_nothing_twice() {
    let mut fleet = Fleet::start(HOLD_ALL, "8s").await;
    fleet.gateways.extend([fleet.gateway().await, fleet.gateway().await]);
    let Fleet { cluster, upstream, gateways, .. } = &fleet;
    let (survivor, mut doomed) = (&gateways[0], gateways.iter().skip(1));
    let step = |gateway: &Gateway, name: &str| gateway.tool(1, name, json!({}));
    let pause = || tokio::time::sleep(std::time::Duration::from_millis(500));

    // Before storing: the API server is frozen, so the request may or may not have reached it.
    let victim = doomed.next().unwrap();
    cluster.api_server.signal("STOP");
    let _lost = tokio::spawn(step(victim, "unstored").open());
    pause().await;
    victim.process.signal("KILL");
    cluster.api_server.signal("CONT");
    let repeat = step(survivor, "unstored").spawn();
    cluster.approve(&cluster.pending(1).await[0]);
    assert!(repeat.await.unwrap().text().contains("run 1"));

    // While waiting: the approval runs nothing until the agent comes back.
    let victim = doomed.next().unwrap();
    let _lost = tokio::spawn(step(victim, "waiting").open());
    let id = cluster.pending(1).await.remove(0);
    victim.process.signal("KILL");
    cluster.approve(&id);
    cluster.phase(&id, "Approved").await;
    assert_eq!(upstream.count(), 1);
    assert!(step(survivor, "waiting").await.text().contains("run 2"));
    cluster.phase(&id, "Executed").await;

    // After the claim, and after the upstream answered but before that could be recorded.
    for (runs, answered) in [(3, false), (4, true)] {
        let (victim, line) = (doomed.next().unwrap(), format!("POST /step/{runs}"));
        let id = victim.api(&line).await.action();
        cluster.approve(&id);
        upstream.answer(false);
        let _lost = tokio::spawn(victim.execute(&id).open());
        upstream.reaches(runs).await;
        if answered {
            fleet.redis.process.signal("STOP");
            upstream.answer(true);
            pause().await;
        }
        victim.process.signal("KILL");
        fleet.redis.process.signal("CONT");
        assert_eq!(survivor.execute(&id).await.status, 409);
        assert!(
            cluster.phase(&id, "Failed").await["status"]["message"]
                .as_str()
                .unwrap()
                .contains("outcome is unknown")
        );
        assert_eq!(survivor.execute(&id).await.status, 409);
        let is_closing = |event: &Value| event["approval"]["id"] == id && event["reason"] == "upstream_error";
        until("the closing event", async || {
            gateways.iter().flat_map(Gateway::audit).any(|event| is_closing(&event))
        })
        .await;
        assert_eq!(upstream.count(), runs);
    }
    until("every request to end", async || {
        cluster.get("approvalrequests")["items"]
            .as_array()
            .unwrap()
            .iter()
            .all(|item| item["status"]["audited"] == true)
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sessions_cancellations_and_limits_hold_across_gateways() {
    let spec = "rules: [{name: all, ALL}, {name: ask, when: \"tool == 'deploy'\", requireApproval: true}, \
                {name: few, when: \"path == '/few'\", rateLimit: {max: 7, per: 1h}}]";
    let fleet = Fleet::start(spec, "60s").await;
    let Fleet { cluster, upstream, gateways, .. } = &fleet;
    let passed = fleet
        .fifty(|gateway, _| gateway.api("GET /few"))
        .await
        .iter()
        .filter(|reply| reply.status == 200)
        .count();
    assert!((1..=7).contains(&passed) && upstream.count() == passed);

    let waiting = gateways[0].tool(9, "deploy", json!({})).spawn();
    let id = cluster.pending(1).await.remove(0);
    gateways[1]
        .mcp(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 9}}))
        .await;
    let before = upstream.count();
    cluster.approve(&id);
    assert_eq!((waiting.await.unwrap().summary(), upstream.count()), ("200 approval_pending".into(), before));

    let sessions = Upstream::start(|request| {
        Answer::json(request.respond(json!({}))).header("mcp-session-id", "theirs")
    })
    .await;
    cluster.serve(&Standalone::manifests(&sessions.url, spec));
    let ping = |gateway: &Gateway| gateway.mcp(json!({"jsonrpc": "2.0", "id": 1, "method": "ping"}));
    let opened = ping(&gateways[0]).await;
    for gateway in gateways {
        assert_eq!(
            ping(gateway).header("mcp-session-id", opened.header("mcp-session-id")).await.summary(),
            "200"
        );
        assert_eq!(sessions.last().header("mcp-session-id"), "theirs");
    }
}
