//! What is legal in a policy and probably not meant. These stay warnings, because an edit that removes
//! an agent or denies everything must never be refused for what it makes pointless.

use std::collections::BTreeSet;

use serde_json::Value;
use toolgate_crds::{self as crds, GatePolicySpec};

use super::expr::Expression;
use super::glob::{Fit, Globs, Subject};
use super::{Rule, readings};
use crate::call::mcp::Feature;
use crate::call::{Path, Target};
use crate::policy::problem::Problems;
use crate::policy::{Caller, Policy, Problem};
use crate::text::suggest;

const USUAL_METHODS: [&str; 5] = ["GET", "POST", "PUT", "PATCH", "DELETE"];

/// A tool as its server lists it.
pub struct Tool {
    /// Its name.
    pub name: String,
    /// Its whole definition.
    pub definition: Value,
}

/// What is doubtful, and what a live server shows to be wrong.
#[derive(Default)]
pub struct Remarks {
    /// The policy works as written, but perhaps not as meant.
    pub warnings: Vec<Problem>,
    /// It names a tool or an argument that the server does not have.
    pub errors: Vec<Problem>,
}

/// Looks over a compiled policy, and with `tools` compares it with its server.
pub fn review(spec: &GatePolicySpec, policy: &Policy, tools: Option<&[Tool]>) -> Remarks {
    let (mut warnings, mut errors) = (Problems::default(), Problems::default());
    for (index, written) in spec.rules.iter().enumerate() {
        let Some(rule) = policy.rules.iter().find(|rule| *rule.name == written.name) else { continue };
        let at = format!("rules[{index}]");
        if let Some((field, why)) = pointless(written, rule, policy) {
            warnings.add(format!("{at}{field}"), why);
        }
        let selected: Option<Vec<_>> = tools.map(|tools| {
            let is_selected = |tool: &&Tool| {
                rule.selector.tools.as_ref().is_none_or(|globs| globs.fit(&tool.name, &[""; 0]) == Fit::Exact)
            };
            tools
                .iter()
                .filter(is_selected)
                .filter(|_| {
                    written.tools.is_some() || written.resources.is_none() && written.prompts.is_none()
                })
                .collect()
        });
        tools.iter().for_each(|tools| {
            check_names(written, &at, tools, if rule.allow { &mut errors } else { &mut warnings })
        });
        check_arguments(rule, &at, selected.as_deref().unwrap_or_default(), &mut warnings, &mut errors);
    }
    if spec.agents.is_empty() {
        warnings
            .add("agents", "no agent is listed, so nobody can call; add one, as `toolgate keygen` prints it");
    }
    Remarks { warnings: warnings.0, errors: errors.0 }
}

fn pointless(written: &crds::Rule, rule: &Rule, policy: &Policy) -> Option<(String, String)> {
    let mut agents: Vec<&Caller> = policy.agents.values().map(AsRef::as_ref).collect();
    agents.sort_by_key(|agent| &agent.name);
    let names: Vec<_> = agents.iter().map(|agent| agent.name.as_str()).collect();
    if let Some((index, pattern)) = unmatched(&written.agents, &names).next().filter(|_| !names.is_empty()) {
        return Some((
            format!(".agents[{index}]"),
            format!("no agent is called that, so this has no effect; {}", suggest(pattern, &names)),
        ));
    }
    if !rule.allow {
        let is_overdone = !rule.constraints.is_empty()
            || rule.require_approval
            || rule.limit.is_some()
            || !rule.exemptions.is_empty();
        return is_overdone.then(|| (".allow".into(), "the rule blocks all that it selects, so its other settings have no effect; remove them, or this".into()));
    }
    let samples = samples(written)?;
    let selects = |other: &Rule, (method, target): &(&str, Target), agent: &Caller| {
        other.selector.fit(agent, method, target, &readings(target)) == Fit::Exact
    };
    let cases = || {
        samples.targets().flat_map(|sample| {
            agents
                .iter()
                .filter(|agent| rule.selector.is_for(agent) == Fit::Exact)
                .map(move |agent| ((sample.0, sample.1.clone()), *agent))
        })
    };
    cases().next()?;
    let denies_all = |other: &&Rule| {
        !other.allow
            && other.is_unconditional()
            && cases().all(|(sample, agent)| selects(other, &sample, agent))
    };
    if let Some(denial) = policy.rules.iter().find(denies_all) {
        return Some((
            String::new(),
            format!(
                "the rule has no effect, since `{}` denies all that it selects, in any order; narrow that one",
                denial.name
            ),
        ));
    }
    let is_admitted = || {
        policy
            .rules
            .iter()
            .any(|other| other.admits() && cases().any(|(sample, agent)| selects(other, &sample, agent)))
    };
    (samples.is_exhaustive && !rule.admits() && !is_admitted()).then(|| {
        (
            String::new(),
            "the rule has no effect, since no rule admits what it selects; add one without `when`".into(),
        )
    })
}

