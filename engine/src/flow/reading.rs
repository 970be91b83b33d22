//! What a result, or the user's task, leaves in a conversation's memory.

use foldhash::HashMap;

use super::tokens::{Address, DEEDS, Objects, Token, identifier, notable_words, stem, trim_start, words};
use super::{MOST_TOKENS, Memory, Probe, Seen, values};
use crate::json::{DEFAULT_DEPTH, Json, Value};
use crate::keys::Keyring;

/// How many identifiers and quotations of one result are kept. Addresses are never dropped.
const MOST_OBJECTS: usize = 24;
/// Identifiers are everywhere in some results. They are kept only for a conversation's first calls, which
/// its task still describes, so that they never fill its record.
const NAMING_CALLS: u32 = 48;
const NAMES_FOR_A_CALL: usize = 32;
/// How many words of a task are also kept in twos and threes, so that a name needs no quotes.
const PHRASED_WORDS: usize = 128;

/// What an agent is about to read.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// How each digest appeared. One more than a conversation can keep shows that there were too many.
    pub tokens: HashMap<u64, Seen>,
    /// Whether any of it is not trusted.
    pub is_untrusted: bool,
    /// Whether the injection scan marked it.
    pub is_suspect: bool,
    objects: usize,
    names_left: usize,
}

impl Reading {
    /// For the results of the next call of the conversations with these memories.
    pub fn after(memories: &[Memory]) -> Self {
        let keeps_names = memories.iter().any(|memory| memory.has_task && memory.calls < NAMING_CALLS);
        Self { names_left: if keeps_names { NAMES_FOR_A_CALL } else { 0 }, ..Self::default() }
    }

    /// Starts on the same call's next result.
    pub fn clear(&mut self) {
        *self = Self { names_left: self.names_left, ..Self::default() };
    }

    /// The user's own words.
    pub fn of_task(task: &str, keys: &Keyring) -> Self {
        let (task, mut reading, mut objects) = (task.to_lowercase(), Self::default(), Objects::default());
        let mut add = |token: Token, text: &[u8]| reading.add(token.of(text, keys), Seen::Task);
        for (deed, _) in DEEDS.iter().filter(|(_, stems)| stems.split(' ').any(|stem| task.contains(stem))) {
            add(Token::Deed, deed.as_bytes());
        }
        let (text, mut phrased) = (task.as_bytes(), Vec::new());
        for word in words(text) {
            if let Some(Address { name, link }) = Address::at(text, &word) {
                add(Token::Thing, name.as_bytes());
                link.iter().for_each(|link| add(Token::Link, link.as_bytes()));
            }
            objects.step(text, &word, &mut |token, text, _| add(token, text));
            add(Token::Thing, trim_start(word.text, b"#+"));
            identifier(word.text).into_iter().for_each(|name| add(Token::Named, name));
            stem(word.text).into_iter().for_each(|stem| add(Token::Stem, stem));
            phrased.extend((phrased.len() < PHRASED_WORDS).then_some(word.text));
        }
        phrased
            .windows(2)
            .chain(phrased.windows(3))
            .for_each(|phrase| add(Token::Thing, &phrase.join(&b' ')));
        reading
    }

    fn add(&mut self, digest: u64, seen: Seen) {
        if self.tokens.len() <= MOST_TOKENS {
            self.tokens.entry(digest).and_modify(|known| *known = seen.max(*known)).or_insert(seen);
        }
    }

    /// Adds the addresses and objects of a body, or of one event of a stream.
    pub fn add_result(&mut self, body: &[u8], is_mcp: bool, is_trusted: bool, keys: &Keyring) {
        let mut lower = Vec::new();
        let mut each = |value: &[u8], is_text: bool| {
            // Only these can make an address, and only addresses count in a field.
            if is_text || value.len() >= 15 || value.contains(&b'.') {
                let is_disguised =
                    is_text && (!value.is_ascii() || memchr::memmem::find(value, b"&#").is_some());
                let value = if is_disguised { crate::scan::revealed(value) } else { value.into() };
                lower.clear();
                lower.extend(value.iter().map(u8::to_ascii_lowercase));
                self.add_value(&lower, is_text, is_trusted, keys);
            }
        };
        match is_mcp.then(|| Json::parse(body, DEFAULT_DEPTH).ok()).flatten() {
            Some(message) => unwrap_mcp(&message, &mut each),
            None => values::cut(body, &mut each),
        }
    }

