//! The store of a single gateway: history and counters in memory, records in the data folder.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use quick_cache::Weighter;
use quick_cache::unsync::Cache;
use toolgate_control::disk;
use toolgate_engine::flow::{self, Memory, Origin, Reading};
use toolgate_engine::keys::Digest;
use toolgate_engine::limits::counted;
use toolgate_engine::loops::Step;

use super::records::{read, sweep, write};
use super::{Entry, Error, Question, RECENT_CALLS, RECENT_FOR, Recall, Spend, Store, Tally};

/// Agents choose how many conversations there are, so the least used ones make room.
const HISTORY_BYTES: u64 = 32 << 20;
const FLOW_BYTES: u64 = 64 << 20;
/// About what a label takes.
const LABEL_BYTES: usize = 64;

struct History {
    steps: VecDeque<Step>,
    recent: VecDeque<String>,
    last: Instant,
    /// For how long after that the steps count.
    ttl: Duration,
}

struct Record {
    memory: Memory,
    labels: HashMap<u32, String>,
    last: Instant,
}

impl Record {
    fn new(is_partial: bool) -> Self {
        Self {
            memory: Memory { is_partial, ..Memory::default() },
            labels: HashMap::new(),
            last: Instant::now(),
        }
    }

    /// Answers whether the record now names the current call.
    fn add(&mut self, reading: &Reading) -> bool {
        let (call, memory) = (self.memory.calls, &mut self.memory);
        let before = (memory.origins.len(), memory.untrusted, memory.suspect);
        for (digest, seen) in &reading.tokens {
            match memory.origins.len() + self.labels.len() < flow::MOST_TOKENS {
                true => _ = memory.origins.entry(*digest).or_insert(Origin { seen: *seen, call }),
                false => memory.is_partial |= !memory.origins.contains_key(digest),
            }
        }
        memory.untrusted = memory.untrusted.or(reading.is_untrusted.then_some(call));
        memory.suspect = memory.suspect.or(reading.is_suspect.then_some(call));
        before != (memory.origins.len(), memory.untrusted, memory.suspect)
    }
}

#[derive(Clone)]
struct BySize;

impl Weighter<Digest, History> for BySize {
    fn weight(&self, _: &Digest, history: &History) -> u64 {
        (192 + history.steps.capacity() * size_of::<Step>() + history.recent.capacity() * LABEL_BYTES) as u64
    }
}

impl Weighter<Digest, Record> for BySize {
    fn weight(&self, _: &Digest, record: &Record) -> u64 {
        (224 + record.memory.origins.capacity() * 20 + record.labels.capacity() * LABEL_BYTES) as u64
    }
}

struct Counter {
    slices: Vec<(i64, i64)>,
    until: Instant,
}

/// In-process state.
pub struct Local {
    histories: Mutex<Cache<Digest, History, BySize>>,
    flows: Mutex<Cache<Digest, Record, BySize>>,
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
            flows: Mutex::new(Cache::with_weighter(FLOW_BYTES, BySize)),
            counters: Mutex::default(),
            records,
        })
    }

    /// Forgets every conversation and count.
    pub(crate) fn clear(&self) {
        self.histories.lock().clear();
        self.flows.lock().clear();
        self.counters.lock().clear();
    }

    /// Runs `work` on a data-flow record, which `begin` makes if there is none.
    fn with_record<T>(
        &self,
        key: &Digest,
        begin: impl FnOnce() -> Record,
        work: impl FnOnce(&mut Record) -> T,
    ) -> T {
        let mut flows = self.flows.lock();
        if let Some(mut record) = flows.get_mut(key).filter(|record| record.last.elapsed() < flow::KEPT) {
            record.last = Instant::now();
            return work(&mut record);
        }
        let mut record = begin();
        let answer = work(&mut record);
        flows.insert(*key, record);
        answer
    }

    fn recall(&self, recall: &Recall) -> Memory {
        let begin = || {
            let mut record = Record::new(recall.is_expected);
            if let Some(task) = recall.task.filter(|_| !recall.is_expected) {
                record.add(task);
                record.memory.has_task = true;
            }
            record
        };
        self.with_record(&recall.record, begin, |Record { memory, .. }| Memory {
            origins: recall
                .digests
                .iter()
                .filter_map(|digest| Some((*digest, *memory.origins.get(digest)?)))
                .collect(),
            ..*memory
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

#[async_trait]
impl Store for Local {
    async fn tally(&self, Question { history, spends, recalls }: Question<'_>) -> Result<Tally, Error> {
        let now = Instant::now();
        let latest = |(conversation, depth)| {
            let histories = self.histories.lock();
            let live = histories.get(&conversation).filter(|history| now < history.last + history.ttl)?;
            Some(live.steps.iter().take(depth).copied().collect())
        };
        let history = history.and_then(latest).unwrap_or_default();
        let memories = recalls.iter().map(|recall| self.recall(recall)).collect();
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
        Ok(Tally { history, usage: spends.iter().map(&mut add).collect(), memories })
    }

    async fn remember(&self, Entry { label, step, reading, goes_on }: Entry<'_>) -> Result<(), Error> {
        if let Some((conversation, step, depth, ttl)) = step {
            let (mut histories, last) = (self.histories.lock(), Instant::now());
            let fresh =
                || Ok::<_, Error>(History { steps: VecDeque::new(), recent: VecDeque::new(), last, ttl });
            if let Some(mut history) = histories.get_mut_or_insert_with(&conversation, fresh)? {
                history.steps.truncate(depth.saturating_sub(1));
                history.steps.push_front(step);
                history.recent.truncate(RECENT_CALLS - 1);
                history.recent.push_front(label.into());
                (history.last, history.ttl) = (last, ttl);
            }
        }
        for (key, reading) in
            reading.into_iter().flat_map(|(keys, reading)| keys.iter().map(move |key| (key, reading)))
        {
            // The call's own question began it, so one that is gone was lost.
            self.with_record(
                key,
                || Record::new(true),
                |record| {
                    record.memory.calls = record.memory.calls.saturating_add(u32::from(!goes_on));
                    if record.add(reading) {
                        record.labels.entry(record.memory.calls).or_insert_with(|| label.into());
                    }
                },
            );
        }
        Ok(())
    }

    async fn recent(&self, conversation: Digest) -> Result<Vec<String>, Error> {
        let histories = self.histories.lock();
        let history = histories.get(&conversation).filter(|history| history.last.elapsed() < RECENT_FOR);
        Ok(history.into_iter().flat_map(|history| history.recent.iter().rev().cloned()).collect())
    }

    async fn label(&self, record: Digest, call: u32) -> Result<Option<String>, Error> {
        Ok(self.flows.lock().get(&record).and_then(|record| record.labels.get(&call).cloned()))
    }

    async fn distrust(&self, records: &[Digest]) -> Result<(), Error> {
        records.iter().for_each(|key| {
            self.with_record(key, || Record::new(true), |record| record.memory.is_partial = true)
        });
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
