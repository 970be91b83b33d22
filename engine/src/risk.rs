//! Risk scores, and the threshold that holds a call.

use std::collections::BTreeMap;
use std::time::Duration;

use toolgate_crds::{HeldCall, OnFailure, Tier};

use crate::call::Call;
use crate::model::{self, CallQuestion, Judgement};
use crate::policy::problem::Problems;
use crate::policy::{GatewayConfig, Policy};
use crate::rules::method;
use crate::verdict::{Findings, Reason, Refusal, hold};

const MODEL_WEIGHT: f64 = 0.7;
const FAILURE_PENALTY: f64 = 0.3;
/// The threshold where there is a model and none is set.
pub const USUAL_THRESHOLD: f64 = 0.5;
/// How long a call waits for a person when all that holds it is a failed model.
pub const FAILURE_HOLD: Duration = Duration::from_secs(120);

/// A policy's risk settings.
pub struct Settings {
    threshold: Option<f64>,
    method_scores: BTreeMap<String, f64>,
    /// What the policy says about its model, if anything.
    pub model: Option<model::Settings>,
    /// The tiers that a model assesses. With none, the policy uses no model.
    pub tiers: Vec<Tier>,
    on_failure: OnFailure,
    /// How calls are put to the model.
    pub question: CallQuestion,
}

/// What the gateway adds to a policy's settings.
#[derive(Clone, Copy, Default)]
pub struct Context {
    /// Whether the policy has a model, its own or the gateway's.
    pub has_model: bool,
    /// The gateway's threshold, for policies that set none.
    pub threshold: Option<f64>,
}

/// A score and how it came about.
#[derive(Clone, Debug, PartialEq)]
pub struct Score {
    /// From 0 to 1.
    pub value: f64,
    source: Source,
}

#[derive(Clone, Debug, PartialEq)]
enum Source {
    /// The method, or this stated tier.
    Base(Option<Tier>),
    /// A model, with its explanation.
    Model(String),
    /// A model that failed, with the cause.
    Failed(String),
}

impl Settings {
    pub(crate) fn compile(config: &GatewayConfig, problems: &mut Problems) -> Self {
        let spec = &config.spec.risk;
        let threshold = spec.threshold.map(|threshold| problems.fraction("risk.threshold", threshold));
        let scores = spec.method_scores.iter().filter_map(|(name, score)| {
            let field = format!("risk.methodScores.{name}");
            let name = if name.eq_ignore_ascii_case("MCP") { Ok("MCP".into()) } else { method(name) };
            Some((problems.keep(&field, name)?, problems.fraction(&field, *score)))
        });
        let method_scores = scores.collect();
        let body_chars = spec.body_chars.map_or(CallQuestion::default().body_chars, |chars| chars as usize);
        if !(100..=1_000_000).contains(&body_chars) {
            problems.add("risk.bodyChars", "this is out of range; write a number from 100 to 1000000");
        }
        Self {
            threshold,
            method_scores,
            model: spec
                .model
                .as_ref()
                .map(|model| model::Settings::compile("risk.model", model, config, problems)),
            tiers: spec.tiers.clone().unwrap_or_else(|| vec![Tier::Read, Tier::Write, Tier::Destructive]),
            on_failure: spec.on_failure,
            question: CallQuestion { instructions: spec.instructions.clone(), body_chars },
        }
    }

    /// The score of a call before any model has seen it. `tier` is the one that a rule stated.
    pub fn base(&self, call: &Call, tier: Option<Tier>) -> Score {
        let method = scored_method(call);
        let value = match (tier, self.method_scores.get(method), method) {
            (None, Some(score), _) => *score,
            (Some(Tier::Destructive), ..) | (None, _, "DELETE") => 0.7,
            (Some(Tier::Write), ..) | (None, _, "POST") => 0.3,
            (Some(Tier::Read), ..) | (None, _, "GET") => 0.1,
            (None, _, "PUT") => 0.5,
            (None, _, "PATCH") => 0.4,
            (None, _, "HEAD" | "OPTIONS") => 0.05,
            (None, ..) => 0.2,
        };
        Score { value, source: Source::Base(tier) }
    }

    /// Whether a model assesses this call. `tier` is the one that a rule stated.
    pub fn asks_model(&self, call: &Call, tier: Option<Tier>) -> bool {
        self.tiers.contains(&tier.unwrap_or(call.usual_tier()))
    }
}

