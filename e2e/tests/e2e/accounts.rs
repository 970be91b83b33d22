use futures_util::future::join_all;
use toolgate_e2e::*;

#[tokio::test(flavor = "multi_thread")]
async fn service_account_tokens_are_reviewed_once_and_forgeries_cost_almost_nothing() {
    let (cluster, upstream) = (Cluster::start().await, Upstream::counting().await);
    let (_operator, gateway) = (cluster.operator(&[]).await, cluster.gateway(&[]).await);
    for account in ["bot", "unlisted", "deleted"] {
        cluster.admin(&format!("create serviceaccount {account}"));
    }
    let spec =
        "agents: [{serviceAccount: bot}, {serviceAccount: default/deleted}], rules: [{name: all, ALL}]";
    cluster.serve(&Standalone::manifests(&upstream.url, spec));
    let token = |arguments: &str| cluster.admin(&format!("create token {arguments}")).trim().to_owned();
    let (good, fresh, deleted) = (
        token("bot --audience toolgate"),
        token("bot --audience toolgate"),
        token("deleted --audience toolgate"),
    );
    cluster.admin("delete serviceaccount deleted");
    let statuses = async |tokens: Vec<String>| {
        let replies =
            join_all(tokens.iter().map(|token| gateway.api("GET /a").key(token).into_future())).await;
        replies.iter().map(|reply| reply.status).collect::<Vec<_>>()
    };
    let reviews = || cluster.requests(&["resource=\"tokenreviews\""]);

    assert_eq!(statuses(vec![good.clone(); 30]).await, [200; 30]);
    assert_eq!(reviews(), 1);
    assert_eq!(gateway.audit()[0]["agentId"], "system:serviceaccount:default:bot");
    assert!(!upstream.last().headers.contains_key("authorization"));
    assert!(gateway.api("GET /a").key(&token("bot")).await.text().contains("audience: toolgate"));
    assert_eq!(statuses(vec![token("unlisted --audience toolgate")]).await, [401]);
    assert_eq!(statuses(vec![deleted; 30]).await, [401; 30]);
    assert_eq!(reviews(), 2);

    let claims = good.rsplit_once('.').unwrap().0;
    let started = std::time::Instant::now();
    let flood = (0..300).map(|n| if n == 150 { fresh.clone() } else { format!("{claims}.forged{n:06}") });
    let answers = statuses(flood.collect()).await;
    assert!(
        answers.iter().enumerate().all(|(n, status)| *status == if n == 150 { 200 } else { 401 }),
        "{answers:?}"
    );
    let budget = 2 * started.elapsed().as_secs() + 2;
    assert!(reviews() <= 3 + budget, "{} reviews", reviews());
}
