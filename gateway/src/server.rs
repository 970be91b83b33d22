//! The agents' port.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::Gateway;
use crate::doors::{self, Response};

/// How long a connection may idle or take over its headers. Longer than the usual load balancer's 60 s.
const IDLE: Duration = Duration::from_secs(75);
/// How long calls in flight get when the gateway stops. Kubernetes allows 30 s.
const DRAIN: Duration = Duration::from_secs(25);

/// Serves until the gateway drains.
pub async fn serve(gateway: Arc<Gateway>, listener: TcpListener) {
    let connections = GracefulShutdown::new();
    while let Some(accepted) = gateway.draining.run_until_cancelled(listener.accept()).await {
        let Ok((stream, _)) =
            accepted.inspect_err(|error| tracing::warn!("cannot accept a connection: {error}"))
        else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let gateway = gateway.clone();
        let service = service_fn(move |request| answer(gateway.clone(), request));
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(IDLE);
        tokio::spawn(connections.watch(http.serve_connection(TokioIo::new(stream), service)));
    }
    drop(listener);
    gateway.tasks.close();
    let mut finished = std::pin::pin!(async {
        connections.shutdown().await;
        gateway.tasks.wait().await;
    });
    if tokio::time::timeout(DRAIN, &mut finished).await.is_err() {
        tracing::warn!("stopping with calls still in flight after {} s", DRAIN.as_secs());
        gateway.out_of_time.cancel();
        let _ = tokio::time::timeout(Duration::from_secs(3), finished).await;
    }
}

/// Hyper drops a request's future when the agent hangs up. The call must still be audited and its
/// approval settled, so the unfinished work then moves to a task of its own.
struct Unfinished {
    work: Option<Pin<Box<dyn Future<Output = Response> + Send>>>,
    hangup: CancellationToken,
    gateway: Arc<Gateway>,
}

impl Drop for Unfinished {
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

async fn answer(gateway: Arc<Gateway>, request: http::Request<Incoming>) -> Result<Response, Infallible> {
    let hangup = CancellationToken::new();
    let work = Box::pin(doors::route(gateway.clone(), request, hangup.clone()));
    let mut unfinished = Unfinished { work: None, hangup, gateway };
    let response = unfinished.work.insert(work).await;
    unfinished.work = None;
    Ok(response)
}
