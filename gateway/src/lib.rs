//! The gateway: three doors, one pipeline, and the I/O that the engine's decisions need.
//!
//! A door turns a wire message into a call and an outcome into a wire message. Everything between
//! is in `pipeline`. An ordinary call touches neither the Kubernetes API nor a lock that is held
//! across a wait.

mod audit;
mod auth;
mod body;
mod capacity;
mod catalog;
mod closer;
mod doors;
mod heavy;
mod mcp;
mod metrics;
pub mod model;
mod pipeline;
pub mod rehearsal;
pub mod run;
mod server;
mod sse;
pub mod state;
pub mod survey;
mod suspensions;
mod tls;
mod upstream;

use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use toolgate_control::approvals::Approvals;
use toolgate_control::pool::Pools;
use toolgate_engine::keys::Keyring;

/// The limits that hold for every policy.
#[derive(Clone, Debug)]
pub struct Limits {
    /// The largest request body, after decompression.
    pub request_bytes: usize,
    /// The largest result, or event of a listening stream, after decompression.
    pub result_bytes: usize,
    /// The deepest JSON in a request.
    pub json_depth: usize,
    /// How many bytes of replies are stored for one agent in a day.
    pub stored_bytes: usize,
    /// What all calls in flight may hold in memory.
    pub buffered_bytes: usize,
    /// How many connections agents may have open.
    pub connections: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            request_bytes: 8 << 20,
            result_bytes: 32 << 20,
            json_depth: toolgate_engine::json::DEFAULT_DEPTH,
            stored_bytes: 128 << 20,
            buffered_bytes: 512 << 20,
            connections: 10_000,
        }
    }
}

/// All that serving a call needs.
struct Gateway {
    limits: Limits,
    /// The web origins that may use the MCP door, beside loopback ones.
    origins: Vec<String>,
    catalog: ArcSwap<catalog::Catalog>,
    keys: Arc<Keyring>,
    /// Only in a cluster.
    accounts: Option<auth::Accounts>,
    state: state::Shared,
    approvals: Arc<Approvals>,
    audit: Arc<audit::Log>,
    metrics: Arc<metrics::Metrics>,
    models: model::Models,
    pools: Pools,
    capacity: capacity::Capacity,
    pins: mcp::pins::Pinned,
    suspensions: suspensions::Suspensions,
    /// Signals that the gateway has something new to report.
    news: tokio::sync::watch::Sender<()>,
    /// Set if no call is real, but each is played against this.
    rehearsal: Option<parking_lot::Mutex<rehearsal::Scene>>,
    /// Set when the gateway is about to stop: agents are then asked to connect again for each call.
    leaving: CancellationToken,
    /// Set when the gateway stops: waiting calls and listening streams then let go.
    draining: CancellationToken,
    /// Set when calls in flight have had their time, and must be recorded as they stand.
    out_of_time: CancellationToken,
    /// Work that outlives its request, and that stopping waits for.
    tasks: TaskTracker,
}

impl Gateway {
    /// The time by which loops and limits are counted.
    fn now(&self) -> jiff::Timestamp {
        self.rehearsal.as_ref().map_or_else(jiff::Timestamp::now, |scene| scene.lock().at)
    }
}

fn random_id() -> uuid::Uuid {
    uuid::Builder::from_random_bytes(rand::random()).into_uuid()
}
