//! Pooled connections, over TLS where the URL says so.

use std::io;
use std::net::SocketAddr;
use std::sync::OnceLock;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::dns::Name;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore};
use toolgate_engine::policy::is_forbidden_address;
use toolgate_engine::text::root_cause;

/// An HTTP client that follows no redirect.
pub type Pool = Client<HttpsConnector<HttpConnector<Resolver>>, Full<Bytes>>;

/// A connection that the server is about to close must not be reused, since a call cannot be sent
/// twice. Node and uvicorn close theirs after 5 s; what terminates TLS usually waits 60 s.
const PLAIN_IDLE: Duration = Duration::from_secs(4);
const TLS_IDLE: Duration = Duration::from_secs(50);

/// Each pooled connection keeps its buffer at the largest size it has needed. It also bounds reply headers.
const READ_BUFFER: usize = 32 << 10;

/// The pools that policies without a private CA share. Each is made when first needed.
#[derive(Default)]
pub struct Pools {
    plain: OnceLock<Pool>,
    public: OnceLock<Pool>,
    system_roots: OnceLock<RootCertStore>,
}

impl Pools {
    /// The pool for URLs with this scheme, trusting `ca` beside the system's authorities.
    pub fn get(&self, scheme: &str, ca: &[CertificateDer<'static>]) -> Result<Pool, String> {
        match (scheme, ca) {
            ("http", _) => Ok(self.plain.get_or_init(|| pool(RootCertStore::empty(), PLAIN_IDLE)).clone()),
            (_, []) => Ok(self.public.get_or_init(|| pool(self.system_roots(), TLS_IDLE)).clone()),
            _ => {
                let mut roots = self.system_roots();
                ca.iter()
                    .try_for_each(|one| roots.add(one.clone()))
                    .map_err(|error| format!("upstream.ca: {error}"))?;
                Ok(pool(roots, TLS_IDLE))
            }
        }
    }

    /// Sends a request of the program's own, and reads an answer of up to 16 MiB.
    pub async fn fetch(
        &self,
        request: http::Request<Bytes>,
        patience: Duration,
    ) -> Result<http::Response<Bytes>, String> {
        let pool = self.get(request.uri().scheme_str().unwrap_or_default(), &[])?;
        let late = |_| format!("no answer came within {} s", patience.as_secs());
        tokio::time::timeout(patience, fetch(&pool, request, 16 << 20)).await.map_err(late)?
    }

    fn system_roots(&self) -> RootCertStore {
        let load = || {
            let mut roots = RootCertStore::empty();
            if roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs).0 == 0 {
                tracing::warn!(
                    "this system has no CA certificates; set SSL_CERT_FILE, or upstream.ca in each policy"
                );
            }
            roots
        };
        self.system_roots.get_or_init(load).clone()
    }
}

/// Sends a request and reads the whole answer, which may have up to `limit` bytes.
pub async fn fetch(
    pool: &Pool,
    request: http::Request<Bytes>,
    limit: usize,
) -> Result<http::Response<Bytes>, String> {
    let response = pool.request(request.map(Full::new)).await;
    let (head, body) =
        response.map_err(|error| format!("it is unreachable: {}", root_cause(&error)))?.into_parts();
    let body = Limited::new(body, limit).collect().await;
    let body =
        body.map_err(|error| format!("its reply was cut short or too large: {}", root_cause(&*error)))?;
    Ok(http::Response::from_parts(head, body.to_bytes()))
}

fn pool(roots: RootCertStore, idle: Duration) -> Pool {
    #[expect(deprecated, reason = "this takes ring, which the Kubernetes and Redis clients use too")]
    let tls = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let mut tcp = HttpConnector::new_with_resolver(Resolver);
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(Duration::from_secs(10)));
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    let connector = HttpsConnectorBuilder::new().with_tls_config(tls);
    let connector = connector.https_or_http().enable_http1().wrap_connector(tcp);
    Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(idle)
        .http1_max_buf_size(READ_BUFFER)
        .build(connector)
}

/// Judges the addresses that will really be connected to, so a name cannot be re-pointed after a check.
#[derive(Clone)]
pub struct Resolver;

impl tower_service::Service<Name> for Resolver {
    type Response = std::vec::IntoIter<SocketAddr>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, name: Name) -> Self::Future {
        Box::pin(
            async move { permitted(tokio::net::lookup_host((name.as_str(), 0)).await?).map(Vec::into_iter) },
        )
    }
}

fn permitted(resolved: impl Iterator<Item = SocketAddr>) -> io::Result<Vec<SocketAddr>> {
    let permitted: Vec<_> = resolved.filter(|address| !is_forbidden_address(address.ip())).collect();
    if permitted.is_empty() {
        Err(io::Error::other("its name resolves to a link-local address, which is refused"))
    } else {
        Ok(permitted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn link_local_answers_are_never_connected_to() {
        let [link_local, loopback] = ["169.254.1.1:0", "127.0.0.1:0"].map(|text| text.parse().unwrap());
        assert_eq!(permitted([link_local, loopback].into_iter()).unwrap(), [loopback]);
        assert!(permitted([link_local].into_iter()).unwrap_err().to_string().contains("link-local"));
    }
}
