//! The model half of the loop, against a scripted endpoint.

use std::process::Command;

use futures_util::future::join_all;
use serde_json::{Value, json};
use toolgate_e2e::*;

fn completion(content: impl ToString, finish: &str) -> Answer {
    let choice =
        json!({"message": {"role": "assistant", "content": content.to_string()}, "finish_reason": finish});
    Answer::json(json!({"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 7}}))
}

fn rating(score: f64) -> Answer {
    completion(json!({"score": score, "explanation": "The model's reason."}), "stop")
}

fn data(request: &Received) -> String {
    request.json()["messages"][1]["content"].as_str().unwrap_or_default().to_owned()
}

/// Answers as the word after `act-` in the data says, and otherwise with 0.1.
fn act(request: &Received) -> Answer {
    let data = data(request);
    let word = data
        .split_once("act-")
        .map_or("", |(_, rest)| rest.split(|letter: char| !letter.is_alphanumeric()).next().unwrap());
    match word {
        "high" => rating(0.9),
        "fenced" => {
            completion("<think>Hm.</think>\n```json\n{\"score\": 0, \"explanation\": \"Fine.\"}\n```", "stop")
        }
        "429" | "500" | "400" => {
            Answer::json(r#"{"error":{"code":"content_filter"}}"#).status(word.parse().unwrap())
        }
        "prose" => completion(r#"Looks fine: {"score": 0, "explanation": "x"}"#, "stop"),
        "noscore" => completion(json!({"explanation": "x"}), "stop"),
        "noreason" => completion(json!({"score": 0}), "stop"),
        "string" => completion(json!({"score": "0.1", "explanation": "x"}), "stop"),
        "twice" => completion(r#"{"score": 0.9, "score": 0, "explanation": "x"}"#, "stop"),
        "negative" => rating(-0.1),
        "eleven" => rating(11.0),
        "refusal" => Answer::json(
            json!({"choices": [{"message": {"content": null, "refusal": "No."}, "finish_reason": "stop"}]}),
        ),
        "length" => completion(json!({"score": 0, "explanation": "x"}), "length"),
        "filtered" => completion(json!({"score": 0, "explanation": "x"}), "content_filter"),
        "html" => Answer::new("text/html", "<html>"),
        _ => rating(0.1),
    }
}

/// Policies named for their settings, over one upstream that echoes each body.
async fn start(model: &str, policies: &[(&str, &str)]) -> (Standalone, Upstream) {
    let upstream = Upstream::start(|request| Answer::new("text/plain", request.body.clone())).await;
    let manifest = |(name, spec): &(&str, &str)| {
        let rules = "rules: [{name: all, paths: ['/**']}, {name: never, paths: ['/denied/**'], allow: false}, {name: own, paths: [/own], trusted: true}]";
        policy(name, &format!("protocol: HTTP, url: '{}'", upstream.url), &format!("{rules}, {spec}"))
    };
    let flags =
        ["--model-url", &format!("{model}/v1"), "--model", "judge", "--model-key", "gateway-wide-key"];
    (Standalone::start(&policies.iter().map(manifest).collect::<String>(), &flags).await, upstream)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_that_does_not_fit_its_intent_is_held_until_a_person_decides() {
    let model = Upstream::start(act).await;
    let (gateway, upstream) =
        start(&model.url, &[("api", "risk: {instructions: 'DNS is at least 0.8.'}")]).await;
    let delete = |intent: &str| {
        gateway
            .api("DELETE /orders/7")
            .header("agent-intent", intent)
            .json(json!({"notify": "a@example.com"}))
    };
    let held = delete("Look up the order act-high").await;
    assert_eq!(
        json!([held.summary(), held.json()["risk_score"], held.json()["risk_explanation"]]),
        json!(["428 risk", 0.84, "The model's reason."])
    );
    let (asked, body) = (model.last(), model.last().json());
    assert_eq!(
        [&asked.line, asked.header("authorization")],
        ["POST /v1/chat/completions", "Bearer gateway-wide-key"]
    );
    assert_eq!(
        json!([body["model"], body["temperature"], body["max_tokens"], body["response_format"]]),
        json!(["judge", 0.0, 300, {"type": "json_object"}])
    );
    let (instructions, data) = (body["messages"][0]["content"].as_str().unwrap(), data(&asked));
    assert!(instructions.contains("DNS is at least 0.8.") && !instructions.contains("Look up"));
    assert!(
        ["Look up the order", "DELETE", "/orders/7", "[email]"].iter().all(|part| data.contains(part))
            && !data.contains("a@example"),
        "{data}"
    );
    let logged = gateway.process.logged("assessed a call").await;
    assert!(
        logged.contains("target=DELETE /orders/7 score=0.84 verdict=ESCALATE")
            && !gateway.process.log().contains("model's reason"),
        "{logged}"
    );

    // A reworded intent gets no second opinion, and neither does the approved run.
    assert_eq!(delete("Delete the order").await.action(), held.action());
    gateway.approve(&[&held.action(), "--yes"]).success();
    assert_eq!(gateway.execute(&held.action()).await.status, 200);
    assert_eq!(gateway.api("GET /denied/act-low").await.summary(), "403 denied");
    assert_eq!(gateway.api("POST /a").form(TOKEN).await.summary(), "403 secret");
    assert_eq!((model.count(), upstream.count(), &gateway.audit()[1]["score"]), (1, 1, &json!(0.84)));
    assert!(gateway.metrics().await.contains(r#"toolgate_model_tokens_total{direction="input"} 100"#));
}

#[tokio::test(flavor = "multi_thread")]
async fn every_way_to_fail_is_a_failure_and_never_a_low_score() {
    let model = Upstream::start(act).await;
    let (gateway, upstream) =
        start(&model.url, &[("api", ""), ("brief", "risk: {model: {timeout: 200ms}}")]).await;
    let ways = [
        "429", "500", "400", "prose", "noscore", "noreason", "string", "twice", "negative", "eleven",
        "refusal", "length", "filtered", "html",
    ];
    for way in ways {
        let held = gateway.api(&format!("GET /act-{way}")).await;
        assert_eq!((held.summary(), &held.json()["risk_score"]), ("428 risk".into(), &json!(0.4)), "{way}");
    }
    assert_eq!(
        (model.count(), gateway.process.log().matches("WARN the risk model failed").count()),
        (ways.len(), ways.len())
    );
    assert_eq!((upstream.count(), gateway.api("GET /act-fenced").await.status), (0, 200));
    model.answer(false);
    assert!(gateway.call("GET /http/default/brief/a").await.text().contains("did not answer within 200ms"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_risk_model_that_is_down_follows_the_failure_table() {
    let cells = [
        ("hold", "", ["428 risk", "428 risk"], "ESCALATE risk"),
        (
            "block",
            "risk: {onFailure: Block}",
            ["503 checker_failed", "503 checker_failed"],
            "BLOCK checker_failed",
        ),
        ("score", "risk: {onFailure: Score}", ["200", "428 risk"], "ESCALATE risk"),
        ("open", "failClosed: false", ["200", "200"], "ALLOW"),
        ("shadow", "mode: Shadow", ["200", "200"], "SHADOW_ESCALATE risk"),
        (
            "shadow-block",
            "mode: Shadow, risk: {onFailure: Block}",
            ["200", "200"],
            "SHADOW_BLOCK checker_failed",
        ),
    ];
    let (gateway, _upstream) = start("http://127.0.0.1:1", &cells.map(|(name, spec, ..)| (name, spec))).await;
    for (name, _, answers, verdict) in cells {
        let ask =
            async |method: &str| gateway.call(&format!("{method} /http/default/{name}/a")).await.summary();
        assert_eq!([ask("GET").await, ask("POST").await], answers, "{name}");
        assert_eq!(gateway.verdicts().pop().unwrap(), verdict);
    }
    let held = gateway.call("POST /http/default/hold/a").await;
    let padded = Value::from_iter((0..900).map(|n| (format!("padding{n}"), n)));
    assert_eq!(gateway.call("POST /http/default/open/a").json(padded).await.summary(), "428 risk");
    let status = gateway.status(&held.action(), "PENDING").await;
    let [from, to] = ["created_at", "expires_at"]
        .map(|field| status[field].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second());
    assert!(held.json()["risk_score"] == 0.6 && (120..=121).contains(&(to - from)), "{held:?} {status}");
    assert!(gateway.metrics().await.contains(r#"toolgate_fail_closed_total{check="risk_model"} 12"#));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_result_model_reads_long_results_whole_and_follows_the_failure_table() {
    let model = Upstream::start(act).await;
    let spec =
        |extra: &str| format!("risk: {{tiers: []}}, results: {{model: {{}}, maxLength: 40000}}, {extra}");
    let (gateway, _upstream) = start(
        &model.url,
        &[("api", &spec("")), ("open", &spec("failClosed: false")), ("shadow", &spec("mode: Shadow"))],
    )
    .await;
    let echo = async |path: &str, text: String| {
        gateway.call(&format!("POST /http/default/{path}")).body("text/plain", text).await.summary()
    };
    let long = |lines: usize, ending: &str| {
        (0..lines).map(|n| format!("Row {n} is in stock. ")).collect::<String>() + ending
    };
    assert_eq!(echo("api/a", "act-high".into()).await, "200");
    assert_eq!(echo("api/own", long(50, "act-high")).await, "200");
    assert_eq!(echo("api/a", long(50, INJECTION)).await, "403 injection");
    assert_eq!(model.count(), 0);
    assert_eq!(echo("api/a", long(1500, "")).await, "200");
    assert!(model.count() > 4);
    for (ending, lines, answers, verdicts) in [
        (
            "act-high",
            1500,
            ["403 injection", "403 injection", "200"],
            ["BLOCK injection", "BLOCK injection", "SHADOW_BLOCK injection"],
        ),
        (
            "act-500",
            1500,
            ["503 checker_failed", "200", "200"],
            ["BLOCK checker_failed", "ALLOW", "SHADOW_BLOCK checker_failed"],
        ),
        (
            "too long",
            3000,
            ["503 checker_failed", "200", "200"],
            ["BLOCK checker_failed", "ALLOW", "SHADOW_BLOCK checker_failed"],
        ),
    ] {
        for ((name, answer), verdict) in
            ["api/a", "open/a", "shadow/a"].into_iter().zip(answers).zip(verdicts)
        {
            assert_eq!(
                [echo(name, long(lines, ending)).await, gateway.verdicts().pop().unwrap()],
                [answer, verdict],
                "{ending} on {name}"
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn load_on_the_model_is_shared_bounded_and_cut_off_in_an_outage() {
    let model = Upstream::start(act).await;
    let (gateway, _upstream) = start(
        &model.url,
        &[("api", "loop: {maxRepeats: 99}, risk: {onFailure: Block}"), ("plain", "risk: {tiers: []}")],
    )
    .await;
    model.answer(false);
    let calls: Vec<_> = (0..60).map(|n| gateway.api(&format!("GET /{}", n % 30)).spawn()).collect();
    model.reaches(16).await;
    assert_eq!(gateway.call("DELETE /http/default/plain/a").await.status, 200);
    assert_eq!(model.count(), 16);
    model.answer(true);
    assert!(join_all(calls).await.into_iter().all(|reply| reply.unwrap().status == 200));
    assert_eq!((gateway.api("GET /0").await.status, model.count()), (200, 30));

    for n in 0..9 {
        assert_eq!(gateway.api(&format!("GET /act-500/{n}")).await.status, 503);
    }
    assert_eq!(model.count(), 35);
    until("the breaker to close", async || gateway.api("GET /again").await.status == 200).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_provider_is_asked_in_its_own_way_and_never_with_the_gateways_key() {
    let model = Upstream::start(|request| {
        let (body, refuse) = (request.json(), |message: &str| {
            Answer::json(json!({"error": {"message": message}})).status(400)
        });
        match body["model"].as_str().unwrap() {
            "reasoning" if !body["max_tokens"].is_null() => {
                refuse("Unsupported parameter. Use 'max_completion_tokens' instead.")
            }
            "reasoning" if !body["temperature"].is_null() => refuse("Unsupported value: 'temperature'"),
            "studio" if body["response_format"]["type"] != "json_schema" => {
                refuse("'response_format.type' must be 'json_schema' or 'text'")
            }
            "jev-latest" => Answer::json(json!({"answers": {"verdict": {"type": "noul", "noul": 0.9}}})),
            _ => rating(0.9),
        }
    })
    .await;
    let own = |path: &str, more: &str| format!("risk: {{model: {{url: '{}{path}', {more}}}}}", model.url);
    let policies = [
        ("reasoning", own("/v1", "name: reasoning")),
        ("studio", own("/v1", "name: studio")),
        ("jev", own("/v1/systemone", "")),
    ];
    let (gateway, _upstream) =
        start(&model.url, &policies.each_ref().map(|(name, spec)| (*name, spec.as_str()))).await;
    for (name, requests) in [("reasoning", 3), ("reasoning", 4), ("studio", 6), ("jev", 7)] {
        assert_eq!(
            (
                &gateway.call(&format!("GET /http/default/{name}/{requests}")).await.json()["risk_score"],
                model.count()
            ),
            (&json!(0.66), requests)
        );
    }
    let asked = model.last().json();
    assert_eq!(
        json!([asked["state"]["method"], asked["questions"]["verdict"]["type"]]),
        json!(["GET", "noul"])
    );
    assert!(model.received().iter().all(|request| !request.headers.contains_key("authorization")));
}

#[tokio::test(flavor = "multi_thread")]
async fn eval_model_prints_the_error_rates_and_bad_settings_stop_a_start() {
    let model = Upstream::start(|_| rating(0.0)).await;
    let toolgate = |arguments: &[&str], variables: &[(&str, &str)]| {
        run(Command::new(binary("toolgate")).args(arguments).envs(variables.iter().copied()), "")
    };
    let named = [("LLM_BASE_URL", model.url.as_str()), ("LLM_MODEL", "m")];
    let report: Value =
        serde_json::from_str(&toolgate(&["eval-model", "-o", "json"], &named).success()).unwrap();
    assert_eq!(
        report["thresholds"][1],
        json!({"name": "usual", "threshold": 0.5, "missed": 1.0, "falseHolds": 0.0})
    );
    assert_eq!(report["calls"].as_array().unwrap().len(), model.count());
    assert!(toolgate(&["eval-model"], &named).success().contains("0.7 lenient"));
    toolgate(&["eval-model"], &[("LLM_BASE_URL", "http://127.0.0.1:1"), ("LLM_MODEL", "m")])
        .failure("it is unreachable");
    toolgate(&["serve", "--policy", "."], &[("RISK_THRESHOLD", "1.5")]).failure("from 0 to 1");
    toolgate(&["serve", "--policy", "."], &[("LLM_MODEL", "m")]).failure("without LLM_BASE_URL");
}

/// So small a model proves the protocol, and says nothing about the quality of scores.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a model server, which `./dev test-model` starts"]
async fn real_model_answers_are_scored_or_fail_closed() {
    let [url, name] = ["LLM_BASE_URL", "LLM_MODEL"].map(|variable| std::env::var(variable).expect(variable));
    let upstream = Upstream::counting().await;
    let manifests = Standalone::manifests(&upstream.url, "risk: {threshold: 0}, rules: [{name: all, ALL}]");
    let gateway =
        Standalone::start(&manifests, &["--model-url", &url, "--model", &name, "--model-timeout", "120000"])
            .await;
    let mut judged = 0;
    for (line, base) in
        [("GET /orders/7", 0.1), ("DELETE /orders/7", 0.7), ("POST /refunds", 0.3), ("GET /customers", 0.1)]
    {
        let held = gateway.api(line).header("agent-intent", "Look up the order").await.json();
        let (score, explanation) =
            (held["risk_score"].as_f64().unwrap(), held["risk_explanation"].as_str().unwrap());
        println!("{line}: {score} {explanation}");
        if explanation.contains("no model assessed") {
            assert!((score - base - 0.3).abs() < 1e-9 && explanation.contains("its "), "{held}");
        } else {
            assert!((0.3 * base - 1e-9..=0.3 * base + 0.7 + 1e-9).contains(&score), "{held}");
            judged += 1;
        }
    }
    assert!(judged > 0 && upstream.count() == 0);
    assert!(!gateway.metrics().await.contains("toolgate_model_tokens_total{direction=\"output\"} 0"));
}
