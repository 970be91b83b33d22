//! Standing grants: an approval that also lets the agent repeat a call for a while.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use toolgate_crds::{ApprovalRequest, Decision, Flow, Hold};

use crate::call::Call;
use crate::policy::{Caller, Policy, duration};
use crate::verdict::{Findings, Reason};

/// Leave for one agent to repeat one tool, or method and path, without the holds that were approved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    /// The ApprovalRequest that gave it.
    pub request: String,
    /// Who gave it.
    pub by: String,
    /// When it was given.
    pub since: Timestamp,
    /// When it ends.
    pub until: Timestamp,
    agent_id: String,
    method: String,
    /// The URL without its query, so that a grant does not follow a policy to another upstream.
    url: String,
    tool: Option<String>,
    holds: Vec<Hold>,
}

impl Grant {
    /// The grant that an authentic request gives, whether or not it has ended.
    pub fn of(request: &ApprovalRequest) -> Option<Self> {
        let (spec, call) = (&request.spec, &request.spec.call);
        let asked =
            duration(spec.grant_for.as_ref().filter(|_| spec.decision == Some(Decision::Approved))?).ok()?;
        let since = request.status.as_ref().filter(|status| !status.grant_revoked)?.decided_at.as_ref()?.0;
        Some(Self {
            request: request.metadata.name.clone()?,
            by: spec.decided_by.clone().unwrap_or_default(),
            since,
            until: since.checked_add(asked.min(duration(call.max_grant.as_ref()?).ok()?)).ok()?,
            agent_id: call.agent_id.clone(),
            method: call.method.clone(),
            url: call.url.split('?').next()?.into(),
            tool: call.tool.clone(),
            holds: call.holds.clone(),
        })
    }

    /// Lifts the holds that a live grant covers, and answers a grant that lifted one. It never
    /// touches a block, and lasts no longer than the policy of this moment allows.
    pub fn lift<'p>(
        policy: &'p Policy,
        caller: &Caller,
        call: &Call,
        now: Timestamp,
        findings: &mut Findings,
    ) -> Option<&'p Self> {
        let longest = policy.approval.max_grant.filter(|_| !findings.holds.is_empty())?;
        let url = [policy.upstream.base(), call.path().map_or("", |path| path.raw)].concat();
        let applies = |grant: &&Self| {
            let live = now < grant.until && grant.since.checked_add(longest).is_ok_and(|limit| now < limit);
            live && *grant.agent_id == *caller.id
                && grant.method == call.method
                && grant.url == url
                && grant.tool.as_deref() == call.name()
        };
        let mut used = None;
        for grant in policy.grants.iter().filter(applies) {
            let before = findings.holds.len();
            findings.holds.retain(|hold| {
                !may_cover(policy, hold) || !grant.holds.iter().any(|approved| is_same(approved, hold))
            });
            used = used.or((findings.holds.len() < before).then_some(grant));
        }
        used
    }
}

/// Under `Targeted` each hold is about another address, which nobody has looked at.
pub(super) fn may_cover(policy: &Policy, hold: &Hold) -> bool {
    policy.flow != Flow::Targeted || hold.reason != Reason::Flow.name()
}

/// A finding's message names the kind of data and its place, and those are what was approved.
fn is_same(approved: &Hold, hold: &Hold) -> bool {
    let same_cause = (&approved.reason, &approved.rule, &approved.reviewers, &approved.baseline)
        == (&hold.reason, &hold.rule, &hold.reviewers, &hold.baseline);
    same_cause && (!matches!(hold.reason.as_str(), "secret" | "pii") || approved.message == hold.message)
}
