use super::*;
use crate::rules;
use crate::testing::{Request, caller, policy};

const TOKEN: &str = concat!("ghp_", "Zq4Tn8Wd2Lx6Rb0Yc3Vm7Hs1Kf5Pj9GaEuIo");
const HELD: &str = "plain-upstream-credential";

/// The refusal's or the hold's words.
fn stopped(spec: &str, request: &Request) -> Option<String> {
    let (policy, mut findings) = (policy(spec), Findings::default());
    let held = Credentials::to_block([&HELD.to_owned()]);
    request.with_call(|call| {
        let terms = rules::apply(&policy, &caller(&policy), call, &mut findings);
        check(
            &policy.egress,
            policy.egress.detector(&held),
            &terms.exemptions,
            call,
            call.body,
            &mut findings,
        )
    });
    let held = findings.holds.pop().map(|hold| format!("held: {}", hold.message));
    findings.block.map(|refusal| refusal.detail).or(held)
}

#[test]
fn every_part_of_a_call_is_scanned_and_named_without_quoting_the_secret() {
    for (request, place) in [
        (
            Request::http("POST /a", &format!(r#"{{"files":[{{"content":"x {TOKEN}"}}]}}"#)),
            "files[0].content",
        ),
        (Request::http("POST /a", &format!(r#"{{"a":{{"{TOKEN}":1}}}}"#)), "a.[secret]"),
        (Request::http("POST /a", &format!("note={TOKEN}")), "note"),
        (Request::http("POST /a", TOKEN).header("content-type", "text/plain"), WHOLE_BODY),
        (Request::http(&format!("GET /a?q={TOKEN}"), ""), "query:q"),
        (Request::http(&format!("GET /a/{TOKEN}"), ""), "request:path"),
        (Request::http("GET /a", "").header("x-note", TOKEN), "header:x-note"),
    ] {
        let detail = stopped("rules: [{name: r, paths: ['/**']}]", &request).unwrap();
        assert_eq!(detail, format!("it carries a GitHub token (kind `secret`) at `{place}`"));
    }
    let meta = Request::mcp(&format!(r#"{{"id":1,"method":"ping","params":{{"_meta":{{"a":"{TOKEN}"}}}}}}"#));
    assert!(stopped("rules: [{name: r, tools: [t]}]", &meta).unwrap().ends_with("`message:params._meta.a`"));
}

#[test]
fn an_exemption_covers_only_its_kind_place_and_condition() {
    let spec = "rules: [{name: r, tools: [t], allowData: [{kind: secret, at: 'files[*].content', \
                    when: \"args.dir.startsWith('testdata/')\"}]}]";
    let push = |dir: &str, field: &str, data: &str| {
        stopped(
            spec,
            &Request::tool("t", &format!(r#"{{"dir":"{dir}","files":[{{}},{{"{field}":"{data}"}}]}}"#)),
        )
    };
    assert_eq!(push("testdata/a", "content", TOKEN), None);
    assert!(push("src/a", "content", TOKEN).is_some());
    assert!(push("testdata/a", "contents", TOKEN).is_some());
    assert!(push("testdata/a", "content", "4242 4242 4242 4242").unwrap().contains("kind `card`"));
    assert!(push("testdata/a", "content", HELD).unwrap().contains("the gateway holds"));
}

#[test]
fn contacts_are_stopped_only_in_bulk() {
    let mail = |count: usize| {
        let to: Vec<_> = (0..count).flat_map(|n| vec![format!("user{n}@example.com"); 2]).collect();
        Request::tool("t", &serde_json::json!({"to": to}).to_string())
    };
    assert_eq!(stopped("rules: [{name: r, tools: [t]}]", &mail(20)), None);
    assert!(stopped("rules: [{name: r, tools: [t]}]", &mail(21)).unwrap().contains("limit of 20 contacts"));
    assert!(stopped("egress: {maxContacts: 0}\nrules: [{name: r, tools: [t]}]", &mail(1)).is_some());
}

#[test]
fn a_policy_can_add_patterns_and_ask_a_person() {
    let spec = "egress: {onFinding: Hold, patterns: [{name: case, regex: 'C-\\d{3}'}]}\nrules: [{name: r, tools: [t]}]";
    let send = |text: &str| stopped(spec, &Request::tool("t", &format!(r#"{{"a":"{text}"}}"#))).unwrap();
    assert_eq!(send("C-123"), "held: it carries data that the policy protects (kind `case`) at `a`");
    assert!(!send(&format!("{TOKEN} {HELD}")).starts_with("held"));
    let answer = Request::mcp(&format!(r#"{{"id":1,"result":{{"a":"{TOKEN}"}}}}"#));
    assert!(stopped(spec, &answer).unwrap().starts_with("it carries"));
}
