//! `toolgate audit show`.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::process::{Child, Stdio};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use jiff::Timestamp;
use toolgate_control::audit::{self, Merged, Source};
use toolgate_engine::audit::Record;
use toolgate_engine::text::{inert, shorten};
use toolgate_engine::verdict::Verdict;

use super::Logs;

const COLUMNS: [&str; 15] = [
    "time", "id", "agent", "policy", "call", "verdict", "reason", "rule", "score", "request", "decision",
    "approver", "note", "intent", "detail",
];
/// The table's columns are as wide as its first rows need.
const MEASURED_ROWS: usize = 500;

#[derive(Args)]
#[command(after_help = "Examples:
  toolgate audit show toolgate-data --verdict block --since 1h
  toolgate audit show --cluster --follow --policy billing/payments
  toolgate audit show --cluster --approver '*' --since 2026-10-01 --until 2027-01-01 -o csv")]
pub struct Show {
    #[command(flatten)]
    logs: Logs,
    /// Only this agent's, by name or identity
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Only this policy's, as NAME or NAMESPACE/NAME
    #[arg(long, value_name = "NAME")]
    policy: Option<String>,
    /// Only these verdicts, separated by commas
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = Verdict::NAMES)]
    verdict: Vec<String>,
    /// Only what this person approved or denied; '*' is anyone
    #[arg(long, value_name = "USER")]
    approver: Option<String>,
    /// From this time on: 2026-10-01 (UTC), 2026-10-01T09:00:00+02:00, or an age such as 90d
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Timestamp>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<Timestamp>,
    /// Go on printing events as they are written
    #[arg(short, long, conflicts_with = "until")]
    follow: bool,
    /// `json` is the log's own lines
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

/// A name, and the kubectl that reads its log.
type Pod = (String, Child);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Table,
    Json,
    Csv,
}

pub(crate) fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let in_utc = || {
        text.parse::<jiff::civil::DateTime>()
            .ok()
            .and_then(|time| jiff::tz::Offset::UTC.to_timestamp(time).ok())
    };
    let ago = || Timestamp::now().checked_sub(super::age(text).ok()?).ok();
    text.parse()
        .ok()
        .or_else(in_utc)
        .or_else(ago)
        .ok_or("write a date such as `2026-10-01`, a time with its offset, or an age such as `90d`")
}

