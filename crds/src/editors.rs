//! The JSON Schema with which editors complete and check a GatePolicy.

use serde_json::{Value, json};

use crate::manifests::schema_of;
use crate::{API_VERSION, GatePolicy};

pub fn schema() -> Result<Value, Box<dyn std::error::Error>> {
    let root = schema_of::<GatePolicy>()?;
    let mut spec = root.pointer("/properties/spec").ok_or("no spec")?.clone();
    close(&mut spec);
    Ok(json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "GatePolicy",
        "description": root.get("description"),
        "type": "object",
        "required": ["apiVersion", "kind", "metadata"],
        // A policy's file often holds its Secrets too.
        "if": {"properties": {"kind": {"const": "GatePolicy"}}},
        "then": {"required": ["spec"], "properties": {"apiVersion": {"const": API_VERSION}, "spec": spec}},
    }))
}

/// Makes unknown fields errors, and drops the number formats that only OpenAPI knows.
fn close(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.remove("format");
    for key in ["items", "additionalProperties"] {
        schema.get_mut(key).into_iter().for_each(close);
    }
    if let Some(properties) = schema.get_mut("properties").and_then(Value::as_object_mut) {
        properties.values_mut().for_each(close);
        schema.insert("additionalProperties".into(), false.into());
    }
}
