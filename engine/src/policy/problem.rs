//! What is wrong with a policy.

use std::fmt;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::{Path, Segment};

use crate::text::suggest;

/// Each costs another reading of the whole.
const MOST_UNREAD: usize = 100;

/// One fault, at one field.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    /// The field, such as `spec.rules[2].when`.
    pub field: String,
    /// The fault and its remedy.
    pub message: String,
}

impl Problem {
    /// Whether one of the two fields lies within the other.
    pub(super) fn touches(&self, other: &Self) -> bool {
        let within = |inner: &str, outer: &str| {
            inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        within(&self.field, &other.field) || within(&other.field, &self.field)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {}", self.field, self.message)
    }
}

/// Gathers problems, so that a user sees them all at once.
#[derive(Default)]
pub(crate) struct Problems(pub Vec<Problem>);

impl Problems {
    pub fn add(&mut self, field: impl fmt::Display, message: impl Into<String>) {
        self.0.push(Problem { field: format!("spec.{field}"), message: message.into() });
    }

    /// The value, or nothing once its error is noted.
    pub fn keep<T>(&mut self, field: impl fmt::Display, result: Result<T, String>) -> Option<T> {
        result.map_err(|message| self.add(field, message)).ok()
    }

    pub fn duration(&mut self, field: impl fmt::Display, text: Option<&str>) -> Option<Duration> {
        self.keep(field, duration(text?))
    }

    pub fn fraction(&mut self, field: impl fmt::Display, value: f64) -> f64 {
        if !(0.0..=1.0).contains(&value) {
            self.add(field, format!("`{value}` is out of range; write a number from 0 to 1"));
        }
        value
    }
}

/// Reads a duration such as `90s`, `1h30m` or `7d`.
pub fn duration(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_secs(366 * 24 * 3600);
    match humantime::parse_duration(text) {
        // `M` is months to the parser, and minutes to most people who type it.
        Ok(duration) if duration <= YEAR && !duration.is_zero() && !text.contains('M') => Ok(duration),
        _ => Err(format!(
            "`{text}` is not a duration above zero and within a year; write one such as `30s`, `15m` or `24h`"
        )),
    }
}

/// Reads `value`, which stands at `root` in a manifest, dropping each field that does not fit so as to
/// find the next. A field left blank counts as absent, as it does for the API server.
pub fn read_all<T: DeserializeOwned>(root: &str, mut value: Value) -> (Option<T>, Vec<Problem>) {
    drop_nulls(&mut value);
    let mut problems = Vec::<Problem>::new();
    while problems.len() < MOST_UNREAD {
        let error = match serde_path_to_error::deserialize(&value) {
            Ok(read) => return (Some(read), problems),
            Err(error) => error,
        };
        let path = error.path().to_string();
        let field = match (root, path.as_str()) {
            (_, ".") => root.to_owned(),
            ("", _) => path,
            _ => format!("{root}.{path}"),
        };
        let problem = Problem { field, message: explain(&error.inner().to_string()) };
        let is_missing = problem.message.ends_with("is missing; add it");
        let is_repeated = problems.contains(&problem);
        if !(is_repeated || is_missing && problems.iter().any(|old| old.touches(&problem))) {
            problems.push(problem);
        }
        if is_repeated || drop_field(&mut value, error.path()).is_none() {
            break;
        }
    }
    (None, problems)
}

/// Removes a field. Items of a list keep their places, so that later problems name the right one: a
/// rule gives way to one with only a name, and any other item takes its list with it.
fn drop_field(value: &mut Value, path: &Path) -> Option<()> {
    let steps: Vec<_> = path.iter().collect();
    let follow = |value, step: &&Segment| match step {
        Segment::Seq { index } => Value::get_mut(value, *index),
        Segment::Map { key } => Value::get_mut(value, key),
        _ => None,
    };
    let last_key = steps.iter().rposition(|step| matches!(step, Segment::Map { .. }))?;
    let (above, [Segment::Map { key }, below @ ..]) = steps.split_at(last_key) else { return None };
    let holder = above.iter().try_fold(value, follow)?.as_object_mut()?;
    match below {
        [Segment::Seq { index }] if key == "rules" => {
            *holder.get_mut(key)?.get_mut(*index)? = serde_json::json!({"name": format!("#{index}")});
            Some(())
        }
        _ => holder.remove(key).map(drop),
    }
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.retain(|_, member| !member.is_null());
            members.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Serde's message in a user's words, with a remedy.
fn explain(message: &str) -> String {
    let quoted: Vec<_> = message.split('`').skip(1).step_by(2).collect();
    match (message.split(' ').take(2).collect::<Vec<_>>().as_slice(), quoted.split_first()) {
        (["unknown", "field"], Some((given, valid))) => format!("unknown field; {}", suggest(given, valid)),
        (["unknown", "variant"], Some((given, valid))) => {
            format!("`{given}` is not valid; {}", suggest(given, valid))
        }
        (["missing", "field"], Some((name, _))) => format!("`{name}` is missing; add it"),
        _ => {
            let Some((found, wanted)) = message.rsplit_once(", expected ") else { return message.to_owned() };
            let found = found.split_once(": ").map_or(found, |(_, found)| found).replace("sequence", "list");
            let wanted = match wanted {
                "a sequence" => "a list, such as `[a, b]`",
                "a boolean" => "`true` or `false`",
                "a string" => "text; quote it, and give a duration its unit, as in `30s`",
                "u32" => "a whole number",
                "f64" => "a number",
                "string or map" => "a word",
                _ => "a block of fields",
            };
            format!("found {found}; write {wanted}")
        }
    }
}
