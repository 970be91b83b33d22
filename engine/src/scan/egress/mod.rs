//! The scan of everything that a call sends.

use std::collections::HashSet;
use std::fmt::Write;

use regex::bytes::{Regex, RegexBuilder};
use toolgate_crds::Stop;

use super::sensitive::{HELD_CREDENTIAL, WEB_TOKEN};
use super::{Credentials, Detector, Finding, Kind, slice};
use crate::call::{Call, Payload};
use crate::json::{DEFAULT_DEPTH, Json, Value};
use crate::policy::problem::Problems;
use crate::text::{head, inert, shorten, suggest};
use crate::verdict::{Findings, Reason, Refusal, hold};

/// The place of anything in a body that has no fields.
pub const WHOLE_BODY: &str = "request:body";
/// Replays read these back from the audit log, so they are part of its format.
const KIND_IS: &str = "(kind `";
const LIMIT_IS: &str = "past the limit of ";
const MOST_HOLDS: usize = 50;

/// The kind of data that a refusal's `detail` names.
pub(crate) fn kind_in(detail: &str) -> Option<&str> {
    Some(detail.split_once(KIND_IS)?.1.split_once('`')?.0)
}

/// A policy's egress settings.
pub struct Settings {
    on_finding: Stop,
    max_contacts: usize,
    patterns: Vec<(Kind, Regex)>,
}

impl Settings {
    /// The settings of a policy that is known to compile.
    pub fn of(spec: &toolgate_crds::Egress) -> Self {
        Self::compile(spec, &mut Problems::default())
    }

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

    /// Whether the policy has kinds of its own.
    pub(crate) fn has_patterns(&self) -> bool {
        !self.patterns.is_empty()
    }

    /// Whether the limit of contacts is no higher than the one that a refusal's `detail` names.
    pub(crate) fn stops_as_many(&self, detail: &str) -> bool {
        let named = detail.split_once(LIMIT_IS).and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
        named.is_some_and(|limit: usize| self.max_contacts <= limit)
    }

    /// What becomes of a call that carries `kind` somewhere: whether it is stopped, and how. There is
    /// no answer if that depends on where.
    pub(crate) fn on_finding(&self, kind: &Kind, exemptions: &[&Exemption]) -> Option<Option<Stop>> {
        let mut fitting = exemptions.iter().filter(|exemption| exemption.kind == *kind).peekable();
        match fitting.peek() {
            None => Some(Some(self.on_finding)),
            Some(_) => fitting.any(|exemption| exemption.at.is_none()).then_some(None),
        }
    }

    /// The finders for this policy. `held` is what the gateway holds for the policy's namespace.
    pub fn detector<'a>(&'a self, held: &'a Credentials) -> Detector<'a> {
        Detector { patterns: &self.patterns, held: Some(held) }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self::of(&toolgate_crds::Egress::default())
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
/// that must be masked. `wire` is the body as it will be sent.
pub fn check(
    settings: &Settings,
    detector: Detector,
    exemptions: &[&Exemption],
    call: &Call,
    wire: &[u8],
    findings: &mut Findings,
) -> bool {
    let mut scan = Scan::new(settings, detector, exemptions, findings);
    scan.can_wait = call.is_work();
    match &call.payload {
        Payload::Empty => {}
        Payload::Opaque => {
            scan.part(WHOLE_BODY, call.body);
            if may_be_utf16(call.body) {
                scan.part(
                    WHOLE_BODY,
                    &call.body.iter().copied().filter(|byte| *byte != 0).collect::<Vec<_>>(),
                );
            }
        }
        Payload::Json(args) | Payload::Form(args) => scan.value("", args),
        Payload::Message(message) => {
            call.args().into_iter().for_each(|args| scan.value("", args));
            scan.root = "message:";
            scan.members(message, call.args());
        }
    }
    // A compressed body has room for text that decompressing drops.
    if wire != call.body && !scan.found_any {
        scan.part(WHOLE_BODY, wire);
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

/// Without its zero bytes, such a body reads as the ASCII that it holds.
pub(crate) fn may_be_utf16(body: &[u8]) -> bool {
    body.iter().take(64).filter(|byte| **byte == 0).count() >= 8
}

/// What the default policy makes of a body.
pub struct Survey {
    /// Everything that was found.
    pub seen: Vec<Seen>,
    /// Why the call would be blocked, if it would.
    pub refusal: Option<Refusal>,
}

/// A finding and its place.
pub struct Seen {
    /// As `allowData[].at` names it.
    pub place: String,
    /// What is there.
    pub finding: Finding,
}

/// Scans a body as [`check`] does: as one text, or with `as_json` field by field if it is JSON.
pub fn survey(body: &[u8], as_json: bool) -> Survey {
    let (settings, mut findings) = (Settings::default(), Findings::default());
    let json = as_json.then(|| Json::parse(body, DEFAULT_DEPTH).ok()).flatten();
    let mut scan =
        Scan { seen: Some(Vec::new()), ..Scan::new(&settings, Detector::default(), &[], &mut findings) };
    match &json {
        Some(json) => scan.value("", json),
        None => scan.part(WHOLE_BODY, body),
    }
    Survey { seen: scan.seen.unwrap_or_default(), refusal: findings.block }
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
    /// The protocol's own messages cannot be held.
    can_wait: bool,
    /// Every finding, if someone wants them listed.
    seen: Option<Vec<Seen>>,
}

impl<'a> Scan<'a> {
    fn new(
        settings: &'a Settings,
        detector: Detector<'a>,
        exemptions: &'a [&'a Exemption],
        findings: &'a mut Findings,
    ) -> Self {
        Self {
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
            can_wait: true,
            seen: None,
        }
    }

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
                _ => self.member(key, |scan| scan.value(object.label_of(key), value)),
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
            if let Some(place) = self.seen.is_some().then(|| self.shown_place()) {
                self.seen.get_or_insert_default().push(Seen { place, finding: finding.clone() });
            }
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
        let mut what = format!("{label} {KIND_IS}{}`)", kind.name());
        if matches!(kind, Kind::Email | Kind::Phone) {
            self.contacts.insert(data.to_ascii_lowercase());
            if self.contacts.len() <= self.settings.max_contacts {
                return;
            }
            what += &format!(", {LIMIT_IS}{} contacts in a call,", self.settings.max_contacts);
        }
        if self.findings.is_settled() {
            return self.stopped.extend((!held).then(|| kind.clone()));
        }
        // A grant lifts a hold by its place, so each place gets its own. Past a handful it is a block.
        let holds = self.can_wait
            && self.settings.on_finding == Stop::Hold
            && !held
            && self.findings.holds.len() < MOST_HOLDS;
        if !holds || matches!(kind, Kind::Email | Kind::Phone) {
            self.stopped.push(kind.clone());
        }
        let place = self.shown_place();
        let detail = format!("it carries {what} at `{place}`");
        let reason = if *kind == Kind::Secret { Reason::Secret } else { Reason::Pii };
        if holds {
            self.findings.hold(hold(reason.name(), detail), false);
        } else {
            self.findings.block(Refusal::new(reason, detail), false);
        }
    }

    /// The current place without anything sensitive that its keys hold.
    fn shown_place(&self) -> String {
        self.place(|key| inert(&shorten(&self.detector.mask("", head(key, 4096)), 64)))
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
        if place.is_empty() { WHOLE_BODY.into() } else { place }
    }
}

#[cfg(test)]
mod tests;
