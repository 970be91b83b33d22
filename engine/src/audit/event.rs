//! What an audit event says.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::Serialize;
use toolgate_crds::{ApprovalRequest, Decision};
use uuid::Uuid;

use super::Masked;
use crate::approval::Grant;
use crate::call::{Call, Payload, form};
use crate::json::{DEFAULT_DEPTH, Json};
use crate::keys::Keyring;
use crate::policy::{Caller, Policy};
use crate::scan::Detector;
use crate::scan::ingress::Mark;
use crate::verdict::{Findings, Hold, Refusal, Verdict};

/// About how much of a call an event keeps.
const CALL_BUDGET: usize = 8192;
const LONGEST_STRING: usize = 1024;

/// The members of one event's JSON object, before the chain adds its own.
pub struct Event(Vec<u8>);

/// Who called what. It is rendered early, so that a streamed reply need not keep the request.
#[derive(Clone)]
pub struct Subject(Vec<u8>);

/// How a call ended.
#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    /// The verdict.
    pub verdict: Verdict,
    /// The reason for a block or a hold.
    pub reason: Option<Cow<'static, str>>,
    /// The rule that blocked, held or admitted the call.
    pub rule: Option<std::sync::Arc<str>>,
    /// The cause in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The risk score.
    pub score: Option<f64>,
    /// The approval or grant behind the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<ApprovalRecord>,
    /// The upstream's HTTP status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// What the injection scan made of a delivered result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Mark>,
    /// Whether the agent got a stored result, and nothing ran.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub replayed: bool,
    /// Where the time went.
    pub timings: Timings,
    /// The trace that the call belongs to.
    #[serde(rename = "traceId", skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<String>,
}

/// Durations in microseconds.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Timings {
    /// From the request to the event.
    pub total_us: u64,
    /// Waiting for the upstream.
    pub upstream_us: u64,
}

/// A decision, as an event records it.
#[derive(Clone, Debug, Serialize)]
pub struct ApprovalRecord {
    id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    decision: Option<Decision>,
    #[serde(skip_serializing_if = "Option::is_none")]
    by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    /// Whether the call ran under a standing grant from that request.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    grant: bool,
}

impl From<&ApprovalRequest> for ApprovalRecord {
    fn from(request: &ApprovalRequest) -> Self {
        Self {
            id: request.metadata.name.clone().unwrap_or_default(),
            decision: request.spec.decision,
            by: request.spec.decided_by.clone(),
            at: request.status.as_ref().and_then(|status| Some(status.decided_at.as_ref()?.0)),
            note: request.spec.note.as_deref().map(|note| Detector::default().mask("", note).into_owned()),
            grant: false,
        }
    }
}

impl From<&Grant> for ApprovalRecord {
    fn from(grant: &Grant) -> Self {
        let (id, by) = (grant.request.clone(), Some(grant.by.clone()));
        Self { id, decision: Some(Decision::Approved), by, at: Some(grant.since), note: None, grant: true }
    }
}

impl Default for Outcome {
    fn default() -> Self {
        Self {
            verdict: Verdict::Allow,
            reason: None,
            rule: None,
            detail: None,
            score: None,
            approval: None,
            status: None,
            result: None,
            replayed: false,
            timings: Timings::default(),
            trace_id: None,
        }
    }
}

impl Outcome {
    /// Makes this a `BLOCK` or `SHADOW_BLOCK`.
    pub fn refused(&mut self, verdict: Verdict, refusal: &Refusal) {
        (self.verdict, self.reason) = (verdict, Some(refusal.reason.name().into()));
        (self.rule, self.detail) = (refusal.rule.clone(), Some(refusal.detail.clone()));
    }

    /// Makes this an `ESCALATE` or `SHADOW_ESCALATE`.
    pub fn held(&mut self, verdict: Verdict, hold: &Hold) {
        (self.verdict, self.reason) = (verdict, Some(hold.reason.clone().into()));
        (self.rule, self.detail) = (hold.rule.as_deref().map(Into::into), Some(hold.message.clone()));
    }

