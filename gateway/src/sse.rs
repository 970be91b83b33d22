//! Cutting a server-sent event stream into events without changing a byte of them.

use bytes::{Bytes, BytesMut};

/// Gathers chunks and hands out each event as soon as it is whole.
#[derive(Default)]
pub struct Splitter {
    buffer: BytesMut,
    /// How far the buffer was searched, and where its last line starts.
    searched: usize,
    line: usize,
    /// Whether the last line ended in a CR whose LF may be still to come.
    after_cr: bool,
}

impl Splitter {
    pub fn push(&mut self, chunk: &[u8]) {
        self.buffer.extend_from_slice(chunk);
    }

    /// How much of an unfinished event is held.
    pub fn held(&self) -> usize {
        self.buffer.len()
    }

    /// The next event with its blank line, or a comment that stands before any field.
    pub fn next(&mut self) -> Option<Bytes> {
        loop {
            let rest = self.buffer.get(self.searched..)?;
            let Some(skipped) = memchr::memchr2(b'\n', b'\r', rest) else {
                self.after_cr &= rest.is_empty();
                self.searched = self.buffer.len();
                return None;
            };
            let at = self.searched + skipped;
            let ending = self.buffer.get(at..)?;
            let late_lf = self.after_cr && skipped == 0 && ending.starts_with(b"\n");
            let end = at + if ending.starts_with(b"\r\n") { 2 } else { 1 };
            self.after_cr = ending == b"\r";
            let lone_comment = self.line == 0 && self.buffer.starts_with(b":");
            let is_whole = if late_lf { at == 0 } else { at == self.line || lone_comment };
            (self.searched, self.line) = if is_whole { (0, 0) } else { (end, end) };
            if is_whole {
                return Some(self.buffer.split_to(end).freeze());
            }
        }
    }

    /// What is left when the stream ends.
    pub fn finish(&mut self) -> Option<Bytes> {
        Some(std::mem::take(self).buffer.freeze()).filter(|rest| !rest.is_empty())
    }
}

/// An event's `data`, and its other lines.
#[derive(Default)]
pub struct Parts {
    pub data: Bytes,
    pub other: Vec<u8>,
}

impl Parts {
    pub fn of(event: &Bytes) -> Self {
        let (mut data, mut other) = (Vec::new(), Vec::new());
        let (text, mut start) = (event.strip_prefix(b"\xef\xbb\xbf").unwrap_or(event), 0);
        for end in memchr::memchr2_iter(b'\n', b'\r', text).chain([text.len()]) {
            let line = text.get(start..end).unwrap_or_default();
            start = end + 1;
            match line.strip_prefix(b"data") {
                Some([b':', b' ', value @ ..] | [b':', value @ ..] | value @ []) => data.push(value),
                _ if line.is_empty() => {}
                _ => other.extend([line, b"\n"].concat()),
            }
        }
        let data =
            if let [only] = data.as_slice() { event.slice_ref(only) } else { data.join(&b'\n').into() };
        Self { data, other }
    }

    pub fn to_event(&self) -> Bytes {
        let mut event = self.other.clone();
        for line in self.data.split(|byte| matches!(byte, b'\n' | b'\r')).filter(|_| !self.data.is_empty()) {
            event.extend([b"data: ", line, b"\n"].concat());
        }
        event.push(b'\n');
        event.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(std::env::var("PROPTEST_RNG_SEED").map_or(1, |seed| seed.parse().unwrap())),
            ..Default::default()
        })]

        #[test]
        fn fuzz_where_a_stream_is_cut_changes_no_event(stream in "(data|: ?|id|é|x|\r|\n|\n){0,40}", size in 1..9usize) {
            let data = |size: usize| {
                let (mut splitter, mut events) = (Splitter::default(), Vec::new());
                for chunk in stream.as_bytes().chunks(size) {
                    splitter.push(chunk);
                    events.extend(std::iter::from_fn(|| splitter.next()));
                }
                events.extend(splitter.finish());
                assert_eq!(events.concat(), stream.as_bytes());
                Vec::from_iter(events.iter().map(|event| Parts::of(event).data).filter(|data| !data.is_empty()))
            };
            proptest::prop_assert_eq!(data(size), data(usize::MAX));
        }
    }

    #[test]
    fn events_come_out_whole_and_unchanged_however_the_stream_is_cut() {
        let stream =
            "id: 1\r\ndata:\r\n\r\n: ping\ndata:é\ndata: b\n\nevent: x\rdata: c\r\rdata: d\r\n\r\ndata: cut";
        for size in 1..=stream.len() {
            let (mut splitter, mut events) = (Splitter::default(), Vec::new());
            for chunk in stream.as_bytes().chunks(size) {
                splitter.push(chunk);
                events.extend(std::iter::from_fn(|| splitter.next()));
            }
            assert_eq!(splitter.held(), "data: cut".len());
            events.extend(splitter.finish());
            assert_eq!(events.concat(), stream.as_bytes());
            let data: Vec<_> =
                events.iter().map(|event| Parts::of(event).data).filter(|data| !data.is_empty()).collect();
            assert_eq!(data, ["é\nb", "c", "d", "cut"], "chunks of {size}");
        }
    }
}
