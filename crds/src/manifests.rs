//! Generates the files that follow from the Rust types.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::{ApprovalRequest, GROUP, GatePolicy};

const SCHEMA: &str = "/spec/versions/0/schema/openAPIV3Schema";
const KEEP_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";
const HEADER: &str = "# Generated from the Rust types by `./dev manifests`.\n";

/// The manifests that are written by hand.
const WRITTEN: [(&str, &str); 3] = [
    ("admission-decisions.yaml", include_str!("../manifests/admission-decisions.yaml")),
    ("optional/admission-stamp.yaml", include_str!("../manifests/optional/admission-stamp.yaml")),
    ("rbac.yaml", include_str!("../manifests/rbac.yaml")),
];

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Each generated file's path from the project's root, and its content. Helm reads only what is
/// inside the chart, so that gets a copy of every manifest.
pub fn generate() -> Result<Vec<(String, String)>> {
    let mut files =
        vec![("crds/gatepolicy.schema.json".to_owned(), format!("{:#}\n", crate::editors::schema()?))];
    files.push(("docs/reference.md".into(), crate::reference::page()?));
    let in_chart = |name: &str| format!("charts/toolgate/files/manifests/{name}");
    for (name, content) in manifests()? {
        files.extend([(format!("crds/manifests/{name}"), content.clone()), (in_chart(name), content)]);
    }
    files.extend(WRITTEN.map(|(name, content)| (in_chart(name), content.to_owned())));
    Ok(files)
}

/// The OpenAPI schema of a resource, with its descriptions as single lines.
pub(crate) fn schema_of<K: CustomResourceExt>() -> Result<Value> {
    let mut schema = serde_json::to_value(K::crd())?.pointer_mut(SCHEMA).ok_or("no schema")?.take();
    tidy(&mut schema);
    Ok(schema)
}

fn manifests() -> Result<Vec<(&'static str, String)>> {
    let mut policies = serde_json::to_value(GatePolicy::crd())?;
    let root = policies.pointer_mut(SCHEMA).ok_or("no schema")?;
    let field_checks = field_checks(root.pointer("/properties/spec").ok_or("no spec")?);
    root.pointer_mut("/properties/spec").into_iter().for_each(keep_unknown_fields);
    set(root, KEEP_UNKNOWN, true.into());

    let mut approvals = serde_json::to_value(ApprovalRequest::crd())?;
    let root = approvals.pointer_mut(SCHEMA).ok_or("no schema")?;
    set(root, "x-kubernetes-validations", approval_rules());
    set(root.pointer_mut("/properties/status").ok_or("no status")?, "default", json!({"phase": "Pending"}));

    let files = [
        ("crd-gatepolicies.yaml", vec![policies]),
        ("crd-approvalrequests.yaml", vec![approvals]),
        ("admission-fields.yaml", field_checks),
    ];
    files
        .into_iter()
        .map(|(name, mut documents)| {
            documents.iter_mut().for_each(tidy);
            Ok((name, format!("{HEADER}{}", serde_saphyr::to_string_multiple(&documents)?)))
        })
        .collect()
}

fn set(object: &mut Value, key: &str, value: Value) {
    object.as_object_mut().map(|members| members.insert(key.into(), value));
}

/// The rules that need no knowledge of the user, and so hold even without the admission policies.
/// They stand at the root, because a rule on an absent field is skipped.
fn approval_rules() -> Value {
    let phase = "self.?status.?phase.orValue('Pending')";
    let old_phase = "oldSelf.?status.?phase.orValue('Pending')";
    // Pairs, because the API server cannot bound the cost of comparing or joining these strings.
    let steps = json!([
        ["Pending", "Pending"],
        ["Pending", "Approved"],
        ["Pending", "Denied"],
        ["Pending", "Expired"],
        ["Pending", "Executing"],
        ["Approved", "Approved"],
        ["Approved", "Executing"],
        ["Approved", "Expired"],
        ["Executing", "Executing"],
        ["Executing", "Executed"],
        ["Executing", "Failed"],
        ["Denied", "Denied"],
        ["Expired", "Expired"],
        ["Executed", "Executed"],
        ["Failed", "Failed"],
    ]);
    let rules = [
        ("self.spec.call == oldSelf.spec.call".to_owned(), "the held call cannot be edited"),
        (
            "has(self.spec.toolChange) ? has(oldSelf.spec.toolChange) && self.spec.toolChange == oldSelf.spec.toolChange : !has(oldSelf.spec.toolChange)".into(),
            "the change of tools cannot be edited",
        ),
        ("!has(oldSelf.spec.decision) || self.spec == oldSelf.spec".into(), "a decision is final"),
        (
            format!("has(oldSelf.spec.decision) || !has(self.spec.decision) || {old_phase} == 'Pending'"),
            "the request has expired and can no longer be decided",
        ),
        (
            "has(self.spec.decision) || !(has(self.spec.decidedBy) || has(self.spec.note) || has(self.spec.grantFor))"
                .into(),
            "decidedBy, note and grantFor can be set only together with decision",
        ),
        (
            "!has(self.spec.grantFor) || self.spec.?decision.orValue('Approved') == 'Approved'".into(),
            "grantFor goes only with an approval",
        ),
        (
            "!has(self.spec.grantFor) || duration(self.spec.grantFor) <= duration(self.spec.call.?maxGrant.orValue('0s'))"
                .into(),
            "grantFor is longer than the policy's approval.maxGrant allows",
        ),
        (
            format!(
                "{phase} in ['Pending', 'Expired'] || \
                 self.spec.?decision.orValue('') == ({phase} == 'Denied' ? 'Denied' : 'Approved')"
            ),
            "status.phase follows spec.decision and cannot be set by hand",
        ),
        (
            format!("[{old_phase}, {phase}] in {steps}"),
            "status.phase only moves forward",
        ),
    ];
    rules.into_iter().map(|(rule, message)| json!({"rule": rule, "message": message})).collect()
}

