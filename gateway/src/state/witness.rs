//! Telling a new conversation from one whose data-flow record was lost.
//!
//! A store cannot say what it has forgotten, so each gateway notes in its data folder which records it
//! has used. It also keeps a mark in Redis; when that changes, it tells the other replicas.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use toolgate_control::disk;
use toolgate_engine::flow::KEPT;
use toolgate_engine::keys::Digest;

use super::{Error, Redis, Shared, Store};

/// Past this many conversations in a day, an agent's further ones cannot be told from lost ones.
const MOST_FOR_AN_AGENT: usize = 200_000;
/// A record's note is renewed this often, in seconds, and so ends a little before the record does.
const RENEWED_EVERY: u32 = 3600;
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// How long the other replicas get to mark the records that they knew.
const TELLING_TIME: Duration = Duration::from_secs(3);
/// Each entry: this version, the agent's digest, the record's, and the time in Unix seconds.
const FORMAT: u8 = 1;
const ENTRY: usize = 1 + 8 + 16 + 4;

pub struct Witness {
    path: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// When each record of each agent was last noted.
    known: HashMap<u64, HashMap<Digest, u32>>,
    file: Option<File>,
    /// Records that are known to be partial, and that the store has yet to be told of.
    untold: HashSet<Digest>,
    /// The mark that was last seen in Redis, and when it last changed.
    mark: Option<String>,
    changed: Option<Instant>,
    is_mark_unsaved: bool,
}

fn now() -> u32 {
    u32::try_from(Timestamp::now().as_second()).unwrap_or(u32::MAX)
}

fn is_live(noted: u32) -> bool {
    u64::from(now().saturating_sub(noted)) < KEPT.as_secs()
}

fn entry(agent: u64, record: Digest, noted: u32) -> Vec<u8> {
    [&[FORMAT][..], &agent.to_be_bytes(), &record.0, &noted.to_be_bytes()].concat()
}

impl Witness {
    pub fn open(data: &Path) -> io::Result<Self> {
        let (path, mut state) = (data.join("conversations"), State::default());
        let read = |entry: &[u8]| {
            let (agent, rest) = entry.strip_prefix(&[FORMAT])?.split_first_chunk()?;
            let (record, noted) = rest.split_first_chunk()?;
            Some((u64::from_be_bytes(*agent), Digest(*record), u32::from_be_bytes(noted.try_into().ok()?)))
        };
        for (agent, record, noted) in
            disk::read(&path)?.unwrap_or_default().chunks_exact(ENTRY).filter_map(read)
        {
            state.known.entry(agent).or_default().insert(record, noted);
        }
        state.mark =
            disk::read(&path.with_extension("mark"))?.map(|mark| String::from_utf8_lossy(&mark).into_owned());
        let witness = Self { path, state: Mutex::new(state) };
        witness.tidy()?;
        Ok(witness)
    }

    /// Drops what has expired, from memory and from the file.
    fn tidy(&self) -> io::Result<()> {
        let mut state = self.state.lock();
        if state.known.is_empty() {
            return Ok(());
        }
        state.known.values_mut().for_each(|records| records.retain(|_, noted| is_live(*noted)));
        state.known.retain(|_, records| !records.is_empty());
        let each = state.known.iter().flat_map(|(agent, records)| {
            records.iter().map(|(record, noted)| entry(*agent, *record, *noted))
        });
        disk::replace(&self.path, &each.flatten().collect::<Vec<_>>())?;
        state.file = None;
        Ok(())
    }

    /// Whether the store should have this record. Ask before looking.
    pub fn expects(&self, agent: u64, record: Digest) -> bool {
        let state = self.state.lock();
        let knows = |records: &HashMap<_, u32>| {
            records.len() >= MOST_FOR_AN_AGENT || records.get(&record).is_some_and(|noted| is_live(*noted))
        };
        state.known.get(&agent).is_some_and(knows)
            || state.changed.is_some_and(|at| at.elapsed() < TELLING_TIME)
    }

    /// Notes that the store has a record, and answers whether it lacks something all the same.
    pub fn note(&self, agent: u64, record: Digest) -> bool {
        let (mut state, now) = (self.state.lock(), now());
        let records = state.known.entry(agent).or_default();
        let is_due = records
            .get(&record)
            .map_or(records.len() < MOST_FOR_AN_AGENT, |noted| now.saturating_sub(*noted) > RENEWED_EVERY);
        if is_due {
            records.insert(record, now);
            state.file =
                state.file.take().or_else(|| File::options().create(true).append(true).open(&self.path).ok());
            let _ = state.file.as_ref().map(|mut file| file.write_all(&entry(agent, record, now)));
        }
        state.untold.contains(&record)
    }

    /// Notes that a result could not be added to these records.
    pub fn missed(&self, records: &[Digest]) {
        let mut state = self.state.lock();
        if state.untold.len() < MOST_FOR_AN_AGENT {
            state.untold.extend(records);
        } else {
            // As if Redis had lost everything.
            state.mark = Some(String::new());
        }
    }

    /// Compares the mark in Redis with the one seen before, and answers whether Redis has lost its data lately.
    pub async fn look(&self, redis: &Redis, key: Digest) -> Result<bool, Error> {
        let fresh = format!("{:016x}", rand::random::<u64>());
        let (found, server) = tokio::try_join!(redis.swap(key, None, Some(&fresh), 365 * KEPT), async {
            Ok(redis.incarnation().await)
        })?;
        let mark = format!("{FORMAT} {} {server}", found.unwrap_or(fresh));
        let mut state = self.state.lock();
        let before = state.mark.replace(mark.clone());
        state.is_mark_unsaved |= before.as_ref() != Some(&mark);
        if before.is_some_and(|before| before != mark) {
            tracing::warn!(
                "Redis has restarted or lost its data; under `flow`, every write of the conversations that it held now waits for approval"
            );
            let known: Vec<_> = state.known.values().flat_map(HashMap::keys).copied().collect();
            state.untold.extend(known);
            state.changed = Some(Instant::now());
        }
        Ok(state.changed.is_some_and(|at| at.elapsed() < TELLING_TIME))
    }

    async fn tell(&self, store: &dyn Store) -> Result<(), Error> {
        let untold: Vec<_> = self.state.lock().untold.iter().copied().collect();
        for records in untold.chunks(2000) {
            store.distrust(records).await?;
            let mut state = self.state.lock();
            records.iter().for_each(|record| _ = state.untold.remove(record));
        }
        // Only now, or a restart in between would forget the loss.
        let mut state = self.state.lock();
        if let Some(mark) = state.mark.as_ref().filter(|_| state.is_mark_unsaved && state.untold.is_empty()) {
            state.is_mark_unsaved =
                disk::replace(&self.path.with_extension("mark"), mark.as_bytes()).is_err();
        }
        Ok(())
    }
}

impl Shared {
    /// Runs for ever. It leaves Redis alone unless `is_used` says that some policy has `flow`.
    pub async fn keep_witness(&self, mark: Digest, is_used: impl Fn() -> bool) {
        for round in 1u32.. {
            if let Some(redis) = self.redis.as_ref().filter(|_| is_used()) {
                let _ =
                    async { self.witness.look(redis, mark).await.and(self.witness.tell(redis).await) }.await;
            }
            if round % 7200 == 0
                && let Err(error) = self.witness.tidy()
            {
                tracing::warn!("cannot tidy {}: {error}", self.witness.path.display());
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
}
