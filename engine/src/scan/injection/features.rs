//! The hashed features of the two linear models. The trainer uses the same code.

use super::words;

/// The screen's weights, which every word looks up, fit a first-level cache or nearly.
pub const SCREEN_SIZE: usize = 1 << 16;
/// The judge's weights follow the screen's.
pub const JUDGE_SIZE: usize = 1 << 19;
/// How many features the judge has for each word.
pub const JUDGE_FEATURES: usize = 9;

/// A word pair seen again within this many words adds nothing, or a list would build up a score.
const MEMORY: u32 = 32;
/// What stands for any host name, so that no address is learned.
const MAIL_HOST: u64 = b'@' as u64;
const WEB_HOST: u64 = b'/' as u64;

fn hash(first: u64, second: u64, kind: u64) -> u64 {
    (first.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29) ^ second)
        .wrapping_add(kind)
        .wrapping_mul(0xd6e8_feb8_6659_fd93)
}

/// The word, and the pair that it ends.
#[inline]
pub fn screen(previous: u64, word: u64) -> [u16; 2] {
    [(hash(0, word, 0) >> 48) as u16, (hash(previous, word, 0) >> 48) as u16]
}

/// Reports each word's features for the judge, and its offset. Feature 0 has no weight.
pub fn judge(text: &[u8], mut report: impl FnMut([u32; JUDGE_FEATURES], usize)) {
    let (mut recent, mut in_host, mut count, mut last_seen) = ([0; 4], false, MEMORY, [0u32; 512]);
    words::read(text, &mut |word: u64, start: usize| {
        let (before, own) = text.split_at(start);
        if in_host && matches!(before.last(), Some(b'.' | b'-')) {
            return;
        }
        let is_web_host =
            before.ends_with(b"://") || own.starts_with(b"www.") || own.starts_with(b"example.");
        let word = if before.ends_with(b"@") {
            MAIL_HOST
        } else if is_web_host {
            WEB_HOST
        } else {
            word
        };
        in_host = word == MAIL_HOST || word == WEB_HOST;
        let mark = before
            .iter()
            .rev()
            .take(3)
            .take_while(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric())
            .find(|byte| **byte != b' ');
        let shape = mark.map_or(0, |mark| u64::from(*mark)) << 2
            | own.iter().take(2).filter(|byte| byte.is_ascii_uppercase()).count() as u64;
        let ([first, second, third, fourth], stem) = (recent, |word: u64| word & 0xff_ffff_ffff);
        let mut features = [
            hash(shape, 0, 6),
            hash(first, word, 1),
            hash(0, word, 0),
            hash(0, word & 0xffff_ffff, 2),
            hash(shape, word, 4),
            hash(hash(second, first, 0), word, 5),
            hash(stem(second), stem(word), 3),
            hash(stem(third), stem(word), 3),
            hash(stem(fourth), stem(word), 3),
        ]
        .map(|hash| (hash >> (64 - JUDGE_SIZE.ilog2())) as u32);
        count = count.wrapping_add(1);
        let [_, words_own @ ..] = &mut features;
        let slot = last_seen.get_mut(words_own[0] as usize % 512);
        if slot.is_some_and(|slot| count.wrapping_sub(std::mem::replace(slot, count)) < MEMORY) {
            words_own.fill(0);
        }
        report(features, start);
        recent = [word, first, second, third];
    });
}
