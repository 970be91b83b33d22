//! An Event for each phase that an ApprovalRequest is seen in, whoever moved it there.

use std::collections::HashMap;
use std::sync::Arc;

use kube::runtime::events::EventType;
use kube::{Resource, ResourceExt};
use toolgate_control::approvals::{Approvals, Tracked};
use toolgate_crds::{ApprovalRequest, Decision, Phase};

use crate::events::Events;

/// The Events that a request's state calls for, in order. A quick run can pass several phases
/// between two looks, so they follow from the state and not from the last step.
fn milestones(request: &ApprovalRequest) -> Vec<(EventType, String, String)> {
    let Some(status) = &request.status else { return Vec::new() };
    let (call, by) = (&request.spec.call, request.spec.decided_by.as_deref().unwrap_or("someone"));
    let why: Vec<_> = call.holds.iter().map(|hold| hold.message.as_str()).collect();
    let mut events = vec![(
        EventType::Normal,
        "Held".into(),
        format!("a call by {} is held: {}", call.agent, why.join("; ")),
    )];
    events.extend(request.spec.decision.map(|decision| {
        let verb = if decision == Decision::Approved { "approved" } else { "denied" };
        (EventType::Normal, format!("{decision:?}"), format!("{verb} by {by}"))
    }));
    if status.is_final() && !matches!(status.phase, Phase::Denied | Phase::Approved) {
        let kind = if status.phase == Phase::Executed { EventType::Normal } else { EventType::Warning };
        events.push((kind, format!("{:?}", status.phase), status.message.clone().unwrap_or_default()));
    }
    events
}

/// Runs for ever. What happened before it started is not announced again.
pub async fn announce(approvals: Arc<Approvals>, events: Events) {
    let mut changes = approvals.changes();
    let by_uid = || -> HashMap<_, Arc<Tracked>> {
        approvals.select(|_| true).into_iter().map(|one| (one.request.uid(), one)).collect()
    };
    let mut seen = by_uid();
    while changes.changed().await.is_ok() {
        let current = by_uid();
        for (uid, tracked) in
            current.iter().filter(|(uid, now)| !seen.get(uid).is_some_and(|then| Arc::ptr_eq(then, now)))
        {
            let announced = seen.get(uid).map_or(0, |then| milestones(&then.request).len());
            for (kind, reason, note) in milestones(&tracked.request).into_iter().skip(announced) {
                events.record(&tracked.request.object_ref(&()), kind, &reason, &note).await;
            }
        }
        seen = current;
    }
}
