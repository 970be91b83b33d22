//! The state machine of an ApprovalRequest.
//!
//! Each function answers the status to store next. The caller stores it by compare-and-swap, and
//! asks again if someone else was faster. Deadlines are read from the request itself, so everyone
//! who looks at it at the same moment sees the same phase, whether or not that is stored yet.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use toolgate_crds::{ApprovalRequest, ApprovalRequestStatus as Status, Decision, Phase, Time};

use super::Grant;
use crate::text::inert;
use crate::verdict::{Hold, Ran, Reason, Refusal};

/// How long a gateway has between creating a request and binding it.
const BINDING_GRACE: Duration = Duration::from_secs(10);
/// How long a call that is waiting on a request has to write its closing event itself.
const WAITER_GRACE: Duration = Duration::from_secs(2);
/// How long a claim on the closing event lasts.
const AUDIT_LEASE: Duration = Duration::from_secs(10);

/// Why the open requests of a suspended agent end.
pub const SUSPENDED: &str = "its agent was suspended";

/// `now` as Kubernetes stores it, in whole seconds.
pub fn time(now: Timestamp) -> Time {
    Time(Timestamp::from_second(now.as_second()).unwrap_or(now))
}

fn later(from: &Time, by: Duration) -> Timestamp {
    from.0.saturating_add(by).unwrap_or(Timestamp::MAX)
}

/// The stored status, or that of a request which has none yet.
pub fn stored(request: &ApprovalRequest) -> Status {
    request.status.clone().unwrap_or_default()
}

/// When the phase that `status` is in runs out.
pub fn deadline(request: &ApprovalRequest, status: &Status) -> Option<Timestamp> {
    let call = &request.spec.call;
    match status.phase {
        _ if status.is_final() => None,
        Phase::Pending => Some(call.expires_at.0),
        Phase::Approved => {
            // The extra second makes up for the fraction that `decidedAt` lost.
            let valid_for = Duration::from_secs(call.valid_for_seconds.unsigned_abs().saturating_add(1));
            Some(later(status.decided_at.as_ref().unwrap_or(&call.held_at), valid_for))
        }
        Phase::Executing => Some(status.execution_deadline.as_ref().unwrap_or(&call.held_at).0),
        _ => None,
    }
}

/// The status once the decision and the clock have had their effect.
pub fn settled(request: &ApprovalRequest, now: Timestamp) -> Status {
    let status = stored(request);
    let overdue = deadline(request, &status).is_some_and(|deadline| now >= deadline);
    let decided = Status { decided_at: Some(time(now)), ..status.clone() };
    match (status.phase, request.spec.decision, overdue) {
        (Phase::Pending, Some(Decision::Denied), _) => {
            ended(decided, Phase::Denied, "a reviewer denied it", now)
        }
        (Phase::Pending, Some(Decision::Approved), false) if request.spec.tool_change.is_some() => {
            ended(decided, Phase::Approved, "a reviewer approved it, which moves the pin", now)
        }
        (Phase::Pending, Some(Decision::Approved), false) => Status { phase: Phase::Approved, ..decided },
        (Phase::Pending, _, true) => ended(status, Phase::Expired, "nobody decided in time", now),
        (Phase::Approved, _, true) => {
            ended(status, Phase::Expired, "it was approved, but the agent did not return in time", now)
        }
        (Phase::Executing, _, true) if status.awaiting_input.is_some() => ended(
            status,
            Phase::Failed,
            "the server asked for more input, and the agent did not bring it",
            now,
        ),
        (Phase::Executing, _, true) => {
            ended(status, Phase::Failed, "the gateway that ran it went away; the outcome is unknown", now)
        }
        _ => status,
    }
}

/// When [`settled`] first differs from what is stored.
pub fn settling_due(request: &ApprovalRequest) -> Option<Timestamp> {
    let status = request.status.as_ref()?;
    let decided = status.phase == Phase::Pending && request.spec.decision.is_some();
    if decided { Some(Timestamp::MIN) } else { deadline(request, status) }
}

fn ended(status: Status, phase: Phase, message: &str, now: Timestamp) -> Status {
    Status {
        phase,
        message: Some(message.into()),
        finished_at: Some(time(now)),
        awaiting_input: None,
        ..status
    }
}

/// When a request without a valid binding stops being one that a gateway is still making.
pub fn binding_deadline(request: &ApprovalRequest) -> Timestamp {
    later(request.metadata.creation_timestamp.as_ref().unwrap_or(&request.spec.call.held_at), BINDING_GRACE)
}

