//! Whatever is allowed arrives byte for byte, in both directions.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use toolgate_e2e::*;

/// JSON in the spellings that a parser would be tempted to tidy.
fn json(random: &mut StdRng, depth: usize) -> String {
    let scalars = [
        "1.0",
        "-0",
        "1E+2",
        "12345678901234567890123",
        "0.10",
        "null",
        r#""\u00e9\/""#,
        "\"é 字\"",
        r#""\ud83d\ude00""#,
        r#""""#,
    ];
    let mut space = || *["", " ", "\n\t", "\r\n"].choose(random).unwrap();
    let (before, after, length) = (space(), space(), random.random_range(0..5));
    let value = match random.random_range(0..3) {
        0 if depth > 0 => {
            format!("[{}]", Vec::from_iter((0..length).map(|_| json(random, depth - 1))).join(","))
        }
        1 if depth > 0 => {
            let members =
                (0..length).rev().map(|key| format!("\"k{key}\"{after}:{}", json(random, depth - 1)));
            format!("{{{}}}", Vec::from_iter(members).join(","))
        }
        _ => scalars.choose(random).unwrap().to_string(),
    };
    [before, &value, after].concat()
}

#[tokio::test(flavor = "multi_thread")]
async fn allowed_bytes_arrive_unchanged() {
    let upstream = Upstream::start(|request| match request.line.ends_with("/mcp") {
        true => Answer::json(
            String::from_utf8_lossy(&request.body)
                .replace(r#""method":"tools/call","params""#, r#""result""#),
        ),
        false => Answer::new(request.header("content-type"), request.body.clone()),
    })
    .await;
    let gateway = Standalone::both(&upstream.url, "loop: {maxRepeats: 50}, rules: [{name: all, ALL}]").await;
    let random = &mut StdRng::seed_from_u64(1);
    for round in 0..200 {
        let (text, target) = (json(random, 4), format!("POST /a%2Fb/{round}?x=%7e+{round}&&y"));
        let bytes: Vec<u8> = (0..random.random_range(1..2000)).map(|_| random.random()).collect();
        for (kind, body) in
            [("application/json", text.clone().into_bytes()), ("application/octet-stream", bytes)]
        {
            let reply = gateway.api(&target).body(kind, body.clone()).await;
            assert_eq!((reply.status, &reply.body), (200, &body.into()), "round {round}");
            assert_eq!((upstream.last().line, upstream.last().body), (target.clone(), reply.body));
        }
        let params = format!(r#"{{"name":"t","arguments":{{"a":{text}}}}}"#);
        let message = format!(r#"{{"jsonrpc":"2.0","id":{round},"method":"tools/call","params":{params}}}"#);
        assert_eq!(
            gateway.mcp(&message).await.text(),
            format!(r#"{{"jsonrpc":"2.0","id":{round},"result":{params}}}"#)
        );
        assert_eq!(upstream.last().body, message);
    }
}
