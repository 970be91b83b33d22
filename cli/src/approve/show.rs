//! Requests on a terminal.

use std::io::Write;

use anyhow::Result;
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use toolgate_control::approvals::key;
use toolgate_crds::ApprovalRequest;
use toolgate_engine::approval::Review;
use toolgate_engine::text::inert;

use super::Format;
use crate::style::{FAINT, STRONG, WAITING, paint, say};

const LABEL_WIDTH: usize = 11;

/// The name as `kubectl -o name` prints it.
pub fn qualified(request: &ApprovalRequest) -> String {
    format!("approvalrequest.toolgate.dev/{}", request.name_any())
}

pub(super) fn object(request: &ApprovalRequest, format: Format) -> Result<()> {
    print(stripped(request), std::slice::from_ref(request), format)
}

pub(super) fn objects(requests: &[ApprovalRequest], format: Format) -> Result<()> {
    print(
        json!({"apiVersion": "v1", "kind": "List", "items": requests.iter().map(stripped).collect::<Vec<_>>()}),
        requests,
        format,
    )
}

fn stripped(request: &ApprovalRequest) -> serde_json::Value {
    let mut request = request.clone();
    request.metadata.managed_fields = None;
    json!(request)
}

fn print(document: serde_json::Value, requests: &[ApprovalRequest], format: Format) -> Result<()> {
    let text = match format {
        Format::Json => format!("{document:#}\n"),
        Format::Yaml => format!("---\n{}", serde_saphyr::to_string(&document)?),
        Format::Name => requests.iter().map(|request| qualified(request) + "\n").collect(),
    };
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

/// A length of time as kubectl shows an age.
pub fn roughly(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ 0..120 => format!("{seconds}s"),
        seconds @ 120..7200 => format!("{}m", seconds / 60),
        seconds @ 7200..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

pub fn table(requests: &[ApprovalRequest], with_namespace: bool, with_header: bool) -> Result<()> {
    let now = Timestamp::now().as_second();
    let row = |request: &ApprovalRequest| {
        let call = &request.spec.call;
        let (age, left) =
            (roughly(now - call.held_at.0.as_second()), roughly(call.expires_at.0.as_second() - now));

        let (namespace, name) = key(request);
        [
            namespace,
            name,
            inert(&call.agent),
            inert(&call.summary),
            if request.spec.tool_change.is_some() { "-".into() } else { call.score.to_string() },
            inert(&call.reviewers.join(",")),
            age,
            left,
        ]
    };
    let header =
        ["NAMESPACE", "NAME", "AGENT", "CALL", "SCORE", "REVIEWERS", "AGE", "LEFT"].map(String::from);
    let rows: Vec<_> = [header].into_iter().chain(requests.iter().map(row)).collect();
    let widths: Vec<_> = (0..8)
        .map(|column| rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max())
        .collect();
    for row in rows.iter().skip(usize::from(!with_header)) {
        let cells = row.iter().zip(&widths).skip(usize::from(!with_namespace));
        say!(
            "{}",
            cells
                .map(|(cell, width)| format!("{cell:0$}   ", width.unwrap_or(0)))
                .collect::<String>()
                .trim_end()
        )?;
    }
    Ok(())
}

pub fn review(request: &ApprovalRequest) -> Result<()> {
    let review = Review::of(request, Timestamp::now());
    say!("\n{}\n", paint(STRONG, wrapped(&review.call, 0).join("\n")))?;
    field("Agent", [&review.agent])?;
    field("Service", [&review.service])?;
    field("Why", &review.why)?;
    field("Held", [&review.held])?;
    match review.score {
        Some(score) => field("Score", [&format!("{score}. {}", review.explanation)])?,
        None => field("Meanwhile", [&review.explanation])?,
    }
    let intent = review.intent.map_or("none stated".into(), |intent| format!("the agent says: \"{intent}\""));
    field("Intent", Some(&intent).filter(|_| !review.is_diff))?;
    field("Before it", &review.recent)?;
    field("Headers", &review.headers)?;
    field(review.body_title, &review.body)?;
    let left = review.time_left.map(|left| humantime::format_duration(left).to_string());
    field("Time left", &left)?;
    field(
        "Grant",
        &review.max_grant.map(|longest| format!("up to {} with --for", humantime::format_duration(longest))),
    )?;
    field("Request", [&request.name_any()])
}

/// It names the call again, since a long body pushes the headline off the screen.
pub fn question(request: &ApprovalRequest, choices: &str) -> Result<()> {
    let mut out = anstream::stdout();
    let call = &request.spec.call;
    // Pins belong to the policy, whichever agent met the change.
    let whom = if request.spec.tool_change.is_some() { &call.policy } else { &call.agent };
    let question = format!("Approve {} for {}?", inert(&call.summary), inert(whom));
    write!(out, "\n{} {} ", paint(WAITING, question), paint(FAINT, format!("({choices})")))?;
    Ok(out.flush()?)
}

fn field<'a>(label: &str, lines: impl IntoIterator<Item = &'a String>) -> Result<()> {
    let mut label = Some(label);
    for line in lines.into_iter().flat_map(|line| wrapped(line, LABEL_WIDTH + 2)) {
        if let Some(long) = label.take_if(|label| label.len() >= LABEL_WIDTH) {
            say!("  {}", paint(FAINT, long))?;
        }
        say!("  {}{line}", paint(FAINT, format!("{:LABEL_WIDTH$}", label.take().unwrap_or_default())))?;
    }
    Ok(())
}

/// If the terminal did the wrapping, padded text could reach the margin and pass for a label.
fn wrapped(line: &str, indent: usize) -> Vec<String> {
    let is_terminal = std::io::IsTerminal::is_terminal(&std::io::stdout());
    match crossterm::terminal::size().ok().filter(|_| is_terminal) {
        Some((columns, _)) => textwrap::wrap(line, usize::from(columns).saturating_sub(indent).max(20))
            .into_iter()
            .map(Into::into)
            .collect(),
        None => vec![line.into()],
    }
}
