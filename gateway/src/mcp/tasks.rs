//! Whose a task is. The upstream sees one credential for all agents, so it cannot tell.

use std::time::Duration;

use toolgate_engine::keys::Digest;
use toolgate_engine::verdict::{Ran, Refusal};

use crate::Gateway;
use crate::catalog::Route;
use crate::metrics::Check;

const REMEMBERED: Duration = Duration::from_secs(7 * 24 * 3600);

fn key(gateway: &Gateway, route: &Route, task: &str) -> Digest {
    gateway.keys.digest(&["task", &route.caller.id, &route.service.policy.key, task])
}

fn unreachable(gateway: &Gateway) -> Refusal {
    gateway.metrics.failed(Check::State, "the shared state, which knows whose each task is, is unreachable")
}

pub async fn register(gateway: &Gateway, route: &Route, task: &str) -> Result<(), Refusal> {
    gateway
        .state
        .put(key(gateway, route, task), "1", REMEMBERED)
        .await
        .map_err(|_| unreachable(gateway).ran(Ran::Yes))
}

pub async fn is_own(gateway: &Gateway, route: &Route, task: &str) -> Result<bool, Refusal> {
    Ok(gateway.state.get(key(gateway, route, task)).await.map_err(|_| unreachable(gateway))?.is_some())
}
