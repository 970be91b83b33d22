//! The store of several replicas. The `1` in each key is the format's version.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::Context;
use async_trait::async_trait;
use bytes::Buf;
use parking_lot::Mutex;
use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use redis::{
    ErrorKind, FromRedisValue, IntoConnectionInfo, Pipeline, Script, ServerErrorKind, TlsCertificates, Value,
};
use toolgate_engine::flow::{self, Memory, Origin, Reading, Seen};
use toolgate_engine::keys::{Digest, Keyring};
use toolgate_engine::limits::SLICES;
use toolgate_engine::loops::Step;

use super::{Entry, Error, Question, RECENT_CALLS, RECENT_FOR, Recall, Store, Tally};

const STEP_BYTES: usize = 24;
const LABEL_CONTEXT: &str = "label";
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

const SCRIPTS: [&str; 2] = [include_str!("tally.lua"), include_str!("remember.lua")];
static TALLY: LazyLock<Script> = LazyLock::new(|| Script::new(SCRIPTS[0]));
static REMEMBER: LazyLock<Script> = LazyLock::new(|| Script::new(SCRIPTS[1]));

/// How to reach Redis.
#[derive(Default)]
pub struct RedisOptions {
    /// `redis://…` or `rediss://…`.
    pub url: String,
    /// It replaces one in the URL.
    pub password: Option<String>,
    /// A PEM file of the authorities to trust, in place of the system's.
    pub ca: Option<PathBuf>,
}

/// Redis or Valkey.
pub struct Redis {
    connection: ConnectionManager,
    keys: Arc<Keyring>,
    failed: Mutex<Option<Instant>>,
}

impl From<redis::RedisError> for Error {
    fn from(error: redis::RedisError) -> Self {
        Self(format!("Redis: {error}"))
    }
}

impl Redis {
    /// Connects when first used, and again after each failure.
    pub fn open(options: &RedisOptions, keys: Arc<Keyring>) -> anyhow::Result<Self> {
        let unusable = |_| anyhow::anyhow!("--redis needs a URL such as redis://host:6379");
        let mut address = options.url.as_str().into_connection_info().map_err(unusable)?;
        if let Some(password) = &options.password {
            let settings =
                address.redis_settings().clone().set_password(password.trim_end_matches(['\r', '\n']));
            address = address.set_redis_settings(settings);
        }
        let client = match &options.ca {
            Some(path) => {
                let pem = std::fs::read(path)
                    .with_context(|| format!("cannot read --redis-ca `{}`", path.display()))?;
                let trusted = TlsCertificates { client_tls: None, root_cert: Some(pem) };
                redis::Client::build_with_tls(address, trusted)
                    .context("--redis-ca needs a PEM file and a rediss:// URL")?
            }
            None => redis::Client::open(address)?,
        };
        let config = ConnectionManagerConfig::new().set_number_of_retries(0);
        let config = config.set_connection_timeout(Some(PATIENCE)).set_response_timeout(Some(PATIENCE));
        Ok(Self {
            connection: ConnectionManager::new_lazy_with_config(client, config)?,
            keys,
            failed: Mutex::default(),
        })
    }

    /// Sends both without waiting for the first. They are apart because only a script may be sent twice.
    async fn run_scripted<T: FromRedisValue>(
        &self,
        script: &Pipeline,
        more: Option<&Pipeline>,
    ) -> Result<(T, Vec<Value>), Error> {
        self.may_try()?;
        let more = async {
            match more {
                Some(commands) => self.send(commands).await,
                None => Ok(Vec::new()),
            }
        };
        let ((answer,), more) = tokio::try_join!(self.send(script), more)?;
        Ok((answer, more))
    }

    /// What changes when the server restarts or a replica takes over, either of which may lose the last writes.
    /// It is empty where the server will not say.
    pub async fn incarnation(&self) -> String {
        let info = redis::cmd("INFO")
            .arg("server")
            .query_async::<redis::InfoDict>(&mut self.connection.clone())
            .await;
        info.ok().and_then(|info| info.get("run_id")).unwrap_or_default()
    }

    fn unsealed(&self, label: &str) -> Option<String> {
        String::from_utf8(self.keys.open(label, LABEL_CONTEXT)?).ok()
    }

    async fn run<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T, Error> {
        self.may_try()?;
        self.send(commands).await
    }

    fn may_try(&self) -> Result<(), Error> {
        if let Some(failed) = self.failed.lock().as_mut() {
            if failed.elapsed() < PAUSE {
                return Err(Error("Redis is down".into()));
            }
            // This call tries again; the others go on failing at once.
            *failed = Instant::now();
        }
        Ok(())
    }

