//! Proving what happened from the audit log.

use std::collections::HashSet;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use toolgate_e2e::*;
use toolgate_engine::keys::sha256;

use crate::{ALLOW_ALL, HOLD_ALL};

/// A stopped gateway whose log has one finished segment with the events 1 to 4, and one with 5 to 8.
async fn two_segments(upstream: &Upstream) -> Standalone {
    let mut gateway = Standalone::both(&upstream.url, ALLOW_ALL).await;
    for number in 1..=4 {
        gateway.api(&format!("GET /{number}")).await;
    }
    let size = std::fs::metadata(events(&gateway.data, 1)).unwrap().len().to_string();
    gateway = gateway.restart_with(&["--audit-segment-size", &size]).await;
    until("the compression", async || !events(&gateway.data, 1).exists()).await;
    gateway = gateway.restart_with(&[]).await;
    for number in 5..=8 {
        gateway.api(&format!("GET /{number}")).await;
    }
    gateway.process.signal("TERM");
    assert!(gateway.gateway.process.exit().await);
    gateway
}

fn events(data: &Path, number: u64) -> std::path::PathBuf {
    toolgate_control::audit::Segment { folder: data.join("audit"), slot: 0, number }.plain()
}

/// Edits the second line and works out every hash again, as someone without the key could.
fn rebuild(lines: &mut [String]) {
    let hash = |line: &str| serde_json::from_str::<Value>(line).unwrap()["hash"].as_str().unwrap().to_owned();
    lines[1] = lines[1].replace("/6", "/x");
    for index in 1..lines.len() {
        let old = hash(&lines[index]);
        let new = hex::encode(sha256(lines[index].rsplit_once(",\"hash\"").unwrap().0.as_bytes()));
        lines.iter_mut().for_each(|line| *line = line.replace(&old, &new));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn verify_names_the_first_bad_event_after_each_kind_of_tampering() {
    let gateway = two_segments(&Upstream::counting().await).await;
    let verify = |more: &[&str]| toolgate(&[&["audit", "verify", gateway.data_dir()], more].concat());
    assert!(verify(&[]).success().contains("8 events"));
    let open = events(&gateway.data, 2);
    let whole = std::fs::read_to_string(&open).unwrap();
    let tamper = |change: fn(&mut Vec<String>)| {
        let mut lines: Vec<_> = whole.lines().map(String::from).collect();
        change(&mut lines);
        std::fs::write(&open, lines.join("\n") + "\n").unwrap();
    };
    tamper(|lines| lines[1] = lines[1].replace("ALLOW", "BLOCK"));
    verify(&[]).reports("event 6 is bad");
    tamper(|lines| drop(lines.remove(2)));
    verify(&[]).reports("event 7 is bad");
    tamper(|lines| lines.swap(0, 1));
    verify(&[]).reports("event 5 is bad");
    tamper(|lines| rebuild(lines));
    verify(&[]).reports("event 6 is bad: it was written without the gateway's key");
    tamper(|lines| lines.truncate(2));
    verify(&[]).reports("event 7 is missing");

    // With the last checkpoint gone too, only the process log knows better.
    let signed = open.with_extension("checkpoints");
    let checkpoints = std::fs::read_to_string(&signed).unwrap();
    std::fs::write(&signed, format!("{}\n", checkpoints.lines().next().unwrap())).unwrap();
    verify(&[]).success();
    let log = gateway.data.join("process.log");
    std::fs::write(&log, gateway.process.log()).unwrap();
    verify(&["--checkpoint", log.to_str().unwrap()]).reports("event 7 is missing");

    tamper(|_| {});
    verify(&["--checkpoint", log.to_str().unwrap()]).success();
    std::fs::write(events(&gateway.data, 0), &whole).unwrap();
    verify(&[]).reports("is not signed");
    std::fs::remove_file(events(&gateway.data, 0)).unwrap();
    let first = events(&gateway.data, 1);
    for ending in ["jsonl.zst", "checkpoints"] {
        std::fs::remove_file(first.with_extension(ending)).unwrap();
    }
    verify(&[]).reports("event 1 is missing");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_retention_deletes_old_segments_and_the_rest_verifies() {
    let gateway = two_segments(&Upstream::counting().await).await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    let gateway = gateway.restart_with(&["--audit-retention", "1s"]).await;
    until("the deletion", async || !events(&gateway.data, 1).with_extension("checkpoints").exists()).await;
    let report = toolgate(&["audit", "verify", gateway.data_dir()]).success();
    assert!(report.contains("4 events") && report.contains("retention"), "{report}");
}

#[tokio::test(flavor = "multi_thread")]
async fn show_answers_who_approved_what_and_its_csv_holds_no_formula() {
    let upstream = Upstream::counting().await;
    let gateway = Standalone::both(&upstream.url, HOLD_ALL).await;
    let action = gateway.api("POST /pay").header("agent-intent", "=cmd|' /C calc'!A0").await.action();
    gateway.approve(&[&action, "--yes", "--note", "@SUM(A1)"]).success();
    gateway.status(&action, "APPROVED").await;
    assert_eq!(gateway.execute(&action).await.status, 200);
    gateway.tool(1, "t", json!({"token": TOKEN})).key(OTHER_KEY).await;
    let show = |more: &[&str]| toolgate(&[&["audit", "show", gateway.data_dir()], more].concat()).success();
    let count = |more: &[&str]| show(&[more, &["-o", "json"]].concat()).lines().count();

    let csv = show(&["--approver", "*", "--since", "90d", "-o", "csv"]);
    assert!(
        csv.contains("/pay") && csv.contains("'@SUM") && !csv.contains(",@") && !csv.contains(",="),
        "{csv}"
    );
    assert!(gateway.process.log().contains(&action));
    assert_eq!(count(&["--agent", "other"]), 1);
    assert_eq!(count(&["--policy", "mcp", "--verdict", "block"]), 1);
    assert_eq!(count(&["--until", "2020-01-01"]) + count(&["--approver", "nobody"]), 0);
    let following =
        Process::start(Command::new(binary("toolgate")).args(["audit", "show", "-f", gateway.data_dir()]));
    following.logged("/pay").await;
    gateway.api("POST /later").await;
    following.logged("/later").await;
    assert!(!following.log().contains(TOKEN));
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_kill_under_load_every_answer_has_its_event() {
    let upstream = Upstream::counting().await;
    let manifests = Standalone::manifests(&upstream.url, ALLOW_ALL);
    let gateway = Standalone::start(&manifests, &["--audit-segment-size", "20KB"]).await;
    let clients: Vec<_> = (0..8)
        .map(|client| {
            let address = gateway.address.clone();
            tokio::spawn(async move {
                let mut paths = (0..).map(|number| format!("/{client}/{number}"));
                let mut answered = Vec::new();
                loop {
                    let path = paths.next().unwrap();
                    match Call::new(&address, &format!("GET /http/default/api{path}")).key(KEY).open().await {
                        Ok(_) => answered.push(path),
                        Err(_) => return answered,
                    }
                }
            })
        })
        .collect();
    until("a few segments", async || events(&gateway.data, 3).with_extension("checkpoints").exists()).await;
    gateway.process.signal("KILL");
    let answered = futures_util::future::try_join_all(clients).await.unwrap().concat();
    let gateway = gateway.restart_with(&[]).await;
    toolgate(&["audit", "verify", gateway.data_dir()]).success();
    let recorded: HashSet<_> =
        gateway.audit().iter().filter_map(|event| Some(event["call"]["path"].as_str()?.to_owned())).collect();
    let missing: Vec<_> = answered.iter().filter(|path| !recorded.contains(*path)).collect();
    assert!(answered.len() > 20 && missing.is_empty(), "{missing:?} are not among {recorded:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_disk_stops_calls_until_there_is_room() {
    let (upstream, folder) = (Upstream::counting().await, tempfile::tempdir().unwrap());
    let (policy, disk) = (folder.path().join("policy.yaml"), folder.path().join("disk"));
    std::fs::write(&policy, Standalone::manifests(&upstream.url, ALLOW_ALL)).unwrap();
    std::fs::create_dir(&disk).unwrap();
    let serve = Gateway::command(&disk);
    let mut command = Command::new("unshare");
    command.args(["-rm", "sh", "-c", r#"mount -t tmpfs -o size=4m tmpfs "$0" && exec "$@""#]).arg(&disk);
    command.arg(serve.get_program()).args(serve.get_args()).arg("--policy").arg(policy);
    let mut gateway = Gateway::start(&mut command, &disk).await;
    gateway.data = format!("/proc/{}/root{}", gateway.process.id(), disk.display()).into();
    assert_eq!(gateway.api("GET /before").await.status, 200);

    std::fs::write(gateway.data.join("filler"), vec![1; 5 << 20]).unwrap_err();
    gateway.process.logged("cannot be written").await;
    assert_eq!((gateway.api("GET /during").await.status, upstream.count()), (503, 1));
    std::fs::remove_file(gateway.data.join("filler")).unwrap();
    gateway.process.logged("can be written again").await;
    assert_eq!(gateway.api("GET /after").await.status, 200);
    assert_eq!(gateway.verdicts().len(), 3);
    toolgate(&["audit", "verify", gateway.data_dir()]).success();
}

#[tokio::test(flavor = "multi_thread")]
async fn events_are_shipped_in_batches_and_a_dead_receiver_stops_no_call() {
    let (upstream, receiver) = (Upstream::counting().await, Upstream::counting().await);
    let flags = ["--events-url", &receiver.url, "TOOLGATE_EVENTS_TOKEN=for-the-siem"];
    let gateway = Standalone::start(&Standalone::manifests(&upstream.url, ALLOW_ALL), &flags).await;
    for number in 0..5 {
        gateway.api(&format!("GET /{number}")).await;
    }
    let shipped = || -> Vec<Value> {
        receiver.received().iter().flat_map(|batch| batch.json().as_array().unwrap().clone()).collect()
    };
    until("the events", async || shipped() == gateway.audit()).await;
    assert_eq!(receiver.last().header("authorization"), "Bearer for-the-siem");

    receiver.answer(false);
    assert_eq!(gateway.api("GET /unheard").await.status, 200);
    gateway.process.logged("discarded 1 events").await;
    assert!(
        gateway.metrics().await.lines().any(|line| line.contains("events_dropped") && line.ends_with(" 1"))
    );
}
