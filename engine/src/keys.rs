//! The gateway's own keys, and agent keys.

use std::collections::BTreeMap;
use std::hash::Hasher;
use std::sync::Arc;

use base64::prelude::*;
use ring::signature::{Ed25519KeyPair, KeyPair};
use ring::{aead, digest, hmac};
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;
use xxhash_rust::xxh3::Xxh3;

const FORMAT: u32 = 1;
const AGENT_KEY_PREFIX: &str = "agt_";

/// The SHA-256 of an agent's key.
pub type KeyHash = [u8; 32];

/// An agent key made of these random bytes.
pub fn agent_key(random: [u8; 32]) -> String {
    format!("{AGENT_KEY_PREFIX}{}", hex::encode(random))
}

/// Whether `text` has the shape of an agent key.
pub fn is_agent_key(text: &str) -> bool {
    text.strip_prefix(AGENT_KEY_PREFIX).is_some_and(|rest| rest.len() == 64)
}

/// SHA-256.
pub fn sha256(bytes: &[u8]) -> KeyHash {
    digest::digest(&digest::SHA256, bytes).as_ref().try_into().unwrap_or_default()
}

/// The keys as they are stored.
#[derive(Serialize, Deserialize)]
pub struct StoredKeys {
    version: u32,
    /// Never rotated: it names calls and conversations, which must be recognised later.
    digest: String,
    /// The id of the key that seals and signs. The others only open and verify.
    active: String,
    keys: BTreeMap<String, String>,
}

impl StoredKeys {
    /// A first set of keys, from random bytes.
    pub fn new(digest: [u8; 32], first: [u8; 32]) -> Self {
        let keys = BTreeMap::from([("1".to_owned(), hex::encode(first))]);
        Self { version: FORMAT, digest: hex::encode(digest), active: "1".into(), keys }
    }
}

/// Why stored keys cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("the gateway's keys are unusable: {0}")]
pub struct BadKeys(String);

#[derive(Clone)]
struct Key {
    id: String,
    sealing: aead::LessSafeKey,
    signing: hmac::Key,
    audit: Arc<AuditKey>,
}

/// What vouches for the audit log.
pub struct AuditKey {
    /// The Ed25519 public key, in hex.
    pub public: String,
    pub(crate) pair: Ed25519KeyPair,
    pub(crate) lines: hmac::Key,
}

/// Seals, signs and digests.
pub struct Keyring {
    digest: hmac::Key,
    seed: u64,
    short: SipHasher13,
    active: Key,
    all: Vec<Key>,
}