/// Calls that stand for all that a rule selects.
struct Samples<'a> {
    methods: Vec<String>,
    paths: Vec<String>,
    names: Vec<(Feature, &'a str)>,
    /// Whether they are all there is.
    is_exhaustive: bool,
}

impl Samples<'_> {
    fn targets(&self) -> impl Iterator<Item = (&str, Target<'_>)> {
        let paths = self.paths.iter().filter_map(|path| Path::parse(path).ok());
        let http = paths.flat_map(|path| {
            self.methods.iter().map(move |method| (method.as_str(), Target::Http(path.clone())))
        });
        http.chain(self.names.iter().map(|(feature, name)| ("", Target::Mcp(*feature, name))))
    }
}

/// A pattern stands for itself, since only a wildcard matches its `*`.
fn samples(rule: &crds::Rule) -> Option<Samples<'_>> {
    let named = [
        (Feature::Tool, &rule.tools),
        (Feature::Prompt, &rule.prompts),
        (Feature::Resource, &rule.resources),
    ];
    let names: Vec<_> = named
        .into_iter()
        .flat_map(|(feature, list)| list.iter().flatten().map(move |name| (feature, name.as_str())))
        .collect();
    let paths = rule.paths.clone().or(rule.methods.as_ref().map(|_| vec!["/**".into()])).unwrap_or_default();
    let patterns = || paths.iter().map(String::as_str).chain(names.iter().map(|(_, name)| *name));
    if patterns().any(|pattern| pattern.contains(['{', '[', '\\', '?']))
        || names.iter().any(|(_, name)| name.contains("**"))
    {
        return None;
    }
    let methods = rule.methods.clone().filter(|methods| !methods.iter().any(|method| method == "*"));
    let is_exhaustive = patterns().all(|pattern| !pattern.contains('*'));
    let rooted =
        paths.iter().map(|path| if path.starts_with('/') { path.clone() } else { format!("/**/{path}") });
    Some(Samples {
        methods: methods
            .unwrap_or(USUAL_METHODS.map(String::from).into())
            .iter()
            .map(|method| method.trim().to_uppercase())
            .collect(),
        paths: rooted.flat_map(|path| ["*", "*/*/*/*/*"].map(|depth| path.replace("**", depth))).collect(),
        names,
        is_exhaustive,
    })
}

fn unmatched<'p>(
    patterns: &'p Option<Vec<String>>,
    names: &[&str],
) -> impl Iterator<Item = (usize, &'p String)> {
    patterns.iter().flatten().enumerate().filter(|(_, pattern)| {
        Globs::new(std::slice::from_ref(pattern), Subject::Name)
            .is_ok_and(|glob| names.iter().all(|name| glob.fit(name, &[""; 0]) == Fit::None))
    })
}

fn check_names(written: &crds::Rule, at: &str, tools: &[Tool], problems: &mut Problems) {
    let names: Vec<_> = tools.iter().map(|tool| tool.name.as_str()).collect();
    for (index, pattern) in unmatched(&written.tools, &names) {
        problems.add(
            format!("{at}.tools[{index}]"),
            format!("the server lists no tool `{pattern}`; {}", suggest(pattern, &names)),
        );
    }
}

