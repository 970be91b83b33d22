//! Reading a body whole, within a limit.

use std::io::Read;

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::sync::{Semaphore, SemaphorePermit};
use toolgate_engine::verdict::Refusal;

use crate::capacity::Room;

#[derive(Debug)]
pub enum Error {
    TooLarge,
    /// The connection broke.
    Cut,
    /// The `Content-Encoding` is unknown, or the body is not what it says.
    Undecodable,
    /// There is no room for it now.
    Full(Refusal),
}

pub async fn collect(mut body: Incoming, limit: usize, room: Option<&Room>) -> Result<Bytes, Error> {
    let announced = usize::try_from(body.size_hint().lower())
        .ok()
        .filter(|size| *size <= limit)
        .ok_or(Error::TooLarge)?;
    let (mut first, mut joined) = (Bytes::new(), BytesMut::new());
    while let Some(frame) = body.frame().await {
        let Ok(chunk) = frame.map_err(|_| Error::Cut)?.into_data() else { continue };
        if first.len() + joined.len() + chunk.len() > limit {
            return Err(Error::TooLarge);
        }
        room.map_or(Ok(()), |room| room.grow(chunk.len())).map_err(Error::Full)?;
        // Most bodies arrive in one piece, and are then never copied.
        if first.is_empty() && joined.is_empty() {
            first = chunk;
        } else {
            joined.reserve(announced.min(1 << 20).saturating_sub(joined.len()));
            joined.extend_from_slice(&std::mem::take(&mut first));
            joined.extend_from_slice(&chunk);
        }
    }
    Ok(if joined.is_empty() { first } else { joined.freeze() })
}

/// Whether the headers say that the body is compressed.
pub fn is_encoded(headers: &HeaderMap) -> bool {
    headers
        .get_all(CONTENT_ENCODING)
        .iter()
        .any(|coding| !coding.is_empty() && !coding.as_bytes().eq_ignore_ascii_case(b"identity"))
}

/// Waits until there is room for a decoder's window, which no call's budget counts. All share 32 MiB.
pub async fn turn_to_decode(headers: &HeaderMap) -> Option<SemaphorePermit<'static>> {
    static MEBIBYTES: Semaphore = Semaphore::const_new(32);
    let coding = headers.get(CONTENT_ENCODING).filter(|_| is_encoded(headers))?;
    let is_gzip = coding.as_bytes().eq_ignore_ascii_case(b"gzip");
    MEBIBYTES.acquire_many(if is_gzip { 2 } else { 16 }).await.ok()
}

/// The body with its `Content-Encoding` undone.
pub fn decode(headers: &HeaderMap, body: &Bytes, limit: usize, room: Option<&Room>) -> Result<Bytes, Error> {
    if body.is_empty() || !is_encoded(headers) {
        return Ok(body.clone());
    }
    let codings: Vec<_> = headers
        .get_all(CONTENT_ENCODING)
        .iter()
        .map(|coding| coding.as_bytes().to_ascii_lowercase())
        .collect();
    let source = body.as_ref();
    let mut reader: Box<dyn Read> = match codings.join(&b',').as_slice() {
        b"gzip" | b"x-gzip" => Box::new(flate2::read::MultiGzDecoder::new(source)),
        b"deflate" => Box::new(flate2::read::ZlibDecoder::new(source)),
        // The large-window variant is not part of HTTP, and lets a few bytes claim a gigabyte.
        b"br" if source.first().is_some_and(|first| first & 0x7f != 0x11) => {
            Box::new(brotli_decompressor::Decompressor::new(source, 1 << 16))
        }
        b"zstd" => {
            let mut frames = zstd::Decoder::with_buffer(source).map_err(|_| Error::Undecodable)?;
            // HTTP allows no window above 8 MiB.
            frames.window_log_max(23).map_err(|_| Error::Undecodable)?;
            Box::new(frames)
        }
        _ => return Err(Error::Undecodable),
    };
    let mut plain = Vec::new();
    // In steps, so that many bombs at once stay within the budget too.
    loop {
        let read = reader.by_ref().take(64 << 10).read_to_end(&mut plain).map_err(|_| Error::Undecodable)?;
        match read {
            0 => return Ok(plain.into()),
            _ if plain.len() > limit => return Err(Error::TooLarge),
            _ => room.map_or(Ok(()), |room| room.grow(read)).map_err(Error::Full)?,
        }
    }
}

/// A size as the flags take it.
pub fn size(bytes: usize) -> impl std::fmt::Display {
    bytesize::ByteSize(bytes as u64)
}
