//! What must hold for every policy and every call.

use proptest::prelude::*;
use proptest::sample::select;

use crate::scan::Detector;
use crate::testing::{Request, caller, policy, seeded};
use crate::verdict::{Findings, Verdict};

const PATHS: &[&str] = &["/**", "/a", "/a/*", "/a/**", "/*/b", "/A/"];
const TESTS: &[&str] =
    &["args.n > 5", "has(args.n)", "args.n == 'x'", "!has(args.m) || args.m", "method == 'GET'"];

fn selector() -> impl Strategy<Value = String> {
    (select(PATHS), select(&["'*'", "GET", "POST, DELETE"][..]))
        .prop_map(|(path, methods)| format!("paths: ['{path}'], methods: [{methods}]"))
}

fn restriction() -> impl Strategy<Value = String> {
    prop_oneof![
        Just("allow: false".to_owned()),
        Just("requireApproval: true".to_owned()),
        select(TESTS).prop_map(|test| format!("constraints: [\"{test}\"]")),
    ]
}

/// With `when`, a rule admits nothing.
fn restricting_rule() -> impl Strategy<Value = String> {
    (selector(), select(TESTS), restriction())
        .prop_map(|(selector, when, what)| format!("{selector}, when: \"{when}\", {what}"))
}

fn rules() -> impl Strategy<Value = Vec<String>> {
    let unconditional =
        (selector(), restriction()).prop_map(|(selector, what)| format!("{selector}, {what}"));
    prop::collection::vec(prop_oneof![3 => selector(), 1 => unconditional, 1 => restricting_rule()], 1..6)
}

fn calls() -> impl Strategy<Value = Vec<(String, &'static str)>> {
    let line = "(GET|POST|DELETE) (/(a|a|A|b|%61)){1,3}/?";
    prop::collection::vec(
        (line, select(&["", "n=9", r#"{"n":9}"#, r#"{"n":1,"m":true}"#, r#"{"n":"x"}"#][..])),
        12,
    )
}

fn verdicts(mode: &str, rules: &[String], calls: &[(String, &str)]) -> Vec<Verdict> {
    let named: Vec<_> =
        rules.iter().enumerate().map(|(index, rule)| format!("{{name: r{index}, {rule}}}")).collect();
    let policy = policy(&format!("mode: {mode}\nrules: [{}]", named.join(", ")));
    let judge = |(line, body): &(String, &str)| {
        let mut findings = Findings::new(policy.shadow);
        Request::http(line, body)
            .with_call(|call| drop(crate::rules::apply(&policy, &caller(&policy), call, &mut findings)));
        findings.verdict()
    };
    calls.iter().map(judge).collect()
}

fn strictness(verdict: &Verdict) -> usize {
    [Verdict::Allow, Verdict::Escalate, Verdict::Block].iter().position(|one| one == verdict).unwrap()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_restriction_never_loosens_a_verdict(rules in rules(), rule in restricting_rule(), what in restriction(), calls in calls()) {
        let before = verdicts("Enforce", &rules, &calls);
        let tightened = rules.iter().map(|rule| if rule.ends_with("]") && !rule.contains("constraints") { format!("{rule}, {what}") } else { rule.clone() });
        for after in [[rules.clone(), vec![rule]].concat(), tightened.collect()] {
            let after = verdicts("Enforce", &after, &calls);
            prop_assert!(before.iter().zip(&after).all(|(old, new)| strictness(new) >= strictness(old)), "{before:?} {after:?}");
        }
    }

    #[test]
    fn the_order_of_rules_never_matters(
        (rules, shuffled) in rules().prop_flat_map(|rules| (Just(rules.clone()), Just(rules).prop_shuffle())),
        calls in calls(),
    ) {
        prop_assert_eq!(verdicts("Enforce", &rules, &calls), verdicts("Enforce", &shuffled, &calls));
    }

    #[test]
    fn shadow_mirrors_enforce(rules in rules(), calls in calls()) {
        let mirrored = verdicts("Enforce", &rules, &calls).into_iter().map(|verdict| match verdict {
            Verdict::Block => Verdict::ShadowBlock,
            Verdict::Escalate => Verdict::ShadowEscalate,
            other => other,
        });
        prop_assert_eq!(mirrored.collect::<Vec<_>>(), verdicts("Shadow", &rules, &calls));
    }

    #[test]
    fn masked_text_never_holds_the_secret(
        secret in Just("Zq4Tn8Wd2Lx6Rb0Yc3Vm7Hs1Kf5Pj9GaEuIo".chars().collect::<Vec<_>>()).prop_shuffle(),
        prefix in select(&["ghp_", "sk_live_", "npm_"][..]),
        before in "(\\PC{0,40}[ \n\"'=:(é字])?",
        after in "([ \n\"',.;)é字]\\PC{0,40})?",
    ) {
        let secret = String::from_iter(secret);
        let text = format!("{before}{prefix}{secret}{after}");
        let masked = Detector::default().mask("", &text);
        let (first, second) = secret.split_at(18);
        prop_assert!(!masked.contains(first) && !masked.contains(second), "{masked}");
    }
}
