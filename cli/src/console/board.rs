//! The console's live copy of the requests.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;
use toolgate_control::approvals::{Change, Key};
use toolgate_control::store::Error;
use toolgate_crds::ApprovalRequest;
use toolgate_engine::approval::lifecycle::Answer;

use crate::approve::{Desk, is_waiting};

/// A watch rides out an outage in silence, so the store is also asked this often whether it is there.
const ASK_EVERY: Duration = Duration::from_secs(3);

pub struct Board {
    pub desk: Desk,
    pub user: String,
    pub requests: Mutex<HashMap<Key, ApprovalRequest>>,
    /// Why the copy may be stale. It is also signalled after each change.
    state: watch::Sender<Option<String>>,
}

impl Board {
    /// Answers once the copy is whole.
    pub async fn follow(desk: Desk) -> Result<Arc<Self>> {
        let (mut changes, user) =
            (desk.store.watch()?, crate::kubeconfig::user(desk.cluster.as_ref()).await?);
        let board =
            Arc::new(Self { desk, user, requests: Mutex::default(), state: watch::Sender::default() });
        changes.next().await.into_iter().for_each(|listed| board.apply(listed));
        let follower = board.clone();
        tokio::spawn(changes.for_each(move |change| {
            follower.apply(change);
            std::future::ready(())
        }));
        tokio::spawn(board.clone().keep_time());
        Ok(board)
    }

    fn apply(&self, change: Change) {
        change.apply_to(&mut self.requests.lock());
        self.state.send_modify(|_| {});
    }

    /// Notices outages, and the expiries that nobody has stored.
    async fn keep_time(self: Arc<Self>) {
        let mut waiting = 0;
        loop {
            tokio::time::sleep(ASK_EVERY).await;
            let probe = (self.desk.namespace.clone().unwrap_or_else(|| "default".into()), "none".into());
            let problem = match self.desk.store.get(&probe).await {
                Err(Error::Unavailable(cause)) => Some(cause),
                _ => None,
            };
            let before = std::mem::replace(&mut waiting, self.waiting());
            self.state.send_if_modified(|known| {
                std::mem::replace(known, problem.clone()) != problem || waiting < before
            });
        }
    }

    pub fn changes(&self) -> watch::Receiver<Option<String>> {
        self.state.subscribe()
    }

    pub fn problem(&self) -> Option<String> {
        self.state.borrow().clone()
    }

    pub fn waiting(&self) -> usize {
        self.requests.lock().values().filter(|request| is_waiting(request)).count()
    }

    pub fn get(&self, key: &Key) -> Option<ApprovalRequest> {
        self.requests.lock().get(key).cloned()
    }

    pub async fn decide(&self, request: &ApprovalRequest, answer: &Answer) -> Result<()> {
        let (decided, key) =
            (self.desk.record(request, answer).await, toolgate_control::approvals::key(request));
        // The next page must not be drawn before the watch has brought the decision, whoever made it.
        let is_shown = |_: &Option<String>| {
            self.get(&key).is_none_or(|known| {
                known.spec.decision.is_some() || known.spec.call.expires_at.0 < Timestamp::now()
            })
        };
        let patience = Duration::from_millis(if decided.is_ok() { 2000 } else { 200 });
        let _ = tokio::time::timeout(patience, self.changes().wait_for(is_shown)).await;
        decided.map(drop)
    }
}
