//! The manual's page on every field of both resources.

use serde_json::Value;

use crate::manifests::schema_of;
use crate::{ApprovalRequest, GatePolicy};

const INTRODUCTION: &str = "# Reference

Generated from the Rust types by `./dev manifests`; `kubectl explain` shows the same. For completion in
an editor, point its YAML support at [`crds/gatepolicy.schema.json`](../crds/gatepolicy.schema.json).
";

pub fn page() -> Result<String, Box<dyn std::error::Error>> {
    let mut page = INTRODUCTION.to_owned();
    for (kind, schema) in
        [("GatePolicy", schema_of::<GatePolicy>()?), ("ApprovalRequest", schema_of::<ApprovalRequest>()?)]
    {
        page += &format!("\n## {kind}\n\n{}\n", text(&schema, "description"));
        for part in ["spec", "status"] {
            page += &format!("\n| Field of `{part}` | Type | Meaning |\n|---|---|---|\n");
            rows(schema.pointer(&format!("/properties/{part}")).ok_or("no such part")?, "", &mut page);
        }
    }
    Ok(page)
}

fn text<'a>(schema: &'a Value, key: &str) -> &'a str {
    schema.get(key).and_then(Value::as_str).unwrap_or_default()
}

fn rows(schema: &Value, prefix: &str, page: &mut String) {
    let required = schema.get("required").and_then(Value::as_array);
    for (name, field) in schema.get("properties").and_then(Value::as_object).into_iter().flatten() {
        let need = if required.is_some_and(|names| names.contains(&name.as_str().into())) {
            ", required"
        } else {
            ""
        };
        *page += &format!("| `{prefix}{name}` | {}{need} | {} |\n", kind(field), text(field, "description"));
        match field.get("items") {
            // Kubernetes documents these itself.
            _ if name == "conditions" => {}
            Some(items) => rows(items, &format!("{prefix}{name}[]."), page),
            None => rows(field, &format!("{prefix}{name}."), page),
        }
    }
}

fn kind(field: &Value) -> String {
    match (field.get("enum").and_then(Value::as_array), field.get("items"), field.get("additionalProperties"))
    {
        (Some(options), ..) => options
            .iter()
            .filter_map(Value::as_str)
            .map(|name| format!("`{name}`"))
            .collect::<Vec<_>>()
            .join(", "),
        (_, Some(items), _) => format!("list of {}", kind(items)),
        (.., Some(values)) => format!("map of {}", kind(values)),
        _ => text(field, "type").into(),
    }
}