/// Works out a call's score from its base and the model's answer, if it was asked, and holds or blocks
/// the call as the threshold and the failure table say.
pub fn check(
    policy: &Policy,
    context: Context,
    base: Score,
    answer: Option<Result<Judgement, String>>,
    findings: &mut Findings,
) -> Score {
    let stated = policy.risk.threshold.or(context.threshold);
    let mut threshold = stated.or(context.has_model.then_some(USUAL_THRESHOLD));
    let score = match answer {
        None => base,
        Some(Ok(Judgement { score, explanation })) => Score {
            value: rounded(MODEL_WEIGHT * score + (1.0 - MODEL_WEIGHT) * base.value),
            source: Source::Model(explanation),
        },
        Some(Err(_)) if !policy.fail_closed && !policy.shadow => {
            threshold = stated;
            base
        }
        Some(Err(cause)) => {
            let message = format!("the risk model failed: {cause}");
            match policy.risk.on_failure {
                OnFailure::Hold => findings.hold(hold(Reason::Risk.name(), message), false),
                OnFailure::Block => findings.block(Refusal::checker_failed(message), false),
                OnFailure::Score => {}
            }
            threshold = threshold.filter(|_| policy.risk.on_failure == OnFailure::Score);
            Score::fallback(&base, cause)
        }
    };
    if let Some(threshold) = threshold.filter(|threshold| score.value >= *threshold) {
        findings.hold(
            hold(
                Reason::Risk.name(),
                format!("the risk score {} reaches the threshold {threshold}", score.value),
            ),
            false,
        );
    }
    score
}

/// Holds a call that cannot be shown to the model. The agent chose that, so unlike an outage it
/// never lets the call through.
pub fn unshown(base: &Score, cause: String, findings: &mut Findings) -> Score {
    findings.hold(hold(Reason::Risk.name(), format!("no model can assess it: {cause}")), false);
    Score::fallback(base, cause)
}

/// The score that an open request was held with. Asking the model again would let an agent reword its
/// intent until a waiting or denied call passed.
pub fn as_held(held: &HeldCall) -> Score {
    Score { value: held.score, source: Source::Model(held.explanation.clone()) }
}

/// A score that a model once gave.
pub(crate) fn as_recorded(value: f64) -> Score {
    Score { value, source: Source::Model(String::new()) }
}

/// Keeps binary fractions from deciding a score that equals the threshold.
fn rounded(value: f64) -> f64 {
    (value * 1e6).round() / 1e6
}

impl Score {
    fn fallback(base: &Self, cause: String) -> Self {
        Self { value: rounded(base.value + FAILURE_PENALTY).min(1.0), source: Source::Failed(cause) }
    }

    /// How the score came about, in a sentence.
    pub fn explanation(&self, call: &Call) -> String {
        match &self.source {
            Source::Base(tier) => {
                let subject = tier.map_or_else(|| scored_method(call).to_owned(), |tier| format!("{tier:?}"));
                format!("The base score for {subject} calls; no model assessed this one.")
            }
            Source::Model(explanation) => explanation.clone(),
            Source::Failed(cause) => format!(
                "The base score plus {FAILURE_PENALTY}, because no model assessed this call: {cause}."
            ),
        }
    }

    /// Whether it stands in for a model that failed.
    pub fn is_fallback(&self) -> bool {
        matches!(self.source, Source::Failed(_))
    }
}

fn scored_method<'a>(call: &Call<'a>) -> &'a str {
    if call.path().is_some() { call.method } else { "MCP" }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Request, policy};

    fn assess(settings: &str, request: &Request, tier: Option<Tier>, rating: Option<f64>) -> (f64, bool) {
        let (policy, mut findings) = (policy(&format!("risk: {settings}")), Findings::default());
        let answer = rating.map(|score| Ok(Judgement { score, explanation: String::new() }));
        let context = Context { has_model: rating.is_some(), threshold: None };
        let score = check(
            &policy,
            context,
            request.with_call(|call| policy.risk.base(call, tier)),
            answer,
            &mut findings,
        );
        (score.value, !findings.holds.is_empty())
    }

    #[test]
    fn the_threshold_holds_scores_at_or_above_it() {
        for (method, score) in
            [("DELETE", 0.7), ("PUT", 0.5), ("PATCH", 0.4), ("POST", 0.3), ("GET", 0.1), ("HEAD", 0.05)]
        {
            let request = Request::http(&format!("{method} /a"), "");
            assert_eq!(assess("{threshold: 0.5}", &request, None, None), (score, score >= 0.5));
            assert_eq!(assess("{}", &request, None, None), (score, false));
        }
        assert_eq!(assess("{}", &Request::http("PUT /a", ""), None, Some(0.5)), (0.5, true));
        assert_eq!(assess("{}", &Request::http("DELETE /a", ""), None, Some(0.4)), (0.49, false));
    }

    #[test]
    fn a_stated_tier_outranks_method_scores() {
        let (post, tool) = (Request::http("POST /a", ""), Request::tool("t", "{}"));
        assert_eq!(assess("{methodScores: {post: 0.9}}", &post, None, None).0, 0.9);
        assert_eq!(assess("{methodScores: {post: 0.9}}", &post, Some(Tier::Read), None).0, 0.1);
        assert_eq!(assess("{}", &tool, None, None).0, 0.2);
        assert_eq!(assess("{}", &tool, Some(Tier::Destructive), None).0, 0.7);
    }
}
