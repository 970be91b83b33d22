//! Checking that a log is whole and is the gateway's own, in constant memory.

use std::collections::BTreeSet;
use std::io::BufRead;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use toolgate_engine::audit::{Chain, Checkpoint};
use toolgate_engine::keys::{AuditKey, Keyring};

use super::{Progress, Segment, segments};

/// What a log is checked against.
pub struct Trust {
    /// The gateway's own keys, which also vouch for events since the last checkpoint.
    pub keyring: Option<Keyring>,
    /// Further public keys, in hex.
    pub public: Vec<String>,
    /// Checkpoints that were kept elsewhere.
    pub outside: Vec<Checkpoint>,
}

/// A chain that is whole.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Verified {
    /// What its files are called.
    pub name: String,
    /// Its id, as checkpoints name it.
    pub chain: String,
    /// How many events were read.
    pub events: u64,
    /// How many before them the retention has deleted.
    pub expired: u64,
    /// How many at the end nothing vouches for, since only a public key was given.
    pub unsigned: u64,
    /// How many checkpoints from elsewhere it agrees with.
    pub outside: usize,
    /// The size of a last line that is unfinished.
    pub torn_bytes: usize,
}

impl Trust {
    fn own_key(&self, checkpoint: &Checkpoint) -> Option<&AuditKey> {
        self.keyring.as_ref()?.audit_keys().find(|key| key.public == checkpoint.key).map(AsRef::as_ref)
    }

    /// The chain that a checkpoint vouches for.
    fn check(&self, checkpoint: &Checkpoint) -> Result<Chain> {
        let Checkpoint { seq, key, .. } = checkpoint;
        let end = checkpoint.end().with_context(|| format!("the checkpoint at event {seq} was edited"))?;
        ensure!(
            self.own_key(checkpoint).is_some() || self.public.contains(key),
            "event {} and what follows are signed by an unknown key, {}",
            seq + 1,
            toolgate_engine::text::inert(key)
        );
        Ok(end)
    }
}

/// Checks each chain in a log's folder. An error names the first bad event.
pub fn verify(folder: &Path, trust: &Trust, progress: &Progress) -> Result<Vec<Result<Verified>>> {
    let each = segments(folder)?.into_iter().map(|(slot, numbers)| {
        let mut walk =
            Walk { trust, chain: Chain::default(), key: None, oldest: 1, verified: Verified::default() };
        walk.verified.name = format!("chain{slot}");
        walk.chain(&Segment { folder: folder.into(), slot, number: 1 }, &numbers, progress)?;
        Ok(walk.verified)
    });
    Ok(each.collect())
}

struct Walk<'a> {
    trust: &'a Trust,
    chain: Chain,
    /// The key of the latest checkpoint, which wrote the lines after it.
    key: Option<&'a AuditKey>,
    oldest: u64,
    verified: Verified,
}

