//! Loops and limits, in one round trip to the shared state.

use toolgate_engine::flow::Memory;
use toolgate_engine::limits::{self, Charge};
use toolgate_engine::loops;
use toolgate_engine::rules::Terms;
use toolgate_engine::verdict::{Findings, Refusal};

use super::flow::Inquiry;
use super::{Ledger, Request};
use crate::Gateway;
use crate::catalog::Route;
use crate::metrics::Check;
use crate::state::{Question, Spend, Store};

/// What a charge adds to its agent's counter at `now`.
pub fn spend(gateway: &Gateway, route: &Route, charge: &Charge, now: jiff::Timestamp) -> Spend {
    let (per, policy) = (charge.limit.per, &route.service.policy.key);
    let counter = gateway.keys.digest(&[
        "rate",
        &route.caller.id,
        policy,
        &charge.limit.rule,
        &per.as_millis().to_string(),
    ]);
    Spend { counter, per, slice: limits::slice(per, now), units: charge.units() }
}

/// Checks a call that `counts`. The same round trip answers the inquiry, unless the store has failed.
pub async fn check(
    request: &Request<'_>,
    terms: &Terms<'_>,
    counts: bool,
    inquiry: Option<&mut Box<Inquiry>>,
    findings: &mut Findings,
    ledger: &mut Ledger,
) -> Option<Vec<Memory>> {
    let (gateway, policy) = (ledger.gateway.clone(), &request.route.service.policy);
    if !counts {
        return Some(inquiry?.ask(&gateway, Question::default()).await.ok()?.memories);
    }
    let mut call = gateway.keys.hasher();
    call.update(policy.key.as_bytes());
    request.call.identity(&mut |bytes| call.update(bytes));
    let call = call.digest();
    ledger.step = Some(call);

    let now = gateway.now();
    let spends: Vec<_> =
        terms.charges.iter().map(|charge| spend(&gateway, &request.route, charge, now)).collect();
    let depth = terms.loop_limits.iter().map(|(limit, _)| limit.depth()).max().unwrap_or_default();
    let history = Some((ledger.conversation, depth));
    let question = Question { history, spends: &spends, recalls: &[] };
    let answer = match inquiry {
        Some(inquiry) => Box::pin(inquiry.ask(&gateway, question)).await,
        None => gateway.state.tally(question).await,
    };
    let is_answered = answer.is_ok();
    let tally = match answer {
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
            gateway.state.local.tally(Question { history, ..Question::default() }).await.unwrap_or_default()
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
    is_answered.then_some(tally.memories)
}

/// Takes back the chosen spends of a call that does not run. If that fails they stay counted, which
/// errs on the safe side.
pub async fn refund(ledger: &mut Ledger, chosen: impl Fn(usize) -> bool) {
    let mut index = 0..;
    let refunds = ledger.spent.extract_if(.., |_| index.next().is_some_and(&chosen));
    let refunds: Vec<_> = refunds.map(|spend| Spend { units: -spend.units, ..spend }).collect();
    if !refunds.is_empty() {
        let _ = ledger.gateway.state.spend(&refunds).await;
    }
}
