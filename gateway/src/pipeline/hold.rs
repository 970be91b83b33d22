//! Getting a held call past its holds: by a standing grant, or by claiming its ApprovalRequest.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use toolgate_control::approvals::{Key, Tracked};
use toolgate_control::store::Error;
use toolgate_crds::{ApprovalRequest, Flow, Phase};
use toolgate_engine::approval::{Grant, Held, covers, fingerprint, lifecycle};
use toolgate_engine::keys::Digest;
use toolgate_engine::risk::Score;
use toolgate_engine::rules::Terms;
use toolgate_engine::verdict::{Findings, Reason, Refusal};

use super::{Door, Ledger, Request, Stop, pending, wait};
use crate::Gateway;
use crate::catalog::Route;
use crate::metrics::Check;

/// Beyond the upstream's timeout, how long a gateway has to record how a run ended.
const REPORTING_TIME: Duration = Duration::from_secs(5);
/// How long another gateway gets to bind a request that it has just created.
const BINDING_TIME: Duration = Duration::from_secs(3);

pub fn store_failed(gateway: &Gateway, error: &Error) -> Refusal {
    tracing::warn!("the approval store failed: {error}");
    gateway.metrics.failed(Check::Approvals, "it needs approval, and the approval store is unreachable")
}

/// The open request for this very call, if it can have one. Its holds for a score, a budget or data flow stand,
/// since those can lapse by themselves, and the call must not then run beside its own approval or
/// despite a denial.
pub(super) fn open_request(
    request: &Request,
    terms: &Terms,
    findings: &mut Findings,
    ledger: &Ledger,
) -> Option<Arc<Tracked>> {
    let (gateway, Route { service, caller, .. }) = (&ledger.gateway, &request.route);
    let may_be_held = service.risk_model.is_some()
        || service.policy.flow != Flow::None
        || terms.charges.iter().any(|charge| charge.limit.on_exceed == toolgate_crds::Stop::Hold);
    let open = ledger.approval.clone().or_else(|| {
        let fingerprint = (!findings.holds.is_empty() || may_be_held && !service.policy.shadow)
            .then(|| fingerprint(&gateway.keys, &service.policy, caller, &request.call))?;
        gateway
            .approvals
            .of_call(&fingerprint)
            .into_iter()
            .find(|same| lifecycle::is_open(&same.request, Timestamp::now()))
    })?;
    let lapsing = [Reason::Risk, Reason::RateLimit, Reason::Flow].map(Reason::name);
    open.request
        .spec
        .call
        .holds
        .iter()
        .filter(|hold| lapsing.contains(&hold.reason.as_str()))
        .for_each(|hold| findings.hold(hold.clone(), false));
    Some(open)
}

/// Lets the call go on only under a grant, or with the claim on its approval in the ledger.
/// A call that is not `counted` against its limits may only continue a run.
pub(super) async fn clear(
    request: &Request<'_>,
    score: &Score,
    counted: bool,
    findings: &mut Findings,
    ledger: &mut Ledger,
) -> Result<(), Stop> {
    let gateway = &ledger.gateway.clone();
    if let Some(scene) = &gateway.rehearsal {
        return findings
            .holds
            .first()
            .filter(|_| !scene.lock().is_approved)
            .cloned()
            .map_or(Ok(()), |hold| Err(Stop::WouldWait(hold)));
    }
    let (policy, caller, call) = (&request.route.service.policy, &request.route.caller, &request.call);
    let fingerprint = &fingerprint(&gateway.keys, policy, caller, call);
    let all_holds = findings.holds.clone();
    let grant = Grant::lift(policy, caller, call, Timestamp::now(), findings);
    let held = Held {
        policy,
        caller,
        call,
        fingerprint,
        holds: if findings.holds.is_empty() { &all_holds } else { &findings.holds },
        score,
        baseline: request
            .route
            .service
            .baselines
            .iter()
            .find(|one| all_holds.iter().any(|hold| hold.baseline.as_ref() == Some(&one.key)))
            .map(Arc::as_ref),
    };

    let tracked = match (ledger.approval.clone(), grant.filter(|_| findings.holds.is_empty())) {
        (Some(approved), _) if approved.request.spec.call.fingerprint != *fingerprint => {
            return Err(Refusal::new(
                Reason::ApprovalExpired,
                "the policy's upstream is no longer the one that was approved",
            )
            .into());
        }
        (Some(approved), _) if !covers(&approved.request.spec.call, &findings.holds) => {
            return Err(Refusal::new(
                Reason::ApprovalExpired,
                "the policy now asks other reviewers; make the call again",
            )
            .into());
        }
        (Some(approved), _) => approved,
        // A decision on this very call comes first: an approval is used up, or it could run twice, and a denial stands.
        (None, Some(grant)) => {
            match gateway.approvals.of_call(fingerprint).into_iter().find(|same| {
                same.request.spec.decision.is_some() && lifecycle::is_open(&same.request, Timestamp::now())
            }) {
                Some(approved) => approved,
                None => {
                    ledger.outcome.approval = Some(grant.into());
                    return Ok(());
                }
            }
        }
        (None, None) => join_or_create(gateway, request, &held, ledger).await?,
    };
    if let Some(key) = &ledger.key {
        key.hold(gateway, &tracked.request).await?;
        ledger.key = None;
    }

    let input = if let Door::Mcp(exchange) = &request.door { exchange.input.as_deref() } else { None };
    let running_time = policy.upstream.timeout
        + request.route.service.result_model.as_ref().map_or(Duration::ZERO, |model| model.timeout());
    let claim = |current: &ApprovalRequest| {
        let now = Timestamp::now();
        let may_run = !request.hangup.is_cancelled() && (counted || phase(current) == Phase::Executing);
        lifecycle::claim(current, input, now + running_time + REPORTING_TIME, now).filter(|_| may_run)
    };
    let claimed = gateway
        .approvals
        .update(tracked.clone(), claim)
        .await
        .map_err(|error| store_failed(gateway, &error))?;
    ledger.claim(claimed.ok_or(Stop::Wait(tracked))?);
    Ok(())
}

