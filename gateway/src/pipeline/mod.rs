//! The one pipeline: rules, egress scan, loops and limits, data flow, risk, approval, the tool, and back
//! through the credential scrub and the injection scan to the audit log.

mod assess;
mod ending;
mod flow;
mod forward;
mod hold;
mod idempotency;
mod inspect;
mod ledger;
mod pending;
mod quota;
mod reply;
mod stages;
mod stored;
mod stream;
mod wait;

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
pub use flow::mark as flow_mark;
pub use hold::store_failed;
use http::{HeaderMap, Method, StatusCode};
use ledger::Ledger;
pub use quota::spend;
pub use stages::Stage;
pub use stored::Stored;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use toolgate_control::approvals::Tracked;
use toolgate_crds::Phase;
use toolgate_engine::call::Call;
use toolgate_engine::risk;
use toolgate_engine::rules::{self, Terms, baseline};
use toolgate_engine::scan::egress;
use toolgate_engine::verdict::{Findings, Hold, Refusal};
pub use wait::not_executable;

use crate::capacity::Room;
use crate::catalog::Route;
use crate::{Gateway, mcp, upstream};

/// A call, and what its door knows about it.
pub struct Request<'a> {
    pub route: Route,
    pub call: Call<'a>,
    /// What goes on the wire. It differs from the call's for MCP, and for a compressed body.
    pub method: Method,
    pub body: Bytes,
    pub door: Door<'a>,
    pub hangup: &'a CancellationToken,
    pub room: Option<&'a Arc<Room>>,
}

/// How a request came in, which decides whether it can wait and how its result is read.
pub enum Door<'a> {
    Mcp(mcp::Exchange),
    Http,
    Envelope {
        idempotency_key: Option<&'a str>,
    },
    /// The run of this approved request.
    Execute(Arc<Tracked>),
}

pub enum Outcome {
    Reply(Reply),
    Refused(Refusal),
    /// The call waits in this request; the agent must come back.
    Held(Arc<Tracked>),
}

/// An upstream's reply that has passed the checks.
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Body,
    /// Whether a person approved the call.
    pub approved: bool,
}

pub enum Body {
    Whole(Bytes),
    /// Events, each checked before it is sent here.
    Stream(mpsc::Receiver<Bytes>),
}

/// Why a call does not go to the upstream now.
enum Stop {
    Refused(Refusal),
    /// It already did, and this came of it.
    Replay(Stored),
    Wait(Arc<Tracked>),
    /// It would wait for this, were it not a rehearsal.
    WouldWait(Hold),
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

pub async fn run(gateway: &Arc<Gateway>, request: &mut Request<'_>) -> Outcome {
    let mut ledger = Ledger::open(gateway, request, Instant::now());
    // An approval starts the checks again, under the policy of that moment.
    loop {
        let Route { service, caller, .. } = &request.route;
        let (policy, mut findings) = (&service.policy, Findings::new(service.policy.shadow));
        ledger.stages.begin(Stage::Rules);
        let terms =
            apply_rules(gateway, &request.route, &request.call, request.method.as_str(), &mut findings);
        gateway.rehearsal.iter().for_each(|scene| scene.lock().matched(&terms));
        ledger.stages.found(&findings);

        ledger.stages.begin(Stage::Egress);
        let sensitive = egress::check(
            &policy.egress,
            service.detector(),
            &terms.exemptions,
            &request.call,
            &request.body,
            &mut findings,
        );
        ledger.describe(request, &terms, sensitive);
        ledger.stages.found(&findings);

        let stop = match admit(request, &terms, findings, &mut ledger).await {
            Ok(()) => return deliver(request, &terms, ledger).await,
            Err(stop) => stop,
        };
        quota::refund(&mut ledger, |_| true).await;
        let held = match stop {
            Stop::Refused(refusal) => match Box::pin(wait::taken_by_a_twin(&refusal, &ledger)).await {
                Some(held) => held,
                None => return Box::pin(ledger.refuse(refusal)).await,
            },
            Stop::Replay(stored) => return Box::pin(ledger.replay(request, stored)).await,
            Stop::Wait(held) => held,
            Stop::WouldWait(hold) => return ledger.would_escalate(&hold),
        };
        ledger = match Box::pin(wait::for_approval(request, held, ledger)).await {
            wait::Waited::Approved(ledger) => *ledger,
            wait::Waited::Over(outcome) => return outcome,
        };
        let current = gateway.catalog.load().route(&service.policy.key, &caller.id);
        request.route = match current {
            Ok(route) => route,
            Err(refusal) => return Box::pin(ledger.refuse(refusal)).await,
        };
    }
}

/// The checks that need nothing but the call: suspensions, baselines, the policy's rules and its pins.
pub fn apply_rules<'r>(
    gateway: &Gateway,
    route: &'r Route,
    call: &Call,
    wire_method: &str,
    findings: &mut Findings,
) -> Terms<'r> {
    let Route { service, caller, .. } = route;
    findings.block = gateway.suspensions.check(&caller.id).err();
    let restricting =
        baseline::apply(&service.baselines, &service.policy, caller, call, wire_method, findings);
    let mut terms = rules::apply(&service.policy, caller, call, findings);
    terms.matched.extend(restricting);
    if let Some(pins) = call.name().and_then(|_| gateway.pins.of(&service.policy)) {
        pins.check(&service.policy, &terms, call, findings);
    }
    terms
}

