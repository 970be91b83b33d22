//! A circuit breaker, so that an outage fails each call at once and not after its timeout.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const FAILURES: u32 = 5;
const PAUSE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Breaker(Mutex<State>);

#[derive(Default)]
struct State {
    failures: u32,
    closed_from: Option<Instant>,
}

impl Breaker {
    /// Whether to ask the model. After a pause one call may try, for up to `timeout`, while the others still fail.
    pub fn admits(&self, timeout: Duration) -> bool {
        let (mut state, now) = (self.0.lock(), Instant::now());
        let admitted = state.closed_from.is_none_or(|from| now >= from);
        if admitted && state.closed_from.is_some() {
            state.closed_from = Some(now + timeout);
        }
        admitted
    }

    /// Only an outage counts. An agent can provoke a bad answer, and must not trip the breaker for others.
    pub fn record(&self, is_outage: bool) {
        let mut state = self.0.lock();
        let failures = if is_outage { state.failures.saturating_add(1) } else { 0 };
        *state = State { failures, closed_from: (failures >= FAILURES).then(|| Instant::now() + PAUSE) };
    }
}
