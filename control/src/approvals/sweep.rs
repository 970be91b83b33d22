//! Moving requests through their phases, and deleting them in the end. The operator does this in a
//! cluster, and the gateway when standalone.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use toolgate_engine::approval::lifecycle;

use super::{Approvals, Tracked, key};
use crate::process::sleep_until;

#[derive(Clone, Copy)]
enum Chore {
    Settle,
    Disown,
    Delete,
}

/// What a request needs next, and when.
fn next_chore(tracked: &Tracked, retention: Duration) -> Option<(Timestamp, Chore)> {
    let request = &tracked.request;
    if let Some(due) = lifecycle::deletion_due(request, retention) {
        return Some((due, Chore::Delete));
    }
    if !tracked.authentic {
        return Some((lifecycle::binding_deadline(request), Chore::Disown));
    }
    Some((lifecycle::settling_due(request)?, Chore::Settle))
}

/// Runs for ever. A finished request is kept for `retention`.
pub async fn sweep(approvals: Arc<Approvals>, retention: Duration) {
    let mut changes = approvals.changes();
    loop {
        changes.mark_unchanged();
        let now = Timestamp::now();
        let chores = approvals
            .select(|_| true)
            .into_iter()
            .filter_map(|tracked| Some((next_chore(&tracked, retention)?, tracked)));
        let (due, later): (Vec<_>, Vec<_>) = chores.partition(|((when, _), _)| *when <= now);
        // Whatever failed is still due in a second.
        let retry = (!due.is_empty()).then(|| now + Duration::from_secs(1));
        let wake = later.into_iter().map(|((when, _), _)| when).chain(retry).min();
        stream::iter(due)
            .for_each_concurrent(8, |((_, chore), tracked)| carry_out(&approvals, chore, tracked))
            .await;
        tokio::select! {
            _ = changes.changed() => {}
            () = sleep_until(wake) => {}
        }
    }
}

async fn carry_out(approvals: &Approvals, chore: Chore, tracked: Arc<Tracked>) {
    let (namespace, name) = key(&tracked.request);
    let done = match chore {
        Chore::Settle => approvals.settle(tracked).await,
        Chore::Disown => approvals.disown(tracked).await,
        Chore::Delete => approvals.delete(&tracked.request).await,
    };
    if let Err(error) = done {
        tracing::warn!("cannot update approval request {namespace}/{name}: {error}");
    }
}
