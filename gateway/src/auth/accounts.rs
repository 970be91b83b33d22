//! ServiceAccount tokens, checked by TokenReview.
//!
//! A token that the cluster signed is reviewed once per cache period, however often it is shown.
//! All others share a small budget, so a flood of forgeries neither reaches the API server nor keeps
//! honest agents out.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use kube::api::PostParams;
use kube::{Api, Client};
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use toolgate_engine::keys::{KeyHash, sha256};
use toolgate_engine::verdict::Refusal;

use super::signers::{Claims, Signers};
use super::unknown;
use crate::Gateway;
use crate::metrics::Check;

const AUDIENCE: &str = "toolgate";
/// How long a review stands, and so how long a revoked token may still work.
const FRESH: Duration = Duration::from_secs(30);
/// How long an agent stays known while the API server cannot be asked.
const STALE: Duration = Duration::from_secs(600);
const RETRY: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(3);
/// The least time between two looks into tokens that no known key signed.
const UNSIGNED_EVERY: Duration = Duration::from_millis(500);

pub struct Accounts {
    client: Client,
    signers: ArcSwap<Signers>,
    last_unsigned: Mutex<Option<Instant>>,
    tokens: Cache<KeyHash, Arc<Token>>,
}

struct Token {
    agent: Arc<str>,
    expires: i64,
    is_signed: bool,
    /// Held during a review, so that concurrent calls share it.
    review: tokio::sync::Mutex<Review>,
}

#[derive(Default)]
struct Review {
    asked: Option<Instant>,
    answered: Option<(Instant, bool)>,
}

impl Accounts {
    pub async fn new(client: Client) -> Self {
        let accounts = Self {
            client,
            signers: ArcSwap::default(),
            last_unsigned: Mutex::default(),
            tokens: Cache::new(10_000),
        };
        if !accounts.refresh_signers().await {
            tracing::warn!(
                "cannot read /openid/v1/jwks, so only two new ServiceAccount tokens are reviewed a second"
            );
        }
        accounts
    }

    pub(super) async fn identify(&self, gateway: &Gateway, text: &str) -> Result<Arc<str>, Refusal> {
        let hash = sha256(text.as_bytes());
        let token = match self.tokens.get(&hash) {
            Some(token) => token,
            None => {
                let token = self.screen(gateway, text).await?;
                self.tokens.get_or_insert_with(&hash, || Ok::<_, Refusal>(Arc::new(token)))?
            }
        };
        if token.expires <= Timestamp::now().as_second() {
            return Err(unknown("the token has expired; read the projected file again for each call"));
        }
        let mut review = token.review.lock().await;
        let is_fresh =
            review.answered.is_some_and(|(at, good)| at.elapsed() < FRESH || !good && !token.is_signed);
        if !is_fresh && review.asked.is_none_or(|at| at.elapsed() >= RETRY) {
            if !token.is_signed && review.asked.is_some() && review.answered.is_none() {
                self.spend_on_unsigned()?;
            }
            review.answered =
                self.review(text, &token.agent).await.map(|good| (Instant::now(), good)).or(review.answered);
            review.asked = Some(Instant::now());
        }
        match review.answered {
            Some((at, true)) if at.elapsed() < STALE => Ok(token.agent.clone()),
            Some((_, false)) => Err(not_accepted()),
            _ => Err(gateway.metrics.failed(Check::Authentication, "the API server cannot review the token")),
        }
    }

    /// Refuses a token that no review could make useful.
    async fn screen(&self, gateway: &Gateway, text: &str) -> Result<Token, Refusal> {
        let claims = Claims::unverified(text).ok_or_else(not_accepted)?;
        if !claims.is_for(AUDIENCE) {
            return Err(unknown("the token is for another audience; project one with `audience: toolgate`"));
        }
        if !self.signers.load().signed(text) {
            self.spend_on_unsigned()?;
            // The cluster may have a new key. If it is one that we cannot check, the review decides.
            self.refresh_signers().await;
        }
        if !claims.sub.starts_with("system:serviceaccount:")
            || gateway.catalog.load().agent(&claims.sub).is_err()
        {
            return Err(not_accepted());
        }
        Ok(Token {
            is_signed: self.signers.load().signed(text),
            agent: claims.sub.into(),
            expires: claims.exp.unwrap_or(i64::MAX),
            review: Default::default(),
        })
    }

    fn spend_on_unsigned(&self) -> Result<(), Refusal> {
        let mut last = self.last_unsigned.lock();
        if last.is_some_and(|at| at.elapsed() < UNSIGNED_EVERY) {
            return Err(not_accepted());
        }
        *last = Some(Instant::now());
        Ok(())
    }

    async fn refresh_signers(&self) -> bool {
        let fetch = async {
            self.client.request(http::Request::get("/openid/v1/jwks").body(Vec::new()).ok()?).await.ok()
        };
        let fetched = tokio::time::timeout(PATIENCE, fetch).await.ok().flatten();
        fetched.map(|signers| self.signers.store(Arc::new(signers))).is_some()
    }

    /// Whether the token is this agent's and is meant for us, if the API server answers.
    async fn review(&self, token: &str, agent: &str) -> Option<bool> {
        let spec = TokenReviewSpec { token: Some(token.into()), audiences: Some(vec![AUDIENCE.into()]) };
        let (api, question) = (Api::all(self.client.clone()), TokenReview { spec, ..TokenReview::default() });
        let answer =
            tokio::time::timeout(PATIENCE, api.create(&PostParams::default(), &question)).await.ok()?;
        let status = answer
            .inspect_err(|error| {
                tracing::warn!("TokenReview failed: {}", toolgate_control::cluster::describe(error))
            })
            .ok()?
            .status?;
        let for_us = status.audiences.iter().flatten().any(|audience| audience == AUDIENCE);
        Some(
            status.authenticated == Some(true)
                && for_us
                && status.user.and_then(|user| user.username).as_deref() == Some(agent),
        )
    }
}

/// One answer for both causes, so that a forgery cannot learn which accounts are listed.
fn not_accepted() -> Refusal {
    unknown("the cluster does not accept the token, or no policy lists its ServiceAccount")
}