/// The checks that need shared state or a person. Once anything blocks, nothing further is asked.
async fn admit(
    request: &Request<'_>,
    terms: &Terms<'_>,
    mut findings: Findings,
    ledger: &mut Ledger,
) -> Result<(), Stop> {
    let blocked = |findings: &mut Findings| findings.block.take().map_or(Ok(()), Err);
    blocked(&mut findings)?;
    if request.call.is_work() {
        if let Door::Envelope { idempotency_key: Some(key) } = request.door {
            Box::pin(idempotency::look_up(request, key, ledger)).await?;
        }
        let open = hold::open_request(request, terms, &mut findings, ledger);
        // Joining a run, or continuing one, sends nothing new that a limit should count.
        let joins_a_run = open.as_ref().is_some_and(|open| hold::phase(&open.request) == Phase::Executing)
            && !findings.holds.is_empty();
        ledger.stages.begin(Stage::Limits);
        let mut inquiry = flow::Inquiry::of(request, terms, ledger);
        let memories =
            quota::check(request, terms, !joins_a_run, inquiry.as_mut(), &mut findings, ledger).await;
        ledger.check_audit_log(&mut findings);
        ledger.stages.found(&findings);
        blocked(&mut findings)?;

        if let Some(inquiry) = inquiry {
            ledger.stages.begin(Stage::Flow);
            inquiry.check(memories, &mut findings, ledger).await;
            ledger.stages.found(&findings);
            blocked(&mut findings)?;
        }

        ledger.stages.begin(Stage::Risk);
        let score = match open {
            Some(open) => risk::as_held(&open.request.spec.call),
            None => assess::call(request, terms, &mut findings, ledger).await,
        };
        ledger.outcome.score = Some(score.value);
        ledger.stages.found(&findings);
        blocked(&mut findings)?;

        if !findings.holds.is_empty() || ledger.approval.is_some() {
            ledger.stages.begin(Stage::Approval);
            Box::pin(hold::clear(request, &score, !joins_a_run, &mut findings, ledger)).await?;
        }
    } else if let Some(inquiry) = flow::Inquiry::of(request, terms, ledger) {
        Box::pin(inquiry.begin_records(ledger)).await;
    }
    ledger.outcome.shadowed(&findings);
    Ok(())
}

/// Takes an admitted call to the tool, and its result back through the checks and the audit log.
async fn deliver(request: &Request<'_>, terms: &Terms<'_>, mut ledger: Ledger) -> Outcome {
    ledger.stages.begin(Stage::Upstream);
    let Some(unchecked) = forward::send(request, &mut ledger).await else {
        ledger.abandon();
        return Outcome::Refused(upstream::failed("the agent hung up"));
    };

    ledger.stages.begin(Stage::Result);
    let approved = ledger.is_claimed();
    let answer = match reply::check(unchecked, request, terms, &mut ledger).await {
        reply::Checked::Whole(answer) => answer,
        reply::Checked::Events(head, events, inspector) => {
            return Outcome::Reply(stream::relay(request, head, events, inspector, ledger));
        }
    };

    match ledger.close(answer).await {
        Stored::Reply(status, headers, body) => {
            Outcome::Reply(Reply { status, headers, body: Body::Whole(body), approved })
        }
        Stored::Refused(refusal) => Outcome::Refused(refusal),
    }
}
