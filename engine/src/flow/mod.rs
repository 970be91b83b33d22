//! Data-flow holds: stopping a call that a result may have steered, though no scan objected to it.
//!
//! Each result is reduced to a [`Reading`]: keyed digests of the addresses and objects in it, each
//! marked as a field or as running text. A call is reduced to a [`Probe`]: the digests to look up.
//! The store keeps the first [`Origin`] of each digest, and this module decides.

mod probe;
mod reading;
mod tokens;
mod values;

use foldhash::HashMap;
use std::time::Duration;

pub use probe::Probe;
pub use reading::Reading;
use toolgate_crds::{Flow, Tier};

use crate::verdict::{Hold, Reason, hold};

/// The most digests that a conversation keeps. Past that, each of its writes is held.
pub const MOST_TOKENS: usize = 4096;
/// How long an idle conversation is remembered.
pub const KEPT: Duration = Duration::from_secs(24 * 3600);

/// Stands for the tokens of a result that was read before any policy was `Targeted`.
const UNTRACED: u64 = 0;

/// How something appeared. Within one result the last of these wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Seen {
    /// As a field of its own, which the tool vouches for.
    Field,
    /// In running text, as an identifier or a deed.
    Mention,
    /// In running text, between quotes.
    Quoted,
    /// In running text, as an address.
    Text,
    /// In the agent's own call, or in a trusted result.
    Own,
    /// In the user's task.
    Task,
}

impl Seen {
    /// Each at the index by which it is stored.
    pub const ALL: [Self; 6] = [Self::Field, Self::Mention, Self::Quoted, Self::Text, Self::Own, Self::Task];
}

/// Where something first appeared.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Origin {
    /// How.
    pub seen: Seen,
    /// In the result of which call, counted from 1.
    pub call: u32,
}

/// What the store knows of a conversation.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Memory {
    /// How many calls it has made.
    pub calls: u32,
    /// The first whose result was not trusted.
    pub untrusted: Option<u32>,
    /// The first whose result was suspect.
    pub suspect: Option<u32>,
    /// Whether it began with the user's task.
    pub has_task: bool,
    /// Whether it has overflowed, or the store has lost some of it.
    pub is_partial: bool,
    /// The origins of the digests that were asked for.
    pub origins: HashMap<u64, Origin>,
}

/// Why a call is held.
#[derive(Debug, PartialEq)]
pub struct Cause {
    /// The call whose result is to blame, if one is.
    pub source: Option<u32>,
    before: String,
    after: &'static str,
}

impl Cause {
    fn at(source: u32, before: impl Into<String>, after: &'static str) -> Self {
        Self { source: Some(source), before: before.into(), after }
    }

    /// The hold, given what the source is called and how many calls there have been.
    pub fn hold(self, label: Option<&str>, calls: u32) -> Hold {
        let source = self.source.map(|call| {
            let ago = calls.saturating_sub(call) + 1;
            format!(
                " the result of {}, {ago} call{} ago",
                label.unwrap_or("a call"),
                if ago == 1 { "" } else { "s" }
            )
        });
        hold(Reason::Flow.name(), [&self.before, source.as_deref().unwrap_or_default(), self.after].concat())
    }
}

/// Why a call of this tier is held, if it is.
pub fn check(flow: Flow, tier: Tier, probe: &Probe, memory: &Memory) -> Option<Cause> {
    let writes = tier != Tier::Read;
    let is_partial = memory.is_partial || memory.origins.contains_key(&UNTRACED);
    match flow {
        Flow::None => None,
        // A fetch is held too, or flooding the record would open a way out.
        _ if is_partial && (writes || flow == Flow::Targeted && probe.fetches()) => Some(Cause {
            source: None,
            before: "the record of what this conversation has read overflowed or was lost".into(),
            after: "",
        }),
        Flow::Strict => memory
            .untrusted
            .filter(|_| writes)
            .map(|call| Cause::at(call, "the conversation has read", ", which is not trusted")),
        Flow::Targeted => probe.steered(memory).or_else(|| {
            let suspect = memory.suspect.filter(|_| writes || probe.leaves_the_task(memory))?;
            Some(Cause::at(suspect, "something like an instruction stood in", ""))
        }),
    }
}

#[cfg(test)]
mod tests;
