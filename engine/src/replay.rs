//! Judging a recorded call under another policy. An event holds no result and no headers, and some
//! values are masked or cut, so whatever depends on those either stands as recorded or is undecidable.

use std::sync::{Arc, LazyLock};

use http::HeaderMap;
use toolgate_crds::{Flow, OnInjection, Stop};

use crate::audit::{Record, RecordedCall};
use crate::call::{Call, Gaps, Payload};
use crate::json::{DEFAULT_DEPTH, Json, quote};
use crate::policy::Policy;
use crate::risk;
use crate::rules::Terms;
use crate::scan::{Detector, Kind, egress};
use crate::verdict::{Findings, Reason, Refusal, Verdict, hold};

/// The detail of a block that only means that the event cannot answer.
pub(crate) const UNKNOWN: &str = "a rule reads something that was masked, cut or not recorded";
const DATA_UNKNOWN: &str = "the data that it carried was masked or cut";

/// What happens to a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    /// The agent gets a refusal.
    Blocked,
    /// It waits for a person.
    Held,
    /// The agent gets the result.
    Allowed,
}

/// What a recorded call would come to.
#[derive(Debug, PartialEq)]
pub enum Judged {
    /// Its effect, with the reason and the rule.
    Decided(Effect, Option<String>, Option<Arc<str>>),
    /// Why the event does not say, and the rule that asks.
    Undecidable(&'static str, Option<Arc<str>>),
}

impl Judged {
    /// What a refusal comes to.
    pub fn blocked(refusal: &Refusal) -> Self {
        match [UNKNOWN, DATA_UNKNOWN].into_iter().find(|unknown| refusal.detail == *unknown) {
            Some(unknown) => Self::Undecidable(unknown, refusal.rule.clone()),
            None => Self::Decided(Effect::Blocked, Some(refusal.reason.name().into()), refusal.rule.clone()),
        }
    }

    /// Whether the call surely does not run.
    pub fn is_blocked(&self) -> bool {
        matches!(self, Self::Decided(Effect::Blocked, ..))
    }
}

/// A call that a policy judged, as its event has it.
pub struct Recorded<'a> {
    /// What happened to it.
    pub effect: Effect,
    call: &'a RecordedCall<'a>,
    /// The JSON-RPC message, if it is an MCP call.
    message: Option<String>,
}

impl<'a> Recorded<'a> {
    /// Nothing for an event that no change of policy could affect, or that repeats another's call.
    pub fn of(record: &'a Record<'a>) -> Option<Self> {
        let call = record
            .call
            .as_ref()
            .filter(|call| !record.replayed && (call.tool.is_some() || call.path.is_some()))?;
        let effect = match (record.verdict?, record.reason.as_deref().and_then(Reason::named)) {
            _ if record.approval.is_some() => Effect::Held,
            (Verdict::Block, Some(Reason::TooManyPending)) => Effect::Held,
            (Verdict::Block, Some(Reason::UpstreamError)) => Effect::Allowed,
            (
                Verdict::Block,
                Some(
                    Reason::CheckerFailed
                    | Reason::Suspended
                    | Reason::ToolChanged
                    | Reason::Conflict
                    | Reason::Overloaded
                    | Reason::TooLarge,
                ),
            ) => return None,
            (Verdict::Block, _) => Effect::Blocked,
            _ => Effect::Allowed,
        };
        let message = call.tool.as_deref().map(|name| {
            let (key, arguments) = (
                if call.method.starts_with("resources/") { "uri" } else { "name" },
                call.args.map_or("{}", |args| args.get()),
            );
            [
                r#"{"id":1,"method":"#,
                &quote(&call.method),
                r#","params":{""#,
                key,
                r#"":"#,
                &quote(name),
                r#","arguments":"#,
                arguments,
                "}}",
            ]
            .concat()
        });
        Some(Self { effect, call, message })
    }

