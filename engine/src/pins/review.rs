//! Putting a change of a server's tools before a person.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use toolgate_crds::{ApprovalRequest, ChangedTool, HeldCall, ToolChange};

use super::Pins;
use crate::approval::lifecycle::time;
use crate::json::{DEFAULT_DEPTH, Json};
use crate::keys::Keyring;
use crate::policy::{Caller, Policy};
use crate::scan::injection::{Level, assess};
use crate::text::{head, inert};
use crate::verdict::{DEFAULT_REVIEWERS, Reason, hold};

/// No agent waits on a change, so reviewers get longer than for a call.
const REVIEW_TIME: Duration = Duration::from_secs(7 * 24 * 3600);
/// What one request shows. The rest of a larger change follows once it is approved.
const REVIEWED_BYTES: usize = 600 << 10;

impl Pins {
    /// The request for all that is unapproved, if anything is. Every replica gives it the same name.
    pub fn request(
        &self,
        policy: &Policy,
        caller: &Caller,
        keys: &Keyring,
        now: Timestamp,
    ) -> Option<ApprovalRequest> {
        let mut size = 0;
        let changed = self.unapproved.iter().map(|(name, after)| ChangedTool {
            name: name.clone(),
            before: self.pinned.get(name).cloned(),
            after: after.clone(),
        });
        let fits = |tool: &ChangedTool| {
            let own = tool.after.len() + tool.before.as_ref().map_or(0, String::len);
            (size + own <= REVIEWED_BYTES).then(|| size += own).is_some()
        };
        let tools: Vec<_> = changed.filter(fits).collect();
        tools.first()?;
        let added = tools.iter().filter(|tool| tool.before.is_none()).count();
        let counts =
            [(tools.len() - added, "changed"), (added, "new")].into_iter().filter(|(count, _)| *count > 0);
        let counts: Vec<_> = counts
            .map(|(count, what)| format!("{count} {what} tool{}", if count == 1 { "" } else { "s" }))
            .collect();
        let moves = self.moves.to_string();
        let parts = ["tools", &self.policy, &self.url, &moves]
            .into_iter()
            .chain(tools.iter().map(|tool| tool.after.as_str()));
        let digest = keys.digest(&parts.collect::<Vec<_>>());
        let mut causes = vec![format!("the server's tools differ from their pins: {}", counts.join(", "))];
        let looks_injected = |tool: &&ChangedTool| assess(tool.after.as_bytes()).level() >= Level::Suspect;
        causes.extend(tools.iter().filter(looks_injected).take(5).map(|tool| {
            format!("the definition of `{}` may hold a prompt injection", inert(head(&tool.name, 60)))
        }));
        let call = HeldCall {
            summary: counts.join(", "),
            agent: caller.name.clone(),
            agent_id: caller.id.to_string(),
            policy: policy.name.clone(),
            method: "tools/list".into(),
            url: policy.upstream.base().into(),
            explanation: "Agents get the pinned definitions, and no new tool, until this is approved.".into(),
            holds: causes.into_iter().map(|cause| hold(Reason::ToolChanged.name(), cause)).collect(),
            reviewers: vec![DEFAULT_REVIEWERS.into()],
            held_at: time(now),
            expires_at: time(now + REVIEW_TIME),
            fingerprint: review_fingerprint(&self.policy, keys),
            policy_namespace: None,
            tool: None,
            path: None,
            headers: BTreeMap::new(),
            body: String::new(),
            binary: false,
            intent: None,
            session: None,
            recent: Vec::new(),
            score: 0.0,
            valid_for_seconds: 0,
            max_grant: None,
            sealed: None,
        };
        Some(ApprovalRequest::undecided(
            &policy.namespace,
            &digest.uuid().to_string(),
            call,
            Some(ToolChange { tools }),
        ))
    }
}

/// What all the requests about one policy's tools have as their fingerprint.
pub fn review_fingerprint(policy: &str, keys: &Keyring) -> String {
    keys.digest(&["tools", policy]).to_string()
}

/// A change as lines that start with `+ `, `- ` or two spaces.
pub(crate) fn difference(change: &ToolChange) -> Vec<String> {
    // With sorted keys, unless that would hide a repeated one.
    let laid_out = |text: &str| {
        let is_plain = Json::parse(text.as_bytes(), DEFAULT_DEPTH).is_ok();
        let sorted = serde_json::from_str::<Value>(text).ok().filter(|_| is_plain);
        sorted.map_or_else(|| format!("{text}\n"), |value| format!("{value:#}\n"))
    };
    let mut lines = Vec::new();
    for tool in &change.tools {
        lines.push(format!(
            "  {} ({})",
            inert(&tool.name),
            if tool.before.is_some() { "changed" } else { "new" }
        ));
        let (before, after) =
            (tool.before.as_deref().map(laid_out).unwrap_or_default(), laid_out(&tool.after));
        let compared = similar::TextDiff::from_lines(&before, &after);
        lines.extend(
            compared
                .iter_all_changes()
                .map(|line| format!("{}   {}", line.tag(), inert(line.value().trim_end_matches('\n')))),
        );
    }
    lines
}
