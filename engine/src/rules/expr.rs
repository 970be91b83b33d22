//! CEL expressions over a call.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use cel::common::types::{
    CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt,
};
use cel::common::value::Val;
use cel::parser::PrattParser;
use cel::{Context, Env, ExecutionError, IdedExpr, RuntimeOptions, extensions};

use regex::{Regex, RegexBuilder};

use super::reads::{Reads, Variable};
use crate::call::{Call, Payload, headers};
use crate::json::{Json, Value};
use crate::policy::Caller;

/// Bounds the work of one evaluation, however an expression nests its loops.
const MAX_ITERATIONS: u64 = 200_000;
/// A call's values times its bytes, for a loop whose every step may read all of it.
const MAX_QUADRATIC_COST: usize = 1 << 26;
const MAX_LENGTH: usize = 8192;
const MOST_PATTERNS: usize = 128;

pub(super) static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib().with_optional_support(true);
    env.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    // A clash would leave functions undeclared, which compiling reports and the tests catch.
    let _ = env.add_extension(extensions::strings).and_then(|()| env.add_extension(extensions::sets));
    let _ = cel::add_overload!(&mut env, fn matches: (CelString, CelString) -> Result<CelBool>);
    let _ = cel::add_member_overload!(&mut env, fn matches: (CelString, CelString) -> Result<CelBool>);
    Arc::new(env)
});

/// The library's own `matches` compiles its pattern on every call.
fn matches(text: &CelString, pattern: &CelString) -> Result<CelBool, ExecutionError> {
    thread_local!(static COMPILED: RefCell<HashMap<String, Regex>> = RefCell::default());
    COMPILED.with_borrow_mut(|compiled| {
        if !compiled.contains_key(pattern.inner()) {
            // A pattern can come from the call, so there may be no end of them.
            if compiled.len() >= MOST_PATTERNS {
                compiled.clear();
            }
            compiled.insert(
                pattern.inner().into(),
                regex(pattern.inner()).map_err(|error| ExecutionError::function_error("matches", error))?,
            );
        }
        Ok(compiled.get(pattern.inner()).is_some_and(|regex| regex.is_match(text.inner())).into())
    })
}

pub(super) fn regex(pattern: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(pattern).size_limit(4 << 20).build()
}

/// A checked expression.
pub struct Expression {
    pub source: String,
    tree: IdedExpr,
    pub(super) reads: Reads,
}

impl Expression {
    pub fn compile(source: &str) -> Result<Self, String> {
        if source.len() > MAX_LENGTH {
            return Err(format!("the expression is longer than {MAX_LENGTH} bytes; split it into several"));
        }
        let tree = PrattParser::new()
            .max_recursion_depth(32)
            .max_expression_node_count(2000)
            .enable_optional_syntax(true)
            .parse(source)
            .map_err(|errors| {
                let first =
                    errors.errors.first().map(|error| format!(" at column {}: {}", error.pos.1, error.msg));
                format!(
                    "invalid CEL{}; an example is `has(args.amount) && int(args.amount) < 100`",
                    first.unwrap_or_default()
                )
            })?;
        Ok(Self { source: source.trim().to_owned(), reads: Reads::of(&tree)?, tree })
    }
}

/// One call's variables, converted when an expression first needs them.
pub struct Scope<'a> {
    pub call: &'a Call<'a>,
    pub caller: &'a Caller,
    context: Context<'a, 'a>,
    bound: [bool; Variable::ALL.len()],
}

impl<'a> Scope<'a> {
    pub fn new(call: &'a Call<'a>, caller: &'a Caller) -> Self {
        Self { call, caller, context: Context::with_env(ENV.clone()), bound: Default::default() }
    }

    /// The error is a clause that quotes nothing from the call.
    pub fn test(&mut self, expression: &Expression) -> Result<bool, String> {
        match self.evaluate(expression)? {
            cel::Value::Bool(answer) => Ok(answer),
            _ => Err(unanswered(expression, "it is neither true nor false")),
        }
    }

    /// A cost, which cannot be negative: that would add to a budget.
    pub fn amount(&mut self, expression: &Expression) -> Result<f64, String> {
        let amount = match self.evaluate(expression)? {
            cel::Value::Int(amount) => amount as f64,
            cel::Value::UInt(amount) => amount as f64,
            cel::Value::Float(amount) => amount,
            _ => f64::NAN,
        };
        if amount >= 0.0 {
            Ok(amount)
        } else {
            Err(unanswered(expression, "it is not a number of zero or more"))
        }
    }