/// The end of a request that no gateway vouches for. No agent's call stands behind it, so there is
/// nothing to audit.
pub fn disowned(request: &ApprovalRequest, now: Timestamp) -> Status {
    let status = stored(request);
    let phase = match status.phase {
        Phase::Pending | Phase::Approved => Phase::Expired,
        Phase::Executing => Phase::Failed,
        _ => return Status { audited: true, ..status },
    };
    Status {
        audited: true,
        ..ended(status, phase, "no gateway vouches for this request, so it can never run", now)
    }
}

/// Claims the one run that an approval allows, until `deadline`. `input` is the digest of the state
/// that the call brings, if it answers a server's request for input; that continues the same run.
pub fn claim(
    request: &ApprovalRequest,
    input: Option<&str>,
    deadline: Timestamp,
    now: Timestamp,
) -> Option<Status> {
    let status = settled(request, now);
    let continues =
        status.phase == Phase::Executing && input.is_some() && status.awaiting_input.as_deref() == input;
    let may_run = request.spec.decision == Some(Decision::Approved)
        && !status.is_final()
        && (status.phase == Phase::Approved || continues);
    may_run.then(|| Status {
        phase: Phase::Executing,
        execution_deadline: Some(time(deadline)),
        awaiting_input: None,
        ..status
    })
}

/// How a run ended.
#[derive(Clone, Debug)]
pub enum Ending {
    /// The upstream answered, and the closing event is written.
    Executed(String),
    /// It did not, and the closing event is written.
    Failed(String),
    /// The server asked for input; this is the digest of the state to bring.
    AwaitingInput(String),
}

/// Records how the claimed run ended. `audited` says whether its closing event could be written.
pub fn finish(request: &ApprovalRequest, ending: &Ending, audited: bool, now: Timestamp) -> Option<Status> {
    let status = Some(stored(request)).filter(|status| status.phase == Phase::Executing)?;
    Some(match ending {
        Ending::Executed(message) => Status { audited, ..ended(status, Phase::Executed, message, now) },
        Ending::Failed(message) => Status { audited, ..ended(status, Phase::Failed, message, now) },
        Ending::AwaitingInput(digest) => {
            let deadline = now
                .saturating_add(SignedDuration::from_secs(request.spec.call.valid_for_seconds))
                .unwrap_or(now);
            Status {
                awaiting_input: Some(digest.clone()),
                execution_deadline: Some(time(deadline)),
                ..status
            }
        }
    })
}

/// Ends a request whose call may no longer run.
pub fn void(request: &ApprovalRequest, cause: &str, now: Timestamp) -> Option<Status> {
    let status = Some(settled(request, now))
        .filter(|status| !status.is_final() && status.phase != Phase::Executing)?;
    Some(ended(status, Phase::Expired, cause, now))
}

/// When a gateway with no call waiting on the request should write its closing event.
pub fn audit_due(request: &ApprovalRequest, now: Timestamp) -> Option<Timestamp> {
    let status = Some(settled(request, now)).filter(|status| !status.audited)?;
    match (&status.audit_claimed_at, &status.finished_at) {
        (Some(claimed), _) => Some(later(claimed, AUDIT_LEASE)),
        (None, Some(finished)) if request.spec.tool_change.is_some() => Some(finished.0),
        (None, Some(finished)) => Some(later(finished, WAITER_GRACE)),
        (None, None) => None,
    }
}

/// Takes on writing the closing event of a finished request, unless someone else has.
pub fn claim_audit(request: &ApprovalRequest, now: Timestamp) -> Option<Status> {
    let status = settled(request, now);
    let free = status.audit_claimed_at.as_ref().is_none_or(|claimed| now >= later(claimed, AUDIT_LEASE));
    (status.is_final() && !status.audited && free)
        .then(|| Status { audit_claimed_at: Some(time(now)), ..status })
}

/// When a finished request may be deleted: once it is audited, kept for `retention`, no longer
/// stands for a grant, and no longer keeps a denied call from being asked again.
pub fn deletion_due(request: &ApprovalRequest, retention: Duration) -> Option<Timestamp> {
    let status = request.status.as_ref().filter(|status| status.audited && status.is_final())?;
    let kept = later(status.finished_at.as_ref().unwrap_or(&request.spec.call.held_at), retention);
    let denial = (status.phase == Phase::Denied).then_some(request.spec.call.expires_at.0);
    [Some(kept), denial, Grant::of(request).map(|grant| grant.until)].into_iter().flatten().max()
}

