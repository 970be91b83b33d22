//! `approval.maxPending`. The live copy of the store lags behind a burst of new requests, above all
//! those of other replicas, so each request first takes one of its agent's places in the shared state.

use std::time::Duration;

use jiff::Timestamp;
use toolgate_control::approvals::{Key, Tracked};
use toolgate_crds::Phase;
use toolgate_engine::approval::Held;
use toolgate_engine::keys::Digest;
use toolgate_engine::verdict::{Reason, Refusal};

use super::hold::phase;
use crate::Gateway;
use crate::state::{Error, Store};

/// Expired requests are kept too, so this bounds what one agent can put in the store unanswered.
const UNDECIDED_BYTES: usize = 64 << 20;
/// A request that has not appeared this long after taking its place was never made, or is deleted.
const APPEARS_WITHIN: i64 = 15;

/// A place, and the record that holds it.
pub(super) struct Place(Digest, String);

pub(super) async fn take_place(gateway: &Gateway, held: &Held<'_>, key: &Key) -> Result<Place, Refusal> {
    let undecided = gateway.approvals.select(|Tracked { request, .. }| {
        let call = &request.spec.call;
        *call.agent_id == *held.caller.id
            && call.policy == held.policy.name
            && request.spec.decision.is_none()
            && request.spec.tool_change.is_none()
            && request.metadata.namespace.as_ref() == Some(&key.0)
            && request.policy_key() == held.policy.key
    });
    let size = |known: &Tracked| {
        2048 + known.request.spec.call.body.len()
            + known.request.spec.call.sealed.as_ref().map_or(0, String::len)
    };
    let pending = undecided.iter().filter(|known| phase(&known.request) == Phase::Pending).count();
    let most = held.settings().max_pending;
    let place =
        match pending < most && undecided.iter().map(|known| size(known)).sum::<usize>() < UNDECIDED_BYTES {
            true => match find_place(&*gateway.state, gateway, held, key).await {
                Err(_) => find_place(&*gateway.state.local, gateway, held, key).await.ok().flatten(),
                Ok(place) => place,
            },
            false => None,
        };
    place.ok_or_else(|| {
        let detail = format!(
            "it needs approval, and this agent has too many undecided calls (approval.maxPending is {most})"
        );
        Refusal::new(Reason::TooManyPending, detail).retry_after(Duration::from_secs(30))
    })
}

async fn find_place(
    store: &dyn Store,
    gateway: &Gateway,
    held: &Held<'_>,
    (namespace, name): &Key,
) -> Result<Option<Place>, Error> {
    let (settings, now) = (held.settings(), Timestamp::now().as_second());
    let record = format!("{name} {now}");
    let is_free =
        |holder: &str, since: &str| match gateway.approvals.known(&(namespace.clone(), holder.into())) {
            Some(known) => phase(&known.request) != Phase::Pending,
            None => !since.parse::<i64>().is_ok_and(|since| now - since < APPEARS_WITHIN),
        };
    // Replicas that hold the same call start at the same place, and so share it.
    let first = usize::from_str_radix(name.get(..7).unwrap_or_default(), 16).unwrap_or_default();
    for index in (first..).take(settings.max_pending).map(|index| index % settings.max_pending) {
        let (place, mut expected) = (
            gateway.keys.digest(&["place", namespace, &held.caller.id, &held.policy.key, &index.to_string()]),
            None,
        );
        loop {
            let found = store.swap(place, expected.as_deref(), Some(&record), settings.timeout).await?;
            match found.as_deref().and_then(|found| found.split_once(' ')) {
                holder if found == expected || holder.is_some_and(|(holder, _)| holder == name) => {
                    return Ok(Some(Place(place, record)));
                }
                Some((holder, since)) if !is_free(holder, since) => break,
                _ => expected = found,
            }
        }
    }
    Ok(None)
}

impl Place {
    /// Frees the place of a request that could not be stored.
    pub(super) async fn give_up(self, gateway: &Gateway) {
        let _ = gateway.state.swap(self.0, Some(&self.1), None, Duration::ZERO).await;
    }
}
