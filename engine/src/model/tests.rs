use serde_json::{Value, json};

use super::*;
use crate::scan::Detector;
use crate::testing::{Request, policy};

fn settings(url: Option<&str>, key: Option<&str>) -> Settings {
    Settings {
        url: url.map(Into::into),
        key: key.map(Into::into),
        name: Some("m".into()),
        ..Settings::default()
    }
}

#[test]
fn each_provider_gets_its_own_url_and_header() {
    for (url, posted_to, header) in [
        ("https://h/v1/", "https://h/v1/chat/completions", "authorization: Bearer k"),
        ("https://h/v1/chat/completions", "https://h/v1/chat/completions", "authorization: Bearer k"),
        ("https://h/openai/v1", "https://h/openai/v1/chat/completions", "authorization: Bearer k"),
        (
            "https://h/openai/deployments/d?api-version=1",
            "https://h/openai/deployments/d/chat/completions?api-version=1",
            "api-key: k",
        ),
        ("https://h/v1/systemone", "https://h/v1/systemone", "authorization: Bearer k"),
    ] {
        let endpoint = settings(Some(url), Some("k")).over(&Settings::default()).unwrap();
        let (name, value) = endpoint.key.unwrap();
        assert_eq!(
            [endpoint.uri.to_string(), format!("{name}: {}", value.to_str().unwrap())],
            [posted_to, header]
        );
    }
}

#[test]
fn the_gateways_key_goes_only_to_the_gateways_url() {
    let gateway = settings(Some("https://h/v1"), Some("k"));
    assert!(settings(None, None).over(&gateway).unwrap().key.is_some());
    assert!(settings(Some("https://h/v1"), None).over(&gateway).unwrap().key.is_none());
}

fn data(body: &Value) -> Result<Value, String> {
    let request = Request::http("POST /a?to=a@example.com", &body.to_string());
    let question = request
        .with_call(|call| CallQuestion::default().ask(&policy("{}").upstream, call, Detector::default()))?;
    assert!(question.data.chars().count() < 4300);
    Ok(serde_json::from_str(&question.data).unwrap())
}

#[test]
fn a_small_call_is_shown_whole_and_masked() {
    let call =
        json!({"url": "https://h/a", "query": {"to": "[email]"}, "body": {"password": "[secret]", "n": 1}});
    assert_eq!(
        data(&json!({"password": "Tr0ub4dor3x", "n": 1})).unwrap(),
        json!({"intent": null, "method": "POST", "call": call, "shortened": null})
    );
}

#[test]
fn padding_pushes_no_field_out_of_sight() {
    let mut rows = vec![json!({"id": 1, "keep": true}); 5000];
    rows[2500] = json!({"id": 2, "keep": false});
    let shown =
        data(&json!({"a": format!("{} DROP TABLE", "é".repeat(90_000)), "rows": rows, "z": {"force": true}}))
            .unwrap();
    let body = &shown["call"]["body"];
    assert!(
        body["a"].as_str().unwrap().ends_with("DROP TABLE")
            && body["a"].as_str().unwrap().chars().count() > 1000
    );
    assert!(body["rows"].as_array().unwrap().contains(&rows[2500]) && body["z"]["force"] == true);
    assert!(shown["shortened"].as_str().unwrap().contains("1 long values"));
    let mut statements = vec!["select 1".to_owned(); 900];
    statements[450] = format!("{0}DROP TABLE u{0}", " ".repeat(3000));
    assert!(data(&json!({"sql": statements})).unwrap().to_string().contains("DROP TABLE u"));
    let many_keys = Value::from_iter((0..2000).map(|n| (format!("key{n}"), n)));
    assert!(data(&many_keys).unwrap_err().contains("risk.bodyChars"));
}

#[test]
fn a_result_is_covered_whole_or_not_at_all() {
    let ask = |body: &str| {
        ResultLimits { min_length: 200, max_length: 50_000 }.ask(body.as_bytes(), Detector::default())
    };
    let sentences: Vec<_> = (0..2000).map(|n| format!("Phrase numéro {n}.")).collect();
    let questions =
        ask(&json!({"text": sentences.join(" "), "copy": sentences.join(" "), "password": "Tr0ub4dor3x"})
            .to_string())
        .unwrap();
    assert!(
        sentences.iter().all(|sentence| questions.iter().any(|question| question.data.contains(sentence)))
    );
    assert!(questions.len() < 10 && questions.iter().all(|question| !question.data.contains("Tr0ub4dor3x")));
    assert!(ask(&"word ".repeat(10_001)).unwrap_err().contains("results.maxLength"));
    assert!(ask(&"word ".repeat(40)).unwrap().is_empty());
    assert!(
        ask(&json!({"type": "image", "data": "iVBORw0KGgo/+A".repeat(9000)}).to_string()).unwrap().is_empty()
    );
}
