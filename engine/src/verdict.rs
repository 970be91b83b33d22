//! What the checks find, and the refusals that come of it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use serde::{Deserialize, Serialize};
pub use toolgate_crds::Hold;

/// The reviewers of a hold that names none.
pub const DEFAULT_REVIEWERS: &str = "default";

/// How a call ended, as the audit log and the metrics name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "&'static str", rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Verdict {
    /// The agent got the result.
    Allow,
    /// The agent got a refusal.
    Block,
    /// The call waits for a person.
    Escalate,
    /// It would have been blocked.
    ShadowBlock,
    /// It would have been held.
    ShadowEscalate,
}

impl Verdict {
    /// The public names, in order.
    pub const NAMES: [&str; 5] = ["ALLOW", "BLOCK", "ESCALATE", "SHADOW_BLOCK", "SHADOW_ESCALATE"];
}

impl From<Verdict> for &'static str {
    fn from(verdict: Verdict) -> Self {
        Verdict::NAMES.get(verdict as usize).copied().unwrap_or_default()
    }
}

macro_rules! reasons {
    ($($variant:ident $name:literal $status:ident $doc:literal,)*) => {
        /// Why a call was refused.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Reason {
            $(#[doc = $doc] $variant,)*
        }

        impl Reason {
            /// The public name.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The reason with this public name.
            pub fn named(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)* _ => None }
            }

            fn status(self) -> StatusCode {
                match self { $(Self::$variant => StatusCode::$status,)* }
            }
        }
    };
}

reasons! {
    NoRule "no_rule" FORBIDDEN "No rule admits the call.",
    Denied "denied" FORBIDDEN "A rule has `allow: false`.",
    Constraint "constraint" FORBIDDEN "A constraint is false, or an expression has no clear answer.",
    Secret "secret" FORBIDDEN "The call carries a secret.",
    Pii "pii" FORBIDDEN "The call carries personal data.",
    Loop "loop" TOO_MANY_REQUESTS "The conversation repeats itself.",
    RateLimit "rate_limit" TOO_MANY_REQUESTS "A limit or budget is used up.",
    Risk "risk" FORBIDDEN "The risk score reaches the threshold.",
    Injection "injection" FORBIDDEN "The result tries to instruct the agent.",
    Flow "flow" FORBIDDEN "A result may have steered the call.",
    ToolChanged "tool_changed" FORBIDDEN "The tool is new since the server's tools were pinned.",
    Suspended "suspended" FORBIDDEN "Someone has stopped the agent.",
    NotificationFailed "notification_failed" SERVICE_UNAVAILABLE "The reviewers could not be told of a held call.",
    Overloaded "overloaded" SERVICE_UNAVAILABLE "The gateway, or this agent's share of it, is full.",
    CheckerFailed "checker_failed" SERVICE_UNAVAILABLE "A check could not be carried out.",
    ApprovalDenied "approval_denied" FORBIDDEN "A person said no.",
    ApprovalExpired "approval_expired" FORBIDDEN "Nobody decided, or the agent did not return, in time.",
    TooManyPending "too_many_pending" TOO_MANY_REQUESTS "The agent has too many held calls.",
    UpstreamError "upstream_error" BAD_GATEWAY "The upstream gave no usable answer.",
    Malformed "malformed" BAD_REQUEST "The request cannot be read in exactly one way.",
    Unauthorized "unauthorized" UNAUTHORIZED "The agent is unknown.",
    NotFound "not_found" NOT_FOUND "This agent has no such service, session, task or action.",
    Conflict "conflict" CONFLICT "The request clashes with an earlier one, or fits several policies.",
    TooLarge "too_large" PAYLOAD_TOO_LARGE "The request is past a size limit.",
}

/// Whether the tool ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ran {
    /// Nothing was sent.
    No,
    /// The request was sent, and no answer is known.
    Maybe,
    /// The upstream answered.
    Yes,
}

/// Why an agent gets no result. It never quotes a secret or a suspect text.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    /// The kind of refusal.
    pub reason: Reason,
    /// The rule responsible, if one is.
    pub rule: Option<Arc<str>>,
    /// The cause, as a clause.
    pub detail: String,
    /// Whether the tool ran.
    pub ran: Ran,
    /// When trying again can help, if it can.
    pub retry_after: Option<Duration>,
    /// The status that HTTP doors answer with.
    pub status: StatusCode,
}

impl Refusal {
    /// A final refusal of a call that did not run.
    pub fn new(reason: Reason, detail: impl Into<String>) -> Self {
        Self {
            reason,
            rule: None,
            detail: detail.into(),
            ran: Ran::No,
            retry_after: None,
            status: reason.status(),
        }
    }

    /// A request that cannot be read in exactly one way.
    pub fn malformed(detail: impl ToString) -> Self {
        Self::new(Reason::Malformed, detail.to_string())
    }

    /// A check that could not be carried out, and may be soon.
    pub fn checker_failed(detail: impl Into<String>) -> Self {
        Self::new(Reason::CheckerFailed, detail).retry_after(Duration::from_secs(5))
    }

    /// Names the rule responsible.
    pub fn rule(self, rule: &Arc<str>) -> Self {
        Self { rule: Some(rule.clone()), ..self }
    }

