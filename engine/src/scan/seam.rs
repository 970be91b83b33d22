//! Scanning a stream where one event's text meets the next one's.

use super::ingress::Checks;
use crate::json;
use crate::text::{head, tail};
use crate::verdict::{Reason, Refusal};

/// How much earlier text is scanned again with each event, for an instruction split across events.
const OVERLAP: usize = 400;
/// Where streaming protocols put their running text.
const TEXT_KEYS: [&str; 12] = [
    "text",
    "content",
    "message",
    "data",
    "delta",
    "token",
    "response",
    "completion",
    "output",
    "chunk",
    "arguments",
    "partial_json",
];

/// The text that an event's data adds to its stream.
pub fn running_text(data: &[u8]) -> String {
    let Some(object) = json::as_text(data).filter(|text| text.starts_with('{')) else {
        return String::from_utf8_lossy(data).into_owned();
    };
    let mut running = String::new();
    json::rewrite(object, |key, value| {
        running.extend(TEXT_KEYS.contains(&key).then_some(value));
        None
    });
    running
}

/// The end of a stream's text so far.
#[derive(Default)]
pub struct Seam(String);

impl Seam {
    /// Whether there has been no text.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds an event's text, and answers the refusal of any instruction that it completes. A credential
    /// that it completes is an error, since that ends the stream in every mode.
    pub fn join(&mut self, running: &str, checks: &Checks) -> Result<Option<Refusal>, Refusal> {
        let joined = |gap| [self.0.as_str(), gap, head(running, OVERLAP)].concat().into_bytes();
        if checks.credentials.scrub(&joined("")).is_some() {
            return Err(Refusal::new(Reason::Secret, "the stream spells out the upstream's credential"));
        }
        // Pieces may be whole words or parts of one, so they are joined both ways.
        let mut gaps = ["", " "].into_iter().filter(|_| !self.is_empty() && !running.is_empty());
        let injection = gaps.find_map(|gap| checks.screen(&joined(gap)));
        self.0 = tail(&[self.0.as_str(), tail(running, OVERLAP)].concat(), OVERLAP).to_owned();
        Ok(injection)
    }
}
