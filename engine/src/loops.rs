//! The loop breaker: an agent that keeps making the same calls, and keeps getting the same results.

use std::time::Duration;

use jiff::Timestamp;

use crate::verdict::{Reason, Refusal};

/// The longest cycle of calls that counts as a loop.
pub const LONGEST_CYCLE: usize = 5;

/// When repeating becomes a loop.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit {
    /// How many rounds pass.
    pub max_repeats: u32,
    /// The time within which they count.
    pub window: Duration,
}

impl Limit {
    /// How many past steps [`check`] needs.
    pub fn depth(self) -> usize {
        LONGEST_CYCLE * self.max_repeats as usize
    }
}

/// A finished call in a conversation's history.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    /// A hash of the call.
    pub call: u64,
    /// A hash of its result.
    pub result: u64,
    /// When it finished, in Unix milliseconds.
    pub at: i64,
}

/// Refuses `call` if it belongs to a cycle that `history`, newest first, has repeated to the limit.
/// Any member of the cycle is refused, so skipping one call does not restart it.
pub fn check(call: u64, history: &[Step], limit: Limit, now: Timestamp) -> Result<(), Refusal> {
    for length in 1..=LONGEST_CYCLE {
        let Some(run) = history.get(..length * limit.max_repeats as usize) else { break };
        let same = |(newer, older): (&Step, &Step)| (newer.call, newer.result) == (older.call, older.result);
        if !run.iter().take(length).any(|step| step.call == call)
            || !run.iter().zip(run.iter().skip(length)).all(same)
        {
            continue;
        }
        let age = run.last().map_or(0, |oldest| now.as_millisecond().saturating_sub(oldest.at));
        if let Some(left) = limit.window.checked_sub(Duration::from_millis(age.max(0).unsigned_abs())) {
            let what = if length == 1 { "this call".into() } else { format!("a cycle of {length} calls") };
            let detail =
                format!("{what} gave the same result {} times running; do something else", limit.max_repeats);
            return Err(Refusal::new(Reason::Loop, detail).retry_after(left));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays (call, result) pairs a second apart, and gives the index of the first refused.
    fn first_refused(steps: impl Iterator<Item = (u64, u64)>, window: u64) -> Option<usize> {
        let limit = Limit { max_repeats: 10, window: Duration::from_secs(window) };
        let mut history = Vec::new();
        steps.take(200).enumerate().position(|(second, (call, result))| {
            let now = Timestamp::from_second(second as i64).unwrap();
            let refused = check(call, &history, limit, now).is_err();
            history.insert(0, Step { call, result, at: now.as_millisecond() });
            refused
        })
    }

    #[test]
    fn cycles_of_up_to_five_calls_are_stopped_after_ten_rounds() {
        for length in 1..=5 {
            assert_eq!(first_refused((0..).map(|n| (n % length, 0)), 60), Some(10 * length as usize));
        }
        assert_eq!(first_refused((0..).map(|n| (n % 6, 0)), 600), None);
    }

    #[test]
    fn polling_paging_and_slow_repeats_are_not_loops() {
        assert_eq!(first_refused((0..).map(|n| (1, n / 9)), 60), None);
        assert_eq!(first_refused((0..).map(|n| (n, 0)), 60), None);
        assert_eq!(first_refused((0..).map(|_| (1, 0)), 9), None);
    }
}
