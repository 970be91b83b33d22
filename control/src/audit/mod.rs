//! The audit log's files, and reading them back.
//!
//! A folder holds one chain for each gateway that has written there at the same time. A chain is a run
//! of segments: `chain0-000001.jsonl`, compressed to `.jsonl.zst` once it is finished, each beside the
//! `.checkpoints` that were signed while it was written.

mod merge;
mod verify;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use merge::{Merged, Source, chains, latest};
use toolgate_engine::audit::Checkpoint;
pub use verify::{Trust, Verified, verify};

use crate::disk;

/// The log's folder within a data folder.
pub const FOLDER: &str = "audit";

/// Is told how many more bytes of the files have been read.
pub type Progress = Arc<dyn Fn(u64) + Send + Sync>;

/// One part of one chain, whether or not its files exist.
#[derive(Clone)]
pub struct Segment {
    /// The log's folder.
    pub folder: PathBuf,
    /// Which of the folder's chains.
    pub slot: u32,
    /// Counted from 1.
    pub number: u64,
}

/// The numbers of the segments that each chain in a folder has some file of.
pub fn segments(folder: &Path) -> io::Result<BTreeMap<u32, BTreeSet<u64>>> {
    let mut chains = BTreeMap::<_, BTreeSet<_>>::new();
    let parse = |name: &str| {
        let (slot, number) = name.strip_prefix("chain")?.split_once('.')?.0.split_once('-')?;
        Some((slot.parse().ok()?, number.parse().ok()?))
    };
    for entry in std::fs::read_dir(folder)? {
        if let Some((slot, number)) = entry?.file_name().to_str().and_then(parse) {
            chains.entry(slot).or_default().insert(number);
        }
    }
    Ok(chains)
}

/// The log that `path` means: a data folder's, or a copy of one.
pub fn locate(path: &Path) -> anyhow::Result<PathBuf> {
    let holds_a_log = |folder: &PathBuf| segments(folder).is_ok_and(|chains| !chains.is_empty());
    [path.join(FOLDER), path.into()].into_iter().find(holds_a_log).ok_or_else(|| {
        anyhow::anyhow!(
            "`{}` holds no audit log; pass a gateway's --data-dir, or its `audit` folder",
            path.display()
        )
    })
}

/// How many bytes reading a whole log takes.
pub fn size(folder: &Path) -> u64 {
    let files = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let events = files.filter(|path| path.extension().is_some_and(|ending| ending != "checkpoints"));
    events.filter_map(|path| disk::stamp(&path)).map(|(_, size)| size).sum()
}

struct Counted(File, Progress);

impl Read for Counted {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read(out).inspect(|bytes| self.1(*bytes as u64))
    }
}

impl Segment {
    /// Another segment of the same chain.
    pub fn numbered(&self, number: u64) -> Self {
        Self { number, ..self.clone() }
    }

    fn file(&self, ending: &str) -> PathBuf {
        self.folder.join(format!("{self}.{ending}"))
    }

    /// Where its events are written.
    pub fn plain(&self) -> PathBuf {
        self.file("jsonl")
    }

    /// Where they are once it is finished.
    pub fn packed(&self) -> PathBuf {
        self.file("jsonl.zst")
    }

    /// Where its checkpoints are.
    pub fn signed(&self) -> PathBuf {
        self.file("checkpoints")
    }

    /// Its events, if it has a file of them.
    pub fn open(&self, progress: &Progress) -> io::Result<Option<Box<dyn BufRead + Send>>> {
        let open = |path| match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            opened => opened.map(|file| Some(Counted(file, progress.clone()))),
        };
        let events: Box<dyn Read + Send> = match open(self.plain())? {
            Some(plain) => Box::new(plain),
            None => match open(self.packed())? {
                Some(packed) => Box::new(zstd::Decoder::new(packed)?),
                None => return Ok(None),
            },
        };
        Ok(Some(Box::new(BufReader::with_capacity(1 << 17, events))))
    }

    /// Its checkpoints in order, unchecked, without one that a crash left unfinished.
    pub fn checkpoints(&self) -> io::Result<Vec<Checkpoint>> {
        let content = disk::read(&self.signed())?.unwrap_or_default();
        let lines = content.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"));
        lines
            .map(|line| {
                serde_json::from_slice(line).map_err(|_| io::Error::other("a checkpoint cannot be read"))
            })
            .collect()
    }
}

impl std::fmt::Display for Segment {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "chain{}-{:06}", self.slot, self.number)
    }
}
