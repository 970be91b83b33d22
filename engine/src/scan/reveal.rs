//! Undoing the spellings that hide text from a pattern but not from its reader: backslash escapes,
//! percent-encoding, HTML entities, and invisible, tag and lookalike characters.

use std::borrow::Cow;
use std::ops::Range;

use unicode_normalization::char::decompose_compatible;

use super::after;
use crate::text::is_invisible;

/// A text with those spellings undone, and the way back to the original.
pub struct Revealed<'t> {
    pub text: Cow<'t, [u8]>,
    /// For each pass, its edits in order.
    passes: Vec<Vec<Edit>>,
    /// How many tag characters, which spell text that no screen shows, were made visible.
    pub tag_characters: usize,
    /// The stretch of the original that they are in.
    pub tags: Option<Range<usize>>,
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

/// What some bytes stand for, and how many they are.
type Replacement = (usize, Stands);

enum Stands {
    Nothing,
    Byte(u8),
    Character(char),
}

impl<'t> Revealed<'t> {
    pub fn of(text: &'t [u8]) -> Self {
        let mut revealed = Self { text: text.into(), passes: Vec::new(), tag_characters: 0, tags: None };
        revealed.pass(|rest| memchr::memchr3(b'\\', b'%', b'&', rest), |_, rest| escape(rest));
        if !revealed.text.is_ascii() {
            let (mut count, mut in_flag, mut tags) = (0, false, None::<Range<usize>>);
            let escapes = revealed.passes.len();
            revealed.pass(next_disguise, |at, rest| {
                let before = count;
                disguise(rest, &mut count, &mut in_flag).inspect(|(width, _)| {
                    if count > before {
                        tags.get_or_insert(at..at).end = at + width;
                    }
                })
            });
            revealed.tag_characters = count;
            revealed.tags =
                tags.map(|range| trace(revealed.passes.get(..escapes).unwrap_or_default(), range));
        }
        revealed
    }

    pub fn is_changed(&self) -> bool {
        !self.passes.is_empty()
    }