/// The API server drops unknown fields unless the client asks for strictness, which Helm and
/// Argo CD need not. A dropped `require_approval` would open the gate, so they are kept for the
/// operator to reject.
fn keep_unknown_fields(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    if let Some(properties) = schema.get_mut("properties").and_then(Value::as_object_mut) {
        properties.values_mut().for_each(keep_unknown_fields);
        schema.insert(KEEP_UNKNOWN.into(), true.into());
    }
    schema.get_mut("items").into_iter().for_each(keep_unknown_fields);
}

/// An admission policy that refuses those unknown fields at once, for every client.
fn field_checks(spec: &Value) -> Vec<Value> {
    let top = ["apiVersion", "kind", "metadata", "spec", "status"];
    let mut validations = vec![field_check("the top level", &top, &[], "optional.of(dyn(object))")];
    collect_field_checks(spec, "spec", &[], "optional.of(dyn(object.spec))", &mut validations);
    let name = "toolgate-policy-fields";
    let api = "admissionregistration.k8s.io/v1";
    let resources = json!({
        "apiGroups": [GROUP],
        "apiVersions": ["*"],
        "operations": ["CREATE", "UPDATE"],
        "resources": ["gatepolicies"],
    });
    vec![
        json!({
            "apiVersion": api, "kind": "ValidatingAdmissionPolicy", "metadata": {"name": name},
            "spec": {"matchConstraints": {"resourceRules": [resources]}, "validations": validations},
        }),
        json!({
            "apiVersion": api, "kind": "ValidatingAdmissionPolicyBinding", "metadata": {"name": name},
            "spec": {"policyName": name, "validationActions": ["Deny"]},
        }),
    ]
}

/// `here` is a CEL optional for the value at `place`, within a loop over each of `lists`.
fn collect_field_checks(schema: &Value, place: &str, lists: &[String], here: &str, checks: &mut Vec<Value>) {
    if let Some(items) = schema.get("items") {
        let lists = [lists, &[format!("{here}.orValue([])")]].concat();
        return collect_field_checks(items, &format!("{place}[]"), &lists, "optional.of(dyn(o))", checks);
    }
    let Some(properties) = schema.get("properties").and_then(Value::as_object) else { return };
    checks.push(field_check(place, &properties.keys().map(String::as_str).collect::<Vec<_>>(), lists, here));
    for (name, property) in properties {
        collect_field_checks(
            property,
            &format!("{place}.{name}"),
            lists,
            &format!("{here}[?'{name}']"),
            checks,
        );
    }
}

fn field_check(place: &str, known: &[&str], lists: &[String], here: &str) -> Value {
    let innermost = format!("dyn({here}.orValue({{}})).filter(k, !(k in {}))", json!(known));
    let first_of =
        |inner, list| format!("dyn({list}).map(o, {inner}).filter(u, size(u) > 0)[?0].orValue([])");
    let unknown = lists.iter().rev().fold(innermost, first_of);
    json!({
        "expression": format!("size({unknown}) == 0"),
        "messageExpression": format!("'unknown field `' + string({unknown}[0]) + '` in {place}; it takes {}'", known.join(", ")),
    })
}

/// Joins the lines of each description, since `kubectl explain` wraps them again. Drops `nullable`,
/// so that the API server treats a field left blank as absent, as standalone does.
fn tidy(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.remove("nullable");
            if let Some(Value::String(text)) = members.get_mut("description") {
                *text = text.split_whitespace().collect::<Vec<_>>().join(" ");
            }
            if let Some(Value::Array(options)) = members.get_mut("enum") {
                options.retain(|option| !option.is_null());
            }
            members.values_mut().for_each(tidy);
        }
        Value::Array(items) => items.iter_mut().for_each(tidy),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checked_in_manifests_match_the_types() {
        for (name, expected) in generate().unwrap() {
            let path = format!("{}/../{name}", env!("CARGO_MANIFEST_DIR"));
            assert!(
                std::fs::read_to_string(path).unwrap() == expected,
                "{name} is stale: run `./dev manifests`"
            );
        }
    }

    #[test]
    fn every_field_has_a_description() {
        fn check(schema: &Value, place: &str) -> usize {
            let properties = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
            let fields = properties.map(|(name, field)| {
                let place = format!("{place}.{name}");
                assert!(field["description"].as_str().is_some_and(|text| text.len() > 10), "{place}");
                1 + check(field, &place)
            });
            fields.sum::<usize>() + schema.get("items").map_or(0, |items| check(items, place))
        }
        for crd in [GatePolicy::crd(), ApprovalRequest::crd()] {
            let crd = serde_json::to_value(crd).unwrap();
            assert!(check(crd.pointer(SCHEMA).unwrap(), "") > 30);
        }
    }
}
