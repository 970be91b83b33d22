//! Everything that must be recorded about one call, however it ends: its audit event, its place in
//! the conversation, its idempotency key and its approval.

use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use toolgate_control::approvals::Tracked;
use toolgate_crds::{ApprovalRequest, ApprovalRequestStatus};
use toolgate_engine::approval::lifecycle;
use toolgate_engine::audit::{self, Event, Subject};
use toolgate_engine::keys::Digest;
use toolgate_engine::rules::Terms;
use toolgate_engine::verdict::{Findings, Hold, Ran, Reason, Refusal, Verdict};
use uuid::Uuid;

use super::ending::UNANSWERED;
use super::flow::{self, Trail};
use super::idempotency::Marked;
use super::stages::{Stage, Stages};
use super::{Body, Door, Outcome, Reply, Request, Stored, quota};
use crate::capacity::Room;
use crate::catalog::Route;
use crate::metrics::Check;
use crate::state::{self, Spend};
use crate::{Gateway, closer, mcp, random_id};

/// It owns what it holds, so that a streamed reply can close it long after the request has gone.
pub struct Ledger {
    pub(super) gateway: Arc<Gateway>,
    pub(super) route: Route,
    pub(super) started: Instant,
    /// When the call went to the upstream.
    pub(super) sent: Instant,
    subject: Option<Subject>,
    pub(super) outcome: audit::Outcome,
    /// The protocol's own traffic is logged only when something is wrong with it.
    is_work: bool,
    pub(super) stages: Stages,
    pub(super) room: Option<Arc<Room>>,
    pub(super) conversation: Digest,
    /// The call in a few words, masked.
    pub(super) label: String,
    /// The call's hash, once it counts towards a loop.
    pub(super) step: Option<u64>,
    pub(super) trail: Option<Box<Trail>>,
    pub(super) spent: Vec<Spend>,
    pub(super) key: Option<Marked>,
    /// An approved request for this call.
    pub(super) approval: Option<Arc<Tracked>>,
    claimed: bool,
    /// Whether this call made its request, and so writes the `ESCALATE` event.
    pub(super) created: bool,
    pub(super) mcp: Option<mcp::Exchange>,
    pub(super) hung_up: bool,
    /// Whether an MCP server closed its stream without an answer, which the client may yet resume.
    pub(super) unanswered: bool,
}

/// What the upstream's answer came to.
pub struct Answer {
    pub result: Stored,
    /// A hash of it, for the loop breaker.
    pub hash: Option<u64>,
    /// Set if an MCP server asks for input: the digest of the state that continues the call.
    pub awaiting_input: Option<String>,
}

impl From<Refusal> for Answer {
    fn from(refusal: Refusal) -> Self {
        Self { result: Stored::Refused(refusal), hash: None, awaiting_input: None }
    }
}

impl Ledger {
    pub(super) fn open(gateway: &Arc<Gateway>, request: &Request, started: Instant) -> Self {
        let (stages, trace_id) = Stages::start(gateway, request);
        Self {
            stages,
            room: request.room.cloned(),
            conversation: gateway.keys.digest(&[
                "conversation",
                &request.route.caller.id,
                request.call.session.unwrap_or_default(),
            ]),
            label: String::new(),
            trail: None,
            gateway: gateway.clone(),
            route: request.route.clone(),
            started,
            sent: started,
            subject: None,
            outcome: audit::Outcome { trace_id, ..audit::Outcome::default() },
            is_work: request.call.is_work(),
            step: None,
            spent: Vec::new(),
            key: None,
            approval: if let Door::Execute(approved) = &request.door { Some(approved.clone()) } else { None },
            claimed: false,
            created: false,
            mcp: if let Door::Mcp(exchange) = &request.door { Some(exchange.clone()) } else { None },
            hung_up: false,
            unanswered: false,
        }
    }

    /// Notes the call as the policy of this moment sees it.
    pub(super) fn describe(&mut self, request: &Request, terms: &Terms, sensitive: bool) {
        self.route = request.route.clone();
        let Route { service, caller, .. } = &self.route;
        let detector = sensitive.then(|| service.detector());
        self.subject =
            Some(Subject::new(&service.policy, caller, &request.call, detector, &self.gateway.keys));
        self.label = request.call.label(detector);
        self.outcome.rule = terms.admitted_by.clone();
        self.outcome.score = self.is_work.then(|| service.policy.risk.base(&request.call, terms.tier).value);
    }

    pub(super) fn check_audit_log(&self, findings: &mut Findings) {
        if !self.gateway.audit.is_writable() {
            let refusal = self.audit_failed();
            if self.needs_audit() {
                findings.block(refusal, false);
            }
        }
    }

    fn needs_audit(&self) -> bool {
        self.route.service.policy.fail_closed && !self.route.service.policy.shadow
    }

