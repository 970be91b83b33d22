//! Finding long runs of one class of bytes without looking at every byte.

use std::ops::Range;

/// A set of bytes.
pub struct Class([bool; 256]);

#[expect(clippy::indexing_slicing, reason = "a byte always indexes a table of 256")]
impl Class {
    /// ASCII letters and digits, and `extra`.
    pub const fn alphanumeric_and(extra: &[u8]) -> Self {
        Self::between(b'0', b'9').and_between(b'a', b'z').and_between(b'A', b'Z').and(extra)
    }

    pub const fn between(first: u8, last: u8) -> Self {
        Self([false; 256]).and_between(first, last)
    }

    pub const fn and_between(mut self, first: u8, last: u8) -> Self {
        let mut byte = first as usize;
        while byte <= last as usize {
            self.0[byte] = true;
            byte += 1;
        }
        self
    }

    pub const fn and(mut self, mut extra: &[u8]) -> Self {
        while let [byte, rest @ ..] = extra {
            self.0[*byte as usize] = true;
            extra = rest;
        }
        self
    }

    pub fn has(&self, byte: u8) -> bool {
        self.0[usize::from(byte)]
    }

    /// How many of the first bytes of `text` are in the class.
    pub fn leading(&self, text: &[u8]) -> usize {
        text.iter().position(|byte| !self.has(*byte)).unwrap_or(text.len())
    }

    /// How many of the last bytes of `text` are in the class.
    pub fn trailing(&self, text: &[u8]) -> usize {
        text.iter().rev().position(|byte| !self.has(*byte)).unwrap_or(text.len())
    }

    /// The runs of at least `shortest` bytes. It reads each window backwards, and the first byte
    /// outside the class rules out every run that would have covered it.
    pub fn runs<'t>(&'t self, text: &'t [u8], shortest: usize) -> impl Iterator<Item = Range<usize>> + 't {
        let mut start = 0;
        std::iter::from_fn(move || {
            loop {
                let inside = self.trailing(text.get(start..start + shortest)?);
                if inside == shortest {
                    let run = start..start + shortest + self.leading(&text[start + shortest..]);
                    start = run.end + 1;
                    return Some(run);
                }
                start += shortest - inside;
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_are_found_whole_at_both_ends() {
        let runs: Vec<_> = Class::between(b'0', b'9').runs(b"1234 12 123 1 12345", 4).collect();
        assert_eq!(runs, [0..4, 14..19]);
    }
}
