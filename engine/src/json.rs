//! Strict JSON that borrows from the bytes it was read from.
//!
//! Parsers disagree on which of two equal keys counts, so a repeated key is an error. Numbers stay
//! as written.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::Range;
use std::sync::LazyLock;

use jiter::{Jiter, JiterError, Peek};
use regex::{Captures, Regex};

use crate::text::builtin;

/// The deepest nesting that a request may have unless the gateway is told otherwise.
pub const DEFAULT_DEPTH: usize = 128;
/// Bounds the memory of a parsed request, which a run of one-digit numbers would multiply.
pub const MAX_VALUES: usize = 1_000_000;

/// A value and the text that it was read from.
#[derive(Clone, Debug, PartialEq)]
pub struct Json<'a> {
    /// The value as written. Empty for one that was not read from JSON.
    pub raw: &'a str,
    /// What it holds.
    pub value: Value<'a>,
}

/// The kinds of JSON value.
#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    /// `null`.
    Null,
    /// `true` or `false`.
    Bool(bool),
    /// A number, whose digits are in [`Json::raw`].
    Number,
    /// A string with its escapes decoded.
    String(Cow<'a, str>),
    /// An array.
    Array(Vec<Json<'a>>),
    /// An object's members, in order.
    Object(Vec<Member<'a>>),
}

/// A key and its value.
pub type Member<'a> = (Cow<'a, str>, Json<'a>);

/// Why some bytes are not acceptable JSON. No variant quotes them.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// Not JSON.
    #[error("invalid JSON: {0}")]
    Syntax(String),
    /// An object has the same key twice.
    #[error("a JSON object repeats a key, before byte {0}")]
    RepeatedKey(usize),
    /// Nested past the limit.
    #[error("JSON is nested deeper than the limit of {0} (--max-json-depth)")]
    TooDeep(usize),
    /// More than [`MAX_VALUES`].
    #[error("JSON holds more than the limit of {MAX_VALUES} values")]
    TooMany,
}

impl From<JiterError> for Error {
    fn from(error: JiterError) -> Self {
        Self::Syntax(format!("{} at byte {}", error.error_type, error.index))
    }
}

impl<'a> From<Value<'a>> for Json<'a> {
    fn from(value: Value<'a>) -> Self {
        Self { raw: "", value }
    }
}

impl<'a> Json<'a> {
    /// Reads exactly one value.
    pub fn parse(bytes: &'a [u8], max_depth: usize) -> Result<Self, Error> {
        let text = str::from_utf8(bytes).map_err(|error| Error::Syntax(error.to_string()))?;
        let mut parser = Parser { text, cursor: Jiter::new(bytes), max_depth, values: 0 };
        let next = parser.cursor.peek()?;
        let json = parser.value(next, 0)?;
        parser.cursor.finish()?;
        Ok(json)
    }

    /// The member with exactly this key.
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.members().iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    /// The string at this key.
    pub fn str_at(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_str()
    }

    /// What the member `key` holds: in a pair such as `{"name": "PASSWORD", "value": …}`, what the pair names.
    pub fn label_of<'k>(&'k self, key: &'k str) -> &'k str {
        let named = || ["name", "key", "Name", "Key"].iter().find_map(|sibling| self.str_at(sibling));
        matches!(key, "value" | "Value").then(named).flatten().unwrap_or(key)
    }

    /// The text, if this is a string.
    pub fn as_str(&self) -> Option<&str> {
        if let Value::String(text) = &self.value { Some(text) } else { None }
    }

    /// An object's members; none for anything else.
    pub fn members(&self) -> &[Member<'a>] {
        if let Value::Object(members) = &self.value { members } else { &[] }
    }

    /// An array's items; none for anything else.
    pub fn items(&self) -> &[Self] {
        if let Value::Array(items) = &self.value { items } else { &[] }
    }

    /// Whether this is an object.
    pub fn is_object(&self) -> bool {
        matches!(self.value, Value::Object(_))
    }

    /// Feeds `sink` bytes that are equal for values that differ only in key order, white space and
    /// escapes.
    pub fn canonical(&self, sink: &mut impl FnMut(&[u8])) {
        match &self.value {
            Value::String(text) => framed(b'"', text.as_bytes(), sink),
            Value::Array(items) => {
                sink(b"[");
                items.iter().for_each(|item| item.canonical(sink));
                sink(b"]");
            }
            Value::Object(members) => canonical_members(members.iter(), sink),
            _ => framed(b'#', self.raw.as_bytes(), sink),
        }
    }

    /// The value laid out over several lines, with numbers as written.
    pub fn pretty(&self) -> String {
        let mut out = String::new();
        self.write_pretty(0, &mut out);
        out
    }