pub(super) fn phase(request: &ApprovalRequest) -> Phase {
    lifecycle::settled(request, Timestamp::now()).phase
}

fn is_under_way(request: &ApprovalRequest) -> bool {
    matches!(phase(request), Phase::Approved | Phase::Executing)
}

/// Finds the open request for this call, or makes one.
///
/// A request's name follows from the call and the request before it. So replicas that hold the same
/// call at once pick the same name, and the store lets only one of them create it.
async fn join_or_create(
    gateway: &Gateway,
    request: &Request<'_>,
    held: &Held<'_>,
    ledger: &mut Ledger,
) -> Result<Arc<Tracked>, Refusal> {
    let failed = |error| store_failed(gateway, &error);
    let is_joinable = |known: &Tracked| {
        known.authentic
            && lifecycle::is_open(&known.request, Timestamp::now())
            && covers(&known.request.spec.call, held.holds)
    };
    let mut previous = gateway
        .approvals
        .of_call(held.fingerprint)
        .into_iter()
        .max_by_key(|known| (is_joinable(known), known.request.spec.call.held_at.0));
    loop {
        if let Some(open) = previous.as_ref().filter(|known| is_joinable(known)) {
            // The copy may lag behind a run that has just ended, whose result is not this call's.
            let key = toolgate_control::approvals::key(&open.request);
            let open = if is_under_way(&open.request) {
                gateway.approvals.fetch(&key).await.map_err(failed)?
            } else {
                Some(open.clone())
            };
            match open {
                Some(open) if is_joinable(&open) => return Ok(open),
                ended => previous = ended,
            }
        }
        let key = name_after(gateway, held, previous.as_deref());
        if let Some(next) = gateway.approvals.known(&key) {
            previous = Some(bound(gateway, &key, next).await);
            continue;
        }
        if let Some(finished) = &previous
            && wait::take_owed(gateway, finished).await
        {
            return Ok(finished.clone());
        }
        match create(gateway, request, held, &key, ledger.conversation).await? {
            Some(created) => {
                ledger.created = true;
                return Ok(created);
            }
            None => drop(gateway.approvals.fetch(&key).await.map_err(failed)?),
        }
    }
}

fn name_after(gateway: &Gateway, held: &Held, previous: Option<&Tracked>) -> Key {
    // The hour keeps an id from coming back once its request has been deleted.
    let hour = || (Timestamp::now().as_second() / 3600).to_string();
    let after = previous.and_then(|previous| previous.request.metadata.uid.clone()).unwrap_or_else(hour);
    (held.namespace().into(), gateway.keys.digest(&["request", held.fingerprint, &after]).uuid().to_string())
}

/// The request once its maker has bound it, or as it is if that does not happen soon.
async fn bound(gateway: &Gateway, key: &Key, seen: Arc<Tracked>) -> Arc<Tracked> {
    let is_new = Timestamp::now() < lifecycle::binding_deadline(&seen.request);
    let Some(mut versions) = gateway.approvals.watch(key).filter(|_| is_new) else { return seen };
    let _ = tokio::time::timeout(BINDING_TIME, versions.wait_for(|known| known.request.is_bound()))
        .await
        .map(drop);
    versions.borrow().clone()
}

/// Answers nothing if the name is taken.
async fn create(
    gateway: &Gateway,
    request: &Request<'_>,
    held: &Held<'_>,
    key: &Key,
    conversation: Digest,
) -> Result<Option<Arc<Tracked>>, Refusal> {
    let mut call = held.for_review(&request.body, &gateway.keys, rand::random(), Timestamp::now())?;
    let place = pending::take_place(gateway, held, key).await?;
    call.recent = gateway.state.recent(conversation).await.unwrap_or_default();
    match gateway.approvals.create(ApprovalRequest::undecided(&key.0, &key.1, call, None)).await {
        Err(Error::Conflict) => Ok(None),
        Err(error) => {
            place.give_up(gateway).await;
            Err(store_failed(gateway, &error))
        }
        Ok(created) => {
            tracing::info!("a call by {} to {} is held as {}", held.caller.name, held.policy.key, key.1);
            Ok(Some(created))
        }
    }
}
