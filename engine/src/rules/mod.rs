//! Applying a policy's rules to a call. Every matching rule applies, and the strictest wins.

mod ambiguity;
pub mod baseline;
mod compile;
mod expr;
mod glob;
pub mod lint;
mod reads;

use std::borrow::Cow;
use std::sync::Arc;

pub(crate) use compile::{compile, method};
use expr::{Expression, Scope};
use glob::{Fit, Globs};
use toolgate_crds::{OnInjection, Tier};

use crate::call::mcp::Feature;
use crate::call::{Call, Target, fully_decoded};
use crate::limits::{Charge, Limit};
use crate::loops;
use crate::policy::{Baseline, Caller, Policy};
use crate::scan::egress::Exemption;
use crate::text::fold_case;
use crate::verdict::{Findings, Hold, Reason, Refusal};

pub(crate) struct Rule {
    pub name: Arc<str>,
    selector: Selector,
    when: Option<Expression>,
    allow: bool,
    constraints: Vec<Expression>,
    require_approval: bool,
    reviewers: String,
    tier: Option<Tier>,
    shadow: bool,
    limit: Option<(Arc<Limit>, Option<Expression>)>,
    pub loop_limit: Option<loops::Limit>,
    exemptions: Vec<(Exemption, Option<Expression>)>,
    trusted: bool,
    on_injection: Option<OnInjection>,
}

struct Selector {
    tools: Option<Globs>,
    resources: Option<Globs>,
    prompts: Option<Globs>,
    methods: Option<Vec<String>>,
    paths: Option<Globs>,
    agents: Option<Globs>,
    /// Whether it names methods or paths.
    for_http: bool,
}

/// What the matching rules ask of the later checks.
#[derive(Default)]
pub struct Terms<'p> {
    /// The first rule, by name, that admits the call.
    pub admitted_by: Option<Arc<str>>,
    /// Every rule that applied, or whose expressions stopped the call.
    pub matched: Vec<&'p Arc<str>>,
    /// The highest stated tier.
    pub tier: Option<Tier>,
    /// The highest of a rule that fits loosely.
    loose_tier: Option<Tier>,
    /// The loop limits, each with the rule that set it.
    pub loop_limits: Vec<(loops::Limit, Option<Arc<str>>)>,
    replaces_loop_limit: bool,
    /// What the call costs under each limit.
    pub charges: Vec<Charge>,
    /// The data that it may carry.
    pub exemptions: Vec<&'p Exemption>,
    /// Whether its result skips the injection checks.
    pub trusted: bool,
    /// What happens if its result looks injected.
    pub on_injection: OnInjection,
}

/// Adds the rules' blocks and holds to `findings`.
pub fn apply<'p>(policy: &'p Policy, caller: &Caller, call: &Call, findings: &mut Findings) -> Terms<'p> {
    let mut terms = Terms { on_injection: policy.on_injection, ..Terms::default() };
    let no_rule = || Refusal::new(Reason::NoRule, format!("no rule of policy `{}` allows it", policy.key));
    if !call.is_work() {
        // A task or a resumed stream may bring the result of any call.
        terms.on_injection =
            policy.rules.iter().filter_map(|rule| rule.on_injection).fold(policy.on_injection, Ord::max);
        if call.mentions().any(|(feature, name)| listing(policy, caller, feature, name) == Listing::Hidden) {
            findings.block(no_rule(), false);
        }
        return terms;
    }
    let mut on_injection = None;
    apply_each(&policy.rules, &mut Scope::new(call, caller), &mut terms, findings, |rule, fit| {
        on_injection = on_injection.max(rule.on_injection(fit, policy));
    });
    if terms.admitted_by.is_none() {
        findings.block(no_rule(), false);
    }
    if !terms.replaces_loop_limit {
        terms.loop_limits.push((policy.loop_limit, None));
    }
    terms.on_injection = on_injection.unwrap_or(policy.on_injection);
    terms
}

