//! Sorting a live MCP server's tools.

use anyhow::Result;
use serde_json::{Value, json};
use toolgate_crds::Protocol;
use toolgate_engine::rules::lint::Tool;
use toolgate_engine::scan::injection::{self, Level};
use toolgate_engine::text::name_words;
use toolgate_gateway::survey;

use super::{DESTROYING, Plan, Rule, Treatment, compile, literal};

const READING: [&str; 10] =
    ["get", "list", "read", "search", "find", "describe", "show", "view", "lookup", "count"];
const JOINING: [&str; 3] = ["and", "or", "then"];

/// Annotations are only hints, so a name that says worse wins.
fn treatment(tool: &Tool) -> Treatment {
    let hint =
        |name: &str| tool.definition.pointer(&format!("/annotations/{name}Hint")).and_then(Value::as_bool);
    let words = name_words(&tool.name);
    let says = |these: &[&str]| words.iter().any(|word| these.contains(&word.as_str()));
    let reads_by_name = words.first().is_some_and(|verb| READING.contains(&verb.as_str())) && !says(&JOINING);
    match (hint("readOnly"), hint("destructive")) {
        _ if injection::assess(tool.definition.to_string().as_bytes()).level() == Level::Confident => {
            Treatment::Closed
        }
        _ if says(&DESTROYING) && !reads_by_name => Treatment::Destructive,
        (Some(true), _) => Treatment::Read,
        (_, Some(true)) => Treatment::Destructive,
        (None, _) if reads_by_name => Treatment::Read,
        _ => Treatment::Write,
    }
}

pub(super) async fn plan(url: &str, token: Option<&str>) -> Result<Plan> {
    let auth = token.map(|_| json!({"bearer": {"secretRef": {"name": "token", "key": "token"}}}));
    let policy = compile(
        &json!({"upstream": {"protocol": "MCP", "url": url, "auth": auth}}),
        token.unwrap_or_default(),
    )?;
    let mut tools: Vec<_> =
        survey::tools(&policy).await?.iter().map(|tool| (literal(&tool.name), treatment(tool))).collect();
    tools.sort_by(|a, b| a.0.cmp(&b.0));
    tools.dedup();
    let rule = |(name, treatment, comment)| {
        let names = tools.iter().filter(|(_, own)| *own == treatment).map(|(name, _)| name.clone());
        Rule { name, comment, selects: vec![("tools", names.collect())], treatment }
    };
    let rules = [
        (
            "read",
            Treatment::Read,
            "Sorted by the server's own hints and by name. Check that these really only read.",
        ),
        ("write", Treatment::Write, "These change something, or do not say that they do not."),
        ("destroy", Treatment::Destructive, "These delete, overwrite or run things."),
        ("poisoned", Treatment::Closed, "The descriptions of these look like prompt injections."),
    ];
    let title = policy.upstream.url.domain().unwrap_or_default().into();
    Ok(Plan { protocol: Protocol::Mcp, url: url.into(), title, auth: None, rules: rules.map(rule).into() })
}
