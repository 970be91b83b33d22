use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream;
use http::{HeaderMap, HeaderName};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio_rustls::TlsAcceptor;

/// A request as the upstream got it.
#[derive(Clone, Debug)]
pub struct Received {
    /// `METHOD /path?query`.
    pub line: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// Which connection it came on.
    pub connection: usize,
    pub at: std::time::Instant,
}

impl Received {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// The JSON-RPC response to this request.
    pub fn respond(&self, result: Value) -> String {
        json!({"jsonrpc": "2.0", "id": self.json()["id"], "result": result}).to_string()
    }
}

pub struct Answer(http::Response<BoxBody<Bytes, Infallible>>);

impl Answer {
    pub fn new(kind: &str, body: impl Into<Bytes>) -> Self {
        Self(http::Response::new(Full::new(body.into()).boxed())).header("content-type", kind)
    }

    pub fn json(body: impl ToString) -> Self {
        Self::new("application/json", body.to_string())
    }

    /// An event stream of whatever is sent to `chunks`.
    pub fn events(mut chunks: mpsc::UnboundedReceiver<Bytes>) -> Self {
        let frames = stream::poll_fn(move |context| {
            chunks.poll_recv(context).map(|chunk| chunk.map(|chunk| Ok(Frame::data(chunk))))
        });
        Self(http::Response::new(StreamBody::new(frames).boxed())).header("content-type", "text/event-stream")
    }

    pub fn status(mut self, status: u16) -> Self {
        *self.0.status_mut() = status.try_into().unwrap();
        self
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.0.headers_mut().append(name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
        self
    }
}

/// A scripted server that records what reaches it.
pub struct Upstream {
    pub url: String,
    received: Arc<Mutex<Vec<Received>>>,
    answering: watch::Sender<bool>,
}

impl Upstream {
    /// Answers every request with a result that no other had, which fits both protocols.
    pub async fn counting() -> Self {
        let count = std::sync::atomic::AtomicUsize::new(1);
        Self::start(move |request| {
            let text = format!("run {}", count.fetch_add(1, std::sync::atomic::Ordering::Relaxed));
            Answer::json(request.respond(json!({"content": [{"type": "text", "text": text}]})))
        })
        .await
    }

    pub async fn start(script: impl Fn(&Received) -> Answer + Send + Sync + 'static) -> Self {
        Self::listen(None, script).await
    }

    /// Also answers the PEM of the private authority that signed its certificate.
    pub async fn start_tls(script: impl Fn(&Received) -> Answer + Send + Sync + 'static) -> (Self, String) {
        let mut authority = rcgen::CertificateParams::default();
        authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        let authority =
            rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate().unwrap()).unwrap();
        let key = rcgen::KeyPair::generate().unwrap();
        let certificate = rcgen::CertificateParams::new(["localhost".to_owned()])
            .unwrap()
            .signed_by(&key, &authority)
            .unwrap();
        #[expect(deprecated, reason = "this takes ring, as the gateway does")]
        let config = rustls::ServerConfig::builder().with_no_client_auth();
        let config = config
            .with_single_cert(vec![certificate.into()], key.serialize_der().try_into().unwrap())
            .unwrap();
        (Self::listen(Some(Arc::new(config).into()), script).await, authority.pem())
    }

    async fn listen(
        tls: Option<TlsAcceptor>,
        script: impl Fn(&Received) -> Answer + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = if tls.is_some() { "https://localhost" } else { "http://127.0.0.1" };
        let url = format!("{origin}:{}", listener.local_addr().unwrap().port());
        let upstream = Self { url, received: Arc::default(), answering: watch::Sender::new(true) };
        let shared = Arc::new((script, upstream.received.clone(), upstream.answering.subscribe()));
        tokio::spawn(async move {
            for connection in 0.. {
                let (stream, shared, tls) = (listener.accept().await.unwrap().0, shared.clone(), tls.clone());
                stream.set_nodelay(true).unwrap();
                let service = service_fn(move |request: http::Request<Incoming>| {
                    let shared = shared.clone();
                    async move {
                        let ((script, log, answering), (head, body)) = (&*shared, request.into_parts());
                        let (line, body) =
                            (format!("{} {}", head.method, head.uri), body.collect().await?.to_bytes());
                        let received = Received {
                            line,
                            headers: head.headers,
                            body,
                            connection,
                            at: std::time::Instant::now(),
                        };
                        log.lock().push(received.clone());
                        let _ = answering.clone().wait_for(|answering| *answering).await;
                        Ok::<_, hyper::Error>(script(&received).0)
                    }
                });
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => http1::Builder::new()
                            .serve_connection(TokioIo::new(tls.accept(stream).await.ok()?), service)
                            .await
                            .ok(),
                        None => {
                            http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.ok()
                        }
                    }
                });
            }
        });
        upstream
    }

    /// While `false`, requests are recorded and left unanswered.
    pub fn answer(&self, answering: bool) {
        self.answering.send_replace(answering);
    }

    pub fn received(&self) -> Vec<Received> {
        self.received.lock().clone()
    }

    /// Hands over what has reached it, and forgets it.
    pub fn drain(&self) -> Vec<Received> {
        std::mem::take(&mut self.received.lock())
    }

    pub fn count(&self) -> usize {
        self.received.lock().len()
    }

    #[track_caller]
    pub fn last(&self) -> Received {
        self.received.lock().last().cloned().expect("the upstream was called")
    }

    pub async fn reaches(&self, count: usize) {
        crate::until("the upstream to be called", async || self.count() >= count).await;
    }
}
