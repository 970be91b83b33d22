//! The web console, in Chromium.

use toolgate_e2e::*;

use crate::HOLD_ALL;

#[test]
fn a_standalone_console_is_live_safe_and_usable() {
    run(script("console.ts").arg("test").arg(binary("toolgate")), "").success();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_plugins_console_decides_as_its_user() {
    let (cluster, upstream) = (Cluster::start().await, Upstream::counting().await);
    let (_operator, gateway) = (cluster.operator(&[]).await, cluster.gateway(&[]).await);
    cluster.serve(&Standalone::manifests(&upstream.url, HOLD_ALL));
    let action = gateway.api("POST /pay").await.action();
    let decide = async |user: &str| {
        let mut plugin = std::process::Command::new(binary("kubectl-approve"));
        let console = Process::start(plugin.arg("--web").env("KUBECONFIG", cluster.kubeconfig(user)));
        let link = format!("http://{}", console.logged("http://").await);
        run(script("console.ts").args(["decide", &link]), "").success()
    };
    let refusal = decide("editor").await;
    assert!(refusal.contains("not recorded") && refusal.contains("approve"), "{refusal}");
    cluster.pending(1).await;
    assert!(decide("approver").await.starts_with("Approved by approver"));
    assert_eq!(cluster.phase(&action, "Approved").await["spec"]["decidedBy"], "approver");
}
