//! The store of several replicas. The `1` in each key is the format's version.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use redis::{FromRedisValue, Pipeline, Value};
use toolgate_engine::keys::Digest;
use toolgate_engine::limits::SLICES;
use toolgate_engine::loops::Step;

use super::{Error, Spend, Store, Tally};

const PATIENCE: Duration = Duration::from_secs(2);
/// After a failure, how long calls are spared the wait for another.
const PAUSE: Duration = Duration::from_millis(500);

/// No record is empty, so the empty string stands for none.
const SWAP: &str = "\
local found = redis.call('GET', KEYS[1])
if (found or '') == ARGV[1] then
  if ARGV[2] == '' then redis.call('DEL', KEYS[1]) else redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end
end
return found";

/// Redis or Valkey.
pub struct Redis {
    connection: ConnectionManager,
    failed: Mutex<Option<Instant>>,
}

impl From<redis::RedisError> for Error {
    fn from(error: redis::RedisError) -> Self {
        Self(format!("Redis: {error}"))
    }
}

impl Redis {
    /// Connects when first used, and again after each failure.
    pub fn open(url: &str) -> Result<Self, Error> {
        let config = ConnectionManagerConfig::new().set_number_of_retries(0);
        let config = config.set_connection_timeout(Some(PATIENCE)).set_response_timeout(Some(PATIENCE));
        Ok(Self {
            connection: ConnectionManager::new_lazy_with_config(redis::Client::open(url)?, config)?,
            failed: Mutex::default(),
        })
    }

    async fn run<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T, Error> {
        if let Some(failed) = self.failed.lock().as_mut() {
            if failed.elapsed() < PAUSE {
                return Err(Error("Redis is down".into()));
            }
            // This call tries again; the others go on failing at once.
            *failed = Instant::now();
        }
        let answer = commands.query_async(&mut self.connection.clone()).await;
        // An error reply, as for a full memory, does not mean that the next command will fail.
        let outage = answer.as_ref().err().filter(|error| error.code().is_none());
        match (std::mem::replace(&mut *self.failed.lock(), outage.map(|_| Instant::now())), &answer) {
            (None, Err(error)) => tracing::warn!("Redis cannot be used: {error}"),
            (Some(_), Ok(_)) => tracing::info!("Redis is back"),
            _ => {}
        }
        Ok(answer?)
    }
}

fn history_key(conversation: Digest) -> String {
    format!("toolgate:1:history:{conversation}")
}

fn record_key(key: Digest) -> String {
    format!("toolgate:1:record:{key}")
}

fn millis(ttl: Duration) -> i64 {
    i64::try_from(ttl.as_millis()).unwrap_or(i64::MAX).max(1)
}

fn encode(step: Step) -> Vec<u8> {
    [step.call.to_be_bytes(), step.result.to_be_bytes(), step.at.to_be_bytes()].concat()
}

fn decode(value: &Value) -> Option<Step> {
    let Value::BulkString(bytes) = value else { return None };
    let ([call, result, at], _) = bytes.as_chunks() else { return None };
    Some(Step {
        call: u64::from_be_bytes(*call),
        result: u64::from_be_bytes(*result),
        at: i64::from_be_bytes(*at),
    })
}

#[async_trait]
impl Store for Redis {
    async fn tally(&self, conversation: Digest, depth: usize, spends: &[Spend]) -> Result<Tally, Error> {
        let mut commands = redis::pipe();
        if !spends.is_empty() {
            commands.atomic();
        }
        commands.lrange(history_key(conversation), 0, depth.saturating_sub(1) as isize);
        for spend in spends {
            // One hash per period, so that old slices expire with their key.
            let key = |period| format!("toolgate:1:counter:{}:{period}", spend.counter);
            let (current, previous) = (key(spend.slice / SLICES), key(spend.slice / SLICES - 1));
            let ttl = millis(3 * spend.per + Duration::from_secs(1));
            commands
                .hincr(&current, spend.slice, spend.units)
                .ignore()
                .pexpire(&current, ttl)
                .ignore()
                .hgetall(&current)
                .hgetall(previous);
        }
        let answers: Vec<Value> = self.run(&commands).await?;
        let (steps, counters) = answers.split_first().ok_or_else(|| Error("Redis gave no answer".into()))?;
        let slices = |hash: &Value| {
            Vec::<(i64, i64)>::from_redis_value_ref(hash).map_err(|error| Error(error.to_string()))
        };
        let usage = counters
            .as_chunks()
            .0
            .iter()
            .map(|[current, previous]| Ok([slices(current)?, slices(previous)?].concat()));
        let history = steps.as_sequence().unwrap_or_default().iter().take(depth).filter_map(decode).collect();
        Ok(Tally { history, usage: usage.collect::<Result<_, Error>>()? })
    }

    async fn remember(
        &self,
        conversation: Digest,
        step: Step,
        depth: usize,
        ttl: Duration,
    ) -> Result<(), Error> {
        let key = history_key(conversation);
        let last = depth.saturating_sub(1) as isize;
        self.run(
            redis::pipe().atomic().lpush(&key, encode(step)).ltrim(&key, 0, last).pexpire(&key, millis(ttl)),
        )
        .await
    }

    async fn get(&self, key: Digest) -> Result<Option<String>, Error> {
        self.run(redis::pipe().get(record_key(key))).await.map(|(found,)| found)
    }

    async fn put(&self, key: Digest, value: &str, ttl: Duration) -> Result<(), Error> {
        self.run(redis::pipe().cmd("SET").arg(record_key(key)).arg(value).arg("PX").arg(millis(ttl))).await
    }

    async fn swap(
        &self,
        key: Digest,
        expected: Option<&str>,
        value: Option<&str>,
        ttl: Duration,
    ) -> Result<Option<String>, Error> {
        let arguments =
            (record_key(key), expected.unwrap_or_default(), value.unwrap_or_default(), millis(ttl));
        self.run(redis::pipe().cmd("EVAL").arg(SWAP).arg(1).arg(arguments)).await.map(|(found,)| found)
    }
}
