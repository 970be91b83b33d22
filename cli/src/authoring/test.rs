//! `toolgate test`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::Args;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toolgate_control::files::{Fault, Suite};
use toolgate_engine::policy::{GatewayConfig, Policy, Problem, duration, read_all};
use toolgate_engine::text::inert;
use toolgate_engine::verdict::Verdict;
use toolgate_gateway::rehearsal::{Attempt, Rehearsal, Scene};

use super::attempt::{Call, answer, choose};
use super::explain::summary;
use super::{Output, check, counted, rehearse};
use crate::style::{BAD, GOOD, WAITING, paint, say};

const MOST_REPEATS: u32 = 100_000;

/// Run test cases against policies, and list the rules that no case reached
#[derive(Args)]
#[command(after_help = "Example:
  toolgate test policies/

A file of cases:
  cases:
    - name: a large refund waits for finance
      call: {method: POST, path: /v1/refunds, form: {charge: ch_1, amount: 25000}}
      expect: {verdict: ESCALATE, rule: large-refunds}")]
pub struct Test {
    /// A folder of policies and cases; or one file, DIR/NAME.yaml, which goes with DIR/tests/NAME.yaml
    path: PathBuf,
    /// Further policies, such as a baseline; may be repeated
    #[arg(long, value_name = "PATH")]
    policy: Vec<PathBuf>,
    /// Fail if a rule is not reached
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    policy: Option<String>,
    agent: Option<String>,
    cases: Vec<Step>,
}

/// A case, or one of its steps.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Step {
    name: Option<String>,
    policy: Option<String>,
    agent: Option<String>,
    task: Option<String>,
    steps: Vec<Step>,
    call: Option<Call>,
    result: Option<Value>,
    expect: Option<Expected>,
    repeat: Option<u32>,
    after: Option<String>,
    approve: bool,
    model_score: Option<f64>,
}

impl Step {
    /// The first field that only makes sense for one call.
    fn step_field(&self) -> Option<&'static str> {
        let fields = [
            ("call", self.call.is_some()),
            ("result", self.result.is_some()),
            ("expect", self.expect.is_some()),
            ("repeat", self.repeat.is_some()),
            ("after", self.after.is_some()),
            ("approve", self.approve),
            ("modelScore", self.model_score.is_some()),
        ];
        fields.into_iter().find_map(|(name, is_set)| is_set.then_some(name))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Expected {
    verdict: Verdict,
    reason: Option<String>,
    rule: Option<String>,
}

#[derive(Serialize)]
struct Ran {
    name: String,
    passed: bool,
    /// Where and why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    failure: Option<String>,
    #[serde(skip)]
    fault: Option<Fault>,
}

struct Runner {
    rehearsal: Rehearsal,
    policies: Vec<Arc<Policy>>,
    /// The rules that matched, by the policy that was called.
    reached: BTreeSet<(String, Arc<str>)>,
    calls: usize,
}

/// The file of cases for a policy's file, or the reverse.
fn companion(path: &Path) -> Option<PathBuf> {
    let (folder, name) = (path.parent()?, path.file_name().filter(|_| path.is_file())?);
    let beside = match (folder.parent(), std::path::absolute(path).ok()?.parent()?.ends_with("tests")) {
        (_, false) => folder.join("tests").join(name),
        (Some(above), _) if folder.ends_with("tests") => above.join(name),
        _ => Path::new("..").join(name),
    };
    beside.is_file().then_some(beside)
}

impl Test {
    /// Fails if any case does.
    pub async fn run(self) -> Result<()> {
        let (draft, rehearsal) =
            rehearse(&self.path, companion(&self.path).into_iter().chain(self.policy)).await?;
        let (mut runner, mut ran) = (
            Runner { policies: rehearsal.policies(), rehearsal, reached: BTreeSet::new(), calls: 0 },
            Vec::new(),
        );
        for suite in draft.suites() {
            ran.extend(runner.suite(&suite).await);
        }
        ensure!(
            !ran.is_empty(),
            "{} has no test cases; add a YAML file with a list `cases`, as --help shows",
            self.path.display()
        );
        let unreached: BTreeMap<_, _> = draft
            .configs()
            .map(|config| (config.key(), runner.unreached(config)))
            .filter(|(_, rules)| !rules.is_empty())
            .collect();
        let (failed, missed) =
            (ran.iter().filter(|case| !case.passed).count(), unreached.values().map(Vec::len).sum());
        let passes = failed == 0 && (missed == 0 || !self.strict);
        if !self.output.printed(&json!({"ok": passes, "cases": ran, "unreached": unreached}))? {
            for Ran { name, passed, fault, .. } in &ran {
                say!("{} {}", if *passed { paint(GOOD, "pass") } else { paint(BAD, "FAIL") }, inert(name))?;
                fault.iter().try_for_each(|fault| check::show("    ".into(), fault))?;
            }
            for (policy, rules) in &unreached {
                say!("{} in {policy}: {}", paint(WAITING, "not reached"), inert(&rules.join(", ")))?;
            }
            say!("{} passed, {failed} failed; {} not reached", ran.len() - failed, counted(missed, "rule"))?;
        }
        ensure!(failed == 0, "{} failed", counted(failed, "case"));
        ensure!(passes, "--strict needs a case for every rule");
        Ok(())
    }
}

impl Runner {
    async fn suite(&mut self, suite: &Suite<'_>) -> Vec<Ran> {
        let ran = |name: String, problem: Option<Problem>| {
            let fault = problem.map(|problem| suite.fault(&problem));
            Ran { name, passed: fault.is_none(), failure: fault.as_ref().map(ToString::to_string), fault }
        };
        let document: Document = match read_all("", suite.content.clone()) {
            (Some(document), problems) if problems.is_empty() => document,
            (_, problems) => {
                return problems
                    .into_iter()
                    .map(|problem| ran("these cases cannot be read".into(), Some(problem)))
                    .collect();
            }
        };
        let mut all = Vec::new();
        for (index, case) in document.cases.iter().enumerate() {
            let at = format!("cases[{index}]");
            let problem = self.case(&document, case, &at).await.err();
            all.push(ran(case.name.clone().unwrap_or(at), problem));
        }
        all
    }

