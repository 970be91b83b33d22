//! The scan of everything that a call sends.

use std::collections::HashSet;
use std::fmt::Write;

use regex::bytes::{Regex, RegexBuilder};
use toolgate_crds::Stop;

use super::sensitive::{HELD_CREDENTIAL, WEB_TOKEN};
use super::{Credentials, Detector, Finding, Kind, slice};
use crate::call::{Call, Payload};
use crate::json::{Json, Value};
use crate::policy::problem::Problems;
use crate::text::{inert, shorten, suggest};
use crate::verdict::{Findings, Reason, Refusal, hold};

/// A policy's egress settings.
pub struct Settings {
    on_finding: Stop,
    max_contacts: usize,
    patterns: Vec<(Kind, Regex)>,
}

impl Settings {
    pub(crate) fn compile(spec: &toolgate_crds::Egress, problems: &mut Problems) -> Self {
        let patterns = spec.patterns.iter().enumerate().filter_map(|(index, pattern)| {
            let plain =
                pattern.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
            if pattern.name.is_empty() || !plain {
                problems.add(
                    format!("egress.patterns[{index}].name"),
                    "this is not a name; use letters, digits, `_` and `-`",
                );
            }
            let regex = match RegexBuilder::new(&pattern.regex).size_limit(1 << 20).build() {
                Ok(regex) if regex.is_match(b"") => {
                    Err("this matches empty text, and so every call; make it need something".into())
                }
                Ok(regex) => Ok(regex),
                Err(error) => {
                    Err(format!("{}; write RE2 syntax", error.to_string().lines().last().unwrap_or_default()))
                }
            };
            let built_in = Kind::BUILT_IN.into_iter().find(|kind| kind.name() == pattern.name);
            let kind = built_in.unwrap_or_else(|| Kind::Custom(pattern.name.as_str().into()));
            Some((kind, problems.keep(format!("egress.patterns[{index}].regex"), regex)?))
        });
        Self {
            on_finding: spec.on_finding,
            max_contacts: spec.max_contacts.unwrap_or(20) as usize,
            patterns: patterns.collect(),
        }
    }

    /// The kind with this name.
    pub(crate) fn kind(&self, name: &str) -> Result<Kind, String> {
        let kinds: Vec<_> =
            Kind::BUILT_IN.into_iter().chain(self.patterns.iter().map(|(kind, _)| kind.clone())).collect();
        let unknown = || {
            format!(
                "unknown kind `{name}`; {}",
                suggest(name, &kinds.iter().map(Kind::name).collect::<Vec<_>>())
            )
        };
        kinds.iter().find(|kind| kind.name() == name).cloned().ok_or_else(unknown)
    }

    /// The finders for this policy. `held` is what the gateway holds for the policy's namespace.
    pub fn detector<'a>(&'a self, held: &'a Credentials) -> Detector<'a> {
        Detector { patterns: &self.patterns, held: Some(held) }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self::compile(&toolgate_crds::Egress::default(), &mut Problems::default())
    }
}

/// A kind of data that a call may carry, and where.
pub struct Exemption {
    kind: Kind,
    at: Option<regex::Regex>,
}

impl Exemption {
    pub(crate) fn new(kind: Kind, at: Option<&str>) -> Result<Self, String> {
        let compile = |at: &str| {
            let place = regex::escape(at.strip_prefix("args.").unwrap_or(at)).replace(r"\*", r"[^.\[\]:]*");
            regex::Regex::new(&format!(r"^{place}(?:$|[.\[])"))
                .map_err(|_| "the place is too long; shorten it".to_owned())
        };
        Ok(Self { kind, at: at.map(compile).transpose()? })
    }
}

/// Blocks or holds a call that carries what it may not. Answers whether it carries anything at all
/// that must be masked.
pub fn check(
    settings: &Settings,
    detector: Detector,
    exemptions: &[&Exemption],
    call: &Call,
    findings: &mut Findings,
) -> bool {
    let mut scan = Scan {
        settings,
        detector,
        exemptions,
        findings,
        root: "",
        trail: Vec::new(),
        stopped: Vec::new(),
        contacts: HashSet::new(),
        exempted: HashSet::new(),
        found_any: false,
    };
    match &call.payload {
        Payload::Empty => {}
        Payload::Opaque => scan.part("request:body", call.body),
        Payload::Json(args) | Payload::Form(args) => scan.value("", args),
        Payload::Message(message) => {
            call.args().into_iter().for_each(|args| scan.value("", args));
            scan.root = "message:";
            scan.members(message, call.args());
        }
    }
    scan.root = "query:";
    scan.value("", &call.query);
    scan.root = "header:";
    for (name, value) in call.headers {
        scan.member(name.as_str(), |scan| scan.text(name.as_str(), value.as_bytes()));
    }
    call.path().into_iter().for_each(|path| scan.part("request:path", path.raw.as_bytes()));
    call.intent.into_iter().for_each(|intent| scan.part("request:intent", intent.as_bytes()));
    scan.found_any
}

enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

struct Scan<'a> {
    settings: &'a Settings,
    detector: Detector<'a>,
    exemptions: &'a [&'a Exemption],
    findings: &'a mut Findings,
    /// The part of the call being scanned; empty for its arguments.
    root: &'static str,
    trail: Vec<Step<'a>>,
    stopped: Vec<Kind>,
    contacts: HashSet<Vec<u8>>,
    /// What an exemption let through, for the `Mcp-Param-*` headers that mirror arguments.
    exempted: HashSet<Vec<u8>>,
    found_any: bool,
}

impl<'a> Scan<'a> {
    fn part(&mut self, root: &'static str, text: &[u8]) {
        self.root = root;
        self.text("", text);
    }

