//! `toolgate scan`: what the scanners find in a file, under the default policy.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};
use toolgate_engine::scan::injection::{self, CONFIDENT, Level, SUSPECT};
use toolgate_engine::scan::{Detector, egress};
use toolgate_engine::text::{inert, shorten};

use crate::style::{BAD, GOOD, WAITING, paint, say};

/// Show what the scanners find in a file, and why
#[derive(Args)]
#[command(
    after_help = "Examples:\n  toolgate scan --as call arguments.json\n  curl -s https://example.com | toolgate scan --as result -"
)]
pub struct Scan {
    /// Whether an agent sends this, or is about to read it
    #[arg(long = "as", value_name = "DIRECTION")]
    direction: Direction,
    /// Read rows that have `id` and `text`, and print a row for each
    #[arg(long)]
    jsonl: bool,
    /// The file, or - for standard input
    file: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
enum Direction {
    /// Look for secrets and personal data
    Call,
    /// Look for injected instructions
    Result,
}

#[derive(Deserialize)]
struct Row {
    id: Box<serde_json::value::RawValue>,
    text: String,
}

#[derive(Serialize)]
struct Scanned {
    id: Box<serde_json::value::RawValue>,
    stopped: bool,
    suspect: bool,
    kinds: BTreeSet<String>,
}

impl Scan {
    /// A finding is an answer, not a failure: only unreadable input is an error.
    pub fn run(self) -> Result<()> {
        let name = self.file.display();
        let source: Box<dyn Read> = match self.file.to_str() {
            Some("-") => Box::new(std::io::stdin()),
            _ => Box::new(std::fs::File::open(&self.file).with_context(|| format!("cannot read `{name}`"))?),
        };
        let mut text = BufReader::new(
            encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(source),
        );
        if self.jsonl {
            return self.rows(text);
        }
        let mut bytes = Vec::new();
        text.read_to_end(&mut bytes).with_context(|| format!("cannot read `{name}`"))?;
        match self.direction {
            Direction::Call => explain_call(&bytes),
            Direction::Result => explain_result(&bytes),
        }
    }

    /// A bad row is reported and the others are still scanned.
    fn rows(&self, lines: impl BufRead) -> Result<()> {
        let (mut out, mut bad) = (BufWriter::new(std::io::stdout().lock()), Vec::new());
        for (index, line) in lines.split(b'\n').enumerate() {
            let line = line.with_context(|| format!("cannot read `{}`", self.file.display()))?;
            match serde_json::from_str(&String::from_utf8_lossy(&line)) {
                Ok(row) => writeln!(out, "{}", serde_json::to_string(&self.row(row))?)?,
                Err(_) if line.trim_ascii().is_empty() => {}
                Err(_) => bad.push(format!(
                    "{}:{}: this is not a JSON object with `id` and a string `text`",
                    self.file.display(),
                    index + 1
                )),
            }
        }
        out.flush()?;
        if bad.is_empty() { Ok(()) } else { bail!("{}", bad.join("\n")) }
    }

    fn row(&self, Row { id, text }: Row) -> Scanned {
        match self.direction {
            Direction::Call => {
                let survey = egress::survey(text.as_bytes(), false);
                let kinds = survey.seen.iter().map(|seen| seen.finding.kind.name().to_owned()).collect();
                Scanned { id, stopped: survey.refusal.is_some(), suspect: false, kinds }
            }
            Direction::Result => {
                let level = injection::assess(text.as_bytes()).level();
                let kinds = (level > Level::Clean).then(|| "injection".to_owned()).into_iter().collect();
                Scanned { id, stopped: level == Level::Confident, suspect: level > Level::Clean, kinds }
            }
        }
    }
}

/// Turns offsets into line numbers.
fn line_finder(text: &[u8]) -> impl Fn(usize) -> usize + use<> {
    let breaks: Vec<_> =
        text.iter().enumerate().filter(|(_, byte)| **byte == b'\n').map(|(at, _)| at).collect();
    move |offset| breaks.partition_point(|at| *at < offset) + 1
}

fn explain_call(text: &[u8]) -> Result<()> {
    let (survey, line) = (egress::survey(text, true), line_finder(text));
    for egress::Seen { place, finding } in &survey.seen {
        let place = if place == egress::WHOLE_BODY {
            format!("line {}", line(finding.range.start))
        } else {
            place.clone()
        };
        say!("{place}: {} (kind `{}`)", finding.label, finding.kind.name())?;
    }
    Ok(match (survey.refusal, survey.seen.is_empty()) {
        (Some(refusal), _) => say!(
            "{} ({}): {}. A rule's `allowData` can exempt it.",
            paint(BAD, "Blocked"),
            refusal.reason.name(),
            refusal.detail
        ),
        (None, false) => say!(
            "{}: these are masked in the audit log, and stop a call only in bulk.",
            paint(GOOD, "Passes")
        ),
        (None, true) => say!("{}: no secret or personal data was found.", paint(GOOD, "Passes")),
    }?)
}

fn explain_result(text: &[u8]) -> Result<()> {
    let (found, line) = (injection::assess(text), line_finder(text));
    for (range, score) in &found.passages {
        let passage = String::from_utf8_lossy(text.get(range.clone()).unwrap_or_default());
        say!(
            "line {}: score {score:.1}: {}",
            line(range.start),
            inert(&shorten(&Detector::default().mask("", &passage), 300))
        )?;
    }
    let scale = format!("a result is suspect from a score of {SUSPECT}, and withheld from {CONFIDENT}");
    Ok(match found.level() {
        Level::Confident => say!(
            "{}: it holds {}; {scale}. A rule's `trusted: true` skips this scan.",
            paint(BAD, "Withheld"),
            found.signal
        ),
        Level::Suspect => say!(
            "{}: it may hold {}, so it is delivered and marked; {scale}.",
            paint(WAITING, "Suspect"),
            found.signal
        ),
        Level::Clean => say!("{}: {scale}.", paint(GOOD, "Passes")),
    }?)
}
