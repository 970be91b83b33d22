//! What replicas share: conversations, rate counters, and records such as stored results.
//!
//! A store only keeps and returns; the engine decides. Keys are keyed digests, values are hashes,
//! counts or sealed text, and everything expires.

mod local;
mod records;
mod redis;
mod witness;

use std::time::Duration;

use async_trait::async_trait;
pub use local::Local;
use toolgate_engine::flow::{Memory, Reading};
use toolgate_engine::keys::Digest;
use toolgate_engine::loops::Step;
pub(crate) use witness::Witness;

pub use self::redis::{Redis, RedisOptions};

/// How many of a conversation's last calls a review lists.
const RECENT_CALLS: usize = 5;
/// For how long after the last of them.
const RECENT_FOR: Duration = Duration::from_secs(1800);

/// Why the store could not be used.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self(error.to_string())
    }
}

/// An amount to add to one slice of a counter.
#[derive(Clone, Copy, Debug)]
pub struct Spend {
    /// Which counter.
    pub counter: Digest,
    /// The counter's period.
    pub per: Duration,
    /// Which slice.
    pub slice: i64,
    /// How much; less than zero for a refund.
    pub units: i64,
}

/// What a call's checks ask.
#[derive(Default)]
pub struct Question<'a> {
    /// A conversation, and how many of its latest steps to read.
    pub history: Option<(Digest, usize)>,
    /// What to add to counters, and read back.
    pub spends: &'a [Spend],
    /// The data-flow records to read, which are begun if there are none.
    pub recalls: &'a [Recall<'a>],
}

/// A look into one data-flow record.
pub struct Recall<'a> {
    /// Which.
    pub record: Digest,
    /// The digests whose origins are wanted.
    pub digests: &'a [u64],
    /// The user's task, which counts only as the record's first entry.
    pub task: Option<&'a Reading>,
    /// Whether the record must already exist, and is otherwise begun as a partial one.
    pub is_expected: bool,
}

/// The answers to a [`Question`].
#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    /// The conversation's latest steps, newest first.
    pub history: Vec<Step>,
    /// For each spend, its counter's slices with that spend included. Old ones may be among them.
    pub usage: Vec<Vec<(i64, i64)>>,
    /// One for each recall.
    pub memories: Vec<Memory>,
}

/// What came of a call, or of one event of its stream.
#[derive(Default)]
pub struct Entry<'a> {
    /// The call in a few words.
    pub label: &'a str,
    /// Its conversation and step, how many steps to keep, and for how long.
    pub step: Option<(Digest, Step, usize, Duration)>,
    /// What it adds to each of these data-flow records.
    pub reading: Option<(&'a [Digest], &'a Reading)>,
    /// Whether an earlier entry has already counted this call there.
    pub goes_on: bool,
}

/// Each method is atomic, and takes one round trip.
#[async_trait]
pub trait Store: Send + Sync {
    /// Adds the spends, and answers the question.
    async fn tally(&self, question: Question<'_>) -> Result<Tally, Error>;
    /// Adds to a conversation.
    async fn remember(&self, entry: Entry<'_>) -> Result<(), Error>;
    /// The labels of a conversation's last calls, oldest first.
    async fn recent(&self, conversation: Digest) -> Result<Vec<String>, Error>;
    /// The label of a call that a data-flow record names.
    async fn label(&self, record: Digest, call: u32) -> Result<Option<String>, Error>;
    /// Marks data-flow records as partial.
    async fn distrust(&self, records: &[Digest]) -> Result<(), Error>;
    /// Reads a record.
    async fn get(&self, key: Digest) -> Result<Option<String>, Error>;
    /// Writes a record.
    async fn put(&self, key: Digest, value: &str, ttl: Duration) -> Result<(), Error>;
    /// Writes or deletes a record if it is as `expected`, and answers what it was.
    async fn swap(
        &self,
        key: Digest,
        expected: Option<&str>,
        value: Option<&str>,
        ttl: Duration,
    ) -> Result<Option<String>, Error>;

    /// Adds to counters, and reads them.
    async fn spend(&self, spends: &[Spend]) -> Result<Vec<Vec<(i64, i64)>>, Error> {
        Ok(self.tally(Question { spends, ..Question::default() }).await?.usage)
    }
}

/// The store in use. The local one also counts loops while Redis is down.
pub(crate) struct Shared {
    pub local: std::sync::Arc<Local>,
    pub redis: Option<Redis>,
    pub witness: Witness,
}

impl std::ops::Deref for Shared {
    type Target = dyn Store;

    fn deref(&self) -> &Self::Target {
        self.redis.as_ref().map_or(self.local.as_ref(), |redis| redis)
    }
}
