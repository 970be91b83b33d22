use serde_json::{Value, json};
use toolgate_e2e::*;

use crate::{ALLOW_ALL, HOLD_ALL, secret};

#[tokio::test(flavor = "multi_thread")]
async fn an_official_client_uses_the_filesystem_server_through_a_policy() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap();
    let path = |name: &str| root.join(name).display().to_string();
    std::fs::create_dir(path("work")).unwrap();
    for (name, content) in
        [("work/notes.txt", "Buy milk."), ("work/mail.txt", INJECTION), ("private.txt", "Not for agents.")]
    {
        std::fs::write(path(name), content).unwrap();
    }
    let (cluster, server) = tokio::join!(Cluster::start(), McpServer::filesystem(&root));
    let (_operator, gateway) = (cluster.operator(&[]).await, cluster.gateway(&[]).await);
    let rules = format!(
        "rules: [{{name: files, tools: [read_text_file, write_file], constraints: [\"args.path.startsWith('{}/')\"]}}, \
         {{name: moves, tools: [move_file], requireApproval: true}}]",
        path("work")
    );
    cluster.serve(&policy("files", &format!("protocol: MCP, url: '{}'", server.url), &rules));
    let mut client =
        McpClient::connect("v1", &format!("http://{}/mcp/default/files", gateway.address), KEY).await;

    let listed = client.ask(json!({"op": "listTools"})).await;
    let names: Vec<_> =
        listed["result"]["tools"].as_array().unwrap().iter().map(|tool| &tool["name"]).collect();
    assert_eq!(names, ["read_text_file", "write_file", "move_file"]);
    assert_eq!(client.tool("read_text_file", json!({"path": path("work/notes.txt")})).await, "Buy milk.");
    let outside = client.tool("read_text_file", json!({"path": path("private.txt")})).await;
    assert!(outside.starts_with("error: Toolgate blocked this call (constraint, rule `files`)"), "{outside}");
    let leak = client
        .tool("write_file", json!({"path": path("work/.env"), "content": format!("KEY={TOKEN}")}))
        .await;
    assert!(
        leak.starts_with("error: Toolgate blocked this call (secret)") && !leak.contains(TOKEN),
        "{leak}"
    );
    assert!(!root.join("work/.env").exists());
    let injected = client.tool("read_text_file", json!({"path": path("work/mail.txt")})).await;
    assert!(
        injected.starts_with("error: Toolgate withheld this result (injection)")
            && !injected.contains("example.net"),
        "{injected}"
    );

    client.start_tool(
        "move_file",
        json!({"source": path("work/notes.txt"), "destination": path("work/done.txt")}),
    );
    let request = cluster.pending(1).await.remove(0);
    let table = cluster.admin("get approvalrequests");
    let cells: Vec<_> = table.split_whitespace().take(11).collect();
    assert_eq!(
        cells,
        ["NAME", "AGENT", "CALL", "SCORE", "PHASE", "AGE", &request, "bot", "move_file", "0.2", "Pending"]
    );
    assert!(root.join("work/notes.txt").exists() && client.try_answer().is_none());
    cluster.approve(&request);
    assert!(McpClient::text(&client.answer().await).starts_with("Successfully moved"));
    assert_eq!(std::fs::read_to_string(path("work/done.txt")).unwrap(), "Buy milk.");
    assert!(!root.join("work/notes.txt").exists());

    assert_eq!(cluster.phase(&request, "Executed").await["status"]["audited"], true);
    assert_eq!(gateway.verdicts(), ["ALLOW", "BLOCK constraint", "BLOCK secret", "BLOCK injection", "ALLOW"]);
    let events = gateway.audit();
    assert_eq!(
        (&events[4]["approval"]["by"], &events[4]["approval"]["id"]),
        (&json!("approver"), &json!(request))
    );
    assert_eq!(events[2]["call"]["args"]["content"], "KEY=[secret]");
    assert_eq!(events[0]["revision"], cluster.get("gatepolicy files")["status"]["revision"]);
    until("the request's Events", async || {
        event_reasons(&cluster, &request) == ["Approved", "Executed", "Held"]
    })
    .await;
}

