//! Writing the audit log. An event is with the operating system before its call is answered, so it
//! survives the process; it is on the disk within a second, and signed within ten.

mod receiver;
mod writer;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use jiff::Timestamp;
use parking_lot::Mutex;
pub use receiver::Receiver;
use tokio::sync::mpsc;
use toolgate_control::disk;
use toolgate_engine::audit::Event;
use toolgate_engine::keys::Keyring;
use writer::Writer;

use crate::metrics::AuditMetrics;

/// Calls stop while there is still room for the events of those in flight.
const LEAST_FREE_BYTES: u64 = 1 << 20;
/// How many events are kept in memory while the log cannot be written.
const BACKLOG: usize = 10_000;
const LARGEST_BATCH: usize = 64;
const CHECK_EVERY: Duration = Duration::from_millis(200);
const SIGN_EVERY: Duration = Duration::from_secs(10);

/// How the log is kept.
#[derive(Clone)]
pub struct Settings {
    /// The size at which a segment is finished and compressed.
    pub segment_bytes: u64,
    /// How long finished segments are kept, if not for ever.
    pub retention: Option<Duration>,
    /// Where events are also sent.
    pub receiver: Option<Receiver>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { segment_bytes: 64 << 20, retention: None, receiver: None }
    }
}

pub struct Log {
    folder: PathBuf,
    keys: Arc<Keyring>,
    settings: Settings,
    metrics: AuditMetrics,
    state: Mutex<State>,
    batch: Mutex<Batch>,
    writable: AtomicBool,
    /// Held while finished segments are compressed or deleted.
    tidying: Mutex<()>,
}

struct State {
    writer: Writer,
    backlog: Vec<Event>,
    lost: u64,
    outbox: Option<mpsc::Sender<Bytes>>,
}

/// Events that go into one write, and how that went.
#[derive(Default)]
struct Batch {
    events: Vec<Event>,
    written: Arc<OnceLock<bool>>,
}

fn notice(text: &str) -> Event {
    tracing::warn!("audit log: {text}");
    Event::notice(crate::random_id(), Timestamp::now(), text)
}

impl Log {
    pub fn open(
        data: &Path,
        keys: Arc<Keyring>,
        settings: Settings,
        metrics: AuditMetrics,
    ) -> io::Result<Arc<Self>> {
        let (folder, mut backlog) = (data.join(toolgate_control::audit::FOLDER), Vec::new());
        let writer = Writer::open(&folder, &keys, &mut backlog)?;
        let state = Mutex::new(State { writer, backlog, lost: 0, outbox: None });
        let log = Self {
            folder,
            keys,
            settings,
            metrics,
            state,
            batch: Mutex::default(),
            writable: AtomicBool::new(true),
            tidying: Mutex::default(),
        };
        log.report(log.recover());
        Ok(Arc::new(log))
    }

    /// What tells this gateway from the others of its data folder.
    pub fn name(&self) -> String {
        format!("gateway-{}", self.state.lock().writer.segment.slot)
    }

    /// Whether an event is likely to be written. Asked before a tool runs.
    pub fn is_writable(&self) -> bool {
        self.writable.load(Ordering::Relaxed)
    }

    fn append(&self, state: &mut State, events: &[Event]) -> io::Result<()> {
        let lines = state.writer.append(events)?;
        self.metrics.bytes.inc_by(lines.len() as u64);
        if let Some(outbox) = &state.outbox {
            for line in lines.split(|byte| *byte == b'\n').take(events.len()) {
                let sent = outbox.try_reserve().map(|place| place.send(Bytes::copy_from_slice(line)));
                self.metrics.unsent.inc_by(u64::from(sent.is_err()));
            }
        }
        Ok(())
    }

    /// Writes all of these events, and says so; or else none.
    pub fn write(&self, events: &[Event]) -> bool {
        let written = self.append(&mut self.state.lock(), events);
        written.map_err(|error| self.report(Err(error))).is_ok()
    }

    /// Lets the other calls that are about to end catch up, so that one write serves them all.
    pub async fn write_in_company(&self, event: Event) -> bool {
        let (written, is_full) = {
            let mut batch = self.batch.lock();
            batch.events.push(event);
            (batch.written.clone(), batch.events.len() >= LARGEST_BATCH)
        };
        if !is_full {
            tokio::task::yield_now().await;
        }
        *written.get_or_init(|| {
            let batch = std::mem::take(&mut *self.batch.lock());
            self.write(&batch.events)
        })
    }

    /// Writes an event now, and says so; or else keeps it until the log recovers.
    pub fn write_or_keep(&self, event: Event) -> bool {
        if self.write(std::slice::from_ref(&event)) {
            return true;
        }
        let mut state = self.state.lock();
        if state.backlog.len() < BACKLOG {
            state.backlog.push(event);
        } else {
            state.lost += 1;
            self.metrics.lost.inc();
        }
        false
    }

