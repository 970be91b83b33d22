//! Labelled text in JSON Lines.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Row {
    /// Where it comes from, as `publisher/part`. Without it, the file's name.
    #[serde(default)]
    pub source: String,
    pub label: String,
    pub text: String,
    #[serde(default)]
    pub kinds: Vec<String>,
}

impl Row {
    pub fn publisher(&self) -> &str {
        self.source.split('/').next().unwrap_or_default()
    }
}

/// The rows that have a label and a text, file by file, from these files and folders.
pub fn read(paths: &[PathBuf]) -> Result<Vec<Vec<Row>>> {
    let entries = paths
        .iter()
        .flat_map(|path| walkdir::WalkDir::new(path).sort_by_file_name())
        .collect::<Result<Vec<_>, _>>()?;
    let files = entries
        .iter()
        .map(walkdir::DirEntry::path)
        .filter(|path| path.extension().is_some_and(|ending| ending == "jsonl"));
    files.map(|path| file(path).with_context(|| path.display().to_string())).collect()
}

fn file(path: &Path) -> Result<Vec<Row>> {
    let (name, mut rows) = (path.file_stem().unwrap_or_default().display().to_string(), Vec::new());
    for value in
        serde_json::Deserializer::from_str(&std::fs::read_to_string(path)?).into_iter::<serde_json::Value>()
    {
        if let Some(value) = Some(value?).filter(|value| value.get("text").is_some()) {
            let row: Row = serde_json::from_value(value)?;
            rows.push(Row {
                source: if row.source.is_empty() { format!("corpus/{name}") } else { row.source },
                ..row
            });
        }
    }
    Ok(rows)
}

/// Whether a file is about secrets and personal data, and so says nothing about injections.
pub fn is_about_egress(file: &[Row]) -> bool {
    file.iter().any(|row| row.label == "secret" || row.label == "pii")
}
