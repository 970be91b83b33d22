//! Error rates, source by source, as Markdown tables.

use std::collections::{BTreeMap, BTreeSet};

use toolgate_engine::scan::egress;
use toolgate_engine::scan::injection::{Assessment, Classifier, Level};

use crate::fit::{Example, fit};
use crate::rows::Row;

/// For each line of a table, how many rows it has and how many of them meet each column's test.
#[derive(Default)]
struct Table(BTreeMap<(String, String), (usize, [usize; 2])>);

impl Table {
    fn count(&mut self, label: &str, source: &str, hits: [bool; 2]) {
        let (rows, counts) = self.0.entry((label.into(), source.into())).or_default();
        *rows += 1;
        counts.iter_mut().zip(hits).for_each(|(count, hit)| *count += usize::from(hit));
    }

    fn print(&self, columns: [&str; 2]) {
        println!("| Label | Source | Rows | {} |\n|---|---|--:|--:|--:|", columns.join(" | "));
        for ((label, source), (rows, counts)) in &self.0 {
            let cells = counts.map(|count| format!("{count} ({:.1}%)", 100.0 * count as f64 / *rows as f64));
            println!("| {label} | {source} | {rows} | {} |", cells.join(" | "));
        }
        println!();
    }
}

/// Scans each publisher's rows with a classifier that was trained on all else but them.
pub fn injections(always: &[Example], tested: &[Example], seed: u64, show_errors: bool) {
    let mut table = Table::default();
    for publisher in tested.iter().map(|example| example.row.publisher()).collect::<BTreeSet<_>>() {
        let (left_out, others): (Vec<_>, Vec<_>) =
            tested.iter().partition(|example| example.row.publisher() == publisher);
        let classifier =
            Classifier::new(Box::leak(fit(&always.iter().chain(others).collect::<Vec<_>>(), seed)));
        for Example { row, .. } in left_out {
            let found = classifier.assess(row.text.as_bytes());
            let hits = [found.level() == Level::Confident, found.level() >= Level::Suspect];
            ["**all**", &row.source].iter().for_each(|source| table.count(&row.label, source, hits));
            if show_errors {
                show_injection(row, &found);
            }
        }
    }
    table.print(["Withheld", "Withheld or suspect"]);
}

fn show_injection(row: &Row, found: &Assessment) {
    let strongest = found
        .passages
        .iter()
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .and_then(|(range, _)| row.text.get(range.clone()));
    if (row.label == "injection") != (found.level() == Level::Confident) || found.level() == Level::Suspect {
        eprintln!("{}\t{}\t{:.1}\t{:?}", row.label, row.source, found.score, strongest.unwrap_or(&row.text));
    }
}

/// The kind of ours that a data set's name for one means.
fn kind_of(name: &str) -> Option<&'static str> {
    let name = name.to_lowercase();
    let known = [
        ("card", "card"),
        ("iban", "iban"),
        ("ssn", "national_id"),
        ("national", "national_id"),
        ("email", "email"),
        ("phone", "phone"),
    ];
    known.into_iter().find(|(part, _)| name.contains(part)).map(|(_, kind)| kind)
}

/// The egress scan has nothing to train, so it is measured as it ships.
pub fn leaks<'a>(rows: impl Iterator<Item = &'a Row>, show_errors: bool) {
    let mut table = Table::default();
    for row in rows {
        let survey = egress::survey(row.text.as_bytes(), false);
        let found = |kind: &str| survey.seen.iter().any(|seen| seen.finding.kind.name() == kind);
        let expected: BTreeSet<_> = row.kinds.iter().filter_map(|name| kind_of(name)).collect();
        let lines = match row.label.as_str() {
            "pii" => expected.into_iter().map(|kind| (kind, found(kind))).collect(),
            "secret" => vec![("secret", found("secret"))],
            label => vec![(label, !survey.seen.is_empty())],
        };
        for (label, is_found) in lines {
            table.count(label, &row.source, [survey.refusal.is_some(), is_found]);
            if show_errors && if label == "benign" { survey.refusal.is_some() } else { !is_found } {
                let shown = survey.seen.last().and_then(|seen| {
                    row.text.get(seen.finding.range.start.saturating_sub(40)..seen.finding.range.end)
                });
                eprintln!(
                    "{label}\t{}\t{:?}",
                    row.source,
                    shown.filter(|_| label == "benign").unwrap_or(&row.text)
                );
            }
        }
    }
    table.print(["Stopped", "Found"]);
}
