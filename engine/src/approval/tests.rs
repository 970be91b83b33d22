use std::time::Duration;

use jiff::Timestamp;
use toolgate_crds::{ApprovalRequest, ApprovalRequestSpec, Decision, Phase};

use super::lifecycle::*;
use super::*;
use crate::policy::Policy;
use crate::rules;
use crate::testing::{Request, caller, keys, policy};
use crate::verdict::{Findings, Reason, Refusal};

const SPEC: &str = "approval: {timeout: 100s, validFor: 50s, maxGrant: 1h}\nrules: [\
    {name: ask, paths: ['/**'], requireApproval: true}, \
    {name: big, when: 'has(args.big)', requireApproval: true, reviewers: finance}]";

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn findings(policy: &Policy, request: &Request) -> Findings {
    let mut findings = Findings::default();
    request.with_call(|call| drop(rules::apply(policy, &caller(policy), call, &mut findings)));
    findings
}

fn try_hold(request: &Request) -> Result<ApprovalRequest, Refusal> {
    let policy = &policy(SPEC);
    let (caller, holds) = (&caller(policy), &findings(policy, request).holds);
    let call = request.with_call(|call| {
        let (fingerprint, score) =
            (&fingerprint(&keys(), policy, caller, call), &policy.risk.base(call, None));
        Held { policy, caller, call, fingerprint, holds, score, baseline: None }.for_review(
            call.body,
            &keys(),
            [0; 12],
            at(0),
        )
    })?;
    let mut held = ApprovalRequest::new(
        "id",
        ApprovalRequestSpec {
            call,
            tool_change: None,
            decision: None,
            decided_by: None,
            note: None,
            grant_for: None,
        },
    );
    held.metadata.uid = Some("uid".into());
    held.status.get_or_insert_default().binding = Some(binding(&held, &keys()));
    Ok(held)
}

fn hold() -> ApprovalRequest {
    try_hold(&Request::http("POST /a?x=1", "n=1")).unwrap()
}

fn answer(decision: Decision, grant_for: Option<&str>) -> Answer {
    Answer {
        decision,
        decided_by: "reviewer".into(),
        note: Some("not today".into()),
        grant_for: grant_for.map(Into::into),
    }
}

fn approved(grant_for: Option<&str>) -> ApprovalRequest {
    let mut request = decide(&hold(), &answer(Decision::Approved, grant_for), at(10)).unwrap();
    request.status = Some(settled(&request, at(10)));
    request
}

#[test]
fn no_order_of_events_runs_an_approval_twice_or_without_one() {
    const EVENTS: usize = 7;
    let (fresh, mut ever_ran) = (hold(), false);
    for mut choices in 0..EVENTS.pow(5) {
        let (mut request, mut now, mut runs) = (fresh.clone(), 0, 0);
        for _ in 0..5 {
            let next = match choices % EVENTS {
                event @ (0 | 1) => {
                    let decision = [Decision::Approved, Decision::Denied][event];
                    request = decide(&request, &answer(decision, None), at(now)).unwrap_or(request);
                    None
                }
                2 => claim(&request, None, at(now + 30), at(now)).inspect(|_| runs += 1),
                3 => finish(&request, &Ending::Executed(String::new()), true, at(now)),
                4 => void(&request, "", at(now)),
                5 => Some(settled(&request, at(now))),
                _ => {
                    now += 60;
                    None
                }
            };
            request.status = next.or(request.status);
            choices /= EVENTS;
        }
        assert!(runs <= usize::from(request.spec.decision == Some(Decision::Approved)));
        ever_ran |= runs == 1;
    }
    assert!(ever_ran);
}

#[test]
fn each_phase_has_its_deadline() {
    assert_eq!([99, 100].map(|second| settled(&hold(), at(second)).phase), [Phase::Pending, Phase::Expired]);
    let mut request = approved(None);
    assert_eq!([60, 61].map(|second| settled(&request, at(second)).phase), [Phase::Approved, Phase::Expired]);
    request.status = claim(&request, None, at(40), at(20));
    assert_eq!([39, 40].map(|second| settled(&request, at(second)).phase), [Phase::Executing, Phase::Failed]);
}

#[test]
fn a_phase_set_by_hand_runs_nothing() {
    let mut request = hold();
    request.status.as_mut().unwrap().phase = Phase::Approved;
    assert_eq!(claim(&request, None, at(9), at(1)), None);
}

#[test]
fn a_round_of_input_continues_the_run_once() {
    let mut request = approved(None);
    request.status = claim(&request, None, at(40), at(20));
    request.status = finish(&request, &Ending::AwaitingInput("state".into()), false, at(21));
    assert_eq!(claim(&request, None, at(60), at(45)), None);
    assert_eq!(claim(&request, Some("other"), at(60), at(45)), None);
    request.status = Some(claim(&request, Some("state"), at(60), at(45)).unwrap());
    assert_eq!(claim(&request, Some("state"), at(60), at(45)), None);
}

#[test]
fn a_denial_stands_until_the_timeout_and_carries_the_note() {
    let request = decide(&hold(), &answer(Decision::Denied, None), at(1)).unwrap();
    assert!(is_open(&request, at(99)) && !is_open(&request, at(100)));
    assert!(refusal(&request, &settled(&request, at(1))).unwrap().detail.ends_with("\"not today\""));
}

