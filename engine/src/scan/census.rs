//! What a word is made of, counted in one pass, so that most words need no second one.

/// How many bytes of each sort a word has.
#[derive(Debug, Default, PartialEq)]
pub struct Census {
    pub capitals: usize,
    pub digits: usize,
    pub at_signs: usize,
    pub not_hex: usize,
}

/// Four one-byte counters for each byte, so that one addition updates them all.
#[expect(clippy::indexing_slicing, reason = "a byte always indexes a table of 256")]
static COUNTERS: [u32; 256] = {
    let (mut table, mut byte) = ([0; 256], u8::MAX);
    loop {
        table[byte as usize] = u32::from_le_bytes([
            byte.is_ascii_uppercase() as u8,
            byte.is_ascii_digit() as u8,
            (byte == b'@') as u8,
            !byte.is_ascii_hexdigit() as u8,
        ]);
        let Some(next) = byte.checked_sub(1) else { break table };
        byte = next;
    }
};

impl Census {
    #[expect(clippy::indexing_slicing, reason = "a byte always indexes a table of 256")]
    pub fn of(word: &[u8]) -> Self {
        let mut census = Self::default();
        for chunk in word.chunks(usize::from(u8::MAX)) {
            let sum = chunk.iter().fold(0u32, |sum, byte| sum.wrapping_add(COUNTERS[usize::from(*byte)]));
            let [capitals, digits, at_signs, not_hex] = sum.to_le_bytes().map(usize::from);
            census.capitals += capitals;
            census.digits += digits;
            census.at_signs += at_signs;
            census.not_hex += not_hex;
        }
        census
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_words_do_not_overflow_the_counters() {
        let word = "Z".repeat(600) + "12@aF";
        assert_eq!(
            Census::of(word.as_bytes()),
            Census { capitals: 601, digits: 2, at_signs: 1, not_hex: 601 }
        );
    }
}
