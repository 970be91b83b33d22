//! Checking and compiling a policy's rules.

use std::collections::HashSet;
use std::sync::Arc;

use toolgate_crds::{self as crds, GatePolicySpec, Mode, Protocol, Stop};

use super::expr::Expression;
use super::glob::{Globs, Subject};
use super::{Rule, Selector};
use crate::limits::Limit;
use crate::loops;
use crate::policy::problem::Problems;
use crate::policy::{is_name, loop_limit};
use crate::scan::egress::{self, Exemption};
use crate::text::suggest;
use crate::verdict::DEFAULT_REVIEWERS;

/// Each group costs the admission policy one authorisation check, and it has a budget.
const MAX_REVIEWER_GROUPS: usize = 15;

const METHODS: [&str; 21] = [
    "GET",
    "POST",
    "PUT",
    "PATCH",
    "DELETE",
    "HEAD",
    "OPTIONS",
    "QUERY",
    "SEARCH",
    "REPORT",
    "PURGE",
    "LIST",
    "LINK",
    "UNLINK",
    "COPY",
    "MOVE",
    "LOCK",
    "UNLOCK",
    "MKCOL",
    "PROPFIND",
    "PROPPATCH",
];

/// A method in upper case. Only known ones pass, since a misspelt denial would deny nothing.
pub(crate) fn method(name: &str) -> Result<String, String> {
    let upper = name.trim().to_ascii_uppercase();
    if METHODS.contains(&upper.as_str()) {
        return Ok(upper);
    }
    Err(format!("`{name}` is not an HTTP method; {}", suggest(&upper, &METHODS)))
}

/// Without a protocol, the rules are a baseline's, and may select by either.
pub(crate) fn compile(
    spec: &GatePolicySpec,
    protocol: Option<Protocol>,
    egress: &egress::Settings,
    loops: loops::Limit,
    problems: &mut Problems,
) -> Vec<Rule> {
    let mut names = HashSet::new();
    let mut rules = Vec::new();
    for (index, rule) in spec.rules.iter().enumerate() {
        let mut compiler = Compiler { at: format!("rules[{index}]"), spec: rule, problems };
        if rule.name.trim().is_empty() || !names.insert(&rule.name) {
            compiler.problem(".name", "the name is empty or already in use; give each rule its own");
        }
        rules.push(compiler.rule(protocol, egress, loops));
    }
    let groups: HashSet<_> = spec.rules.iter().filter_map(|rule| rule.reviewers.as_ref()).collect();
    if groups.len() > MAX_REVIEWER_GROUPS {
        problems.add(
            "rules",
            format!("more than {MAX_REVIEWER_GROUPS} `reviewers` groups are named; merge some"),
        );
    }
    rules.sort_by(|a, b| a.name.cmp(&b.name));
    rules
}

struct Compiler<'a> {
    at: String,
    spec: &'a crds::Rule,
    problems: &'a mut Problems,
}