    fn audit_failed(&self) -> Refusal {
        self.gateway.metrics.failed(Check::Audit, "the audit log cannot be written")
    }

    /// This call now holds the one run of an approval.
    pub(super) fn claim(&mut self, claimed: Arc<Tracked>) {
        let holding_rule = claimed.request.spec.call.holds.iter().find_map(|hold| hold.rule.as_deref());
        self.outcome.rule = holding_rule.map(Into::into).or(self.outcome.rule.take());
        self.outcome.approval = Some((&claimed.request).into());
        (self.approval, self.claimed) = (Some(claimed), true);
    }

    pub(super) fn is_claimed(&self) -> bool {
        self.claimed
    }

    /// Whether the result is needed even if the agent hangs up.
    pub(super) fn keeps_result(&self) -> bool {
        self.claimed || self.key.is_some()
    }

    /// Whether an MCP client has cancelled this request, on any replica.
    pub(super) async fn was_cancelled(&self) -> Result<bool, state::Error> {
        match &self.mcp {
            Some(exchange) => {
                exchange.was_cancelled(&self.gateway, &self.route, self.started.elapsed()).await
            }
            None => Ok(false),
        }
    }

    /// Withholds a result, or in Shadow mode only records that it would have.
    pub(super) fn withhold(&mut self, refusal: Refusal) -> Result<(), Refusal> {
        if !self.route.service.policy.shadow {
            return Err(refusal);
        }
        if self.outcome.verdict != Verdict::ShadowBlock {
            self.outcome.refused(Verdict::ShadowBlock, &refusal);
        }
        Ok(())
    }

    /// Applies the failure table to a result check that could not be carried out.
    pub(super) fn check_failed(&mut self, refusal: Refusal) -> Result<(), Refusal> {
        let policy = &self.route.service.policy;
        if policy.fail_closed || policy.shadow { self.withhold(refusal) } else { Ok(()) }
    }

    /// Ends a call that did not run.
    pub(super) async fn refuse(mut self, refusal: Refusal) -> Outcome {
        if let Some(key) = self.key.take() {
            key.settle(&self.gateway, &self.route.caller.id, &Stored::Refused(refusal.clone())).await;
        }
        let mut ended = None;
        // An approval outlasts a passing refusal, such as a rate limit, but not a final one.
        if let Some(approved) = self.approval.take() {
            self.outcome.approval = Some((&approved.request).into());
            let cause = format!(
                "the call was blocked when it came to run ({}): {}",
                refusal.reason.name(),
                refusal.detail
            );
            let void = |request: &ApprovalRequest| {
                let voided = lifecycle::void(request, &cause, Timestamp::now())
                    .filter(|_| refusal.retry_after.is_none())?;
                Some(ApprovalRequestStatus { audit_claimed_at: voided.finished_at.clone(), ..voided })
            };
            ended = self.gateway.approvals.update(approved, void).await.ok().flatten();
        }
        self.block(refusal, ended).await
    }

    /// Ends a call whose request was denied, expired or failed.
    pub(super) async fn conclude(mut self, held: Arc<Tracked>) -> Outcome {
        let claim = |request: &ApprovalRequest| lifecycle::claim_audit(request, Timestamp::now());
        let claimed = self.gateway.approvals.update(held.clone(), claim).await.ok().flatten();
        let request = &claimed.as_ref().unwrap_or(&held).request;
        self.outcome.approval = Some(request.into());
        let refusal = lifecycle::refusal(request, &lifecycle::settled(request, Timestamp::now()));
        self.block(refusal.unwrap_or_else(super::stored::missing), claimed).await
    }

    /// Ends a call whose request was deleted while it waited.
    pub(super) async fn orphan(mut self, held: Arc<Tracked>) -> Outcome {
        self.outcome.approval = Some((&held.request).into());
        self.block(lifecycle::deleted(), Some(held)).await
    }

    /// With `closes`, this is the closing event of that request.
    async fn block(mut self, refusal: Refusal, closes: Option<Arc<Tracked>>) -> Outcome {
        self.outcome.refused(Verdict::Block, &refusal);
        let id = closes
            .as_ref()
            .map_or_else(random_id, |held| closer::event_id(&self.gateway, "closing", &held.request));
        let written = self.log(id);
        if let Some(held) = closes.filter(|_| written) {
            closer::mark_audited(&self.gateway, held).await;
        }
        Outcome::Refused(refusal)
    }

    /// Ends this request while its call still waits.
    pub(super) fn escalate(mut self, held: Arc<Tracked>) -> Outcome {
        if let Some(hold) = held.request.spec.call.holds.first().filter(|_| self.created) {
            self.outcome.held(Verdict::Escalate, hold);
            self.outcome.approval = Some((&held.request).into());
            self.log(closer::event_id(&self.gateway, "escalate", &held.request));
        }
        Outcome::Held(held)
    }