    fn value(&mut self, key: &str, json: &'a Json) {
        match &json.value {
            Value::String(text) => self.text(key, text.as_bytes()),
            Value::Number => self.text(key, json.raw.as_bytes()),
            Value::Object(_) => self.members(json, None),
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.trail.push(Step::Index(index));
                    self.value(key, item);
                    self.trail.pop();
                }
            }
            Value::Null | Value::Bool(_) => {}
        }
    }

    fn members(&mut self, object: &'a Json, except: Option<&Json>) {
        for (key, value) in object.members() {
            match except {
                Some(except) if std::ptr::eq(value, except) => {}
                Some(_) if value.is_object() => self.member(key, |scan| scan.members(value, except)),
                _ => self.member(key, |scan| scan.value(key, value)),
            }
        }
    }

    fn member(&mut self, key: &'a str, scan_value: impl FnOnce(&mut Self)) {
        self.trail.push(Step::Key(key));
        self.text("", key.as_bytes());
        scan_value(self);
        self.trail.pop();
    }

    fn text(&mut self, key: &str, text: &[u8]) {
        for finding in self.detector.find(key, text) {
            self.found_any = true;
            if !self.stopped.contains(&finding.kind) || finding.label == HELD_CREDENTIAL {
                self.judge(key, &finding, slice(text, &finding.range));
            }
        }
    }

    fn judge(&mut self, key: &str, finding: &Finding, data: &[u8]) {
        let Finding { kind, label, .. } = finding;
        // Servers hand these out for the client to send back, and often sign them as JWTs.
        let handed_back = matches!(
            (self.root, key),
            ("header:", "mcp-session-id") | ("message:", "requestState" | "cursor")
        );
        let mirrored =
            self.root == "header:" && key.starts_with("mcp-param-") && self.exempted.contains(data);
        if handed_back && (*label == WEB_TOKEN || *kind != Kind::Secret) || mirrored {
            return;
        }
        let held = *label == HELD_CREDENTIAL;
        let covers = |exemption: &&Exemption| {
            exemption.kind == *kind
                && exemption
                    .at
                    .as_ref()
                    .is_none_or(|at| at.is_match(&self.place(|key| shorten(key, 256).into())))
        };
        if !held && self.exemptions.iter().any(covers) {
            self.exempted.insert(data.to_vec());
            return;
        }
        let mut what = format!("{label} (kind `{}`)", kind.name());
        if matches!(kind, Kind::Email | Kind::Phone) {
            self.contacts.insert(data.to_ascii_lowercase());
            if self.contacts.len() <= self.settings.max_contacts {
                return;
            }
            what += &format!(", past the limit of {} contacts in a call,", self.settings.max_contacts);
        }
        if self.findings.is_settled() {
            return self.stopped.extend((!held).then(|| kind.clone()));
        }
        self.stopped.push(kind.clone());
        let place = self.place(|key| inert(&shorten(&self.detector.mask("", key), 64)));
        let detail = format!("it carries {what} at `{place}`");
        let reason = if *kind == Kind::Secret { Reason::Secret } else { Reason::Pii };
        if self.settings.on_finding == Stop::Hold && !held {
            self.findings.hold(hold(reason.name(), detail), false);
        } else {
            self.findings.block(Refusal::new(reason, detail), false);
        }
    }

    /// The current place, as `allowData[].at` names it.
    fn place(&self, show: impl Fn(&str) -> String) -> String {
        let mut place = self.root.to_owned();
        for (depth, step) in self.trail.iter().enumerate() {
            let _ = match step {
                Step::Key(key) => write!(place, "{}{}", if depth == 0 { "" } else { "." }, show(key)),
                Step::Index(index) => write!(place, "[{index}]"),
            };
        }
        if place.is_empty() { "request:body".into() } else { place }
    }
}

#[cfg(test)]
mod tests {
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
            check(&policy.egress, policy.egress.detector(&held), &terms.exemptions, call, &mut findings)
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
            (Request::http("POST /a", TOKEN).header("content-type", "text/plain"), "request:body"),
            (Request::http(&format!("GET /a?q={TOKEN}"), ""), "query:q"),
            (Request::http(&format!("GET /a/{TOKEN}"), ""), "request:path"),
            (Request::http("GET /a", "").header("x-note", TOKEN), "header:x-note"),
        ] {
            let detail = stopped("rules: [{name: r, paths: ['/**']}]", &request).unwrap();
            assert_eq!(detail, format!("it carries a GitHub token (kind `secret`) at `{place}`"));
        }
        let meta =
            Request::mcp(&format!(r#"{{"id":1,"method":"ping","params":{{"_meta":{{"a":"{TOKEN}"}}}}}}"#));
        assert!(
            stopped("rules: [{name: r, tools: [t]}]", &meta).unwrap().ends_with("`message:params._meta.a`")
        );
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
        assert!(
            stopped("rules: [{name: r, tools: [t]}]", &mail(21)).unwrap().contains("limit of 20 contacts")
        );
        assert!(stopped("egress: {maxContacts: 0}\nrules: [{name: r, tools: [t]}]", &mail(1)).is_some());
    }

    #[test]
    fn a_policy_can_add_patterns_and_ask_a_person() {
        let spec = "egress: {onFinding: Hold, patterns: [{name: case, regex: 'C-\\d{3}'}]}\nrules: [{name: r, tools: [t]}]";
        let send = |text: &str| stopped(spec, &Request::tool("t", &format!(r#"{{"a":"{text}"}}"#))).unwrap();
        assert_eq!(send("C-123"), "held: it carries data that the policy protects (kind `case`) at `a`");
        assert!(!send(&format!("{TOKEN} {HELD}")).starts_with("held"));
    }
}