impl Compiler<'_> {
    fn problem(&mut self, field: &str, message: impl Into<String>) {
        self.problems.add(format!("{}{field}", self.at), message);
    }

    fn keep<T>(&mut self, field: &str, result: Result<T, String>) -> Option<T> {
        self.problems.keep(format!("{}{field}", self.at), result)
    }

    fn expression(&mut self, field: &str, source: Option<&String>) -> Option<Expression> {
        self.keep(field, Expression::compile(source?))
    }

    fn rule(&mut self, protocol: Option<Protocol>, egress: &egress::Settings, loops: loops::Limit) -> Rule {
        let spec = self.spec;
        let constraints = spec.constraints.iter().enumerate();
        let mut rule = Rule {
            name: spec.name.as_str().into(),
            selector: self.selector(protocol),
            when: self.expression(".when", spec.when.as_ref()),
            allow: spec.allow.unwrap_or(true),
            constraints: constraints
                .filter_map(|(at, text)| self.expression(&format!(".constraints[{at}]"), Some(text)))
                .collect(),
            require_approval: spec.require_approval,
            reviewers: self.reviewers(),
            tier: spec.tier,
            shadow: spec.mode == Mode::Shadow,
            limit: None,
            loop_limit: (spec.loop_breaker != crds::Loop::default())
                .then(|| loop_limit(&format!("{}.loop", self.at), &spec.loop_breaker, loops, self.problems)),
            exemptions: self.exemptions(egress),
            trusted: spec.trusted,
            on_injection: spec.results.on_injection,
        };
        rule.limit = spec.rate_limit.as_ref().and_then(|limit| self.limit(limit, &rule));
        let selects = [&spec.tools, &spec.resources, &spec.prompts, &spec.methods, &spec.paths];
        if protocol.is_some() && rule.admits() && selects.iter().all(|list| list.is_none()) {
            let everything = if protocol == Some(Protocol::Mcp) { "tools: ['*']" } else { "paths: ['/**']" };
            self.problem(
                "",
                format!("the rule does not say what it admits; for everything, write `{everything}`"),
            );
        }
        let restricts =
            !rule.allow || !spec.constraints.is_empty() || spec.require_approval || spec.rate_limit.is_some();
        let sets_terms = spec.tier.is_some()
            || spec.trusted
            || !spec.allow_data.is_empty()
            || rule.loop_limit.is_some()
            || rule.on_injection.is_some();
        match (protocol.is_some() && !restricts, rule.shadow, &rule.when) {
            (true, true, _) => self.problem("", "the rule has no effect, since one in Shadow admits nothing; remove `mode`, or have it deny, constrain or hold"),
            (true, _, Some(_)) if !sets_terms => self.problem("", "the rule has no effect, since one with `when` admits nothing; to admit only such calls, write the condition under `constraints`"),
            _ => {}
        }
        rule
    }

    fn selector(&mut self, protocol: Option<Protocol>) -> Selector {
        let spec = self.spec;
        let lists = [
            ("tools", &spec.tools, Some(Protocol::Mcp)),
            ("resources", &spec.resources, Some(Protocol::Mcp)),
            ("prompts", &spec.prompts, Some(Protocol::Mcp)),
            ("methods", &spec.methods, Some(Protocol::Http)),
            ("paths", &spec.paths, Some(Protocol::Http)),
            ("agents", &spec.agents, protocol),
        ];
        for (field, list, belongs_to) in lists {
            if list.as_ref().is_some_and(Vec::is_empty) {
                self.problem(&format!(".{field}"), "the list is empty; add an entry or remove the field");
            } else if list.is_some() && protocol.is_some() && belongs_to != protocol {
                let fits = if protocol == Some(Protocol::Mcp) {
                    "`tools`, `resources` or `prompts`"
                } else {
                    "`methods` or `paths`"
                };
                self.problem(
                    &format!(".{field}"),
                    format!("this does not fit the upstream's protocol; select by {fits}"),
                );
            }
        }
        let methods =
            spec.methods.as_ref().filter(|names| !names.iter().any(|name| name == "*")).map(|names| {
                names
                    .iter()
                    .enumerate()
                    .filter_map(|(at, name)| self.keep(&format!(".methods[{at}]"), method(name)))
                    .collect()
            });
        Selector {
            tools: self.globs("tools", &spec.tools, Subject::Name),
            resources: self.globs("resources", &spec.resources, Subject::Uri),
            prompts: self.globs("prompts", &spec.prompts, Subject::Name),
            paths: self.globs("paths", &spec.paths, Subject::Path),
            agents: self.globs("agents", &spec.agents, Subject::Name),
            for_http: spec.methods.is_some() || spec.paths.is_some(),
            methods,
        }
    }

    fn globs(&mut self, field: &str, patterns: &Option<Vec<String>>, subject: Subject) -> Option<Globs> {
        let globs = Globs::new(patterns.as_ref()?, subject);
        globs.map_err(|(index, message)| self.problem(&format!(".{field}[{index}]"), message)).ok()
    }

    fn reviewers(&mut self) -> String {
        let spec = self.spec;
        let Some(group) = &spec.reviewers else { return DEFAULT_REVIEWERS.into() };
        if !is_name(group) || group.len() > 63 {
            self.problem(
                ".reviewers",
                "this is not a group name; use up to 63 lower-case letters, digits and `-`",
            );
        }
        if !spec.require_approval
            && spec.rate_limit.as_ref().is_none_or(|limit| limit.on_exceed != Stop::Hold)
        {
            self.problem(
                ".reviewers",
                "the rule holds nothing for them to review; add `requireApproval: true`",
            );
        }
        group.clone()
    }

    fn limit(&mut self, spec: &crds::RateLimit, rule: &Rule) -> Option<(Arc<Limit>, Option<Expression>)> {
        if !(spec.max > 0.0 && spec.max.is_finite()) {
            self.problem(".rateLimit.max", "this is out of range; write a number above zero");
        }
        let sum = self.expression(".rateLimit.sum", spec.sum.as_ref());
        let per = self.keep(".rateLimit.per", crate::policy::duration(&spec.per))?;
        let (name, reviewers) = (rule.name.clone(), rule.reviewers.clone());
        let limit = Limit {
            rule: name,
            reviewers,
            shadow: rule.shadow,
            max: spec.max,
            per,
            on_exceed: spec.on_exceed,
        };
        Some((Arc::new(limit), sum))
    }

    fn exemptions(&mut self, egress: &egress::Settings) -> Vec<(Exemption, Option<Expression>)> {
        let entries = self.spec.allow_data.iter().enumerate().filter_map(|(index, entry)| {
            let when = self.expression(&format!(".allowData[{index}].when"), entry.when.as_ref());
            let kind = self.keep(&format!(".allowData[{index}].kind"), egress.kind(&entry.kind))?;
            Some((
                self.keep(&format!(".allowData[{index}].at"), Exemption::new(kind, entry.at.as_deref()))?,
                when,
            ))
        });
        entries.collect()
    }
}
