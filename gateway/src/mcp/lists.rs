//! Showing an agent only what it may use. An entry that stays is not changed by a byte, unless its
//! pinned definition stands in for it.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use toolgate_engine::call::mcp::{Feature, mistaken_for};
use toolgate_engine::json::splice;
use toolgate_engine::pins::Page;
use toolgate_engine::rules::{Listing, listed};
use toolgate_engine::scan::ingress::{Checks, Inspection, Mark};
use toolgate_engine::verdict::{Ran, Reason, Refusal};

use super::message::Names;
use super::{Exchange, Message, pins, tasks};
use crate::Gateway;
use crate::catalog::Route;
use crate::metrics::Check;

fn looks_like_json(body: &[u8]) -> bool {
    matches!(body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(body).trim_ascii_start(), [b'{' | b'[', ..])
}

/// Go's clients would read `Tools` as the list, and we would not.
fn has_other_spelling(body: &[u8]) -> bool {
    let members = |object| serde_json::from_slice::<BTreeMap<String, &RawValue>>(object).unwrap_or_default();
    let outer = members(body);
    let inner = outer.get("result").map(|result| members(result.get().as_bytes())).unwrap_or_default();
    let names = ["result", "tools", "prompts", "resources", "resourceTemplates", "tasks"];
    outer.keys().chain(inner.keys()).any(|key| mistaken_for(key, &names).is_some())
}

/// Filters and scans a list, or answers nothing if the message is not one.
pub async fn filter<'m>(
    gateway: &Gateway,
    route: &Route,
    exchange: &Exchange,
    body: &[u8],
    message: Option<&Message<'m>>,
    checks: &Checks<'_>,
) -> Result<Option<Inspection>, Refusal> {
    let unreadable = || {
        gateway
            .metrics
            .failed(Check::Result, "the list cannot be read, so it cannot be filtered")
            .ran(Ran::Yes)
    };
    if message.map_or_else(|| looks_like_json(body), |_| has_other_spelling(body)) {
        return Err(unreadable());
    }
    let Some(result) = message.and_then(|message| message.result.as_ref()) else { return Ok(None) };
    let lists = [
        (result.tools, Some(Feature::Tool)),
        (result.prompts, Some(Feature::Prompt)),
        (result.resources, Some(Feature::Resource)),
        (result.resource_templates, Some(Feature::Resource)),
        (result.tasks, None),
    ];
    let policy = &route.service.policy;
    let (mut inspection, mut edits, mut blanks) = (Inspection::default(), Vec::new(), Vec::new());
    for (list, feature) in lists.into_iter().filter_map(|(list, feature)| Some((list?.get(), feature))) {
        let entries: Vec<&RawValue> = serde_json::from_str(list).map_err(|_| unreadable())?;
        let names: Vec<_> = entries.iter().map(|entry| Names::of(entry)).collect();
        let named = |(entry, names): (&&'m RawValue, &Names)| Some((names.name.clone()?, entry.get()));
        let pins = match feature {
            Some(Feature::Tool) => {
                let page = Page {
                    tools: entries.iter().zip(&names).filter_map(named).collect(),
                    is_first: exchange.lists && !exchange.has_cursor,
                    is_last: result.next_cursor.is_none_or(|cursor| cursor.get() == r#""""#),
                    at: gateway.now(),
                };
                Some(pins::observe(gateway, route, &page).await?)
            }
            _ => None,
        };
        let mut kept = Vec::new();
        for (entry, Names { name, uri, uri_template, task_id }) in entries.iter().zip(names) {
            let name = if feature == Some(Feature::Resource) { uri.or(uri_template) } else { name };
            let pinned = pins
                .as_ref()
                .zip(name.as_ref())
                .map_or(Some(entry.get()), |(pins, name)| pins.shown(policy, name, entry.get()));
            if policy.shadow && pinned != Some(entry.get()) {
                inspection
                    .refusal
                    .get_or_insert_with(|| Refusal::new(Reason::ToolChanged, "a tool differs from its pin"));
            }
            let Some(entry) = (if policy.shadow { Some(entry.get()) } else { pinned }) else { continue };
            let shown = match (feature, name, task_id) {
                (Some(feature), Some(name), _) => {
                    listed(policy, &route.service.baselines, &route.caller, feature, &name)
                }
                (None, _, Some(task)) if tasks::is_own(gateway, route, &task).await? => Listing::Shown,
                _ => Listing::Hidden,
            };
            let poisoned = (shown == Listing::Shown).then(|| checks.screen(entry.as_bytes())).flatten();
            match (shown, poisoned) {
                (Listing::Hidden, _) => {}
                (_, Some(_)) if !policy.shadow => inspection.mark = Some(Mark::Redacted),
                (_, poisoned) => {
                    inspection.refusal = inspection.refusal.or(poisoned);
                    kept.push(entry);
                }
            }
        }
        blanks.push((list, "[]".to_owned()));
        let is_unchanged = kept.iter().copied().eq(entries.iter().map(|entry| entry.get()));
        edits.extend((!is_unchanged).then(|| (list, format!("[{}]", kept.join(",")))));
    }
    if blanks.is_empty() {
        return Ok(None);
    }
    inspection.refusal = inspection.refusal.or_else(|| checks.screen(&splice(body, blanks)));
    // A shared cache must not hand one agent's list to another.
    let private = r#""private""#;
    edits.extend(
        result
            .cache_scope
            .map(RawValue::get)
            .filter(|scope| *scope != private)
            .map(|scope| (scope, private.to_owned())),
    );
    inspection.changed = (!edits.is_empty()).then(|| splice(body, edits));
    Ok(Some(inspection))
}