    fn write_pretty(&self, depth: usize, out: &mut String) {
        let (open, close, entries): (_, _, Vec<_>) = match &self.value {
            Value::String(text) => return out.push_str(&quote(text)),
            Value::Array(items) => ('[', ']', items.iter().map(|item| (None, item)).collect()),
            Value::Object(members) => {
                ('{', '}', members.iter().map(|(key, value)| (Some(key), value)).collect())
            }
            _ => return out.push_str(self.raw),
        };
        out.push(open);
        for (index, (key, value)) in entries.iter().enumerate() {
            out.push_str(if index == 0 { "\n" } else { ",\n" });
            out.push_str(&"  ".repeat(depth + 1));
            out.extend(key.map(|key| quote(key) + ": "));
            value.write_pretty(depth + 1, out);
        }
        if !entries.is_empty() {
            out.push('\n');
            out.push_str(&"  ".repeat(depth));
        }
        out.push(close);
    }
}

/// [`Json::canonical`] for a choice of an object's members.
pub fn canonical_members<'m, 'a: 'm>(
    members: impl Iterator<Item = &'m Member<'a>>,
    sink: &mut impl FnMut(&[u8]),
) {
    let mut sorted: Vec<_> = members.collect();
    sorted.sort_unstable_by_key(|(key, _)| key);
    sink(b"{");
    for (key, value) in sorted {
        framed(b':', key.as_bytes(), sink);
        value.canonical(sink);
    }
    sink(b"}");
}

/// Feeds `sink` a field that cannot run into the next one.
pub fn framed(tag: u8, bytes: &[u8], sink: &mut impl FnMut(&[u8])) {
    let [a, b, c, d, e, ..] = (bytes.len() as u64).to_le_bytes();
    sink(&[tag, a, b, c, d, e]);
    sink(bytes);
}

/// `text` as a JSON string.
pub fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// An object of these members, with each value as it was written.
pub fn object<'m, 'a: 'm>(members: impl IntoIterator<Item = &'m Member<'a>>) -> String {
    let written: Vec<_> =
        members.into_iter().map(|(key, value)| format!("{}:{}", quote(key), value.raw)).collect();
    format!("{{{}}}", written.join(","))
}

/// Where `part`, a slice of `whole`, lies in it.
pub fn span(whole: &[u8], part: &[u8]) -> Option<Range<usize>> {
    let start = whole.element_offset(part.first()?)?;
    Some(start..start + part.len())
}

/// `whole` with some of its slices replaced.
pub fn splice<'a>(whole: &[u8], edits: impl IntoIterator<Item = (&'a str, String)>) -> Vec<u8> {
    let mut edits: Vec<_> =
        edits.into_iter().filter_map(|(old, new)| Some((span(whole, old.as_bytes())?, new))).collect();
    edits.sort_by_key(|(span, _)| std::cmp::Reverse(span.start));
    let mut out = whole.to_vec();
    edits.into_iter().for_each(|(span, new)| drop(out.splice(span, new.into_bytes())));
    out
}

/// `bytes` as text, if they are JSON. Repeated keys and half surrogates pass, as they do for most readers.
pub fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok())
}

/// Rewrites the strings and numbers of what [`as_text`] accepted, leaving every other byte as it is. `change`
/// gets the latest key, which is empty for a key itself, and the decoded text. It answers `None` to keep it.
pub fn rewrite(text: &str, mut change: impl FnMut(&str, &str) -> Option<String>) -> Cow<'_, str> {
    static SCALAR: LazyLock<Regex> =
        LazyLock::new(|| builtin(r#"(?s)"[^"\\]*(?:\\.[^"\\]*)*"|-?[0-9][0-9.eE+-]*"#));
    let mut key = String::new();
    SCALAR.replace_all(text, |found: &Captures| {
        let token = found.get_match();
        let decoded = serde_json::from_str(token.as_str()).unwrap_or_else(|_| token.as_str().to_owned());
        let is_key = text.get(token.end()..).is_some_and(|rest| rest.trim_start().starts_with(':'));
        let changed = change(if is_key { "" } else { &key }, &decoded);
        if is_key {
            key = decoded;
        }
        changed.map_or_else(|| token.as_str().to_owned(), |text| quote(&text))
    })
}

struct Parser<'a> {
    text: &'a str,
    cursor: Jiter<'a>,
    max_depth: usize,
    values: usize,
}

