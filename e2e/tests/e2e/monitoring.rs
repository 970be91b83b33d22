//! The dashboards and alerts, against a real Prometheus that scrapes real traffic.

use std::process::Command;

use serde_json::{Value, json};
use toolgate_e2e::*;

use crate::HOLD_ALL;

fn queries(panel: &Value, found: &mut Vec<String>) {
    found.extend(panel["expr"].as_str().map(String::from));
    let nested = ["panels", "targets"].iter().filter_map(|part| panel[part].as_array());
    nested.flatten().for_each(|part| queries(part, found));
}

#[tokio::test(flavor = "multi_thread")]
async fn every_panel_has_data_and_every_alert_has_its_series() {
    let (cluster, upstream) = (Cluster::start().await, Upstream::counting().await);
    let rating = json!({"score": 0.1, "explanation": "It is harmless."}).to_string();
    let completion = json!({"choices": [{"message": {"content": rating}}], "usage": {"prompt_tokens": 9, "completion_tokens": 3}});
    let model = Upstream::start(move |_| Answer::json(&completion)).await;
    let operator = cluster.operator(&[]).await;
    let gateway = cluster.gateway(&[&format!("LLM_BASE_URL={}", model.url), "LLM_MODEL=m"]).await;
    let http = format!("protocol: HTTP, url: '{}'", upstream.url);
    let rules = "rules: [{name: all, paths: ['/**']}, {name: never, paths: ['/no/*'], allow: false}, {name: ask, paths: ['/ask/*'], requireApproval: true}]";
    let shadow = policy("shadow", &http, &format!("mode: Shadow, {rules}"));
    cluster.serve(
        &(policy("api", &http, rules)
            + &shadow
            + &policy("held", &http, &HOLD_ALL.replace("ALL", "paths: ['/**']"))),
    );

    let folder = tempfile::tempdir().unwrap();
    let job = |name: &str, target: &str| json!({"job_name": name, "static_configs": [{"targets": [target]}]});
    let operator_admin = operator.logged("for admins on http://").await;
    let jobs = [
        job("toolgate-gateway", &gateway.admin),
        job("toolgate-operator", operator_admin.split('"').next().unwrap()),
    ];
    let alerts = project("charts/toolgate/files/alerts.yaml");
    let config =
        json!({"global": {"scrape_interval": "500ms"}, "rule_files": [alerts], "scrape_configs": jobs});
    std::fs::write(folder.path().join("prometheus.yml"), config.to_string()).unwrap();
    let address = format!("127.0.0.1:{}", free_port());
    let flags =
        ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address", &address];
    let prometheus = Process::start(Command::new("prometheus").current_dir(&folder).args(flags));
    prometheus.logged("ready to receive web requests").await;
    let has_data = async |query: &str| {
        let form = form_urlencoded::Serializer::new(String::new()).append_pair("query", query).finish();
        let answer = Call::new(&address, "POST /api/v1/query").form(&form).await.json();
        let series = answer["data"]["result"].as_array().unwrap_or_else(|| panic!("{query}: {answer}"));
        series.iter().any(|one| one["value"][1] != "NaN")
    };

    let mut waiting = Vec::new();
    for dashboard in std::fs::read_dir(project("charts/toolgate/dashboards")).unwrap() {
        let text = std::fs::read_to_string(dashboard.unwrap().path()).unwrap();
        let text = ["${namespace}", "${policy}"].iter().fold(text, |text, name| text.replace(name, ".*"));
        let text = ["$__rate_interval", "$__range", "$__interval"]
            .iter()
            .fold(text, |text, name| text.replace(name, "1m"));
        queries(&serde_json::from_str(&text).unwrap(), &mut waiting);
    }
    assert!(waiting.len() > 20);
    let rules = std::fs::read_to_string(alerts).unwrap();
    let words = rules.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    waiting.extend(words.filter(|word| word.starts_with("toolgate_")).map(String::from));

    until("the first scrape", async || has_data("count(up == 1) == 2").await).await;
    for round in 0.. {
        assert!(round < 30, "no data for {waiting:#?}");
        for place in ["api/ok", "api/no", "shadow/no", "shadow/ask"] {
            gateway.call(&format!("POST /http/default/{place}/{round}")).await;
        }
        for decision in ["Approved", "Denied"] {
            let action = gateway.call(&format!("POST /http/default/held/{decision}/{round}")).await.action();
            cluster
                .patch("approver", &action, json!({"decision": decision, "decidedBy": "approver"}))
                .success();
            gateway.status(&action, &decision.to_uppercase()).await;
            gateway.execute(&action).await;
        }
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        for query in std::mem::take(&mut waiting) {
            waiting.extend((!has_data(&query).await).then_some(query));
        }
        if waiting.is_empty() {
            break;
        }
    }
}
