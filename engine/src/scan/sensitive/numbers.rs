//! Numbers that identify a person or an account: cards, IBANs, national ids and phone numbers.
//!
//! One number in ten passes a check digit by chance, so layout and the words nearby count too.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::Kind;
use crate::scan::runs::Class;
use crate::scan::{after, before, lanes, pattern};

static WORD: Class = Class::alphanumeric_and(b"");

const MOST_DIGITS: usize = 19;
const MOST_GROUPS: usize = 6;

/// Country codes and their IBAN lengths, from the ISO 13616 registry.
const IBAN_LENGTHS: &[u8] = b"AD24AE23AL28AT20AZ28BA20BE16BG22BH22BI27BR29BY28CH21CR22CY28CZ24DE22DJ27DK18DO28EE20EG29\
ES24FI18FK18FO18FR27GB22GE22GI23GL18GR27GT28HN28HR21HU28IE22IL23IQ23IS26IT27JO30KW30KZ20LB28LC32LI21LT20LU20LV21LY25\
MC27MD24ME22MK19MN20MR27MT31MU30NI28NL18NO15OM23PK24PL28PS29PT25QA29RO24RS22RU33SA24SC31SD18SE24SI19SK24SM27SO23ST25\
SV28TL23TN24TR26UA29VA22VG24XK20YE30";

type Found = (Kind, &'static str, Range<usize>);

/// Reports the numbers in `text`, which is the value of the field `key`.
pub fn find(key: &[u8], text: &[u8], report: &mut impl FnMut(Kind, &'static str, Range<usize>)) {
    let mut at = 0;
    while let Some(start) = next_digit(text, at) {
        let first = digits(after(text, start, usize::MAX));
        at = start + first;
        let found = match before(text, start, 3) {
            [.., a, b] | [a, b, b' '] if a.is_ascii_alphabetic() && b.is_ascii_alphabetic() && first >= 2 => {
                iban(text, start).or_else(|| insurance_number(text, start))
            }
            _ => None,
        };
        let standalone = || Number::read(key, text, start).and_then(|number| number.identify());
        if let Some((kind, label, range)) = found.or_else(standalone) {
            at = at.max(range.end);
            report(kind, label, range);
        } else if is_word_byte(text.get(at)) {
            // Nothing starts within a word, and a hash holds many runs of digits.
            at += WORD.leading(after(text, at, usize::MAX));
        }
    }
}

fn next_digit(text: &[u8], from: usize) -> Option<usize> {
    Some(from + lanes::positions(text.get(from..)?, |byte, _| byte.within(b'0', b'9')).next()?)
}

fn digits(text: &[u8]) -> usize {
    text.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len())
}

fn is_word_byte(byte: Option<&u8>) -> bool {
    byte.is_some_and(u8::is_ascii_alphanumeric)
}

/// How long this country's IBANs are.
pub fn iban_length(country: &[u8]) -> Option<usize> {
    let [.., tens, ones] =
        IBAN_LENGTHS.as_chunks::<4>().0.iter().find(|[a, b, ..]| [*a, *b].eq_ignore_ascii_case(country))?;
    Some(usize::from((tens - b'0') * 10 + ones - b'0'))
}

fn iban(text: &[u8], check_digits: usize) -> Option<Found> {
    let start = check_digits.checked_sub(2).filter(|start| !is_word_byte(before(text, *start, 1).first()))?;
    let length = iban_length(after(text, start, 2))?;
    let (mut values, mut end) = (Vec::with_capacity(length), start);
    while values.len() < length {
        end += usize::from(matches!(text.get(end), Some(b' ' | b'-')));
        values.push(char::from(*text.get(end)?).to_digit(36)?);
        end += 1;
    }
    values.rotate_left(4);
    let remainder =
        values.iter().fold(0, |rest, value| (rest * if *value > 9 { 100 } else { 10 } + value) % 97);
    (remainder == 1 && !is_word_byte(text.get(end))).then_some((Kind::Iban, "an IBAN", start..end))
}

fn insurance_number(text: &[u8], first_digit: usize) -> Option<Found> {
    static SHAPE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"^[A-CEGHJ-PR-TW-Z][A-CEGHJ-NPR-TW-Z] ?\d\d[ -]?\d\d[ -]?\d\d[ -]?[A-D]\b")
    });
    let start = first_digit.checked_sub(if before(text, first_digit, 1) == b" " { 3 } else { 2 })?;
    let rest = after(text, start, 15);
    let joined = before(text, start, 1)
        .first()
        .is_some_and(|byte| byte.is_ascii_alphanumeric() || b"#-_".contains(byte));
    if joined || !rest.first()?.is_ascii_uppercase() {
        return None;
    }
    let unused =
        [b"BG", b"GB", b"KN", b"NK", b"NT", b"TN", b"ZZ"].iter().any(|prefix| rest.starts_with(*prefix));
    let end = start + SHAPE.find(rest).filter(|_| !unused)?.end();
    Some((Kind::NationalId, "a UK National Insurance number", start..end))
}

