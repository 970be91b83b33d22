//! What replicas share: loop history, rate counters, and records such as stored results.
//!
//! A store only keeps and returns; the engine decides. Keys are keyed digests, values are hashes,
//! counts or sealed text, and everything expires.

mod local;
mod redis;

use std::time::Duration;

use async_trait::async_trait;
pub use local::Local;
use toolgate_engine::keys::Digest;
use toolgate_engine::loops::Step;

pub use self::redis::Redis;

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

/// What a call's checks need to know.
#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    /// The conversation's latest steps, newest first.
    pub history: Vec<Step>,
    /// For each spend, its counter's slices with that spend included. Old ones may be among them.
    pub usage: Vec<Vec<(i64, i64)>>,
}

/// Each method is atomic, and takes one round trip.
#[async_trait]
pub trait Store: Send + Sync {
    /// Adds the spends, and reads their counters and up to `depth` steps of a conversation.
    async fn tally(&self, conversation: Digest, depth: usize, spends: &[Spend]) -> Result<Tally, Error>;
    /// Adds a step to a conversation, of which `depth` are kept.
    async fn remember(
        &self,
        conversation: Digest,
        step: Step,
        depth: usize,
        ttl: Duration,
    ) -> Result<(), Error>;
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
}

/// The store in use. The local one also counts loops while Redis is down.
pub(crate) struct Shared {
    pub local: std::sync::Arc<Local>,
    pub redis: Option<Redis>,
}

impl std::ops::Deref for Shared {
    type Target = dyn Store;

    fn deref(&self) -> &Self::Target {
        self.redis.as_ref().map_or(self.local.as_ref(), |redis| redis)
    }
}
