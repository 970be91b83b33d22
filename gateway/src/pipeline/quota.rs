//! Loops and limits, in one round trip to the shared state.

use jiff::Timestamp;
use toolgate_engine::limits::{self, Charge};
use toolgate_engine::loops::{self, Step};
use toolgate_engine::rules::Terms;
use toolgate_engine::verdict::{Findings, Refusal};

use super::{Ledger, Request};
use crate::metrics::Check;
use crate::state::{Spend, Store};

pub async fn check(request: &Request<'_>, terms: &Terms<'_>, findings: &mut Findings, ledger: &mut Ledger) {
    let (gateway, now) = (ledger.gateway.clone(), Timestamp::now());
    let (policy, agent) = (&request.route.service.policy, &request.route.caller.id);
    let conversation =
        gateway.keys.digest(&["conversation", agent, request.call.session.unwrap_or_default()]);
    let mut call = gateway.keys.hasher();
    call.update(policy.key.as_bytes());
    request.call.identity(&mut |bytes| call.update(bytes));
    let call = call.digest();
    ledger.step = Some((conversation, call));

    let spend = |charge: &Charge| {
        let per = charge.limit.per;
        let counter = gateway.keys.digest(&[
            "rate",
            agent,
            &policy.key,
            &charge.limit.rule,
            &per.as_millis().to_string(),
        ]);
        Spend { counter, per, slice: limits::slice(per, now), units: charge.units() }
    };
    let spends: Vec<_> = terms.charges.iter().map(spend).collect();
    let depth = terms.loop_limits.iter().map(|(limit, _)| limit.depth()).max().unwrap_or_default();
    let tally = match gateway.state.tally(conversation, depth, &spends).await {
        Ok(tally) => {
            ledger.spent = spends;
            tally
        }
        Err(_) => {
            for Charge { limit, .. } in &terms.charges {
                let refusal = gateway
                    .metrics
                    .failed(Check::State, "the shared state is unreachable, so the limit cannot be counted");
                match limit.shadow {
                    true => findings.block(refusal.rule(&limit.rule), true),
                    false => findings.failed(refusal.rule(&limit.rule), policy.fail_closed),
                }
            }
            gateway.state.local.tally(conversation, depth, &[]).await.unwrap_or_default()
        }
    };

    for (limit, rule) in &terms.loop_limits {
        if let Err(refusal) = loops::check(call, &tally.history, *limit, now) {
            findings.block(Refusal { rule: rule.clone(), ..refusal }, false);
        }
    }
    // A call that a limit in Shadow would have stopped does not count against that limit.
    let checked = terms.charges.iter().zip(&tally.usage);
    let unspent: Vec<_> = checked
        .map(|(charge, usage)| charge.check(usage, now, findings) && (policy.shadow || charge.limit.shadow))
        .collect();
    refund(ledger, |index| unspent.get(index) == Some(&true)).await;
}

/// Takes back the chosen spends of a call that does not run. If that fails they stay counted, which
/// errs on the safe side.
pub async fn refund(ledger: &mut Ledger, chosen: impl Fn(usize) -> bool) {
    let mut index = 0..;
    let refunds = ledger.spent.extract_if(.., |_| index.next().is_some_and(&chosen));
    let refunds: Vec<_> = refunds.map(|spend| Spend { units: -spend.units, ..spend }).collect();
    if let Some((conversation, _)) = ledger.step.filter(|_| !refunds.is_empty()) {
        let _ = ledger.gateway.state.tally(conversation, 0, &refunds).await;
    }
}

/// Adds a call and the hash of its result to its conversation's history.
pub async fn remember(ledger: &Ledger, result: u64) {
    let (gateway, Some((conversation, call))) = (&ledger.gateway, ledger.step) else { return };
    let (step, (depth, ttl)) =
        (Step { call, result, at: Timestamp::now().as_millisecond() }, gateway.catalog.load().history);
    if gateway.state.remember(conversation, step, depth, ttl).await.is_err() {
        let _ = gateway.state.local.remember(conversation, step, depth, ttl).await;
    }
}
