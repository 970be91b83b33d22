//! The hash chain. Each line ends in `,"hash":"…"}`, the SHA-256 of all that precedes it on the
//! line, which includes `prev`, the hash of the line before.

use std::io::Write;

use serde::Deserialize;

use super::Event;
use crate::keys::sha256;

const FORMAT: u32 = 1;
const HASH_KEY: &[u8] = br#","hash":""#;
const ENDING: usize = HASH_KEY.len() + 64 + 2;

/// The end of a chain.
#[derive(Clone, Debug, PartialEq)]
pub struct Chain {
    next: u64,
    last: [u8; 64],
}

/// Why a line does not continue a chain.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Broken {
    /// Its hash is wrong or missing.
    #[error("the line was edited or cut short")]
    Edited,
    /// It is intact, but follows another line.
    #[error("event {found} stands where event {expected} should, or follows another event")]
    OutOfPlace {
        /// The sequence number that was due.
        expected: u64,
        /// The line's own.
        found: u64,
    },
}

#[derive(Deserialize)]
struct Link<'a> {
    seq: u64,
    prev: &'a str,
}

impl Default for Chain {
    fn default() -> Self {
        Self { next: 1, last: [b'0'; 64] }
    }
}

impl Chain {
    /// The chain that ends in `line`.
    pub fn ending_in(line: &[u8]) -> Result<Self, Broken> {
        Ok(read(line)?.1)
    }

    /// Adds `event` to the chain, and its line to `out`.
    pub fn append(&mut self, event: &Event, out: &mut Vec<u8>) {
        let start = out.len();
        let _ = write!(out, r#"{{"v":{FORMAT},"seq":{},"#, self.next);
        out.extend_from_slice(event.members());
        out.extend_from_slice(br#","prev":""#);
        out.extend_from_slice(&self.last);
        out.push(b'"');
        *self = Self { next: self.next + 1, last: hash(out.get(start..).unwrap_or_default()) };
        [HASH_KEY, &self.last, b"\"}\n"].iter().for_each(|part| out.extend_from_slice(part));
    }

    /// Checks that `line`, without its line break, comes next.
    pub fn follow(&mut self, line: &[u8]) -> Result<(), Broken> {
        let (link, chain) = read(line)?;
        if link.seq != self.next || link.prev.as_bytes() != self.last {
            return Err(Broken::OutOfPlace { expected: self.next, found: link.seq });
        }
        *self = chain;
        Ok(())
    }
}

fn hash(content: &[u8]) -> [u8; 64] {
    let mut digits = [0; 64];
    let _ = hex::encode_to_slice(sha256(content), &mut digits);
    digits
}

fn read(line: &[u8]) -> Result<(Link<'_>, Chain), Broken> {
    let (content, ending) = line.split_last_chunk::<ENDING>().ok_or(Broken::Edited)?;
    let last = hash(content);
    let link: Link = serde_json::from_slice(line).map_err(|_| Broken::Edited)?;
    let next = link.seq.saturating_add(1);
    if *ending.as_slice() == [HASH_KEY, &last, b"\"}"].concat() {
        Ok((link, Chain { next, last }))
    } else {
        Err(Broken::Edited)
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    fn verify(lines: &[&str]) -> Result<(), Broken> {
        let mut chain = Chain::default();
        lines.iter().try_for_each(|line| chain.follow(line.as_bytes()))
    }

    #[test]
    fn an_edit_a_deletion_or_a_swap_breaks_the_chain() {
        let (mut chain, mut out) = (Chain::default(), Vec::new());
        for note in ["a", "b", "c"] {
            chain.append(&Event::notice(uuid::Uuid::nil(), Timestamp::UNIX_EPOCH, note), &mut out);
        }
        let text = String::from_utf8(out).unwrap();
        let [a, b, c] = text.lines().collect::<Vec<_>>()[..] else { panic!("{text}") };
        assert_eq!(verify(&[a, b, c]), Ok(()));
        assert_eq!(Chain::ending_in(c.as_bytes()), Ok(chain));
        assert_eq!(verify(&[a, &b.replace(r#""b""#, r#""x""#)]), Err(Broken::Edited));
        assert_eq!(verify(&[a, c]), Err(Broken::OutOfPlace { expected: 2, found: 3 }));
        assert_eq!(verify(&[b, a]), Err(Broken::OutOfPlace { expected: 1, found: 2 }));
    }
}
