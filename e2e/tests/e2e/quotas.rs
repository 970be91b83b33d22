use serde_json::json;
use toolgate_e2e::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_loop_is_broken_per_conversation_with_either_store() {
    let (redis, upstream) = (
        Redis::start().await,
        Upstream::start(|request| Answer::json(request.respond(json!({"same": true})))).await,
    );
    let spec = "rules: [{name: all, ALL}, {name: poll, when: \"tool == 'poll'\", loop: {maxRepeats: 20}}]";
    for flags in [vec![], vec!["--redis", &redis.url()]] {
        let gateway = Standalone::start(&Standalone::manifests(&upstream.url, spec), &flags).await;
        let passes = async |session: &str, call: &dyn Fn(usize) -> Call| {
            let mut passed = 0;
            while passed < 40 && call(passed).header("agent-session", session).await.summary() == "200" {
                passed += 1;
            }
            passed
        };
        assert_eq!(passes("a", &|id| gateway.tool(id, "t", json!({}))).await, 10);
        assert_eq!(passes("b", &|id| gateway.tool(id, "poll", json!({}))).await, 20);
        assert_eq!(passes("c", &|n| gateway.api(&format!("GET /{}", n % 3))).await, 30);
        assert_eq!(passes("d", &|n| gateway.api(&format!("GET /?page={n}"))).await, 40);
        assert_eq!(
            passes("e", &|id| gateway.mcp(json!({"jsonrpc": "2.0", "id": id, "method": "ping"}))).await,
            40
        );
        let looping = gateway.api("GET /0").header("agent-session", "c").await;
        assert!(
            looping.summary() == "429 loop" && looping.header("retry-after").parse::<u32>().unwrap() <= 60,
            "{looping:?}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_budget_counts_per_agent_what_really_ran() {
    let (redis, upstream) = (Redis::start().await, Upstream::counting().await);
    let spec = "rules: [{name: few, paths: [/few], rateLimit: {max: 2, per: 1h}}, \
                {name: budget, paths: [/pay], rateLimit: {max: 100, per: 24h, sum: 'int(args.amount)', onExceed: Hold}}, \
                {name: ask, when: 'has(args.ask)', requireApproval: true}]";
    for flags in [vec![], vec!["--redis", &redis.url()]] {
        let gateway = Standalone::start(
            &policy("api", &format!("protocol: HTTP, url: '{}'", upstream.url), spec),
            &flags,
        )
        .await;
        for (session, expected) in [("a", "200"), ("b", "200"), ("c", "429 rate_limit")] {
            assert_eq!(gateway.api("GET /few").header("agent-session", session).await.summary(), expected);
        }
        assert_eq!(gateway.api("GET /few").key(OTHER_KEY).await.status, 200);

        let pay = |form: &str| gateway.api("POST /pay").form(form);
        for (form, expected) in [
            ("amount=60", "200"),
            ("amount=-50", "403 constraint"),
            ("amount=30&ask=1", "428 rule"),
            ("amount=30", "200"),
        ] {
            assert_eq!(pay(form).await.summary(), expected, "{form}");
        }
        let over = pay("amount=11").await;
        assert_eq!(over.summary(), "428 rate_limit");
        gateway.approve(&[&over.action(), "--yes"]).success();
        assert_eq!(gateway.execute(&over.action()).await.status, 200);
        assert_eq!(pay("amount=1").await.summary(), "428 rate_limit");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_ordinary_call_makes_one_round_trip_to_redis_before_and_one_after() {
    let (redis, upstream) = (Redis::start().await, Upstream::counting().await);
    let spec = "rules: [{name: a, ALL, rateLimit: {max: 99, per: 1m}}, {name: b, ALL, rateLimit: {max: 99, per: 1h}}]";
    let gateway =
        Standalone::start(&Standalone::manifests(&upstream.url, spec), &["--redis", &redis.url()]).await;
    let writes = || {
        let stats: String = redis.query(&["INFO", "commandstats"]);
        let calls = |command: &str| {
            stats
                .split_once(&format!("cmdstat_{command}:calls="))
                .map_or(0, |(_, rest)| rest.split(',').next().unwrap().parse().unwrap())
        };
        // The counters' transaction leaves together with the first script.
        assert_eq!(calls("eval"), 0);
        (calls("evalsha"), calls("exec"))
    };
    // The first call loads the scripts.
    gateway.tool(1, "first", json!({})).spawn().await.unwrap();
    redis.query::<()>(&["CONFIG", "RESETSTAT"]);
    upstream.answer(false);
    let call = gateway.tool(1, "t", json!({})).spawn();
    upstream.reaches(2).await;
    assert_eq!(writes(), (1, 1));
    upstream.answer(true);
    call.await.unwrap();
    assert_eq!(writes(), (2, 1));
}
