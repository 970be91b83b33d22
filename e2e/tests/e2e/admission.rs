use serde_json::json;
use toolgate_e2e::*;

async fn check_decisions(stamping: bool) {
    let (cluster, upstream) = (Cluster::start_with(stamping).await, Upstream::counting().await);
    let (_operator, gateway) = (cluster.operator(&[]).await, cluster.gateway(&[]).await);
    cluster.admin("create serviceaccount bot");
    cluster
        .admin("create clusterrolebinding bot --clusterrole toolgate-approver --serviceaccount default:bot");
    let spec = "agents: [{serviceAccount: bot}], approval: {maxGrant: 1h}, rules: [\
        {name: money, ALL, requireApproval: true, reviewers: finance}, \
        {name: abroad, when: 'has(args.abroad)', requireApproval: true, reviewers: legal}]";
    cluster.serve(&Standalone::manifests(&upstream.url, spec));
    let (token, api_token) =
        (cluster.admin("create token bot --audience toolgate"), cluster.admin("create token bot"));
    let hold = async |body: &str| gateway.api("POST /pay").key(token.trim()).form(body).await.action();
    let execute = async |id: &str| gateway.execute(id).key(token.trim()).await.status;
    let (id, abroad) = (hold("n=1").await, hold("abroad=1").await);
    let approval = |user: &str| json!({"decision": "Approved", "decidedBy": user});

    for (user, request, patch, refusal) in [
        ("editor", &id, approval("editor"), "needs the verb `approve`"),
        ("finance", &abroad, approval("finance"), "\"legal\""),
        ("gateway", &id, approval("gateway"), "cannot patch resource"),
        (
            "operator",
            &id,
            approval("system:serviceaccount:toolgate-system:operator"),
            "needs the verb `approve`",
        ),
        (
            "finance",
            &id,
            approval("approver"),
            r#"-p '{"spec":{"decision":"Approved","decidedBy":"finance"}}'"#,
        ),
        (
            api_token.trim(),
            &id,
            approval("system:serviceaccount:default:bot"),
            "cannot decide its own request",
        ),
        ("approver", &id, json!({"call": {"body": "n=2"}}), "the held call cannot be edited"),
        ("editor", &id, json!({"grantFor": "1h"}), "only together with decision"),
        (
            "approver",
            &id,
            json!({"decision": "Denied", "decidedBy": "approver", "grantFor": "1h"}),
            "only with an approval",
        ),
    ] {
        cluster.patch(user, request, patch).failure(refusal);
    }
    let set_phase = |user, request: &str, phase: &str| {
        let patch = json!({"status": {"phase": phase}}).to_string();
        cluster.kubectl(
            user,
            &["patch", "approvalrequest", request, "--subresource=status", "--type=merge", "-p", &patch],
            "",
        )
    };
    set_phase("admin", &id, "Approved").failure("cannot be set by hand");
    let original = cluster.get(&format!("approvalrequest {id}"));
    let copy = |name: &str| json!({"apiVersion": original["apiVersion"], "kind": original["kind"], "metadata": {"name": name}, "spec": original["spec"]});
    let mut born_decided = copy("born-decided");
    (born_decided["spec"]["decision"], born_decided["spec"]["decidedBy"]) =
        ("Approved".into(), "gateway".into());
    cluster
        .kubectl("gateway", &["create", "--validate=false", "-f-"], &born_decided.to_string())
        .failure("cannot be created with decision");
    assert_eq!(execute(&id).await, 409);

    if stamping {
        until("the stamp", async || cluster.patch("finance", &id, json!({"decision": "Approved"})).succeeded)
            .await;
    } else {
        cluster
            .patch("finance", &id, json!({"decision": "Approved"}))
            .failure("decidedBy must be your own user name");
        cluster.patch("finance", &id, approval("finance")).success();
    }
    assert_eq!(cluster.phase(&id, "Approved").await["spec"]["decidedBy"], "finance");
    for patch in [
        json!({"decision": "Denied"}),
        json!({"decision": null, "decidedBy": null}),
        json!({"grantFor": "1h"}),
    ] {
        cluster.patch("admin", &id, patch).failure("a decision is final");
    }
    assert_eq!(execute(&id).await, 200);
    set_phase("admin", &id, "Approved").failure("only moves forward");

    // Even an administrator's exact copy, binding and all, is another object.
    cluster.admin(&format!("delete approvalrequest {id}"));
    cluster.apply(&copy(&id).to_string());
    let binding = json!({"status": {"binding": original["status"]["binding"]}}).to_string();
    cluster
        .kubectl(
            "admin",
            &["patch", "approvalrequest", &id, "--subresource=status", "--type=merge", "-p", &binding],
            "",
        )
        .success();
    cluster.approve(&id);
    assert_eq!(execute(&id).await, 404);
    assert_ne!(hold("n=1").await, id);
    assert!(
        cluster.phase(&id, "Expired").await["status"]["message"]
            .as_str()
            .unwrap()
            .contains("no gateway vouches")
    );
    assert_eq!(upstream.count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_right_person_decides_and_only_once() {
    check_decisions(false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_same_holds_where_the_cluster_fills_in_who_decided() {
    check_decisions(true).await;
}
