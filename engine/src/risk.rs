//! Risk scores, and the threshold that holds a call.

use std::collections::BTreeMap;

use toolgate_crds::Tier;

use crate::call::Call;
use crate::policy::problem::Problems;
use crate::rules::method;
use crate::verdict::{Findings, Reason, hold};

/// A policy's risk settings.
pub struct Settings {
    threshold: Option<f64>,
    method_scores: BTreeMap<String, f64>,
}

/// A score and how it came about.
#[derive(Clone, Debug, PartialEq)]
pub struct Score {
    /// From 0 to 1.
    pub value: f64,
    tier: Option<Tier>,
}

impl Settings {
    pub(crate) fn compile(spec: &toolgate_crds::Risk, problems: &mut Problems) -> Self {
        let threshold = spec.threshold.map(|threshold| problems.fraction("risk.threshold", threshold));
        let scores = spec.method_scores.iter().filter_map(|(name, score)| {
            let field = format!("risk.methodScores.{name}");
            let name = if name.eq_ignore_ascii_case("MCP") { Ok("MCP".into()) } else { method(name) };
            Some((problems.keep(&field, name)?, problems.fraction(&field, *score)))
        });
        Self { threshold, method_scores: scores.collect() }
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
        Score { value, tier }
    }

    /// Holds the call if its score reaches the threshold.
    pub fn check(&self, score: &Score, findings: &mut Findings) {
        if let Some(threshold) = self.threshold.filter(|threshold| score.value >= *threshold) {
            let message = format!("the risk score {} reaches the threshold {threshold}", score.value);
            findings.hold(hold(Reason::Risk.name(), message), false);
        }
    }
}

impl Score {
    /// How the score came about, in a sentence.
    pub fn explanation(&self, call: &Call) -> String {
        let subject = self.tier.map_or_else(|| scored_method(call).to_owned(), |tier| format!("{tier:?}"));
        format!("The base score for {subject} calls; no model assessed this one.")
    }
}

fn scored_method<'a>(call: &Call<'a>) -> &'a str {
    if call.path().is_some() { call.method } else { "MCP" }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Request, policy};

    fn assess(settings: &str, request: &Request, tier: Option<Tier>) -> (f64, bool) {
        let (risk, mut findings) = (policy(&format!("risk: {settings}")).risk, Findings::default());
        let score = request.with_call(|call| risk.base(call, tier));
        risk.check(&score, &mut findings);
        (score.value, !findings.holds.is_empty())
    }

    #[test]
    fn the_threshold_holds_scores_at_or_above_it() {
        for (method, score) in
            [("DELETE", 0.7), ("PUT", 0.5), ("PATCH", 0.4), ("POST", 0.3), ("GET", 0.1), ("HEAD", 0.05)]
        {
            let request = Request::http(&format!("{method} /a"), "");
            assert_eq!(assess("{threshold: 0.5}", &request, None), (score, score >= 0.5));
            assert_eq!(assess("{}", &request, None), (score, false));
        }
    }

    #[test]
    fn a_stated_tier_outranks_method_scores() {
        let (post, tool) = (Request::http("POST /a", ""), Request::tool("t", "{}"));
        assert_eq!(assess("{methodScores: {post: 0.9}}", &post, None).0, 0.9);
        assert_eq!(assess("{methodScores: {post: 0.9}}", &post, Some(Tier::Read)).0, 0.1);
        assert_eq!(assess("{}", &tool, None).0, 0.2);
        assert_eq!(assess("{}", &tool, Some(Tier::Destructive)).0, 0.7);
    }
}
