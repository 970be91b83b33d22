//! Traces, against a real OTLP receiver, and what telemetry must never hold.

use std::process::Command;

use serde_json::json;
use toolgate_e2e::*;

use crate::secret;

const CREDENTIAL: &str = "only-the-upstream-may-see-this";

#[tokio::test(flavor = "multi_thread")]
async fn the_callers_trace_goes_on_and_no_secret_is_in_a_span_a_metric_or_a_log_line() {
    let [http, grpc] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
    let flags = format!(
        "start --otlp-http-endpoint {http} --otlp-grpc-endpoint {grpc} --debug-log traces --debug-log-verbosity detailed --exporter blackhole"
    );
    let locate = "import importlib.resources as r; print(r.files('rotel') / 'rotel-agent', end='')";
    let receiver = Process::start(
        Command::new(run(Command::new("python").args(["-c", locate]), "").success()).args(flags.split(' ')),
    );
    until("the receiver", async || std::net::TcpStream::connect(&http).is_ok()).await;

    let upstream = Upstream::start(|request| {
        Answer::json(
            request.respond(json!({"content": [{"type": "text", "text": request.header("authorization")}]})),
        )
    })
    .await;
    let auth = "auth: {bearer: {secretRef: {name: token, key: value}}}";
    let manifests = Standalone::manifests(&upstream.url, crate::ALLOW_ALL)
        .replace("protocol:", &format!("{auth}, protocol:"));
    let flags = [
        &format!("OTEL_EXPORTER_OTLP_ENDPOINT=http://{http}"),
        "OTEL_BSP_SCHEDULE_DELAY=100",
        "RUST_LOG=trace",
    ];
    let gateway = Standalone::start(&(manifests + &secret("token", CREDENTIAL)), &flags).await;

    let [in_header, in_meta] = ["a1", "b2"].map(|byte| byte.repeat(16));
    let parent = |trace: &str| format!("00-{trace}-00f067aa0ba902b7-01");
    gateway.api(&format!("POST /a?token={TOKEN}")).json(json!({"token": TOKEN})).await;
    gateway.api("GET /a").header("traceparent", &parent(&in_header)).await;
    let handed_on = upstream.last().header("traceparent").to_owned();
    assert!(handed_on.contains(&in_header) && handed_on != parent(&in_header), "{handed_on}");
    assert!(upstream.last().header("authorization").contains(CREDENTIAL));
    let params = json!({"name": "t", "_meta": {"traceparent": parent(&in_meta)}});
    gateway.mcp(json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})).await;
    let traced: Vec<_> = gateway.audit().iter().map(|event| event["traceId"].clone()).collect();
    assert_eq!(traced[1..], [json!(in_header), json!(in_meta)]);

    let span = handed_on.split('-').nth(2).unwrap();
    for expected in [
        &in_header,
        &in_meta,
        span,
        "rules",
        "egress",
        "limits",
        "upstream",
        "result",
        "audit",
        "default/api",
    ] {
        receiver.logged(expected).await;
    }
    for text in [receiver.log(), gateway.metrics().await, gateway.process.log()] {
        assert!([CREDENTIAL, TOKEN, KEY].iter().all(|secret| !text.contains(secret)), "{text}");
    }
}
