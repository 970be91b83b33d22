//! What the platform team forbids, no team allows.

use serde_json::json;
use toolgate_e2e::*;

fn baseline(namespace: &str, rules: &str) -> String {
    format!(
        "---\napiVersion: toolgate.dev/v1alpha1\nkind: GatePolicy\nmetadata: {{name: base, namespace: {namespace}}}\n\
         spec: {{baseline: true, rules: [{rules}]}}\n"
    )
}

const RULES: &str = "{name: keep, methods: [DELETE], paths: ['/v1/repos/*'], allow: false}, \
    {name: ask, paths: ['/v1/pay'], requireApproval: true, reviewers: finance}, \
    {name: open, paths: ['/v1/closed'], constraints: ['true']}";

/// Teams that try each setting that loosens their own rules.
fn teams(url: &str) -> String {
    let all = "rules: [{name: all, paths: ['/repos/*', '/pay'], trusted: true}]";
    [("shadow", "mode: Shadow"), ("open", "failClosed: false"), ("grants", "approval: {maxGrant: 1h}")]
        .map(|(name, setting)| {
            policy(name, &format!("protocol: HTTP, url: '{url}/v1'"), &format!("{all}, {setting}"))
        })
        .concat()
}

async fn no_team_gets_round_it(gateway: &Gateway, upstream: &Upstream) {
    for team in ["shadow", "open", "grants"] {
        let denied = gateway.call(&format!("DELETE /http/default/{team}/repos/a")).await;
        assert_eq!((denied.summary().as_str(), &denied.json()["rule"]), ("403 denied", &json!("base/keep")));
        assert_eq!(gateway.call(&format!("POST /http/default/{team}/pay")).await.status, 428);
    }
    // A baseline admits nothing.
    assert_eq!(gateway.call("GET /http/default/open/closed").await.status, 403);
    assert_eq!(upstream.count(), 0);
    assert_eq!(gateway.call("GET /http/default/open/repos/a").await.status, 200);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_baseline_binds_every_standalone_policy() {
    let upstream = Upstream::counting().await;
    let gateway = Standalone::start(&(baseline("default", RULES) + &teams(&upstream.url)), &[]).await;
    no_team_gets_round_it(&gateway, &upstream).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn in_a_cluster_a_baseline_counts_only_in_the_install_namespace_and_is_decided_there() {
    let (cluster, upstream) = (Cluster::start().await, Upstream::counting().await);
    let (_operator, gateway) = (cluster.operator(&[]).await, cluster.gateway(&[]).await);
    cluster.serve(&(baseline(INSTALL_NAMESPACE, RULES) + &teams(&upstream.url)));
    no_team_gets_round_it(&gateway, &upstream).await;
    let held = |namespace: &str| {
        cluster.get(&format!("approvalrequests -n {namespace}"))["items"].as_array().unwrap().len()
    };
    assert_eq!((held(INSTALL_NAMESPACE), held("default")), (3, 0));

    cluster.apply(&baseline("default", "{name: nothing, paths: ['/**'], allow: false}"));
    cluster.admin("wait gatepolicy/base --for=condition=Accepted=False --timeout=60s");
    assert_eq!(gateway.call("GET /http/default/open/repos/b").await.status, 200);

    // A broken edit leaves the last good baseline in force.
    cluster.apply(&baseline(INSTALL_NAMESPACE, "{name: keep, paths: ['/**'], when: '1 +', allow: false}"));
    cluster.admin("wait -n toolgate-system gatepolicy/base --for=condition=Accepted=False --timeout=60s");
    assert_eq!(gateway.call("DELETE /http/default/open/repos/b").await.summary(), "403 denied");
    cluster.admin("delete -n toolgate-system gatepolicy/base");
    until("the baseline to go", async || {
        gateway.call("DELETE /http/default/open/repos/c").await.status == 200
    })
    .await;
}