    fn evaluate(&mut self, expression: &Expression) -> Result<cel::Value, String> {
        if self.call.gaps.is_some_and(|gaps| expression.reads.needs_a_gap(gaps, self.call)) {
            return Err(crate::replay::UNKNOWN.into());
        }
        if expression.reads.variables.contains(&Variable::Args)
            && matches!(self.call.payload, Payload::Opaque)
        {
            return Err(unanswered(
                expression,
                "the body is not plainly JSON or a form; check its Content-Type",
            ));
        }
        if expression.reads.is_quadratic {
            let parts = [self.call.body, self.call.raw_query.as_bytes()];
            let values: usize = parts.iter().map(|part| memchr::memchr2_iter(b',', b'&', part).count()).sum();
            if values.saturating_mul(parts.iter().map(|part| part.len()).sum()) > MAX_QUADRATIC_COST {
                return Err(unanswered(expression, "it takes too many steps on a call of this size"));
            }
        }
        expression.reads.refuse_ambiguity(self.call).map_err(|cause| unanswered(expression, &cause))?;
        for variable in &expression.reads.variables {
            if self.bound.get_mut(*variable as usize).is_some_and(|bound| !std::mem::replace(bound, true)) {
                let value = self.value_of(*variable);
                self.context.add_variable_as_val(variable.name(), value);
            }
        }
        self.context.resolve(&expression.tree).map_err(|error| {
            let cause = match error {
                ExecutionError::NoSuchKey(key) if expression.source.contains(key.as_str()) => {
                    format!("`{key}` is missing")
                }
                ExecutionError::NoSuchKey(_) | ExecutionError::IndexOutOfBounds(_) => {
                    "a key or item is missing".into()
                }
                ExecutionError::IterationBudgetExceeded { limit } => {
                    format!("it takes more than {limit} steps")
                }
                _ => "a value has the wrong type or range".into(),
            };
            unanswered(expression, &cause)
        })
    }

    fn value_of(&self, variable: Variable) -> Box<dyn Val + 'a> {
        let call = self.call;
        let text = |text: &'a str| -> Box<dyn Val + 'a> { Box::new(CelString::from(text)) };
        match variable {
            Variable::Args => {
                call.args().filter(|args| args.value != Value::Null).map_or_else(|| map([]), convert)
            }
            Variable::Query => convert(&call.query),
            Variable::Headers => map(headers::joined(call.headers)
                .map(|(name, value)| (name, Box::new(CelString::from(value)) as _))),
            Variable::Method => text(call.method),
            Variable::Path => text(call.path().map_or("", |path| &path.exact)),
            Variable::Tool => text(call.name().unwrap_or_default()),
            Variable::Agent => text(&self.caller.name),
            Variable::Intent => text(call.intent.unwrap_or_default()),
        }
    }
}

fn unanswered(expression: &Expression, cause: &str) -> String {
    format!("`{}` cannot be evaluated: {cause}", expression.source)
}

fn map<'a>(entries: impl IntoIterator<Item = (&'a str, Box<dyn Val + 'a>)>) -> Box<dyn Val + 'a> {
    let entries: HashMap<_, _> =
        entries.into_iter().map(|(key, value)| (CelMapKey::from(key), value)).collect();
    Box::new(CelMap::from(entries))
}

fn convert<'a>(json: &'a Json<'a>) -> Box<dyn Val + 'a> {
    match &json.value {
        Value::Null => Box::new(CelNull),
        Value::Bool(value) => Box::new(CelBool::from(*value)),
        Value::Number => match (json.raw.parse::<i64>(), json.raw.parse::<u64>()) {
            (Ok(number), _) => Box::new(CelInt::from(number)),
            (_, Ok(number)) => Box::new(CelUInt::from(number)),
            _ => Box::new(CelDouble::from(json.raw.parse().unwrap_or(f64::NAN))),
        },
        Value::String(text) => Box::new(CelString::from(text.as_ref())),
        Value::Array(items) => Box::new(CelList::from(items.iter().map(convert).collect::<Vec<_>>())),
        Value::Object(members) => map(members.iter().map(|(key, value)| (key.as_ref(), convert(value)))),
    }
}
