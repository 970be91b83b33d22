//! The hash chain. A line ends in `,"prev":"…","hash":"…","mac":"…"}`. `hash` is the SHA-256 of all
//! before it on the line, and `prev` the hash of the line before. `mac` is a keyed digest of `hash`,
//! which vouches for the lines that no checkpoint covers yet.

use std::io::Write;

use ring::hmac;

use super::Event;
use crate::keys::{AuditKey, sha256};

const START: &[u8] = br#"{"v":1,"seq":"#;
const PREV_KEY: &[u8] = br#","prev":""#;
const HASH_KEY: &[u8] = br#","hash":""#;
const MAC_KEY: &[u8] = br#"","mac":""#;
const ENDING: usize = HASH_KEY.len() + 64 + MAC_KEY.len() + 32 + 2;

/// The end of a chain.
#[derive(Clone, Debug, PartialEq)]
pub struct Chain {
    /// How many events it has had.
    pub(super) length: u64,
    pub(super) last: [u8; 64],
}

/// Why a line does not continue a chain.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Broken {
    /// Its hash is wrong or missing.
    #[error("it was edited")]
    Edited,
    /// It is intact, but has another number.
    #[error("event {0} stands in its place, so events were deleted or reordered")]
    Displaced(u64),
    /// It is intact, but follows another line.
    #[error("it follows another event than the one before it, which was replaced")]
    Unlinked,
    /// Its hash fits, but no gateway made it.
    #[error("it was written without the gateway's key")]
    Forged,
}

impl Default for Chain {
    fn default() -> Self {
        Self { length: 0, last: [b'0'; 64] }
    }
}

impl Chain {
    /// The chain that ends in `line`, which one of `keys` must have written.
    pub fn ending_in<'k>(line: &[u8], mut keys: impl Iterator<Item = &'k AuditKey>) -> Result<Self, Broken> {
        let link = Link::read(line).ok_or(Broken::Edited)?;
        keys.any(|key| link.is_by(key)).then_some(link.end).ok_or(Broken::Forged)
    }

    /// The number of its last event.
    pub fn seq(&self) -> u64 {
        self.length
    }

    /// Adds `event` to the chain, and its line to `out`.
    pub fn append(&mut self, event: &Event, key: &AuditKey, out: &mut Vec<u8>) {
        let start = out.len();
        self.length += 1;
        out.extend_from_slice(START);
        let _ = write!(out, "{},", self.length);
        [event.members(), PREV_KEY, &self.last, b"\""].iter().for_each(|part| out.extend_from_slice(part));
        self.last = hash(out.get(start..).unwrap_or_default());
        [HASH_KEY, &self.last, MAC_KEY, &mac(key, &self.last), b"\"}\n"]
            .iter()
            .for_each(|part| out.extend_from_slice(part));
    }

    /// Checks that `line`, without its line break, comes next; and with `key`, that it wrote the line.
    pub fn follow(&mut self, line: &[u8], key: Option<&AuditKey>) -> Result<(), Broken> {
        let link = Link::read(line).ok_or(Broken::Edited)?;
        if link.end.length != self.length + 1 {
            return Err(Broken::Displaced(link.end.length));
        }
        if *link.prev != self.last {
            return Err(Broken::Unlinked);
        }
        if key.is_some_and(|key| !link.is_by(key)) {
            return Err(Broken::Forged);
        }
        *self = link.end;
        Ok(())
    }
}

/// A line whose hash is right.
struct Link<'a> {
    prev: &'a [u8; 64],
    end: Chain,
    mac: &'a [u8],
}

impl<'a> Link<'a> {
    fn read(line: &'a [u8]) -> Option<Self> {
        let (content, ending) = line.split_last_chunk::<ENDING>()?;
        let last = hash(content);
        let mac = ending
            .strip_prefix(HASH_KEY)?
            .strip_prefix(&last)?
            .strip_prefix(MAC_KEY)?
            .strip_suffix(b"\"}")?;
        let digits = content.strip_prefix(START)?.split(|byte| *byte == b',').next()?;
        let length = str::from_utf8(digits).ok()?.parse().ok()?;
        Some(Self { prev: content.strip_suffix(b"\"")?.last_chunk()?, end: Chain { length, last }, mac })
    }

    fn is_by(&self, key: &AuditKey) -> bool {
        self.mac == mac(key, &self.end.last)
    }
}

fn in_hex<const DIGITS: usize>(bytes: &[u8]) -> [u8; DIGITS] {
    let mut digits = [0; DIGITS];
    let _ = hex::encode_to_slice(bytes.get(..DIGITS / 2).unwrap_or_default(), &mut digits);
    digits
}

fn hash(content: &[u8]) -> [u8; 64] {
    in_hex(&sha256(content))
}

fn mac(key: &AuditKey, hash: &[u8; 64]) -> [u8; 32] {
    in_hex(hmac::sign(&key.lines, hash).as_ref())
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::keys::{Keyring, StoredKeys};
    use crate::testing::keys;

    fn written(notes: &[&str], keys: &Keyring) -> Vec<String> {
        let (mut chain, mut out) = (Chain::default(), Vec::new());
        for note in notes {
            chain.append(
                &Event::notice(uuid::Uuid::nil(), Timestamp::UNIX_EPOCH, note),
                keys.audit_key(),
                &mut out,
            );
        }
        String::from_utf8(out).unwrap().lines().map(str::to_owned).collect()
    }

    fn verify(lines: &[&str]) -> Result<(), Broken> {
        let mut chain = Chain::default();
        lines.iter().try_for_each(|line| chain.follow(line.as_bytes(), Some(keys().audit_key())))
    }

    #[test]
    fn an_edit_a_deletion_a_swap_or_a_rebuild_breaks_the_chain() {
        let [a, b, c] = &written(&["a", "b", "c"], &keys())[..] else { panic!() };
        assert_eq!(verify(&[a, b, c]), Ok(()));
        assert_eq!(verify(&[a, &b.replace(r#""b""#, r#""x""#)]), Err(Broken::Edited));
        assert_eq!(verify(&[a, c]), Err(Broken::Displaced(3)));
        assert_eq!(verify(&[b, a]), Err(Broken::Displaced(2)));
        assert_eq!(verify(&[&written(&["x"], &keys())[0], b]), Err(Broken::Unlinked));
        let other = Keyring::load(&serde_json::to_vec(&StoredKeys::new([1; 32], [9; 32])).unwrap()).unwrap();
        assert_eq!(verify(&[a, &written(&["a", "x"], &other)[1]]), Err(Broken::Forged));
    }
}
