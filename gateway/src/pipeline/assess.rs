//! The model's two turns: on a call before it runs, and on a result before the agent reads it.

use std::sync::Arc;

use futures_util::future::join_all;
use toolgate_crds::OnInjection;
use toolgate_engine::model::Judgement;
use toolgate_engine::risk::{self, Context, Score};
use toolgate_engine::rules::Terms;
use toolgate_engine::scan::ingress::{self, Mark};
use toolgate_engine::text::{inert, shorten};
use toolgate_engine::verdict::{Findings, Ran, Reason, Refusal};

use super::{Ledger, Request};
use crate::metrics::Check;
use crate::model::Model;

pub(super) async fn call(
    request: &Request<'_>,
    terms: &Terms<'_>,
    findings: &mut Findings,
    ledger: &Ledger,
) -> Score {
    let (service, call) = (&request.route.service, &request.call);
    let rated = ledger.gateway.rehearsal.as_ref().and_then(|scene| scene.lock().model_score);
    let rated = rated.filter(|_| service.policy.risk.asks_model(call, terms.tier));
    let context = Context {
        has_model: service.risk_model.is_some()
            || service.policy.risk.model.is_some() && !service.policy.risk.tiers.is_empty()
            || rated.is_some(),
        threshold: ledger.gateway.models.defaults.threshold,
    };
    let base = service.policy.risk.base(call, terms.tier);
    match service
        .risk_model
        .as_ref()
        .filter(|_| service.policy.risk.asks_model(call, terms.tier) && !findings.is_settled())
    {
        Some(model) => Box::pin(with_model(model, request, context, base, findings, ledger)).await,
        None => {
            let answer = rated.map(|score| Ok(Judgement { score, explanation: String::new() }));
            risk::check(&service.policy, context, base, answer, findings)
        }
    }
}

async fn with_model(
    model: &Arc<Model>,
    request: &Request<'_>,
    context: Context,
    base: Score,
    findings: &mut Findings,
    ledger: &Ledger,
) -> Score {
    let (service, call) = (&request.route.service, &request.call);
    let policy = &service.policy;
    let answer = match policy.risk.question.ask(&policy.upstream, call, service.detector()) {
        Ok(question) => model.ask(question).await,
        Err(cause) => return risk::unshown(&base, cause, findings),
    };
    let named = call.name().or(call.path().map(|path| path.raw)).unwrap_or_default();
    let target = format!("{} {}", call.method, inert(&shorten(&service.detector().mask("", named), 200)));
    if let Err(cause) = &answer {
        ledger.gateway.metrics.count_failure(Check::RiskModel);
        tracing::warn!(policy = %policy.key, %target, %cause, "the risk model failed");
    }
    let score = risk::check(policy, context, base, Some(answer), findings);
    let verdict: &str = findings.verdict().into();
    tracing::info!(policy = %policy.key, %target, score = score.value, %verdict, "assessed a call");
    tracing::debug!(policy = %policy.key, %target, explanation = %score.explanation(call), "the reason for the score");
    score
}

/// Has the model read a result that passed the local scan.
pub(super) async fn result(
    model: &Arc<Model>,
    body: &[u8],
    on_injection: OnInjection,
    ledger: &mut Ledger,
) -> Result<(), Refusal> {
    let service = ledger.route.service.clone();
    let policy = &service.policy;
    let answers = match policy.result_limits.ask(body, service.detector()) {
        Ok(questions) if questions.is_empty() => return Ok(()),
        Ok(questions) => join_all(questions.into_iter().map(|question| model.ask(question))).await,
        Err(cause) => vec![Err(cause)],
    };
    let highest = answers.iter().flatten().max_by(|a, b| a.score.total_cmp(&b.score));
    let is_injected = highest.is_some_and(|judgement| judgement.finds_injection());
    let failure = answers.iter().find_map(|answer| answer.as_ref().err());
    if let Some(judgement) = highest.filter(|_| is_injected || failure.is_none()) {
        let verdict = if is_injected { Reason::Injection.name() } else { "clean" };
        tracing::info!(policy = %policy.key, target = "result", score = judgement.score, %verdict, "assessed a result");
        tracing::debug!(policy = %policy.key, explanation = %judgement.explanation, "the reason for the score");
    }
    match failure {
        // The model does not say where the passage is, so there is nothing to cut out.
        _ if is_injected && on_injection != OnInjection::Flag => {
            ledger.withhold(ingress::refusal("what a model reads as instructions"))
        }
        _ if is_injected => {
            ledger.outcome.result = Some(Mark::Flagged);
            Ok(())
        }
        Some(cause) => {
            tracing::warn!(policy = %policy.key, %cause, "the result model failed");
            let refusal = ledger
                .gateway
                .metrics
                .failed(Check::ResultModel, format!("the model could not check it: {cause}"));
            ledger.check_failed(refusal.ran(Ran::Yes))
        }
        None => Ok(()),
    }
}
