//! Keeping each policy's pinned tools, for all replicas.

use std::collections::HashMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use jiff::Timestamp;
use toolgate_control::approvals::key;
use toolgate_control::shelf::Shelf;
use toolgate_control::store::Error;
use toolgate_crds::{ApprovalRequest, Decision, Phase};
use toolgate_engine::approval::lifecycle;
use toolgate_engine::pins::{MOST_BYTES, Page, Pins, review_fingerprint};
use toolgate_engine::policy::Policy;
use toolgate_engine::verdict::{Ran, Refusal};

use crate::Gateway;
use crate::catalog::Route;
use crate::metrics::Check;

/// The store, and a live copy of it by policy.
pub struct Pinned {
    shelf: Shelf,
    known: Arc<ArcSwap<HashMap<String, Arc<Pins>>>>,
}

impl Pinned {
    pub async fn follow(shelf: Shelf) -> anyhow::Result<Self> {
        let pinned = Self { shelf, known: Arc::default() };
        let known = pinned.known.clone();
        let take = move |all: Vec<Pins>| {
            known.store(Arc::new(all.into_iter().map(|pins| (pins.policy.clone(), pins.into())).collect()))
        };
        pinned.shelf.follow(take).await?;
        Ok(pinned)
    }

    pub fn of(&self, policy: &Policy) -> Option<Arc<Pins>> {
        self.known.load().get(&policy.key).filter(|pins| pins.are_for(policy)).cloned()
    }

    /// The agent's next call must not outrun the watch.
    fn note(&self, pins: Pins) -> Arc<Pins> {
        let pins = Arc::new(pins);
        self.known.rcu(|known| {
            let mut known = HashMap::clone(known);
            known.insert(pins.policy.clone(), pins.clone());
            known
        });
        pins
    }

    /// Moves the pin, if this is an approved change of tools.
    pub async fn accept(&self, request: &ApprovalRequest) -> Result<(), Error> {
        let is_approved = request.spec.decision == Some(Decision::Approved)
            && lifecycle::stored(request).phase == Phase::Approved;
        if let Some(change) = request.spec.tool_change.as_ref().filter(|_| is_approved) {
            let moved = |pins: Option<&Pins>| Some(pins?.moved(&request.spec.call.url, change));
            self.shelf.update(&request.policy_key(), moved).await?.map(|pins| self.note(pins));
        }
        Ok(())
    }
}

/// The pins once a page of the server's list has been seen. After the last page, a change is put to a person.
pub async fn observe(gateway: &Gateway, route: &Route, page: &Page<'_>) -> Result<Arc<Pins>, Refusal> {
    let (policy, now) = (&route.service.policy, Timestamp::now());
    let reviews = gateway.approvals.of_call(&review_fingerprint(&policy.key, &gateway.keys));
    let under_review = reviews.iter().any(|review| {
        let status = lifecycle::settled(&review.request, now);
        status.phase == Phase::Pending || status.phase == Phase::Approved && !status.audited
    });
    let after = |known: Option<&Pins>| Pins::after(known, policy, page, under_review);
    let known = gateway.pins.of(policy);
    let expected = after(known.as_deref());
    // Some clients never ask for the last page.
    let is_complete = page.is_last || known.as_ref().is_some_and(|known| known.have_seen_change_in(page));
    let pins = match known {
        Some(known) if *known == expected => known,
        None if expected.is_empty() => Arc::new(expected),
        known => {
            let stored = match expected.size() <= MOST_BYTES {
                true => gateway.pins.shelf.update(&policy.key, |stored| Some(after(stored))).await,
                false => Err(Error::Refused(format!("they take more than {} MiB", MOST_BYTES >> 20))),
            };
            match stored {
                Ok(stored) => gateway.pins.note(stored.unwrap_or(expected)),
                Err(error) => {
                    tracing::warn!("the tools of {} cannot be pinned: {error}", policy.key);
                    let refusal = gateway.metrics.failed(Check::Pins, "the server's tools cannot be pinned");
                    // What is pinned already can still be held to.
                    let is_unpinned =
                        known.is_none() && policy.pins_tools && policy.fail_closed && !policy.shadow;
                    if is_unpinned || expected.size() > MOST_BYTES {
                        return Err(refusal.ran(Ran::No));
                    }
                    gateway.pins.note(expected)
                }
            }
        }
    };
    let asks = is_complete && !under_review && !policy.shadow;
    if let Some(request) = asks.then(|| pins.request(policy, &route.caller, &gateway.keys, now)).flatten()
        && gateway.approvals.known(&key(&request)).is_none()
    {
        match gateway.approvals.create(request).await {
            Ok(created) => {
                tracing::info!("a change to the tools of {} waits as {}", policy.key, key(&created.request).1)
            }
            Err(Error::Conflict) => {}
            Err(error) => drop(crate::pipeline::store_failed(gateway, &error)),
        }
    }
    Ok(pins)
}