#[test]
fn a_copied_or_edited_request_is_not_authentic() {
    assert!(is_authentic(&hold(), &keys()));
    let (mut copied, mut edited) = (hold(), hold());
    copied.metadata.uid = Some("other".into());
    edited.spec.call.body = "n=2".into();
    assert!(!is_authentic(&copied, &keys()) && !is_authentic(&edited, &keys()));
}

#[test]
fn a_large_body_is_sealed_whole_or_refused() {
    let body = |length: usize| format!("n={}", "a".repeat(length));
    let held =
        try_hold(&Request::http("POST /a?x=1", &body(300 * 1024)).header("cookie", "c=1")).unwrap().spec.call;
    let sealed = SealedRequest::open(&held, &keys()).unwrap();
    assert_eq!((sealed.query.as_str(), sealed.body), ("x=1", body(300 * 1024).into_bytes()));
    assert!(sealed.headers.contains_key("cookie") && !held.headers.contains_key("cookie"));
    assert_eq!(
        try_hold(&Request::http("POST /a", &body(MAX_REVIEWED_BYTES))).unwrap_err().reason,
        Reason::TooLarge
    );
}

#[test]
fn a_grant_lifts_only_its_own_hold_on_its_own_call_for_its_own_time() {
    let mut policy = policy(SPEC);
    policy.grants.extend(Grant::of(&approved(Some("600s"))));
    let left = |line: &str, body: &str, second| {
        let request = Request::http(line, body);
        let mut findings = findings(&policy, &request);
        request.with_call(|call| {
            Grant::lift(&policy, &caller(&policy), call, at(second), &mut findings).map(drop)
        });
        findings.holds.into_iter().filter_map(|hold| hold.rule).collect::<Vec<_>>().join(",")
    };
    assert_eq!(left("POST /a", "n=2", 609), "");
    assert_eq!(left("POST /a", "n=2", 610), "ask");
    assert_eq!(left("POST /a", "big=1", 20), "big");
    assert_eq!(left("POST /b", "n=1", 20), "ask");
    assert_eq!(left("PUT /a", "n=1", 20), "ask");
    assert!(
        decide(&hold(), &answer(Decision::Approved, Some("2h")), at(1)).unwrap_err().contains("at most 1h")
    );
}

#[test]
fn a_request_is_kept_until_it_is_audited_and_its_grant_has_ended() {
    for (grant, audited, due) in
        [(None, true, Some(30)), (None, false, None), (Some("600s"), true, Some(610))]
    {
        let mut request = approved(grant);
        request.status = claim(&request, None, at(40), at(20));
        request.status = finish(&request, &Ending::Executed(String::new()), audited, at(25));
        assert_eq!(deletion_due(&request, Duration::from_secs(5)), due.map(at));
    }
}

#[test]
fn a_review_leads_with_the_real_call_and_is_inert() {
    let mut request = try_hold(&Request::http("POST /a?x=1", r#"{"a":"\u001b[2J\u202e","n":1.10}"#)).unwrap();
    request.spec.call.intent = Some("fine\nCall: GET /harmless".into());
    let review = Review::of(&request, at(40));
    assert_eq!(
        (review.call.as_str(), review.time_left),
        ("POST https://h/a?x=1", Some(Duration::from_secs(60)))
    );
    assert_eq!(review.body, ["{", r#"  "a": "\u001b[2J\u{202e}","#, r#"  "n": 1.10"#, "}"]);
    assert_eq!(review.intent.unwrap(), r"fine\nCall: GET /harmless");
}

proptest::proptest! {
    #![proptest_config(crate::testing::seeded())]

    /// Each step acts on the stored request, as compare-and-swap ensures, by a clock that may be wrong.
    #[test]
    fn no_order_of_events_runs_a_request_twice_or_unapproved(steps in proptest::collection::vec((0..10u8, 0..130i64), 1..30)) {
        let (mut request, mut runs) = (hold(), 0);
        for (step, second) in steps {
            let now = at(second);
            let next = match step {
                0..=2 => {
                    let decision = if step == 0 { Decision::Denied } else { Decision::Approved };
                    request = decide(&request, &answer(decision, None), now).unwrap_or(request);
                    None
                }
                3..=5 => claim(&request, None, at(second + 30), now).inspect(|_| runs += 1),
                6 => finish(&request, &Ending::Executed("done".into()), second % 2 == 0, now),
                7 => void(&request, "withdrawn", now),
                8 => claim_audit(&request, now),
                _ => Some(settled(&request, now)),
            };
            request.status = next.or(request.status);
            proptest::prop_assert!(runs <= usize::from(request.spec.decision == Some(Decision::Approved)));
        }
    }
}

#[test]
fn a_masked_review_hides_what_only_its_key_marks_as_a_secret() {
    let body = r#"{"password":["Xk29fjq81z"],"env":{"value":"Xk29fjq81z","name":"PASSWORD"},"n":1.10}"#;
    let held = try_hold(&Request::http("POST /a", body)).unwrap();
    let shown = Review::with_masked_json(&held, at(0), Default::default()).body.concat();
    assert!(!shown.contains("Xk29") && shown.contains("1.10"), "{shown}");
}