impl<'a> Parser<'a> {
    fn value(&mut self, next: Peek, depth: usize) -> Result<Json<'a>, Error> {
        self.values += 1;
        if self.values > MAX_VALUES {
            return Err(Error::TooMany);
        }
        let start = self.cursor.current_index();
        let value = match next {
            Peek::Array | Peek::Object if depth >= self.max_depth => {
                return Err(Error::TooDeep(self.max_depth));
            }
            Peek::Array => Value::Array(self.items(depth + 1)?),
            Peek::Object => Value::Object(self.members(depth + 1)?),
            Peek::String => Value::String(borrow(self.text, self.cursor.known_str()?)),
            Peek::True | Peek::False => Value::Bool(self.cursor.known_bool(next)?),
            Peek::Null => self.cursor.known_null().map(|()| Value::Null)?,
            _ => self.cursor.known_number_bytes(next).map(|_| Value::Number)?,
        };
        Ok(Json { raw: self.text.get(start..self.cursor.current_index()).unwrap_or_default(), value })
    }

    fn items(&mut self, depth: usize) -> Result<Vec<Json<'a>>, Error> {
        let mut items = Vec::new();
        let mut next = self.cursor.known_array()?;
        while let Some(item) = next {
            items.push(self.value(item, depth)?);
            next = self.cursor.array_step()?;
        }
        Ok(items)
    }

    fn members(&mut self, depth: usize) -> Result<Vec<Member<'a>>, Error> {
        let text = self.text;
        let mut members = Vec::new();
        let mut next = self.cursor.known_object()?.map(|key| borrow(text, key));
        while let Some(key) = next {
            let value = self.cursor.peek()?;
            members.push((key, self.value(value, depth)?));
            next = self.cursor.next_key()?.map(|key| borrow(text, key));
        }
        if repeats_a_key(&members) {
            Err(Error::RepeatedKey(self.cursor.current_index()))
        } else {
            Ok(members)
        }
    }
}

/// A string without escapes is a slice of the input; one with them is in the parser's scratch space.
fn borrow<'a>(text: &'a str, decoded: &str) -> Cow<'a, str> {
    let slice = span(text.as_bytes(), decoded.as_bytes()).and_then(|span| text.get(span));
    slice.map_or_else(|| decoded.to_owned().into(), Cow::Borrowed)
}

fn repeats_a_key(members: &[Member]) -> bool {
    if members.len() <= 12 {
        return members
            .iter()
            .enumerate()
            .any(|(at, (key, _))| members.iter().take(at).any(|(other, _)| other == key));
    }
    let mut seen = HashSet::with_capacity(members.len());
    !members.iter().all(|(key, _)| seen.insert(key))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn canonical(text: &str) -> Vec<u8> {
        let mut out = Vec::new();
        Json::parse(text.as_bytes(), 8).unwrap().canonical(&mut |bytes| out.extend(bytes));
        out
    }

    #[test]
    fn a_repeated_key_is_refused_at_any_depth_and_in_any_spelling() {
        let wide: String = (0..40).map(|n| format!(r#""k{n}":0,"#)).collect();
        for text in [r#"{"a":1,"a":1}"#, r#"[{"x":{"a":1,"\u0061":2}}]"#, &format!(r#"{{{wide}"k7":1}}"#)] {
            assert!(matches!(Json::parse(text.as_bytes(), 8), Err(Error::RepeatedKey(_))), "{text}");
        }
        assert!(Json::parse(br#"{"PATH":1,"Path":2}"#, 8).is_ok());
    }

    #[test]
    fn depth_is_allowed_up_to_the_limit() {
        assert!(Json::parse(b"[[[1]]]", 3).is_ok());
        assert_eq!(Json::parse(b"[[[[1]]]]", 3), Err(Error::TooDeep(3)));
    }

    #[test]
    fn numbers_stay_as_written() {
        let json = Json::parse(b" [9007199254740993, 1.10 ,1e400] ", 8).unwrap();
        let numbers: Vec<_> = json.items().iter().map(|item| item.raw).collect();
        assert_eq!(numbers, ["9007199254740993", "1.10", "1e400"]);
        assert_eq!(json.pretty(), "[\n  9007199254740993,\n  1.10,\n  1e400\n]");
    }

    #[test]
    fn canonical_form_ignores_spelling_but_not_content() {
        assert_eq!(canonical(r#"{"a":"x","b":[1]}"#), canonical(r#"{ "b": [ 1 ], "a": "\u0078" }"#));
        assert_ne!(canonical(r#"["a","b"]"#), canonical(r#"["ab"]"#));
        assert_ne!(canonical(r#"["1"]"#), canonical("[1]"));
    }

    #[test]
    fn rewriting_touches_only_the_chosen_values() {
        let out = rewrite(r#"{"a": "x\"y", "pin" : 1.10, "b":1.10}"#, |key, value| {
            (value == "x\"y" || key == "pin" && value == "1.10").then(|| "\n".to_owned())
        });
        assert_eq!(out, r#"{"a": "\n", "pin" : "\n", "b":1.10}"#);
    }
}
