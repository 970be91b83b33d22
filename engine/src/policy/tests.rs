use super::*;
use crate::testing::{policy, resolve};

#[test]
fn each_fault_names_its_field_and_remedy() {
    let rule = |fields: &str| format!("rules: [{{name: r, {fields}}}]");
    for (spec, field, remedy) in [
        (
            rule("tools: [a], require_approval: true"),
            "rules[0].require_approval",
            "did you mean `requireApproval`?",
        ),
        (rule("tools: a"), "rules[0].tools", "write a list"),
        (rule("tools: []"), "rules[0].tools", "add an entry"),
        (rule("tools: ['a[']"), "rules[0].tools[0]", "not a glob"),
        (rule("tools: ['a, b']"), "rules[0].tools[0]", "an entry of its own"),
        (rule("tools: [a], paths: [/a]"), "rules[0].paths", "select by `tools`"),
        (rule("tools: [a], tier: read"), "rules[0].tier", "did you mean `Read`?"),
        (rule("tools: [a], reviewers: finance"), "rules[0].reviewers", "requireApproval"),
        (
            rule("tools: [a], when: 'arg.x == 1'"),
            "rules[0].when",
            "unknown variable `arg`; did you mean `args`?",
        ),
        (rule("tools: [a], when: 'args.x.startswith(\"a\")'"), "rules[0].when", "did you mean `startsWith`?"),
        (rule("tools: [a], when: 'agent.name == \"a\"'"), "rules[0].when", "`agent` is a string"),
        (rule("tools: [a], when: '\"X-A\" in headers'"), "rules[0].when", "write `x-a`"),
        (rule("tools: [a], when: 'tool.matches(\"(\")'"), "rules[0].when", "regular expression"),
        (
            rule("tools: [a], constraints: ['true', '1 +']"),
            "rules[0].constraints[1]",
            "invalid CEL at column",
        ),
        (rule("tools: [a], rateLimit: {max: 1, per: 5M}"), "rules[0].rateLimit.per", "`15m`"),
        (
            rule("tools: [a], allowData: [{kind: cards}]"),
            "rules[0].allowData[0].kind",
            "did you mean `card`?",
        ),
        (rule("methods: [DELTE]"), "rules[0].methods[0]", "did you mean `DELETE`?"),
        (rule("paths: ['/users/{id}']"), "rules[0].paths[0]", "write `*`"),
        (rule("paths: [users]"), "rules[0].paths[0]", "start it with `/`"),
        (rule("rateLimit: {max: 1, per: 1m}"), "rules[0]", "does not say what it admits"),
        ("risk: {threshold: 50}".into(), "risk.threshold", "from 0 to 1"),
        ("loop: {window: 60}".into(), "loop.window", "its unit"),
        ("agents: [{name: a, keySha256: abc}]".into(), "agents[0].keySha256", "toolgate keygen"),
        ("upstream: {protocol: HTTP}".into(), "upstream", "`url` is missing"),
        ("upstream: {protocol: HTTP, url: 'h:80'}".into(), "upstream.url", "not an HTTP URL"),
        ("upstream: {protocol: HTTP, url: 'http://h', auth: {}}".into(), "upstream.auth", "exactly one"),
    ] {
        let problems = resolve(&spec, None).problems;
        assert_eq!(problems.len(), 1, "{spec}: {problems:?}");
        assert_eq!(problems[0].field, format!("spec.{field}"));
        assert!(problems[0].message.contains(remedy), "{spec}: {}", problems[0]);
    }
}

#[test]
fn blank_fields_and_lower_case_methods_are_accepted() {
    assert_eq!(policy("risk:\nrules:\n- name: r\n  methods: [get]\n  constraints:\n").rules.len(), 1);
}

fn with_secret(name: &str) -> String {
    format!(
        "upstream: {{protocol: HTTP, url: 'http://h', auth: {{bearer: {{secretRef: {{name: {name}, key: k}}}}}}}}"
    )
}

#[test]
fn a_broken_edit_keeps_the_last_good_policy() {
    let good = resolve(&with_secret("present"), None).config.unwrap();
    for edit in ["mode: Off".to_owned(), with_secret("absent")] {
        let resolution = resolve(&edit, Some(&good));
        assert_eq!(resolution.problems.len(), 1);
        assert!(resolution.config.as_ref() == Some(&good));
    }
}

#[test]
fn a_policy_whose_secret_is_gone_is_not_served() {
    let good = resolve(&with_secret("present"), None).config.unwrap();
    let spec = serde_json::to_value(&good.spec).unwrap();
    let source = Source { namespace: "team", name: "p", spec: &spec, install_namespace: None };
    let resolution = GatewayConfig::resolve(&source, &|_| Err("gone".into()), &[], Some(&good));
    assert!(resolution.config.is_none());
    assert_eq!(resolution.problems[0].to_string(), "spec.upstream.auth.bearer.secretRef: gone");
}

#[test]
fn a_published_config_reads_back_unless_its_format_is_later() {
    let config = resolve(&with_secret("present"), None).config.unwrap();
    let text = serde_json::to_string(&config).unwrap();
    assert!(GatewayConfig::decode(text.as_bytes()) == Ok(config));
    let later = GatewayConfig::decode(text.replace(r#""version":1"#, r#""version":2"#).as_bytes());
    assert_eq!(later.err().unwrap(), "it has the later format 2");
}

#[test]
fn every_problem_is_reported_at_once_and_none_that_only_follows_from_another() {
    let spec = "mode: Off\nrules:\n- {name: a, tool: [x]}\n- {tools: [x]}\n- {name: c, tools: [x], when: 'arg.x', alow: false}";
    let fields: Vec<_> = resolve(spec, None).problems.into_iter().map(|problem| problem.field).collect();
    assert_eq!(
        fields,
        ["mode", "rules[0].tool", "rules[1]", "rules[2].alow", "rules[2].when"]
            .map(|at| format!("spec.{at}"))
    );
}