/// `enforced` is told of each rule that applied and is not in Shadow.
fn apply_each<'p>(
    rules: impl IntoIterator<Item = &'p Rule>,
    scope: &mut Scope,
    terms: &mut Terms<'p>,
    findings: &mut Findings,
    mut enforced: impl FnMut(&Rule, Fit),
) {
    let (call, mut failures) = (scope.call, Vec::new());
    let readings = readings(&call.target);
    for rule in rules {
        let fit = rule.selector.fit(scope.caller, call.method, &call.target, &readings);
        if fit == Fit::None {
            continue;
        }
        let applied = rule.apply(fit, scope, terms, findings);
        terms.matched.extend((applied != Ok(false)).then_some(&rule.name));
        match applied {
            Ok(true) if !rule.shadow => enforced(rule, fit),
            Ok(_) => {}
            Err(detail) => {
                failures.push((Refusal::new(Reason::Constraint, detail).rule(&rule.name), rule.shadow))
            }
        }
        if fit == Fit::Exact && rule.admits() {
            terms.admitted_by.get_or_insert_with(|| rule.name.clone());
        }
    }
    terms.tier =
        terms.tier.max(terms.loose_tier.filter(|loose| *loose > terms.tier.unwrap_or(call.usual_tier())));
    // Denials are already in `findings`, so they outrank these.
    failures.into_iter().for_each(|(refusal, shadow)| findings.block(refusal, shadow));
}

/// How a tool, resource or prompt appears in an agent's lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Listing {
    /// The agent could not use it with any arguments.
    Hidden,
    /// It is shown, if its description passes the injection scan.
    Shown,
    /// It is shown unscanned.
    Trusted,
}

/// How one entry of a list appears, under the baselines and in the policy's mode.
pub fn listed(
    policy: &Policy,
    baselines: &[Arc<Baseline>],
    caller: &Caller,
    feature: Feature,
    name: &str,
) -> Listing {
    match listing(policy, caller, feature, name) {
        _ if baseline::hides(baselines, caller, feature, name) => Listing::Hidden,
        Listing::Hidden if policy.shadow => Listing::Shown,
        listing => listing,
    }
}

/// What the policy's own rules make of it.
pub fn listing(policy: &Policy, caller: &Caller, feature: Feature, name: &str) -> Listing {
    let target = Target::Mcp(feature, name);
    let (readings, mut admitted, mut trusted) = (readings(&target), false, false);
    for rule in policy.rules.iter().filter(|rule| rule.is_unconditional()) {
        let fit = rule.selector.fit(caller, "", &target, &readings);
        if fit != Fit::None && !rule.allow {
            return Listing::Hidden;
        }
        let is_template =
            feature == Feature::Resource && name.contains('{') && rule.selector.is_for(caller) == Fit::Exact;
        let may_expand =
            is_template && rule.selector.resources.as_ref().is_some_and(|globs| globs.overlaps(name));
        admitted |= rule.allow && (fit == Fit::Exact || may_expand);
        trusted |= rule.trusted && fit == Fit::Exact;
    }
    match (admitted, trusted) {
        (false, _) => Listing::Hidden,
        (true, false) => Listing::Shown,
        (true, true) => Listing::Trusted,
    }
}

fn readings<'a>(target: &'a Target) -> Vec<Cow<'a, str>> {
    match target {
        Target::Http(path) => path.readings(),
        Target::Mcp(Feature::Resource, uri) => {
            let decoded = fully_decoded(uri);
            let (scheme, rest) = decoded.split_at(decoded.find("://").map_or(0, |at| at + 3));
            let mut place =
                rest.split(['?', '#']).next().unwrap_or_default().trim().replace('\\', "/").into_bytes();
            place.dedup_by(|a, b| *a == b'/' && *b == b'/');
            let plain = format!("{scheme}{}", String::from_utf8_lossy(&place).trim_end_matches('/'));
            vec![
                fold_case(uri),
                fold_case(&plain.replacen("file://localhost/", "file:///", 1)).into_owned().into(),
            ]
        }
        Target::Mcp(_, name) => vec![fold_case(name.trim())],
        Target::Protocol | Target::Unknown => Vec::new(),
    }
}

