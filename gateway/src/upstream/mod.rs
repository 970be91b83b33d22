//! Talking to upstreams. Redirects are never followed, so a credential goes only where the policy says.

mod oauth;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use toolgate_control::pool::{Pool, Pools};
use toolgate_engine::policy::{Credential, Policy};
use toolgate_engine::scan::Credentials;
use toolgate_engine::text::root_cause;
use toolgate_engine::verdict::{Ran, Reason, Refusal};

/// One policy's way to its upstream. The default, for rehearsals, has none.
#[derive(Default)]
pub struct Client(Option<(Pool, Authority)>);

enum Authority {
    Fixed(Option<(HeaderName, HeaderValue)>, Arc<Credentials>),
    Renewed(Box<oauth::Tokens>),
}

/// An upstream's reply, and what must be scrubbed from it.
pub type Answer = (http::Response<Incoming>, Arc<Credentials>);

impl Client {
    pub fn new(policy: &Policy, pools: &Pools) -> Result<Self, String> {
        let upstream = &policy.upstream;
        let authority = match upstream.credential.clone() {
            Some(Credential::OAuth2(client)) => {
                let pool = pools.get(client.token_url.scheme_str().unwrap_or_default(), &upstream.ca)?;
                Authority::Renewed(Box::new(oauth::Tokens::new(client, pool)))
            }
            Some(Credential::Header(name, value)) => {
                Authority::Fixed(Some((name, value)), policy.credentials.clone())
            }
            None => Authority::Fixed(None, policy.credentials.clone()),
        };
        Ok(Self(Some((pools.get(upstream.url.scheme(), &upstream.ca)?, authority))))
    }

    /// Adds the credential and sends the request, once.
    pub async fn send(&self, mut request: http::Request<Full<Bytes>>) -> Result<Answer, Refusal> {
        let (pool, authority) = self.0.as_ref().ok_or_else(|| not_reached("this is a rehearsal"))?;
        let credentials = match authority {
            Authority::Fixed(header, credentials) => {
                if let Some((name, value)) = header {
                    request.headers_mut().insert(name, value.clone());
                }
                credentials.clone()
            }
            Authority::Renewed(tokens) => {
                let token = Box::pin(tokens.current())
                    .await
                    .map_err(|cause| not_reached(&format!("no OAuth token: {cause}")))?;
                request.headers_mut().insert(AUTHORIZATION, token.header.clone());
                token.credentials.clone()
            }
        };
        let response = pool.request(request).await.map_err(|error| match error.is_connect() {
            true => not_reached(&root_cause(&error)),
            false => failed(&format!("the connection broke: {}", root_cause(&error))),
        })?;
        if let (Authority::Renewed(tokens), StatusCode::UNAUTHORIZED) = (authority, response.status()) {
            tokens.reject(&credentials).await;
        }
        Ok((response, credentials))
    }
}

fn not_reached(cause: &str) -> Refusal {
    Refusal::new(Reason::UpstreamError, format!("the upstream is unreachable: {cause}"))
        .retry_after(Duration::from_secs(5))
}

/// A failure after the request went out.
pub fn failed(detail: &str) -> Refusal {
    Refusal::new(Reason::UpstreamError, detail).ran(Ran::Maybe)
}

pub fn stopped() -> Refusal {
    failed("the gateway stopped before the upstream answered")
}

pub fn timed_out(timeout: Duration) -> Refusal {
    let detail = format!(
        "the upstream did not answer within {} (upstream.timeout)",
        humantime::format_duration(timeout)
    );
    failed(&detail).status(StatusCode::GATEWAY_TIMEOUT)
}