    async fn send<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T, Error> {
        let mut connection = self.connection.clone();
        let mut answer = commands.query_async(&mut connection).await;
        if answer.as_ref().is_err_and(|error| error.kind() == ErrorKind::Server(ServerErrorKind::NoScript)) {
            let mut load = redis::pipe();
            SCRIPTS.iter().for_each(|script| _ = load.cmd("SCRIPT").arg("LOAD").arg(script));
            answer = async {
                load.exec_async(&mut connection).await?;
                commands.query_async(&mut connection).await
            }
            .await;
        }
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

fn recent_key(conversation: Digest) -> String {
    format!("toolgate:1:recent:{conversation}")
}

fn flow_key(record: Digest) -> String {
    format!("toolgate:1:flow:{record}")
}

/// Each digest, and how it was seen.
fn entries(reading: Option<&Reading>) -> Vec<u8> {
    let tokens = reading.into_iter().flat_map(|reading| &reading.tokens);
    tokens.flat_map(|(digest, seen)| digest.to_be_bytes().into_iter().chain([*seen as u8])).collect()
}

/// Reads what `tally.lua` answers.
fn decode(mut bytes: &[u8], recalls: &[Recall]) -> Result<(Vec<Step>, Vec<Memory>), bytes::TryGetError> {
    let steps = bytes.try_get_u32()? as usize / STEP_BYTES;
    let history = (0..steps).map(|_| {
        Ok(Step { call: bytes.try_get_u64()?, result: bytes.try_get_u64()?, at: bytes.try_get_i64()? })
    });
    let history = history.collect::<Result<_, _>>()?;
    let memory = |recall: &Recall| {
        let mut memory = Memory {
            calls: bytes.try_get_u32()?,
            untrusted: Some(bytes.try_get_u32()?).filter(|call| *call > 0),
            suspect: Some(bytes.try_get_u32()?).filter(|call| *call > 0),
            has_task: bytes.try_get_u8()? > 0,
            is_partial: bytes.try_get_u8()? > 0,
            origins: Default::default(),
        };
        for digest in recall.digests {
            let (seen, call) = (Seen::ALL.get(usize::from(bytes.try_get_u8()?)), bytes.try_get_u32()?);
            memory.origins.extend(seen.map(|seen| (*digest, Origin { seen: *seen, call })));
        }
        Ok(memory)
    };
    Ok((history, recalls.iter().map(memory).collect::<Result<_, _>>()?))
}

#[async_trait]
impl Store for Redis {
    async fn tally(&self, Question { history, spends, recalls }: Question<'_>) -> Result<Tally, Error> {
        let (conversation, depth) = history.unwrap_or((Digest([0; 16]), 1));
        let mut script = redis::pipe();
        script.cmd("EVALSHA").arg(TALLY.get_hash()).arg(1 + recalls.len()).arg(history_key(conversation));
        recalls.iter().for_each(|recall| _ = script.arg(flow_key(recall.record)));
        script.arg((depth.max(1) * STEP_BYTES, millis(flow::KEPT), flow::MOST_TOKENS));
        for recall in recalls {
            let digests: Vec<_> = recall.digests.iter().flat_map(|digest| digest.to_be_bytes()).collect();
            script.arg((recall.is_expected, entries(recall.task), digests));
        }
        let mut commands = redis::pipe();
        commands.atomic();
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
        let (packed, counters) =
            self.run_scripted::<Vec<u8>>(&script, (!spends.is_empty()).then_some(&commands)).await?;
        let (history, memories) =
            decode(&packed, recalls).map_err(|_| Error("Redis gave half an answer".into()))?;
        let slices = |hash: &Value| {
            Vec::<(i64, i64)>::from_redis_value_ref(hash).map_err(|error| Error(error.to_string()))
        };
        let usage = counters
            .as_chunks()
            .0
            .iter()
            .map(|[current, previous]| Ok([slices(current)?, slices(previous)?].concat()));
        Ok(Tally { history, usage: usage.collect::<Result<_, Error>>()?, memories })
    }

    async fn remember(&self, Entry { label, step, reading, goes_on }: Entry<'_>) -> Result<(), Error> {
        let (conversation, encoded, depth, ttl) = step.map_or(
            (Digest([0; 16]), Vec::new(), 0, Duration::ZERO),
            |(conversation, step, depth, ttl)| {
                (
                    conversation,
                    [step.call.to_be_bytes(), step.result.to_be_bytes(), step.at.to_be_bytes()].concat(),
                    depth,
                    ttl,
                )
            },
        );
        let (records, reading) =
            reading.map_or((&[][..], None), |(records, reading)| (records, Some(reading)));
        let flags = [
            ('g', goes_on),
            ('u', reading.is_some_and(|read| read.is_untrusted)),
            ('s', reading.is_some_and(|read| read.is_suspect)),
        ];
        let flags: String = flags.iter().filter_map(|(flag, is_set)| is_set.then_some(flag)).collect();
        let mut script = redis::pipe();
        script
            .cmd("EVALSHA")
            .arg(REMEMBER.get_hash())
            .arg(2 + records.len())
            .arg((history_key(conversation), recent_key(conversation)));
        records.iter().for_each(|record| _ = script.arg(flow_key(*record)));
        script.arg((
            self.keys.seal(label.into(), LABEL_CONTEXT, rand::random()),
            encoded,
            depth * STEP_BYTES,
            millis(ttl),
        ));
        script.arg((
            RECENT_CALLS,
            millis(RECENT_FOR),
            entries(reading),
            flags,
            millis(flow::KEPT),
            flow::MOST_TOKENS,
        ));
        self.run(&script).await
    }

    async fn recent(&self, conversation: Digest) -> Result<Vec<String>, Error> {
        let (labels,): (Vec<String>,) =
            self.run(redis::pipe().lrange(recent_key(conversation), 0, -1)).await?;
        Ok(labels.iter().rev().filter_map(|label| self.unsealed(label)).collect())
    }

    async fn label(&self, record: Digest, call: u32) -> Result<Option<String>, Error> {
        let (label,): (Option<String>,) = self.run(redis::pipe().hget(flow_key(record), call)).await?;
        Ok(label.and_then(|label| self.unsealed(&label)))
    }

    async fn distrust(&self, records: &[Digest]) -> Result<(), Error> {
        let mut commands = redis::pipe();
        for key in records.iter().map(|record| flow_key(*record)) {
            commands
                .atomic()
                .hset(&key, "partial", 1)
                .hset_nx(&key, "calls", 0)
                .pexpire(&key, millis(flow::KEPT));
        }
        self.run(&commands).await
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
