//! The audit log's file. An event is with the operating system before its call is answered, so it
//! survives the process; it is on the disk within a second.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use toolgate_control::disk;
use toolgate_engine::audit::{Chain, Event};

/// Calls stop while there is still room for the events of those in flight.
const LEAST_FREE_BYTES: u64 = 1 << 20;
/// How many events are kept in memory while the log cannot be written.
const BACKLOG: usize = 10_000;
/// Far more than the longest event.
const TAIL_BYTES: u64 = 1 << 20;
const CHECK_EVERY: Duration = Duration::from_millis(200);

pub struct Log {
    folder: PathBuf,
    writer: Mutex<Writer>,
    writable: AtomicBool,
}

struct Writer {
    path: PathBuf,
    file: Arc<File>,
    length: u64,
    synced: u64,
    chain: Chain,
    line: Vec<u8>,
    backlog: Vec<Event>,
    lost: u64,
    /// Whether the file has been removed, so that writing to it would keep nothing.
    removed: bool,
}

fn notice(text: &str) -> Event {
    tracing::warn!("audit log: {text}");
    Event::notice(crate::random_id(), Timestamp::now(), text)
}

impl Log {
    pub fn open(data: &Path) -> io::Result<Arc<Self>> {
        let folder = data.join("audit");
        let log =
            Self { writer: Mutex::new(Writer::open(&folder)?), folder, writable: AtomicBool::new(true) };
        log.check();
        Ok(Arc::new(log))
    }

    /// Whether an event is likely to be written. Asked before a tool runs.
    pub fn is_writable(&self) -> bool {
        self.writable.load(Ordering::Relaxed)
    }

    pub fn write(&self, event: &Event) -> io::Result<()> {
        self.writer.lock().append(event).inspect_err(|error| self.report(Err(error)))
    }

    /// Writes an event now, and says so; or else keeps it until the log recovers.
    pub fn write_or_keep(&self, event: Event) -> bool {
        let written = self.write(&event).is_ok();
        let mut writer = self.writer.lock();
        match (written, writer.backlog.len() < BACKLOG) {
            (true, _) => {}
            (false, true) => writer.backlog.push(event),
            (false, false) => writer.lost += 1,
        }
        written
    }

    /// Waits until all that was written is on the disk.
    pub async fn sync(self: &Arc<Self>) -> io::Result<()> {
        let log = self.clone();
        disk::blocking(move || {
            let (file, length, synced) = {
                let writer = log.writer.lock();
                (writer.file.clone(), writer.length, writer.synced)
            };
            if synced != length {
                file.sync_data().inspect_err(|error| log.report(Err(error)))?;
                log.writer.lock().synced = length;
            }
            Ok(())
        })
        .await
    }

    /// Runs for ever: watches the free space, recovers from failures, and syncs.
    pub async fn maintain(self: Arc<Self>) {
        loop {
            for _ in 0..4 {
                tokio::time::sleep(CHECK_EVERY).await;
                self.check();
            }
            let _ = self.sync().await;
        }
    }

    fn check(&self) {
        self.report(self.writer.lock().recover(&self.folder).as_ref().copied());
    }

    fn report(&self, state: Result<(), &io::Error>) {
        match (self.writable.swap(state.is_ok(), Ordering::Relaxed), state) {
            (true, Err(error)) => {
                tracing::error!("the audit log in {} cannot be written: {error}", self.folder.display())
            }
            (false, Ok(())) => tracing::info!("the audit log can be written again"),
            _ => {}
        }
    }
}

