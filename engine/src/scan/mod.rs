//! The scanners. Each takes time linear in its input, whatever that holds.
//!
//! [`egress`] looks for secrets and personal data in a call, with the [`Detector`] that also masks
//! them. [`ingress`] takes credentials and injected instructions out of a result. Both look through
//! the same encodings.

mod census;
mod credentials;
pub mod egress;
mod encoded;
pub mod ingress;
pub mod injection;
pub(crate) mod lanes;
mod reveal;
mod runs;
pub mod seam;
mod sensitive;

use std::ops::Range;

pub use credentials::Credentials;
pub(crate) use sensitive::iban_length;
pub use sensitive::{Detector, Finding, Kind};

/// How many layers of encoding the scanners look through.
const MAX_LAYERS: usize = 3;

/// Some bytes with their escapes and disguises undone.
pub(crate) fn revealed(bytes: &[u8]) -> std::borrow::Cow<'_, [u8]> {
    reveal::Revealed::of(bytes).text
}

/// The text in some bytes as a model should be shown it: with disguises undone, and without binary
/// data or long blobs, which would only use up its budget.
pub fn readable(bytes: &[u8]) -> String {
    static BLOB: runs::Class = runs::Class::alphanumeric_and(b"+/=");
    let text = reveal::Revealed::of(bytes).text;
    without_binary(&replace(&text, BLOB.runs(&text, 2000).map(|run| (run, "encoded data")).collect()))
}

/// The text in some bytes. Where most are not text, only its longer stretches stay.
pub fn without_binary(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    let is_binary = |character: char| {
        character == char::REPLACEMENT_CHARACTER || character.is_control() && !character.is_whitespace()
    };
    if text.matches(is_binary).count() * 4 <= text.chars().count() {
        return text.into_owned();
    }
    text.split(is_binary)
        .filter(|stretch| stretch.len() >= 12)
        .chain([""])
        .collect::<Vec<_>>()
        .join(" [binary data] ")
}

/// `text` with each range replaced by its label. Ranges that overlap become one.
fn replace(text: &[u8], mut cuts: Vec<(Range<usize>, &str)>) -> Vec<u8> {
    cuts.sort_by_key(|(range, _)| range.start);
    let (mut out, mut done) = (Vec::with_capacity(text.len()), 0);
    for (range, label) in cuts {
        if let Some(before) = text.get(done..range.start) {
            out.extend([before, b"[", label.as_bytes(), b"]"].concat());
        }
        done = done.max(range.end);
    }
    out.extend(text.get(done..).unwrap_or_default());
    out
}

/// Up to `length` bytes of `text` that end at `end`.
fn before(text: &[u8], end: usize, length: usize) -> &[u8] {
    text.get(end.saturating_sub(length)..end).unwrap_or_default()
}

/// Up to `length` bytes of `text` from `start`.
fn after(text: &[u8], start: usize, length: usize) -> &[u8] {
    text.get(start..text.len().min(start.saturating_add(length))).unwrap_or_default()
}

fn slice<'t>(text: &'t [u8], range: &Range<usize>) -> &'t [u8] {
    text.get(range.clone()).unwrap_or_default()
}

fn lossy(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

/// Compiles a byte pattern that is part of the program.
#[expect(clippy::expect_used, reason = "the tests compile every built-in pattern")]
pub(crate) fn pattern(source: &str) -> regex::bytes::Regex {
    regex::bytes::RegexBuilder::new(source).unicode(false).build().expect("a valid built-in pattern")
}
