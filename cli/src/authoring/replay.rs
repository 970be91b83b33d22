//! `toolgate replay`.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::io::BufRead;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use jiff::Timestamp;
use serde::Serialize;
use toolgate_control::audit::{self, Merged, Source};
use toolgate_engine::audit::Record;
use toolgate_engine::replay::{Effect, Judged, Recorded};
use toolgate_engine::text::{inert, shorten};
use toolgate_engine::verdict::Verdict;
use toolgate_gateway::rehearsal::Rehearsal;

use super::{Output, counted, rehearse};
use crate::style::{BAD, FAINT, GOOD, STRONG, WAITING, paint, say};

const EXAMPLES: usize = 3;
/// How many held calls are remembered, so that each counts once however many events it has.
const REMEMBERED_HOLDS: usize = 100_000;

/// Judge recorded calls under a changed policy, and sum up what would be different
#[derive(Args)]
#[command(after_help = "Examples:
  toolgate replay --policy new.yaml toolgate-data
  toolgate audit show --cluster --since 7d -o json | toolgate replay --policy new.yaml -

Results are not recorded, so what the loop breaker, the injection scan, data flow and a model found stands as it was.")]
pub struct Replay {
    /// Data folders or `audit` folders; or - for events on standard input
    #[arg(value_name = "AUDIT_DIR", required = true)]
    logs: Vec<PathBuf>,
    /// A manifest, or a folder of them
    #[arg(long, value_name = "PATH")]
    policy: PathBuf,
    /// Only the calls from this time on: a date, a time, or an age such as 7d
    #[arg(long, value_name = "TIME", value_parser = crate::audit::moment)]
    since: Option<Timestamp>,
    /// Fail if any call would fare differently, or is undecidable
    #[arg(long)]
    fail_on_change: bool,
    #[command(flatten)]
    output: Output,
}

/// The calls that would change in the same way, for the same cause.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Change {
    /// Nothing if it is undecidable.
    now: Option<Effect>,
    policy: String,
    rule: Option<std::sync::Arc<str>>,
    reason: Option<String>,
    before: Effect,
}

#[derive(Default, Serialize)]
struct Calls {
    count: usize,
    examples: Vec<String>,
}

#[derive(Default)]
struct Summary {
    unchanged: usize,
    changes: BTreeMap<Change, Calls>,
    /// The calls under policies that were not given.
    elsewhere: BTreeMap<String, usize>,
    holds: (HashSet<String>, VecDeque<String>),
}

impl Replay {
    /// Reads the log once, in constant memory.
    pub async fn run(self) -> Result<()> {
        let ((_, rehearsal), mut summary) = (rehearse(&self.policy, None).await?, Summary::default());
        for line in Merged::of(self.sources()?) {
            let line = line?;
            let record =
                Record::read(&line).context("a line is no audit event; pipe in `audit show -o json`, or run `toolgate audit verify` on a folder")?;
            if self.since.is_none_or(|since| since <= record.time) {
                summary.add(&rehearsal, &record).await;
            }
        }
        let total = |effect| {
            summary
                .changes
                .iter()
                .filter(|(change, _)| change.now == effect)
                .map(|(_, calls)| calls.count)
                .sum::<usize>()
        };
        let [blocked, held, allowed, undecidable] =
            [Some(Effect::Blocked), Some(Effect::Held), Some(Effect::Allowed), None].map(total);
        let (changed, others) = (
            blocked + held + allowed + undecidable,
            BTreeSet::from_iter(summary.elsewhere.keys().map(|key| inert(key))),
        );
        let others = Vec::from_iter(others).join(", ");
        let remedy = if others.is_empty() {
            String::new()
        } else {
            format!("; it has calls under {others}, so keep a policy's name and namespace")
        };
        ensure!(changed + summary.unchanged > 0, "the log holds no call under these policies{remedy}");

        let all = serde_json::json!({
            "calls": changed + summary.unchanged, "unchanged": summary.unchanged, "newlyBlocked": blocked, "newlyHeld": held,
            "newlyAllowed": allowed, "undecidable": undecidable, "otherPolicies": summary.elsewhere,
            "changes": summary.changes.iter().map(|(change, calls)| Row { change, calls }).collect::<Vec<_>>(),
        });
        if !self.output.printed(&all)? {
            summary.print()?;
            let calls = counted(changed + summary.unchanged, "call");
            say!(
                "{calls}: {} unchanged, {blocked} newly blocked, {held} newly held, {allowed} newly allowed, {undecidable} undecidable",
                summary.unchanged
            )?;
            if !others.is_empty() {
                say!("Left out: {} under {others}", counted(summary.elsewhere.values().sum(), "call"))?;
            }
        }
        ensure!(
            changed == 0 || !self.fail_on_change,
            "{} would or might fare differently",
            counted(changed, "call")
        );
        Ok(())
    }

