//! Two linear models over a running score.
//!
//! Each word adds its features' weights to a score that leaks a sixteenth a word and never falls
//! below zero, so a short passage stands out in any amount of ordinary text. The *screen* reads every
//! word with two features, and picks out regions. The *judge* reads those with nine, and decides.

use std::ops::Range;
use std::sync::LazyLock;

use super::features::{self, JUDGE_SIZE, SCREEN_SIZE};
use super::{CONFIDENT, SUSPECT, signs, words};

/// How much of the score is left after each word.
pub const DECAY: f32 = 15.0 / 16.0;
/// A stored weight is this many times its value.
pub const SCALE: f32 = 64.0;
/// The screen's score from which the judge is asked.
const WORTH_JUDGING: i32 = (4.5 * SCALE) as i32;
/// How much the judge reads before and after such a word.
const LEAD: usize = 140;
const TRAIL: usize = 100;
const WORD_COST: f32 = 0.3;
const LEARNED: &str = "text that reads as instructions to an AI agent";

/// The weights of both models.
pub struct Classifier {
    screen: Box<[i16; SCREEN_SIZE]>,
    judge: &'static [u8],
}

/// The classifier that is compiled in.
pub static BUILT_IN: LazyLock<Classifier> = LazyLock::new(|| Classifier::new(include_bytes!("weights.bin")));

/// What the screen picked out.
#[derive(Default)]
pub(super) struct Screened {
    pub regions: Vec<Range<usize>>,
    /// Where there may be encoded text.
    pub long_runs: Vec<usize>,
}

/// A stretch over which the judge's score rose.
pub(super) struct Passage {
    pub score: f32,
    pub signal: &'static str,
    pub range: Range<usize>,
}

struct Screen<'a> {
    weights: &'a [i16; SCREEN_SIZE],
    previous: u64,
    score: i32,
    found: &'a mut Screened,
}

impl words::Reader for Screen<'_> {
    #[inline(always)]
    #[expect(clippy::indexing_slicing, reason = "sixteen bits always index this table")]
    fn word(&mut self, letters: u64, start: usize) {
        let [word, pair] = features::screen(std::mem::replace(&mut self.previous, letters), letters)
            .map(|at| i32::from(self.weights[usize::from(at)]));
        self.score = self.score.wrapping_sub(self.score >> 4).wrapping_add(word + pair).max(0);
        if self.score >= WORTH_JUDGING {
            self.found.cover(start);
        }
    }

    fn long_run(&mut self, start: usize) {
        self.found.long_runs.push(start);
    }
}

impl Screened {
    #[cold]
    fn cover(&mut self, at: usize) {
        match self.regions.last_mut().filter(|last| at <= last.end + LEAD) {
            Some(last) => last.end = at + TRAIL,
            None => self.regions.push(at.saturating_sub(LEAD)..at + TRAIL),
        }
    }
}

impl Classifier {
    /// `weights` are signed bytes: the screen's, and then the judge's.
    pub fn new(weights: &'static [u8; SCREEN_SIZE + JUDGE_SIZE]) -> Self {
        let (learned, judge) = weights.split_at(SCREEN_SIZE);
        let mut screen = Box::new([0; SCREEN_SIZE]);
        screen.iter_mut().zip(learned).for_each(|(weight, byte)| *weight = byte.cast_signed().into());
        for trigger in signs::TRIGGERS {
            let mut phrase = Vec::new();
            words::read(trigger.as_bytes(), &mut |word, _| phrase.push(word));
            let [word, pair] = features::screen(
                phrase.first().copied().unwrap_or_default(),
                phrase.last().copied().unwrap_or_default(),
            );
            let feature = screen.get_mut(usize::from(if phrase.len() == 1 { word } else { pair }));
            feature.into_iter().for_each(|weight| *weight = WORTH_JUDGING as i16 + 128);
        }
        Self { screen, judge }
    }

    pub(super) fn screen(&self, text: &[u8]) -> Screened {
        let mut found = Screened::default();
        words::read(text, Screen { weights: &self.screen, previous: 0, score: 0, found: &mut found });
        found
    }

    /// Reports each rise of the score, from where it passed a fifth of the way to its peak.
    pub(super) fn judge(&self, text: &[u8], mut report: impl FnMut(Passage)) {
        let mut signs = signs::find(text).peekable();
        let (mut score, mut counted, mut strongest) = (0.0, 0u32, (0.0, LEARNED));
        let (mut rise, mut credit) = (None::<Passage>, 0.0);
        let mut step = |weight: f32, start: usize| {
            let mut gain = weight;
            while let Some(sign) = signs.next_if(|sign| sign.range.end <= start + 8) {
                if sign.is_quoted_order {
                    report(Passage { score: SUSPECT, signal: sign.name, range: sign.range.clone() });
                }
                if counted & 1 << sign.index == 0 {
                    (counted, gain) = (counted | 1 << sign.index, gain + sign.weight);
                    strongest = if sign.weight > strongest.0 { (sign.weight, sign.name) } else { strongest };
                    rise.get_or_insert(Passage { score: 0.0, signal: LEARNED, range: sign.range });
                }
            }
            score = (score * DECAY + gain).max(0.0);
            if score < CONFIDENT / 5.0 {
                (counted, strongest, credit) = (if score == 0.0 { 0 } else { counted }, (0.0, LEARNED), 0.0);
                return rise.take().into_iter().for_each(&mut report);
            }
            let passage = rise.get_or_insert(Passage { score, signal: LEARNED, range: start..start });
            if score > passage.score {
                (passage.score, passage.signal) = (score, strongest.1);
            }
            // The passage goes on to wherever the words since its last end have paid their way.
            credit += gain - WORD_COST;
            if credit > 0.0 || passage.range.is_empty() {
                (passage.range.end, credit) = (start.max(passage.range.end), 0.0);
            }
        };
        features::judge(text, |features, start| {
            let weight = |feature: u32| {
                self.judge.get(feature as usize).map_or(0, |byte| i32::from(byte.cast_signed()))
            };
            step(features.map(weight).iter().sum::<i32>() as f32 / SCALE, start);
        });
        // An empty last word takes the signs that end the text.
        step(0.0, text.len());
        rise.into_iter().for_each(report);
    }
}
