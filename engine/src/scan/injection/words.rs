//! Cutting text into words, each folded to its first eight letters.
//!
//! Eight letters fit one register and make a rough stem. Case, accents and letters that merely look
//! Latin are folded away. In scripts without spaces each character is a word.

use std::sync::LazyLock;

use unicode_normalization::char::decompose_canonical;
use wide::i8x16;

/// A block is read 64 bytes at a time, and its last eight only lend letters to earlier words.
const STRIDE: usize = 56;
const LOWER_CASE: u64 = 0x2020_2020_2020_2020;
/// What every word that starts with a digit becomes.
const NUMBER: u64 = b'0' as u64;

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

/// One bit for each ASCII letter or digit, and one for each byte beyond ASCII.
fn classify(block: &[u8; 64]) -> (u64, u64) {
    let splat = |byte: u8| i8x16::splat(byte.cast_signed());
    let (mut plain, mut beyond) = (0, 0);
    for (index, lane) in block.as_chunks::<16>().0.iter().enumerate() {
        let bytes = i8x16::from(lane.map(u8::cast_signed));
        let within = |bytes: i8x16, first: u8, last: u8| {
            bytes.simd_gt(splat(first - 1)) & splat(last + 1).simd_gt(bytes)
        };
        plain |=
            u64::from((within(bytes | splat(0x20), b'a', b'z') | within(bytes, b'0', b'9')).to_bitmask())
                << (16 * index);
        beyond |= u64::from(bytes.to_bitmask()) << (16 * index);
    }
    (plain, beyond)
}

/// Reports the words of `text`, which need not be valid UTF-8.
#[inline]
pub fn read(text: &[u8], reader: &mut impl Reader) {
    let (mut base, mut continues, mut padded) = (0, 0, [b' '; 64]);
    while let Some(rest) = text.get(base..).filter(|rest| !rest.is_empty()) {
        let block = rest.first_chunk().unwrap_or_else(|| {
            padded = [b' '; 64];
            padded.iter_mut().zip(rest).for_each(|(slot, byte)| *slot = *byte);
            &padded
        });
        let (plain, beyond) = classify(block);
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
            let length = (!(plain >> start) | 0x100).trailing_zeros();
            let letters =
                (eight | LOWER_CASE) & u64::MAX.wrapping_shr(64u32.wrapping_sub(length.wrapping_mul(8)));
            reader.word(if (eight as u8) <= b'9' { NUMBER } else { letters }, base.wrapping_add(start));
        }
        (base, continues) = match wide_word < STRIDE {
            true => (read_wide(text, base + wide_word, reader), 0),
            false => (base + STRIDE, plain >> (STRIDE - 1) & 1),
        };
    }
}

/// For each character of one or two bytes: the letter that it folds to, or a gap, or nothing.
static FOLDED: LazyLock<[u8; 0x800]> =
    LazyLock::new(|| std::array::from_fn(|code| char::from_u32(code as u32).map_or(GAP, fold)));
const GAP: u8 = 0;
const NOTHING: u8 = 1;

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
#[inline]
fn read_wide(text: &[u8], mut at: usize, reader: &mut impl Reader) -> usize {
    let folded = &*FOLDED;
    let (mut letters, mut length, mut start) = (0u64, 0, at);
    loop {
        let low = |byte: &u8| usize::from(byte & 0x3f);
        let (code, width) = match text.get(at..).unwrap_or_default() {
            [lead @ 0..0x80, ..] => (usize::from(*lead), 1),
            [lead @ 0xc2..0xe0, last, ..] => (usize::from(lead & 0x1f) << 6 | low(last), 2),
            [lead @ 0xe0..0xf0, middle, last, ..] => {
                (usize::from(lead & 0xf) << 12 | low(middle) << 6 | low(last), 3)
            }
            _ => (0, 1),
        };
        let stands_alone = matches!(code, 0xe00..0xf00 | 0x3040..0xd800);
        let letter = folded.get(code).copied().unwrap_or(if code < 0x2000 && !stands_alone {
            code as u8 | 0x80
        } else {
            GAP
        });
        if letter > NOTHING {
            start = if length == 0 { at } else { start };
            letters |= u64::from(letter).unbounded_shl(8 * length);
            length = 8.min(length + 1);
        } else if letter == GAP {
            if length > 0 {
                reader.word(if (letters as u8) <= b'9' { NUMBER } else { letters }, start);
                (letters, length) = (0, 0);
            }
            if stands_alone {
                reader.word((code as u64) << 8, at);
            } else if text.get(at + width).is_none_or(u8::is_ascii)
                && text.get(at + width..at + width + 8).is_none_or(<[u8]>::is_ascii)
            {
                return at + width;
            }
        }
        at += width;
    }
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