impl Show {
    pub fn run(self) -> Result<()> {
        let (mut children, mut sources) = (Vec::new(), Vec::new());
        if self.logs.cluster {
            (children, sources) = self.in_cluster()?;
        } else {
            for folder in &self.logs.folders {
                sources.extend(audit::chains(&audit::locate(folder)?, self.since, &(Arc::new(|_| {}) as _))?);
            }
        }
        let (mut lines, mut printer, mut closings) =
            (Merged::of(sources), Printer::new(self.output)?, HashSet::new());
        loop {
            for line in lines.by_ref() {
                let line = line?;
                let record =
                    Record::read(&line).context("a line is no event; run `toolgate audit verify`")?;
                // Only the events of a held call can have been written twice.
                let is_held = record.approval.as_ref().is_some_and(|approval| !approval.grant);
                if self.wants(&record) && (!is_held || closings.insert(record.id.to_owned())) {
                    printer.print(&line, &record)?;
                }
            }
            printer.flush()?;
            for (pod, child) in &mut children {
                let ended = if self.follow { child.try_wait()? } else { Some(child.wait()?) };
                ensure!(
                    ended.is_none_or(|status| status.success() && !self.follow),
                    "the log of pod {pod} could not be read to its end"
                );
            }
            if !self.follow {
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    fn wants(&self, record: &Record) -> bool {
        let is = |wanted: &Option<String>, names: &[Option<&str>]| {
            wanted.as_deref().is_none_or(|wanted| names.contains(&Some(wanted)))
        };
        let (policy, by) = (record.policy.as_deref(), record.approver());
        let verdict = record.verdict.map(<&str>::from).unwrap_or_default();
        is(&self.agent, &[record.agent.as_deref(), record.agent_id.as_deref()])
            && is(&self.policy, &[policy, policy.and_then(|key| key.rsplit('/').next())])
            && is(&self.approver, &[by, by.map(|_| "*")])
            && (self.verdict.is_empty()
                || self.verdict.iter().any(|wanted| wanted.eq_ignore_ascii_case(verdict)))
            && self.since.is_none_or(|since| since <= record.time)
            && self.until.is_none_or(|until| record.time < until)
    }

    /// Each pod filters its own log.
    fn in_cluster(&self) -> Result<(Vec<Pod>, Vec<Source>)> {
        let times = [self.since, self.until].map(|time| time.map(|time| time.to_string()));
        let verdicts = Some(self.verdict.join(",")).filter(|list| !list.is_empty());
        let names = ["since", "until", "agent", "policy", "approver", "verdict"];
        let values = times.iter().chain([&self.agent, &self.policy, &self.approver, &verdicts]);
        let flags: Vec<_> = names
            .iter()
            .zip(values)
            .filter_map(|(name, value)| Some(format!("--{name}={}", value.as_ref()?)))
            .collect();
        let start = |(pod, mut command): (String, std::process::Command)| {
            let mut child = command
                .args(["show", "--output=json"])
                .args(&flags)
                .args(self.follow.then_some("--follow"))
                .stdin(Stdio::null())
                .spawn()?;
            let lines = BufReader::new(child.stdout.take().context("kubectl has no output")?).lines();
            anyhow::Ok((
                (pod, child),
                if self.follow { without_waiting(lines) } else { Box::new(lines) as Source },
            ))
        };
        self.logs.in_pods()?.into_iter().map(start).collect()
    }
}

/// A quiet pod must not hold up the others.
fn without_waiting(lines: impl Iterator<Item = io::Result<String>> + Send + 'static) -> Source {
    let (sender, receiver) = mpsc::sync_channel(1000);
    std::thread::spawn(move || lines.map(|line| sender.send(line)).take_while(Result::is_ok).for_each(drop));
    Box::new(std::iter::from_fn(move || receiver.recv_timeout(Duration::from_millis(20)).ok()))
}

enum Printer {
    Json(BufWriter<io::Stdout>),
    Csv(Box<csv::Writer<io::Stdout>>),
    Table { out: BufWriter<io::Stdout>, rows: Vec<[String; 7]>, widths: [usize; 7] },
}

/// A spreadsheet runs a cell that starts with one of these as a formula.
fn cell(text: &str) -> String {
    let text = inert(text);
    if text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) {
        format!("'{text}")
    } else {
        text
    }
}

impl Printer {
    fn new(format: Format) -> Result<Self> {
        let out = BufWriter::new(io::stdout());
        Ok(match format {
            Format::Json => Self::Json(out),
            Format::Csv => {
                // Quoted throughout, so that no `;` splits a cell where that is the separator.
                let mut table =
                    csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(io::stdout());
                table.write_record(COLUMNS).map_err(io::Error::from)?;
                Self::Csv(table.into())
            }
            Format::Table => {
                let header =
                    ["TIME", "AGENT", "POLICY", "CALL", "VERDICT", "WHY", "DECISION"].map(String::from);
                Self::Table { out, rows: vec![header], widths: [0; 7] }
            }
        })
    }

    fn print(&mut self, line: &str, record: &Record) -> io::Result<()> {
        let [agent, policy, reason, rule, detail] =
            [&record.agent, &record.policy, &record.reason, &record.rule, &record.detail]
                .map(|text| text.as_deref().unwrap_or_default());
        let (approval, by) = (record.approval.as_ref(), record.approver().unwrap_or_default());
        let decision = approval
            .and_then(|approval| if approval.grant { Some("Granted") } else { approval.decision })
            .unwrap_or_default();
        let (verdict, call) = (record.verdict.map_or("", Verdict::into), record.summary());
        match self {
            Self::Json(out) => writeln!(out, "{line}"),
            Self::Csv(table) => {
                let (time, score) = (
                    record.time.to_string(),
                    record.score.map(|score| score.to_string()).unwrap_or_default(),
                );
                let (request, note) = approval
                    .map(|approval| (approval.id, approval.note.as_deref().unwrap_or_default()))
                    .unwrap_or_default();
                let intent = record.call.as_ref().and_then(|call| call.intent.as_deref()).unwrap_or_default();
                let row = [
                    &time, record.id, agent, policy, &call, verdict, reason, rule, &score, request, decision,
                    by, note, intent, detail,
                ];
                table.write_record(row.map(cell)).map_err(|error| match error.into_kind() {
                    csv::ErrorKind::Io(error) => error,
                    other => io::Error::other(format!("{other:?}")),
                })
            }
            Self::Table { rows, .. } => {
                let why = if reason.is_empty() || rule.is_empty() {
                    [reason, rule].concat()
                } else {
                    format!("{reason} ({rule})")
                };
                let decided = if by.is_empty() { String::new() } else { format!("{decision} by {by}") };
                let call =
                    if record.notice.is_some() { call } else { shorten(&call, 50).into_owned().into() };
                rows.push(
                    [&format!("{:.0}", record.time), agent, policy, &call, verdict, &why, &decided]
                        .map(inert),
                );
                if rows.len() >= MEASURED_ROWS { self.flush() } else { Ok(()) }
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Json(out) => out.flush(),
            Self::Csv(table) => table.flush(),
            Self::Table { out, rows, widths } => {
                for (width, cell) in rows.iter().flat_map(|row| row.iter().enumerate()) {
                    widths
                        .get_mut(width)
                        .into_iter()
                        .for_each(|width| *width = cell.chars().count().min(51).max(*width));
                }
                for row in rows.drain(..) {
                    let cells: String =
                        row.iter().zip(&*widths).map(|(cell, width)| format!("{cell:width$}   ")).collect();
                    writeln!(out, "{}", cells.trim_end())?;
                }
                out.flush()
            }
        }
    }
}
