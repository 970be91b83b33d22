use serde_json::json;
use toolgate_e2e::*;

use crate::HOLD_ALL;

#[tokio::test(flavor = "multi_thread")]
async fn a_repeat_runs_an_approved_call_once_and_only_as_it_was_shown() {
    let upstream = Upstream::counting().await;
    let gateway = Standalone::both(&upstream.url, HOLD_ALL).await;
    let body = json!({"text": "word ".repeat(55_000)});
    let pay = || gateway.api("POST /pay").json(&body);
    let id = pay().header("idempotency-key", "first").await.action();
    gateway.approve(&[&id, "--yes"]).success();
    assert_ne!(pay().header("stripe-account", "another").await.action(), id);
    assert_eq!(pay().header("idempotency-key", "second").await.status, 200);
    assert_eq!((upstream.last().header("idempotency-key"), upstream.last().json()), ("second", body.clone()));
    assert_ne!(pay().await.action(), id);
    assert_eq!(upstream.count(), 1);
    assert!(
        gateway
            .api("POST /pay")
            .json(json!("word ".repeat(70_000)))
            .await
            .text()
            .contains("too large to review")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_denial_stands_until_the_timeout_and_an_approval_lapses() {
    let upstream = Upstream::counting().await;
    let gateway = Standalone::both(
        &upstream.url,
        &format!("{HOLD_ALL}, approval: {{timeout: 5s, validFor: 1s, maxPending: 2}}"),
    )
    .await;
    let (denied, lapsing) = (gateway.api("POST /a").await.action(), gateway.api("POST /b").await.action());
    assert_eq!(gateway.api("POST /c").await.summary(), "429 too_many_pending");
    gateway.approve(&[&denied, "--deny", "--note", "not that account"]).success();
    gateway.approve(&[&lapsing, "--yes"]).success();
    let refusal = gateway.api("POST /a").await;
    assert!(
        refusal.summary() == "403 approval_denied" && refusal.text().contains("not that account"),
        "{refusal:?}"
    );
    assert!(gateway.status(&denied, "DENIED").await["resolved_at"].is_string());
    gateway.status(&lapsing, "EXPIRED").await;
    assert_eq!(gateway.execute(&lapsing).await.status, 410);
    assert_eq!(gateway.tool(1, "t", json!({})).await.summary(), "200 approval_expired");
    assert_ne!(gateway.api("POST /a").await.action(), denied);
    assert_eq!(upstream.count(), 0);
    let tool_events: Vec<_> =
        gateway.audit().into_iter().filter(|event| event["call"]["tool"] == "t").collect();
    assert_eq!(tool_events.len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_approved_call_is_judged_again_under_the_policy_of_that_moment() {
    let (upstream, elsewhere) = (Upstream::counting().await, Upstream::counting().await);
    let gateway = Standalone::both(&upstream.url, HOLD_ALL).await;
    let tightened = HOLD_ALL.replace("}]", "}, {name: never, allow: false}]");
    for (url, spec, expected) in [
        (&upstream.url, tightened, "200 denied"),
        (&upstream.url, format!("agents: [], {HOLD_ALL}"), "200 not_found"),
        (&upstream.url, HOLD_ALL.replace("true", "true, reviewers: legal"), "200 approval_expired"),
        (&elsewhere.url, HOLD_ALL.to_owned(), "200 approval_expired"),
    ] {
        let waiting = gateway.tool(1, "t", json!({})).spawn();
        let name = gateway.waiting().await;
        gateway.edit(&Standalone::manifests(url, &spec), "serving policy default/mcp").await;
        gateway.approve(&[&name, "--yes"]).success();
        assert_eq!(waiting.await.unwrap().summary(), expected);
        assert!(gateway.approve(&[&name, "-o", "yaml"]).success().contains("phase: Expired"));
        gateway.edit(&Standalone::manifests(&upstream.url, HOLD_ALL), "serving policy default/mcp").await;
    }
    assert_eq!((upstream.count(), elsewhere.count(), gateway.verdicts().len()), (0, 0, 4));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_that_hung_up_in_mid_run_gets_the_result_when_it_repeats() {
    let upstream = Upstream::counting().await;
    let gateway = Standalone::both(&upstream.url, HOLD_ALL).await;
    let id = gateway.api("POST /a").await.action();
    gateway.approve(&[&id, "--yes"]).success();
    upstream.answer(false);
    let impatient = gateway.api("POST /a").spawn();
    upstream.reaches(1).await;
    impatient.abort();
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    upstream.answer(true);
    gateway.status(&id, "EXECUTED").await;
    assert!(gateway.api("POST /a").await.text().contains("run 1"));
    assert_eq!((gateway.api("POST /a").await.status, upstream.count()), (428, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stopping_gateway_sends_waiting_calls_back_and_a_grant_survives_it() {
    let upstream = Upstream::counting().await;
    let mut gateway =
        Standalone::both(&upstream.url, &format!("{HOLD_ALL}, approval: {{maxGrant: 1h}}")).await;
    let denied = gateway.tool(1, "t", json!({"denied": true})).spawn();
    gateway.approve(&[&gateway.waiting().await, "--deny"]).success();
    denied.await.unwrap();
    let waiting = gateway.tool(1, "t", json!({})).spawn();
    let name = gateway.waiting().await;
    gateway.process.signal("TERM");
    assert_eq!(waiting.await.unwrap().summary(), "200 approval_pending");
    assert!(gateway.gateway.process.exit().await);
    gateway.approve(&[&name, "--yes", "--for", "30m"]).success();
    gateway = gateway.restart().await;
    for arguments in [json!({}), json!({"other": true})] {
        assert_eq!(gateway.tool(1, "t", arguments).await.summary(), "200");
    }
    assert!(gateway.approve(&[&name, "-o", "yaml"]).success().contains("phase: Executed"));
    assert_eq!(gateway.verdicts(), ["BLOCK approval_denied", "ESCALATE rule", "ALLOW", "ALLOW"]);
    assert_eq!(gateway.tool(1, "t", json!({"denied": true})).await.summary(), "200 approval_denied");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_limit_counts_an_approved_call_once_and_its_hold_does_not_lapse_under_it() {
    let upstream = Upstream::counting().await;
    let spec = "rules: [{name: all, ALL}, {name: ask, when: \"tool == 't'\", requireApproval: true, rateLimit: {max: 1, per: 1h}}, \
                {name: brief, when: \"path == '/a'\", rateLimit: {max: 1, per: 3s, onExceed: Hold}}]";
    let gateway = Standalone::both(&upstream.url, spec).await;
    gateway.api("POST /a").await;
    let id = gateway.api("POST /a").await.action();
    let first = gateway.tool(1, "t", json!({})).spawn();
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    let second = gateway.tool(2, "t", json!({})).spawn();
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    gateway
        .approve(&["-o", "name"])
        .success()
        .lines()
        .for_each(|name| drop(gateway.approve(&[name, "--yes"]).success()));
    for waiter in [first, second] {
        assert!(waiter.await.unwrap().text().contains("run 2"));
    }
    assert_eq!([gateway.api("POST /a").await.status, gateway.execute(&id).await.status], [200, 409]);
    assert_eq!(upstream.count(), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_request_for_input_is_asked_again_and_a_deleted_request_is_closed() {
    let upstream = Upstream::start(|request| {
        Answer::json(request.respond(json!({"resultType": "input_required", "requestState": "theirs"})))
    })
    .await;
    let gateway = Standalone::both(&upstream.url, HOLD_ALL).await;
    let first = gateway.tool(1, "t", json!({})).spawn();
    gateway.approve(&[&gateway.waiting().await, "--yes"]).success();
    first.await.unwrap();
    let again = gateway.tool(22, "t", json!({})).await.json();
    assert_eq!(
        (json!([again["id"], again["result"]["requestState"]]), upstream.count()),
        (json!([22, "theirs"]), 1)
    );

    let id = gateway.api("POST /a").await.action();
    std::fs::remove_file(gateway.data.join(format!("approvals/default_{id}.json"))).unwrap();
    until("the closing event", async || {
        gateway.verdicts().ends_with(&["ESCALATE rule".into(), "BLOCK approval_denied".into()])
    })
    .await;
}
