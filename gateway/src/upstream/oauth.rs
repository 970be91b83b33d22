//! The OAuth 2 client credentials grant.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::*;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, StatusCode};
use serde::Deserialize;
use tokio::sync::Mutex;
use toolgate_control::pool::{self, Pool};
use toolgate_engine::policy::{OAuth2Client, sensitive};
use toolgate_engine::scan::Credentials;

const PATIENCE: Duration = Duration::from_secs(10);
/// How long a failure is answered from memory, so that waiting calls do not each try in turn.
const RETRY: Duration = Duration::from_secs(1);
/// For a server that does not say.
const USUAL_LIFETIME: Duration = Duration::from_secs(300);

pub struct Tokens {
    client: OAuth2Client,
    pool: Pool,
    /// Held during a fetch, so that concurrent calls share it.
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    /// The last answer, and until when it stands.
    last: Option<(Result<Arc<Token>, String>, Instant)>,
    /// The latest tokens. An older one may still be valid, and still be echoed.
    issued: Vec<String>,
}

pub struct Token {
    pub header: HeaderValue,
    pub credentials: Arc<Credentials>,
}

#[derive(Deserialize)]
struct Granted {
    access_token: String,
    /// Some servers send it as a string.
    #[serde(default)]
    expires_in: serde_json::Value,
}

impl Tokens {
    pub fn new(client: OAuth2Client, pool: Pool) -> Self {
        Self { client, pool, cache: Mutex::default() }
    }

    pub async fn current(&self) -> Result<Arc<Token>, String> {
        let mut cache = self.cache.lock().await;
        if let Some((answer, _)) = cache.last.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return answer.clone();
        }
        let granted = tokio::time::timeout(PATIENCE, self.fetch())
            .await
            .unwrap_or_else(|_| Err("the token endpoint timed out".into()));
        let lifetime = granted.as_ref().map_or(RETRY, |granted| {
            let seconds = granted.expires_in.to_string().trim_matches('"').parse::<u32>();
            seconds.map_or(USUAL_LIFETIME, |seconds| Duration::from_secs(seconds.into())).mul_f32(0.9)
        });
        let answer = granted.and_then(|Granted { access_token, .. }| {
            let header = sensitive(&format!("Bearer {access_token}"))?;
            cache.issued.insert(0, access_token);
            cache.issued.truncate(3);
            Ok(Arc::new(Token {
                header,
                credentials: Arc::new(Credentials::to_scrub(
                    cache.issued.iter().chain([&self.client.secret]),
                )),
            }))
        });
        cache.last = Some((answer.clone(), Instant::now() + lifetime));
        answer
    }

    /// Forgets the token with these credentials, which the upstream turned down.
    pub async fn reject(&self, used: &Arc<Credentials>) {
        self.cache
            .lock()
            .await
            .last
            .take_if(|(answer, _)| answer.as_ref().is_ok_and(|token| Arc::ptr_eq(&token.credentials, used)));
    }

    /// RFC 6749 has every server take Basic, but some take the client's secret only in the form.
    async fn fetch(&self) -> Result<Granted, String> {
        let encode = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        let (id, secret, form) = (encode(&self.client.id), encode(&self.client.secret), &self.client.form);
        let basic = sensitive(&format!("Basic {}", BASE64_STANDARD.encode(format!("{id}:{secret}"))))?;
        let mut response = self.post(Some(basic), form.clone()).await?;
        if [StatusCode::BAD_REQUEST, StatusCode::UNAUTHORIZED].contains(&response.status()) {
            response = self.post(None, format!("{form}&client_id={id}&client_secret={secret}")).await?;
        }
        if !response.status().is_success() {
            return Err(format!("the token endpoint answered {}", response.status()));
        }
        serde_json::from_slice(response.body())
            .map_err(|_| "the token endpoint's answer has no `access_token`".into())
    }

    async fn post(
        &self,
        basic: Option<HeaderValue>,
        form: String,
    ) -> Result<http::Response<bytes::Bytes>, String> {
        let request = http::Request::post(&self.client.token_url);
        let request = request
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header(ACCEPT, "application/json");
        let mut request = request.body(form.into()).map_err(|error| error.to_string())?;
        request.headers_mut().extend(basic.map(|basic| (AUTHORIZATION, basic)));
        pool::fetch(&self.pool, request, 1 << 20).await
    }
}