    /// Ends a rehearsed call that would be held.
    pub(super) fn would_escalate(mut self, hold: &Hold) -> Outcome {
        self.outcome.held(Verdict::Escalate, hold);
        self.log(random_id());
        Outcome::Refused(Refusal::new(Reason::ApprovalExpired, "nobody decides in a rehearsal"))
    }

    /// Answers with what an earlier run came to.
    pub(super) async fn replay(mut self, request: &Request<'_>, stored: Stored) -> Outcome {
        self.outcome.replayed = true;
        match stored {
            Stored::Refused(refusal) => self.block(refusal, None).await,
            Stored::Reply(status, mut headers, body) => {
                // This conversation may not be the one that first read it.
                if let Some(inquiry) =
                    flow::Inquiry::of(request, &Terms::default(), &self).filter(|_| self.trail.is_none())
                {
                    inquiry.follow(&mut self).await;
                }
                flow::note(&mut self, &body, false).await;
                if let Err(refusal) = flow::remember(&mut self, None).await {
                    return self.block(refusal, None).await;
                }
                // Another id has another length.
                headers.remove(http::header::CONTENT_LENGTH);
                self.outcome.status = Some(status.as_u16());
                self.log(random_id());
                let body =
                    if let Door::Mcp(exchange) = &request.door { exchange.readdress(body) } else { body };
                Outcome::Reply(Reply {
                    status,
                    headers,
                    body: Body::Whole(body),
                    approved: self.outcome.approval.is_some(),
                })
            }
        }
    }

    /// Ends a call that went to the upstream. The answer is what the agent may have.
    pub(super) async fn close(mut self, answer: Answer) -> Stored {
        let Answer { mut result, hash, awaiting_input } = answer;
        self.stages.begin(Stage::Audit);
        if matches!(result, Stored::Refused(Refusal { ran: Ran::No, .. })) {
            quota::refund(&mut self, |_| true).await;
        } else if let (Err(refusal), Stored::Reply(..)) = (flow::remember(&mut self, hash).await, &result) {
            result = Stored::Refused(refusal);
        }
        if let Stored::Refused(refusal) = &result {
            self.outcome.refused(Verdict::Block, refusal);
        }
        if self.unanswered {
            self.outcome.detail.get_or_insert_with(|| UNANSWERED.into());
        }
        let claimed = self.approval.take().filter(|_| self.claimed);
        let closes = claimed.as_ref().filter(|_| awaiting_input.is_none());
        let id =
            closes.map_or_else(random_id, |held| closer::event_id(&self.gateway, "closing", &held.request));
        let unremarkable =
            !self.is_work && self.outcome.verdict == Verdict::Allow && self.outcome.result.is_none();
        let mut audited = unremarkable || self.try_log(id).await;
        if !audited {
            let refusal = self.audit_failed().ran(Ran::Yes);
            if self.needs_audit() && matches!(result, Stored::Reply(..)) {
                self.outcome.refused(Verdict::Block, &refusal);
                result = Stored::Refused(refusal);
            }
            audited = self.log(id);
        }
        if let Some(key) = self.key.take() {
            Box::pin(key.settle(&self.gateway, &self.route.caller.id, &result)).await;
        }
        if let Some(claimed) = claimed {
            Box::pin(self.finish_run(claimed, &result, awaiting_input, audited)).await;
        }
        result
    }

    /// Ends a call whose agent hung up before the upstream answered.
    pub(super) fn abandon(mut self) {
        if self.is_work || self.outcome.result.is_some() {
            self.outcome
                .detail
                .get_or_insert_with(|| "the agent hung up before the upstream had finished".into());
            self.log(random_id());
        }
    }

    fn event(&mut self, id: Uuid) -> Option<Event> {
        self.outcome.timings.total_us = (self.stages.end() - self.started).as_micros() as u64;
        Some(Event::call(id, Timestamp::now(), self.subject.as_ref()?, &self.outcome))
    }

    /// Tells the trace, the metrics and any rehearsal how the call ended.
    fn report(&self) {
        self.stages.conclude(&self.outcome);
        self.gateway.metrics.call(&self.route.service.series, &self.outcome, Some(self.stages.waited));
        self.gateway.rehearsal.iter().for_each(|scene| scene.lock().ended(&self.outcome));
    }

    async fn try_log(&mut self, id: Uuid) -> bool {
        let Some(event) = self.event(id) else { return false };
        let written = self.gateway.rehearsal.is_some() || self.gateway.audit.write_in_company(event).await;
        if written {
            self.report();
        }
        written
    }

    /// Writes the event now, or else once the log recovers.
    fn log(&mut self, id: Uuid) -> bool {
        let event = self.event(id);
        self.report();
        self.gateway.rehearsal.is_none() && event.is_some_and(|event| self.gateway.audit.write_or_keep(event))
    }
}
