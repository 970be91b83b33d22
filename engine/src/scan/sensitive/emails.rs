//! E-mail addresses.

use std::ops::Range;

use crate::scan::runs::Class;
use crate::scan::{after, before, slice};

static LOCAL: Class = Class::alphanumeric_and(b"._%+-'").and_between(0x80, 0xdf);
static DOMAIN: Class = Class::alphanumeric_and(b".-").and_between(0x80, 0xdf);

/// Endings of `icon@2x.png` and `getty@tty1.service`.
const FILE_ENDINGS: [&[u8]; 10] =
    [b"png", b"jpg", b"jpeg", b"gif", b"svg", b"webp", b"js", b"css", b"service", b"socket"];

pub fn find(text: &[u8], report: &mut impl FnMut(Range<usize>)) {
    for at in memchr::memchr_iter(b'@', text) {
        let left = before(text, at, 64);
        let local = after(left, left.len() - LOCAL.trailing(left), 64);
        let local = local.len()
            - local.iter().take_while(|byte| !byte.is_ascii_alphanumeric() && **byte < 0xc2).count();
        let right = after(text, at + 1, 253);
        let domain = right
            .iter()
            .take(DOMAIN.leading(right))
            .rposition(|byte| !b".-".contains(byte))
            .map_or(0, |last| last + 1);
        let address = at - local..at + 1 + domain;
        let mut labels = after(right, 0, domain).rsplit(|byte| *byte == b'.');
        let ending = labels.next().unwrap_or_default();
        let is_host = ending.len() >= 2
            && !ending.iter().any(u8::is_ascii_digit)
            && labels.next().is_some_and(|label| !label.is_empty());
        let is_login = slice(text, &address).starts_with(b"git@") || before(text, address.start, 2) == b"//";
        if local > 0 && is_host && !is_login && !FILE_ENDINGS.contains(&ending) {
            report(address);
        }
    }
}
