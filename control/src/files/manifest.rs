//! The policies and Secrets in one file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;
use toolgate_crds::{API_VERSION, CREDENTIAL_LABEL, GROUP};
use toolgate_engine::policy::{Problem, is_name};
use toolgate_engine::scan::Detector;
use toolgate_engine::text::{inert, shorten, suggest};

use super::yaml;

const METADATA: [&str; 15] = [
    "name",
    "namespace",
    "labels",
    "annotations",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "managedFields",
    "ownerReferences",
    "finalizers",
    "generateName",
    "selfLink",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
];

/// A Secret's values, by key.
pub type SecretData = BTreeMap<String, Vec<u8>>;

/// Something wrong at a place in a file.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    /// The file.
    pub path: PathBuf,
    /// The line, if the fault is not with the file as a whole.
    pub line: Option<u64>,
    /// The field, the fault and the remedy.
    pub message: String,
    /// The line's text, unless it could show a secret.
    pub snippet: Option<String>,
}

impl std::fmt::Display for Fault {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        write!(out, "{}{line}: {}", self.path.display(), inert(&self.message))
    }
}

/// Where an object stands in its file: the document, and its place in any `List`.
#[derive(Clone)]
pub struct Place(usize, String);

pub struct Object<T> {
    pub namespace: String,
    pub name: String,
    pub place: Place,
    pub content: T,
}

pub struct Manifest {
    path: PathBuf,
    text: String,
    /// Each with its `spec`, unchecked.
    pub policies: Vec<Object<Value>>,
    pub secrets: Vec<Object<SecretData>>,
    /// The Secrets that a policy in a cluster could not name.
    pub unlabelled: Vec<(String, String)>,
    /// The documents that hold `cases`, for `toolgate test`.
    pub suites: Vec<(Place, Value)>,
    /// What is wrong with the objects that are left out.
    pub faults: Vec<Fault>,
}

impl Manifest {
    pub fn read(path: &Path) -> Result<Self, Fault> {
        let fault = |line, message| Fault { path: path.into(), line, message, snippet: None };
        let bytes = std::fs::read(path).map_err(|error| fault(None, format!("cannot be read: {error}")))?;
        let text = encoding_rs::UTF_8.decode(&bytes).0.into_owned();
        let documents = yaml::documents(&text).map_err(|(line, message)| fault(Some(line), message))?;
        let mut manifest = Self {
            path: path.into(),
            text,
            policies: Vec::new(),
            secrets: Vec::new(),
            unlabelled: Vec::new(),
            suites: Vec::new(),
            faults: Vec::new(),
        };
        for (index, document) in documents.into_iter().enumerate() {
            manifest.add(document, Place(index, String::new()));
        }
        Ok(manifest)
    }

    pub fn fault(&self, place: &Place, problem: &Problem) -> Fault {
        let line = yaml::line_of(&self.text, place.0, &format!("{}.{}", place.1, problem.field));
        let is_secret = ["data", "stringData"].contains(&problem.field.as_str());
        let text = self.text.lines().nth(line.saturating_sub(1) as usize).filter(|_| !is_secret);
        let snippet = text.map(|text| inert(&shorten(&Detector::default().mask("", text.trim_end()), 160)));
        Fault { path: self.path.clone(), line: Some(line), message: problem.to_string(), snippet }
    }

    fn add(&mut self, mut object: Value, place: Place) {
        let [version, kind] =
            ["apiVersion", "kind"].map(|key| object.get(key).and_then(Value::as_str).unwrap_or_default());
        if kind.ends_with("List") {
            let items =
                object.get_mut("items").and_then(Value::as_array_mut).map(std::mem::take).unwrap_or_default();
            return items.into_iter().enumerate().for_each(|(index, item)| {
                self.add(item, Place(place.0, format!("{}.items[{index}]", place.1)))
            });
        }
        let meant_as_policy = kind.eq_ignore_ascii_case("GatePolicy")
            || version.starts_with(GROUP) && kind != "ApprovalRequest"
            || kind.is_empty() && object.pointer("/spec/upstream").is_some();
        let added = if meant_as_policy {
            identify(&object, &place, policy).map(|policy| self.policies.push(policy))
        } else if (version, kind) == ("v1", "Secret") {
            let label = object.pointer("/metadata/labels").and_then(|labels| labels.get(CREDENTIAL_LABEL));
            identify(&object, &place, secret).map(|secret| {
                self.unlabelled.extend(
                    label
                        .is_none_or(|value| value != "true")
                        .then(|| (secret.namespace.clone(), secret.name.clone())),
                );
                self.secrets.push(secret)
            })
        } else {
            // Whatever `toolgate test` cannot read in a folder `tests` is an error there, and never skipped.
            let is_suite = object.get("cases").is_some()
                || object.is_object() && self.path.parent().is_some_and(|folder| folder.ends_with("tests"));
            self.suites.extend((is_suite && kind.is_empty()).then(|| (place.clone(), object.clone())));
            Ok(())
        };
        let fault = added.err().map(|problem| self.fault(&place, &problem));
        self.faults.extend(fault);
    }
}

