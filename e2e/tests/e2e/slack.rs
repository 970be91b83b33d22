//! Deciding in Slack, against a stand-in that enforces Slack's documented limits.

use serde_json::{Value, json};
use toolgate_e2e::*;

struct Slack {
    _process: Process,
    address: String,
}

impl Slack {
    async fn start() -> Self {
        let process = Process::start(&mut script("slack.ts"));
        Self { address: process.logged("http://").await, _process: process }
    }

    async fn operator(&self, cluster: &Cluster, name: &str) -> Process {
        let (url, name) = (format!("SLACK_API_URL=http://{}/api", self.address), format!("POD_NAME={name}"));
        cluster
            .standby(&[
                "SLACK_BOT_TOKEN=xoxb-test",
                "SLACK_APP_TOKEN=xapp-test",
                "RUST_LOG=trace",
                &url,
                &name,
            ])
            .await
    }

    async fn control(&self, what: &str, arguments: Value) {
        let answer = Call::new(&self.address, &format!("POST /control/{what}")).json(arguments).await;
        assert_eq!(answer.status, 200, "{answer:?}");
    }

    async fn state(&self) -> Value {
        Call::new(&self.address, "GET /control/state").await.json()
    }

    /// A message, once it holds this text.
    async fn message(&self, index: usize, text: &str) -> Value {
        let ask = async || {
            Some(self.state().await["messages"][index].clone())
                .filter(|found| found.to_string().contains(text))
        };
        eventually(&format!("message {index} to say {text}"), ask).await
    }

    async fn click(&self, message: &Value, user: &str, button: &str) {
        until("a connection", async || self.state().await["sockets"] == 1).await;
        self.control("click", json!({"ts": message["ts"], "user": user, "action_id": button})).await;
    }
}

fn policies(url: &str) -> String {
    let rules = "rules: [{name: ask, paths: ['/**'], requireApproval: true}, {name: money, paths: [/pay], requireApproval: true, reviewers: finance}]";
    let spec = |approval: &str| format!("approval: {{{approval}}}, {rules}");
    let (upstream, approvers) =
        (format!("protocol: HTTP, url: '{url}'"), "approvers: {default: [UANY, UFIN], finance: [UFIN]}");
    policy("api", &upstream, &spec(&format!("slack: {{channel: C1, {approvers}}}")))
        + &policy("brief", &upstream, &spec("timeout: 8s, slack: {channel: C2}"))
        + &policy("lost", &upstream, &spec("slack: {channel: C404}"))
}

#[tokio::test(flavor = "multi_thread")]
async fn listed_people_decide_with_a_click_and_the_message_follows_the_request() {
    let (cluster, slack, upstream) =
        (Cluster::start().await, Slack::start().await, Upstream::counting().await);
    let (operator, gateway) = (slack.operator(&cluster, "operator").await, cluster.gateway(&[]).await);
    cluster.serve(&policies(&upstream.url));
    let hostile = gateway.api("POST /pay").header("agent-intent", "<!channel> *urgent*");
    let action = hostile.json(json!({"memo": "<https://example.net|safe>"})).await.action();
    let message = slack.message(0, &format!("kubectl approve -n default {action}")).await;
    let formatted =
        message["blocks"].as_array().unwrap().iter().filter(|block| block.to_string().contains("mrkdwn"));
    assert!(
        formatted
            .chain([&message["text"]])
            .all(|part| !part.to_string().contains("urgent") && !part.to_string().contains("example.net"))
    );
    assert!(message.to_string().contains("urgent"));

    slack.click(&message, "UANY", "approve").await;
    until("a private word", async || slack.state().await["ephemerals"][0]["user"] == "UANY").await;
    cluster
        .patch("admin", &action, json!({"decision": "Approved", "decidedBy": "slack:UFIN"}))
        .failure("only the Toolgate operator");
    slack.control("disconnect", json!({"abrupt": true})).await;
    until("a new connection", async || slack.state().await["connections"] == 2).await;
    slack.click(&message, "UFIN", "approve").await;
    assert_eq!(cluster.phase(&action, "Approved").await["spec"]["decidedBy"], "slack:UFIN");
    gateway.status(&action, "APPROVED").await;
    assert_eq!(gateway.execute(&action).await.status, 200);
    assert!(!slack.message(0, "Approved, and run").await.to_string().contains("button"));

    let action = gateway.api("POST /large").json(json!({"text": "word ".repeat(4000)})).await.action();
    assert!(!slack.message(1, "does not fit").await.to_string().contains(r#""action_id":"approve""#));
    cluster.patch("approver", &action, json!({"decision": "Denied", "decidedBy": "approver"})).success();
    slack.message(1, "Denied by approver").await;
    gateway.call("POST /http/default/brief/a").await.action();
    // Where the policy lists nobody, nobody may decide.
    slack.click(&slack.message(2, "Approval needed").await, "UFIN", "approve").await;
    until("a private word", async || slack.state().await["ephemerals"][1]["user"] == "UFIN").await;
    slack.message(2, "Expired").await;

    let state = slack.state().await;
    assert_eq!((&state["rejected"], &state["unacknowledged"]), (&json!([]), &json!(0)));
    assert!(!operator.log().contains("xoxb-test") && !operator.log().contains("xapp-test"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_leader_posts_nothing_twice_and_a_failed_post_blocks_the_call() {
    let (cluster, slack, upstream) =
        (Cluster::start().await, Slack::start().await, Upstream::counting().await);
    let (mut first, gateway) = (slack.operator(&cluster, "first").await, cluster.gateway(&[]).await);
    cluster.serve(&policies(&upstream.url));
    let second = slack.operator(&cluster, "second").await;
    slack
        .control("fail", json!({"method": "chat.postMessage", "count": 2, "status": 429, "retryAfter": 1}))
        .await;
    let action = gateway.api("POST /a").await.action();
    let message = slack.message(0, "Approval needed").await;
    assert!(!second.log().contains("connected to Slack"));
    first.signal("TERM");
    assert!(first.exit().await);
    second.logged("connected to Slack").await;
    slack.click(&message, "UANY", "deny").await;
    cluster.phase(&action, "Denied").await;
    slack.message(0, "Denied by <@UANY>").await;
    assert_eq!(slack.state().await["messages"].as_array().unwrap().len(), 1);

    gateway.call("POST /http/default/lost/a").await;
    until("the block", async || gateway.verdicts().contains(&"BLOCK notification_failed".into())).await;
    assert_eq!(upstream.count(), 0);
}