impl Keyring {
    /// Reads the JSON of [`StoredKeys`].
    pub fn load(stored: &[u8]) -> Result<Self, BadKeys> {
        let bad = |cause: &str| BadKeys(cause.to_owned());
        let stored: StoredKeys =
            serde_json::from_slice(stored).map_err(|_| bad("they are not in the stored format"))?;
        if stored.version != FORMAT {
            return Err(bad("a later release wrote them"));
        }
        let root = |text: &str| match hex::decode(text) {
            Ok(bytes) if bytes.len() == 32 => Ok(hmac::Key::new(hmac::HMAC_SHA256, &bytes)),
            _ => Err(bad("each must be 64 hex digits")),
        };
        let derive = |(id, text): (&String, &String)| {
            let root = root(text)?;
            let sealing = aead::UnboundKey::new(&aead::AES_256_GCM, hmac::sign(&root, b"seal").as_ref());
            let pair = Ed25519KeyPair::from_seed_unchecked(hmac::sign(&root, b"checkpoints").as_ref())
                .map_err(|_| bad("one has the wrong length"))?;
            let lines = hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(&root, b"lines").as_ref());
            Ok(Key {
                id: id.clone(),
                audit: Arc::new(AuditKey { public: hex::encode(pair.public_key()), pair, lines }),
                sealing: aead::LessSafeKey::new(sealing.map_err(|_| bad("one has the wrong length"))?),
                signing: hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(&root, b"sign").as_ref()),
            })
        };
        let all = stored.keys.iter().map(derive).collect::<Result<Vec<_>, _>>()?;
        let active =
            all.iter().find(|key| key.id == stored.active).ok_or_else(|| bad("`active` names no key"))?;
        let digest = root(&stored.digest)?;
        let seed = u64::from_le_bytes(
            hmac::sign(&digest, b"seed").as_ref().first_chunk().copied().unwrap_or_default(),
        );
        let short = SipHasher13::new_with_key(
            &hmac::sign(&digest, b"short").as_ref().first_chunk().copied().unwrap_or_default(),
        );
        Ok(Self { digest, seed, short, active: active.clone(), all })
    }

    /// The keys of the audit log, the active one first.
    pub fn audit_keys(&self) -> impl Iterator<Item = &Arc<AuditKey>> {
        [&self.active].into_iter().chain(&self.all).map(|key| &key.audit)
    }

    /// The key that vouches for new audit events.
    pub fn audit_key(&self) -> &Arc<AuditKey> {
        &self.active.audit
    }

    /// A name for `parts` that reveals nothing of them and that nobody without the keys can forge.
    pub fn digest(&self, parts: &[&str]) -> Digest {
        self.digest_with(|sink| feed(parts, sink))
    }

    /// [`Self::digest`] of whatever `write` feeds its sink.
    pub fn digest_with(&self, write: impl FnOnce(&mut &mut dyn FnMut(&[u8]))) -> Digest {
        Digest(mac(&self.digest, write).as_ref().first_chunk().copied().unwrap_or_default())
    }

    /// A keyed digest that is cheap enough to take of single words. `kind` keeps uses apart.
    pub fn short_digest(&self, kind: u8, text: &[u8]) -> u64 {
        let mut hasher = self.short;
        hasher.write_u8(kind);
        hasher.write(text);
        hasher.finish()
    }

    /// A fast seeded hash, for telling results apart where a collision costs only a retry.
    pub fn hasher(&self) -> Xxh3 {
        Xxh3::with_seed(self.seed)
    }

    /// `KEY_ID.TAG` over `parts`.
    pub fn sign(&self, parts: &[&str]) -> String {
        let tag = mac(&self.active.signing, |sink| feed(parts, sink));
        format!("{}.{}", self.active.id, BASE64_URL_SAFE_NO_PAD.encode(tag))
    }

    /// Whether `signature` came from [`Self::sign`] on these parts.
    pub fn verify(&self, parts: &[&str], signature: &str) -> bool {
        let mut message = Vec::new();
        feed(parts, &mut |bytes| message.extend_from_slice(bytes));
        self.split(signature).is_some_and(|(key, tag)| hmac::verify(&key.signing, &message, &tag).is_ok())
    }

    /// Encrypts `plain` so that it opens only with the same `context`. `nonce` must be random.
    pub fn seal(&self, mut plain: Vec<u8>, context: &str, nonce: [u8; aead::NONCE_LEN]) -> String {
        let unique = aead::Nonce::assume_unique_for_key(nonce);
        // Sealing fails only beyond 64 GiB; the empty text then fails to open.
        if self.active.sealing.seal_in_place_append_tag(unique, aead::Aad::from(context), &mut plain).is_err()
        {
            plain.clear();
        }
        plain.extend(nonce);
        format!("{}.{}", self.active.id, BASE64_URL_SAFE_NO_PAD.encode(plain))
    }

    /// Decrypts what [`Self::seal`] made.
    pub fn open(&self, sealed: &str, context: &str) -> Option<Vec<u8>> {
        let (key, mut bytes) = self.split(sealed)?;
        let (cipher, nonce) = bytes.split_last_chunk_mut()?;
        let nonce = aead::Nonce::assume_unique_for_key(*nonce);
        let length = key.sealing.open_in_place(nonce, aead::Aad::from(context), cipher).ok()?.len();
        bytes.truncate(length);
        Some(bytes)
    }

    fn split(&self, text: &str) -> Option<(&Key, Vec<u8>)> {
        let (id, rest) = text.rsplit_once('.')?;
        Some((self.all.iter().find(|key| key.id == id)?, BASE64_URL_SAFE_NO_PAD.decode(rest).ok()?))
    }
}

pub(crate) fn feed(parts: &[&str], sink: &mut impl FnMut(&[u8])) {
    parts.iter().for_each(|part| crate::json::framed(b'|', part.as_bytes(), sink));
}

fn mac(key: &hmac::Key, write: impl FnOnce(&mut &mut dyn FnMut(&[u8]))) -> hmac::Tag {
    let mut context = hmac::Context::with_key(key);
    let mut update = |bytes: &[u8]| context.update(bytes);
    write(&mut (&mut update as &mut dyn FnMut(&[u8])));
    context.sign()
}

/// A keyed digest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digest(pub [u8; 16]);

impl Digest {
    /// The digest in the shape of a UUID.
    pub fn uuid(self) -> uuid::Uuid {
        uuid::Builder::from_random_bytes(self.0).into_uuid()
    }

    /// Whether `text` is this digest in hex, compared in constant time.
    pub fn matches(self, text: &str) -> bool {
        let mut given = [0; 16];
        hex::decode_to_slice(text, &mut given).is_ok()
            && u128::from_le_bytes(given) ^ u128::from_le_bytes(self.0) == 0
    }
}

impl std::fmt::Display for Digest {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{:032x}", u128::from_be_bytes(self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::keys;

    #[test]
    fn sealed_text_opens_only_in_its_context() {
        let sealed = keys().seal(b"body".to_vec(), "one", [7; 12]);
        assert_eq!(keys().open(&sealed, "one").unwrap(), b"body");
        assert_eq!(keys().open(&sealed, "two"), None);
    }

    #[test]
    fn what_an_old_key_made_stays_readable_after_rotation() {
        let (sealed, signed) = (keys().seal(b"body".to_vec(), "c", [7; 12]), keys().sign(&["a", "b"]));
        let mut stored = StoredKeys::new([1; 32], [2; 32]);
        stored.keys.insert("2".into(), hex::encode([3; 32]));
        stored.active = "2".into();
        let rotated = Keyring::load(&serde_json::to_vec(&stored).unwrap()).unwrap();
        assert!(rotated.sign(&["a"]).starts_with("2."));
        assert_eq!(rotated.open(&sealed, "c").unwrap(), b"body");
        assert!(rotated.verify(&["a", "b"], &signed) && !rotated.verify(&["ab"], &signed));
        assert!(rotated.digest(&["a"]).matches(&keys().digest(&["a"]).to_string()));
    }
}
