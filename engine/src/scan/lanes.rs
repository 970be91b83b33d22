//! Testing bytes sixteen at a time.

use std::ops::BitOr;

use wide::i8x16;

/// Sixteen bytes. A test answers with all bits set in each byte that passes.
#[derive(Clone, Copy)]
pub struct Lane(i8x16);

impl Lane {
    #[inline(always)]
    pub fn is<const N: usize>(self, bytes: [u8; N]) -> i8x16 {
        bytes.into_iter().map(|byte| self.0.simd_eq(splat(byte))).fold(i8x16::ZERO, BitOr::bitor)
    }

    /// Both ends must be ASCII.
    #[inline(always)]
    pub fn within(self, first: u8, last: u8) -> i8x16 {
        self.0.simd_gt(splat(first - 1)) & splat(last + 1).simd_gt(self.0)
    }

    #[inline(always)]
    pub fn is_alphanumeric(self) -> i8x16 {
        Self(self.0 | splat(0x20)).within(b'a', b'z') | self.within(b'0', b'9')
    }

    #[inline(always)]
    pub fn is_beyond_ascii(self) -> i8x16 {
        i8x16::ZERO.simd_gt(self.0)
    }
}

#[inline(always)]
fn splat(byte: u8) -> i8x16 {
    i8x16::splat(byte.cast_signed())
}

/// The first bytes of `text`, with zeros after its end.
#[inline(always)]
pub fn padded<const N: usize>(text: &[u8]) -> [u8; N] {
    text.first_chunk().copied().unwrap_or_else(|| {
        let mut block = [0; N];
        block.split_at_mut(text.len()).0.copy_from_slice(text);
        block
    })
}

/// A bit for each of 64 bytes that passes `test`, which is also given the bytes that follow them.
#[inline(always)]
pub fn mask(block: &[u8; 65], test: impl Fn(Lane, Lane) -> i8x16) -> u64 {
    let lane = |at: usize| Lane(padded::<16>(block.split_at(at).1).map(u8::cast_signed).into());
    let bits = |at: usize| u64::from(test(lane(at), lane(at + 1)).to_bitmask()) << at;
    bits(0) | bits(16) | bits(32) | bits(48)
}

/// The offsets of the bytes that pass `test`, which a zero byte must not.
#[inline(always)]
pub fn positions(text: &[u8], test: impl Fn(Lane, Lane) -> i8x16) -> impl Iterator<Item = usize> {
    Positions { text, test, end: 0, found: 0 }
}

struct Positions<'t, F> {
    text: &'t [u8],
    test: F,
    /// The end of the block that `found` is about.
    end: usize,
    found: u64,
}

impl<F: Fn(Lane, Lane) -> i8x16> Iterator for Positions<'_, F> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.found == 0 {
            let (rest, mut last) = (self.text.get(self.end..).filter(|rest| !rest.is_empty())?, None);
            self.found = mask(rest.first_chunk().unwrap_or_else(|| last.insert(padded(rest))), &self.test);
            self.end = self.end.wrapping_add(64);
        }
        let at = self.end.wrapping_sub(64).wrapping_add(self.found.trailing_zeros() as usize);
        self.found &= self.found.wrapping_sub(1);
        Some(at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pair_is_found_wherever_blocks_fall() {
        for before in 0..140 {
            let text = [&vec![b'a'; before][..], b"ab.ab"].concat();
            let found: Vec<_> = positions(&text, |byte, next| byte.is(*b"a") & next.is(*b"b")).collect();
            assert_eq!(found, [before, before + 3]);
        }
    }
}