/// Whether the same call, made now, belongs to this request rather than to a new one.
pub fn is_open(request: &ApprovalRequest, now: Timestamp) -> bool {
    match settled(request, now) {
        Status { phase: Phase::Denied, .. } => now < request.spec.call.expires_at.0,
        status => !status.is_final(),
    }
}

/// What the agent is told about a request that ended without a result.
pub fn refusal(request: &ApprovalRequest, status: &Status) -> Option<Refusal> {
    let cause = status.message.clone().unwrap_or_default();
    let refusal = match (status.phase, &request.spec.note) {
        (Phase::Denied, Some(note)) => {
            Refusal::new(Reason::ApprovalDenied, format!("{cause}, with the note \"{}\"", inert(note)))
        }
        (Phase::Denied, None) => Refusal::new(Reason::ApprovalDenied, cause),
        (Phase::Expired, _) if status.slack.as_ref().is_some_and(|message| message.failed) => {
            Refusal::new(Reason::NotificationFailed, cause).retry_after(Duration::from_secs(30))
        }
        (Phase::Expired, _) if cause == SUSPENDED => Refusal::new(Reason::Suspended, cause),
        (Phase::Expired, _) => {
            Refusal::new(Reason::ApprovalExpired, cause).retry_after(Duration::from_secs(1))
        }
        (Phase::Failed, _) => Refusal::new(Reason::UpstreamError, cause).ran(Ran::Maybe),
        _ => return None,
    };
    let rule = request.spec.call.holds.iter().find_map(|hold| hold.rule.as_deref());
    Some(Refusal { rule: rule.map(Into::into), ..refusal })
}

/// What the agent is told about a request that someone deleted.
pub fn deleted() -> Refusal {
    Refusal::new(Reason::ApprovalDenied, "its approval request was deleted")
}

/// A person's decision, as it is added to `spec`.
#[derive(Clone, Debug, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    /// Yes or no.
    pub decision: Decision,
    /// Who says so.
    pub decided_by: String,
    /// Their remark.
    pub note: Option<String>,
    /// For how long the agent may repeat the call.
    pub grant_for: Option<String>,
}

/// Says why the request cannot be decided, if it cannot.
pub fn undecidable(request: &ApprovalRequest, now: Timestamp) -> Option<String> {
    let by = inert(request.spec.decided_by.as_deref().unwrap_or("someone"));
    match (request.spec.decision, settled(request, now).phase) {
        (Some(Decision::Approved), _) => Some(format!("was already approved by {by}; a decision is final")),
        (Some(Decision::Denied), _) => Some(format!("was already denied by {by}; a decision is final")),
        (None, Phase::Pending) => None,
        (None, _) => Some("has expired; the agent must make the call again".into()),
    }
}

/// The request with `answer` on it, or why it cannot take it. In a cluster the API server checks the
/// same again.
pub fn decide(request: &ApprovalRequest, answer: &Answer, now: Timestamp) -> Result<ApprovalRequest, String> {
    undecidable(request, now).map_or(Ok(()), Err)?;
    if let Some(asked) = &answer.grant_for {
        let call = &request.spec.call;
        let longest = call.max_grant.as_deref().ok_or_else(|| why_no_grant(&call.holds))?;
        let longest = crate::policy::duration(longest)?;
        if crate::policy::duration(asked)? > longest {
            return Err(format!("allows a grant of at most {}", humantime::format_duration(longest)));
        }
    }
    let mut decided = request.clone();
    let Answer { decision, decided_by, note, grant_for } = answer.clone();
    (decided.spec.decision, decided.spec.decided_by) = (Some(decision), Some(decided_by));
    (decided.spec.note, decided.spec.grant_for) = (note, grant_for);
    Ok(decided)
}

fn why_no_grant(holds: &[Hold]) -> &'static str {
    if holds.iter().any(|hold| hold.baseline.is_some()) {
        "allows no standing grant, since a baseline holds it"
    } else if holds.iter().all(|hold| hold.reason == Reason::Flow.name()) {
        "allows no standing grant; under `flow: Targeted` none does, and otherwise set approval.maxGrant"
    } else {
        "allows no standing grant; set approval.maxGrant in its policy"
    }
}

/// Takes from a suspended agent what a request gives it: the leave to run, and any grant.
pub fn suspend(request: &ApprovalRequest, now: Timestamp) -> Option<Status> {
    let voided = void(request, SUSPENDED, now);
    match request.spec.grant_for.is_some() && !stored(request).grant_revoked {
        true => Some(Status { grant_revoked: true, ..voided.unwrap_or_else(|| settled(request, now)) }),
        false => voided,
    }
}
