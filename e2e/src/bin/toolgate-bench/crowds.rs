//! What each feature costs under load, and what many policies, conversations and streams take.

use std::time::Instant;

use http_body_util::BodyExt;
use toolgate_e2e::*;

use crate::load::{self, call, cost};
use crate::{Samples, header};

const CALLS: usize = 20_000;
const RULES: &str = "rules: [{name: all, tools: ['*'], constraints: ['args.limit < 100']}]";

pub async fn run() {
    features().await;
    accounts().await;
    conversations().await;
    streams().await;
    beside_a_large_scan().await;
}

fn manifest(name: &str, url: &str, settings: &str) -> String {
    policy(name, &format!("protocol: MCP, url: '{url}'"), &format!("{settings}{RULES}"))
}

async fn features() {
    let (upstream, redis) = (load::upstream().await, Redis::start().await);
    let (url, shared) = (&upstream.url, ["--redis", &redis.url()]);
    let own = |settings| manifest("mcp", url, settings);
    let others: String = (0..1000).map(|number| manifest(&format!("p{number}"), url, "")).collect();
    let many_rules: String =
        (0..1000).map(|number| format!("{{name: r{number}, tools: ['t{number}_*']}}, ")).collect();
    let (secure, authority) = Upstream::start_tls(|_| Answer::json(r#"{"id":1,"result":{}}"#)).await;
    let trusted = serde_json::json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "ca"}, "stringData": {"pem": authority}});
    let cases: [(&str, String, &[&str]); 9] = [
        ("The defaults", own(""), &[]),
        ("Shadow mode", own("mode: Shadow, "), &[]),
        ("`flow: Strict`", own("flow: Strict, ").replace("name: all,", "name: all, tier: Read,"), &[]),
        ("`flow: Targeted`", own("flow: Targeted, "), &[]),
        ("Redis", own(""), &shared),
        ("Redis and `flow: Targeted`", own("flow: Targeted, "), &shared),
        (
            "A TLS upstream, with an empty result",
            manifest("mcp", &secure.url, "")
                .replace("protocol:", "ca: {secretRef: {name: ca, key: pem}}, protocol:")
                + &format!("---\n{trusted}\n"),
            &[],
        ),
        ("1,000 rules", own("").replace("rules: [", &format!("rules: [{many_rules}")), &[]),
        ("1,000 policies", own("") + &others, &[]),
    ];
    let mut gateways = Vec::new();
    for (name, manifests, flags) in cases {
        gateways.push((name, Standalone::start(&manifests, flags).await, Vec::new()));
    }
    // In turns, so that a slow minute hits all alike.
    for round in 0..5 {
        for (_, gateway, costs) in &mut gateways {
            costs.push(
                cost(gateway, round * CALLS..(round + 1) * CALLS, |number| call(gateway, number)).await,
            );
            drop((upstream.drain(), secure.drain()));
        }
    }
    println!("\n| Feature | CPU µs a call | Memory, MiB |\n|---|--:|--:|");
    for (name, gateway, mut costs) in gateways {
        costs.sort_by(f64::total_cmp);
        println!("| {name} | {:.0} | {:.0} |", costs[2], gateway.process.resident_mib());
    }
}

async fn accounts() {
    let (cluster, upstream) = tokio::join!(Cluster::start(), load::upstream());
    let (_operator, gateway) = (cluster.operator(&[]).await, cluster.gateway(&[]).await);
    cluster.admin("create serviceaccount bot");
    cluster.serve(&manifest("mcp", &upstream.url, "agents: [{serviceAccount: bot}], "));
    let token = cluster.admin("create token bot --audience toolgate");
    let cost = cost(&gateway, 0..3 * CALLS, |number| call(&gateway, number).key(token.trim())).await;
    println!("| A ServiceAccount token, in a cluster | {cost:.0} | {:.0} |", gateway.process.resident_mib());
}

async fn conversations() {
    let upstream = load::upstream().await;
    let gateway = Standalone::start(&manifest("mcp", &upstream.url, "flow: Targeted, "), &[]).await;
    let of_length = async |length: usize| {
        let in_session = |number: usize| {
            call(&gateway, number).header("agent-session", &format!("{length}-{}", number / length))
        };
        cost(&gateway, 0..100_000, in_session).await
    };
    let (long, short) = (of_length(10_000).await, of_length(10).await);
    upstream.drain();
    println!(
        "\nUnder `Targeted`, a call takes {short:.0} µs in conversations of 10, and {long:.0} µs in ones of 10,000."
    );
    let before = gateway.process.resident_mib();
    of_length(1).await;
    println!(
        "100,000 more conversations take the gateway from {before:.0} to {:.0} MiB.",
        gateway.process.resident_mib()
    );
}

async fn streams() {
    let upstream = Upstream::start(|_| {
        let (events, stream) = tokio::sync::mpsc::unbounded_channel();
        events.send("data: hello\n\n".into()).unwrap();
        tokio::spawn(async move { events.closed().await });
        Answer::events(stream)
    })
    .await;
    let manifests = Standalone::manifests(&upstream.url, "rules: [{name: all, ALL}]");
    let gateway = Standalone::start(&manifests, &[]).await;
    let (before, began, mut open) = (gateway.process.resident_mib(), Instant::now(), Vec::new());
    for number in 0..5000 {
        let reply = gateway.api(&format!("GET /{number}")).open().await.unwrap();
        assert_eq!(reply.status(), 200);
        open.push(reply.into_body());
        open[number].frame().await.unwrap().unwrap();
    }
    let after = gateway.process.resident_mib();
    println!(
        "5,000 streams open in {:.1?}, and take the gateway from {before:.0} to {after:.0} MiB.",
        began.elapsed()
    );
}

async fn beside_a_large_scan() {
    let prose: String =
        crate::scanners::project_files(".", "LICENSE").chars().cycle().take(30 << 20).collect();
    let huge = bytes::Bytes::from(prose);
    let upstream = Upstream::start(move |request| {
        Answer::new(
            "text/plain",
            if request.line.contains("huge") { huge.clone() } else { huge.slice(..1000) },
        )
    })
    .await;
    let gateway = Standalone::both(&upstream.url, "rules: [{name: all, ALL}]").await;
    let small = async |number: usize| assert_eq!(gateway.api(&format!("GET /{number}")).await.status, 200);
    let large = async {
        for number in 0.. {
            // The last one outlives the gateway, and nobody looks at its failure.
            let call = gateway.api(&format!("GET /huge/{number}"));
            let reply = tokio::spawn(async { call.send(&mut None).await });
            assert_eq!(reply.await.unwrap().unwrap().status, 200);
        }
    };
    header("A call with a 1 KB result");
    Samples::of(3000, &small).await.print("Alone");
    tokio::select! {
        samples = Samples::of(3000, &small) => samples.print("Beside one 30 MiB result after another"),
        () = large => {}
    }
}
