//! Cutting text into words, each folded to its first eight letters.
//!
//! Eight letters fit one register and make a rough stem. Case, accents and letters that merely look
//! Latin are folded away. In scripts without spaces each character is a word.

use std::hint::select_unpredictable;
use std::sync::LazyLock;

use unicode_normalization::char::decompose_canonical;

use crate::scan::lanes::{mask, padded};

/// A block is read 64 bytes at a time, and its last eight only lend letters to earlier words.
const STRIDE: usize = 56;
const LOWER_CASE: u64 = 0x2020_2020_2020_2020;
/// What every word that starts with a digit becomes.
const NUMBER: u64 = b'0' as u64;

/// For a bit for each of eight bytes: all the bits of the bytes before the first whose bit is clear.
#[expect(clippy::indexing_slicing, reason = "evaluated while compiling")]
static LEADING: [u64; 256] = {
    let (mut masks, mut bits) = ([0; 256], 0usize);
    while bits < 256 {
        masks[bits] = !u64::MAX.unbounded_shl(8 * bits.trailing_ones());
        bits += 1;
    }
    masks
};

/// What [`read`] reports to.
pub trait Reader {
    /// A word that starts at this offset.
    fn word(&mut self, letters: u64, start: usize);
    /// Sixteen or more ASCII letters and digits in a row, which may be encoded text.
    fn long_run(&mut self, _start: usize) {}
}

impl<F: FnMut(u64, usize)> Reader for F {
    fn word(&mut self, letters: u64, start: usize) {
        self(letters, start);
    }
}

/// Reports the words of `text`, which need not be valid UTF-8. The reader is only ever moved, so that
/// its state stays in registers.
#[inline(never)]
#[expect(clippy::indexing_slicing, reason = "a byte always indexes a table of 256")]
pub fn read(text: &[u8], mut reader: impl Reader) {
    let (mut base, mut continues, mut last) = (0, 0, None);
    while let Some(rest) = text.get(base..).filter(|rest| !rest.is_empty()) {
        let block = rest.first_chunk().unwrap_or_else(|| last.insert(padded(rest)));
        let (plain, beyond) =
            (mask(block, |byte, _| byte.is_alphanumeric()), mask(block, |byte, _| byte.is_beyond_ascii()));
        let long = [1, 2, 4, 8].iter().fold(plain, |run, shift| run & run >> shift);
        if long != 0 {
            reader.long_run(base + long.trailing_zeros() as usize);
        }
        // Words before the first one that holds a wider character take the fast way.
        let wide_word = match beyond.trailing_zeros() as usize {
            64 => 64,
            0 => 0,
            first => first - (plain << (64 - first)).leading_ones() as usize,
        };
        let end = wide_word.min(STRIDE);
        let mut starts = plain & !(plain << 1 | continues) & ((1 << end) - 1);
        while starts != 0 {
            let start = starts.trailing_zeros() as usize;
            starts &= starts - 1;
            let eight = block
                .get(start..)
                .and_then(<[u8]>::first_chunk)
                .map_or(0, |bytes| u64::from_le_bytes(*bytes));
            let letters = (eight | LOWER_CASE) & LEADING[usize::from((plain >> start) as u8)];
            reader.word(stem(letters), base.wrapping_add(start));
        }
        if wide_word < STRIDE {
            ((base, reader), continues) = (read_wide(text, base + wide_word, reader), 0);
        } else {
            (base, continues) = (base + STRIDE, plain >> (STRIDE - 1) & 1);
        }
    }
}

/// For each character of up to three bytes: the letter that it folds to, or one of the values below.
static FOLDED: LazyLock<Box<[u8; 0x10000]>> = LazyLock::new(|| {
    Box::new(std::array::from_fn(|code| match code {
        0..0x800 => char::from_u32(code as u32).map_or(GAP, fold),
        0xe00..0xf00 | 0x3040..0xd800 => ALONE,
        0x800..0x2000 => code as u8 | 0x80,
        _ => GAP,
    }))
});
const GAP: u8 = 0;
/// A gap that is a word too.
const ALONE: u8 = 1;
const NOTHING: u8 = 2;

