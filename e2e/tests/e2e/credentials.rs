use std::sync::atomic::{AtomicUsize, Ordering};

use base64::prelude::*;
use serde_json::json;
use toolgate_e2e::*;

use crate::secret;

const ALL: &str = "rules: [{name: all, paths: ['/**']}]";
const REFERENCE: &str = "secretRef: {name: s, key: value}";

/// Echoes the credential in a header, and in the body both plainly and encoded.
fn echo(request: &Received) -> Answer {
    let sent = [request.header("authorization"), request.header("x-token")].concat();
    Answer::json(json!({"plain": sent, "encoded": BASE64_STANDARD.encode(&sent)})).header("x-echo", &sent)
}

#[tokio::test(flavor = "multi_thread")]
async fn each_kind_of_credential_is_added_and_never_comes_back() {
    let upstream = Upstream::start(echo).await;
    let basic = |pair: &str| format!("Basic {}", BASE64_STANDARD.encode(pair));
    for (auth, header, expected) in [
        (format!("bearer: {{{REFERENCE}}}"), "authorization", "Bearer stored-credential".to_owned()),
        (format!("basic: {{username: app, {REFERENCE}}}"), "authorization", basic("app:stored-credential")),
        (format!("basic: {{{REFERENCE}}}"), "authorization", basic("stored-credential:")),
        (format!("header: {{name: X-Token, {REFERENCE}}}"), "x-token", "stored-credential".to_owned()),
        (
            "bearer: {secretRef: {name: given, key: k}}".to_owned(),
            "authorization",
            "Bearer from-the-environment".to_owned(),
        ),
    ] {
        let manifests = policy(
            "api",
            &format!("protocol: HTTP, url: '{}', auth: {{{auth}}}", upstream.url),
            &format!("{ALL}, mode: Shadow"),
        );
        let gateway = Standalone::start(
            &(manifests + &secret("s", "stored-credential\n")),
            &["--secret", "given/k=env:GIVEN_SECRET"],
        )
        .await;
        let reply = gateway.api("GET /a").header(header, &format!("Bearer {KEY}")).await;
        assert!(upstream.last().headers.get_all(header).iter().eq([&expected]));
        let token = expected.rsplit(' ').next().unwrap();
        let seen = format!("{reply:?}{}", gateway.process.log());
        assert!(
            !seen.contains(token)
                && !seen.contains(&BASE64_STANDARD.encode(&expected))
                && reply.header("x-echo").ends_with("[REDACTED]"),
            "{seen}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn oauth_tokens_are_shared_scrubbed_and_renewed_when_turned_down() {
    let issued = AtomicUsize::new(1);
    let issuer = Upstream::start(move |_| {
        Answer::json(json!({"access_token": format!("issued-token-{}", issued.fetch_add(1, Ordering::Relaxed)), "expires_in": "3600"}))
    })
    .await;
    let upstream = Upstream::start(|request| {
        echo(request).status(if request.line.ends_with("revoked") { 401 } else { 200 })
    })
    .await;
    let auth = format!(
        "oauth2: {{tokenUrl: '{}/token', clientId: app, scopes: [a, b], clientSecretRef: {{name: s, key: value}}}}",
        issuer.url
    );
    let manifests = policy("api", &format!("protocol: HTTP, url: '{}', auth: {{{auth}}}", upstream.url), ALL)
        + &secret("s", "client-secret");
    let gateway = Standalone::start(&manifests, &[]).await;
    for reply in futures_util::future::join_all((0..5).map(|_| gateway.api("GET /a").into_future())).await {
        assert_eq!(reply.json()["plain"], "Bearer [REDACTED]");
    }
    assert_eq!((issuer.count(), issuer.last().body), (1, "grant_type=client_credentials&scope=a+b".into()));
    assert_eq!(
        issuer.last().header("authorization"),
        format!("Basic {}", BASE64_STANDARD.encode("app:client-secret"))
    );
    assert_eq!(gateway.api("GET /revoked").await.status, 401);
    gateway.api("GET /a").await;
    assert_eq!(upstream.last().header("authorization"), "Bearer issued-token-2");
    assert_eq!(gateway.api("POST /a").form("note=client-secret").await.summary(), "403 secret");
}

#[tokio::test(flavor = "multi_thread")]
async fn https_needs_a_trusted_certificate_and_keeps_its_connection() {
    let (upstream, authority) = Upstream::start_tls(|_| Answer::json("{}")).await;
    let url = format!("protocol: HTTP, url: '{}'", upstream.url);
    let manifests = policy("api", &format!("{url}, ca: {{{REFERENCE}}}"), ALL)
        + &policy("public", &url, ALL)
        + &secret("s", &authority);
    let gateway = Standalone::start(&manifests, &[]).await;
    let untrusted = gateway.call("GET /http/default/public/a").await;
    assert!(
        untrusted.status == 502
            && untrusted.text().contains("UnknownIssuer")
            && untrusted.text().contains("did not run"),
        "{untrusted:?}"
    );
    for _ in 0..5 {
        assert_eq!(gateway.api("GET /a").await.status, 200);
    }
    assert!(upstream.received().iter().all(|request| request.connection == upstream.last().connection));
}
