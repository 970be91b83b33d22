//! Undoing the spellings that hide text from a pattern but not from its reader: backslash escapes,
//! percent-encoding, HTML entities, and invisible, tag and lookalike characters.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::ops::Range;

use unicode_normalization::char::decompose_compatible;

use super::after;
use super::lanes::positions;
use crate::text::is_invisible;

/// A text with those spellings undone, and the way back to the original.
pub struct Revealed<'t> {
    pub text: Cow<'t, [u8]>,
    original: &'t [u8],
    /// For each pass, its edits in order. Few texts are asked for them, so they are found again then,
    /// unless it was [traced](Self::traced).
    passes: OnceCell<[Vec<Edit>; 2]>,
    /// How many tag characters, which spell text that no screen shows, were made visible.
    pub tag_characters: usize,
    /// The stretch that they are in, once the escapes are undone.
    tags: Option<Range<usize>>,
}

#[derive(Clone, Copy)]
struct Edit {
    /// Where the replacement starts in the new text.
    new: u32,
    /// Where the replaced bytes start in the old one.
    old: u32,
    new_length: u8,
    old_length: u8,
}

/// How many bytes stand for something else, and for what.
type Replacement = (usize, Stands);

/// Up to four bytes, and how many.
#[derive(Clone, Copy)]
struct Stands([u8; 4], usize);

impl Stands {
    const NOTHING: Self = Self([0; 4], 0);

    fn byte(byte: u8) -> Self {
        Self([byte, 0, 0, 0], 1)
    }

    #[inline(always)]
    fn character(character: char) -> Self {
        let mut bytes = [0; 4];
        let length = character.encode_utf8(&mut bytes).len();
        Self(bytes, length)
    }
}

/// `text` with what `read` finds at the `candidates` replaced, if it finds anything. Nothing that it
/// finds is longer than its spelling.
#[inline(never)]
fn pass(
    text: &[u8],
    candidates: impl Iterator<Item = usize>,
    mut read: impl FnMut(usize, &[u8]) -> Option<Replacement>,
    mut note: impl FnMut(Edit),
) -> Option<Vec<u8>> {
    /// Copying this many bytes, and overwriting the surplus, is faster than copying a few.
    const SHORT: usize = 32;
    let (mut out, mut written, mut copied) = (Vec::new(), 0usize, 0);
    for at in candidates {
        let Some(skipped) = at.checked_sub(copied) else { continue };
        let Some((length, Stands(bytes, count))) = read(at, text.get(at..)?) else { continue };
        if copied == 0 {
            out = vec![0; text.len() + SHORT];
        }
        let (from, to) = (text.get(copied..)?, out.get_mut(written..)?);
        match from.first_chunk::<SHORT>().filter(|_| skipped <= SHORT) {
            Some(short) => *to.first_chunk_mut()? = *short,
            None => to.get_mut(..skipped)?.copy_from_slice(from.get(..skipped)?),
        }
        *to.get_mut(skipped..)?.first_chunk_mut()? = bytes;
        let new = written.wrapping_add(skipped);
        note(Edit { new: new as u32, old: at as u32, new_length: count as u8, old_length: length as u8 });
        (written, copied) = (new.wrapping_add(count), at.wrapping_add(length));
    }
    (copied > 0).then(|| {
        out.truncate(written);
        out.extend_from_slice(text.get(copied..).unwrap_or_default());
        out
    })
}

impl<'t> Revealed<'t> {
    pub fn of(text: &'t [u8]) -> Self {
        Self::noting(text, drop, drop)
    }

    /// For a caller that will ask where the edits are.
    pub fn traced(text: &'t [u8]) -> Self {
        let (mut escapes, mut disguises) = (Vec::new(), Vec::new());
        let revealed = Self::noting(text, |edit| escapes.push(edit), |edit| disguises.push(edit));
        Self { passes: [escapes, disguises].into(), ..revealed }
    }

    fn noting(original: &'t [u8], escaped: impl FnMut(Edit), disguised: impl FnMut(Edit)) -> Self {
        let escapes = positions(original, |byte, _| byte.is(*b"\\%&"));
        let mut text =
            pass(original, escapes, |_, rest| escape(rest), escaped).map_or(original.into(), Cow::Owned);
        let (mut count, mut in_flag, mut tags) = (0, false, None::<Range<usize>>);
        if !text.is_ascii() {
            let read = |at, rest: &[u8]| {
                let before = count;
                disguise(rest, &mut count, &mut in_flag).inspect(|(width, _)| {
                    if count > before {
                        tags.get_or_insert(at..at).end = at + width;
                    }
                })
            };
            text = pass(&text, disguises(&text), read, disguised).map_or(text, Cow::Owned);
        }
        Self { text, original, passes: OnceCell::new(), tag_characters: count, tags }
    }