/// `tools` are the live ones that the rule selects, if any are known.
fn check_arguments(rule: &Rule, at: &str, tools: &[&Tool], warnings: &mut Problems, errors: &mut Problems) {
    let mut expressions: Vec<(String, &Expression)> =
        rule.when.iter().map(|when| ("when".into(), when)).collect();
    expressions.extend(
        rule.constraints.iter().enumerate().map(|(index, one)| (format!("constraints[{index}]"), one)),
    );
    expressions.extend(rule.limit.iter().flat_map(|(_, sum)| sum).map(|sum| ("rateLimit.sum".into(), sum)));
    expressions.extend(
        rule.exemptions
            .iter()
            .enumerate()
            .filter_map(|(index, (_, when))| Some((format!("allowData[{index}].when"), when.as_ref()?))),
    );
    let asked_about = expressions.iter().flat_map(|(_, one)| one.reads.arguments());
    let guarded: BTreeSet<_> = asked_about.filter(|(_, is_bare)| !is_bare).map(|(key, _)| key).collect();
    let schemas: Vec<_> = tools.iter().filter_map(|tool| tool.definition.get("inputSchema")).collect();
    let listed: Option<Vec<_>> = schemas.iter().map(|schema| schema.get("properties")?.as_object()).collect();
    let known: BTreeSet<_> =
        listed.iter().flatten().flat_map(|properties| properties.keys().map(String::as_str)).collect();
    let is_required = |key: &str| {
        let requires = |schema: &&Value| {
            schema.get("required").and_then(Value::as_array).is_some_and(|keys| keys.contains(&key.into()))
        };
        !schemas.is_empty() && schemas.iter().all(requires)
    };
    for (field, expression) in &expressions {
        for key in expression.reads.arguments().map(|(key, _)| key).collect::<BTreeSet<_>>() {
            if !known.is_empty() && !known.contains(key) {
                errors.add(
                    format!("{at}.{field}"),
                    format!(
                        "no selected tool takes `{key}`; {}",
                        suggest(key, &Vec::from_iter(known.iter().copied()))
                    ),
                );
            } else if !guarded.contains(key) && !is_required(key) {
                let plain = key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
                let test = if plain { format!("has(args.{key})") } else { format!("'{key}' in args") };
                warnings.add(format!("{at}.{field}"), format!("a call without `{key}` is blocked, since this cannot be evaluated; say what it means with `{test}`"));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{policy, resolve};

    fn remarks(rules: &str, tools: Option<&[Tool]>) -> [Vec<String>; 2] {
        let yaml = format!("rules: [{rules}]");
        let Remarks { warnings, errors } =
            review(&resolve(&yaml, None).config.unwrap().spec, &policy(&yaml), tools);
        [warnings, errors].map(|problems| problems.iter().map(ToString::to_string).collect())
    }

    #[test]
    fn pointless_rules_and_unguarded_arguments_are_named_and_near_misses_are_not() {
        for (rules, expected) in [
            ("{name: a, tools: [x], agents: [bott]}", "did you mean `bot`?"),
            ("{name: a, tools: ['read_*']}, {name: never, tools: ['*'], allow: false}", "`never` denies all"),
            ("{name: a, tools: ['*']}, {name: never, tools: ['read_*'], allow: false}", ""),
            ("{name: a, paths: ['/a/**']}, {name: never, paths: ['/a/*'], allow: false}", ""),
            ("{name: a, paths: [/a]}, {name: never, methods: [DELETE], allow: false}", ""),
            (
                "{name: a, methods: [delete], paths: ['/a/*']}, {name: never, methods: [DELETE], allow: false}",
                "`never` denies all",
            ),
            (
                "{name: a, methods: [GET]}, {name: b, methods: [POST], paths: [/a], when: 'true', requireApproval: true}",
                "no rule admits",
            ),
            ("{name: a, tools: [x], allow: false, requireApproval: true}", "other settings"),
            ("{name: a, tools: [x], constraints: ['args.n < 5']}", "`has(args.n)`"),
            (
                "{name: a, tools: [x], constraints: ['has(args.n)', 'args.n < 5', 'args.?m.orValue(1) < 5']}",
                "",
            ),
        ] {
            let [warnings, _] = remarks(rules, None);
            assert!(
                warnings.len() == usize::from(!expected.is_empty()) && warnings.concat().contains(expected),
                "{rules}: {warnings:?}"
            );
        }
    }

    #[test]
    fn a_live_server_tells_wrong_names_and_which_arguments_are_optional() {
        let schema = json!({"inputSchema": {"properties": {"path": {}, "head": {}}, "required": ["path"]}});
        let tools = [Tool { name: "read_file".into(), definition: schema }];
        let [warnings, errors] = remarks(
            "{name: a, tools: [read_file, raed_file], constraints: ['args.path != args.paht', 'args.head < 5']}",
            Some(&tools),
        );
        assert!(matches!(&warnings[..], [only] if only.contains("has(args.head)")), "{warnings:?}");
        assert!(
            matches!(&errors[..], [tool, key] if tool.contains("`read_file`?") && key.contains("`path`?")),
            "{errors:?}"
        );
    }
}
