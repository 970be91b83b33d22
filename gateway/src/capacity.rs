//! Bounding what calls in flight hold in memory. No agent and no policy may fill the gateway, so one
//! that floods it, or whose upstream hangs, leaves room for the others.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use toolgate_engine::verdict::{Reason, Refusal};

use crate::body::size;

/// About what a call takes beside its bodies: its task and its connections' buffers.
const CALL_BYTES: usize = 32 << 10;

/// Limits on bytes and on calls, and how much of each is in use.
pub struct Share {
    whose: &'static str,
    most: usize,
    used: AtomicUsize,
    most_calls: usize,
    calls: AtomicUsize,
}

impl Share {
    fn new(whose: &'static str, most: usize, most_calls: usize) -> Arc<Self> {
        Arc::new(Self { whose, most, used: AtomicUsize::new(0), most_calls, calls: AtomicUsize::new(0) })
    }

    fn full(&self, what: std::fmt::Arguments) -> Refusal {
        Refusal::new(Reason::Overloaded, format!("{} calls in flight hold the {what}", self.whose))
            .retry_after(Duration::from_secs(1))
    }

    /// The bytes count either way, until their [`Room`] is dropped.
    fn add(&self, bytes: usize) -> Result<(), Refusal> {
        match self.used.fetch_add(bytes, Relaxed) + bytes <= self.most {
            true => Ok(()),
            false => Err(self.full(format_args!("{} that they may (--max-buffered-size)", size(self.most)))),
        }
    }

    /// As does the call.
    fn admit(&self, bytes: usize) -> Result<(), Refusal> {
        self.add(bytes).and(match self.calls.fetch_add(1, Relaxed) < self.most_calls {
            true => Ok(()),
            false => {
                Err(self
                    .full(format_args!("{} connections that they may (--max-connections)", self.most_calls)))
            }
        })
    }
}

/// What one agent may take of a policy, and what all may.
pub type PolicyShares = [Arc<Share>; 2];

pub struct Capacity {
    all: Arc<Share>,
    pub connections: usize,
    /// They outlive a reload of the policies.
    shares: Mutex<HashMap<String, Weak<Share>>>,
}

impl Capacity {
    pub fn new(bytes: usize, connections: usize) -> Self {
        // Each connection leaves a descriptor for its upstream.
        let descriptors = rlimit::increase_nofile_limit(u64::MAX).unwrap_or(u64::MAX);
        let connections = connections
            .min(usize::try_from(descriptors.saturating_sub(128) / 2).unwrap_or(usize::MAX))
            .max(2);
        Self { all: Share::new("the gateway's", bytes, usize::MAX), connections, shares: Mutex::default() }
    }

    pub fn of_agent(&self, id: &str) -> Arc<Share> {
        self.share(id, "this agent's", 4)
    }

    /// The pair gets less than either, so that the agent can use other policies, and other agents this one.
    pub fn of_policy(&self, key: &str, agent: &str) -> PolicyShares {
        [
            self.share(&format!("{key} {agent}"), "under this policy, this agent's", 3),
            self.share(key, "this policy's", 4),
        ]
    }

    /// It has `eighths` of the bytes, and two more of the connections.
    fn share(&self, name: &str, whose: &'static str, eighths: usize) -> Arc<Share> {
        let mut shares = self.shares.lock();
        shares.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let share = Share::new(whose, self.all.most / 8 * eighths, self.connections * (eighths + 2) / 8);
            shares.insert(name.into(), Arc::downgrade(&share));
            share
        })
    }

    pub fn forget_unused(&self) {
        self.shares.lock().retain(|_, share| share.strong_count() > 0);
    }

    /// Room for one more call.
    pub fn enter(&self, agent: &Arc<Share>) -> Result<Arc<Room>, Refusal> {
        let room = Room {
            shares: [agent.clone(), self.all.clone()],
            policy: OnceLock::new(),
            held: AtomicUsize::new(CALL_BYTES),
            insists: AtomicBool::new(false),
        };
        room.shares().map(|share| share.admit(CALL_BYTES)).fold(Ok(()), Result::and).map(|()| Arc::new(room))
    }
}

/// What one call holds. It is given back when the last of its bodies is dropped.
pub struct Room {
    shares: [Arc<Share>; 2],
    policy: OnceLock<PolicyShares>,
    held: AtomicUsize,
    insists: AtomicBool,
}

impl Room {
    /// The gateway's own comes last.
    fn shares(&self) -> impl Iterator<Item = &Arc<Share>> {
        self.policy.get().into_iter().flatten().chain(&self.shares)
    }

    pub fn grow(&self, bytes: usize) -> Result<(), Refusal> {
        self.held.fetch_add(bytes, Relaxed);
        let insists = self.insists.load(Relaxed);
        let added = self.shares().map(|share| share.add(bytes));
        added.reduce(|earlier, last| if insists { last } else { earlier.and(last) }).unwrap_or(Ok(()))
    }

    /// From now on only a full gateway refuses more. Later calls are turned away instead, before they run.
    pub fn insist(&self) {
        self.insists.store(true, Relaxed);
    }

    pub fn shrink(&self, bytes: usize) {
        self.held.fetch_sub(bytes, Relaxed);
        self.shares().for_each(|share| _ = share.used.fetch_sub(bytes, Relaxed));
    }

    /// Counts the call against its policy too, once that is known.
    pub fn assign(&self, shares: &PolicyShares) -> Result<(), Refusal> {
        let admit =
            |()| shares.iter().map(|share| share.admit(self.held.load(Relaxed))).fold(Ok(()), Result::and);
        self.policy.set(shares.clone()).map_or(Ok(()), admit)
    }

    /// The same body, which keeps this room until a slow reader has taken the last of it.
    pub fn keep_for(self: &Arc<Self>, body: Bytes) -> Bytes {
        struct Kept(Bytes, #[expect(dead_code, reason = "it is only dropped")] Arc<Room>);
        impl AsRef<[u8]> for Kept {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        if body.len() <= CALL_BYTES {
            return body;
        }
        // A stored result has not been counted yet.
        let _ = self.grow(body.len().saturating_sub(self.held.load(Relaxed)));
        Bytes::from_owner(Kept(body, self.clone()))
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.shrink(self.held.load(Relaxed));
        self.shares().for_each(|share| _ = share.calls.fetch_sub(1, Relaxed));
    }
}
