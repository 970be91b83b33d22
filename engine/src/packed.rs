//! An HTTP message as bytes to seal: a line of JSON with the headers, and then the body.

use base64::prelude::*;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Head<T> {
    version: u32,
    about: T,
    headers: Vec<(String, String)>,
}

/// `about` is whatever else belongs to the message, such as its status.
pub fn pack(about: impl Serialize, headers: &HeaderMap, body: &[u8]) -> Vec<u8> {
    let headers =
        headers.iter().map(|(name, value)| (name.to_string(), BASE64_STANDARD.encode(value))).collect();
    let head = serde_json::to_vec(&Head { version: FORMAT, about, headers }).unwrap_or_default();
    [&head, b"\n".as_slice(), body].concat()
}

/// Reads what [`pack`] wrote.
pub fn unpack<T: DeserializeOwned>(mut bytes: Vec<u8>) -> Option<(T, HeaderMap, Vec<u8>)> {
    let body = bytes.split_off(memchr::memchr(b'\n', &bytes)? + 1);
    let head = serde_json::from_slice::<Head<T>>(&bytes).ok().filter(|head| head.version == FORMAT)?;
    let header = |(name, value): &(String, String)| {
        Some((
            name.parse::<HeaderName>().ok()?,
            HeaderValue::from_bytes(&BASE64_STANDARD.decode(value).ok()?).ok()?,
        ))
    };
    Some((head.about, head.headers.iter().map(header).collect::<Option<_>>()?, body))
}