impl Writer {
    /// Continues the first chain that no other process is writing.
    fn open(folder: &Path) -> io::Result<Self> {
        disk::create_folder(folder)?;
        let mut backlog = Vec::new();
        for slot in 0..1000 {
            let path = folder.join(format!("chain{slot}-000001.jsonl"));
            let mut file = File::options().create(true).read(true).append(true).open(&path)?;
            match file.try_lock() {
                Err(std::fs::TryLockError::WouldBlock) => continue,
                locked => locked?,
            }
            let size = file.metadata()?.len();
            let mut tail = Vec::new();
            file.seek(SeekFrom::Start(size.saturating_sub(TAIL_BYTES)))?;
            file.read_to_end(&mut tail)?;
            let mut lines = tail.rsplit(|byte| *byte == b'\n');
            let torn = lines.next().unwrap_or_default().len() as u64;
            let Ok(chain) = lines.next().map_or(Ok(Chain::default()), Chain::ending_in) else {
                backlog.push(notice(&format!(
                    "the last event of chain{slot} was edited, so that chain is left as it is"
                )));
                continue;
            };
            if torn > 0 {
                file.set_len(size - torn)?;
                backlog.push(notice(&format!("removed an unfinished last line of {torn} bytes")));
            }
            let (file, length) = (Arc::new(file), size - torn);
            return Ok(Self {
                path,
                file,
                length,
                synced: length,
                chain,
                line: Vec::new(),
                backlog,
                lost: 0,
                removed: false,
            });
        }
        Err(io::Error::other("every chain is in use or damaged"))
    }

    /// Writes the whole line, or leaves the file and the chain as they were.
    fn append(&mut self, event: &Event) -> io::Result<()> {
        if self.removed {
            return Err(io::Error::other("its file was removed"));
        }
        let mut chain = self.chain.clone();
        self.line.clear();
        chain.append(event, &mut self.line);
        self.file.as_ref().write_all(&self.line).inspect_err(|_| drop(self.file.set_len(self.length)))?;
        (self.chain, self.length) = (chain, self.length + self.line.len() as u64);
        Ok(())
    }

    fn recover(&mut self, folder: &Path) -> io::Result<()> {
        self.removed |= !self.path.exists();
        if self.removed {
            let mut fresh = Self::open(folder)?;
            fresh.backlog.push(notice("the log was removed while in use"));
            fresh.backlog.append(&mut self.backlog);
            *self = Self { lost: self.lost, ..fresh };
        }
        if fs4::available_space(folder)? < LEAST_FREE_BYTES {
            return Err(io::Error::other("less than 1 MiB is free"));
        }
        if self.lost > 0 && self.backlog.len() <= BACKLOG {
            self.backlog
                .push(notice(&format!("{} events were lost while the log could not be written", self.lost)));
            self.lost = 0;
        }
        let (mut waiting, mut written) = (std::mem::take(&mut self.backlog), 0);
        let flushed = waiting.iter().try_for_each(|event| self.append(event).map(|()| written += 1));
        self.backlog = waiting.split_off(written);
        flushed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(log: &Log, text: &str) {
        log.write(&Event::notice(crate::random_id(), Timestamp::now(), text)).unwrap();
    }

    /// The notices of a chain, which must verify.
    fn read(data: &Path, slot: usize) -> Vec<String> {
        let (text, mut chain) = (
            std::fs::read_to_string(data.join(format!("audit/chain{slot}-000001.jsonl"))).unwrap(),
            Chain::default(),
        );
        let notice = |line: &str| {
            chain.follow(line.as_bytes()).unwrap();
            serde_json::from_str::<serde_json::Value>(line).unwrap()["notice"].as_str().unwrap().to_owned()
        };
        text.lines().map(notice).collect()
    }

    #[test]
    fn a_restart_continues_the_chain_and_records_a_torn_line() {
        let data = tempfile::tempdir().unwrap();
        let log = Log::open(data.path()).unwrap();
        write(&log, "first");
        log.writer.lock().file.as_ref().write_all(br#"{"v":1,"se"#).unwrap();
        drop(log);
        write(&Log::open(data.path()).unwrap(), "second");
        assert_eq!(read(data.path(), 0), ["first", "removed an unfinished last line of 10 bytes", "second"]);
    }

    #[test]
    fn two_writers_never_share_a_chain() {
        let data = tempfile::tempdir().unwrap();
        let logs = [Log::open(data.path()).unwrap(), Log::open(data.path()).unwrap()];
        std::thread::scope(|scope| {
            for log in logs.iter().cycle().take(4) {
                scope.spawn(|| (0..50).for_each(|_| write(log, "event")));
            }
        });
        assert_eq!([read(data.path(), 0).len(), read(data.path(), 1).len()], [100, 100]);
    }
}
