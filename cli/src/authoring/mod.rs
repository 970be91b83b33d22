//! The commands for writing a policy and changing it safely. None needs a cluster.

mod attempt;
pub mod check;
pub mod explain;
pub mod init;
pub mod replay;
pub mod test;

use std::path::{Path, PathBuf};

use anyhow::Result;
use toolgate_control::files::Draft;
use toolgate_gateway::rehearsal::Rehearsal;

/// `-o json`.
#[derive(clap::Args)]
struct Output {
    /// Print one JSON object
    #[arg(short, long, value_name = "FORMAT", value_parser = ["json"])]
    output: Option<String>,
}

impl Output {
    /// Prints the value if JSON was asked for, and says whether it was.
    fn printed(&self, value: &impl serde::Serialize) -> Result<bool> {
        if self.output.is_some() {
            crate::style::say!("{}", serde_json::to_string_pretty(value)?)?;
        }
        Ok(self.output.is_some())
    }
}

/// The pipeline, with the policies of `path` and of `more`.
async fn rehearse(path: &Path, more: impl IntoIterator<Item = PathBuf>) -> Result<(Draft, Rehearsal)> {
    let paths: Vec<_> = [path.to_owned()].into_iter().chain(more).collect();
    let draft = Draft::read(&paths, Vec::new(), None).sound(path)?;
    let rehearsal = Rehearsal::of(draft.configs().cloned()).await?;
    Ok((draft, rehearsal))
}

fn counted(count: usize, noun: &str) -> String {
    match (count, noun.strip_suffix('y')) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) => format!("{count} {stem}ies"),
        _ => format!("{count} {noun}s"),
    }
}
