//! The agents' port.

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use http::header::CONNECTION;
use http::{HeaderValue, StatusCode};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::doors::{self, Response};
use crate::{Gateway, body, heavy};

/// How long a connection may idle, take over its headers, or leave a reply unread. Longer than the
/// usual load balancer's 60 s.
const IDLE: Duration = Duration::from_secs(75);
/// How long calls in flight get when the gateway stops.
const DRAIN: Duration = Duration::from_secs(25);
/// How long a new connection that is told to close still has for its first request.
const FIRST_REQUEST: Duration = Duration::from_millis(500);
/// How long the rest of a refused body is read and dropped.
const LINGER: Duration = Duration::from_secs(3);
/// It also bounds a request's headers, and so what each connection can hold without showing a key.
const READ_BUFFER: usize = 32 << 10;

/// Serves until the gateway drains.
pub async fn serve(gateway: Arc<Gateway>, listener: TcpListener, tls: Option<Arc<ArcSwap<ServerConfig>>>) {
    let (connections, most) = (TaskTracker::new(), gateway.capacity.connections);
    let (mut closing, mut thinned) = (gateway.draining.child_token(), None::<Instant>);
    while let Some(accepted) = gateway.draining.run_until_cancelled(listener.accept()).await {
        let Ok((stream, _)) =
            accepted.inspect_err(|error| tracing::warn!("cannot accept a connection: {error}"))
        else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let is_crowded = connections.len() >= most;
        // Idle connections make room. Busy ones close after their call.
        if is_crowded && thinned.is_none_or(|at| at.elapsed() > 2 * FIRST_REQUEST) {
            tracing::warn!("{most} connections are open (--max-connections), so the idle ones are closed");
            std::mem::replace(&mut closing, gateway.draining.child_token()).cancel();
            thinned = Some(Instant::now());
        }
        let visitor = Visitor {
            gateway: gateway.clone(),
            is_crowded,
            is_tls: tls.is_some(),
            is_known: AtomicBool::new(false),
            was_refused: AtomicBool::new(false),
        };
        connections.spawn(visitor.attend(
            stream,
            tls.as_ref().map(|config| config.load_full().into()),
            closing.clone(),
        ));
        // Those beyond the limit are only told so, and the rest wait in the kernel's queue.
        while connections.len() > most + most / 4 && !gateway.draining.is_cancelled() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
    drop(listener);
    [&connections, &gateway.tasks].iter().for_each(|tracker| _ = tracker.close());
    let mut finished = pin!(async {
        connections.wait().await;
        gateway.tasks.wait().await;
    });
    if tokio::time::timeout(DRAIN, &mut finished).await.is_err() {
        tracing::warn!("stopping with calls still in flight after {} s", DRAIN.as_secs());
        gateway.out_of_time.cancel();
        let _ = tokio::time::timeout(Duration::from_secs(3), finished).await;
    }
}

/// One connection.
struct Visitor {
    gateway: Arc<Gateway>,
    /// Whether it came when there were too many.
    is_crowded: bool,
    is_tls: bool,
    /// Whether it has a call under way, or its last one was an agent's.
    is_known: AtomicBool,
    /// Whether its last request may not have been read to the end.
    was_refused: AtomicBool,
}

impl Visitor {
    async fn attend(self, stream: TcpStream, tls: Option<TlsAcceptor>, closing: CancellationToken) {
        let _ = stream.set_nodelay(true);
        #[cfg(target_os = "linux")]
        let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(IDLE));
        let told_to_close = async {
            match self.is_crowded {
                true => tokio::time::sleep(FIRST_REQUEST).await,
                false => closing.cancelled().await,
            }
        };
        let Some(tls) = tls else { return self.converse(stream, told_to_close).await };
        if let Ok(Ok(stream)) = tokio::time::timeout(10 * FIRST_REQUEST, Box::pin(tls.accept(stream))).await {
            Box::pin(self.converse(stream, told_to_close)).await;
        }
    }

    async fn converse(
        &self,
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
        told_to_close: impl Future<Output = ()>,
    ) {
        self.answer_all(&mut stream, told_to_close).await;
        // Closing with unread data resets the connection, and a client that is still sending never sees why.
        if self.was_refused.load(Relaxed) && !self.gateway.draining.is_cancelled() {
            let _ =
                tokio::time::timeout(LINGER, Box::pin(tokio::io::copy(&mut stream, &mut tokio::io::sink())))
                    .await;
        }
    }

    async fn answer_all(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        told_to_close: impl Future<Output = ()>,
    ) {
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(IDLE)
            .max_buf_size(READ_BUFFER)
            .max_header_size(READ_BUFFER);
        let mut connection =
            pin!(http.serve_connection(TokioIo::new(stream), service_fn(|request| self.answer(request))));
        tokio::select! {
            biased;
            _ = &mut connection => return,
            () = told_to_close => {}
        }
        if !self.is_known.load(Relaxed) && tokio::time::timeout(FIRST_REQUEST, &mut connection).await.is_ok()
        {
            return;
        }
        // Hyper would wait out a stranger's half-sent headers.
        if self.is_known.load(Relaxed) {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }

    async fn answer(&self, request: http::Request<Incoming>) -> Result<Response, Infallible> {
        self.is_known.store(true, Relaxed);
        let is_heavy = request.body().size_hint().upper().is_none_or(|size| size >= heavy::BYTES as u64 / 4)
            || body::is_encoded(request.headers());
        let (hangup, has_body) = (CancellationToken::new(), !request.body().is_end_stream());
        let visit =
            doors::Visit::new(self.gateway.clone(), request.method().clone(), hangup.clone(), self.is_tls);
        let work: Work = match (self.is_crowded, is_heavy) {
            (true, _) => Box::pin(std::future::ready(doors::crowded(&self.gateway))),
            (_, true) => Box::pin(heavy::in_steps(Box::pin(doors::route(visit, request)))),
            _ => Box::pin(doors::route(visit, request)),
        };
        let mut unfinished = Unfinished { work: None, hangup, gateway: &self.gateway };
        let mut response = unfinished.work.insert(work).await;
        unfinished.work = None;
        self.is_known.store(response.status() != StatusCode::UNAUTHORIZED, Relaxed);
        let is_refusal =
            matches!(response.status(), StatusCode::PAYLOAD_TOO_LARGE | StatusCode::SERVICE_UNAVAILABLE);
        self.was_refused.store(is_refusal && !self.is_crowded && has_body, Relaxed);
        if self.is_crowded || self.gateway.leaving.is_cancelled() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    }
}

type Work = Pin<Box<dyn Future<Output = Response> + Send>>;

/// Hyper drops a request's future when the agent hangs up. The call must still be audited and its
/// approval settled, so the unfinished work then moves to a task of its own.
struct Unfinished<'a> {
    work: Option<Work>,
    hangup: CancellationToken,
    gateway: &'a Gateway,
}

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        if let Some(work) = self
            .work
            .take()
            .filter(|_| !std::thread::panicking() && tokio::runtime::Handle::try_current().is_ok())
        {
            self.hangup.cancel();
            self.gateway.tasks.spawn(work);
        }
    }
}
