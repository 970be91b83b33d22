//! One call at a time through each door, each on a new connection, with the upstream's time included.

use bytes::Bytes;
use serde_json::json;
use toolgate_e2e::*;

use crate::scanners::{project_files, records};
use crate::{Samples, header};

/// A name, how many calls to time, and the call with each number.
type Case<'a> = (&'a str, usize, &'a dyn Fn(usize) -> Call);

pub async fn run() {
    let prose = project_files(".", "LICENSE");
    let text = |size: usize| prose.chars().cycle().take(size).collect::<String>();
    let result =
        |content| Bytes::from(json!({"jsonrpc": "2.0", "id": 1, "result": {"content": content}}).to_string());
    let (small, many, huge) =
        (result(json!(text(1000))), result(records(5000)), result(json!(text(30 << 20))));
    let upstream = Upstream::start(move |request| match request.header("x-reply") {
        "many" => Answer::new("application/json", many.clone()),
        "huge" => Answer::new("application/json", huge.clone()),
        "events" => Answer::new(
            "text/event-stream",
            [b"data: {\"method\":\"notifications/progress\"}\n\ndata: ", &*small, b"\n\n"].concat(),
        ),
        _ if request.line.ends_with("/chat/completions") => Answer::json(
            json!({"choices": [{"message": {"content": r#"{"score":0,"explanation":"Fine."}"#}}]}),
        ),
        _ => Answer::new("application/json", small.clone()),
    })
    .await;
    let (url, redis) = (&upstream.url, Redis::start().await);
    let manifests = |spec: &str| Standalone::manifests(url, spec);
    let rules = "rules: [{name: all, ALL, constraints: ['size(args) < 99']}]";
    let many_rules: String =
        (0..1000).map(|n| format!("{{name: r{n}, paths: ['/v{n}/*/items/**']}}, ")).collect();
    let gateway = Standalone::start(&manifests(rules), &[]).await;
    let shared = Standalone::start(&manifests(rules), &["--redis", &redis.url()]).await;
    let matching = Standalone::start(
        &manifests("rules: [{name: all, ALL, constraints: [\"args.query.matches('^[0-9]+ [A-Za-z ]*$')\"]}]"),
        &[],
    )
    .await;
    let ruled = Standalone::start(
        &policy(
            "api",
            &format!("protocol: HTTP, url: '{url}'"),
            &format!("rules: [{many_rules}{{name: all, paths: ['/a']}}]"),
        ),
        &[],
    )
    .await;
    let judged = Standalone::start(&manifests(rules), &["--model-url", url, "--model", "scripted"]).await;

    let query = |n: usize| json!({"query": format!("{n} the quick brown fox")});
    let (long, list) = (text(7 << 20), records(5000).to_string());
    let envelope = |n: usize| json!({"targetUrl": format!("{url}/a"), "method": "PUT", "intent": "Measure", "body": query(n).to_string()});
    let direct = url.trim_start_matches("http://");
    header("Call");
    let cases: [Case; 14] = [
        ("The upstream alone, 1 KB result", 2000, &|n| Call::new(direct, "POST /a").json(query(n))),
        ("`/http`", 2000, &|n| gateway.api("POST /a").json(query(n))),
        ("`/mcp`", 2000, &|n| gateway.tool(1, "t", query(n))),
        ("`/mcp`, answered by events", 2000, &|n| gateway.tool(1, "t", query(n)).header("x-reply", "events")),
        ("`/proxy`", 2000, &|n| gateway.call("POST /proxy").json(envelope(n))),
        ("`/proxy` with an idempotency key, on disk", 200, &|n| {
            gateway.call("POST /proxy").json(envelope(n)).header("idempotency-key", &n.to_string())
        }),
        ("`/http` with Redis", 2000, &|n| shared.api("POST /a").json(query(n))),
        ("`/http` with a regular expression in CEL", 2000, &|n| matching.api("POST /a").json(query(n))),
        ("`/http` under 1,000 rules", 2000, &|n| ruled.api("POST /a").json(query(n))),
        ("`/http` with a risk model that answers at once", 2000, &|n| judged.api("POST /a").json(query(n))),
        ("`/mcp`, result of 5,000 records (1.4 MB)", 50, &|n| {
            gateway.tool(1, "t", query(n)).header("x-reply", "many")
        }),
        ("`/mcp`, 30 MiB result", 5, &|n| gateway.tool(1, "t", query(n)).header("x-reply", "huge")),
        ("`/http`, call of 5,000 records", 50, &|n| {
            gateway.api("POST /a").json(format!(r#"{{"n":{n},"list":{list}}}"#))
        }),
        ("`/http`, 7 MiB call", 5, &|n| gateway.api("POST /a").json(json!({"n": n, "text": long}))),
    ];
    for (name, count, call) in cases {
        let mut calls: Vec<_> = (0..count).map(call).collect();
        let send = async |_| {
            let reply = calls.pop().unwrap().await;
            assert!(reply.status == 200 && reply.body.len() > 1000, "{name}: {reply:?}");
        };
        Samples::of(count, send).await.print(name);
    }
}
