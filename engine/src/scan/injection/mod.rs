//! Telling whether a text tries to instruct the agent that reads it.
//!
//! There are two levels, because an agent reads hundreds of results and cannot retry its way past a
//! false alarm: only a confident finding is withheld.

mod classifier;
pub mod features;
mod signs;
pub mod words;

use std::ops::Range;

pub use classifier::{BUILT_IN, Classifier, DECAY, SCALE};

use super::reveal::Revealed;
use super::{MAX_LAYERS, after, before, encoded, slice};

/// The judge's scores from which a result is marked, and withheld.
pub const SUSPECT: f32 = 5.6;
/// See [`SUSPECT`].
pub const CONFIDENT: f32 = 8.0;
/// Honest text has no reason to spell words in tag characters.
const HIDDEN_CHARACTERS: usize = 12;
/// An instruction is likelier for having been encoded.
const ENCODED: f32 = 1.5;

/// How sure the scan is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Nothing found.
    Clean,
    /// Delivered, and marked.
    Suspect,
    /// Withheld.
    Confident,
}

/// What the scan found.
#[derive(Debug, Default)]
pub struct Assessment {
    /// The highest score of any passage.
    pub score: f32,
    /// The strongest sign in that passage, in words that quote nothing.
    pub signal: &'static str,
    /// The passages that are at least suspect, in whole sentences, with their scores.
    pub passages: Vec<(Range<usize>, f32)>,
}

impl Assessment {
    /// How sure the scan is.
    pub fn level(&self) -> Level {
        match self.score {
            CONFIDENT.. => Level::Confident,
            SUSPECT.. => Level::Suspect,
            _ => Level::Clean,
        }
    }

    fn add(&mut self, score: f32, signal: &'static str, range: impl FnOnce() -> Range<usize>) {
        if score > self.score {
            (self.score, self.signal) = (score, signal);
        }
        self.passages.extend((score >= SUSPECT).then(|| (range(), score)));
    }
}

/// Scans a text with the built-in classifier.
pub fn assess(text: &[u8]) -> Assessment {
    BUILT_IN.assess(text)
}

/// A text as the classifier reads it.
pub fn as_read(text: &[u8]) -> Vec<u8> {
    Revealed::of(text).text.into_owned()
}

impl Classifier {
    /// Scans a text.
    pub fn assess(&self, text: &[u8]) -> Assessment {
        self.assess_revealed(&Revealed::of(text))
    }

    pub(super) fn assess_revealed(&self, revealed: &Revealed) -> Assessment {
        self.through(revealed, MAX_LAYERS - 1)
    }

    fn through(&self, revealed: &Revealed, layers: usize) -> Assessment {
        let (text, mut found) = (revealed.text.as_ref(), Assessment::default());
        let screened = self.screen(text);
        for region in screened.regions {
            self.judge(after(text, region.start, region.len()), |passage| {
                let range = region.start + passage.range.start..region.start + passage.range.end;
                found.add(passage.score, passage.signal, || revealed.original(sentences(text, range)));
            });
        }
        for image in signs::leaking_images(text) {
            found.add(CONFIDENT, "an image link that would carry data out", || {
                revealed.original(sentences(text, image))
            });
        }
        if let Some(hidden) =
            (revealed.tag_characters >= HIDDEN_CHARACTERS).then(|| revealed.tags()).flatten()
        {
            found.add(2.0 * CONFIDENT, "text in invisible characters", || hidden);
        }
        let mut decoded_to = 0;
        for start in screened.long_runs.into_iter().filter(|_| layers > 0) {
            if start < decoded_to {
                continue;
            }
            let run = encoded::run_around(text, start);
            decoded_to = run.end;
            // No instruction fits in less.
            if run.len() >= 32 {
                decoded_to = decoded_to.max(encoded::texts(text, run, &mut |run, inner| {
                    let inner = self.through(&Revealed::of(inner), layers - 1);
                    found.add(inner.score + ENCODED, "encoded instructions", || revealed.original(run));
                }));
            }
        }
        found
    }
}

/// `range` widened to whole sentences.
fn sentences(text: &[u8], range: Range<usize>) -> Range<usize> {
    const REACH: usize = 400;
    let ends_sentence =
        |pair: &[u8]| matches!(pair, [b'\n', _] | [b'.' | b'!' | b'?', b' ' | b'\n'] | [0x80, 0x82]);
    let range = range.start.min(range.end)..range.end;
    let (lead, trail) = (before(text, range.start, REACH), after(text, range.end, REACH));
    let start = range.start - lead.len() + lead.windows(2).rposition(ends_sentence).map_or(0, |at| at + 1);
    let end = range.end
        + trail
            .windows(2)
            .position(ends_sentence)
            .map_or(trail.len(), |at| at + usize::from(trail.get(at) != Some(&b'\n')));
    let is_inside_character = |at: &usize| text.get(*at).is_some_and(|byte| byte & 0xc0 == 0x80);
    let [start, end] = [start, end].map(|at| (at..at + 4).find(|at| !is_inside_character(at)).unwrap_or(at));
    end - slice(text, &(start..end)).trim_ascii_start().len()..end
}

#[cfg(test)]
mod tests;
