//! The engine's checks of one call together, in the process.

use std::hint::black_box;
use std::io::Write;
use std::time::Instant;

use serde_json::json;
use toolgate_crds::OnInjection;
use toolgate_engine::audit::{Chain, Event, Outcome, Subject};
use toolgate_engine::call::Call;
use toolgate_engine::json::{DEFAULT_DEPTH, Json};
use toolgate_engine::keys::{Keyring, StoredKeys};
use toolgate_engine::policy::{GatewayConfig, Policy, Source};
use toolgate_engine::rules;
use toolgate_engine::scan::egress;
use toolgate_engine::scan::ingress::Checks;
use toolgate_engine::verdict::Findings;

use crate::scanners::{project_files, records};
use crate::{Samples, header};

fn check(policy: &Policy, message: &[u8], result: &[u8]) {
    let (parsed, headers) = (Json::parse(message, DEFAULT_DEPTH).unwrap(), http::HeaderMap::new());
    let (call, mut findings) = (Call::mcp(Some(&parsed), &headers, message).unwrap(), Findings::default());
    let terms = rules::apply(policy, policy.agents.values().next().unwrap(), &call, &mut findings);
    let (credentials, detector) = (&*policy.credentials, policy.egress.detector(&policy.credentials));
    egress::check(&policy.egress, detector, &terms.exemptions, &call, message, &mut findings);
    let checks = Checks {
        credentials,
        on_injection: Some(OnInjection::Block),
        mask: &policy.mask,
        detector,
        shadow: false,
    };
    assert!(findings.block.is_none() && black_box(checks.inspect(result)).refusal.is_none());
}

pub async fn run() {
    let spec = json!({
        "upstream": {"protocol": "MCP", "url": "https://example.com"}, "agents": [{"serviceAccount": "bot"}],
        "rules": [{"name": "all", "tools": ["*"], "constraints": ["args.limit < 100"]}],
    });
    let source = Source { namespace: "default", name: "mcp", spec: &spec, install_namespace: None };
    let policy =
        Policy::compile(&GatewayConfig::resolve(&source, &|_| Err(String::new()), &[], None).config.unwrap())
            .unwrap();
    let prose = project_files(".", "LICENSE");
    let text = |from: usize, size: usize| prose.chars().cycle().skip(from).take(size).collect::<String>();
    let message = |from| {
        json!({"id": 1, "method": "tools/call", "params": {"name": "t", "arguments": {"query": text(from, 1000), "limit": 5}}}).to_string()
    };
    let result =
        |text: String| json!({"id": 1, "result": {"content": [{"type": "text", "text": text}]}}).to_string();
    let small: Vec<_> =
        (0..100).map(|number| (message(number * 97), result(text(number * 89, 1000)))).collect();
    let one =
        |number: usize| check(&policy, small[number % 100].0.as_bytes(), small[number % 100].1.as_bytes());

    header("All checks");
    Samples::of(50_000, async |number| one(number)).await.print("1 KB call, 1 KB result");
    for (name, large) in
        [("prose", result(text(0, 256_000))), ("JSON records", result(records(900).to_string()))]
    {
        let samples =
            Samples::of(500, async |_| check(&policy, small[0].0.as_bytes(), large.as_bytes())).await;
        samples.print(&format!("1 KB call, 256 KB result of {name}"));
    }
    let rate = |threads: usize| {
        let began = Instant::now();
        std::thread::scope(|scope| {
            (0..threads).for_each(|_| drop(scope.spawn(|| (0..100_000).for_each(one))))
        });
        threads as f64 / began.elapsed().as_secs_f64()
    };
    // In turns, so that a slow moment hits both alike.
    let mut gains: Vec<_> = (0..7).map(|_| rate(2) / rate(1)).collect();
    gains.sort_by(f64::total_cmp);
    println!("\nTwo threads check {:.2} times as many calls as one.", gains[3]);

    let keys = Keyring::load(&serde_json::to_vec(&StoredKeys::new([1; 32], [2; 32])).unwrap()).unwrap();
    let (body, headers) = (small[0].0.as_bytes(), http::HeaderMap::new());
    let parsed = Json::parse(body, DEFAULT_DEPTH).unwrap();
    let (call, caller) =
        (Call::mcp(Some(&parsed), &headers, body).unwrap(), policy.agents.values().next().unwrap());
    let (mut chain, mut line, mut file, began) =
        (Chain::default(), Vec::new(), tempfile::tempfile().unwrap(), Instant::now());
    for _ in 0..100_000 {
        let subject = Subject::new(&policy, caller, &call, None, &keys);
        line.clear();
        chain.append(
            &Event::call(Default::default(), jiff::Timestamp::now(), &subject, &Outcome::default()),
            keys.audit_key(),
            &mut line,
        );
        file.write_all(&line).unwrap();
    }
    println!(
        "Rendering, chaining and writing the event of a 1 KB call takes {:.1?}.",
        began.elapsed() / 100_000
    );
}
