//! A request's review as Slack blocks. All that an agent or a tool wrote goes in as `plain_text`, which
//! Slack neither formats nor searches for mentions.

use jiff::Timestamp;
use serde_json::{Value, json};
use toolgate_control::approvals::key;
use toolgate_crds::{ApprovalRequest, Decision, Phase};
use toolgate_engine::approval::{Review, lifecycle};
use toolgate_engine::scan::Detector;
use toolgate_engine::text::{head, inert, shorten};

pub const APPROVE: &str = "approve";
pub const DENY: &str = "deny";

/// Slack's limits are 3,000 characters in a section and 2,000 in a field. Whole messages fail from
/// about 13,000, so the call gets 6,000 and all else less than as much again.
const SECTION: usize = 2900;
const CALL: usize = 6000;
const REMARK: usize = 600;

pub struct Message {
    /// For notifications. It holds nothing that an agent wrote.
    pub text: String,
    pub blocks: Vec<Value>,
}

fn plain(text: &str) -> Value {
    json!({"type": "plain_text", "text": text, "emoji": false})
}

fn section(text: &str) -> Value {
    json!({"type": "section", "text": plain(text)})
}

/// Our own words, and so the only bold ones.
fn heading(text: &str) -> Value {
    json!({"type": "section", "text": {"type": "mrkdwn", "text": format!("*{text}*"), "verbatim": true}})
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// The parts that must be shown whole for a person to approve: the call, its headers and its body.
fn whole_call(review: &Review, detector: Detector) -> [(&'static str, String); 3] {
    let masked = |lines: &[String]| detector.mask("", &lines.join("\n")).into_owned();
    [
        ("Call", masked(std::slice::from_ref(&review.call))),
        ("Headers", masked(&review.headers)),
        (review.body_title, masked(&review.body)),
    ]
}

/// By its size in the message, where escapes count too.
fn is_small(parts: &[(&str, String)]) -> bool {
    parts.iter().map(|(_, text)| toolgate_engine::json::quote(text).len()).sum::<usize>() <= CALL
}

pub fn fits(request: &ApprovalRequest, detector: Detector) -> bool {
    is_small(&whole_call(&Review::with_masked_json(request, Timestamp::now(), detector), detector))
}

pub fn remark(text: &str) -> Message {
    let text = shorten(text, REMARK);
    Message { text: escaped(&text), blocks: vec![section(&text)] }
}

pub fn of(request: &ApprovalRequest, detector: Detector, is_deleted: bool) -> Message {
    let (review, (namespace, name)) =
        (Review::with_masked_json(request, Timestamp::now(), detector), key(request));
    let is_open = review.phase == Phase::Pending && !is_deleted;
    let title = match review.phase {
        _ if is_deleted => "Withdrawn",
        Phase::Pending => "Approval needed",
        Phase::Approved | Phase::Executing => "Approved",
        Phase::Executed => "Approved, and run",
        Phase::Failed => "Approved, but it failed",
        Phase::Denied => "Denied",
        Phase::Expired => "Expired",
    };
    let brief =
        |label: &str, text: &str| plain(&format!("{label}: {}", shorten(&detector.mask("", text), REMARK)));
    let mut blocks = vec![json!({"type": "header", "text": plain(title)})];

    let parts = whole_call(&review, detector);
    let is_whole = is_small(&parts);
    for (label, text) in parts.iter().filter(|(_, text)| !text.is_empty()) {
        let shown = if is_whole { text.into() } else { shorten(text, REMARK) };
        let mut rest = shown.as_ref();
        blocks.push(heading(label));
        while let Some((piece, after)) =
            rest.split_at_checked(head(rest, SECTION).len()).filter(|_| !rest.is_empty())
        {
            blocks.push(section(piece));
            rest = after;
        }
    }
    let mut facts = vec![
        brief("Agent", &review.agent),
        brief("Service", &review.service),
        brief("Why", &review.why.join("; ")),
    ];
    facts.push(match review.score {
        Some(score) => brief("Score", &format!("{score}. {}", review.explanation)),
        None => brief("Meanwhile", &review.explanation),
    });
    facts.extend(review.intent.as_ref().map(|intent| brief("The agent says", intent)));
    facts.extend((!review.recent.is_empty()).then(|| brief("Before it", &review.recent.join(", "))));
    blocks.extend([json!({"type": "divider"}), json!({"type": "section", "fields": facts})]);

    let note = |text: String| json!({"type": "context", "elements": [{"type": "mrkdwn", "text": text, "verbatim": true}]});
    if is_open {
        let button = |id, label, style| json!({"type": "button", "action_id": id, "text": plain(label), "style": style, "value": request.metadata.uid});
        let buttons: Vec<_> = is_whole
            .then(|| button(APPROVE, "Approve", "primary"))
            .into_iter()
            .chain([button(DENY, "Deny", "danger")])
            .collect();
        blocks.extend((!is_whole).then(|| {
            heading("This call does not fit in Slack. To approve it, review it whole with the command below.")
        }));
        let (ends, left) = (
            request.spec.call.expires_at.0,
            humantime::format_duration(review.time_left.unwrap_or_default()),
        );
        blocks.push(json!({"type": "actions", "elements": buttons}));
        blocks.push(note(format!(
            "Time left: {left}, until <!date^{}^{{date_short_pretty}} {{time_secs}}|{ends}>. In a terminal: `kubectl approve -n {namespace} {name}`",
            ends.as_second()
        )));
    } else {
        let by = request.spec.decision.zip(request.spec.decided_by.as_deref()).map(|(decision, by)| {
            let verb = if decision == Decision::Approved { "Approved" } else { "Denied" };
            let user =
                by.strip_prefix("slack:").filter(|id| id.bytes().all(|byte| byte.is_ascii_alphanumeric()));
            user.map_or_else(
                || section(&format!("{verb} by {}", inert(by))),
                |id| note(format!("{verb} by <@{id}>")),
            )
        });
        let ending = lifecycle::settled(request, Timestamp::now())
            .message
            .or(is_deleted.then(|| "the request was deleted".into()));
        let remarks = [("Note", request.spec.note.clone()), ("Outcome", ending)]
            .into_iter()
            .filter_map(|(label, text)| Some(brief(label, &inert(&text?))));
        blocks.extend(by.into_iter().chain(remarks.map(|text| json!({"type": "section", "text": text}))));
    }
    Message { text: escaped(&format!("{title}: a call under {}", request.policy_key())), blocks }
}
