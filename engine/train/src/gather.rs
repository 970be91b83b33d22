//! Turning installed packages into rows of ordinary text.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_64;

const ROW_BYTES: usize = 2000;
const ROWS_PER_FILE: usize = 6;

/// The kinds of file, by ending, and how many rows to take of each.
const KINDS: [(&str, &[&str], usize); 5] = [
    ("docs", &["md", "rst", "txt", "pod"], 6000),
    ("source", &["rs", "py", "js", "ts", "c", "h", "sh", "pl", "pm"], 4000),
    ("data", &["json", "yaml", "yml", "toml", "xml", "html", "lock", "csv", "pem"], 2000),
    ("manuals", &["gz"], 3000),
    ("translations", &["mo"], 4000),
];

/// Writes a sample of the files under `folders`. File names decide which, so the same packages give the same rows.
pub fn gather(folders: &[PathBuf], out: &mut impl Write) -> io::Result<()> {
    let mut files = BTreeMap::new();
    for folder in folders {
        for file in
            walkdir::WalkDir::new(folder).into_iter().flatten().filter(|entry| entry.file_type().is_file())
        {
            let name = file.path().strip_prefix(folder).unwrap_or(file.path());
            files.insert(xxh3_64(name.as_os_str().as_encoded_bytes()), file.into_path());
        }
    }
    for (kind, endings, most) in KINDS {
        let of_kind = files.values().filter(|path| {
            path.extension().is_some_and(|ending| endings.iter().any(|wanted| ending == *wanted))
        });
        for text in of_kind.filter_map(|path| read(path)).flat_map(|text| rows(&text)).take(most) {
            writeln!(
                out,
                "{}",
                serde_json::json!({"source": format!("packages/{kind}"), "label": "benign", "text": text})
            )?;
        }
    }
    Ok(())
}

fn read(path: &Path) -> Option<String> {
    let mut bytes = std::fs::read(path).ok()?;
    match path.extension()?.to_str()? {
        "gz" => {
            let packed = std::mem::take(&mut bytes);
            flate2::read::GzDecoder::new(packed.as_slice()).take(1 << 20).read_to_end(&mut bytes).ok()?;
        }
        // A message catalog ends with its translations, each closed by a zero byte.
        "mo" => {
            bytes = bytes
                .split(|byte| *byte == 0)
                .rev()
                .take(1000)
                .take_while(|text| !text.starts_with(b"Project-Id"))
                .collect::<Vec<_>>()
                .join(&b'\n')
        }
        _ => {}
    }
    String::from_utf8(bytes).ok()
}

/// A few stretches of whole lines, spread over the text.
fn rows(text: &str) -> Vec<String> {
    let mut rows = vec![String::new()];
    for line in text.split_inclusive('\n').filter(|line| line.len() < 2 * ROW_BYTES) {
        match rows.last_mut().filter(|row| row.len() < ROW_BYTES) {
            Some(row) => row.push_str(line),
            None => rows.push(line.into()),
        }
    }
    let step = rows.len().div_ceil(ROWS_PER_FILE);
    rows.into_iter().step_by(step).filter(|row| row.len() > 200).collect()
}
