//! TLS on the agents' port.

use std::process::Command;

use toolgate_e2e::*;

use crate::ALLOW_ALL;

#[tokio::test(flavor = "multi_thread")]
async fn a_renewed_certificate_is_served_without_a_restart_and_a_broken_one_is_not() {
    let (upstream, folder) = (Upstream::counting().await, tempfile::tempdir().unwrap());
    let [chain, key, trusted] =
        ["tls.crt", "tls.key", "ca.crt"].map(|name| folder.path().join(name).display().to_string());
    let issue = || {
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        std::fs::write(&key, issued.signing_key.serialize_pem()).unwrap();
        [&chain, &trusted].iter().for_each(|path| std::fs::write(path, issued.cert.pem()).unwrap());
    };
    issue();
    let manifests = Standalone::manifests(&upstream.url, ALLOW_ALL);
    let gateway = Standalone::start(&manifests, &["--tls-cert", &chain, "--tls-key", &key]).await;
    let works = || {
        let (url, key) =
            (format!("https://{}/http/default/api/a", gateway.address), format!("Agent-Key: {KEY}"));
        run(
            Command::new("curl").args(["--fail", "--noproxy", "*", "--cacert", &trusted, "-H", &key, &url]),
            "",
        )
        .succeeded
    };
    assert!(works() && gateway.api("GET /plain").open().await.is_err());
    issue();
    until("the renewal", async || works()).await;
    std::fs::write(&key, "half a key").unwrap();
    gateway.process.logged("holds no private key").await;
    assert!(works());
}
