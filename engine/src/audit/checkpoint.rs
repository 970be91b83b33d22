//! Signed statements of how far a chain has come. Anyone with the public key can check them.

use jiff::Timestamp;
use ring::signature::{ED25519, UnparsedPublicKey};
use serde::{Deserialize, Serialize};

use super::Chain;
use crate::keys::AuditKey;

const FORMAT: u32 = 1;

/// Where a chain is kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// The chain's own random id.
    pub chain: String,
    /// The segment that is being written.
    pub segment: u64,
    /// The first segment that the retention has not deleted.
    pub oldest: u64,
}

/// One checkpoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    v: u32,
    /// Which chain, and which of its segments.
    #[serde(flatten)]
    pub place: Place,
    /// The number of the last event so far.
    pub seq: u64,
    hash: String,
    /// When it was signed.
    pub time: Timestamp,
    /// The public key, in hex.
    pub key: String,
    signature: String,
}

impl Checkpoint {
    /// Vouches for `chain` as it stands.
    pub fn sign(place: &Place, chain: &Chain, time: Timestamp, key: &AuditKey) -> Self {
        let unsigned = Self {
            v: FORMAT,
            place: place.clone(),
            seq: chain.length,
            hash: String::from_utf8_lossy(&chain.last).into_owned(),
            time,
            key: key.public.clone(),
            signature: String::new(),
        };
        Self { signature: hex::encode(key.pair.sign(unsigned.message().as_bytes())), ..unsigned }
    }

    fn message(&self) -> String {
        let Self { v, place: Place { chain, segment, oldest }, seq, hash, time, .. } = self;
        format!("toolgate-checkpoint/{v} {chain} {segment} {oldest} {seq} {hash} {time}")
    }

    /// The chain that it vouches for, if its own key signed it. Whether to trust that key is up to the caller.
    pub fn end(&self) -> Option<Chain> {
        let key = UnparsedPublicKey::new(&ED25519, hex::decode(&self.key).ok()?);
        key.verify(self.message().as_bytes(), &hex::decode(&self.signature).ok()?).ok()?;
        Some(Chain { length: self.seq, last: self.hash.as_bytes().try_into().ok()? })
    }

    /// One line of JSON.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// The checkpoint in a line of a checkpoint file, or of a process log in either format.
    pub fn find_in(line: &str) -> Option<Self> {
        let line = line.replace('\\', "");
        serde_json::Deserializer::from_str(line.get(line.find(r#"{"v":1,"chain":"#)?..)?)
            .into_iter()
            .next()?
            .ok()
    }
}
