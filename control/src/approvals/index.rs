//! A live copy of the store, so that waiting and looking cost the store nothing.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use futures_util::StreamExt;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use toolgate_crds::{ApprovalRequest, ApprovalRequestStatus};
use toolgate_engine::approval::{Grant, binding, is_authentic, lifecycle};
use toolgate_engine::keys::Keyring;
use toolgate_engine::text::inert;

use super::{Change, Key, Store, key};
use crate::store::Error;

/// A request as last seen.
#[derive(Debug)]
pub struct Tracked {
    /// The object.
    pub request: ApprovalRequest,
    /// Whether a gateway made it. No other request may run, be joined or give a grant.
    pub authentic: bool,
}

/// The live grants, by policy.
#[derive(Default, PartialEq)]
pub struct Grants(BTreeMap<String, Vec<Grant>>);

impl Grants {
    /// Those of the policy `namespace/name`.
    pub fn of(&self, policy: &str) -> &[Grant] {
        self.0.get(policy).map_or(&[], Vec::as_slice)
    }

    /// When the first of them ends.
    pub fn next_end(&self) -> Option<Timestamp> {
        self.0.values().flatten().map(|grant| grant.until).min()
    }
}

#[derive(Default)]
struct State {
    /// Dropping a sender tells those who wait on the request that it is gone.
    requests: HashMap<Key, watch::Sender<Arc<Tracked>>>,
    /// The authentic ones, by the fingerprint of their call.
    by_call: HashMap<String, HashSet<Key>>,
    /// Those deleted before their closing event. Only gateways collect them, so the list is bounded.
    unaudited: Vec<Arc<Tracked>>,
}

impl State {
    fn forget(&mut self, key: &Key) {
        let last = self.requests.remove(key).map(|slot| slot.borrow().clone());
        if let Some(fingerprint) = last.as_ref().map(|last| &last.request.spec.call.fingerprint)
            && self.by_call.get_mut(fingerprint).is_some_and(|keys| keys.remove(key) && keys.is_empty())
        {
            self.by_call.remove(fingerprint);
        }
        let is_owed_an_event =
            |last: &Arc<Tracked>| last.authentic && !lifecycle::stored(&last.request).audited;
        self.unaudited.extend(last.filter(is_owed_an_event).filter(|_| self.unaudited.len() < 1000));
    }
}

/// The store and its live copy.
pub struct Approvals {
    store: Box<dyn Store>,
    keys: Arc<Keyring>,
    state: Mutex<State>,
    changed: watch::Sender<()>,
    misses: Semaphore,
}

/// Versions of one object are whole numbers that grow.
pub(super) fn version(request: &ApprovalRequest) -> u128 {
    request.metadata.resource_version.as_ref().and_then(|version| version.parse().ok()).unwrap_or(0)
}

impl Approvals {
    /// Starts following the store, and answers once the copy is whole.
    pub async fn follow(store: impl Store + 'static, keys: Arc<Keyring>) -> Result<Arc<Self>, Error> {
        let mut changes = store.watch()?;
        let approvals = Arc::new(Self {
            store: Box::new(store),
            keys,
            state: Mutex::default(),
            changed: watch::Sender::default(),
            misses: Semaphore::new(2),
        });
        changes.next().await.into_iter().for_each(|listed| approvals.apply(listed));
        let follower = approvals.clone();
        tokio::spawn(changes.for_each(move |change| {
            follower.apply(change);
            std::future::ready(())
        }));
        Ok(approvals)
    }

    fn apply(&self, change: Change) {
        match change {
            Change::Applied(request) => drop(self.track(*request)),
            Change::Deleted(key) => self.state.lock().forget(&key),
            Change::Listed(requests) => {
                let listed: HashSet<_> = requests.iter().map(key).collect();
                let gone = self.select(|known| !listed.contains(&key(&known.request)));
                gone.iter().for_each(|known| self.state.lock().forget(&key(&known.request)));
                requests.into_iter().for_each(|request| drop(self.track(request)));
            }
        }
        self.changed.send_replace(());
    }

    /// Notes a request, unless a later version of it is known, and answers the latest.
    fn track(&self, mut request: ApprovalRequest) -> Arc<Tracked> {
        request.metadata.managed_fields = None;
        let tracked = Arc::new(Tracked { authentic: is_authentic(&request, &self.keys), request });
        let mut state = self.state.lock();
        let Tracked { request, authentic } = &*tracked;
        if *authentic {
            state.by_call.entry(request.spec.call.fingerprint.clone()).or_default().insert(key(request));
        }
        let was_decided = state
            .requests
            .get(&key(request))
            .is_some_and(|known| known.borrow().request.spec.decision.is_some());
        // The process log is kept elsewhere, so this shows a decision that was cut from the audit log.
        if let Some(decision) =
            request.spec.decision.filter(|_| !was_decided && !lifecycle::stored(request).audited)
        {
            let ((namespace, name), by) =
                (key(request), inert(request.spec.decided_by.as_deref().unwrap_or_default()));
            tracing::info!(%namespace, request = %name, policy = %request.policy_key(), ?decision, %by, "approval decision");
        }
        let slot = state
            .requests
            .entry(key(&tracked.request))
            .or_insert_with(|| watch::Sender::new(tracked.clone()));
        slot.send_if_modified(|known| {
            let (old, new) = (&known.request, &tracked.request);
            let is_news = old.metadata.uid != new.metadata.uid || version(old) < version(new);
            is_news.then(|| *known = tracked).is_some()
        });
        slot.borrow().clone()
    }

