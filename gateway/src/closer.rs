//! Closing events for held calls whose agent never came back. Any gateway may write one; its id
//! follows from the request, so a reader can drop a second copy.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use toolgate_control::approvals::Tracked;
use toolgate_control::store::Error;
use toolgate_crds::{ApprovalRequest, ApprovalRequestStatus, Phase};
use toolgate_engine::approval::lifecycle;
use toolgate_engine::audit::{Event, Outcome, Subject};
use toolgate_engine::verdict::Verdict;
use uuid::Uuid;

use crate::Gateway;

pub fn event_id(gateway: &Gateway, which: &str, request: &ApprovalRequest) -> Uuid {
    gateway.keys.digest(&["event", which, request.metadata.uid.as_deref().unwrap_or_default()]).uuid()
}

/// Lets the request be deleted. If this fails, the event is written again under the same id.
pub async fn mark_audited(gateway: &Gateway, held: Arc<Tracked>) {
    if gateway.audit.sync().await {
        gateway.metrics.closed(&held.request);
        let audited = |request: &ApprovalRequest| {
            Some(ApprovalRequestStatus { audited: true, ..lifecycle::stored(request) })
        };
        let _ = gateway.approvals.update(held, audited).await;
    }
}

/// Runs for ever. It also stores decisions and expiries, which must count with no operator running.
pub async fn close_abandoned(gateway: Arc<Gateway>) {
    loop {
        tokio::time::sleep(Duration::from_millis(rand::random_range(500..1000))).await;
        crate::suspensions::void_approvals(&gateway).await;
        let now = Timestamp::now();
        // A run that is under way writes its own event.
        let deleted =
            if gateway.audit.is_writable() { gateway.approvals.take_unaudited() } else { Vec::new() };
        for deleted in deleted {
            let status = lifecycle::settled(&deleted.request, now);
            if status.phase != Phase::Executing || status.awaiting_input.is_some() {
                write_closing(&gateway, &deleted.request, now);
            }
        }
        let is_due = |known: &Tracked| {
            let open = known.authentic && known.request.status.as_ref().is_some_and(|status| !status.audited);
            open && [lifecycle::settling_due(&known.request), lifecycle::audit_due(&known.request, now)]
                .iter()
                .flatten()
                .any(|due| *due <= now)
        };
        let due = stream::iter(gateway.approvals.select(is_due)).map(|held| close(&gateway, held));
        let failures: Vec<_> =
            due.buffer_unordered(8).filter_map(|closed| std::future::ready(closed.err())).collect().await;
        if let Some(error) = failures.first() {
            tracing::warn!("{} approval requests cannot be updated: {error}", failures.len());
        }
    }
}

async fn close(gateway: &Gateway, held: Arc<Tracked>) -> Result<(), Error> {
    let now = Timestamp::now();
    if lifecycle::audit_due(&held.request, now).is_none_or(|due| now < due) || !gateway.audit.is_writable() {
        return gateway.approvals.settle(held).await;
    }
    let claim = |request: &ApprovalRequest| lifecycle::claim_audit(request, Timestamp::now());
    let Some(claimed) = gateway.approvals.update(held, claim).await? else { return Ok(()) };
    gateway.pins.accept(&claimed.request).await?;
    if write_closing(gateway, &claimed.request, now) {
        mark_audited(gateway, claimed).await;
    }
    Ok(())
}

fn write_closing(gateway: &Gateway, request: &ApprovalRequest, now: Timestamp) -> bool {
    let status = lifecycle::settled(request, now);
    let policy = request.policy_key();
    let service = gateway.catalog.load().service(&policy).cloned();
    let detector = service.as_ref().map(|service| service.detector()).unwrap_or_default();
    let subject = Subject::of_request(
        request,
        service.as_ref().map(|service| service.policy.as_ref()),
        detector,
        &gateway.keys,
    );
    let mut outcome = Outcome {
        score: request.spec.tool_change.is_none().then_some(request.spec.call.score),
        approval: Some(request.into()),
        detail: status.message.clone(),
        ..Outcome::default()
    };
    let refusal =
        if status.is_final() { lifecycle::refusal(request, &status) } else { Some(lifecycle::deleted()) };
    refusal.iter().for_each(|refusal| outcome.refused(Verdict::Block, refusal));
    outcome.timings.total_us = now.duration_since(request.spec.call.held_at.0).as_micros().max(0) as u64;
    let written =
        gateway.audit.write(&[Event::call(event_id(gateway, "closing", request), now, &subject, &outcome)]);
    if written {
        gateway.metrics.call(&gateway.metrics.series(&policy), &outcome, None);
    }
    written
}