impl Walk<'_> {
    fn chain(&mut self, any: &Segment, numbers: &BTreeSet<u64>, progress: &Progress) -> Result<()> {
        let (Some(&present), Some(&last)) = (numbers.first(), numbers.last()) else { return Ok(()) };
        // A deletion by the retention is signed before it starts, and may not have finished.
        let newest = any.numbered(last).checkpoints().unwrap_or_default().pop();
        let first =
            newest.filter(|one| self.trust.check(one).is_ok()).map_or(present, |one| one.place.oldest);
        // But `show` reads whatever is there, so all of it must be part of the chain.
        let has_events = |number: &u64| {
            [Segment::plain, Segment::packed].iter().any(|file| file(&any.numbered(*number)).exists())
        };
        let first = numbers.iter().copied().find(has_events).map_or(first, |lowest| lowest.min(first));
        for number in first..=last {
            let segment = any.numbered(number);
            self.segment(&segment, number == first, number == last, progress)
                .with_context(|| segment.to_string())?;
        }
        let later = self.trust.outside.iter().filter(|one| one.place.chain == self.verified.chain);
        if let Some(furthest) = later.filter(|one| one.place.segment > last).max_by_key(|one| one.seq) {
            self.trust.check(furthest)?;
            bail!("{}: {}", any.numbered(last + 1), self.cut_short(furthest));
        }
        ensure!(first <= self.oldest, "{}: the segment is missing", any.numbered(self.oldest));
        Ok(())
    }

    fn cut_short(&self, checkpoint: &Checkpoint) -> String {
        let Checkpoint { seq, time, .. } = checkpoint;
        format!(
            "event {} is missing: the log is cut short, and had reached event {seq} at {time:.0}",
            self.chain.seq() + 1
        )
    }

    fn segment(
        &mut self,
        segment: &Segment,
        is_first: bool,
        is_last: bool,
        progress: &Progress,
    ) -> Result<()> {
        // Read first, so that none is ahead of a file that is still being written.
        let mut checkpoints = segment.checkpoints()?;
        let (events, next) = (segment.open(progress)?, self.chain.seq() + 1);
        let Some(opening) = checkpoints.first() else {
            bail!(
                "event {next} {}",
                if events.is_some() {
                    "is not signed: the segment has no checkpoint"
                } else {
                    "is missing, with its whole segment"
                }
            );
        };
        if is_first {
            self.verified.chain = opening.place.chain.clone();
            self.chain = if segment.number == 1 { Chain::default() } else { self.trust.check(opening)? };
            self.verified.expired = self.chain.seq();
        }
        ensure!(
            opening.seq <= self.chain.seq() || !is_first,
            "event 1 is not signed: the first checkpoint is missing"
        );
        ensure!(opening.seq <= self.chain.seq(), "{}", self.cut_short(opening));
        let is_here =
            |one: &&Checkpoint| one.place.chain == self.verified.chain && one.place.segment == segment.number;
        let outside: Vec<_> = self.trust.outside.iter().filter(is_here).cloned().collect();
        self.verified.outside += outside.len();
        checkpoints.extend(outside);
        checkpoints.sort_by_key(|one| (one.seq, one.time));

        let (mut checkpoints, mut line) = (checkpoints.iter().peekable(), Vec::new());
        // A segment is signed a moment before its file is made.
        ensure!(
            events.is_some() || is_last,
            "event {} is missing, with its whole segment",
            self.chain.seq() + 1
        );
        let mut events = events.unwrap_or_else(|| Box::new(std::io::empty()));
        for number in 1.. {
            while let Some(due) = checkpoints.next_if(|one| one.seq <= self.chain.seq()) {
                self.agree(due, segment)?;
            }
            line.clear();
            let place = format_args!("line {number}: event {}", self.chain.seq() + 1);
            events
                .read_until(b'\n', &mut line)
                .map_err(|error| anyhow!("{place} cannot be read: {error}"))?;
            let Some(whole) = line.strip_suffix(b"\n") else { break };
            let seq = self.chain.seq() + 1;
            self.chain
                .follow(whole, self.key)
                .map_err(|broken| anyhow!("line {number}: event {seq} is bad: {broken}"))?;
            self.verified.events += 1;
            self.verified.unsigned += u64::from(self.key.is_none());
        }
        self.verified.torn_bytes = line.len();
        ensure!(line.is_empty() || is_last, "event {} is bad: it is cut short", self.chain.seq() + 1);
        checkpoints
            .last()
            .map_or(Ok(()), |furthest| self.trust.check(furthest).and(Err(anyhow!(self.cut_short(furthest)))))
    }

    fn agree(&mut self, checkpoint: &Checkpoint, segment: &Segment) -> Result<()> {
        let (end, place) = (self.trust.check(checkpoint)?, &checkpoint.place);
        let (from, to) = (self.chain.seq() - self.verified.unsigned + 1, self.chain.seq());
        ensure!(
            place.chain == self.verified.chain && place.segment == segment.number,
            "event {} is bad: its segment belongs elsewhere",
            to + 1
        );
        ensure!(
            end == self.chain,
            "event {}, or one up to event {to}, is bad: the chain is not the one that was signed",
            from.min(to)
        );
        (self.key, self.oldest, self.verified.unsigned) = (self.trust.own_key(checkpoint), place.oldest, 0);
        Ok(())
    }
}
