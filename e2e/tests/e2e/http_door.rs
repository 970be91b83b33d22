use std::io::Write;

use base64::prelude::*;
use serde_json::json;
use toolgate_e2e::*;

use crate::ALLOW_ALL;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn rules_cannot_be_dodged() {
    let upstream = Upstream::counting().await;
    let rules = "risk: {threshold: 0.5}, rules: [{name: all, paths: ['/**']}, {name: keep, paths: ['/customers/**'], allow: false}, \
                 {name: small, methods: [post], paths: [/refunds], constraints: ['int(args.amount) < 100']}]";
    let gateway =
        Standalone::start(&policy("api", &format!("protocol: HTTP, url: '{}/v1'", upstream.url), rules), &[])
            .await;
    let multipart = format!("--b\r\nContent-Disposition: form-data; name=\"f\"\r\n\r\n{TOKEN}\r\n--b--\r\n");
    for (request, expected) in [
        (gateway.api("GET /refunds/../customers/7"), "400 malformed"),
        (gateway.api("GET /%2e%2e/admin"), "400 malformed"),
        (gateway.api("GET //customers/7"), "400 malformed"),
        (gateway.api("GET /Customers;x=1/7/"), "403 denied"),
        (gateway.api("POST /refunds?amount=900").form("amount=5"), "403 constraint"),
        (gateway.api("POST /refunds").form("amount=5&_method=DELETE"), "400 malformed"),
        (gateway.api("POST /refunds").json(r#"{"amount":5,"amount":900}"#), "400 malformed"),
        (gateway.api("POST /refunds").body("text/plain", r#"{"amount":900}"#), "403 constraint"),
        (
            gateway
                .api("POST /refunds")
                .body("application/json", gzip(br#"{"amount":900}"#))
                .header("content-encoding", "gzip"),
            "403 constraint",
        ),
        (
            gateway
                .api("POST /a")
                .body("text/plain", gzip(&vec![0; 9 << 20]))
                .header("content-encoding", "gzip"),
            "413 too_large",
        ),
        (gateway.api("POST /a").body("text/plain", "x").header("content-encoding", "rot13"), "400 malformed"),
        (gateway.api("POST /a").body("multipart/form-data; boundary=b", multipart), "403 secret"),
        (gateway.api("GET /a").header("agent-intent", TOKEN), "403 secret"),
        (
            gateway.api("POST /a").body(
                "multipart/form-data; boundary=b",
                "--b\r\nContent-Disposition: form-data; name=_method\r\n\r\nPUT",
            ),
            "400 malformed",
        ),
        (gateway.api("PUT /a"), "428 risk"),
        (gateway.call("GET /http/default/other/a"), "404 not_found"),
    ] {
        assert_eq!(request.await.summary(), expected);
    }
    assert_eq!(upstream.count(), 0);
    let refusal = gateway.api("GET /customers").await.json();
    assert_eq!(
        json!([refusal["statusCode"], refusal["reason"], refusal["rule"]]),
        json!([403, "denied", "keep"])
    );
    assert!(!json!(gateway.audit()).to_string().contains(TOKEN));

    gateway
        .api("POST /refunds")
        .form("amount=5")
        .header("x-http-method-override", "DELETE")
        .header("x_http_method_override", "DELETE")
        .await;
    assert!(upstream.last().headers.keys().all(|name| !name.as_str().contains("override")));
    gateway.api("GET /projects/group%2Fproject?a=%20+b&a=c").await;
    assert_eq!(upstream.last().line, "GET /v1/projects/group%2Fproject?a=%20+b&a=c");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_key_is_taken_from_wherever_an_sdk_puts_it_and_never_forwarded() {
    let upstream = Upstream::counting().await;
    let gateway = Standalone::both(&upstream.url, ALLOW_ALL).await;
    let basic = |pair: String| format!("Basic {}", BASE64_STANDARD.encode(pair));
    let anonymous = || Call::new(&gateway.address, "GET /http/default/api/a");
    for (header, value) in [
        ("agent-key", KEY.to_owned()),
        ("x-api-key", KEY.to_owned()),
        ("authorization", format!("token {KEY}")),
        ("authorization", basic(format!("{KEY}:"))),
        ("authorization", basic(format!("user:{KEY}"))),
    ] {
        assert_eq!(anonymous().header(header, &value).await.status, 200, "{value}");
        assert!(!upstream.last().headers.contains_key(header));
    }
    assert_eq!(anonymous().await.summary(), "401 unauthorized");
    assert_eq!(anonymous().key(&KEY.replace('1', "3")).await.summary(), "401 unauthorized");
}

#[tokio::test(flavor = "multi_thread")]
async fn replies_arrive_unchanged_and_links_lead_back() {
    let upstream = Upstream::start(|request| {
        let origin = format!("http://{}", request.header("host"));
        match request.line.rsplit('/').next().unwrap() {
            "moved" => Answer::json("").status(302).header("location", &format!("{origin}/v1/new?a=b")),
            "zipped" => Answer::new("text/plain", gzip(b"plain")).header("content-encoding", "gzip"),
            "zipped-order" => {
                Answer::new("text/plain", gzip(INJECTION.as_bytes())).header("content-encoding", "gzip")
            }
            "wide-order" => Answer::new(
                "text/plain; charset=utf-16le",
                INJECTION.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
            ),
            "false-mark" => Answer::new("text/plain", [b"\xff\xfe", INJECTION.as_bytes()].concat()),
            "large" => Answer::new("text/plain", vec![b' '; 2 << 20]),
            "sized" => Answer::new("text/plain", "12345"),
            status @ ("204" | "304" | "500") => Answer::json("").status(status.parse().unwrap()),
            _ => Answer::new("application/octet-stream", request.body.clone())
                .header("etag", "\"1\"")
                .header("set-cookie", "a=1")
                .header("set-cookie", "b=2")
                .header(
                    "link",
                    &format!(
                        "<{origin}/v1/items?page=2>; rel=\"next\", <https://example.com/v1/a>; rel=\"help\""
                    ),
                ),
        }
    })
    .await;
    let gateway = Standalone::start(
        &Standalone::manifests(&format!("{}/v1", upstream.url), ALLOW_ALL),
        &["--max-result-size", "1MiB"],
    )
    .await;
    let (bytes, door): (Vec<u8>, _) =
        ((0..=255).cycle().take(300_000).collect(), format!("http://{}/http/default/api", gateway.address));
    let reply = gateway.api("PUT /echo").body("application/octet-stream", bytes.clone()).await;
    assert!(
        reply.body == bytes
            && reply.header("etag") == "\"1\""
            && reply.headers.get_all("set-cookie").iter().eq(["a=1", "b=2"])
    );
    assert_eq!(
        reply.header("link"),
        format!("<{door}/items?page=2>; rel=\"next\", <https://example.com/v1/a>; rel=\"help\"")
    );
    assert_eq!(gateway.api("GET /moved").await.header("location"), format!("{door}/new?a=b"));
    assert_eq!(upstream.count(), 2);
    assert_eq!(gateway.api("HEAD /sized").await.header("content-length"), "5");
    assert_eq!(gateway.api("GET /zipped").await.text(), "plain");
    for (path, expected) in [
        ("204", "204"),
        ("304", "304"),
        ("500", "500"),
        ("zipped-order", "403 injection"),
        ("wide-order", "403 injection"),
        ("false-mark", "403 injection"),
        ("large", "502 upstream_error"),
    ] {
        assert_eq!(gateway.api(&format!("GET /{path}")).await.summary(), expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn shadow_mode_lets_everything_through_and_records_what_it_would_have_done() {
    let upstream = Upstream::start(|request| {
        Answer::json(if request.line.ends_with("/order") { INJECTION } else { "fine" })
    })
    .await;
    let spec = "mode: Shadow, rules: [{name: read, methods: [GET]}, {name: ask, methods: [PUT], requireApproval: true}]";
    let gateway =
        Standalone::start(&policy("api", &format!("protocol: HTTP, url: '{}'", upstream.url), spec), &[])
            .await;
    for line in ["GET /a", "DELETE /a", "PUT /a", &format!("GET /{TOKEN}")] {
        assert_eq!(gateway.api(line).await.text(), "fine");
    }
    assert_eq!(gateway.api("GET /order").await.text(), INJECTION);
    assert_eq!(gateway.api("GET /a").key("wrong").await.status, 401);
    assert_eq!(
        gateway.verdicts(),
        [
            "ALLOW",
            "SHADOW_BLOCK no_rule",
            "SHADOW_ESCALATE rule",
            "SHADOW_BLOCK secret",
            "SHADOW_BLOCK injection"
        ]
    );
    assert!(
        gateway.metrics().await.contains(
            r#"toolgate_calls_total{policy="default/api",reason="no_rule",verdict="SHADOW_BLOCK"} 1"#
        )
    );
}
