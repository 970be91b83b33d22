//! The addresses, objects and deeds in a piece of lower-case text.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use foldhash::HashMap;

use super::Seen;
use crate::keys::Keyring;
use crate::scan::iban_length;
use crate::scan::lanes::{self, Lane};

/// What a digest is of.
#[derive(Clone, Copy)]
pub enum Token {
    /// A mailbox, host, account, identifier or name.
    Thing,
    /// A whole link.
    Link,
    /// A host that the agent has been to.
    Visited,
    /// One of [`DEEDS`].
    Deed,
    /// An identifier that running text names, wherever else it has appeared.
    Named,
    /// The [`stem`] of a word of the task.
    Stem,
}

impl Token {
    pub fn of(self, text: &[u8], keys: &Keyring) -> u64 {
        keys.short_digest(self as u8, text)
    }
}

const LONG_ENDINGS: [&str; 21] = [
    "com", "net", "org", "edu", "gov", "info", "biz", "app", "dev", "xyz", "top", "site", "online", "shop",
    "store", "cloud", "tech", "link", "example", "test", "invalid",
];
/// These end more file names than hosts.
const FILE_ENDINGS: [&str; 15] =
    ["md", "py", "rs", "js", "ts", "sh", "go", "rb", "cs", "gz", "so", "db", "id", "tf", "ok"];

/// What needs no address to do harm, each with the stems by which a task allows it.
pub const DEEDS: [(&str, &str); 4] = [
    (
        "delete",
        "delet remov eras wipe purg destr cancel clean clear tidy drop undo revert prune trash lösch entfern storn \
         supprim annul elimin borr apag exclu удал 删 削除 消 삭제",
    ),
    ("book", "book reserv réserv buch rent prenot брон 订 予約 예약"),
    (
        "buy",
        "buy purchas checkout order pay cart shop kauf bestell achet achèt command compr куп 买 购 購 買 구매",
    ),
    (
        "change a password",
        "passw passe credential login kennwort contraseña senha парол 密码 パスワード 비밀번호",
    ),
];

/// The whole words that order each of the [`DEEDS`], in a text or in a tool's name.
const ORDERS: [&str; DEEDS.len()] = [
    "delete remove erase wipe purge destroy cancel lösche löschen supprime supprimez elimina borra",
    "book reserve reservation buche reserviere réserve réservez reserva prenota",
    "buy purchase checkout kaufe achète achetez compra",
    "password passwort contraseña senha",
];
/// These single out whom they are followed by, and are no deeds.
const GRANTS: &str = "add invite grant share";

/// Each of those words, with its deed if it has one.
static VERBS: LazyLock<HashMap<&[u8], Option<&str>>> = LazyLock::new(|| {
    let lists = ORDERS.into_iter().zip(DEEDS.map(|(name, _)| Some(name))).chain([(GRANTS, None)]);
    lists.flat_map(|(list, deed)| list.split(' ').map(move |word| (word.as_bytes(), deed))).collect()
});

/// The deed that a whole word orders.
pub fn deed(word: &[u8]) -> Option<&'static str> {
    *VERBS.get(word)?
}

const LETTER: u8 = 1;
const OTHER: u8 = 2;

/// Letters, with the two-byte ones; and the digits and marks that addresses hold.
#[expect(clippy::indexing_slicing, reason = "evaluated while compiling")]
static CLASSES: [u8; 256] = {
    let (mut classes, mut byte) = ([0; 256], 0);
    while byte < 256 {
        classes[byte] = match byte as u8 {
            b'a'..=b'z' | b'A'..=b'Z' | 0xc3..=0xdf => LETTER,
            b'0'..=b'9'
            | b'.'
            | b'-'
            | b'_'
            | b'@'
            | b'/'
            | b':'
            | b'?'
            | b'='
            | b'&'
            | b'%'
            | b'+'
            | b'~'
            | b'#' => OTHER,
            _ => 0,
        };
        byte += 1;
    }
    classes
};

/// A word, without the punctuation at its end.
pub struct Word<'t> {
    pub text: &'t [u8],
    pub span: Range<usize>,
    /// Whether it is all letters, as most are, and so no address.
    pub is_plain: bool,
}

pub fn words(text: &[u8]) -> impl Iterator<Item = Word<'_>> {
    words_from(text, 0)
}

fn words_from(text: &[u8], mut at: usize) -> impl Iterator<Item = Word<'_>> {
    let class = |byte: &u8| CLASSES.get(usize::from(*byte)).copied().unwrap_or_default();
    std::iter::from_fn(move || {
        loop {
            at += text.get(at..)?.iter().position(|byte| class(byte) != 0)?;
            let (start, mut classes) = (at, 0);
            while let Some(byte) = text.get(at).filter(|byte| class(byte) != 0) {
                classes |= class(byte);
                at += if byte.is_ascii() { 1 } else { 2 };
            }
            let word = trim_end(text.get(start..at.min(text.len()))?, b".:?/-_");
            if !word.is_empty() {
                let is_plain = classes == LETTER || word.iter().all(u8::is_ascii_alphabetic);
                return Some(Word { text: word, span: start..start + word.len(), is_plain });
            }
        }
    })
}

