//! Slack's Web API, within its rate limits and with bounded retries.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER};
use parking_lot::Mutex;
use prometheus::IntCounter;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::OwnedMutexGuard;
use toolgate_control::pool::Pools;
use toolgate_crds::SlackMessage;
use toolgate_engine::policy::sensitive;
use toolgate_engine::text::{inert, shorten};

use super::Settings;
use super::message::Message;

const ATTEMPTS: u32 = 5;
const PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Any other error would only come again.
const PASSING_ERRORS: [&str; 6] = [
    "ratelimited",
    "rate_limited",
    "internal_error",
    "fatal_error",
    "service_unavailable",
    "request_timeout",
];

pub struct Api {
    url: String,
    /// The bot's, and the app's.
    tokens: Option<[String; 2]>,
    pools: Pools,
    failures: IntCounter,
    /// Slack takes about one post a second in each channel, so they queue and do not race for it.
    queues: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    updates: tokio::sync::Mutex<()>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    ok: bool,
    error: String,
    channel: String,
    ts: Option<String>,
    url: String,
}

/// Why a request failed, and how long to wait if another may succeed.
type Failure = (String, Option<Duration>);

impl Api {
    pub fn new(settings: &Settings, failures: IntCounter) -> Self {
        let tokens = settings.slack_bot_token.as_ref().zip(settings.slack_app_token.as_ref());
        Self {
            url: settings.slack_api_url.trim_end_matches('/').into(),
            tokens: tokens.map(|(bot, app)| [bot, app].map(|token| token.trim().to_owned())),
            pools: Pools::default(),
            failures,
            queues: Mutex::default(),
            updates: Default::default(),
        }
    }

    pub fn is_set_up(&self) -> bool {
        self.tokens.is_some()
    }

    /// Waits for the posts to this channel that came earlier.
    pub async fn turn(&self, channel: &str) -> OwnedMutexGuard<()> {
        let queue = self.queues.lock().entry(channel.into()).or_default().clone();
        queue.lock_owned().await
    }

    pub async fn post(
        &self,
        channel: &str,
        Message { text, blocks }: Message,
    ) -> Result<SlackMessage, String> {
        let body = json!({"channel": channel, "text": text, "blocks": blocks, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false});
        let Answer { channel, ts, .. } = self.call("chat.postMessage", &body).await?;
        Ok(SlackMessage {
            channel,
            ts: Some(ts.ok_or("the answer names no message")?),
            ..SlackMessage::default()
        })
    }

    pub async fn update(
        &self,
        posted: &SlackMessage,
        Message { text, blocks }: Message,
    ) -> Result<(), String> {
        let _turn = self.updates.lock().await;
        self.call(
            "chat.update",
            &json!({"channel": posted.channel, "ts": posted.ts, "text": text, "blocks": blocks}),
        )
        .await
        .map(drop)
    }

    /// Says something that only one person sees.
    pub async fn whisper(&self, channel: &str, user: &str, Message { text, blocks }: Message) {
        let _ = self
            .call(
                "chat.postEphemeral",
                &json!({"channel": channel, "user": user, "text": text, "blocks": blocks}),
            )
            .await;
    }

    /// The address of a new Socket Mode connection.
    pub async fn socket_url(&self) -> Result<String, String> {
        Ok(self.call("apps.connections.open", &json!({})).await?.url)
    }

    async fn call(&self, method: &str, body: &Value) -> Result<Answer, String> {
        let mut attempt = 0;
        loop {
            attempt += 1;
            let (cause, pause) = match self.attempt(method, body).await {
                Ok(answer) => return Ok(answer),
                Err(failure) => failure,
            };
            match pause.filter(|_| attempt < ATTEMPTS) {
                Some(pause) => {
                    tokio::time::sleep(pause.clamp(Duration::from_millis(125 << attempt), LONGEST_PAUSE))
                        .await
                }
                None => {
                    self.failures.inc();
                    tracing::warn!("Slack's {method} failed: {cause}");
                    return Err(cause);
                }
            }
        }
    }

    async fn attempt(&self, method: &str, body: &Value) -> Result<Answer, Failure> {
        let lasting = |cause: String| (cause, None);
        let [bot, app] =
            self.tokens.as_ref().ok_or_else(|| lasting("the operator has no SLACK_BOT_TOKEN".into()))?;
        let token = sensitive(&format!("Bearer {}", if method.starts_with("apps.") { app } else { bot }))
            .map_err(lasting)?;
        let request = http::Request::post(format!("{}/{method}", self.url))
            .header(AUTHORIZATION, token)
            .header(CONTENT_TYPE, "application/json; charset=utf-8")
            .body(body.to_string().into())
            .map_err(|error| lasting(format!("SLACK_API_URL cannot be used: {error}")))?;
        let response =
            self.pools.fetch(request, PATIENCE).await.map_err(|cause| (cause, Some(Duration::ZERO)))?;
        let asked =
            response.headers().get(RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        let (status, answer) =
            (response.status(), serde_json::from_slice::<Answer>(response.body()).unwrap_or_default());
        if answer.ok {
            return Ok(answer);
        }
        let may_pass = status.is_server_error()
            || status.as_u16() == 429
            || PASSING_ERRORS.contains(&answer.error.as_str());
        let cause = if answer.error.is_empty() {
            format!("it answered {status}")
        } else {
            inert(&shorten(&answer.error, 100))
        };
        Err((cause, may_pass.then(|| Duration::from_secs(asked.unwrap_or(0)))))
    }
}