    /// Says whether the tool ran. Repeating a call that did is never advised.
    pub fn ran(self, ran: Ran) -> Self {
        Self { ran, retry_after: self.retry_after.filter(|_| ran == Ran::No), ..self }
    }

    /// Says when to try again.
    pub fn retry_after(self, delay: Duration) -> Self {
        Self { retry_after: Some(delay), ..self }
    }

    /// Replaces the reason's usual status.
    pub fn status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    /// The delay in whole seconds, rounded up.
    pub fn retry_seconds(&self) -> Option<u64> {
        self.retry_after.map(|delay| (delay.as_secs_f64().ceil() as u64).max(1))
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let what = match (self.reason, self.ran) {
            (Reason::UpstreamError, _) => "could not complete this call",
            (Reason::Conflict, _) => "refused this request",
            (_, Ran::Yes) => "withheld this result",
            _ => "blocked this call",
        };
        write!(out, "Toolgate {what} ({}", self.reason.name())?;
        if let Some(rule) = &self.rule {
            write!(out, ", rule `{rule}`")?;
        }
        write!(out, "): {}. ", self.detail)?;
        match (self.ran, self.retry_seconds()) {
            (Ran::No, Some(seconds)) => write!(out, "The tool did not run. Try again in {seconds} s."),
            (Ran::No, None) => write!(out, "The tool did not run. Repeating the same call will not help."),
            (Ran::Maybe, _) => write!(out, "The tool may have run. Check before trying again."),
            (Ran::Yes, Some(seconds)) => {
                write!(out, "The tool ran, but only reads. Try again in {seconds} s.")
            }
            (Ran::Yes, _) => write!(out, "The tool already ran. Repeating the call will not help."),
        }
    }
}

/// What the checks have found so far. A block outranks a hold, and the first block stands.
#[derive(Debug, Default)]
pub struct Findings {
    shadow_mode: bool,
    /// What stops the call.
    pub block: Option<Refusal>,
    /// What makes it wait.
    pub holds: Vec<Hold>,
    /// What would have stopped it.
    pub shadow_block: Option<Refusal>,
    /// What would have made it wait.
    pub shadow_hold: Option<Hold>,
}

impl Findings {
    /// With `shadow_mode`, everything found is only recorded.
    pub fn new(shadow_mode: bool) -> Self {
        Self { shadow_mode, ..Self::default() }
    }

    /// Blocks the call, or records it if the policy or the finder is in `shadow`.
    pub fn block(&mut self, refusal: Refusal, shadow: bool) {
        let slot = if shadow || self.shadow_mode { &mut self.shadow_block } else { &mut self.block };
        slot.get_or_insert(refusal);
    }

    /// Holds the call, or records it if the policy or the finder is in `shadow`.
    pub fn hold(&mut self, hold: Hold, shadow: bool) {
        if shadow || self.shadow_mode {
            self.shadow_hold.get_or_insert(hold);
        } else if !self.holds.contains(&hold) {
            self.holds.push(hold);
        }
    }

    /// Adds what was found under another mode than this one.
    pub fn impose(&mut self, other: Self) {
        self.block = self.block.take().or(other.block);
        self.shadow_block = self.shadow_block.take().or(other.shadow_block);
        self.shadow_hold = self.shadow_hold.take().or(other.shadow_hold);
        self.holds.extend(other.holds);
        self.holds.dedup();
    }

    /// Applies the failure table to a check that could not be carried out.
    pub fn failed(&mut self, refusal: Refusal, fail_closed: bool) {
        if fail_closed || self.shadow_mode {
            self.block(refusal, false);
        }
    }

    /// The verdict if nothing more is found.
    pub fn verdict(&self) -> Verdict {
        match self {
            Self { block: Some(_), .. } => Verdict::Block,
            _ if !self.holds.is_empty() => Verdict::Escalate,
            Self { shadow_block: Some(_), .. } => Verdict::ShadowBlock,
            Self { shadow_hold: Some(_), .. } => Verdict::ShadowEscalate,
            _ => Verdict::Allow,
        }
    }

    /// Whether further checks could no longer change the verdict.
    pub fn is_settled(&self) -> bool {
        self.block.is_some() || self.shadow_mode && self.shadow_block.is_some()
    }
}

/// A hold for the default reviewers.
pub fn hold(reason: &str, message: String) -> Hold {
    Hold { reason: reason.into(), rule: None, message, reviewers: DEFAULT_REVIEWERS.into(), baseline: None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_names_reason_rule_effect_and_remedy() {
        let refusal = Refusal::new(Reason::RateLimit, "used up").rule(&"budget".into());
        assert_eq!(
            refusal.retry_after(Duration::from_millis(1200)).to_string(),
            "Toolgate blocked this call (rate_limit, rule `budget`): used up. The tool did not run. Try again in 2 s."
        );
    }

    #[test]
    fn a_failed_check_follows_the_failure_table() {
        for (shadow, fail_closed, blocked, recorded) in [
            (false, true, true, false),
            (false, false, false, false),
            (true, true, false, true),
            (true, false, false, true),
        ] {
            let mut findings = Findings::new(shadow);
            findings.failed(Refusal::checker_failed("down"), fail_closed);
            assert_eq!((findings.block.is_some(), findings.shadow_block.is_some()), (blocked, recorded));
        }
    }
}