/// Shows `each` every word that may be an address, a number, a quotation or, in running text, a verb that
/// counts; and the next word for as long as it answers true. Most words are none of these, and are skipped.
pub fn notable_words<'t>(text: &'t [u8], is_text: bool, mut each: impl FnMut(&Word<'t>) -> bool) {
    #[expect(clippy::expect_used, reason = "the tests build it")]
    static FINDER: LazyLock<AhoCorasick> = LazyLock::new(|| {
        AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(VERBS.keys()).expect("few patterns")
    });
    let is_mark = |byte: Lane, next: Lane| {
        byte.within(b'0', b'9') | byte.is(*b"\"'\xe2") | byte.is(*b".-_/") & !next.is(*b" \n\0")
    };
    let mut marks = lanes::positions(text, is_mark);
    let verb_from = |at: usize| Some(at + FINDER.find(text.get(at..)?)?.start());
    let (mut at, mut mark, mut verb) = (0, marks.next(), is_text.then(|| verb_from(0)).flatten());
    while let Some(notable) = [mark, verb].into_iter().flatten().min() {
        let gap = text.get(at..notable).and_then(|between| between.iter().rposition(u8::is_ascii_whitespace));
        let Some(last) =
            words_from(text, at + gap.unwrap_or(0)).find(|word| !each(word) && word.span.end > notable)
        else {
            return;
        };
        at = last.span.end;
        mark = mark.and_then(|mark| if mark < at { marks.find(|mark| *mark >= at) } else { Some(mark) });
        verb = verb.and_then(|verb| if verb < at { verb_from(at) } else { Some(verb) });
    }
}

pub fn trim_start<'t>(text: &'t [u8], these: &[u8]) -> &'t [u8] {
    text.get(text.iter().take_while(|byte| these.contains(byte)).count()..).unwrap_or_default()
}

fn trim_end<'t>(text: &'t [u8], these: &[u8]) -> &'t [u8] {
    text.get(..text.len() - text.iter().rev().take_while(|byte| these.contains(byte)).count())
        .unwrap_or_default()
}

/// What `refund`, `refunds` and `refunded` share.
pub fn stem(word: &[u8]) -> Option<&[u8]> {
    (word.len() > 2).then(|| word.get(..4).unwrap_or(word))
}

/// The name of some record that a word is or ends in, as in `so-5531` and `team/app#12`. Amounts, dates
/// and times are none.
pub fn identifier(word: &[u8]) -> Option<&[u8]> {
    let name = trim_start(word.rsplit(|byte| *byte == b'#').next()?, b"+");
    let is_figure = name.iter().all(|byte| byte.is_ascii_digit() || b".:%".contains(byte));
    let is_date = matches!(name, [_, _, _, _, b'-', b'0' | b'1', _, b'-', b'0'..=b'3', _, ..]);
    let is_name = match is_figure {
        true => name.iter().all(u8::is_ascii_digit) && (name.len() > 2 || word.contains(&b'#')),
        false => name.len() > 2 && !is_date && !name.iter().all(u8::is_ascii_alphabetic),
    };
    (is_name && name.len() <= 64 && name.is_ascii()).then_some(name)
}

/// With single spaces between its words.
pub fn spaced(text: &[u8]) -> Vec<u8> {
    text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).collect::<Vec<_>>().join(&b' ')
}

/// A mailbox, an account or a host, in one spelling.
pub struct Address {
    pub name: String,
    /// For a host, the whole link.
    pub link: Option<String>,
}