/// Groups of digits with single separators between them.
struct Number<'t> {
    key: &'t [u8],
    text: &'t [u8],
    start: usize,
    digits: [u8; MOST_DIGITS],
    /// Each group's length, and where it ends.
    groups: [(usize, usize); MOST_GROUPS],
    count: usize,
}

/// What the words before a number say that it is.
#[derive(Clone, Copy, PartialEq)]
enum Hint {
    Card,
    NationalId,
    Phone,
    /// The id of something, which may be a person.
    Id,
    /// An order, a run, a timestamp: something that is nobody's secret.
    Other,
    None,
}

static HINTS: LazyLock<[(Regex, Hint); 5]> = LazyLock::new(|| {
    [
        (r"card|kart|carte|tarjeta|cart.{1,2}o|credit|debit|visa|amex|maestro|\bcc|\bpan\b", Hint::Card),
        (r"ssn|social.?sec|kimlik|tckn|\bt\.?c\b|turkish|national|citizen|identity|tax|\bcpf|\bdni", Hint::NationalId),
        (r"phone|\btel|mobil|\bcell|\bfax|\bcall|whatsapp|\bgsm|\bsms", Hint::Phone),
        (r"(?:(?:\b|_)ids?|(?-i:[a-z]I[dD]s?))(?:[ _-]?(?:number|no|is))*\W{0,6}$|[/_-]$", Hint::Id),
        (
            concat!(
                r"(?:(?:\b|_)(?:ref|sku|ean|run|job|seq|at|ts|part|item|model)|order|invoice|tracking|ticket|serial|imei|isbn|",
                r"time|stamp|snowflake|trace|transaction|size|bytes|count|total|amount|seed|nonce|offset|inode|version|build|",
                r"sipari.{1,2}|bestell\w*|pedido|commande)(?:[ _-]?(?:number|num|no|nr|id|is))*\W{0,6}$",
            ),
            Hint::Other,
        ),
    ]
    .map(|(source, hint)| (pattern(&format!("(?i){source}")), hint))
});

impl<'t> Number<'t> {
    fn read(key: &'t [u8], text: &'t [u8], start: usize) -> Option<Self> {
        if matches!(before(text, start, 2), [.., last] if last.is_ascii_alphabetic())
            || matches!(before(text, start, 2), [b'0'..=b'9', b'.' | b'-' | b':'])
        {
            return None;
        }
        let mut number =
            Self { key, text, start, digits: [0; MOST_DIGITS], groups: [(0, 0); MOST_GROUPS], count: 0 };
        let (mut at, mut total) = (start, 0);
        for group in &mut number.groups {
            let rest = after(text, at, MOST_DIGITS + 1);
            let length = digits(rest);
            let Some(room) = number.digits.get_mut(total..total + length).filter(|_| length > 0) else {
                break;
            };
            room.iter_mut().zip(rest).for_each(|(digit, byte)| *digit = byte - b'0');
            (total, at) = (total + length, at + length);
            *group = (length, at);
            number.count += 1;
            at += match after(text, at, 2) {
                [b')', b' ' | b'-'] | [b' ', b'('] => 2,
                [b' ' | b'-' | b'.' | b'(' | b')', ..] => 1,
                _ => break,
            };
        }
        (total >= 7).then_some(number)
    }

