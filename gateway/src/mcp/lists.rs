//! Showing an agent only what it may use. The entries that stay are not changed by a byte.

use serde_json::value::RawValue;
use toolgate_engine::call::mcp::Feature;
use toolgate_engine::json::splice;
use toolgate_engine::rules::{Listing, listing};
use toolgate_engine::scan::ingress::{Checks, Inspection, Mark};
use toolgate_engine::verdict::{Ran, Refusal};

use super::message::Names;
use super::{Exchange, Message, tasks};
use crate::Gateway;
use crate::catalog::Route;
use crate::metrics::Check;

/// Filters and scans a list, or answers nothing if the message is not one.
pub async fn filter(
    gateway: &Gateway,
    route: &Route,
    exchange: &Exchange,
    body: &[u8],
    message: Option<&Message<'_>>,
    checks: &Checks<'_>,
) -> Result<Option<Inspection>, Refusal> {
    let unreadable = || {
        gateway
            .metrics
            .failed(Check::Result, "the list cannot be read, so it cannot be filtered")
            .ran(Ran::Yes)
    };
    if message.is_none() && exchange.lists && memchr::memmem::find(body, br#""result""#).is_some() {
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
        let mut kept = Vec::new();
        for entry in &entries {
            let Names { name, uri, uri_template, task_id } = Names::of(entry);
            let name = if feature == Some(Feature::Resource) { uri.or(uri_template) } else { name };
            let shown = match (feature, name, task_id) {
                (Some(feature), Some(name), _) if policy.shadow => {
                    listing(policy, &route.caller, feature, &name).max(Listing::Shown)
                }
                (Some(feature), Some(name), _) => listing(policy, &route.caller, feature, &name),
                (None, _, Some(task)) if tasks::is_own(gateway, route, &task).await? => Listing::Shown,
                _ => Listing::Hidden,
            };
            let poisoned = (shown == Listing::Shown).then(|| checks.screen(entry.get().as_bytes())).flatten();
            match (shown, poisoned) {
                (Listing::Hidden, _) => {}
                (_, Some(_)) if !policy.shadow => inspection.mark = Some(Mark::Redacted),
                (_, poisoned) => {
                    inspection.refusal = inspection.refusal.or(poisoned);
                    kept.push(entry.get());
                }
            }
        }
        blanks.push((list, "[]".to_owned()));
        edits.extend((kept.len() < entries.len()).then(|| (list, format!("[{}]", kept.join(",")))));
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
