//! The records of a gateway without Redis, one file each.

use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use toolgate_control::disk;

/// A record's file is this, its expiry in Unix milliseconds, a line break and its value.
const FORMAT: &str = "1 ";

fn is_live(header: &str) -> io::Result<bool> {
    let expiry = header.strip_prefix(FORMAT).and_then(|expiry| expiry.trim().parse::<i64>().ok());
    Ok(Timestamp::now().as_millisecond()
        < expiry.ok_or_else(|| io::Error::other("a record has an unknown format"))?)
}

pub fn read(path: &Path) -> io::Result<Option<String>> {
    let Some(content) = disk::read(path)? else { return Ok(None) };
    let mut header = String::from_utf8(content).map_err(io::Error::other)?;
    let value = header.split_off(header.find('\n').map_or(0, |end| end + 1));
    Ok(is_live(&header)?.then_some(value))
}

pub fn write(path: &Path, value: &str, ttl: Duration) -> io::Result<()> {
    disk::replace(path, format!("{FORMAT}{}\n{value}", (Timestamp::now() + ttl).as_millisecond()).as_bytes())
}

pub fn sweep(records: &Path) -> io::Result<()> {
    for entry in std::fs::read_dir(records)?
        .flatten()
        .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
    {
        let _only_us = disk::lock(records)?;
        let header =
            std::fs::File::open(entry.path()).ok().and_then(|file| BufReader::new(file).lines().next()?.ok());
        if header.is_some_and(|header| is_live(&header).is_ok_and(|live| !live)) {
            disk::remove(&entry.path())?;
        }
    }
    Ok(())
}
