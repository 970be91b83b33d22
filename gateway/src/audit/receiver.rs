//! Sending events to an outside panel or SIEM. It is best effort: calls and the log never notice a failure.

use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Uri};
use prometheus::IntCounter;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use toolgate_control::pool::Pools;
use toolgate_engine::policy::{endpoint, sensitive};

const BUFFER: usize = 500;
/// A batch goes once it has this many events, or has waited this long.
const BATCH: usize = 100;
const LINGER: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(5);

/// Where events are sent.
#[derive(Clone)]
pub struct Receiver {
    uri: Uri,
    authorization: Option<HeaderValue>,
}

impl Receiver {
    /// A token that names no scheme of its own is sent as a bearer token.
    pub fn new(url: &str, token: Option<&str>) -> Result<Self, String> {
        let header = |token: &str| {
            sensitive(&if token.contains(' ') { token.into() } else { format!("Bearer {token}") })
        };
        Ok(Self { uri: endpoint(url)?.1, authorization: token.map(str::trim).map(header).transpose()? })
    }

    /// The task ends once the sender is dropped and the last batch has gone.
    pub(super) fn start(self, unsent: IntCounter) -> (mpsc::Sender<Bytes>, JoinHandle<()>) {
        let (outbox, mut events) = mpsc::channel(BUFFER);
        let task = tokio::spawn(async move {
            let (pools, mut batch) = (Pools::default(), Vec::new());
            while events.recv_many(&mut batch, BUFFER).await > 0 {
                let fill =
                    async { while batch.len() < BATCH && events.recv_many(&mut batch, BATCH).await > 0 {} };
                let _ = tokio::time::timeout(LINGER, fill).await;
                if let Err(cause) = self.send(&pools, &batch).await {
                    unsent.inc_by(batch.len() as u64);
                    tracing::warn!("discarded {} events for --events-url: {cause}", batch.len());
                    // A receiver that refuses at once must not fill the process log.
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                batch.clear();
            }
        });
        (outbox, task)
    }

    async fn send(&self, pools: &Pools, batch: &[Bytes]) -> Result<(), String> {
        let mut request = http::Request::new([b"[", batch.join(&b',').as_slice(), b"]"].concat().into());
        (*request.method_mut(), *request.uri_mut()) = (http::Method::POST, self.uri.clone());
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        request.headers_mut().extend(self.authorization.clone().map(|value| (AUTHORIZATION, value)));
        let status = pools.fetch(request, PATIENCE).await?.status();
        if status.is_success() { Ok(()) } else { Err(format!("it answered {status}")) }
    }
}
