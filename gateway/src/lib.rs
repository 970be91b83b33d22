//! The gateway: three doors, one pipeline, and the I/O that the engine's decisions need.
//!
//! A door turns a wire message into a call and an outcome into a wire message. Everything between
//! is in `pipeline`. An ordinary call touches neither the Kubernetes API nor a lock that is held
//! across a wait.

mod admin;
mod audit;
mod auth;
mod body;
mod catalog;
mod doors;
mod mcp;
mod metrics;
pub mod model;
mod pipeline;
pub mod run;
mod server;
mod sse;
pub mod state;
mod upstream;

use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use toolgate_control::approvals::Approvals;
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
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            request_bytes: 8 << 20,
            result_bytes: 32 << 20,
            json_depth: toolgate_engine::json::DEFAULT_DEPTH,
            stored_bytes: 128 << 20,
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
    pools: upstream::Pools,
    /// Set when the gateway stops: waiting calls and listening streams then let go.
    draining: CancellationToken,
    /// Set when calls in flight have had their time, and must be recorded as they stand.
    out_of_time: CancellationToken,
    /// Work that outlives its request, and that stopping waits for.
    tasks: TaskTracker,
}

fn random_id() -> uuid::Uuid {
    uuid::Builder::from_random_bytes(rand::random()).into_uuid()
}