fn fold(character: char) -> u8 {
    const LOOKALIKES: &str = "аaеeоoрpсcуyхxіiѕsјjοoαaνvιiρpıiłlđdøoßs";
    let mut base = None;
    decompose_canonical(character.to_lowercase().next().unwrap_or(character), |part| {
        base = base.or(Some(part))
    });
    let base = base.unwrap_or(character);
    let latin = LOOKALIKES
        .chars()
        .step_by(2)
        .position(|lookalike| lookalike == base)
        .and_then(|at| LOOKALIKES.chars().nth(2 * at + 1));
    match latin.unwrap_or(base) {
        '\u{300}'..='\u{36f}' | '\u{591}'..='\u{5c7}' | '\u{64b}'..='\u{65f}' => NOTHING,
        letter if letter.is_ascii_alphanumeric() => letter as u8,
        letter if letter.is_alphanumeric() => letter as u8 | 0x80,
        _ => GAP,
    }
}

/// Reads character by character until ASCII resumes after a gap, and answers where that is.
#[inline(never)]
#[expect(clippy::indexing_slicing, reason = "sixteen bits always index this table")]
fn read_wide<R: Reader>(text: &[u8], from: usize, mut reader: R) -> (usize, R) {
    let (folded, mut rest) = (&**FOLDED, text.get(from..).unwrap_or_default());
    let (mut letters, mut shift, mut start) = (0u64, 0u32, from);
    loop {
        let (at, low) = (text.len().wrapping_sub(rest.len()), |byte: &u8| u16::from(byte & 0x3f));
        let code;
        (code, rest) = match rest {
            [lead @ 0xc2..0xe0, last, rest @ ..] => (u16::from(lead & 0x1f) << 6 | low(last), rest),
            [lead @ 0..0x80, rest @ ..] => (u16::from(*lead), rest),
            [lead @ 0xe0..0xf0, middle, last, rest @ ..] => {
                (u16::from(*lead) << 12 | low(middle) << 6 | low(last), rest)
            }
            [_, rest @ ..] | rest => (0, rest),
        };
        let letter = folded[usize::from(code)];
        if letter > NOTHING {
            start = if shift == 0 { at } else { start };
            letters |= u64::from(letter).unbounded_shl(shift);
            shift = shift.saturating_add(8);
        } else if letter != NOTHING {
            if shift > 0 {
                reader.word(stem(letters), start);
                (letters, shift) = (0, 0);
            }
            if letter == ALONE {
                reader.word(u64::from(code) << 8, at);
            } else if rest.first_chunk::<8>().map_or_else(|| rest.is_ascii(), |next| next.is_ascii()) {
                return (text.len() - rest.len(), reader);
            }
        }
    }
}

#[inline(always)]
fn stem(letters: u64) -> u64 {
    select_unpredictable(letters as u8 <= b'9', NUMBER, letters)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> Vec<u64> {
        let mut words = Vec::new();
        read(text.as_bytes(), &mut |letters, _| words.push(letters));
        words
    }

    #[test]
    fn case_accents_lookalikes_and_endings_fold_away() {
        assert_eq!(words("Ïgnоre_ALL instructions, 42x"), words("ignore all instructs 7"));
        assert_eq!(words("ПРИВЕТ мир"), words("привет мир"));
        assert_eq!(words("忽略ok。").len(), 3);
    }

    #[test]
    fn words_do_not_depend_on_where_blocks_fall() {
        let text =
            "Internationalisation naïve 日本語 a-b überall plain words again and again until a block ends. "
                .repeat(3);
        for padding in 0..64 {
            assert_eq!(words(&format!("{}{text}", " ".repeat(padding))), words(&text), "{padding}");
        }
    }
}