    /// Tries the longest reading first, since an expiry date or a second number may follow.
    fn identify(&self) -> Option<Found> {
        (1..=self.count).rev().find_map(|count| {
            let groups = self.groups.get(..count)?;
            let mut lengths = [0; MOST_GROUPS];
            lengths.iter_mut().zip(groups).for_each(|(length, group)| *length = group.0);
            let (layout, end) = (lengths.get(..count)?, groups.last()?.1);
            let digits = self.digits.get(..layout.iter().sum()).filter(|digits| digits.len() >= 7)?;
            let separator = if count > 1 { *self.text.get(groups.first()?.1)? } else { 0 };
            if let Some(label) = self.lettered_id(digits, layout, end) {
                return Some((Kind::NationalId, label, self.start..end + 1));
            }
            let joined = matches!(after(self.text, end, 2), [b'.' | b'-', b'0'..=b'9'] | [b'-', b'a'..=b'f']);
            if joined || is_word_byte(self.text.get(end)) {
                return None;
            }
            if self.is_card(digits, layout, separator) {
                return Some((Kind::Card, "a payment card number", self.start..end));
            }
            let id = self
                .national_id(digits, layout, separator)
                .map(|label| (Kind::NationalId, label, self.start..end));
            id.or_else(|| Some((Kind::Phone, "a phone number", self.phone(digits, layout, separator)?..end)))
        })
    }

    /// Whether the words before the number say that it is this. Most numbers have no such word near.
    fn is_called(&self, hint: Hint) -> bool {
        let is_near = |(words, _): &(Regex, Hint)| {
            words.is_match(before(self.text, self.start, 48)) || self.start < 8 && words.is_match(self.key)
        };
        HINTS.iter().filter(|(_, own)| *own == hint).any(is_near) && self.hint() == hint
    }

    fn hint(&self) -> Hint {
        let near = before(self.text, self.start, 48);
        let context = if self.start < 8 { [self.key, b" ", near].concat() } else { near.to_vec() };
        // The word that stands closest to the number decides.
        let ends = HINTS.iter().filter_map(|(words, hint)| Some((words.find_iter(&context).last()?, *hint)));
        let mut ends: Vec<_> = ends.collect();
        ends.sort_by_key(|(word, _)| word.start());
        match ends.as_slice() {
            [.., (named, hint), (id, Hint::Id)]
                if id.start() <= named.end() + 1 && (*hint != Hint::Card || id.len() == 1) =>
            {
                *hint
            }
            [.., (_, Hint::Other), (_, Hint::Id)] => Hint::Other,
            [.., (_, hint)] => *hint,
            [] => Hint::None,
        }
    }

    fn is_card(&self, digits: &[u8], layout: &[usize], separator: u8) -> bool {
        let grouped = matches!(layout, [4, 4, 4, 1..=4] | [4, 4, 4, 4, 3] | [4, 6, 4 | 5] | [4, 4, 4])
            && b" -.".contains(&separator);
        if digits.len() < 12
            || !(grouped || layout.len() == 1)
            || !passes_luhn(digits)
            || before(self.text, self.start, 1) == b"+"
        {
            return false;
        }
        let issuer = digits.iter().take(4).fold(0, |issuer, digit| issuer * 10 + u32::from(*digit));
        let common = matches!(
            (digits.len(), issuer),
            (16, 2200..=2720 | 3528..=3589 | 4000..=5599 | 6011 | 6200..=6299 | 6440..=6599 | 9792)
                | (15, 3400..=3499 | 3700..=3799)
                | (14, 3000..=3059 | 3600..=3699 | 3800..=3999)
        );
        let rare = matches!(
            (digits.len(), issuer),
            (13 | 19, 4000..=4999) | (15, 1800 | 2131) | (16, 3000..=3999 | 5600..=6999) | (12, 5018..=5038 | 5600..=6799) | (19, 6011..=6799)
        );
        let in_a_table = matches!(
            before(self.text, self.start, 5),
            [b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', b' ']
        ) || self.groups.get(layout.len() - 1).is_some_and(|(_, end)| {
            self.text.get(*end) == Some(&separator) && self::digits(after(self.text, end + 1, 5)) == 4
        });
        if !(common || rare) || grouped && in_a_table {
            return self.is_called(Hint::Card) && digits.iter().any(|digit| *digit != 0);
        }
        match self.hint() {
            _ if digits.iter().all(|digit| Some(digit) == digits.first()) => false,
            Hint::Card => true,
            Hint::Id | Hint::Other | Hint::Phone => common && grouped && separator != b'.',
            Hint::NationalId | Hint::None => common || grouped || digits.len() != 12,
        }
    }

    fn national_id(&self, digits: &[u8], layout: &[usize], separator: u8) -> Option<&'static str> {
        let named = || self.is_called(Hint::NationalId);
        let unnamed = || {
            matches!(self.hint(), Hint::NationalId | Hint::None) && before(self.text, self.start, 1) != b"+"
        };
        match (layout, separator) {
            ([3, 2, 4], b'-')
                if is_social_security(digits)
                    && (unnamed() || self.hint() == Hint::Id && before(self.text, self.start, 1) != b"-") =>
            {
                Some("a US Social Security number")
            }
            ([3, 2, 4] | [9], _) if is_social_security(digits) && named() => {
                Some("a US Social Security number")
            }
            ([11] | [3, 3, 3, 2], 0 | b' ') if is_turkish_id(digits) && unnamed() => {
                Some("a Turkish identity number")
            }
            ([3, 3, 3, 2], b'.') if is_cpf(digits) => Some("a Brazilian CPF number"),
            ([11], _) if is_cpf(digits) && named() => Some("a Brazilian CPF number"),
            _ => None,
        }
    }

