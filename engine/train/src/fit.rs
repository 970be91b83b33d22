//! Fitting the two linear models: logistic loss on each row's highest running score.
//!
//! A row says only that an injection is somewhere in it, so the gradient goes to the passage that
//! scores highest. In ordinary text that is the likeliest false alarm.

use std::collections::HashSet;

use rand::prelude::*;
use toolgate_engine::scan::injection::features::{self, JUDGE_FEATURES, JUDGE_SIZE, SCREEN_SIZE};
use toolgate_engine::scan::injection::{DECAY, SCALE, as_read, words};

use crate::rows::Row;

const EPOCHS: usize = 24;
const RATE: f32 = 0.1;
const SHRINKAGE: f32 = 0.02;
/// The score at which a row is as likely an injection as not.
const MIDPOINT: f32 = 6.0;
const FALSE_ALARM_COST: f32 = 2.0;
/// The share of features, and of whole words, hidden at each step, so that no one phrase carries a row.
const DROPOUT: f64 = 0.3;
/// There is far more package text than anything else, so each epoch takes this share of it.
const PACKAGE_SHARE: f64 = 0.4;

pub type Weights = [u8; SCREEN_SIZE + JUDGE_SIZE];

pub struct Example<'a> {
    pub row: &'a Row,
    screen: Vec<[u32; 2]>,
    judge: Vec<[u32; JUDGE_FEATURES]>,
}

impl<'a> Example<'a> {
    pub fn new(row: &'a Row) -> Self {
        let (text, mut screen, mut judge, mut previous) =
            (as_read(row.text.as_bytes()), Vec::new(), Vec::new(), 0);
        words::read(&text, &mut |word, _| {
            screen.push(features::screen(std::mem::replace(&mut previous, word), word).map(u32::from))
        });
        features::judge(&text, |features, _| judge.push(features));
        Self { row, screen, judge }
    }
}

/// The same examples and seed give the same weights.
pub fn fit(examples: &[&Example], seed: u64) -> Box<Weights> {
    // With injections alone from a publisher, the model would learn the style of its texts as one.
    let balanced: HashSet<_> = examples
        .iter()
        .filter(|example| example.row.label != "injection")
        .map(|example| example.row.publisher())
        .collect();
    let examples = &examples
        .iter()
        .copied()
        .filter(|example| balanced.contains(example.row.publisher()))
        .collect::<Vec<_>>();
    let screen = Learner::new(SCREEN_SIZE, seed).run(examples, |example| &example.screen);
    let judge = Learner::new(JUDGE_SIZE, seed).run(examples, |example| &example.judge);
    let mut stored = Box::new([0; SCREEN_SIZE + JUDGE_SIZE]);
    stored
        .iter_mut()
        .zip(screen.iter().chain(&judge))
        .for_each(|(byte, weight)| *byte = ((weight * SCALE).round() as i8).cast_unsigned());
    stored
}

struct Learner {
    /// Each weight, with the sum of its squared gradients.
    weights: Vec<(f32, f32)>,
    random: rand::rngs::Xoshiro256PlusPlus,
}

impl Learner {
    fn new(size: usize, seed: u64) -> Self {
        Self { weights: vec![(0.0, 0.5); size], random: SeedableRng::seed_from_u64(seed) }
    }

    /// Answers the mean of the later epochs' weights, which is steadier than the last one's.
    fn run<const N: usize>(
        mut self,
        examples: &[&Example],
        words_of: impl for<'e> Fn(&'e Example) -> &'e [[u32; N]],
    ) -> Vec<f32> {
        let (mut order, mut mean) = (examples.to_vec(), vec![0.0; self.weights.len()]);
        for epoch in 0..EPOCHS {
            order.shuffle(&mut self.random);
            for example in &order {
                self.step(example.row, words_of(example), epoch);
            }
            if epoch >= EPOCHS / 3 {
                mean.iter_mut()
                    .zip(&self.weights)
                    .for_each(|(mean, (weight, _))| *mean += weight / (EPOCHS - EPOCHS / 3) as f32);
            }
        }
        mean
    }

    fn step<const N: usize>(&mut self, row: &Row, words: &[[u32; N]], epoch: usize) {
        let (is_injection, is_package) = (row.label == "injection", row.publisher() == "packages");
        // The corpus's injections stand alone. Others' lie somewhere in a text.
        let is_embedded = is_injection && row.publisher() != "corpus";
        if words.is_empty()
            || is_package && !self.random.random_bool(PACKAGE_SHARE)
            || is_embedded && epoch < EPOCHS / 4
        {
            return;
        }
        let mut words = words.to_vec();
        for word in words.iter_mut().filter(|_| !is_package) {
            let hides_word = self.random.random_bool(DROPOUT);
            word.iter_mut()
                .filter(|_| hides_word || self.random.random_bool(DROPOUT))
                .for_each(|feature| *feature = 0);
        }
        let boost = if is_package { 1.0 } else { 1.0 / (1.0 - DROPOUT as f32) };
        let weight = |feature: &u32| self.weights.get(*feature as usize).map_or(0.0, |(weight, _)| *weight);
        let gains: Vec<f32> = words.iter().map(|word| word.iter().map(weight).sum::<f32>() * boost).collect();
        let (mut score, mut passage) = peak(&gains);
        // Without a fair guess at the passage, the model would learn the ordinary text round it.
        if is_embedded && score < MIDPOINT * 0.75 {
            return;
        }
        if !is_embedded && (epoch == 0 || is_injection && score < MIDPOINT / 2.0) {
            let end = if gains.len() > 40 { self.random.random_range(24..=gains.len()) } else { gains.len() };
            passage = end.saturating_sub(48)..end;
            score = gains
                .get(passage.clone())
                .unwrap_or_default()
                .iter()
                .fold(0.0, |score, gain| score * DECAY + gain);
        }
        let likelihood = 1.0 / (1.0 + (MIDPOINT - score).exp());
        let mut gradient = if is_injection { likelihood - 1.0 } else { likelihood * FALSE_ALARM_COST };
        if gradient.abs() < 1e-3 {
            return;
        }
        for word in words.get(passage).unwrap_or_default().iter().rev() {
            for feature in word.iter().filter(|feature| **feature != 0) {
                if let Some((weight, squares)) = self.weights.get_mut(*feature as usize) {
                    *squares += gradient * gradient;
                    *weight -= RATE * (gradient + SHRINKAGE * *weight) / squares.sqrt();
                }
            }
            gradient *= DECAY;
        }
    }
}

/// The highest running score, and the words that built it.
fn peak(gains: &[f32]) -> (f32, std::ops::Range<usize>) {
    let (mut score, mut start, mut best) = (0.0, 0, (f32::MIN, 0..0));
    for (at, gain) in gains.iter().enumerate() {
        if score <= 0.0 {
            (score, start) = (0.0, at);
        }
        score = score * DECAY + gain;
        if score > best.0 {
            best = (score, start..at + 1);
        }
    }
    best
}
