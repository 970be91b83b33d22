//! Cutting JSON, YAML or plain text into values, and telling running text from fields. A tool vouches
//! for its fields; running text is where a stranger writes.

use std::borrow::Cow;

use crate::scan::revealed;

/// Three lower-case words, six of any case, or eight characters of a script without spaces.
pub fn is_prose(value: &[u8]) -> bool {
    let is_plain = |word: &&[u8]| {
        word.first().is_some_and(|first| first.is_ascii_alphabetic() || *first >= 0xc3)
            && !word.iter().any(|byte| matches!(byte, b'@' | b'/'))
    };
    let (mut words, mut lower) = (0, 0);
    value.split(u8::is_ascii_whitespace).filter(is_plain).any(|word| {
        (words, lower) = (words + 1, lower + usize::from(!word.first().is_some_and(u8::is_ascii_uppercase)));
        words >= 6 || lower >= 3
    }) || value.iter().filter(|byte| **byte >= 0xe3).nth(7).is_some()
}

/// A quoted value without its escapes. YAML folds a long line with a backslash.
fn unescaped(value: &[u8]) -> Cow<'_, [u8]> {
    if memchr::memchr(b'\\', value).is_none() {
        return value.into();
    }
    let mut lines = value.split(|byte| *byte == b'\n').peekable();
    let (mut joined, mut is_folded) = (Vec::with_capacity(value.len()), false);
    while let Some(line) = lines.next() {
        let line = if is_folded { line.trim_ascii_start() } else { line };
        let line = line
            .strip_prefix(b"\\ ")
            .filter(|_| is_folded)
            .map_or(line, |_| line.get(1..).unwrap_or_default());
        let folded = line.strip_suffix(b"\\").filter(|_| lines.peek().is_some());
        joined.extend_from_slice(folded.unwrap_or(line));
        joined.extend((folded.is_none() && lines.peek().is_some()).then_some(b'\n'));
        is_folded = folded.is_some();
    }
    revealed(&joined).into_owned().into()
}

struct Cursor<'t> {
    text: &'t [u8],
    at: usize,
}

impl<'t> Cursor<'t> {
    fn rest(&self) -> &'t [u8] {
        self.text.get(self.at..).unwrap_or_default()
    }

    fn take(&mut self, length: Option<usize>) -> &'t [u8] {
        let rest = self.rest();
        let taken = length.and_then(|length| rest.get(..length)).unwrap_or(rest);
        self.at += taken.len();
        taken
    }

    fn skip(&mut self, these: &[u8]) -> usize {
        self.take(self.rest().iter().position(|byte| !these.contains(byte))).len()
    }

    fn line(&mut self) -> &'t [u8] {
        self.take(memchr::memchr(b'\n', self.rest()))
    }

    /// The `key` of `key: value`.
    fn label(&mut self) -> Option<&'t [u8]> {
        let rest = self.rest();
        let mut spaces = 0;
        let ends = |byte: &u8| {
            spaces += u8::from(*byte == b' ');
            spaces == 2 || matches!(byte, b':' | b'\n' | b'"' | b'\'' | b'{' | b'[')
        };
        let (label, after) = rest.split_at(rest.iter().position(ends)?);
        let is_label = matches!(after, [b':', b' ' | b'\n' | b'\r', ..]);
        is_label.then(|| self.at += label.len() + 1).map(|()| label)
    }

    /// A string's content. An apostrophe ends one only where a value may end.
    fn string(&mut self, quote: u8) -> &'t [u8] {
        self.at += 1;
        let (rest, mut end) = (self.rest(), 0);
        while let Some(skipped) = rest.get(end..).and_then(|rest| memchr::memchr2(quote, b'\\', rest)) {
            end += skipped;
            match rest.get(end..).unwrap_or_default() {
                [b'\\', ..] | [b'\'', b'\'', ..] => end += 2,
                [b'\'', next, ..] if !b",:]})\r\n".contains(next) => end += 1,
                _ => {
                    self.at += end + 1;
                    return rest.get(..end).unwrap_or_default();
                }
            }
        }
        self.take(None)
    }

    /// The rest of the line, with the deeper and empty lines that go on with a labelled value.
    fn block(&mut self, column: Option<usize>) -> &'t [u8] {
        let start = self.at;
        let column = if self.line().is_empty() { None } else { column };
        while let (Some(column), [b'\n', next @ ..]) = (column, self.rest()) {
            let indent = next.iter().take_while(|byte| **byte == b' ').count();
            if indent <= column && next.get(indent) != Some(&b'\n') {
                break;
            }
            self.at += 1;
            self.line();
        }
        self.text.get(start..self.at).unwrap_or_default()
    }
}

/// Hands `each` every value, and whether it is running text.
pub fn cut(text: &[u8], each: &mut impl FnMut(&[u8], bool)) {
    // A line without a label goes on with the running text before it.
    let (mut cursor, mut prose) = (Cursor { text, at: 0 }, false);
    while cursor.at < text.len() {
        let column = cursor.skip(b" \t-");
        let label = cursor.label();
        if let Some(label) = label {
            each(label, false);
            cursor.skip(b" \r");
            prose = false;
        }
        if let [first @ (b'"' | b'\'' | b'{'), ..] | [first @ b'[', b'{' | b'"' | b'\'', ..] = cursor.rest() {
            prose &= matches!(first, b'"' | b'\'');
            while let Some(next) = cursor.rest().first().filter(|next| **next != b'\n') {
                let value = match next {
                    b'"' | b'\'' => unescaped(cursor.string(*next)),
                    _ => cursor.take(cursor.rest().iter().position(|byte| b"\"'\n".contains(byte))).into(),
                };
                if value.len() > 2 {
                    each(&value, prose || is_prose(&value));
                }
            }
        } else {
            let value = cursor.block(label.map(|_| column));
            prose = prose || is_prose(value);
            each(value, prose);
        }
        cursor.at += 1;
    }
}
