use serde_json::{Value, json};
use toolgate_e2e::*;

use crate::{ALLOW_ALL, HOLD_ALL};

fn envelope(gateway: &Gateway, url: &str, changes: Value) -> Call {
    let mut envelope = json!({"targetUrl": url, "method": "post", "body": "{\"n\": 1.10}", "intent": "Pay", "idempotencyKey": "k"});
    envelope.as_object_mut().unwrap().extend(changes.as_object().cloned().unwrap());
    gateway.call("POST /proxy").json(envelope)
}

#[tokio::test(flavor = "multi_thread")]
async fn the_longest_match_is_chosen_and_a_bad_envelope_is_named() {
    let upstream = Upstream::counting().await;
    let url = &upstream.url;
    let at = |name: &str, path: &str| {
        policy(name, &format!("protocol: HTTP, url: '{url}{path}'"), "rules: [{name: all, paths: ['/**']}]")
    };
    let gateway = Standalone::start(
        &[at("wide", "/v1"), at("narrow", "/v1/pay"), at("other-team/grab", "/v1/shared")].concat(),
        &[],
    )
    .await;
    let target = format!("{url}/v1/pay/7?x=1");
    for (changes, expected, cause) in [
        (json!({"intent": ""}), 400, "1 to 500"),
        (json!({"intent": "x".repeat(501)}), 400, "1 to 500"),
        (json!({"idempotencyKey": null}), 400, "needs an `idempotencyKey`"),
        (json!({"body": {"n": 1}}), 400, "`body` must be a string"),
        (json!({"Body": "x"}), 400, "did you mean `body`"),
        (json!({"headers": {"a": "b\r\nc: d"}}), 400, "one-line"),
        (json!({"targetUrl": "/v1/pay"}), 400, "`targetUrl`"),
        (json!({"targetUrl": format!("{url}/v1/pay/../../admin")}), 400, "`..`"),
        (json!({"targetUrl": format!("{url}/v1-admin")}), 404, "no such service"),
        (json!({"targetUrl": format!("{url}/v1/shared/a")}), 409, "Toolgate-Policy"),
    ] {
        let reply = envelope(&gateway, &target, changes).await;
        assert!(reply.status == expected && reply.text().contains(cause), "{cause}: {reply:?}");
    }
    assert_eq!(upstream.count(), 0);

    let reply = envelope(
        &gateway,
        &target,
        json!({"headers": {"Host": "elsewhere", "Authorization": "mine", "X-Kept": "yes"}}),
    )
    .await;
    assert_eq!(
        [reply.header("x-proxy-status"), reply.header("x-idempotency-status")],
        ["forwarded", "processed"]
    );
    let sent = upstream.last();
    assert_eq!(
        [&sent.line, sent.header("x-kept"), sent.header("authorization")],
        ["POST /v1/pay/7?x=1", "yes", ""]
    );
    assert!(url.ends_with(sent.header("host")) && sent.body == "{\"n\": 1.10}");
    envelope(&gateway, &format!("{url}/v1/shared/a"), json!({"idempotencyKey": "2"}))
        .header("toolgate-policy", "default/wide")
        .await;
    assert_eq!(
        gateway.audit().iter().skip(1).map(|event| &event["policy"]).collect::<Vec<_>>(),
        ["default/narrow", "default/wide"]
    );
    for probe in ["GET /health", "GET /ready"] {
        assert_eq!(Call::new(&gateway.address, probe).await.status, 200);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_idempotency_key_runs_once_through_restarts_and_crashes() {
    let upstream = Upstream::counting().await;
    let closed =
        policy("closed", "protocol: HTTP, url: 'http://127.0.0.1:1'", "rules: [{name: all, paths: ['/**']}]");
    let mut gateway =
        Standalone::start(&(Standalone::manifests(&upstream.url, ALLOW_ALL) + &closed), &[]).await;
    let url = format!("{}/pay", upstream.url);
    assert_eq!(envelope(&gateway, "http://127.0.0.1:1/pay", json!({})).await.summary(), "502 upstream_error");
    let first = envelope(&gateway, &url, json!({})).await;
    gateway = gateway.restart().await;
    for _ in 0..12 {
        assert_eq!(envelope(&gateway, &url, json!({})).await.body, first.body);
    }
    assert_eq!(envelope(&gateway, &url, json!({"body": "other"})).await.status, 422);
    assert!(envelope(&gateway, &url, json!({})).key(OTHER_KEY).await.text().contains("run 2"));

    upstream.answer(false);
    let second = |gateway: &Gateway| {
        envelope(gateway, &url, json!({"idempotencyKey": null})).header("idempotency-key", "second")
    };
    let _lost = tokio::spawn(second(&gateway).open());
    upstream.reaches(3).await;
    assert_eq!(second(&gateway).await.status, 409);
    gateway = gateway.restart().await;
    assert_eq!((second(&gateway).await.status, upstream.count()), (409, 3));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_held_envelope_goes_through_the_whole_428_flow() {
    let upstream = Upstream::counting().await;
    let (gateway, url) = (Standalone::both(&upstream.url, HOLD_ALL).await, format!("{}/pay", upstream.url));
    let held = envelope(&gateway, &url, json!({})).await;
    let id = held.action();
    assert_eq!(
        json!([
            held.json()["error"],
            held.json()["risk_score"],
            held.json()["status_url"],
            held.header("retry-after")
        ]),
        json!(["Request requires human approval", 0.3, format!("/status/{id}"), "5"])
    );
    assert!(held.json()["risk_explanation"].as_str().unwrap().contains("no model"));
    let gateway = gateway.restart().await;
    assert_eq!(envelope(&gateway, &url, json!({})).await.action(), id);
    assert!(gateway.status(&id, "PENDING").await["created_at"].is_string());
    assert_eq!(gateway.execute(&id).await.status, 409);

    gateway.approve(&[&id, "--yes"]).success();
    assert_eq!(gateway.status(&id, "APPROVED").await["execute_url"], format!("/proxy/execute/{id}"));
    for request in [gateway.call(&format!("GET /status/{id}")), gateway.execute(&id)] {
        assert_eq!(request.key(OTHER_KEY).await.status, 404);
    }
    assert_eq!(upstream.count(), 0);
    let executed = gateway.execute(&id).await;
    assert_eq!(
        (executed.header("x-proxy-status"), upstream.last().body),
        ("executed-approved", "{\"n\": 1.10}".into())
    );
    let result = &gateway.status(&id, "EXECUTED").await["result"];
    assert_eq!(
        json!([result["status"], result["headers"]["content-type"], result["body"]]),
        json!([200, "application/json", executed.text()])
    );
    assert_eq!(envelope(&gateway, &url, json!({})).await.body, executed.body);
    assert_eq!((gateway.execute(&id).await.status, upstream.count()), (409, 1));
    assert_eq!(gateway.verdicts(), ["ESCALATE rule", "ALLOW", "ALLOW"]);
}