    /// Signals each change to any request.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// Follows one request.
    pub fn watch(&self, key: &Key) -> Option<watch::Receiver<Arc<Tracked>>> {
        self.state.lock().requests.get(key).map(watch::Sender::subscribe)
    }

    /// The known requests that `wanted` accepts.
    pub fn select(&self, wanted: impl Fn(&Tracked) -> bool) -> Vec<Arc<Tracked>> {
        let state = self.state.lock();
        state
            .requests
            .values()
            .filter_map(|slot| Some(slot.borrow()).filter(|known| wanted(known)).map(|known| known.clone()))
            .collect()
    }

    /// The authentic requests for the call with this fingerprint.
    pub fn of_call(&self, fingerprint: &str) -> Vec<Arc<Tracked>> {
        let state = self.state.lock();
        let known =
            state.by_call.get(fingerprint).into_iter().flatten().filter_map(|key| state.requests.get(key));
        let is_it =
            |known: &Arc<Tracked>| known.authentic && known.request.spec.call.fingerprint == fingerprint;
        known.map(|slot| slot.borrow().clone()).filter(is_it).collect()
    }

    /// Records a person's decision.
    pub async fn decide(&self, request: &ApprovalRequest, answer: &lifecycle::Answer) -> Result<(), Error> {
        self.store.decide(request, answer).await.map(|decided| drop(self.track(decided)))
    }

    /// One request as the store has it now.
    pub async fn fetch(&self, key: &Key) -> Result<Option<Arc<Tracked>>, Error> {
        let found = self.store.get(key).await?;
        if found.is_none() {
            self.state.lock().forget(key);
        }
        Ok(found.map(|request| self.track(request)))
    }

    /// One request as last seen.
    pub fn known(&self, key: &Key) -> Option<Arc<Tracked>> {
        self.state.lock().requests.get(key).map(|slot| slot.borrow().clone())
    }

    /// One request, from the copy if it is there. Agents choose these keys, so few misses reach the
    /// store at a time.
    pub async fn find(&self, key: &Key) -> Result<Option<Arc<Tracked>>, Error> {
        if let Some(known) = self.known(key).filter(|known| known.request.is_bound()) {
            return Ok(Some(known));
        }
        let _turn = self.misses.acquire().await;
        self.fetch(key).await
    }

    /// Stores a request, and then vouches for it: only the store knows the uid that the binding covers.
    pub async fn create(&self, request: ApprovalRequest) -> Result<Arc<Tracked>, Error> {
        let created = self.track(self.store.create(request).await?);
        let binding = Some(binding(&created.request, &self.keys));
        let bind = |request: &ApprovalRequest| {
            Some(ApprovalRequestStatus { binding: binding.clone(), ..lifecycle::stored(request) })
        };
        self.update(created, bind).await?.ok_or(Error::Conflict)
    }

    /// Stores the status that `next` makes of this very object, asking again whenever someone else
    /// was faster. It answers nothing if `next` does, or if the object is gone.
    pub async fn update(
        &self,
        mut current: Arc<Tracked>,
        next: impl Fn(&ApprovalRequest) -> Option<ApprovalRequestStatus>,
    ) -> Result<Option<Arc<Tracked>>, Error> {
        // Every conflict is another writer's progress through a handful of phases.
        for _ in 0..20 {
            let Some(status) = next(&current.request) else { return Ok(None) };
            match self
                .store
                .swap_status(ApprovalRequest { status: Some(status), ..current.request.clone() })
                .await
            {
                Err(Error::Conflict) => {}
                stored => return stored.map(|request| Some(self.track(request))),
            }
            let same = |fresh: &Arc<Tracked>| {
                fresh.request.metadata.uid == current.request.metadata.uid
                    && fresh.request.spec.call == current.request.spec.call
            };
            let Some(fresh) = self.fetch(&key(&current.request)).await?.filter(same) else { return Ok(None) };
            current = fresh;
        }
        Err(Error::Conflict)
    }

    /// Stores what the decision and the clock have done to a request, if anything.
    pub async fn settle(&self, tracked: Arc<Tracked>) -> Result<(), Error> {
        let next = |request: &ApprovalRequest| {
            Some(lifecycle::settled(request, Timestamp::now()))
                .filter(|status| status.phase != lifecycle::stored(request).phase)
        };
        self.update(tracked, next).await.map(drop)
    }

    pub(super) async fn disown(&self, tracked: Arc<Tracked>) -> Result<(), Error> {
        let next = |request: &ApprovalRequest| {
            (!is_authentic(request, &self.keys)).then(|| lifecycle::disowned(request, Timestamp::now()))
        };
        self.update(tracked, next).await.map(drop)
    }

    pub(super) async fn delete(&self, request: &ApprovalRequest) -> Result<(), Error> {
        match self.store.delete(request).await {
            Err(Error::Conflict) => Ok(()),
            deleted => deleted,
        }
    }

    /// The requests that were deleted before their closing event, since this was last asked.
    pub fn take_unaudited(&self) -> Vec<Arc<Tracked>> {
        std::mem::take(&mut self.state.lock().unaudited)
    }

    /// The grants that have not ended.
    pub fn grants(&self, now: Timestamp) -> Grants {
        let mut granting =
            self.select(|tracked| tracked.authentic && tracked.request.spec.grant_for.is_some());
        granting.sort_by_key(|tracked| key(&tracked.request));
        let mut grants = Grants::default();
        for Tracked { request, .. } in granting.iter().map(Arc::as_ref) {
            if let Some(grant) = Grant::of(request).filter(|grant| now < grant.until) {
                grants.0.entry(request.policy_key()).or_default().push(grant);
            }
        }
        grants
    }
}
