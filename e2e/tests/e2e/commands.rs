use std::process::Command;

use serde_json::Value;
use toolgate_e2e::*;

fn toolgate(arguments: &[&str]) -> Output {
    run(Command::new(binary("toolgate")).args(arguments), "")
}

#[test]
fn the_demo_shows_a_pass_a_block_a_withheld_result_and_a_hold() {
    let shown = toolgate(&["demo", "--once"]).success();
    let verdicts: Vec<_> = shown
        .split_whitespace()
        .filter(|word| ["PASSED", "BLOCKED", "WITHHELD", "HELD"].contains(word))
        .collect();
    assert_eq!(verdicts, ["PASSED", "BLOCKED", "WITHHELD", "HELD", "PASSED"]);
    assert!(shown.ends_with("Refunded 480 EUR of order 1042.\n"), "{shown}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_demo_asks_and_then_stays_up_for_the_calls_that_it_prints() {
    let mut demo = Process::start(Command::new(binary("toolgate")).arg("demo"));
    demo.logged("Time left").await;
    demo.send_line("n");
    demo.logged("/metrics").await;
    assert!(demo.log().contains("approval_denied"));
    let key = demo.logged("KEY=").await;
    for (command, expected) in demo.log().lines().filter(|line| line.starts_with("  curl")).zip([
        "cracked lid",
        "no_rule",
        "constraint",
    ]) {
        assert!(
            run(Command::new("sh").env("KEY", &key).args(["-c", command]), "").success().contains(expected),
            "{command}"
        );
    }
    demo.signal("INT");
    assert!(demo.exit().await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_generated_key_opens_the_policy_that_lists_its_hash() {
    let (made, upstream): (Value, _) = (
        serde_json::from_str(&toolgate(&["keygen", "laptop", "-o", "json"]).success()).unwrap(),
        Upstream::counting().await,
    );
    let spec = format!(
        "agents: [{{name: {}, keySha256: {}}}], rules: [{{name: all, ALL}}]",
        made["name"], made["keySha256"]
    );
    let gateway = Standalone::both(&upstream.url, &spec).await;
    assert_eq!(gateway.api("GET /a").key(made["key"].as_str().unwrap()).await.status, 200);
    assert_eq!(gateway.audit()[0]["agent"], "laptop");
}

#[test]
fn a_bad_start_names_its_cause_and_leaves_nothing_behind() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    std::fs::write(
        path("broken.yaml"),
        policy("api", "protocol: HTTP, url: 'http://localhost'", "mode: shadow"),
    )
    .unwrap();
    std::fs::write(path("empty.yaml"), "").unwrap();
    for (arguments, cause) in [
        (
            vec!["serve", "--policy", &path("broken.yaml")],
            "broken.yaml:5: spec.mode: `shadow` is not valid; did you mean `Shadow`?",
        ),
        (vec!["serve", "--policy", &path("absent.yaml")], "absent.yaml: cannot be read"),
        (vec!["serve", "--policy", &path("empty.yaml")], "holds no GatePolicy"),
        (
            vec!["serve", "--policy", &path("empty.yaml"), "--secret", "a/b=plain-value"],
            "--secret takes NAME/KEY=env:VAR",
        ),
        (vec!["approve"], "is not a gateway's data folder"),
    ] {
        let message =
            toolgate(&[arguments.as_slice(), &["--data-dir", &path("data")]].concat()).failure(cause);
        assert!(message.lines().count() == 1 && !message.contains("plain-value"), "{message}");
    }
    assert!(!folder.path().join("data").exists());
}

#[test]
fn under_the_plugins_name_toolgate_is_the_plugin() {
    let folder = tempfile::tempdir().unwrap();
    let link = folder.path().join("kubectl-approve");
    std::os::unix::fs::symlink(binary("toolgate"), &link).unwrap();
    assert!(run(std::process::Command::new(link).arg("--help"), "").success().contains("--web"));
}