    /// Records what would have stopped a call that goes on.
    pub fn shadowed(&mut self, findings: &Findings) {
        match (&findings.shadow_block, &findings.shadow_hold) {
            (Some(refusal), _) => self.refused(Verdict::ShadowBlock, refusal),
            (None, Some(hold)) => self.held(Verdict::ShadowEscalate, hold),
            (None, None) => {}
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Who<'a> {
    agent: &'a str,
    agent_id: &'a str,
    session: Option<Cow<'a, str>>,
    policy: &'a str,
    revision: Option<&'a str>,
}

/// A call, from the wire or from an ApprovalRequest.
struct What<'a> {
    method: &'a str,
    tool: Option<&'a str>,
    path: Option<&'a str>,
    query: &'a Json<'a>,
    args: Option<&'a Json<'a>>,
    /// A body that has no `args`.
    opaque: Option<&'a [u8]>,
    is_form: bool,
    body: &'a [u8],
    intent: Option<&'a str>,
}

impl Subject {
    /// `detector` may be nothing if the egress scan found nothing to mask.
    pub fn new(
        policy: &Policy,
        caller: &Caller,
        call: &Call,
        detector: Option<Detector>,
        keys: &Keyring,
    ) -> Self {
        let session =
            call.session.map(|session| policy.egress.detector(&Default::default()).mask("", session));
        let who = Who {
            agent: &caller.name,
            agent_id: &caller.id,
            session,
            policy: &policy.key,
            revision: Some(&policy.revision),
        };
        let what = What {
            method: call.method,
            tool: call.name(),
            path: call.path().map(|path| path.raw),
            query: &call.query,
            args: call.args(),
            opaque: matches!(call.payload, Payload::Opaque).then_some(call.body),
            is_form: matches!(call.payload, Payload::Form(_)),
            body: call.body,
            intent: call.intent,
        };
        Self::render(&who, &what, detector, keys)
    }

    /// The subject of a request that a door could not read as one call.
    pub fn unread(policy: &Policy, caller: &Caller, method: &str) -> Self {
        let mut out = Vec::new();
        members(
            &Who {
                agent: &caller.name,
                agent_id: &caller.id,
                session: None,
                policy: &policy.key,
                revision: Some(&policy.revision),
            },
            &mut out,
        );
        member(
            "call",
            Some(serde_json::json!({"method": crate::text::head(&Detector::default().mask("", method), 32)})),
            &mut out,
        );
        Self(out)
    }

    /// The subject of a held call whose agent is not here. The policy may be gone too.
    pub fn of_request(
        request: &ApprovalRequest,
        policy: Option<&Policy>,
        detector: Detector,
        keys: &Keyring,
    ) -> Self {
        let held = &request.spec.call;
        let who = Who {
            agent: &held.agent,
            agent_id: &held.agent_id,
            session: held.session.as_deref().map(|session| detector.mask("", session)),
            policy: &request.policy_key(),
            revision: policy.map(|policy| policy.revision.as_str()),
        };
        let body = held.body.as_bytes();
        let args =
            Json::parse(body, DEFAULT_DEPTH).ok().or_else(|| form(body).ok().filter(|_| held.is_form()));
        let query = form(held.url.split_once('?').unwrap_or_default().1.as_bytes());
        let what = What {
            method: &held.method,
            tool: held.tool.as_deref(),
            path: held.path.as_deref(),
            query: &query.unwrap_or_else(|_| crate::json::Value::Null.into()),
            args: args.as_ref(),
            opaque: Some(body).filter(|body| args.is_none() && !body.is_empty()),
            is_form: held.is_form(),
            body,
            intent: held.intent.as_deref(),
        };
        // The policy's own patterns went with it, so nothing could be masked as it asked.
        if policy.is_none() {
            let bare = What {
                query: &crate::json::Value::Null.into(),
                args: None,
                opaque: None,
                is_form: false,
                intent: None,
                ..what
            };
            return Self::render(&Who { session: None, ..who }, &bare, Some(detector), keys);
        }
        Self::render(&who, &what, Some(detector), keys)
    }

