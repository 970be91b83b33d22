//! What a person is shown before deciding. Every front end formats this one value.

use std::time::Duration;

use jiff::Timestamp;
use toolgate_crds::{ApprovalRequest, Phase};

use super::lifecycle;
use crate::audit::Masked;
use crate::json::{DEFAULT_DEPTH, Json};
use crate::scan::Detector;
use crate::text::inert;

/// A request in the order in which to read it. Every string is one line of inert text.
#[derive(Debug, serde::Serialize)]
pub struct Review {
    /// The real call: the tool, or the method and full URL.
    pub call: String,
    /// Who asks, and the identity behind that name.
    pub agent: String,
    /// The policy, and for MCP the server's URL.
    pub service: String,
    /// Why it was held, a line for each cause.
    pub why: Vec<String>,
    /// When it was held.
    pub held: String,
    /// The risk score, from 0 to 1. A change of tools has none.
    pub score: Option<f64>,
    /// How the score came about.
    pub explanation: String,
    /// What the agent says that it is for.
    pub intent: Option<String>,
    /// The headers, without credentials.
    pub headers: Vec<String>,
    /// The conversation's last few calls, oldest first.
    pub recent: Vec<String>,
    /// Whether `body` is a difference, whose lines start with `+ `, `- ` or two spaces.
    pub is_diff: bool,
    /// What `body` is: the arguments, or a body and its encoding.
    pub body_title: &'static str,
    /// The whole body, laid out for reading.
    pub body: Vec<String>,
    /// How far the request has come.
    pub phase: Phase,
    /// How long is left to decide, while it is pending.
    pub time_left: Option<Duration>,
    /// The longest standing grant on offer.
    pub max_grant: Option<Duration>,
}

impl Review {
    /// The review for a place that must not hold secrets. A JSON body is masked as the egress scan read
    /// it, since a value may be a secret only by its key. The caller masks the rest as text.
    pub fn with_masked_json(request: &ApprovalRequest, now: Timestamp, detector: Detector) -> Self {
        let (mut request, masked) = (request.clone(), Masked::new(Some(detector), usize::MAX, usize::MAX));
        let body = &mut request.spec.call.body;
        let json = Json::parse(body.as_bytes(), DEFAULT_DEPTH).ok();
        if let Some(shown) = json.and_then(|json| serde_json::to_string(&masked.json(&json)).ok()) {
            *body = shown;
        }
        Self::of(&request, now)
    }

    /// The review of `request` at this moment.
    pub fn of(request: &ApprovalRequest, now: Timestamp) -> Self {
        let held = &request.spec.call;
        let policy = request.policy_key();
        let change = request.spec.tool_change.as_ref();
        let (call, service) = match &held.tool {
            _ if change.is_some() => (format!("Pin {}", held.summary), format!("{policy} ({})", held.url)),
            Some(tool) if held.method == "tools/call" => (tool.clone(), format!("{policy} ({})", held.url)),
            Some(name) => (format!("{} {name}", held.method), format!("{policy} ({})", held.url)),
            None => (format!("{} {}", held.method, held.url), policy),
        };
        let (body_title, body) = match Json::parse(held.body.as_bytes(), DEFAULT_DEPTH) {
            _ if let Some(change) = change => ("Changes", crate::pins::difference(change)),
            _ if held.binary => ("Body (binary, in base64)", vec![held.body.clone()]),
            Ok(json) => (
                if held.tool.is_some() { "Arguments" } else { "Body" },
                json.pretty().split('\n').map(inert).collect(),
            ),
            Err(_) if held.is_form() => {
                let fields = form_urlencoded::parse(held.body.as_bytes());
                ("Body (form)", fields.map(|(key, value)| inert(&format!("{key} = {value}"))).collect())
            }
            Err(_) => ("Body", held.body.lines().map(inert).collect()),
        };
        let seconds = |from: Timestamp, to: Timestamp| {
            Duration::from_secs(from.duration_until(to).as_secs().max(0).unsigned_abs())
        };
        let phase = lifecycle::settled(request, now).phase;
        let why = |hold: &toolgate_crds::Hold| match hold.reviewers.as_str() {
            crate::verdict::DEFAULT_REVIEWERS => inert(&hold.message),
            group => inert(&format!("{} (reviewers: {group})", hold.message)),
        };
        Self {
            call: inert(&call),
            agent: inert(&format!("{} ({})", held.agent, held.agent_id)),
            service: inert(&service),
            why: held.holds.iter().map(why).collect(),
            held: format!(
                "{} ({} ago)",
                held.held_at.0,
                humantime::format_duration(seconds(held.held_at.0, now))
            ),
            score: change.is_none().then_some(held.score),
            recent: held.recent.iter().map(|call| inert(call)).collect(),
            is_diff: change.is_some(),
            explanation: inert(&held.explanation),
            intent: held.intent.as_deref().map(inert),
            headers: held.headers.iter().map(|(name, value)| inert(&format!("{name}: {value}"))).collect(),
            body_title,
            body,
            phase,
            time_left: (phase == Phase::Pending).then(|| seconds(now, held.expires_at.0)),
            max_grant: held.max_grant.as_deref().and_then(|text| crate::policy::duration(text).ok()),
        }
    }
}