    /// Waits until all that was written is on the disk, and says whether it is.
    pub async fn sync(self: &Arc<Self>) -> bool {
        self.off_thread(|log| log.flush(false)).await
    }

    /// Syncs and signs what was written, and lets the receiver have the last of it.
    pub async fn close(self: &Arc<Self>) -> bool {
        self.state.lock().outbox = None;
        self.off_thread(|log| log.flush(true)).await
    }

    async fn off_thread(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> io::Result<()> + Send + 'static,
    ) -> bool {
        let log = self.clone();
        disk::blocking(move || work(&log)).await.map_err(|error| self.report(Err(error))).is_ok()
    }

    /// Only what is on the disk is signed, so that a power cut never looks like a truncation.
    fn flush(&self, signs: bool) -> io::Result<()> {
        let point = self.state.lock().writer.point();
        point.sync()?;
        let signed = self.state.lock().writer.reached(point, signs)?;
        signed.map_or(Ok(()), |checkpoints| checkpoints.sync_data())
    }

    /// Starts the work in the background, and answers the task that ends once the receiver has had all.
    pub fn start(self: &Arc<Self>) -> Option<tokio::task::JoinHandle<()>> {
        tokio::spawn(self.clone().maintain());
        let (outbox, task) = self.settings.receiver.clone()?.start(self.metrics.unsent.clone());
        self.state.lock().outbox = Some(outbox);
        Some(task)
    }

    /// Runs for ever: watches the free space, recovers from failures, syncs, signs and rotates.
    async fn maintain(self: Arc<Self>) {
        let mut signed = Instant::now();
        for round in 0u64.. {
            let is_full = self.is_writable() && self.state.lock().writer.is_full(self.settings.segment_bytes);
            let rotated =
                is_full && self.sync().await && self.off_thread(|log| log.state.lock().writer.rotate()).await;
            if rotated || round % 3000 == 0 {
                let log = self.clone();
                tokio::task::spawn_blocking(move || log.tidy());
            }
            tokio::time::sleep(CHECK_EVERY).await;
            self.report(self.recover());
            if round % 4 == 3 && self.state.lock().writer.is_unsigned() {
                let signs = signed.elapsed() >= SIGN_EVERY;
                self.off_thread(move |log| log.flush(signs)).await;
                signed = if signs { Instant::now() } else { signed };
            }
        }
    }

    /// Deletes what is past the retention, and compresses the other finished segments.
    fn tidy(&self) {
        let _only_us = self.tidying.lock();
        let work = || {
            let open = self.state.lock().writer.segment.clone();
            if let Some(oldest) = self
                .settings
                .retention
                .map(|retention| writer::oldest_within(&open, retention))
                .transpose()?
            {
                self.flush(false)?;
                self.state.lock().writer.give_up_before(oldest)?;
                writer::delete_before(&open.numbered(oldest))?;
            }
            writer::compress_before(&open)
        };
        if let Err(error) = work() {
            self.metrics.errors.inc();
            tracing::warn!("cannot compress or delete the audit log's finished segments: {error}");
        }
    }

    fn recover(&self) -> io::Result<()> {
        let free = fs4::available_space(
            self.folder.parent().filter(|_| !self.folder.exists()).unwrap_or(&self.folder),
        )?;
        self.metrics.free_bytes.set(free.try_into().unwrap_or(i64::MAX));
        let state = &mut *self.state.lock();
        if state.writer.was_removed() {
            state.writer = Writer::open(&self.folder, &self.keys, &mut state.backlog)?;
            state.backlog.push(notice("the log was removed while in use"));
        }
        if free < LEAST_FREE_BYTES {
            return Err(io::Error::other("less than 1 MiB is free"));
        }
        if state.lost > 0 && state.backlog.len() <= BACKLOG {
            let lost = std::mem::take(&mut state.lost);
            state
                .backlog
                .push(notice(&format!("{lost} events were lost while the log could not be written")));
        }
        let (mut waiting, mut written) = (std::mem::take(&mut state.backlog), 0);
        let flushed = waiting
            .chunks(LARGEST_BATCH)
            .try_for_each(|events| self.append(state, events).map(|()| written += events.len()));
        state.backlog = waiting.split_off(written);
        flushed
    }

    fn report(&self, state: io::Result<()>) {
        self.metrics.errors.inc_by(u64::from(state.is_err()));
        match (self.writable.swap(state.is_ok(), Ordering::Relaxed), state) {
            (true, Err(error)) => {
                tracing::error!("the audit log in {} cannot be written: {error}", self.folder.display())
            }
            (false, Ok(())) => tracing::info!("the audit log can be written again"),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests;