    fn render(who: &Who, what: &What, detector: Option<Detector>, keys: &Keyring) -> Self {
        let mut out = Vec::with_capacity(1024);
        members(who, &mut out);
        let masked = Masked::new(detector, CALL_BUDGET, LONGEST_STRING);
        out.extend_from_slice(br#","call":{"method":"#);
        value(&masked.text("", what.method), &mut out);
        for (key, text) in [("tool", what.tool), ("path", what.path), ("intent", what.intent)] {
            member(key, text.map(|text| masked.text("", text)), &mut out);
        }
        member(
            "query",
            Some(what.query).filter(|query| !query.members().is_empty()).map(|query| masked.json(query)),
            &mut out,
        );
        member("args", what.args.map(|args| masked.json(args)), &mut out);
        member("form", what.is_form.then_some(true), &mut out);
        member("body", what.opaque.map(|body| masked.opaque(body)), &mut out);
        // What was cut may have held the data.
        member(
            "masked",
            (masked.hid_something() || detector.is_some() && masked.was_cut()).then_some(true),
            &mut out,
        );
        if masked.was_cut() {
            // Keyed, so that it cannot be used to guess what was masked.
            let digest =
                keys.digest_with(|sink| [b"audit/body".as_slice(), what.body].into_iter().for_each(sink));
            member("cut", Some(Cut { bytes: what.body.len(), digest: digest.to_string() }), &mut out);
        }
        out.push(b'}');
        Self(out)
    }
}

#[derive(Serialize)]
struct Cut {
    bytes: usize,
    digest: String,
}

#[derive(Serialize)]
struct Stamp {
    time: Timestamp,
    id: Uuid,
}

impl Event {
    /// The event of a call.
    pub fn call(id: Uuid, time: Timestamp, subject: &Subject, outcome: &Outcome) -> Self {
        let mut out = Vec::with_capacity(subject.0.len() + 320);
        members(&Stamp { time, id }, &mut out);
        out.push(b',');
        out.extend_from_slice(&subject.0);
        out.push(b',');
        members(outcome, &mut out);
        Self(out)
    }

    /// An event about the log itself.
    pub fn notice(id: Uuid, time: Timestamp, notice: &str) -> Self {
        let mut out = Vec::new();
        members(&Stamp { time, id }, &mut out);
        member("notice", Some(notice), &mut out);
        Self(out)
    }

    pub(super) fn members(&self) -> &[u8] {
        &self.0
    }
}

/// These types have string keys and write to memory, so serialising cannot fail.
fn value(value: &impl Serialize, out: &mut Vec<u8>) {
    let _ = serde_json::to_writer(out, value);
}

fn member(key: &str, content: Option<impl Serialize>, out: &mut Vec<u8>) {
    if let Some(content) = content {
        [b",\"", key.as_bytes(), b"\":"].iter().for_each(|part| out.extend_from_slice(part));
        value(&content, out);
    }
}

/// A struct's members without its braces.
fn members(object: &impl Serialize, out: &mut Vec<u8>) {
    let start = out.len();
    value(object, out);
    out.pop();
    out.remove(start);
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{Request, caller, keys, policy};

    fn logged(request: &Request) -> Value {
        let policy = policy("{}");
        let subject = request.with_call(|call| {
            Subject::new(&policy, &caller(&policy), call, Some(Detector::default()), &keys())
        });
        let event = Event::call(Uuid::nil(), Timestamp::UNIX_EPOCH, &subject, &Outcome::default());
        assert!(!event.members().contains(&b'\n'));
        serde_json::from_slice(&[b"{", event.members(), b"}"].concat()).unwrap()
    }

    #[test]
    fn the_call_is_logged_with_sensitive_data_masked() {
        let body = "{\n\"password\":\"Tr0ub4dor3x\",\"card\":4242424242424242,\"n\":[1,true]}";
        let event = logged(&Request::http("POST /u/a@example.com?to=b@example.com", body));
        assert_eq!(
            (&event["agent"], &event["policy"], &event["verdict"]),
            (&json!("bot"), &json!("team/p"), &json!("ALLOW"))
        );
        let args = json!({"password": "[secret]", "card": "[card]", "n": [1, true]});
        assert_eq!(
            event["call"],
            json!({"method": "POST", "path": "/u/[email]", "query": {"to": "[email]"}, "args": args, "masked": true})
        );
    }

    #[test]
    fn a_secret_among_zero_bytes_is_masked_too() {
        let shown = |body: &str| {
            logged(&Request::http("POST /a", body).header("content-type", "text/plain"))["call"]["body"]
                .clone()
        };
        let utf16: String = "password=Tr0ub4dor3x".chars().flat_map(|letter| [letter, '\0']).collect();
        assert_eq!(shown(&utf16), "password=[secret]");
        assert_eq!(shown("A=1\x004242424242424242\x002"), "A=1\0[card]\x002");
        assert_eq!(shown(&format!("{}1\x004242424242424242\x002", "\0".repeat(8))), "1[card]2");
    }

    #[test]
    fn a_large_call_is_cut_and_says_so() {
        let body = json!({"long": "word ".repeat(9000), "many": vec![1; 90_000]}).to_string();
        let call = &logged(&Request::http("POST /a", &body))["call"];
        assert!(call.to_string().len() < CALL_BUDGET + 200);
        assert_eq!(call["cut"]["bytes"], body.len());
    }
}