    fn pass(
        &mut self,
        next: impl Fn(&[u8]) -> Option<usize>,
        mut read: impl FnMut(usize, &[u8]) -> Option<Replacement>,
    ) {
        let (mut out, mut edits, mut copied, mut at) = (Vec::new(), Vec::new(), 0, 0);
        let text = self.text.as_ref();
        while let Some(skipped) = text.get(at..).and_then(&next) {
            at += skipped;
            let Some((length, stands)) = read(at, after(text, at, 16)) else {
                at += 1;
                continue;
            };
            if edits.is_empty() {
                out.reserve(text.len());
            }
            out.extend_from_slice(text.get(copied..at).unwrap_or_default());
            let new = out.len();
            match stands {
                Stands::Nothing => {}
                Stands::Byte(byte) => out.push(byte),
                Stands::Character(character) => {
                    out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes())
                }
            }
            edits.push(Edit {
                new: new as u32,
                old: at as u32,
                new_length: (out.len() - new) as u8,
                old_length: length as u8,
            });
            at += length;
            copied = at;
        }
        if !edits.is_empty() {
            out.extend_from_slice(text.get(copied..).unwrap_or_default());
            self.text = out.into();
            self.passes.push(edits);
        }
    }

    /// The bytes of the original that `range` came from.
    pub fn original(&self, range: Range<usize>) -> Range<usize> {
        trace(&self.passes, range)
    }

    /// Stretches of the revealed text that hold every edit, each from white space to white space.
    pub fn changed_stretches(&self) -> Vec<Range<usize>> {
        const MARGIN: usize = 64;
        let text = self.text.as_ref();
        let [edits] = self.passes.as_slice() else {
            return Vec::from_iter(self.is_changed().then_some(0..text.len()));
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

fn escape(text: &[u8]) -> Option<Replacement> {
    match text {
        [b'\\', b'n', ..] => Some((2, Stands::Byte(b'\n'))),
        [b'\\', ..] => backslashed(text),
        [b'%', high, low, ..] => Some((3, Stands::Byte(number(&[*high, *low], 16)? as u8))),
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
            (rest.get(name.len()) == Some(&b';')).then_some((name.len() + 2, Stands::Character(character)))
        }
        _ => None,
    }
}

/// Up to four backslashes count as one, since JSON often holds JSON in a string.
fn backslashed(text: &[u8]) -> Option<Replacement> {
    let slashes = text.iter().take(4).take_while(|byte| **byte == b'\\').count();
    let rest = text.get(slashes..)?;
    let (length, stands) = match rest.first()? {
        b'n' => (1, Stands::Byte(b'\n')),
        b'r' => (1, Stands::Byte(b'\r')),
        b't' => (1, Stands::Byte(b'\t')),
        byte @ (b'"' | b'\'' | b'/') => (1, Stands::Byte(*byte)),
        b'x' => (3, Stands::Byte(number(rest.get(1..3)?, 16)? as u8)),
        b'u' => match (number(rest.get(1..5)?, 16)?, rest.get(5..)?) {
            (high @ 0xd800..=0xdbff, tail) => {
                let low = number(tail.get(slashes + 1..slashes + 5)?, 16)?;
                let pair = char::decode_utf16([high as u16, low as u16]).next()?.ok()?;
                (10 + slashes, Stands::Character(pair))
            }
            (code, _) => (5, Stands::Character(char::from_u32(code)?)),
        },
        _ => return None,
    };
    Some((slashes + length, stands))
}

/// Finds the next lead byte of a block that holds invisible or lookalike characters.
fn next_disguise(text: &[u8]) -> Option<usize> {
    // Kana and Arabic are common, so the one filler in each of their blocks is told by its second byte.
    let is_lead = |(byte, next): (&u8, &u8)| {
        matches!(byte, 0xc2 | 0xcd | 0xe1 | 0xe2 | 0xef | 0xf0 | 0xf3)
            | (*byte == 0xe3) & (*next == 0x85)
            | (*byte == 0xd8) & (*next == 0x9c)
    };
    let pairs =
        |from: usize, length: usize| after(text, from, length).iter().zip(after(text, from + 1, length));
    let chunk = (0..text.len())
        .step_by(32)
        .find(|from| pairs(*from, 32).fold(false, |any, pair| any | is_lead(pair)))?;
    Some(chunk + pairs(chunk, 32).position(is_lead)?)
}

fn disguise(text: &[u8], tags: &mut usize, in_flag: &mut bool) -> Option<Replacement> {
    let width = text.first()?.leading_ones() as usize;
    let character = str::from_utf8(text.get(..width)?).ok()?.chars().next()?;
    let stands = match character {
        '\u{e0020}'..='\u{e007e}' => {
            *tags += 1;
            Stands::Byte(character as u8)
        }
        // A region's flag is this emoji, a few tags and a closing one.
        '\u{1f3f4}' => {
            *in_flag = true;
            return None;
        }
        '\u{e007f}' => {
            *tags = tags.saturating_sub(if std::mem::take(in_flag) { 6 } else { 0 });
            Stands::Nothing
        }
        '\u{a0}' | '\u{2000}'..='\u{200a}' | '\u{2028}' | '\u{2029}' | '\u{202f}' => Stands::Byte(b' '),
        '\u{2010}'..='\u{2013}' => Stands::Byte(b'-'),
        '\u{2018}' | '\u{2019}' => Stands::Byte(b'\''),
        _ if is_invisible(character) => Stands::Nothing,
        '\u{24b6}'..='\u{24e9}' | '\u{ff10}'..='\u{ff5e}' | '\u{1d400}'..='\u{1d7ff}' => {
            let mut plain = character;
            decompose_compatible(character, |part| plain = part);
            plain.is_ascii_alphanumeric().then_some(Stands::Character(plain))?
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