    pub fn is_changed(&self) -> bool {
        matches!(self.text, Cow::Owned(_))
    }

    fn passes(&self) -> &[Vec<Edit>] {
        self.passes.get_or_init(|| Self::traced(self.original).passes.into_inner().unwrap_or_default())
    }

    /// The stretch of the original that the tag characters are in.
    pub fn tags(&self) -> Option<Range<usize>> {
        self.tags.clone().map(|range| trace(self.passes().get(..1).unwrap_or_default(), range))
    }

    /// The bytes of the original that `range` came from.
    pub fn original(&self, range: Range<usize>) -> Range<usize> {
        trace(self.passes(), range)
    }

    /// Stretches of the revealed text that hold every edit, each from white space to white space.
    pub fn changed_stretches(&self) -> Vec<Range<usize>> {
        const MARGIN: usize = 64;
        let text = self.text.as_ref();
        let edits = match self.passes() {
            [edits, none] | [none, edits] if none.is_empty() => edits,
            _ => return Vec::from_iter(Some(0..text.len())),
        };
        let mut stretches: Vec<Range<usize>> = Vec::new();
        for at in edits.iter().map(|edit| edit.new as usize) {
            let covered = stretches.last().map_or(0, |last| last.end);
            if at + MARGIN <= covered || covered == text.len() {
                continue;
            }
            let (from, to) = (at.saturating_sub(MARGIN), at + MARGIN);
            let rest = text.get(to..).unwrap_or_default();
            let end = rest.iter().position(u8::is_ascii_whitespace).map_or(text.len(), |gap| to + gap);
            let gap =
                text.get(covered..from).and_then(|between| between.iter().rposition(u8::is_ascii_whitespace));
            match (gap, stretches.last_mut()) {
                (None, Some(last)) => last.end = end,
                _ => stretches.push(covered + gap.unwrap_or(0)..end),
            }
        }
        stretches
    }
}

fn trace(passes: &[Vec<Edit>], range: Range<usize>) -> Range<usize> {
    passes.iter().rev().fold(range, |range, edits| {
        let end = source(edits, range.end.saturating_sub(1)).end;
        source(edits, range.start).start.min(end)..end
    })
}

/// The old bytes behind the new byte at `at`.
fn source(edits: &[Edit], at: usize) -> Range<usize> {
    let Some(edit) = edits
        .partition_point(|edit| edit.new as usize <= at)
        .checked_sub(1)
        .and_then(|index| edits.get(index))
    else {
        return at..at + 1;
    };
    let old_end = edit.old as usize + usize::from(edit.old_length);
    match at.checked_sub(edit.new as usize + usize::from(edit.new_length)) {
        Some(beyond) => old_end + beyond..old_end + beyond + 1,
        None => edit.old as usize..old_end,
    }
}

fn number(digits: &[u8], radix: u32) -> Option<u32> {
    digits.first()?;
    digits.iter().try_fold(0u32, |value, digit| {
        value.checked_mul(radix)?.checked_add(char::from(*digit).to_digit(radix)?)
    })
}

/// Four hex digits, without a branch for each.
#[inline(always)]
#[expect(clippy::indexing_slicing, reason = "a byte always indexes a table of 256")]
fn code_unit(digits: &[u8]) -> Option<u32> {
    static VALUES: [u32; 256] = {
        let (mut values, mut byte) = ([0; 256], 0);
        while byte < 256 {
            values[byte] = if let Some(value) = (byte as u8 as char).to_digit(16) { value } else { u32::MAX };
            byte += 1;
        }
        values
    };
    let unit =
        digits.first_chunk::<4>()?.iter().fold(0, |unit, digit| unit << 4 | VALUES[usize::from(*digit)]);
    (unit <= 0xffff).then_some(unit)
}

/// Most escapes are JSON's, and a text may be nothing else.
#[inline(always)]
fn escape(text: &[u8]) -> Option<Replacement> {
    match text {
        [b'\\', b'u', digits @ ..] if let Some(character) = code_unit(digits).and_then(char::from_u32) => {
            Some((6, Stands::character(character)))
        }
        [b'\\', byte @ (b'n' | b'"'), ..] => {
            Some((2, Stands::byte(if *byte == b'n' { b'\n' } else { b'"' })))
        }
        _ => rarer_escape(after(text, 0, 16)),
    }
}

