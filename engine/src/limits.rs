//! Rate limits and spending budgets over a sliding period.
//!
//! A period is counted in slices. The store only adds to a slice and reports the slices; this
//! module decides. A call is counted first and refunded if it does not run, so concurrent calls can
//! never pass a limit together.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use toolgate_crds::Stop;

use crate::verdict::{Findings, Hold, Reason, Refusal};

/// How many slices make a period. A call counts for the period and at most one slice more.
pub const SLICES: i64 = 60;
/// Amounts are counted in millionths, so that adding and refunding are exact.
const UNITS: f64 = 1e6;
/// The most units in a budget, which keeps thousands of concurrent amounts within 63 bits.
const MOST_UNITS: f64 = 1e15;

/// A rule's limit.
#[derive(Debug)]
pub struct Limit {
    /// The rule's name.
    pub rule: Arc<str>,
    /// Who approves a call past the limit.
    pub reviewers: String,
    /// Whether the rule is in Shadow.
    pub shadow: bool,
    /// The highest total.
    pub max: f64,
    /// The period.
    pub per: Duration,
    /// What happens past the limit.
    pub on_exceed: Stop,
}

/// What one call costs under one limit.
#[derive(Clone, Debug)]
pub struct Charge {
    /// The limit.
    pub limit: Arc<Limit>,
    /// The cost, which is never negative.
    pub amount: f64,
}

/// The slice of a period that `now` falls in, counted from the epoch.
pub fn slice(per: Duration, now: Timestamp) -> i64 {
    now.as_millisecond() / slice_millis(per)
}

fn slice_millis(per: Duration) -> i64 {
    i64::try_from(per.as_millis().div_ceil(SLICES as u128)).unwrap_or(i64::MAX).max(1)
}

/// The slices of `usage`, as (slice, units), that still count in slice `current`, oldest first.
pub fn counted(usage: &[(i64, i64)], current: i64) -> Vec<(i64, i64)> {
    let mut counted: Vec<_> = usage.iter().copied().filter(|(slice, _)| *slice >= current - SLICES).collect();
    counted.sort_unstable();
    counted
}

impl Limit {
    /// Millionths, unless the limit is so high that they would overflow.
    fn scale(&self) -> f64 {
        UNITS.min(MOST_UNITS / self.max)
    }
}

impl Charge {
    /// What to add to the current slice. More than the whole budget counts as just past it.
    pub fn units(&self) -> i64 {
        ((self.amount * self.limit.scale()).round() as i64).min(self.max_units() + 1)
    }

    fn max_units(&self) -> i64 {
        (self.limit.max * self.limit.scale()).round() as i64
    }

    /// Blocks or holds the call if `usage`, which includes this charge, is past the limit.
    /// Answers whether it is.
    pub fn check(&self, usage: &[(i64, i64)], now: Timestamp, findings: &mut Findings) -> bool {
        let limit = &self.limit;
        let counted = counted(usage, slice(limit.per, now));
        let mut excess =
            counted.iter().fold(-self.max_units(), |total, (_, units)| total.saturating_add(*units));
        if excess <= 0 {
            return false;
        }
        let allowance = format!("{} per {}", limit.max, humantime::format_duration(limit.per));
        let message = format!("this call would go past the limit of {allowance}");
        if limit.on_exceed == Stop::Hold {
            let (reason, rule) = (Reason::RateLimit.name().into(), Some(limit.rule.to_string()));
            findings.hold(
                Hold { reason, rule, message, reviewers: limit.reviewers.clone(), baseline: None },
                limit.shadow,
            );
            return true;
        }
        let mut refusal = Refusal::new(Reason::RateLimit, message).rule(&limit.rule);
        let frees_enough = counted.iter().find(|(_, units)| {
            excess -= units;
            excess <= 0
        });
        if let Some((slice, _)) = frees_enough.filter(|_| self.units() <= self.max_units()) {
            let wait = (slice + SLICES + 1) * slice_millis(limit.per) - now.as_millisecond();
            refusal = refusal.retry_after(Duration::from_millis(wait.max(0).unsigned_abs()));
        }
        findings.block(refusal, limit.shadow);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Spends each (second, amount) against a budget per minute, as the gateway does.
    fn spend(max: f64, calls: &[(i64, f64)]) -> Vec<Option<Refusal>> {
        let per = Duration::from_secs(60);
        let limit = Limit {
            rule: "r".into(),
            reviewers: String::new(),
            shadow: false,
            max,
            per,
            on_exceed: Stop::Block,
        };
        let (limit, mut usage) = (Arc::new(limit), Vec::new());
        let mut call = |&(second, amount): &(i64, f64)| {
            let (now, mut findings) = (Timestamp::from_second(second).unwrap(), Findings::default());
            let charge = Charge { limit: limit.clone(), amount };
            usage.push((slice(per, now), charge.units()));
            if charge.check(&usage, now, &mut findings) {
                usage.pop();
            }
            findings.block
        };
        calls.iter().map(&mut call).collect()
    }

    #[test]
    fn the_period_slides_and_the_refusal_says_when_there_is_room() {
        let outcomes = spend(100.0, &[(50, 60.0), (59, 40.0), (61, 1.0), (111, 60.0), (112, 1.0)]);
        let waits: Vec<_> =
            outcomes.iter().map(|outcome| outcome.as_ref().and_then(Refusal::retry_seconds)).collect();
        assert_eq!(waits, [None, None, Some(50), None, Some(8)]);
    }

    #[test]
    fn decimal_amounts_add_up_exactly() {
        assert_eq!(spend(0.3, &[(0, 0.1), (0, 0.1), (0, 0.1)]), [None, None, None]);
    }

    #[test]
    fn an_amount_above_the_whole_budget_is_refused_for_good() {
        for (max, amount) in [(100.0, 1e300), (1e15, 2e15)] {
            let refusal = spend(max, &[(0, amount)]).remove(0).unwrap();
            assert_eq!((refusal.reason, refusal.retry_after), (Reason::RateLimit, None));
        }
    }
}
