use super::*;
use crate::testing::{Request, caller, policy};

/// `allow`, `hold:RULES`, or `REASON:RULE`, with `shadow-` before what was only recorded.
fn judge(policy: &Policy, request: &Request) -> String {
    let mut findings = Findings::new(policy.shadow);
    request.with_call(|call| drop(apply(policy, &caller(policy), call, &mut findings)));
    let name =
        |refusal: Refusal| format!("{}:{}", refusal.reason.name(), refusal.rule.as_deref().unwrap_or(""));
    let held: Vec<_> = findings.holds.into_iter().filter_map(|hold| hold.rule).collect();
    match (findings.block, findings.shadow_block, findings.shadow_hold) {
        (Some(refusal), ..) => name(refusal),
        _ if !held.is_empty() => format!("hold:{}", held.join(",")),
        (_, Some(refusal), _) => format!("shadow-{}", name(refusal)),
        (_, _, Some(hold)) => format!("shadow-hold:{}", hold.rule.unwrap()),
        _ => "allow".into(),
    }
}

const PAYMENTS: [&str; 5] = [
    "{name: read, methods: [GET, HEAD, DELETE]}",
    "{name: refunds, methods: [POST], paths: ['/v1/refunds/**'], constraints: ['has(args.charge)']}",
    "{name: large, paths: [/v1/refunds], when: '!has(args.amount) || int(args.amount) > 10000', requireApproval: true}",
    "{name: keep, methods: [DELETE], paths: ['/v1/customers/**'], allow: false}",
    "{name: private, methods: [GET], paths: [/Admin/], allow: false}",
];