fn problem(field: &str, message: impl Into<String>) -> Problem {
    Problem { field: field.into(), message: message.into() }
}

fn identify<T>(
    object: &Value,
    place: &Place,
    read: fn(&Value) -> Result<T, Problem>,
) -> Result<Object<T>, Problem> {
    let content = read(object)?;
    let name = |key: &str, default: Option<&str>| {
        let given =
            object.get("metadata").and_then(|metadata| metadata.get(key)).filter(|value| !value.is_null());
        let valid = given
            .map_or(default, Value::as_str)
            .filter(|name| is_name(name) && (key == "name" || name.len() <= 63 && !name.contains('.')))
            .map(str::to_owned);
        valid.ok_or_else(|| {
            problem(
                &format!("metadata.{key}"),
                "this is missing or invalid; use lower-case letters, digits and `-`",
            )
        })
    };
    Ok(Object {
        namespace: name("namespace", Some("default"))?,
        name: name("name", None)?,
        place: place.clone(),
        content,
    })
}

fn policy(object: &Value) -> Result<Value, Problem> {
    const FIELDS: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];
    if let Some(stray) = object
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, _)| key)
        .find(|key| !FIELDS.contains(&key.as_str()))
    {
        return Err(problem(
            stray,
            format!("unknown field; indent it under `spec`, or {}", suggest(stray, &FIELDS)),
        ));
    }
    for (field, expected) in [("apiVersion", API_VERSION), ("kind", "GatePolicy")] {
        if object.get(field).and_then(Value::as_str) != Some(expected) {
            return Err(problem(field, format!("this is missing or unknown; write `{expected}`")));
        }
    }
    let metadata = object.get("metadata").and_then(Value::as_object).into_iter().flatten();
    if let Some((stray, _)) = metadata.clone().find(|(key, _)| !METADATA.contains(&key.as_str())) {
        return Err(problem(
            &format!("metadata.{stray}"),
            format!("unknown field; {}", suggest(stray, &METADATA)),
        ));
    }
    let is_text = |map: &Value| {
        map.is_null() || map.as_object().is_some_and(|entries| entries.values().all(Value::is_string))
    };
    if let Some((map, _)) = metadata
        .into_iter()
        .find(|(key, map)| matches!(key.as_str(), "labels" | "annotations") && !is_text(map))
    {
        return Err(problem(&format!("metadata.{map}"), "a value is not text; quote it"));
    }
    let spec = object
        .get("spec")
        .filter(|spec| !spec.is_null())
        .ok_or_else(|| problem("spec", "this is missing; add it"))?;
    if spec.to_string().contains(char::REPLACEMENT_CHARACTER) {
        return Err(problem("spec", "a value is not UTF-8; save the file as UTF-8"));
    }
    Ok(spec.clone())
}

fn secret(object: &Value) -> Result<SecretData, Problem> {
    // The parser's own message could quote the value.
    let part = |field: &str, remedy: &str| {
        let only = serde_json::json!({ field: object.get(field) });
        serde_json::from_value::<Secret>(only).map_err(|_| problem(field, remedy))
    };
    let data = part("data", "a value is not base64; encode it, or write it under `stringData`")?.data;
    let text = part("stringData", "a value is not text; quote it")?.string_data;
    let data = data.into_iter().flatten().map(|(key, value)| (key, value.0));
    Ok(data.chain(text.into_iter().flatten().map(|(key, value)| (key, value.into_bytes()))).collect())
}
