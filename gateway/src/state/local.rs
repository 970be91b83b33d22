//! The store of a single gateway: history and counters in memory, records in the data folder.

use std::collections::{HashMap, VecDeque};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use quick_cache::Weighter;
use quick_cache::unsync::Cache;
use toolgate_control::disk;
use toolgate_engine::keys::Digest;
use toolgate_engine::limits::counted;
use toolgate_engine::loops::Step;

use super::{Error, Spend, Store, Tally};

/// Agents choose how many conversations there are, so the least used ones make room.
const HISTORY_BYTES: u64 = 32 << 20;
/// A record's file is this, its expiry in Unix milliseconds, a line break and its value.
const FORMAT: &str = "1 ";

struct History {
    steps: VecDeque<Step>,
    until: Instant,
}

#[derive(Clone)]
struct BySize;

impl Weighter<Digest, History> for BySize {
    fn weight(&self, _: &Digest, history: &History) -> u64 {
        (128 + history.steps.capacity() * size_of::<Step>()) as u64
    }
}

struct Counter {
    slices: Vec<(i64, i64)>,
    until: Instant,
}

/// In-process state.
pub struct Local {
    histories: Mutex<Cache<Digest, History, BySize>>,
    counters: Mutex<HashMap<Digest, Counter>>,
    records: PathBuf,
}

impl Local {
    /// Keeps its records under `data`.
    pub fn open(data: &Path) -> io::Result<Self> {
        let records = data.join("records");
        disk::create_folder(&records)?;
        Ok(Self {
            histories: Mutex::new(Cache::with_weighter(HISTORY_BYTES, BySize)),
            counters: Mutex::default(),
            records,
        })
    }

    /// Runs for ever, dropping what has expired.
    pub async fn maintain(self: Arc<Self>) {
        loop {
            let now = Instant::now();
            self.counters.lock().retain(|_, counter| now < counter.until);
            let records = self.records.clone();
            if let Err(error) = disk::blocking(move || sweep(&records)).await {
                tracing::warn!("cannot sweep {}: {error}", self.records.display());
            }
            tokio::time::sleep(Duration::from_secs(600)).await;
        }
    }
}

fn is_live(header: &str) -> io::Result<bool> {
    let expiry = header.strip_prefix(FORMAT).and_then(|expiry| expiry.trim().parse::<i64>().ok());
    Ok(Timestamp::now().as_millisecond()
        < expiry.ok_or_else(|| io::Error::other("a record has an unknown format"))?)
}

fn read(path: &Path) -> io::Result<Option<String>> {
    let Some(content) = disk::read(path)? else { return Ok(None) };
    let mut header = String::from_utf8(content).map_err(io::Error::other)?;
    let value = header.split_off(header.find('\n').map_or(0, |end| end + 1));
    Ok(is_live(&header)?.then_some(value))
}

fn write(path: &Path, value: &str, ttl: Duration) -> io::Result<()> {
    disk::replace(path, format!("{FORMAT}{}\n{value}", (Timestamp::now() + ttl).as_millisecond()).as_bytes())
}

fn sweep(records: &Path) -> io::Result<()> {
    for entry in std::fs::read_dir(records)?
        .flatten()
        .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
    {
        let _only_us = disk::lock(records)?;
        let header =
            std::fs::File::open(entry.path()).ok().and_then(|file| BufReader::new(file).lines().next()?.ok());
        if header.is_some_and(|header| is_live(&header).is_ok_and(|live| !live)) {
            disk::remove(&entry.path())?;
        }
    }
    Ok(())
}

#[async_trait]
impl Store for Local {
    async fn tally(&self, conversation: Digest, depth: usize, spends: &[Spend]) -> Result<Tally, Error> {
        let now = Instant::now();
        let latest = |history: &History| history.steps.iter().take(depth).copied().collect();
        let history = self
            .histories
            .lock()
            .get(&conversation)
            .filter(|history| now < history.until)
            .map(latest)
            .unwrap_or_default();
        let mut counters = self.counters.lock();
        let mut add = |spend: &Spend| {
            let counter = counters.entry(spend.counter).or_insert(Counter { slices: Vec::new(), until: now });
            match counter.slices.iter_mut().find(|(slice, _)| *slice == spend.slice) {
                Some((_, units)) => *units = units.saturating_add(spend.units),
                None => counter.slices.push((spend.slice, spend.units)),
            }
            *counter = Counter { slices: counted(&counter.slices, spend.slice), until: now + 2 * spend.per };
            counter.slices.clone()
        };
        Ok(Tally { history, usage: spends.iter().map(&mut add).collect() })
    }

    async fn remember(
        &self,
        conversation: Digest,
        step: Step,
        depth: usize,
        ttl: Duration,
    ) -> Result<(), Error> {
        let (mut histories, now) = (self.histories.lock(), Instant::now());
        let fresh = || Ok::<_, Error>(History { steps: VecDeque::new(), until: now });
        if let Some(mut history) = histories.get_mut_or_insert_with(&conversation, fresh)? {
            history.steps.truncate(depth.saturating_sub(1));
            history.steps.push_front(step);
            history.until = now + ttl;
        }
        Ok(())
    }

    async fn get(&self, key: Digest) -> Result<Option<String>, Error> {
        let path = self.records.join(key.to_string());
        Ok(disk::blocking(move || read(&path)).await?)
    }

    async fn put(&self, key: Digest, value: &str, ttl: Duration) -> Result<(), Error> {
        let (path, value) = (self.records.join(key.to_string()), value.to_owned());
        Ok(disk::blocking(move || write(&path, &value, ttl)).await?)
    }

    async fn swap(
        &self,
        key: Digest,
        expected: Option<&str>,
        value: Option<&str>,
        ttl: Duration,
    ) -> Result<Option<String>, Error> {
        let (records, expected, value) =
            (self.records.clone(), expected.map(str::to_owned), value.map(str::to_owned));
        disk::blocking(move || {
            let (_only_us, path) = (disk::lock(&records)?, records.join(key.to_string()));
            let found = read(&path)?;
            if found == expected {
                value.map_or_else(|| disk::remove(&path), |value| write(&path, &value, ttl))?;
            }
            Ok(found)
        })
        .await
    }
}