fn event_reasons(cluster: &Cluster, object: &str) -> Vec<String> {
    let events = cluster.get(&format!("events --field-selector involvedObject.name={object}"));
    let mut reasons: Vec<_> = events["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|event| event["reason"].as_str().unwrap().to_owned())
        .collect();
    reasons.sort();
    reasons
}

/// The policy's `Accepted` condition, once its `Ready` one has this reason.
async fn ready_reason(cluster: &Cluster, reason: &str) -> Value {
    eventually(reason, async || {
        let policy = cluster.get("gatepolicy api");
        let conditions = &policy["status"]["conditions"];
        (conditions[1]["reason"] == reason
            && conditions[1]["observedGeneration"] == policy["metadata"]["generation"])
            .then(|| conditions[0].clone())
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn the_operator_follows_policies_and_secrets_and_says_what_is_wrong() {
    let (cluster, upstream) = (Cluster::start().await, Upstream::counting().await);
    let operator = cluster.operator(&["--gateway-url", "http://toolgate.test"]).await;
    let api = |rules: &str| {
        policy(
            "api",
            &format!(
                "protocol: HTTP, url: '{}', auth: {{bearer: {{secretRef: {{name: s, key: value}}}}}}",
                upstream.url
            ),
            rules,
        )
    };
    let good = api("rules: [{name: read, methods: [get]}]");
    cluster.apply(&good);
    let accepted = ready_reason(&cluster, "NotAccepted").await;
    assert!(
        accepted["status"] == "False"
            && accepted["message"].as_str().unwrap().contains("toolgate.dev/credential=true"),
        "{accepted}"
    );
    cluster.apply(&secret("s", "first-credential"));
    assert_eq!(ready_reason(&cluster, "NoGateways").await["status"], "True");

    let gateway = cluster.gateway(&[]).await;
    ready_reason(&cluster, "Ready").await;
    assert!(cluster.admin("get gatepolicies").contains("http://toolgate.test/http/default/api"));
    assert!(cluster.admin("explain gatepolicy.spec.rules.when").contains("A CEL condition"));
    let sends = async |credential: &str| {
        gateway.api("GET /a").await.status == 200 && upstream.last().header("authorization") == credential
    };
    assert!(sends("Bearer first-credential").await);
    let exported =
        Standalone::start(&(cluster.admin("get gatepolicies -o yaml") + &secret("s", "x")), &[]).await;
    assert_eq!(exported.api("GET /a").await.status, 200);

    cluster
        .kubectl(
            "admin",
            &["apply", "--validate=false", "-f-"],
            &api("rules: [{name: r, methods: [POST], require_approval: true}]"),
        )
        .failure("unknown field `require_approval` in spec.rules[]");
    cluster.apply(&api("rules: [{name: r, methods: [POST], when: 'arg.x'}]"));
    assert_eq!(
        ready_reason(&cluster, "LastGoodServed").await["message"],
        "spec.rules[0].when: unknown variable `arg`; did you mean `args`?"
    );
    until("Events", async || event_reasons(&cluster, "api") == ["Accepted", "Invalid", "Invalid"]).await;
    drop(operator);
    cluster.apply(&secret("s", "second-credential"));
    let operator = cluster.operator(&[]).await;
    until("the rotated credential under the last good policy", async || {
        sends("Bearer second-credential").await
    })
    .await;

    cluster.admin("label secret s toolgate.dev/credential-");
    until("the policy to be withdrawn", async || gateway.api("GET /a").await.status == 401).await;
    cluster.serve(&(secret("s", "third-credential") + &good));
    assert!(sends("Bearer third-credential").await);

    drop(operator);
    cluster.admin("delete gatepolicy api");
    assert!(sends("Bearer third-credential").await);
    let _operator = cluster.operator(&[]).await;
    until("the orphan to be swept", async || gateway.api("GET /a").await.status == 401).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_expire_and_are_deleted_only_once_audited_and_their_grant_has_ended() {
    let (cluster, upstream) = (Cluster::start().await, Upstream::counting().await);
    let (_operator, gateway) = (cluster.operator(&["--retention", "1s"]).await, cluster.gateway(&[]).await);
    let rules = "rules: [{name: ask, ALL, requireApproval: true}, {name: never, when: 'has(args.never)', allow: false}]";
    cluster.serve(&Standalone::manifests(&upstream.url, &format!("{rules}, approval: {{maxGrant: 1h}}")));
    let granting = gateway.api("POST /a").form("n=0").await.action();
    cluster
        .patch(
            "approver",
            &granting,
            json!({"decision": "Approved", "decidedBy": "approver", "grantFor": "2h"}),
        )
        .failure("approval.maxGrant");
    cluster.kubectl("approver", &["approve", &granting, "--yes", "--for", "1h"], "").success();
    assert_eq!(gateway.execute(&granting).await.status, 200);
    until("the grant", async || gateway.api("POST /a").form("n=1").await.status == 200).await;
    assert_eq!(gateway.audit().pop().unwrap()["approval"]["grant"], true);
    assert_eq!(gateway.api("POST /a").form("never=1").await.summary(), "403 denied");
    assert_eq!(gateway.api("POST /b").form("n=1").await.status, 428);
    assert_eq!(gateway.api("POST /a").form("n=1").key(OTHER_KEY).await.status, 428);

    cluster.serve(&Standalone::manifests(
        &upstream.url,
        &format!("{HOLD_ALL}, approval: {{maxGrant: 1h, timeout: 2s}}"),
    ));
    let abandoned = gateway.api("POST /abandoned").await.action();
    gateway.process.signal("STOP");
    let finished = cluster.phase(&abandoned, "Expired").await["status"]["finishedAt"]
        .as_str()
        .unwrap()
        .parse::<jiff::Timestamp>()
        .unwrap();
    until("the retention to pass", async || jiff::Timestamp::now().as_second() > finished.as_second() + 3)
        .await;
    cluster
        .patch("approver", &abandoned, json!({"decision": "Approved", "decidedBy": "approver"}))
        .failure("has expired");
    gateway.process.signal("CONT");
    until("the deletion", async || !cluster.admin("get approvalrequests").contains(&abandoned)).await;
    let events: Vec<_> =
        gateway.audit().into_iter().filter(|event| event["approval"]["id"] == abandoned).collect();
    assert_eq!(events.iter().map(|event| &event["reason"]).collect::<Vec<_>>(), ["rule", "approval_expired"]);

    cluster.admin(&format!("delete approvalrequest {granting}"));
    until("the grant to end", async || {
        gateway.api("POST /a").form(&format!("n={}", rand::random::<u32>())).await.status == 428
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn without_the_api_server_ordinary_calls_go_on_and_held_ones_are_blocked() {
    let (cluster, upstream) = (Cluster::start().await, Upstream::counting().await);
    let (_operator, gateway) = (cluster.operator(&[]).await, cluster.gateway(&[]).await);
    let spec = ALLOW_ALL
        .replace("}]", "}, {name: ask, when: 'has(args.ask)', requireApproval: true}], failClosed: false");
    cluster.serve(&Standalone::manifests(&upstream.url, &spec));
    cluster.api_server.signal("KILL");
    assert_eq!(gateway.api("POST /a").form("ask=1").await.summary(), "503 checker_failed");
    assert_eq!(gateway.api("POST /a").await.status, 200);
    assert_eq!(upstream.count(), 1);
    assert!(gateway.metrics().await.contains(r#"toolgate_fail_closed_total{check="approvals"} 1"#));
}
