//! What an expression reads of a call, worked out when it is compiled.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};

use super::expr::{ENV, regex};
use crate::call::{Call, Gaps};
use crate::json::{Json, Value};
use crate::text::suggest;

/// Evaluation recurses, and must stay well within a thread's stack.
const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Variable {
    Args,
    Query,
    Headers,
    Method,
    Path,
    Tool,
    Agent,
    Intent,
}

impl Variable {
    pub const ALL: [Self; 8] = [
        Self::Args,
        Self::Query,
        Self::Headers,
        Self::Method,
        Self::Path,
        Self::Tool,
        Self::Agent,
        Self::Intent,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Args => "args",
            Self::Query => "query",
            Self::Headers => "headers",
            Self::Method => "method",
            Self::Path => "path",
            Self::Tool => "tool",
            Self::Agent => "agent",
            Self::Intent => "intent",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Key(String),
    /// Any item or member.
    Each,
    /// Any value at or below, where the expression is too intricate to follow.
    Below,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Trail {
    pub root: Variable,
    pub steps: Vec<Step>,
}

#[derive(Default)]
pub struct Reads {
    pub variables: Vec<Variable>,
    pub trails: Vec<Trail>,
    /// Those whose values count, and not only their presence.
    used: Vec<Trail>,
    /// The `args` and `query` keys that are read without asking first whether they are there.
    unguarded: Vec<Trail>,
    guarded: Vec<Trail>,
    depth: usize,
    /// How often a variable has been named so far.
    mentions: usize,
    /// Whether a loop goes through part of the call again at each step.
    pub is_quadratic: bool,
}

/// The loop variables in force, and where their values come from.
type Locals<'e> = Vec<(&'e str, Vec<Trail>)>;

impl Reads {
    /// Also refuses unknown variables and functions, which CEL would only notice at run time.
    pub fn of(tree: &IdedExpr) -> Result<Self, String> {
        let mut reads = Self::default();
        reads.mixed([tree], &mut Vec::new())?;
        Ok(reads)
    }