    fn add_value(&mut self, value: &[u8], is_text: bool, is_trusted: bool, keys: &Keyring) {
        let (mut objects, mut linked) = (Objects::default(), 0);
        // `Forward to ann@example.com` is too short for prose. `Ann Lee <ann@example.com>` is a field.
        let is_order = std::cell::LazyCell::new(|| {
            memchr::memchr_iter(b' ', value.trim_ascii()).nth(1).is_some()
                && memchr::memchr2(b'<', b',', value).is_none()
        });
        notable_words(value, is_text && !is_trusted, |word| {
            let address = Address::at(value, word);
            if is_text && !is_trusted && self.names_left > 0 && !word.is_plain && address.is_none() {
                let known = self.tokens.len();
                identifier(word.text)
                    .into_iter()
                    .for_each(|name| self.add(Token::Named.of(name, keys), Seen::Mention));
                self.names_left -= self.tokens.len() - known;
            }
            if let Some(Address { name, link }) = address {
                let is_account = link.is_none() && !name.contains('@');
                let seen = match (is_trusted, is_text || !is_account && *is_order) {
                    (true, _) => Seen::Own,
                    (_, true) => Seen::Text,
                    _ => Seen::Field,
                };
                self.add(Token::Thing.of(name.as_bytes(), keys), seen);
                if let Some(link) = link.filter(|_| seen == Seen::Text) {
                    self.add(Token::Link.of(link.as_bytes(), keys), seen);
                    // A link such as `/wiki/A_(b)` goes on past its first word.
                    let rest = value
                        .get(word.span.start..)
                        .filter(|_| word.span.start >= linked)
                        .unwrap_or_default();
                    let whole = rest
                        .split(|byte| byte.is_ascii_whitespace() || b"\"'<>".contains(byte))
                        .next()
                        .unwrap_or_default();
                    linked = linked.max(word.span.start + whole.len());
                    if let Some(link) =
                        (whole.len() > word.text.len() + 1).then(|| Address::link_of(whole)).flatten()
                    {
                        self.add(Token::Link.of(link.as_bytes(), keys), seen);
                    }
                }
            }
            if is_text && !is_trusted {
                objects.step(value, word, &mut |token, text, seen| {
                    let digest = token.of(text, keys);
                    let is_free = matches!(token, Token::Deed) || self.tokens.contains_key(&digest);
                    self.objects += usize::from(!is_free);
                    if is_free || self.objects <= MOST_OBJECTS && Address::parse(text).is_none() {
                        self.add(digest, seen);
                    }
                });
            }
            objects.wants_more()
        });
    }

    /// Notes a result without looking into it, which is all that `Strict` needs.
    pub fn skip_result(&mut self) {
        self.add(super::UNTRACED, Seen::Text);
    }

    /// An echo of the call's own words is no source, and a host that it named is one that the agent has been to.
    pub fn credit(&mut self, call: &Probe) {
        for digest in &call.own {
            self.tokens.entry(*digest).and_modify(|seen| *seen = Seen::Own);
        }
        call.visited.iter().for_each(|host| self.add(*host, Seen::Own));
    }
}

/// A `text` in a JSON-RPC message is a whole document. Structured content often repeats it as one string.
fn unwrap_mcp(message: &Json, each: &mut impl FnMut(&[u8], bool)) {
    fn strings<'j>(json: &'j Json, key: &'j str, found: &mut impl FnMut(&'j str, &'j str)) {
        match &json.value {
            Value::String(text) => found(key, text),
            Value::Array(items) => items.iter().for_each(|item| strings(item, key, found)),
            Value::Object(members) => members.iter().for_each(|(name, value)| {
                // Inside the tool's own data, `text` is a field like any other.
                strings(value, if key == "structuredContent" { key } else { name }, found)
            }),
            _ => {}
        }
    }
    let mut documents = Vec::new();
    strings(message, "", &mut |key, text| {
        if key == "text" {
            documents.extend((documents.len() < 16).then_some(text));
            values::cut(text.as_bytes(), each);
        }
    });
    strings(message, "", &mut |key, text| {
        if !matches!(key, "text" | "blob") && !documents.contains(&text) {
            each(text.as_bytes(), values::is_prose(text.as_bytes()));
        }
    });
}
