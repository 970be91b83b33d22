use std::process::Command;

use serde_json::Value;
use toolgate_e2e::*;

use crate::HOLD_ALL;

/// A real terminal, in a tmux server of its own.
struct Terminal(tempfile::TempDir);

impl Terminal {
    fn tmux(&self, arguments: &[&str]) -> Output {
        run(
            Command::new("tmux")
                .args(["-f", "/dev/null", "-S"])
                .arg(self.0.path().join("socket"))
                .args(arguments),
            "",
        )
    }

    async fn shows(&self, text: &str) -> String {
        eventually(text, async || {
            Some(self.tmux(&["capture-pane", "-p"]).success()).filter(|screen| screen.contains(text))
        })
        .await
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn kubectl_approve_lists_reviews_decides_and_explains_its_refusals() {
    let (cluster, upstream) = (Cluster::start().await, Upstream::counting().await);
    let (_operator, gateway) = (cluster.operator(&[]).await, cluster.gateway(&[]).await);
    cluster.admin("create namespace billing");
    let brief = policy(
        "billing/api",
        &format!("protocol: HTTP, url: '{}'", upstream.url),
        "approval: {timeout: 1s}, rules: [{name: ask, methods: [POST], requireApproval: true}]",
    );
    cluster.serve(&(Standalone::manifests(&upstream.url, HOLD_ALL) + &brief));
    let approve = |user: &str, arguments: &str, input: &str| {
        cluster.kubectl(
            user,
            &["approve"].into_iter().chain(arguments.split_terminator(' ')).collect::<Vec<_>>(),
            input,
        )
    };
    let expired = gateway.call("POST /http/billing/api/late").await.action();
    let hostile = r#"{"memo":"\u001b[2J\u202e","amount":1.10}"#;
    let id = gateway
        .api("POST /refunds?dry=no")
        .json(hostile)
        .header("agent-intent", "Refund order 7")
        .header("x-team", "support")
        .await
        .action();
    gateway.status(&expired, "EXPIRED").await;

    let table = approve("approver", "-A", "").success();
    assert!(
        table.starts_with("NAMESPACE")
            && table.contains(&id)
            && table.contains("POST /refunds")
            && !table.contains(&expired),
        "{table}"
    );
    assert_eq!(approve("approver", "-n billing", "").stderr, "No calls are waiting in namespace billing.\n");
    assert_eq!(approve("approver", "-o name", "").success(), format!("approvalrequest.toolgate.dev/{id}\n"));
    assert_eq!(
        serde_json::from_str::<Value>(&approve("approver", "-o json", "").success()).unwrap()["items"][0]["spec"]
            ["call"]["body"],
        hostile
    );
    let by_flags = approve(
        "stranger",
        &format!("{id} -o yaml --context test --kubeconfig {}", cluster.kubeconfig("approver").display()),
        "",
    );
    assert!(by_flags.success().contains("kind: ApprovalRequest"));

    let folder = tempfile::tempdir().unwrap();
    let completer = folder.path().join("kubectl_complete-approve");
    std::os::unix::fs::symlink(binary("kubectl-approve"), &completer).unwrap();
    let complete = |words: &[&str]| {
        let mut kubectl = cluster.command("approver");
        let path =
            kubectl.get_envs().find(|(name, _)| *name == "PATH").unwrap().1.unwrap().display().to_string();
        run(
            kubectl
                .env("PATH", format!("{}:{path}", folder.path().display()))
                .args(["__complete", "approve"])
                .args(words),
            "",
        )
        .success()
    };
    assert!(
        complete(&[""]).starts_with(&format!("{id}\tPOST /refunds"))
            && !complete(&["-n", "billing", ""]).contains(&id)
    );
    assert!(complete(&["--de"]).starts_with("--deny") && complete(&["-o", "y"]).starts_with("yaml"));

    let prefix = id.split('-').next().unwrap();
    for (user, arguments, cause) in [
        (
            "approver",
            "nothing".to_owned(),
            "no approval request `nothing` in namespace default; run this without a name",
        ),
        ("approver", format!("{expired} -A --yes"), "has expired; the agent must make the call again"),
        ("approver", format!("{prefix} --yes --for 1h"), "allows no standing grant; set approval.maxGrant"),
        ("approver", prefix.to_owned(), "nothing was decided; answer y or n"),
        ("approver", "--context elsewhere".to_owned(), "check --kubeconfig and --context"),
        (
            "editor",
            format!("{prefix} --yes"),
            "editor may not decide this request: it needs the verb `approve`",
        ),
        ("stranger", String::new(), "ask for the role toolgate-approver"),
    ] {
        assert_eq!(approve(user, &arguments, "").failure(cause).lines().count(), 1, "{arguments}");
    }
    let review = approve("approver", prefix, "y\n").success();
    let headline = format!("\nPOST {}/refunds?dry=no\n", upstream.url);
    let order = [
        &headline,
        "bot (key:",
        "default/api",
        "rule `ask`",
        "Held",
        "0.3. The base score",
        "Refund order 7",
        "x-team: support",
        "\"amount\": 1.10",
        "Time left",
        "approved",
    ];
    assert!(
        order.map(|part| review.find(part).unwrap_or_else(|| panic!("no `{part}` in {review}"))).is_sorted(),
        "{review}"
    );
    assert!(review.starts_with(&headline) && !review.contains(['\u{1b}', '\u{202e}']));
    approve("approver", &format!("{prefix} --deny"), "").failure("was already approved by approver");

    let terminal = Terminal(folder);
    let watch = format!(
        "{} --kubeconfig {} --watch --note no; echo ended $?; read",
        binary("kubectl-approve").display(),
        cluster.kubeconfig("approver").display()
    );
    terminal.tmux(&["new-session", "-d", "-x", "120", "-y", "80", &watch]).success();
    terminal.shows("Waiting for held calls").await;
    for (path, key, status) in [("/yes", "y", "APPROVED"), ("/no", "n", "DENIED")] {
        let id = gateway.api(&format!("POST {path}")).await.action();
        terminal.shows(&format!("Approve POST {path} for bot?")).await;
        until("the key to count", async || {
            terminal.tmux(&["send-keys", key]).success();
            gateway.call(&format!("GET /status/{id}")).await.json()["status"] == status
        })
        .await;
    }
    let elsewhere = gateway.api("POST /elsewhere").await.action();
    terminal.shows("Approve POST /elsewhere").await;
    cluster.approve(&elsewhere);
    terminal.shows("This request was already approved").await;
    terminal.tmux(&["send-keys", "q"]).success();
    terminal.shows("ended 0").await;
}