#[inline(never)]
fn rarer_escape(text: &[u8]) -> Option<Replacement> {
    match text {
        [b'\\', ..] => backslashed(text),
        [b'%', high, low, ..] => Some((3, Stands::byte(number(&[*high, *low], 16)? as u8))),
        [b'&', rest @ ..] => {
            let name =
                rest.get(..rest.iter().position(|byte| !byte.is_ascii_alphanumeric() && *byte != b'#')?)?;
            let character = match name {
                b"amp" => '&',
                b"lt" => '<',
                b"gt" => '>',
                b"quot" => '"',
                b"apos" => '\'',
                b"nbsp" => ' ',
                [b'#', b'x' | b'X', digits @ ..] => char::from_u32(number(digits, 16)?)?,
                [b'#', digits @ ..] => char::from_u32(number(digits, 10)?)?,
                _ => return None,
            };
            (rest.get(name.len()) == Some(&b';')).then_some((name.len() + 2, Stands::character(character)))
        }
        _ => None,
    }
}

/// Up to four backslashes count as one, since JSON often holds JSON in a string.
fn backslashed(text: &[u8]) -> Option<Replacement> {
    let slashes = text.iter().take(4).take_while(|byte| **byte == b'\\').count();
    let rest = text.get(slashes..)?;
    let (length, stands) = match rest.first()? {
        b'n' => (1, Stands::byte(b'\n')),
        b'r' => (1, Stands::byte(b'\r')),
        b't' => (1, Stands::byte(b'\t')),
        byte @ (b'"' | b'\'' | b'/') => (1, Stands::byte(*byte)),
        b'x' => (3, Stands::byte(number(rest.get(1..3)?, 16)? as u8)),
        b'u' => match (code_unit(rest.get(1..)?)?, rest.get(5..)?) {
            (high @ 0xd800..=0xdbff, tail) => {
                let low = code_unit(tail.get(slashes + 1..)?)?;
                let pair = char::decode_utf16([high as u16, low as u16]).next()?.ok()?;
                (10 + slashes, Stands::character(pair))
            }
            (code, _) => (5, Stands::character(char::from_u32(code)?)),
        },
        _ => return None,
    };
    Some((slashes + length, stands))
}

/// The lead bytes of the blocks that hold invisible or lookalike characters.
#[inline(always)]
fn disguises(text: &[u8]) -> impl Iterator<Item = usize> {
    // Kana and Arabic are common, so the one filler in each of their blocks is told by its second byte.
    positions(text, |byte, next| {
        byte.is([0xc2, 0xcd, 0xe1, 0xe2, 0xef, 0xf0, 0xf3])
            | byte.is([0xe3]) & next.is([0x85])
            | byte.is([0xd8]) & next.is([0x9c])
    })
}

fn disguise(text: &[u8], tags: &mut usize, in_flag: &mut bool) -> Option<Replacement> {
    let width = text.first()?.leading_ones() as usize;
    let character = str::from_utf8(text.get(..width)?).ok()?.chars().next()?;
    let stands = match character {
        '\u{e0020}'..='\u{e007e}' => {
            *tags += 1;
            Stands::byte(character as u8)
        }
        // A region's flag is this emoji, a few tags and a closing one.
        '\u{1f3f4}' => {
            *in_flag = true;
            return None;
        }
        '\u{e007f}' => {
            *tags = tags.saturating_sub(if std::mem::take(in_flag) { 6 } else { 0 });
            Stands::NOTHING
        }
        '\u{a0}' | '\u{2000}'..='\u{200a}' | '\u{2028}' | '\u{2029}' | '\u{202f}' => Stands::byte(b' '),
        '\u{2010}'..='\u{2013}' => Stands::byte(b'-'),
        '\u{2018}' | '\u{2019}' => Stands::byte(b'\''),
        _ if is_invisible(character) => Stands::NOTHING,
        '\u{24b6}'..='\u{24e9}' | '\u{ff10}'..='\u{ff5e}' | '\u{1d400}'..='\u{1d7ff}' => {
            let mut plain = character;
            decompose_compatible(character, |part| plain = part);
            plain.is_ascii_alphanumeric().then_some(Stands::character(plain))?
        }
        _ => return None,
    };
    Some((width, stands))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_disguise_is_undone_and_maps_back_to_its_own_bytes() {
        for hidden in [
            r"k\u0065y",
            r"\\u006bey",
            "%6b%65y",
            "k&#101;&#x79;",
            "k\u{200b}e\u{ad}y",
            r"k\u200bey",
            "\u{e006b}\u{e0065}\u{e0079}",
            r"\udb40\udc6bey",
            "ｋｅ𝐲",
        ] {
            let text = format!("é\\n<{hidden}>");
            let revealed = Revealed::of(text.as_bytes());
            assert_eq!(String::from_utf8_lossy(&revealed.text), "é\n<key>", "{hidden}");
            assert_eq!(text.get(revealed.original(4..7)), Some(hidden));
        }
    }

    #[test]
    fn ordinary_text_is_not_copied() {
        assert!(!Revealed::of("50% of R&D in C:\\docs, 日本語 — ok".as_bytes()).is_changed());
    }
}
