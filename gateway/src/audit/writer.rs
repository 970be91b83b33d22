//! One chain's files: continuing it, signing it, and finishing its segments.

use std::fs::{File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use toolgate_control::audit::{Segment, segments};
use toolgate_control::disk;
use toolgate_engine::audit::{Chain, Checkpoint, Event, Place};
use toolgate_engine::keys::{AuditKey, Keyring};

use super::notice;

/// Far more than the longest event.
const TAIL_BYTES: u64 = 1 << 20;
/// The retention deletes whole segments, so even a quiet gateway must finish them.
const LONGEST_SEGMENT: Duration = Duration::from_secs(24 * 3600);

pub struct Writer {
    pub segment: Segment,
    place: Place,
    key: Arc<AuditKey>,
    begun: Timestamp,
    events: Lines,
    checkpoints: Lines,
    chain: Chain,
    /// The chain as far as it is on the disk, and the number of the last event that is signed.
    synced: Chain,
    signed: u64,
    lines: Vec<u8>,
    /// Keeps other processes off the chain.
    lock: Option<File>,
}

/// A file that holds only whole lines.
struct Lines {
    file: Arc<File>,
    length: u64,
}

impl Lines {
    /// Also answers the last line, and how long an unfinished one after it was.
    fn open(path: &Path) -> io::Result<(Self, Option<Vec<u8>>, u64)> {
        let mut file = File::options().create(true).read(true).append(true).open(path)?;
        let (size, mut tail) = (file.metadata()?.len(), Vec::new());
        file.seek(SeekFrom::Start(size.saturating_sub(TAIL_BYTES)))?;
        file.read_to_end(&mut tail)?;
        let mut lines = tail.rsplit(|byte| *byte == b'\n');
        let torn = lines.next().unwrap_or_default().len() as u64;
        Ok((Self { file: Arc::new(file), length: size - torn }, lines.next().map(<[u8]>::to_vec), torn))
    }

    /// Writes all of the lines, or leaves the file as it was.
    fn add(&mut self, lines: &[u8]) -> io::Result<()> {
        self.file.as_ref().write_all(lines).inspect_err(|_| drop(self.file.set_len(self.length)))?;
        self.length += lines.len() as u64;
        Ok(())
    }

    fn sign(&mut self, place: &Place, chain: &Chain, key: &AuditKey) -> io::Result<()> {
        let checkpoint = Checkpoint::sign(place, chain, Timestamp::now(), key).to_json();
        self.add(format!("{checkpoint}\n").as_bytes())?;
        // A log collector keeps a copy out of this machine's reach. A terminal keeps none.
        if !io::IsTerminal::is_terminal(&io::stderr()) {
            tracing::info!("audit checkpoint {checkpoint}");
        }
        Ok(())
    }
}

/// How far the chain had come at some moment.
pub struct Point {
    chain: Chain,
    /// Its file, unless that was on the disk already.
    unsynced: Option<Arc<File>>,
}

impl Point {
    pub fn sync(&self) -> io::Result<()> {
        self.unsynced.as_ref().map_or(Ok(()), |file| file.sync_data())
    }
}

impl Writer {
    /// Continues the first chain that no other process is writing and that nobody has tampered with.
    pub fn open(folder: &Path, keys: &Keyring, notices: &mut Vec<Event>) -> io::Result<Self> {
        disk::create_folder(folder)?;
        for slot in 0..1000 {
            let lock =
                File::options().create(true).append(true).open(folder.join(format!(".chain{slot}.lock")))?;
            match lock.try_lock() {
                Err(TryLockError::WouldBlock) => continue,
                locked => locked?,
            }
            let number = segments(folder)?.get(&slot).and_then(|numbers| numbers.last().copied());
            match Self::resume(
                Segment { folder: folder.into(), slot, number: number.unwrap_or(1) },
                keys,
                notices,
            )? {
                Some(writer) => return Ok(Self { lock: Some(lock), ..writer }),
                None => notices.push(notice(&format!(
                    "the end of chain{slot} was changed, so that chain is left as it is"
                ))),
            }
        }
        Err(io::Error::other("every chain is in use or damaged"))
    }

    fn resume(mut segment: Segment, keys: &Keyring, notices: &mut Vec<Event>) -> io::Result<Option<Self>> {
        let Ok(mut signed) = segment.checkpoints() else { return Ok(None) };
        // A rotation that could not sign its new segment leaves an empty file.
        if signed.is_empty() && segment.number > 1 && !segment.plain().exists() && !segment.packed().exists()
        {
            disk::remove(&segment.signed())?;
            segment.number -= 1;
            signed = segment.checkpoints().unwrap_or_default();
        }
        let ((events, last_line, torn), (checkpoints, ..)) =
            (Lines::open(&segment.plain())?, Lines::open(&segment.signed())?);
        let is_ours = |one: &&Checkpoint| keys.audit_keys().any(|key| key.public == one.key);
        let (place, vouched) = match signed.last() {
            None if last_line.is_none() && segment.number == 1 => (
                Place { chain: format!("{:032x}", rand::random::<u128>()), segment: 1, oldest: 1 },
                Some(Chain::default()),
            ),
            None => return Ok(None),
            Some(last) => (last.place.clone(), Some(last).filter(is_ours).and_then(Checkpoint::end)),
        };
        let chain = match last_line {
            Some(line) => Chain::ending_in(&line, keys.audit_keys().map(AsRef::as_ref)).ok(),
            None => signed.first().map_or(Some(Chain::default()), Checkpoint::end),
        };
        let Some((chain, _)) =
            chain.zip(vouched).filter(|(chain, vouched)| chain.seq() > vouched.seq() || chain == vouched)
        else {
            return Ok(None);
        };
        [&events, &checkpoints].iter().try_for_each(|lines| lines.file.set_len(lines.length))?;
        notices
            .extend((torn > 0).then(|| notice(&format!("removed an unfinished last line of {torn} bytes"))));
        let mut writer = Self {
            begun: signed.first().map_or_else(Timestamp::now, |first| first.time),
            key: keys.audit_key().clone(),
            synced: chain.clone(),
            signed: chain.seq(),
            lines: Vec::new(),
            lock: None,
            segment,
            place,
            events,
            checkpoints,
            chain,
        };
        // This also says which key the next lines are by.
        writer.events.file.sync_data()?;
        writer.sign()?.sync_data()?;
        disk::sync_folder(&writer.segment.folder)?;
        Ok(Some(writer))
    }

    /// Writes all of their lines and answers them, or leaves the file and the chain as they were.
    pub fn append(&mut self, events: &[Event]) -> io::Result<&[u8]> {
        if self.lock.is_none() {
            return Err(io::Error::other("its file was removed"));
        }
        let mut chain = self.chain.clone();
        self.lines.clear();
        events.iter().for_each(|event| chain.append(event, &self.key, &mut self.lines));
        self.events.add(&self.lines)?;
        self.chain = chain;
        Ok(&self.lines)
    }

    /// Whether writing on would keep nothing.
    pub fn was_removed(&mut self) -> bool {
        self.lock.take_if(|_| !self.segment.plain().exists());
        self.lock.is_none()
    }

    pub fn is_unsigned(&self) -> bool {
        self.signed < self.chain.seq()
    }

    pub fn is_full(&self, bytes: u64) -> bool {
        self.events.length >= bytes
            || self.events.length > 0 && Timestamp::now() > self.begun + LONGEST_SEGMENT
    }

    pub fn point(&self) -> Point {
        Point {
            chain: self.chain.clone(),
            unsynced: (self.synced != self.chain).then(|| self.events.file.clone()),
        }
    }

    /// Notes that a point is on the disk. If it `signs` anything, it answers the file to sync.
    pub fn reached(&mut self, point: Point, signs: bool) -> io::Result<Option<Arc<File>>> {
        if (self.synced.seq()..=self.chain.seq()).contains(&point.chain.seq()) {
            self.synced = point.chain;
        }
        (signs && self.signed < self.synced.seq()).then(|| self.sign()).transpose()
    }

    fn sign(&mut self) -> io::Result<Arc<File>> {
        self.checkpoints.sign(&self.place, &self.synced, &self.key)?;
        self.signed = self.synced.seq();
        Ok(self.checkpoints.file.clone())
    }

    /// Goes on in a new segment, whose first checkpoint vouches for the end of this one.
    pub fn rotate(&mut self) -> io::Result<()> {
        self.point().sync()?;
        let (segment, place) = (
            self.segment.numbered(self.segment.number + 1),
            Place { segment: self.segment.number + 1, ..self.place.clone() },
        );
        let begin = || {
            let (mut checkpoints, ..) = Lines::open(&segment.signed())?;
            checkpoints.sign(&place, &self.chain, &self.key)?;
            checkpoints.file.sync_data()?;
            let (events, ..) = Lines::open(&segment.plain())?;
            disk::sync_folder(&segment.folder).map(|()| (events, checkpoints))
        };
        (self.events, self.checkpoints) = begin().inspect_err(|_| drop(remove(&segment)))?;
        (self.segment, self.place, self.begun) = (segment, place, Timestamp::now());
        (self.synced, self.signed) = (self.chain.clone(), self.chain.seq());
        Ok(())
    }

    /// Signs that the segments before this one may go.
    pub fn give_up_before(&mut self, oldest: u64) -> io::Result<()> {
        if oldest > self.place.oldest {
            let before = std::mem::replace(&mut self.place.oldest, oldest);
            self.sign().and_then(|file| file.sync_data()).inspect_err(|_| self.place.oldest = before)?;
        }
        Ok(())
    }
}

fn before(segment: &Segment) -> io::Result<impl Iterator<Item = Segment>> {
    let numbers = segments(&segment.folder)?.remove(&segment.slot).unwrap_or_default();
    Ok(numbers.into_iter().filter(|number| *number < segment.number).map(|number| segment.numbered(number)))
}

fn remove(segment: &Segment) -> io::Result<()> {
    [segment.plain(), segment.packed(), segment.signed()].iter().try_for_each(|path| disk::remove(path))
}

/// The first segment that may hold an event younger than `retention`.
pub fn oldest_within(open: &Segment, retention: Duration) -> io::Result<u64> {
    let began_earlier = |segment: &Segment| {
        segment
            .checkpoints()
            .is_ok_and(|all| all.first().is_some_and(|first| first.time + retention < Timestamp::now()))
    };
    Ok(before(open)?
        .chain([open.clone()])
        .take_while(began_earlier)
        .last()
        .map_or(1, |segment| segment.number))
}

pub fn delete_before(oldest: &Segment) -> io::Result<()> {
    before(oldest)?.try_for_each(|segment| remove(&segment))
}

pub fn compress_before(open: &Segment) -> io::Result<()> {
    for segment in before(open)?.filter(|segment| segment.plain().exists()) {
        disk::replace_with(&segment.packed(), |packed| {
            zstd::stream::copy_encode(File::open(segment.plain())?, packed, 1)
        })?;
        disk::remove(&segment.plain())?;
    }
    Ok(())
}