    /// Notes what `node` reads, and answers where its own value may come from.
    fn walk<'e>(&mut self, node: &'e IdedExpr, locals: &mut Locals<'e>) -> Result<Vec<Trail>, String> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(format!("the expression nests more than {MAX_DEPTH} deep; split it into several"));
        }
        self.visit(node, locals).inspect(|_| self.depth -= 1)
    }

    fn visit<'e>(&mut self, node: &'e IdedExpr, locals: &mut Locals<'e>) -> Result<Vec<Trail>, String> {
        match &node.expr {
            Expr::Ident(name) => self.identifier(name, locals),
            Expr::Select(select) => {
                let from = self.walk(&select.operand, locals)?;
                let trails = self.step(from, Step::Key(select.field.clone()))?;
                if select.test { &mut self.guarded } else { &mut self.unguarded }.extend(trails.clone());
                Ok(if select.test { Vec::new() } else { trails })
            }
            Expr::Call(call) => {
                let (before, made) = (self.mentions, self.call(call, locals));
                let is_linear = [
                    operators::IN,
                    "contains",
                    "matches",
                    "indexOf",
                    "lastIndexOf",
                    "intersects",
                    "equivalent",
                    "split",
                    "join",
                    "replace",
                    "lowerAscii",
                    "upperAscii",
                ];
                self.is_quadratic |= !locals.is_empty()
                    && self.mentions > before
                    && is_linear.contains(&call.func_name.as_str());
                made
            }
            Expr::Comprehension(each) => {
                let range = self.walk(&each.iter_range, locals)?;
                let (items, outer) = (self.step(range, Step::Each)?, locals.len());
                locals.push((&each.iter_var, items.clone()));
                locals.extend(each.iter_var2.as_deref().map(|name| (name, items)));
                locals.push((&each.accu_var, Vec::new()));
                let made =
                    self.mixed([&each.accu_init, &each.loop_cond, &each.loop_step, &each.result], locals);
                locals.truncate(outer);
                made
            }
            Expr::List(list) => self.mixed(&list.elements, locals),
            Expr::Map(map) => {
                let entries = map.entries.iter().filter_map(|entry| match &entry.expr {
                    EntryExpr::MapEntry(entry) => Some([&entry.key, &entry.value]),
                    EntryExpr::StructField(_) => None,
                });
                self.mixed(entries.flatten(), locals)
            }
            Expr::Literal(_) => Ok(Vec::new()),
            _ => Err("message literals are not supported; write a map, as in `{'a': 1}`".into()),
        }
    }

    fn identifier(&mut self, name: &str, locals: &Locals) -> Result<Vec<Trail>, String> {
        if let Some((_, trails)) = locals.iter().rfind(|(local, _)| *local == name) {
            return Ok(trails.clone());
        }
        let Some(root) = Variable::ALL.into_iter().find(|variable| variable.name() == name) else {
            return match ENV.types().find_type(name) {
                Some(_) => Ok(Vec::new()),
                None => Err(format!(
                    "unknown variable `{name}`; {}",
                    suggest(name, &Variable::ALL.map(Variable::name))
                )),
            };
        };
        self.mentions += usize::from(matches!(root, Variable::Args | Variable::Query));
        if !self.variables.contains(&root) {
            self.variables.push(root);
        }
        Ok(vec![Trail { root, steps: Vec::new() }])
    }

    fn call<'e>(&mut self, call: &'e CallExpr, locals: &mut Locals<'e>) -> Result<Vec<Trail>, String> {
        let name = call.func_name.as_str();
        match (name, call.args.as_slice()) {
            (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, [from, key])
            | (operators::IN, [key, from]) => {
                self.mixed([key], locals)?;
                let from = self.walk(from, locals)?;
                let trails = self.step(from, literal(key).map_or(Step::Each, |key| Step::Key(key.into())))?;
                if name == operators::INDEX { &mut self.unguarded } else { &mut self.guarded }
                    .extend(trails.clone());
                return Ok(trails);
            }
            ("matches", [.., pattern]) if literal(pattern).is_some_and(|text| regex(text).is_err()) => {
                return Err(
                    "`matches` has an invalid regular expression; write RE2 syntax, as in `r'^a\\d+$'`"
                        .into(),
                );
            }
            _ => {}
        }
        let declared = |name: &str| ENV.function(name).is_some();
        let target = call.target.as_deref().filter(
            |target| !matches!(&target.expr, Expr::Ident(namespace) if declared(&format!("{namespace}.{name}"))),
        );
        let namespaced = call.target.is_some() && target.is_none();
        if name.chars().all(|letter| letter.is_ascii_alphanumeric()) && !namespaced && !declared(name) {
            let common = [
                "startsWith",
                "endsWith",
                "contains",
                "matches",
                "size",
                "int",
                "double",
                "string",
                "lowerAscii",
            ];
            return Err(format!("unknown function `{name}`; {}", suggest(name, &common)));
        }
        self.mixed(target.into_iter().chain(&call.args), locals)
    }

    /// A value made of several others may hold anything that they hold.
    fn mixed<'e>(
        &mut self,
        parts: impl IntoIterator<Item = &'e IdedExpr>,
        locals: &mut Locals<'e>,
    ) -> Result<Vec<Trail>, String> {
        let mut sources = Vec::new();
        for part in parts {
            for mut trail in self.walk(part, locals)? {
                if !self.used.contains(&trail) {
                    self.used.push(trail.clone());
                }
                trail.steps.push(Step::Below);
                trail.steps.dedup_by(|a, b| *a == Step::Below && *b == Step::Below);
                if matches!(trail.root, Variable::Args | Variable::Query) && !sources.contains(&trail) {
                    sources.push(trail);
                }
            }
        }
        Ok(sources)
    }

    fn step(&mut self, mut trails: Vec<Trail>, step: Step) -> Result<Vec<Trail>, String> {
        for trail in &mut trails {
            match (trail.root, &step) {
                (Variable::Args | Variable::Query, _) | (Variable::Headers, Step::Each) => {}
                (Variable::Headers, Step::Key(name)) if name.to_lowercase() == *name => {}
                (Variable::Headers, Step::Key(name)) => {
                    return Err(format!("header names are lower case here; write `{}`", name.to_lowercase()));
                }
                (text, _) => {
                    return Err(format!("`{0}` is a string; test it as in `{0}.contains('a')`", text.name()));
                }
            }
            if step == Step::Each && trail.steps.last() == Some(&Step::Below) {
                continue;
            }
            trail.steps.push(step.clone());
            if !self.trails.contains(trail) {
                self.trails.push(trail.clone());
            }
        }
        Ok(trails)
    }

    /// The top-level arguments that the expression asks about, each with whether it reads them unasked.
    pub fn arguments(&self) -> impl Iterator<Item = (&str, bool)> {
        let top_level = |trails| {
            <&Vec<Trail>>::into_iter(trails).filter_map(|trail| match (trail.root, trail.steps.as_slice()) {
                (Variable::Args, [Step::Key(key)]) => Some(key.as_str()),
                _ => None,
            })
        };
        top_level(&self.guarded)
            .map(|key| (key, false))
            .chain(top_level(&self.unguarded).map(|key| (key, true)))
    }

    /// Whether the expression needs something that a recorded call lacks.
    pub fn needs_a_gap(&self, gaps: Gaps, call: &Call) -> bool {
        let lacks = |trail: &Trail, counts_value: bool| match trail.root {
            Variable::Args => {
                call.args().is_some_and(|args| is_lacking(args, &trail.steps, gaps, counts_value))
            }
            Variable::Query => is_lacking(&call.query, &trail.steps, gaps, counts_value),
            Variable::Intent => call.intent.is_some_and(|intent| gaps.hide(intent)),
            _ => false,
        };
        self.variables.contains(&Variable::Headers)
            || (gaps.masked || gaps.cut)
                && (self.used.iter().any(|trail| lacks(trail, true))
                    || self.trails.iter().any(|trail| lacks(trail, false)))
    }
}

fn is_lacking(json: &Json, steps: &[Step], gaps: Gaps, counts_value: bool) -> bool {
    let mut children = json.items().iter().chain(json.members().iter().map(|(_, value)| value));
    let is_container = matches!(json.value, Value::Array(_) | Value::Object(_));
    let may_lack_keys = || gaps.cut || json.members().iter().any(|(key, _)| gaps.hide(key));
    match steps.split_first() {
        Some((Step::Key(key), rest)) => match json.get(key) {
            Some(value) => is_lacking(value, rest, gaps, counts_value),
            // `'a' in list` comes here too.
            None => may_lack_keys() || json.items().iter().any(|item| is_lacking(item, &[], gaps, true)),
        },
        Some((Step::Each, rest)) => {
            may_lack_keys() || children.any(|child| is_lacking(child, rest, gaps, counts_value))
        }
        _ if !counts_value => false,
        _ if is_container => may_lack_keys() || children.any(|child| is_lacking(child, &[], gaps, true)),
        _ => json.as_str().is_some_and(|text| gaps.hide(text)),
    }
}

fn literal(node: &IdedExpr) -> Option<&str> {
    if let Expr::Literal(LiteralValue::String(text)) = &node.expr { Some(text.inner()) } else { None }
}