    fn sources(&self) -> Result<Vec<Source>> {
        let (piped, folders): (Vec<_>, Vec<_>) = self.logs.iter().partition(|log| *log == Path::new("-"));
        let logs = folders.into_iter().map(|folder| audit::locate(folder)).collect::<Result<Vec<_>>>()?;
        let (progress, mut sources) = (crate::audit::progress(&logs)?, Vec::new());
        for log in &logs {
            sources.extend(audit::chains(log, self.since, &progress)?);
        }
        sources.extend(
            piped.first().map(|_| Box::new(std::io::BufReader::new(std::io::stdin()).lines()) as Source),
        );
        Ok(sources)
    }
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    change: &'a Change,
    #[serde(flatten)]
    calls: &'a Calls,
}

impl Summary {
    fn is_repeat(&mut self, record: &Record) -> bool {
        let (seen, order) = &mut self.holds;
        let Some(approval) = record.approval.as_ref().filter(|approval| !approval.grant) else {
            return false;
        };
        let is_new = seen.insert(approval.id.into());
        order.extend(is_new.then(|| approval.id.into()));
        order.pop_front_if(|_| seen.len() > REMEMBERED_HOLDS).map(|oldest| seen.remove(&oldest));
        !is_new
    }

    async fn add(&mut self, rehearsal: &Rehearsal, record: &Record<'_>) {
        let Some(recorded) = Recorded::of(record).filter(|_| !self.is_repeat(record)) else { return };
        let policy = record.policy.as_deref().unwrap_or_default();
        let (now, reason, rule) = match rehearsal.judge(record, &recorded).await {
            None => return *self.elsewhere.entry(policy.into()).or_default() += 1,
            Some(Judged::Decided(effect, ..)) if effect == recorded.effect => return self.unchanged += 1,
            Some(Judged::Decided(effect, reason, rule)) => (Some(effect), reason, rule),
            Some(Judged::Undecidable(why, rule)) => (None, Some(why.into()), rule),
        };
        let calls = self
            .changes
            .entry(Change { now, policy: policy.into(), rule, reason, before: recorded.effect })
            .or_default();
        calls.count += 1;
        if calls.examples.len() < EXAMPLES {
            let arguments =
                record.call.as_ref().and_then(|call| call.args.or(call.query)).map_or("", |raw| raw.get());
            let in_shadow = if matches!(record.verdict, Some(Verdict::ShadowBlock | Verdict::ShadowEscalate))
            {
                " (in Shadow)"
            } else {
                ""
            };
            let call = format!("{} {arguments}", record.summary());
            calls.examples.push(inert(&format!(
                "{:.0} {}: {}{in_shadow}",
                record.time,
                record.agent.as_deref().unwrap_or_default(),
                shorten(call.trim_end(), 120)
            )));
        }
    }

    fn print(&self) -> Result<()> {
        let titles = [
            (Some(Effect::Blocked), BAD, "Newly blocked"),
            (Some(Effect::Held), WAITING, "Newly held"),
            (Some(Effect::Allowed), GOOD, "Newly allowed"),
            (None, STRONG, "Undecidable"),
        ];
        for (effect, colour, title) in titles {
            let mut changes: Vec<_> =
                self.changes.iter().filter(|(change, _)| change.now == effect).collect();
            changes.sort_by_key(|(_, calls)| std::cmp::Reverse(calls.count));
            changes.first().iter().try_for_each(|_| say!("{}", paint(colour, title)))?;
            for (Change { policy, rule, reason, before, .. }, Calls { count, examples }) in &changes {
                let wording = |reason: &str| match reason {
                    "rule" => None,
                    "not_found" => Some("which no longer lists the agent or is gone".to_owned()),
                    other => Some(other.to_owned()),
                };
                let causes: Vec<_> = rule
                    .iter()
                    .map(|rule| format!("rule `{rule}`"))
                    .chain(reason.as_deref().and_then(wording))
                    .collect();
                let line = format!(
                    "{policy}, {}: {} that {} {}",
                    causes.join(", "),
                    counted(*count, "call"),
                    if *count == 1 { "was" } else { "were" },
                    format!("{before:?}").to_lowercase()
                );
                say!("  {}", inert(&line))?;
                examples.iter().try_for_each(|example| say!("    {}", paint(FAINT, example)))?;
            }
            changes.first().iter().try_for_each(|_| say!())?;
        }
        Ok(())
    }
}
