//! Finding text inside base64 and hex.

use std::ops::Range;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::census::Census;
use super::runs::Class;
use super::{after, slice};

/// The fewest encoded bytes worth decoding.
pub const SHORTEST: usize = 20;
const SHORTEST_TEXT: usize = 14;
const FEWEST_CAPITALS: usize = 5;
/// Mail and PEM wrap base64 at 64 or 76 columns.
const WRAPPED_LINE: Range<usize> = 60..81;

static BASE64: Class = Class::alphanumeric_and(b"+/-_");
static HEX: Class = Class::between(b'0', b'9').and_between(b'a', b'f').and_between(b'A', b'F');
static PRINTABLE: Class = Class::between(b' ', b'~').and(b"\n\r\t");

const LENIENT: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// The run of base64 or hex that holds the byte at `at`.
pub fn run_around(text: &[u8], at: usize) -> Range<usize> {
    let (lead, rest) = text.split_at(at);
    at - BASE64.trailing(lead)..at + BASE64.leading(rest)
}

/// Rules out most URLs, dates and hashes, for less than [`texts`] takes to find nothing in them.
pub fn may_hold_text(word: &[u8], census: &Census) -> bool {
    let has_hex = || word.len() - census.not_hex >= 2 * SHORTEST_TEXT;
    census.capitals >= FEWEST_CAPITALS
        || word.len() >= WRAPPED_LINE.start
        || has_hex() && (census.not_hex > 0 || hex_alignments(word).next().is_some())
}

/// Decodes the runs within `within`, and gives `found` each run's place and each text in it. A run
/// may go on past `within` over wrapped lines, so this answers where it stopped.
pub fn texts(text: &[u8], within: Range<usize>, found: &mut impl FnMut(Range<usize>, &[u8])) -> usize {
    let mut done = within.start;
    for run in BASE64.runs(slice(text, &within), SHORTEST) {
        let mut run = within.start + run.start..within.start + run.end;
        if run.start < done {
            continue;
        }
        let mut line = run.len();
        while WRAPPED_LINE.contains(&line) {
            let rest = after(text, run.end, usize::MAX);
            let ([b'\n', next @ ..] | [b'\r', b'\n', next @ ..]) = rest else { break };
            line = BASE64.leading(next);
            run.end += rest.len() - next.len() + line;
        }
        done = run.end;
        let mut report = |decoded: &[u8]| readable(decoded, &mut |inner| found(run.clone(), inner));
        from_base64(slice(text, &run), &mut report);
        from_hex(slice(text, &run), &mut report);
    }
    done
}

/// The run may start with a path or a name, so each of the four alignments is tried.
fn from_base64(run: &[u8], report: &mut impl FnMut(&[u8])) {
    let count = |class: fn(&u8) -> bool| run.iter().filter(|byte| class(byte)).count();
    // Identifiers and paths have few capitals, or nothing else; encoded text has plenty of both.
    if count(u8::is_ascii_uppercase) < FEWEST_CAPITALS.max(run.len().min(64) / 6)
        || count(u8::is_ascii_lowercase) < 2
    {
        return;
    }
    let standard = |byte: &u8| match byte {
        b'-' => b'+',
        b'_' => b'/',
        other => *other,
    };
    let mut symbols: Vec<u8> = run.iter().map(standard).collect();
    if run.contains(&b'\n') {
        symbols.retain(|byte| !byte.is_ascii_whitespace());
    }
    let mut decoded = Vec::new();
    for aligned in (0..4).filter_map(|skip| symbols.get(skip..)) {
        let whole = aligned.len() - usize::from(aligned.len() % 4 == 1);
        decoded.clear();
        if LENIENT.decode_vec(aligned.get(..whole).unwrap_or_default(), &mut decoded).is_ok() {
            report(&decoded);
        }
    }
}

fn from_hex(run: &[u8], report: &mut impl FnMut(&[u8])) {
    for digits in HEX.runs(run, 2 * SHORTEST_TEXT) {
        hex_alignments(slice(run, &digits)).flat_map(hex::decode).for_each(|decoded| report(&decoded));
    }
}

/// The ways of pairing `digits` that may spell text.
fn hex_alignments(digits: &[u8]) -> impl Iterator<Item = &[u8]> {
    let paired =
        [0, 1].into_iter().map(|skip| after(digits, skip, digits.len().saturating_sub(skip) / 2 * 2));
    // Text has a high nibble from 2 to 7; one look at the middle spares decoding every hash.
    paired.filter(|pairs| {
        let middle = after(pairs, pairs.len() / 4 * 2, 8);
        middle.iter().step_by(2).all(|high| matches!(high, b'0' | b'2'..=b'7')) || pairs.len() > 128
    })
}

/// All of `decoded` if it is text, or else its long printable stretches.
fn readable(decoded: &[u8], found: &mut impl FnMut(&[u8])) {
    let valid = str::from_utf8(decoded).map_or_else(|error| error.valid_up_to(), str::len);
    if valid + 3 >= decoded.len() {
        return found(decoded);
    }
    PRINTABLE.runs(decoded, SHORTEST_TEXT).for_each(|run| found(slice(decoded, &run)));
}
