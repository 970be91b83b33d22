//! A token's claims, and the cluster's public keys that sign them.
//!
//! This only sorts out forgeries cheaply. Whether a token is good is always the API server's word.

use base64::prelude::*;
use ring::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey};
use serde::Deserialize;

fn decode(part: &str) -> Option<Vec<u8>> {
    BASE64_URL_SAFE_NO_PAD.decode(part).ok()
}

/// What a token says about itself.
#[derive(Deserialize)]
pub struct Claims {
    #[serde(default)]
    pub aud: serde_json::Value,
    pub exp: Option<i64>,
    pub sub: String,
}

impl Claims {
    pub fn unverified(token: &str) -> Option<Self> {
        serde_json::from_slice(&decode(token.split('.').nth(1)?)?).ok()
    }

    pub fn is_for(&self, audience: &str) -> bool {
        self.aud == audience || self.aud.as_array().is_some_and(|all| all.iter().any(|one| one == audience))
    }
}

/// A JSON Web Key Set.
#[derive(Default, Deserialize)]
pub struct Signers {
    keys: Vec<Key>,
}

#[derive(Deserialize)]
struct Key {
    n: Option<String>,
    e: Option<String>,
    x: Option<String>,
    y: Option<String>,
}

impl Signers {
    pub fn signed(&self, token: &str) -> bool {
        let signed = token
            .rsplit_once('.')
            .and_then(|(message, signature)| Some((message.as_bytes(), decode(signature)?)));
        signed.is_some_and(|(message, signature)| {
            self.keys.iter().any(|key| key.verify(message, &signature).is_some())
        })
    }
}

impl Key {
    /// RS256 or ES256, which are what clusters use in practice.
    fn verify(&self, message: &[u8], proof: &[u8]) -> Option<()> {
        let part = |part: &Option<String>| decode(part.as_ref()?);
        if let (Some(n), Some(e)) = (part(&self.n), part(&self.e)) {
            return RsaPublicKeyComponents { n, e }
                .verify(&signature::RSA_PKCS1_2048_8192_SHA256, message, proof)
                .ok();
        }
        let point = [vec![4], part(&self.x)?, part(&self.y)?].concat();
        UnparsedPublicKey::new(&signature::ECDSA_P256_SHA256_FIXED, point).verify(message, proof).ok()
    }
}