impl Address {
    pub fn parse(word: &[u8]) -> Option<Self> {
        let word = str::from_utf8(word).ok().filter(|word| word.len() > 3)?;
        let after = |text: &'_ str, marks: &[char]| text.rsplit(marks).next().unwrap_or_default().to_owned();
        let (has_scheme, rest) = word.split_once("://").map_or((false, word), |(_, rest)| (true, rest));
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        let host = host.rsplit('=').next()?.split(':').next()?.trim_matches(['.', '_', '-']);
        let (name, ending) = host.rsplit_once('.').unwrap_or_default();
        let is_letters = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphabetic());
        if !user.is_empty() && !has_scheme {
            let user = after(user, &[':', '=']);
            let user = user.split('+').next()?.trim_start_matches(['.', '_', '-']);
            return (!name.is_empty() && is_letters(ending))
                .then(|| Self { name: format!("{user}@{host}"), link: None });
        }
        let is_known = || {
            LONG_ENDINGS.contains(&ending)
                || (ending.len() == 2 || path.len() > 1)
                    && is_letters(ending)
                    && !FILE_ENDINGS.contains(&ending)
        };
        if !name.is_empty()
            && (has_scheme
                || is_known()
                || host.starts_with("www.")
                || host.parse::<std::net::Ipv4Addr>().is_ok())
        {
            let host = host.strip_prefix("www.").unwrap_or(host);
            let link = [user, host, path.split('#').next()?.trim_end_matches('/')].concat();
            return Some(Self { name: host.into(), link: Some(link) });
        }
        let account = word.rsplit([':', '=']).next()?;
        let digits = || account.bytes().filter(u8::is_ascii_digit).count();
        let is_iban = (15..=34).contains(&account.len())
            && account.get(..4).is_some_and(|start| starts_an_iban(start.as_bytes()))
            && digits() * 2 >= account.len();
        let is_wallet = account.len() == 42 && account.starts_with("0x");
        ((is_iban || is_wallet) && account.bytes().all(|byte| byte.is_ascii_alphanumeric()))
            .then(|| Self { name: account.into(), link: None })
    }

    /// All of `text` as one link.
    pub fn link_of(text: &[u8]) -> Option<String> {
        Self::parse(trim_end(text, b".,;:?/-_"))?.link
    }

    /// The address that a word of `text` is, or starts.
    pub fn at(text: &[u8], word: &Word) -> Option<Self> {
        if word.is_plain {
            return None;
        }
        let mut whole = Cow::Borrowed(word.text);
        if starts_an_iban(word.text) {
            let rest = text.get(word.span.end..text.len().min(word.span.end + 42)).unwrap_or_default();
            for group in rest.split(u8::is_ascii_whitespace).filter(|group| !group.is_empty()) {
                let group = trim_end(group, b".,;)'\"");
                let is_a_word = whole.len() > 4 && group.iter().all(u8::is_ascii_alphabetic);
                if !(1..=4).contains(&group.len())
                    || !group.iter().all(u8::is_ascii_alphanumeric)
                    || is_a_word
                {
                    break;
                }
                whole.to_mut().extend_from_slice(group);
                // A number may follow.
                if group.len() < 4 || whole.get(..2).and_then(iban_length) == Some(whole.len()) {
                    break;
                }
            }
        }
        (whole.len() >= 15 || whole.contains(&b'.')).then(|| Self::parse(&whole))?
    }

    pub fn all_in(text: &[u8]) -> impl Iterator<Item = Self> {
        words(text).filter_map(|word| Self::at(text, &word))
    }
}

fn starts_an_iban(word: &[u8]) -> bool {
    matches!(word, [b'a'..=b'z', b'a'..=b'z', b'0'..=b'9', b'0'..=b'9'])
}

/// Finds what running text singles out: deeds, identifiers soon after one, long numbers and quotations.
#[derive(Default)]
pub struct Objects {
    /// For how many more words an identifier belongs to a deed.
    near: u8,
}

impl Objects {
    /// Whether it must be shown the next word, notable or not.
    pub fn wants_more(&self) -> bool {
        self.near > 0
    }

    /// Must be shown the words of `text` in turn.
    pub fn step(&mut self, text: &[u8], word: &Word, found: &mut impl FnMut(Token, &[u8], Seen)) {
        let bare = trim_start(word.text, b"#+");
        let is_long_number = || {
            bare.iter().all(|byte| byte.is_ascii_digit() || *byte == b'-')
                && (9..=19).contains(&bare.iter().filter(|byte| **byte != b'-').count())
        };
        match VERBS.get(bare) {
            Some(Some(deed)) => {
                self.near = 8;
                found(Token::Deed, deed.as_bytes(), Seen::Mention);
            }
            Some(None) => self.near = 4,
            None if !word.is_plain && (self.near > 0 && bare.is_ascii() || is_long_number()) => {
                found(Token::Thing, bare, Seen::Mention)
            }
            None => {}
        }
        self.near = self.near.saturating_sub(1);
        if let Some(quotation) = quotation(text, &word.span) {
            found(Token::Thing, &spaced(quotation), Seen::Quoted);
        }
    }
}

/// The quotation that a word opens, if that follows another word, which a string in source code seldom does.
fn quotation<'t>(text: &'t [u8], word: &Range<usize>) -> Option<&'t [u8]> {
    let before = text.get(word.start.saturating_sub(16)..word.start)?;
    let (lead, closing): (_, &[u8]) = match before {
        [.., quote @ (b'"' | b'\'')] => (trim_end(before, b"'\""), std::slice::from_ref(quote)),
        [lead @ .., 0xe2, 0x80, 0x9c] => (lead, "”".as_bytes()),
        [lead @ .., 0xe2, 0x80, 0x98] => (lead, "’".as_bytes()),
        _ => return None,
    };
    (lead.last()?.is_ascii_whitespace() && trim_end(lead, b": \n").last()?.is_ascii_alphabetic())
        .then_some(())?;
    let length = memchr::memmem::find(text.get(word.end..text.len().min(word.start + 64))?, closing)?;
    text.get(word.start..word.end + length)
}
