//! Reading several chains as one log, in order of time and in constant memory.

use std::fs::File;
use std::io::{self, BufRead, Read, Seek, SeekFrom};
use std::path::Path;

use jiff::Timestamp;

use super::{Progress, Segment, segments};

/// Lines of events. After it has run out, a source may have more later.
pub type Source = Box<dyn Iterator<Item = io::Result<String>> + Send>;

struct Reader {
    segment: Segment,
    events: Option<Box<dyn BufRead + Send>>,
    /// The start of a line that is still being written.
    line: Vec<u8>,
    progress: Progress,
}

impl Reader {
    fn read_line(&mut self) -> io::Result<Option<String>> {
        if self.events.is_none() {
            self.events = self.segment.open(&self.progress)?;
        }
        self.events.as_mut().map(|events| events.read_until(b'\n', &mut self.line)).transpose()?;
        let is_whole = self.line.pop_if(|last| *last == b'\n').is_some();
        is_whole
            .then(|| String::from_utf8(std::mem::take(&mut self.line)).map_err(io::Error::other))
            .transpose()
    }

    fn advance(&mut self) -> io::Result<Option<String>> {
        loop {
            if let Some(line) = self.read_line()? {
                return Ok(Some(line));
            }
            let numbers = segments(&self.segment.folder)?.remove(&self.segment.slot).unwrap_or_default();
            let Some(next) = numbers.range(self.segment.number + 1..).next() else { return Ok(None) };
            // It may have grown just before it was finished.
            if let Some(line) = self.read_line()? {
                return Ok(Some(line));
            }
            (self.segment.number, self.events, self.line) = (*next, None, Vec::new());
        }
    }
}

impl Iterator for Reader {
    type Item = io::Result<String>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().map_err(|error| io::Error::other(format!("{}: {error}", self.segment))).transpose()
    }
}

/// A source for each chain in a log's folder, without the segments that ended before `since`.
pub fn chains(folder: &Path, since: Option<Timestamp>, progress: &Progress) -> io::Result<Vec<Source>> {
    let open = |(slot, numbers): (u32, std::collections::BTreeSet<u64>)| {
        let mut each = numbers.into_iter().map(|number| Segment { folder: folder.into(), slot, number });
        let began_earlier = |segment: &Segment| {
            since.is_some_and(|since| {
                segment.checkpoints().is_ok_and(|all| all.first().is_some_and(|one| one.time < since))
            })
        };
        let first = each.next()?;
        let segment = each.take_while(began_earlier).last().unwrap_or(first);
        Some(Box::new(Reader { segment, events: None, line: Vec::new(), progress: progress.clone() })
            as Source)
    };
    Ok(segments(folder)?.into_iter().filter_map(open).collect())
}

/// The whole lines in the last `bytes` of each chain's open segment.
pub fn latest(folder: &Path, bytes: u64) -> io::Result<String> {
    let mut lines = Vec::new();
    for (slot, numbers) in segments(folder)? {
        let segment = Segment { folder: folder.into(), slot, number: numbers.last().copied().unwrap_or(1) };
        let (Ok(mut file), mut tail) = (File::open(segment.plain()), Vec::new()) else { continue };
        let start = file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(bytes)))?;
        file.take(bytes).read_to_end(&mut tail)?;
        let whole = tail.split_inclusive(|byte| *byte == b'\n').skip(usize::from(start > 0));
        whole.filter(|line| line.ends_with(b"\n")).for_each(|line| lines.extend_from_slice(line));
    }
    String::from_utf8(lines).map_err(io::Error::other)
}

/// The earliest line of several sources each time.
pub struct Merged(Vec<Head>);

struct Head {
    source: Source,
    next: Option<(Option<Timestamp>, String)>,
    has_run_out: bool,
}

impl Merged {
    /// Reads nothing yet.
    pub fn of(sources: Vec<Source>) -> Self {
        Self(sources.into_iter().map(|source| Head { source, next: None, has_run_out: false }).collect())
    }

    fn advance(&mut self) -> io::Result<Option<String>> {
        let is_alone = self.0.len() == 1;
        for head in self.0.iter_mut().filter(|head| head.next.is_none() && !head.has_run_out) {
            let time = |line: &str| line.split_once(r#""time":""#)?.1.split_once('"')?.0.parse().ok();
            head.next = head
                .source
                .next()
                .transpose()?
                .map(|line| ((!is_alone).then(|| time(&line)).flatten(), line));
            head.has_run_out = head.next.is_none();
        }
        let waiting = self.0.iter_mut().filter(|head| head.next.is_some());
        let line = waiting
            .min_by_key(|head| head.next.as_ref().map(|(time, _)| *time))
            .and_then(|head| head.next.take());
        if line.is_none() {
            self.0.iter_mut().for_each(|head| head.has_run_out = false);
        }
        Ok(line.map(|(_, line)| line))
    }
}

impl Iterator for Merged {
    type Item = io::Result<String>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().transpose()
    }
}
