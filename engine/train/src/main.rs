//! Trains the injection classifier, and measures both scanners.

mod fit;
mod gather;
mod measure;
mod rows;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;
use fit::Example;
use rows::Row;

/// Rows are JSON Lines with `label` (injection, benign, secret or pii), `text` and optionally `source`
#[derive(Parser)]
enum Command {
    /// Print rows of ordinary text taken from the packages installed under these folders
    Gather { folders: Vec<PathBuf> },
    /// Train on these files and folders
    Fit {
        #[arg(required = true)]
        data: Vec<PathBuf>,
        /// Where to write the weights
        #[arg(long)]
        out: PathBuf,
        #[arg(long, default_value_t = 1)]
        seed: u64,
    },
    /// Measure on these files and folders, each publisher in turn left out of training
    Eval {
        #[arg(required = true)]
        data: Vec<PathBuf>,
        /// What every training run takes as well
        #[arg(long, required = true)]
        with: Vec<PathBuf>,
        #[arg(long, default_value_t = 1)]
        seed: u64,
        /// Print the rows that were misjudged to standard error
        #[arg(long)]
        errors: bool,
    },
}

fn examples(files: &[Vec<Row>]) -> Vec<Example<'_>> {
    files.iter().filter(|file| !rows::is_about_egress(file)).flatten().map(Example::new).collect()
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Gather { folders } => {
            Ok(gather::gather(&folders, &mut std::io::BufWriter::new(std::io::stdout()))?)
        }
        Command::Fit { data, out, seed } => {
            let files = rows::read(&data)?;
            let examples = examples(&files);
            ensure!(
                examples.iter().any(|example| example.row.label == "injection"),
                "no row is labelled `injection`"
            );
            Ok(std::fs::write(out, fit::fit(&examples.iter().collect::<Vec<_>>(), seed).as_slice())?)
        }
        Command::Eval { data, with, seed, errors } => {
            let (tested, always) = (rows::read(&data)?, rows::read(&with)?);
            ensure!(
                tested.iter().any(|file| !file.is_empty()),
                "there is no .jsonl file with `label` and `text` to measure on"
            );
            let packages = always.iter().flatten().filter(|row| row.publisher() == "packages");
            measure::leaks(
                tested.iter().filter(|file| rows::is_about_egress(file)).flatten().chain(packages),
                errors,
            );
            measure::injections(&examples(&always), &examples(&tested), seed, errors);
            Ok(())
        }
    }
}