    fn lettered_id(&self, digits: &[u8], layout: &[usize], end: usize) -> Option<&'static str> {
        let letter = self.text.get(end).filter(|letter| layout == [8] && letter.is_ascii_uppercase())?;
        let number = digits.iter().fold(0, |number, digit| number * 10 + usize::from(*digit));
        let valid = b"TRWAGMYFPDXBNJZSQVHLCKE".get(number % 23) == Some(letter)
            && !is_word_byte(self.text.get(end + 1));
        (valid && self.hint() == Hint::NationalId).then_some("a Spanish identity number")
    }

    /// Where the phone number starts, with its `+` or `(`.
    fn phone(&self, digits: &[u8], layout: &[usize], separator: u8) -> Option<usize> {
        let sign = before(self.text, self.start, 1);
        let is_phone = match (sign, layout) {
            _ if digits.len() > 15
                || matches!(layout, [4, 2, 2, ..] | [2, 2, 4]) && digits.first() != Some(&0) =>
            {
                false
            }
            (b"+", [_, _]) if separator == b'.' => false,
            (b"+", _) => digits.len() >= 9 && digits.first() != Some(&0),
            (b"(", [2..=5, _, ..]) if separator == b')' => digits.len() >= 9,
            (_, [3, 3, 4] | [1, 3, 3, 4] | [3, 3, 3, 4]) if separator != b' ' => {
                !matches!(self.hint(), Hint::Id | Hint::Other)
            }
            (_, [3..=5, 3..=4, 2..=4, ..] | [2, 2, 2, 2, 2] | [4..=5, 6..=8])
                if matches!(digits, [0, 1..=9, ..]) =>
            {
                let follows_digits = matches!(before(self.text, self.start, 2), [b'0'..=b'9', b' ']);
                (10..=12).contains(&digits.len())
                    && !follows_digits
                    && !matches!(self.hint(), Hint::Id | Hint::Other)
            }
            _ => self.is_called(Hint::Phone),
        };
        is_phone.then_some(self.start - usize::from(sign == b"+" || sign == b"("))
    }
}

fn passes_luhn(digits: &[u8]) -> bool {
    let weighted = digits
        .iter()
        .rev()
        .enumerate()
        .map(|(at, digit)| if at % 2 == 1 { digit * 2 % 10 + digit / 5 } else { *digit });
    weighted.map(u32::from).sum::<u32>() % 10 == 0
}

fn is_social_security(digits: &[u8]) -> bool {
    !matches!(digits, [0, 0, 0, ..] | [6, 6, 6, ..] | [9, ..] | [_, _, _, 0, 0, ..] | [.., 0, 0, 0, 0])
}

fn is_turkish_id(digits: &[u8]) -> bool {
    let [first @ .., tenth, last] = digits else { return false };
    let sum = |skip| first.iter().skip(skip).step_by(2).map(|digit| u32::from(*digit)).sum::<u32>();
    let (odd, even) = (sum(0), sum(1));
    first.first() != Some(&0)
        && (odd * 7 + even * 9) % 10 == u32::from(*tenth)
        && (odd + even + u32::from(*tenth)) % 10 == u32::from(*last)
}

fn is_cpf(digits: &[u8]) -> bool {
    let check = |length: usize| {
        let sum: usize = digits
            .iter()
            .take(length)
            .enumerate()
            .map(|(at, digit)| usize::from(*digit) * (length + 1 - at))
            .sum();
        digits.get(length).is_some_and(|digit| usize::from(*digit) == sum * 10 % 11 % 10)
    };
    check(9) && check(10) && digits.iter().any(|digit| Some(digit) != digits.first())
}
