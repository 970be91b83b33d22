//! Whether a server could take what an expression reads to mean something else.
//!
//! A rule that tests `args.force` is dodged by `Force` on a server that ignores case, and by
//! `?force=1` on one that merges query and body. Such calls are refused, but only where a rule
//! looks: `PATH` beside `Path` in a map that no rule reads is honest.

use super::reads::{Reads, Step, Variable};
use crate::call::{Call, Payload};
use crate::json::{Json, Value};
use crate::text::fold_case;

impl Reads {
    /// Says why a value that the expression reads has more than one meaning in this call.
    pub fn refuse_ambiguity(&self, call: &Call) -> Result<(), String> {
        let args = (call.args(), matches!(call.payload, Payload::Form(_)));
        let query = (Some(&call.query), true);
        for trail in &self.trails {
            let ((own, is_form), (other, other_root)) = match trail.root {
                Variable::Args => (args, (query.0, Variable::Query)),
                Variable::Query => (query, (args.0, Variable::Args)),
                _ => continue,
            };
            own.map_or(Ok(()), |own| follow(own, &trail.steps, is_form))?;
            let Some(Step::Key(key)) = trail.steps.iter().find(|step| **step != Step::Below) else {
                continue;
            };
            let holds_key = |fields: Option<&Json>| {
                fields.is_some_and(|fields| fields.members().iter().any(|(sent, _)| same_field(sent, key)))
            };
            let reads_both =
                || self.trails.iter().any(|twin| twin.root == other_root && twin.steps == trail.steps);
            if holds_key(other) && (holds_key(own) || !reads_both()) {
                let expected = if trail.root == Variable::Args { "body" } else { "query" };
                return Err(format!("`{key}` must be sent once, in the {expected} alone"));
            }
        }
        Ok(())
    }
}

/// Whether a server could take the form key `sent` for `read`, as `amount[]` for `amount`, or
/// `items[0]` for `items[]`.
fn same_field(sent: &str, read: &str) -> bool {
    let (sent, read) = (fold_case(sent.trim()), fold_case(read));
    let within = |whole: &str, part: &str| {
        let rest = whole.strip_prefix(part.strip_suffix("[]").unwrap_or(part));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('['))
    };
    within(&sent, &read) || within(&read, &sent)
}

fn follow(json: &Json, steps: &[Step], is_form: bool) -> Result<(), String> {
    let Some((step, rest)) = steps.split_first() else { return Ok(()) };
    let mut children = json.items().iter().chain(json.members().iter().map(|(_, value)| value));
    match step {
        Step::Key(key) => json.members().iter().try_for_each(|(sent, value)| {
            if sent != key {
                let alike = if is_form { same_field(sent, key) } else { fold_case(sent) == fold_case(key) };
                return if alike {
                    Err(format!("another key could be read as `{key}`; send it in that spelling"))
                } else {
                    Ok(())
                };
            }
            if is_form && matches!(value.value, Value::Array(_)) && !key.ends_with("[]") {
                return Err(format!("`{key}` is sent more than once"));
            }
            follow(value, rest, false)
        }),
        Step::Each => children.try_for_each(|child| follow(child, rest, false)),
        Step::Below => {
            follow(json, rest, is_form)?;
            // A second `Below` would make this quadratic in the depth, and finds nothing new.
            let next = rest.iter().position(|step| *step == Step::Below).map_or(steps.len(), |at| at + 1);
            children.try_for_each(|child| follow(child, steps.get(..next).unwrap_or(steps), false))
        }
    }
}