#[test]
fn the_strictest_rule_wins_in_any_order_and_shadow_mirrors_it() {
    for (line, body, expected) in [
        ("GET /v1/charges", "", "allow"),
        ("PUT /v1/charges", "", "no_rule:"),
        ("POST /v1/refunds", "charge=c&amount=5", "allow"),
        ("POST /v1/refunds", r#"{"charge":"c","amount":5.5}"#, "allow"),
        ("POST /v1/refunds", "charge=c&amount=10001", "hold:large"),
        ("POST /v1/refunds", "charge=c", "hold:large"),
        ("POST /v1/refunds", "amount=10001", "constraint:refunds"),
        ("POST /v1/refunds", "charge=c&amount=many", "constraint:large"),
        ("DELETE /v1/customers/7", "", "denied:keep"),
        ("DELETE /v1/customers-old/7", "", "allow"),
    ] {
        let mut rules = PAYMENTS;
        for _ in 0..rules.len() {
            rules.rotate_left(1);
            let (rules, request) = (format!("rules: [{}]", rules.join(",")), Request::http(line, body));
            assert_eq!(judge(&policy(&rules), &request), expected, "{line} {body}");
            let shadow = judge(&policy(&format!("mode: Shadow\n{rules}")), &request);
            assert_eq!(
                shadow,
                if expected == "allow" { expected.into() } else { format!("shadow-{expected}") }
            );
        }
    }
}

#[test]
fn another_spelling_of_a_path_dodges_no_restriction_and_is_not_admitted() {
    let policy = policy(&format!("rules: [{}]", PAYMENTS.join(",")));
    for (line, expected) in [
        ("DELETE /V1/Customers/7", "denied:keep"),
        ("DELETE /v1/%63ustomers/7", "denied:keep"),
        ("DELETE /v1%2Fcustomers%2F7", "denied:keep"),
        ("DELETE /v1%252Fcustomers/7", "denied:keep"),
        ("DELETE /v1/customers;x=1/7", "denied:keep"),
        ("DELETE /v1/customers", "denied:keep"),
        ("GET /admin", "denied:private"),
        ("HEAD /admin/", "denied:private"),
        ("POST /v1/refunds/", "hold:large"),
        ("POST /V1/refunds", "no_rule:"),
        ("GET /projects/group%2Fproject", "allow"),
    ] {
        assert_eq!(judge(&policy, &Request::http(line, "charge=c")), expected, "{line}");
    }
}

#[test]
fn a_field_that_a_rule_reads_must_have_one_meaning() {
    let policy = policy(
        "rules: [{name: all, paths: ['/**']}, {name: big, when: 'has(args.amount) && int(args.amount) > 9', allow: false}]",
    );
    let typed = |body, kind| Request::http("POST /a", body).header("content-type", kind);
    for (request, expected) in [
        (Request::http("POST /a?other=1&other=2", "amount=5&tag=a&tag=b"), "allow"),
        (Request::http("POST /a?amount=900", "amount=5"), "constraint:big"),
        (Request::http("POST /a?amount=900", ""), "constraint:big"),
        (Request::http("POST /a", "amount=5&amount=900"), "constraint:big"),
        (Request::http("POST /a", "amount[]=900"), "constraint:big"),
        (Request::http("POST /a", r#"{"Amount":900}"#), "constraint:big"),
        (Request::http("POST /a", r#"{"env":{"AMOUNT":1,"Amount":2}}"#), "allow"),
        (typed(r#"{"amount":900}"#, "Application/JSON; charset=UTF-8"), "denied:big"),
        (typed(r#"{"amount":900}"#, "application/vnd.api+json"), "denied:big"),
        (typed(r#"{"amount":900}"#, "text/plain"), "denied:big"),
        (typed(r#"{"amount":900}"#, "application/x-www-form-urlencoded"), "denied:big"),
        (typed(r#"{"a":"&amount=900&"}"#, "application/x-www-form-urlencoded"), "constraint:big"),
        (typed(r#"{"+AGE-mount":900}"#, "application/json; charset=utf-7"), "constraint:big"),
        (
            typed(r#"{"a":"&amount=900&"}"#, "application/x-www-form-urlencoded ; charset=utf-8"),
            "constraint:big",
        ),
        (typed(r#"{"a":"&amount=900&"}"#, "application/x-www-form-urlencoded; x"), "constraint:big"),
        (typed("amount=900", "application/x-www-form-urlencoded ; charset=utf-8;"), "denied:big"),
        (typed("<amount>900</amount>", "text/xml"), "constraint:big"),
    ] {
        assert_eq!(judge(&policy, &request), expected, "{}", request.with_call(|call| format!("{call:?}")));
    }
}

#[test]
fn lookalike_keys_are_followed_through_loops_and_optionals() {
    for (expression, arguments) in [
        ("args.files.exists(f, has(f.force))", r#"{"files":[{"Force":1}]}"#),
        ("args.files.filter(f, true).exists(f, 'force' in f)", r#"{"files":[{"FORCE":1}]}"#),
        ("args.?options.?force.orValue(false)", r#"{"options":{"Force":true}}"#),
        ("has(args.task)", r#"{"tas\u212a":1}"#),
    ] {
        let policy = policy(&format!(
            "rules: [{{name: a, tools: [t]}}, {{name: b, allow: false, when: \"{expression}\"}}]"
        ));
        assert_eq!(judge(&policy, &Request::tool("t", arguments)), "constraint:b", "{expression}");
        assert_eq!(judge(&policy, &Request::tool("t", r#"{"files":[{"a":1}],"x":{"Force":1}}"#)), "allow");
    }
}

#[test]
fn expressions_see_every_variable_and_the_string_functions() {
    let checks = "[\"args['tags[]'] == ['a'] && query.q == 'x y' && headers['x-team'] == 'b' && method == 'POST'\", \
        \"path == '/a b' && tool == '' && agent == 'bot' && intent == '' && type(query.q) == string\", \
        \"query.q.upperAscii().split(' ')[1].matches('^Y$') && sets.contains(['a', 'b'], args['tags[]'])\"]";
    let policy = policy(&format!("rules: [{{name: r, paths: ['/*'], constraints: {checks}}}]"));
    assert_eq!(
        judge(&policy, &Request::http("POST /a%20b?q=x+y", "tags[]=a").header("x-team", "b")),
        "allow"
    );
}

#[test]
fn rules_with_when_in_shadow_or_for_other_agents_admit_nothing() {
    for rule in ["when: 'true', tier: Read", "mode: Shadow, requireApproval: true", "agents: [other]"] {
        let policy = policy(&format!("rules: [{{name: r, tools: [t], {rule}}}]"));
        assert_eq!(judge(&policy, &Request::tool("t", "{}")), "no_rule:", "{rule}");
    }
    let trial = policy("rules: [{name: a, tools: ['*']}, {name: b, tools: [t], allow: false, mode: Shadow}]");
    assert_eq!(judge(&trial, &Request::tool("t", "{}")), "shadow-denied:b");
    assert_eq!(judge(&trial, &Request::mcp(r#"{"id":1,"method":"Tools/Call"}"#)), "no_rule:");
}

#[test]
fn a_costly_expression_or_a_negative_cost_blocks() {
    let policy = policy(
        "failClosed: false\nrules: [{name: r, tools: [t], constraints: ['args.a.all(x, args.a.all(y, x == y))'], \
         rateLimit: {max: 9, per: 1m, sum: args.n}}]",
    );
    let call = |items: usize, cost: i32| {
        Request::tool("t", &serde_json::json!({"a": vec![1; items], "n": cost}).to_string())
    };
    assert_eq!(judge(&policy, &call(10, 1)), "allow");
    assert_eq!(judge(&policy, &call(1000, 1)), "constraint:r");
    assert_eq!(judge(&policy, &call(10, -1)), "constraint:r");
}

#[test]
fn an_expression_is_either_refused_or_safe_to_evaluate() {
    let spec = |expression: &str| format!("rules: [{{name: r, tools: [t], constraints: ['{expression}']}}]");
    for fits in [format!("{}1 > 0", "1+".repeat(29)), format!("{}true", "1 == 2 || ".repeat(300))] {
        assert_eq!(judge(&policy(&spec(&fits)), &Request::tool("t", "{}")), "allow");
    }
    for too_deep in
        [format!("{}1 > 0", "1+".repeat(100)), format!("{}1", "1+".repeat(4000)), "(".repeat(4000)]
    {
        assert_eq!(crate::testing::resolve(&spec(&too_deep), None).problems.len(), 1);
    }
}

#[test]
fn lists_show_what_an_agent_could_use() {
    let policy = policy(
        "rules: [{name: a, tools: ['read_*'], resources: ['file:///docs/**'], constraints: ['false']}, \
         {name: b, tools: [read_key], resources: ['file:///docs/hr/**'], allow: false}]",
    );
    for (feature, name, visible) in [
        (Feature::Tool, "read_file", true),
        (Feature::Tool, "read_key", false),
        (Feature::Tool, "write_file", false),
        (Feature::Prompt, "read_file", false),
        (Feature::Resource, "file:///docs/a/b", true),
        (Feature::Resource, "file:///docs//%68r/b", false),
        (Feature::Resource, "file:///{path}", true),
        (Feature::Resource, "db://{table}", false),
    ] {
        assert_eq!(listing(&policy, &caller(&policy), feature, name) != Listing::Hidden, visible, "{name}");
    }
}

#[test]
fn another_spelling_keeps_a_narrow_rules_tier_and_scan() {
    let policy = policy(
        "rules: [{name: all, tools: ['*'], tier: Read, results: {onInjection: Flag}}, {name: send, tools: [send], tier: Write, results: {onInjection: Block}}]",
    );
    let terms = |tool| {
        let terms = Request::tool(tool, "{}")
            .with_call(|call| apply(&policy, &caller(&policy), call, &mut Findings::default()));
        (terms.tier, terms.on_injection)
    };
    assert_eq!(["send", "SEND"].map(terms), [(Some(Tier::Write), OnInjection::Block); 2]);
    assert_eq!(terms("other"), (Some(Tier::Read), OnInjection::Flag));
}