    /// The parsed message of an MCP call.
    pub fn message(&self) -> Option<Json<'_>> {
        Json::parse(self.message.as_ref()?.as_bytes(), DEFAULT_DEPTH + 2).ok()
    }

    /// The call, unless the event hides even what it was made to.
    pub fn call<'c>(&'c self, message: Option<&'c Json<'c>>) -> Option<Call<'c>> {
        static NO_HEADERS: LazyLock<HeaderMap> = LazyLock::new(HeaderMap::new);
        let RecordedCall { method, tool, path, intent, query, args, form, body, cut, masked } = self.call;
        let gaps = Gaps { masked: *masked, cut: cut.is_some() };
        let parse =
            |raw: &'c serde_json::value::RawValue| Json::parse(raw.get().as_bytes(), DEFAULT_DEPTH).ok();
        let call = match (&self.message, path) {
            _ if tool.iter().chain(path).any(|target| gaps.hide(target)) => return None,
            (Some(text), _) => Call::mcp(Some(message?), &NO_HEADERS, text.as_bytes()).ok()?,
            (None, path) => {
                let bare = Call::http(method, path.as_deref()?, "", &NO_HEADERS, b"", DEFAULT_DEPTH).ok()?;
                let (payload, body) = match (args, body) {
                    (Some(args), _) if *form => (Payload::Form(parse(args)?), args.get()),
                    (Some(args), _) => (Payload::Json(parse(args)?), args.get()),
                    (_, Some(body)) => (Payload::Opaque, &**body),
                    _ => (Payload::Empty, ""),
                };
                let (raw_query, query) =
                    query.map_or(Some(("", bare.query)), |query| Some((query.get(), parse(query)?)))?;
                Call { payload, body: body.as_bytes(), raw_query, query, ..bare }
            }
        };
        Some(Call { intent: intent.as_deref(), gaps: Some(gaps), ..call })
    }
}

/// Adds the checks that follow the rules and limits, which are in `findings`.
pub fn conclude(
    policy: &Policy,
    detector: Detector,
    record: &Record,
    call: &Call,
    terms: &Terms,
    mut findings: Findings,
) -> Judged {
    let reason = record.reason.as_deref().and_then(Reason::named);
    check_data(policy, detector, record, call, terms, &mut findings);
    let base = policy.risk.base(call, terms.tier);
    let has_model =
        policy.risk.model.is_some() || reason == Some(Reason::Risk) && record.score != Some(base.value);
    let score = record
        .score
        .filter(|_| has_model && policy.risk.asks_model(call, terms.tier))
        .map_or(base, risk::as_recorded);
    risk::check(policy, risk::Context { has_model, threshold: None }, score, None, &mut findings);
    match reason {
        Some(Reason::Loop) => findings.block(Refusal::new(Reason::Loop, ""), false),
        Some(Reason::Flow) if policy.flow != Flow::None => {
            findings.hold(hold(Reason::Flow.name(), String::new()), false)
        }
        Some(Reason::Injection)
            if !terms.trusted && terms.on_injection == OnInjection::Block && findings.holds.is_empty() =>
        {
            findings.block(Refusal::new(Reason::Injection, ""), false)
        }
        _ => {}
    }
    match (&findings.block, findings.holds.into_iter().next()) {
        (Some(refusal), _) => Judged::blocked(refusal),
        (_, Some(hold)) => Judged::Decided(Effect::Held, Some(hold.reason), hold.rule.map(Into::into)),
        _ => Judged::Decided(Effect::Allowed, None, terms.admitted_by.clone()),
    }
}

/// The egress scan, from the masks that it left and from what it said at the time.
fn check_data(
    policy: &Policy,
    detector: Detector,
    record: &Record,
    call: &Call,
    terms: &Terms,
    findings: &mut Findings,
) {
    let (gaps, settings) = (call.gaps.unwrap_or(Gaps { masked: false, cut: false }), &policy.egress);
    let unknown = || Refusal::new(Reason::Pii, DATA_UNKNOWN);
    if settings.has_patterns() {
        egress::check(settings, detector, &terms.exemptions, call, call.body, findings);
        if gaps.cut {
            findings.block(unknown(), false);
        }
    }
    let stopped_for = record.detail.as_deref().and_then(egress::kind_in);
    let texts =
        [str::from_utf8(call.body).unwrap_or_default(), call.raw_query, call.intent.unwrap_or_default()];
    let masks = texts
        .into_iter()
        .filter(|_| gaps.masked)
        .flat_map(|text| text.split('[').skip(1))
        .filter_map(|rest| Some(rest.split_once(']')?.0));
    let masks = masks.filter(|name| {
        name.len() < 40 && name.starts_with(char::is_alphabetic) && !matches!(*name, "email" | "phone")
    });
    for kind in masks.chain(stopped_for).filter_map(|name| settings.kind(name).ok()) {
        let reason = if kind == Kind::Secret { Reason::Secret } else { Reason::Pii };
        match settings.on_finding(&kind, &terms.exemptions) {
            Some(None) => {}
            // How many contacts there were is not recorded.
            Some(_)
                if matches!(kind, Kind::Email | Kind::Phone)
                    && !settings.stops_as_many(record.detail.as_deref().unwrap_or_default()) =>
            {
                findings.block(unknown(), false)
            }
            Some(Some(Stop::Block)) => findings.block(Refusal::new(reason, ""), false),
            Some(Some(Stop::Hold)) => findings.hold(hold(reason.name(), String::new()), false),
            None => findings.block(unknown(), false),
        }
    }
    if gaps.cut && gaps.masked {
        findings.block(unknown(), false);
    }
}
