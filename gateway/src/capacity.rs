//! Bounding what calls in flight hold in memory. No agent and no policy may fill the gateway, so one
//! that floods it, or whose upstream hangs, leaves room for the others.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use toolgate_engine::verdict::{Reason, Refusal};

use crate::body::size;

/// About what a call takes beside its bodies: its task and its connections' buffers.
const CALL_BYTES: usize = 32 << 10;

/// A limit, and how much of it is in use.
pub struct Share {
    whose: &'static str,
    most: usize,
    used: AtomicUsize,
}

impl Share {
    fn new(whose: &'static str, most: usize) -> Arc<Self> {
        Arc::new(Self { whose, most, used: AtomicUsize::new(0) })
    }

    /// The bytes count either way, until their [`Room`] is dropped.
    fn add(&self, bytes: usize) -> Result<(), Refusal> {
        if self.used.fetch_add(bytes, Relaxed) + bytes <= self.most {
            return Ok(());
        }
        let detail = format!(
            "{} calls in flight hold the {} that they may (--max-buffered-size)",
            self.whose,
            size(self.most)
        );
        Err(Refusal::new(Reason::Overloaded, detail).retry_after(Duration::from_secs(1)))
    }
}

pub struct Capacity {
    all: Arc<Share>,
    /// They outlive a reload of the policies.
    shares: Mutex<HashMap<String, Weak<Share>>>,
}

impl Capacity {
    pub fn new(bytes: usize) -> Self {
        Self { all: Share::new("the gateway's", bytes), shares: Mutex::default() }
    }

    pub fn of_agent(&self, id: &str) -> Arc<Share> {
        self.share(id, "this agent's", self.all.most / 2)
    }

    /// Less than an agent's, so that an agent can still use its other policies.
    pub fn of_policy(&self, key: &str) -> Arc<Share> {
        self.share(key, "this policy's", self.all.most / 8 * 3)
    }

    fn share(&self, name: &str, whose: &'static str, most: usize) -> Arc<Share> {
        let mut shares = self.shares.lock();
        shares.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let share = Share::new(whose, most);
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
            held: AtomicUsize::new(0),
        };
        room.grow(CALL_BYTES).map(|()| Arc::new(room))
    }
}

/// What one call holds. It is given back when the last of its bodies is dropped.
pub struct Room {
    shares: [Arc<Share>; 2],
    policy: OnceLock<Arc<Share>>,
    held: AtomicUsize,
}

impl Room {
    fn shares(&self) -> impl Iterator<Item = &Arc<Share>> {
        self.policy.get().into_iter().chain(&self.shares)
    }

    pub fn grow(&self, bytes: usize) -> Result<(), Refusal> {
        self.held.fetch_add(bytes, Relaxed);
        self.shares().map(|share| share.add(bytes)).fold(Ok(()), Result::and)
    }

    pub fn shrink(&self, bytes: usize) {
        self.held.fetch_sub(bytes, Relaxed);
        self.shares().for_each(|share| _ = share.used.fetch_sub(bytes, Relaxed));
    }

    /// Counts the call against its policy too, once that is known.
    pub fn assign(&self, policy: &Arc<Share>) -> Result<(), Refusal> {
        self.policy.set(policy.clone()).map_or(Ok(()), |()| policy.add(self.held.load(Relaxed)))
    }

    /// The same body, which keeps this room until a slow reader has taken the last of it.
    pub fn keep_for(self: &Arc<Self>, body: Bytes) -> Bytes {
        struct Kept(Bytes, #[expect(dead_code, reason = "it is only dropped")] Arc<Room>);
        impl AsRef<[u8]> for Kept {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        if body.len() > CALL_BYTES { Bytes::from_owner(Kept(body, self.clone())) } else { body }
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.shrink(self.held.load(Relaxed));
    }
}