impl Selector {
    fn is_for(&self, caller: &Caller) -> Fit {
        self.agents.as_ref().map_or(Fit::Exact, |agents| agents.fit(&caller.name, &[fold_case(&caller.name)]))
    }

    fn fit(&self, caller: &Caller, method: &str, target: &Target, readings: &[Cow<str>]) -> Fit {
        let for_mcp = self.tools.is_some() || self.resources.is_some() || self.prompts.is_some();
        let selected = match target {
            Target::Http(_) if for_mcp && !self.for_http => Fit::None,
            Target::Http(path) => {
                let lists = |method: &str| {
                    self.methods.as_ref().is_none_or(|names| names.iter().any(|name| name == method))
                };
                // Servers answer HEAD with their GET handler.
                let by_method = match lists(method) {
                    true => Fit::Exact,
                    false if method == "HEAD" && lists("GET") => Fit::Loose,
                    false => return Fit::None,
                };
                by_method
                    .min(self.paths.as_ref().map_or(Fit::Exact, |paths| paths.fit(&path.exact, readings)))
            }
            Target::Mcp(..) if !for_mcp && !self.for_http => Fit::Exact,
            Target::Mcp(feature, name) => {
                let globs = match feature {
                    Feature::Tool => &self.tools,
                    Feature::Resource => &self.resources,
                    Feature::Prompt => &self.prompts,
                };
                globs.as_ref().map_or(Fit::None, |globs| globs.fit(name, readings))
            }
            Target::Protocol | Target::Unknown => Fit::None,
        };
        if selected == Fit::None { selected } else { selected.min(self.is_for(caller)) }
    }
}

impl Rule {
    fn is_unconditional(&self) -> bool {
        self.when.is_none() && !self.shadow
    }

    fn admits(&self) -> bool {
        self.allow && self.is_unconditional()
    }

    /// A loose fit can tighten the policy's setting, but not relax it.
    fn on_injection(&self, fit: Fit, policy: &Policy) -> Option<OnInjection> {
        self.on_injection.filter(|own| fit == Fit::Exact || *own >= policy.on_injection)
    }

    /// Answers whether the rule applied, or why an expression stops the call.
    fn apply<'p>(
        &'p self,
        fit: Fit,
        scope: &mut Scope,
        terms: &mut Terms<'p>,
        findings: &mut Findings,
    ) -> Result<bool, String> {
        if !self.when.as_ref().map_or(Ok(true), |when| scope.test(when))? {
            return Ok(false);
        }
        if !self.allow {
            findings
                .block(Refusal::new(Reason::Denied, "the policy forbids it").rule(&self.name), self.shadow);
            return Ok(true);
        }
        for constraint in &self.constraints {
            if !scope.test(constraint)? {
                return Err(format!("`{}` is not met", constraint.source));
            }
        }
        if self.require_approval {
            let message = format!("rule `{}` requires approval", self.name);
            let (rule, reviewers) = (Some(self.name.to_string()), self.reviewers.clone());
            findings
                .hold(Hold { reason: "rule".into(), rule, message, reviewers, baseline: None }, self.shadow);
        }
        if let Some((limit, sum)) = &self.limit {
            let amount = sum.as_ref().map_or(Ok(1.0), |sum| scope.amount(sum))?;
            terms.charges.push(Charge { limit: limit.clone(), amount });
        }
        if self.shadow {
            return Ok(true);
        }
        // A loose fit may raise the tier and tighten the loop limit, but not the reverse.
        let tier = if fit == Fit::Exact { &mut terms.tier } else { &mut terms.loose_tier };
        *tier = self.tier.max(*tier);
        terms.replaces_loop_limit |= fit == Fit::Exact && self.loop_limit.is_some();
        terms.loop_limits.extend(self.loop_limit.map(|limit| (limit, Some(self.name.clone()))));
        if fit == Fit::Exact {
            terms.trusted |= self.trusted;
            for (exemption, when) in &self.exemptions {
                if when.as_ref().map_or(Ok(true), |when| scope.test(when))? {
                    terms.exemptions.push(exemption);
                }
            }
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests;
