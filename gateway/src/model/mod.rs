//! The model client: bounded, cached, and quick to fail.

mod breaker;

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use breaker::Breaker;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use http::StatusCode;
use http::header::{CONTENT_TYPE, SERVER};
use http::response::Parts;
use parking_lot::Mutex;
use quick_cache::unsync::Cache;
use tokio::sync::Semaphore;
use toolgate_control::pool::{self, Pool, Pools};
use toolgate_engine::model::{Dialect, Endpoint, Judgement, Question, Settings};

use crate::metrics::Metrics;

/// How many questions one model is asked at a time.
const CONCURRENCY: usize = 16;
/// How long an answer stands for the same question.
const REMEMBERED: Duration = Duration::from_secs(30);

/// A judgement, or why there is none. The cause quotes nothing that the server said.
pub type Answer = Result<Judgement, String>;

/// What the gateway gives the policies that say nothing of their own.
#[derive(Clone, Default)]
pub struct Defaults {
    /// With a URL, every policy's calls are assessed by this model.
    pub model: Settings,
    /// The risk threshold.
    pub threshold: Option<f64>,
}

/// The models in use. Policies that name the same one share its limits, cache and breaker.
pub(crate) struct Models {
    pub defaults: Defaults,
    known: Mutex<Vec<Weak<Model>>>,
}

impl Models {
    pub fn new(defaults: Defaults) -> Self {
        Self { defaults, known: Mutex::default() }
    }

    pub fn get(
        &self,
        settings: &Settings,
        pools: &Pools,
        metrics: &Arc<Metrics>,
    ) -> Result<Arc<Model>, String> {
        let (endpoint, mut known) = (settings.over(&self.defaults.model)?, self.known.lock());
        known.retain(|model| model.strong_count() > 0);
        if let Some(same) = known.iter().filter_map(Weak::upgrade).find(|model| model.endpoint == endpoint) {
            return Ok(same);
        }
        let model = Model::new(endpoint, pools, metrics.clone())?;
        known.push(Arc::downgrade(&model));
        Ok(model)
    }
}

/// One model at one endpoint.
pub struct Model {
    endpoint: Endpoint,
    pool: Pool,
    dialect: Mutex<Dialect>,
    slots: Semaphore,
    breaker: Breaker,
    asked: Mutex<Cache<[u8; 32], Asked>>,
    metrics: Arc<Metrics>,
}

/// An answer that has come or is on its way, and when it was asked for.
type Asked = (Shared<BoxFuture<'static, Answer>>, Instant);

enum Failure {
    Outage(String),
    /// The server works, but gave no judgement of this question.
    Answer(String),
}

impl Model {
    /// A client outside any gateway.
    pub fn connect(settings: &Settings) -> anyhow::Result<Arc<Self>> {
        let endpoint = settings.over(&Settings::default()).map_err(anyhow::Error::msg)?;
        Self::new(endpoint, &Pools::default(), Arc::new(Metrics::new()?)).map_err(anyhow::Error::msg)
    }

    fn new(endpoint: Endpoint, pools: &Pools, metrics: Arc<Metrics>) -> Result<Arc<Self>, String> {
        Ok(Arc::new(Self {
            pool: pools.get(endpoint.uri.scheme_str().unwrap_or_default(), &[])?,
            endpoint,
            dialect: Mutex::default(),
            slots: Semaphore::new(CONCURRENCY),
            breaker: Breaker::default(),
            asked: Mutex::new(Cache::new(2000)),
            metrics,
        }))
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.endpoint.timeout
    }

    /// The tokens read and written so far.
    pub fn tokens(&self) -> [u64; 2] {
        self.metrics.model_tokens.each_ref().map(|counter| counter.get())
    }

    /// Identical questions share one request, and its answer for a short while.
    pub fn ask(self: &Arc<Self>, question: Question) -> impl Future<Output = Answer> + use<> {
        let (identity, mut asked) = (question.identity(), self.asked.lock());
        let stands = |(answer, at): &&Asked| {
            at.elapsed() < REMEMBERED.max(self.endpoint.timeout) && !matches!(answer.peek(), Some(Err(_)))
        };
        if let Some((answer, _)) = asked.get(&identity).filter(stands) {
            return answer.clone();
        }
        let model = self.clone();
        let answer = async move { model.consult(&question).await }.boxed().shared();
        asked.insert(identity, (answer.clone(), Instant::now()));
        // It must finish, and free its slot, even if every caller hangs up.
        tokio::spawn(answer.clone());
        answer
    }

    async fn consult(&self, question: &Question) -> Answer {
        let timeout = self.endpoint.timeout;
        let (deadline, limit) = (tokio::time::Instant::now() + timeout, humantime::format_duration(timeout));
        let slot = tokio::time::timeout_at(deadline, self.slots.acquire()).await;
        let _slot = slot.map_err(|_| format!("it was busy with other questions for {limit}"))?;
        if !self.breaker.admits(timeout) {
            return Err("it has failed several times running, and is left alone for a few seconds".into());
        }
        let sent = Instant::now();
        let late = || format!("it did not answer within {limit}");
        let answer = match tokio::time::timeout_at(deadline, self.exchange(question)).await {
            // A question that spent most of its time in the queue says nothing about the server.
            Err(_) if sent.elapsed() < timeout / 2 => return Err(late()),
            answer => answer.unwrap_or_else(|_| Err(Failure::Outage(late()))),
        };
        self.metrics.model_seconds.observe(sent.elapsed().as_secs_f64());
        self.breaker.record(matches!(answer, Err(Failure::Outage(_))));
        answer.map_err(|(Failure::Outage(cause) | Failure::Answer(cause))| cause)
    }

    async fn exchange(&self, question: &Question) -> Result<Judgement, Failure> {
        let mut dialect = *self.dialect.lock();
        loop {
            let (Parts { status, headers, .. }, body) =
                self.post(self.endpoint.request(question, dialect)).await.map_err(Failure::Outage)?;
            if status.is_success() {
                *self.dialect.lock() = dialect;
                let reply = self.endpoint.read(&body);
                self.metrics
                    .model_tokens
                    .iter()
                    .zip(reply.tokens)
                    .for_each(|(counter, tokens)| counter.inc_by(tokens));
                // llama.cpp takes JSON mode without enforcing it, and does enforce a schema.
                let is_lax = reply.judgement.is_err()
                    && headers.get(SERVER).is_some_and(|server| server == "llama.cpp");
                let Some(stricter) = dialect.with_schema().filter(|_| is_lax) else {
                    return reply.judgement.map_err(Failure::Answer);
                };
                dialect = stricter;
                continue;
            }
            let cause = format!("it answered {status}");
            if !matches!(
                status,
                StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY | StatusCode::PAYLOAD_TOO_LARGE
            ) {
                return Err(Failure::Outage(cause));
            }
            dialect = dialect.adjust(&body).ok_or(Failure::Answer(cause))?;
        }
    }

    async fn post(&self, body: String) -> Result<(Parts, Bytes), String> {
        let request = http::Request::post(&self.endpoint.uri).header(CONTENT_TYPE, "application/json");
        let mut request = request.body(body.into()).map_err(|error| error.to_string())?;
        request.headers_mut().extend(self.endpoint.key.clone());
        pool::fetch(&self.pool, request, 1 << 20).await.map(http::Response::into_parts)
    }
}
