//! Keeping a gateway busy, to measure its processor time.

use futures_util::future::join_all;
use toolgate_e2e::*;

const IN_FLIGHT: usize = 32;

/// An upstream whose result is a kilobyte of prose with a few addresses in it.
pub async fn upstream() -> Upstream {
    let prose = crate::scanners::project_files(".", "LICENSE")
        .split_whitespace()
        .skip(200)
        .take(140)
        .collect::<Vec<_>>()
        .join(" ");
    let text = format!("{prose} Write to legal@example.org, or see https://example.org/terms for more.");
    let result = serde_json::json!({"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": text}]}});
    let result = bytes::Bytes::from(result.to_string());
    Upstream::start(move |_| Answer::new("application/json", result.clone())).await
}

pub fn call(gateway: &Gateway, number: usize) -> Call {
    gateway.tool(
        1,
        "search",
        serde_json::json!({"query": format!("{number} the quick brown fox"), "limit": number % 100}),
    )
}

/// The gateway's microseconds for each of these calls, on connections that are kept open.
pub async fn cost(gateway: &Gateway, numbers: std::ops::Range<usize>, call: impl Fn(usize) -> Call) -> f64 {
    let (before, call, numbers) = (gateway.process.cpu(), &call, &numbers);
    let client = async |first| {
        let mut connection = None;
        for number in numbers.clone().skip(first).step_by(IN_FLIGHT) {
            assert_eq!(call(number).send(&mut connection).await.unwrap().summary(), "200");
        }
    };
    join_all((0..IN_FLIGHT).map(client)).await;
    (gateway.process.cpu() - before).as_secs_f64() * 1e6 / numbers.len() as f64
}
