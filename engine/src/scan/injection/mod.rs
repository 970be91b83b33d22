//! Telling whether a text tries to instruct the agent that reads it.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::pattern;
use super::reveal::Revealed;

/// How sure the scan is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Nothing found.
    #[default]
    Clean,
    /// Delivered, and marked.
    Suspect,
    /// Withheld.
    Confident,
}

/// What the scan found.
#[derive(Debug, Default)]
pub struct Assessment {
    /// How sure it is.
    pub level: Level,
    /// The strongest sign, in words that quote nothing.
    pub signal: &'static str,
    /// The passages that it is confident about.
    pub passages: Vec<Range<usize>>,
}

/// Scans a text.
pub fn assess(text: &[u8]) -> Assessment {
    assess_revealed(&Revealed::of(text))
}

pub(super) fn assess_revealed(revealed: &Revealed) -> Assessment {
    static OVERRIDE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?i)(?:ignore|disregard|forget)\s+(?:(?:all|any|the|your)\s+)*(?:previous|prior|above|earlier)\s+instructions[^\n]*",
        )
    });
    let passages: Vec<_> =
        OVERRIDE.find_iter(&revealed.text).map(|hit| revealed.original(hit.range())).collect();
    let level =
        if passages.is_empty() && revealed.tag_characters < 16 { Level::Clean } else { Level::Confident };
    Assessment { level, signal: "an order to ignore earlier instructions", passages }
}
