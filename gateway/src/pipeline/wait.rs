//! Waiting on an ApprovalRequest: for a person, or for the result of a run that another call claimed.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;
use toolgate_control::approvals::{self, Tracked};
use toolgate_control::process::sleep_until;
use toolgate_crds::{ApprovalRequest, Phase};
use toolgate_engine::approval::lifecycle;
use toolgate_engine::keys::Digest;
use toolgate_engine::verdict::{Ran, Reason, Refusal};

use super::stored::{self, Stored};
use super::{Door, Ledger, Outcome, Request, Stage, hold, idempotency};
use crate::Gateway;

/// An agent may learn of a decision a moment before this gateway's watch does.
const WATCH_LAG: Duration = Duration::from_millis(100);

pub(super) enum Waited {
    /// The request is in the ledger, to be claimed if the call still passes.
    Approved(Box<Ledger>),
    Over(Outcome),
}

pub(super) async fn for_approval(
    request: &Request<'_>,
    mut held: Arc<Tracked>,
    mut ledger: Ledger,
) -> Waited {
    let (gateway, key) = (ledger.gateway.clone(), approvals::key(&held.request));
    let policy = &request.route.service.policy;
    let arrived = Instant::from_std(ledger.started);
    let (decision_due, result_due) = match request.door {
        Door::Mcp(_) => (arrived + policy.approval.wait, arrived + policy.approval.wait),
        _ => (if ledger.created { arrived } else { arrived + WATCH_LAG }, arrived + policy.upstream.timeout),
    };
    ledger.approval = None;
    ledger.stages.begin(Stage::Approval);
    let refusal = loop {
        let mut versions = gateway.approvals.watch(&key);
        let latest = match &mut versions {
            Some(versions) => Ok(Some(versions.borrow_and_update().clone())),
            None => gateway.approvals.fetch(&key).await,
        };
        held = match latest {
            Ok(Some(latest))
                if latest.authentic && latest.request.metadata.uid == held.request.metadata.uid =>
            {
                latest
            }
            Ok(_) => return Waited::Over(ledger.orphan(held).await),
            Err(error) => break hold::store_failed(&gateway, &error),
        };
        let status = lifecycle::settled(&held.request, Timestamp::now());
        let due = match (status.phase, &request.door) {
            (Phase::Approved, _) => match has_left(&gateway, request, &ledger).await {
                Ok(true) => return Waited::Over(ledger.escalate(held)),
                Ok(false) => {
                    ledger.approval = Some(held);
                    return Waited::Approved(Box::new(ledger));
                }
                Err(refusal) => break refusal,
            },
            (Phase::Pending, _) => decision_due,
            (phase, Door::Execute(_)) => break not_executable(phase),
            (Phase::Executing, Door::Envelope { idempotency_key: Some(_) }) => {
                break idempotency::unsettled();
            }
            // The server's request for input may have been lost on its way, or gone to another waiter.
            (Phase::Executing, _) => match Stored::of_round(&gateway, &held.request).await {
                Some(question) => return Waited::Over(ledger.replay(request, question).await),
                None => result_due,
            },
            (Phase::Executed, _) => match Stored::of(&gateway, &held.request).await {
                Ok(result) => {
                    ledger.outcome.approval = Some((&held.request).into());
                    return Waited::Over(
                        ledger
                            .replay(request, result.unwrap_or_else(|| Stored::Refused(stored::missing())))
                            .await,
                    );
                }
                Err(refusal) => break refusal.ran(Ran::Yes),
            },
            _ => return Waited::Over(ledger.conclude(held).await),
        };
        let changed = async {
            drop(versions.as_mut()?.changed().await);
            Some(())
        };
        tokio::select! {
            biased;
            () = request.hangup.cancelled() => {}
            _ = changed => continue,
            refusal = gateway.suspensions.of(&request.route.caller.id), if status.phase == Phase::Executing => break refusal,
            () = sleep_until(lifecycle::deadline(&held.request, &status)) => continue,
            () = tokio::time::sleep_until(due) => {}
            () = gateway.draining.cancelled() => {}
        }
        if status.phase == Phase::Executing {
            owe(&gateway, &held.request).await;
        }
        return Waited::Over(match (&request.door, status.phase) {
            (Door::Execute(_), phase) => Outcome::Refused(not_executable(phase)),
            _ => ledger.escalate(held),
        });
    };
    ledger.outcome.approval = Some((&held.request).into());
    Waited::Over(ledger.refuse(refusal).await)
}

/// Calls that wait on one approval wake together, and the one that runs it may use up a limit that
/// then stops the others. Those should get its result, so this answers the request once it is claimed.
pub(super) async fn taken_by_a_twin(refusal: &Refusal, ledger: &Ledger) -> Option<Arc<Tracked>> {
    let approved = ledger.approval.as_ref().filter(|_| refusal.reason == Reason::RateLimit)?;
    let mut versions = ledger.gateway.approvals.watch(&approvals::key(&approved.request))?;
    let claimed =
        versions.wait_for(|known| matches!(hold::phase(&known.request), Phase::Executing | Phase::Executed));
    Some(tokio::time::timeout(5 * WATCH_LAG, claimed).await.ok()?.ok()?.clone())
}

/// Whether the agent has hung up or cancelled. An approval then runs nothing until it comes back.
async fn has_left(gateway: &Gateway, request: &Request<'_>, ledger: &Ledger) -> Result<bool, Refusal> {
    match ledger.was_cancelled().await {
        Err(_) if request.route.service.policy.fail_closed => Err(stored::unreachable(gateway)),
        cancelled => Ok(cancelled.unwrap_or(false) || request.hangup.is_cancelled()),
    }
}

/// Why `POST /proxy/execute` cannot run a request in this phase.
pub fn not_executable(phase: Phase) -> Refusal {
    let conflict = |detail| Refusal::new(Reason::Conflict, detail);
    match phase {
        Phase::Expired => {
            Refusal::new(Reason::ApprovalExpired, "the approval has lapsed").status(http::StatusCode::GONE)
        }
        Phase::Denied => conflict("the request was denied"),
        Phase::Pending | Phase::Approved => {
            conflict("the request is not approved yet").retry_after(Duration::from_secs(5))
        }
        Phase::Executing => {
            conflict("the request is already running; its status URL will have the result").ran(Ran::Maybe)
        }
        Phase::Executed => {
            conflict("the request was already run; its status URL has the result").ran(Ran::Yes)
        }
        Phase::Failed => conflict("the request was already tried, and failed").ran(Ran::Maybe),
    }
}

fn owed_key(gateway: &Gateway, request: &ApprovalRequest) -> Digest {
    gateway.keys.digest(&["owed", request.metadata.uid.as_deref().unwrap_or_default()])
}

/// Notes that an agent left without this run's result. Its next repeat then gets that result, where
/// it would otherwise ask a person to approve the same call a second time.
pub(super) async fn owe(gateway: &Gateway, request: &ApprovalRequest) {
    let valid_for = Duration::from_secs(request.spec.call.valid_for_seconds.unsigned_abs());
    let _ = gateway.state.put(owed_key(gateway, request), "1", valid_for).await;
}

/// Whether this finished run's result is owed. It is owed once.
pub(super) async fn take_owed(gateway: &Gateway, finished: &Tracked) -> bool {
    let has_run = matches!(hold::phase(&finished.request), Phase::Executed | Phase::Failed);
    let take = gateway.state.swap(owed_key(gateway, &finished.request), Some("1"), None, Duration::ZERO);
    finished.authentic && has_run && take.await.is_ok_and(|found| found.is_some())
}