    async fn case(&mut self, document: &Document, case: &Step, at: &str) -> Result<(), Problem> {
        let steps: Vec<_> = match case.steps.as_slice() {
            [] => vec![(case, at.to_owned())],
            _ if let Some(field) = case.step_field() => {
                let message = "a case with `steps` has its calls there; move this into a step".into();
                return Err(Problem { field: format!("{at}.{field}"), message });
            }
            steps => {
                steps.iter().enumerate().map(|(index, step)| (step, format!("{at}.steps[{index}]"))).collect()
            }
        };
        self.rehearsal.start_over();
        let (mut now, last) = (Timestamp::now(), steps.len() - 1);
        for (index, (step, at)) in steps.into_iter().enumerate() {
            let problem = |field: &str, message: String| Problem { field: format!("{at}{field}"), message };
            let [policy, agent] =
                [[&step.policy, &case.policy, &document.policy], [&step.agent, &case.agent, &document.agent]]
                    .map(|choices| choices.into_iter().find_map(Option::as_deref));
            let policy = choose(&self.policies, policy).map_err(|why| problem(".policy", why))?.clone();
            let call = step
                .call
                .as_ref()
                .filter(|_| step.steps.is_empty())
                .ok_or_else(|| problem("", "`call` is missing; add it".into()))?;
            let attempt = Attempt {
                task: case.task.clone(),
                ..call.attempt(&policy, agent).map_err(|why| problem(".call", why))?
            };
            now += step
                .after
                .as_deref()
                .map(duration)
                .transpose()
                .map_err(|why| problem(".after", why))?
                .unwrap_or_default();
            let repeats = step.repeat.unwrap_or(1);
            match step {
                Step { expect: None, .. } if index == last => {
                    Err(problem("", "`expect` is missing; add it, as in `{verdict: ALLOW}`".into()))
                }
                Step { task: Some(_), .. } if !case.steps.is_empty() => {
                    Err(problem(".task", "a conversation has one task; move this up to the case".into()))
                }
                Step { model_score: Some(score), .. } if !(0.0..=1.0).contains(score) => {
                    Err(problem(".modelScore", "write a number from 0 to 1".into()))
                }
                _ if !(1..=MOST_REPEATS).contains(&repeats) => {
                    Err(problem(".repeat", format!("write a number from 1 to {MOST_REPEATS}")))
                }
                _ => Ok(()),
            }?;
            for round in 1..=repeats {
                let when = if repeats > 1 { format!("in round {round}, ") } else { String::new() };
                self.play(&policy, &attempt, step, now)
                    .await
                    .map_err(|why| problem(".expect", when + &why))?;
            }
        }
        Ok(())
    }

    async fn play(
        &mut self,
        policy: &Policy,
        attempt: &Attempt,
        step: &Step,
        at: Timestamp,
    ) -> Result<(), String> {
        self.calls += 1;
        let result = answer(policy, step.result.as_ref(), self.calls);
        let trace = self
            .rehearsal
            .play(
                attempt,
                Scene {
                    at,
                    result,
                    is_approved: step.approve,
                    model_score: step.model_score,
                    ..Scene::default()
                },
            )
            .await;
        self.reached.extend(trace.matched.iter().map(|rule| (policy.key.clone(), rule.clone())));
        if step.approve && !trace.was_held {
            return Err("`approve` is set, but nothing was held".into());
        }
        let Expected { verdict, reason, rule } =
            step.expect.as_ref().unwrap_or(&Expected { verdict: Verdict::Allow, reason: None, rule: None });
        let (got, reason, rule) = (&trace.outcome, reason.as_deref(), rule.as_deref());
        // Several rules may admit a call, or hold it, and the outcome names only the first.
        let is_by =
            |rule: &str| got.rule.as_deref() == Some(rule) || trace.deciding.iter().any(|one| **one == *rule);
        if got.verdict == *verdict
            && reason.is_none_or(|reason| got.reason.as_deref() == Some(reason))
            && rule.is_none_or(is_by)
        {
            return Ok(());
        }
        let detail = got.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
        Err(format!(
            "expected {}, got {}{detail}",
            summary(*verdict, reason, rule),
            summary(got.verdict, got.reason.as_deref(), got.rule.as_deref())
        ))
    }

    fn unreached(&self, config: &GatewayConfig) -> Vec<String> {
        let is_reached = |name: &String| match config.spec.baseline {
            true => self.reached.iter().any(|(_, rule)| **rule == format!("{}/{name}", config.name)),
            false => self.reached.contains(&(config.key(), name.as_str().into())),
        };
        config.spec.rules.iter().map(|rule| rule.name.clone()).filter(|name| !is_reached(name)).collect()
    }
}
