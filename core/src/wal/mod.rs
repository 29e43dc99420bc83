//! The write-ahead log: Raft's entries and votes, and the only fsync on the write path.
//!
//! Changes are visible at once and queue in memory. [`Wal::poll_job`] cuts everything queued into one
//! write, and the next begins only when that one is synced. This is group commit: the slower the disk,
//! the more each fsync carries. `ahead` has the next write ready by then.
//!
//! Writes go to numbered files that already have their full size, as zeros or as the contents of a
//! released file. A write is padded to the end of a page, the unit that the system writes back, so no page is
//! written again once it is synced. A crash can therefore harm only the last write, and anything else is damage.
//!
//! `sector` and `format` lay out the bytes, `job` writes them, and `scan` and `recover` read them back.
//! `index` is what stays in memory. A disk that undoes its last synced write is outside the fault model.

mod ahead;
mod entry;
mod format;
mod index;
mod inspect;
mod job;
mod recover;
mod scan;
mod sector;

use std::collections::VecDeque;
use std::mem;
use std::ops::{Range, RangeInclusive};

pub use entry::{Entry, HardState, Synced};
pub use inspect::Inspected;
pub use job::{WalCheck, WalDone, WalJob};
pub use recover::Losses;

use self::ahead::Handover;
use self::format::{FIRST_WRITE, Header, SPARE, Summary, file_name, sequence_of};
use self::index::Index;
use self::job::{FileStart, Task, Write};
use self::recover::Recovered;
use self::sector::{PAYLOAD_BYTES, SECTOR_BYTES, Stretch};
use crate::codec;
use crate::disk::Files;
use crate::fault::Fault;
use crate::limits::Limits;
use crate::model::{EntryId, RaftIndex, Term, Timestamp};

const SET_ASIDE_PREFIX: &str = "damaged-";

/// A checkpoint releases a few files at once. Keeping them saves zero-filling as many soon after.
const RECYCLED_FILES: RangeInclusive<usize> = 2..=8;

/// Against `wal_retained_bytes` a file counts as at least one part in this many of a full one. That bounds
/// the number of small files that restarts leave.
const SMALL_FILE_PARTS: u32 = 16;

/// The size of the file that recovery starts when a full one does not fit.
const CRAMPED_FILE_SECTORS: u32 = 64;

/// A file, and the sector after its last write.
#[derive(Clone, Copy, Debug, Default)]
struct FileUse {
    sequence: u64,
    end: u32,
}

/// The one write that may be unfinished.
enum Writing {
    Nothing,
    /// A job has it.
    Out,
    /// It found the disk full, and will be tried again unchanged, as some of its sectors may be written.
    Refused(Write),
}

/// The state of the next file.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Spare {
    Absent,
    /// A job is making it, or giving it its name.
    Busy,
    Ready,
    /// There was no room for it, so the write that needs it will make it.
    Deferred,
}

/// A node's Raft log and hard state. Only [`Wal::finish`] says what is durable.
pub struct Wal {
    files: Files,
    file_sectors: u32,
    page_sectors: u32,
    retained_bytes: u64,
    recycled_files: usize,
    /// The most that is cut ahead.
    ahead_bytes: usize,

    index: Index,
    hard_state: HardState,
    /// Whether something has changed since the last write was cut.
    is_dirty: bool,
    writing: Writing,
    /// Set while a write has been cut ahead, and is not known to be out: the last entry before its own.
    ahead_after: Option<RaftIndex>,
    handover: Handover,
    /// Whether the last attempt at a write found the disk full.
    is_short_of_room: bool,

    /// Oldest first. The last takes the writes.
    kept_files: VecDeque<FileUse>,
    /// The size of the last.
    newest_sectors: u32,
    /// Where the last synced write ends.
    synced: FileUse,
    /// Files that are no longer kept, oldest first.
    released: VecDeque<u64>,
    /// The oldest file that recovery would read. Released files stay untouched until this passes them.
    oldest_needed: u64,
    /// The newest file that is damaged, or holds what must be purged. It and those before it go as soon as they can, and
    /// are not recycled.
    condemned: u64,
    /// Whether the spare may have been made from one of those.
    is_spare_condemned: bool,
    /// The commit index in the last write.
    written_commit: RaftIndex,
    spare: Spare,
    is_housekeeping: bool,

    /// Set once the disk's contents are unknown.
    fatal: Option<Fault>,
}

fn sequences(files: &Files) -> Result<Vec<u64>, Fault> {
    let mut found: Vec<u64> = files.list()?.iter().filter_map(|name| sequence_of(name)).collect();
    found.sort_unstable();
    Ok(found)
}

impl Wal {
    /// Whether the directory holds a WAL.
    pub fn exists(files: &Files) -> Result<bool, Fault> {
        Ok(!sequences(files)?.is_empty())
    }

    /// Renames every WAL file to `damaged-wal-…`, in place of any that were set aside before.
    pub fn set_aside(files: &Files) -> Result<(), Fault> {
        let found = sequences(files)?;
        if !found.is_empty() {
            Self::remove_old(files, 0)?;
        }
        for name in found.into_iter().map(file_name) {
            files.rename(&name, &format!("{SET_ASIDE_PREFIX}{name}"))?;
        }
        files.remove(SPARE)?;
        files.sync_dir()
    }

    /// Removes the files that have been set aside, and those up to `last`, which the WAL [has left](Wal::has_left).
    pub fn remove_old(files: &Files, last: u64) -> Result<(), Fault> {
        let is_old = |name: &&String| match name.strip_prefix(SET_ASIDE_PREFIX) {
            Some(name) => sequence_of(name).is_some(),
            None => sequence_of(name).is_some_and(|sequence| sequence <= last),
        };
        files.list()?.iter().filter(is_old).try_for_each(|name| files.remove(name))
    }

    /// Recovers the WAL, or makes an empty one. This blocks, and all that it returns is durable.
    pub fn open(files: Files, limits: &Limits) -> Result<Self, Fault> {
        Self::open_despite(Losses::default(), files, limits)
    }

    /// As [`Wal::open`], leaving out damage that `losses` allows.
    pub fn open_despite(losses: Losses, files: Files, limits: &Limits) -> Result<Self, Fault> {
        // The new file must not outlast a name that it builds on.
        files.sync_dir()?;
        let found = sequences(&files)?;
        let Recovered { summary, carried, slots, kept_files } = match found.last() {
            Some(&newest) => recover::recover(&files, newest, losses)?,
            None => Recovered::default(),
        };
        let mut wal = Self {
            files,
            file_sectors: u32::try_from(limits.wal_file_bytes / SECTOR_BYTES).unwrap_or(u32::MAX),
            page_sectors: (limits.page_bytes / SECTOR_BYTES).max(1) as u32,
            retained_bytes: limits.wal_retained_bytes as u64,
            recycled_files: (limits.checkpoint_bytes / limits.wal_file_bytes.max(1) + 1)
                .clamp(*RECYCLED_FILES.start(), *RECYCLED_FILES.end()),
            ahead_bytes: limits.batch_bytes / 2,
            index: Index::new(summary.base, slots, limits.wal_cache_bytes),
            hard_state: summary.hard_state,
            is_dirty: true,
            writing: Writing::Nothing,
            ahead_after: None,
            handover: Handover::default(),
            is_short_of_room: false,
            kept_files,
            // With no room, the first write starts a new file.
            newest_sectors: 0,
            synced: FileUse::default(),
            released: VecDeque::new(),
            oldest_needed: summary.oldest_file,
            condemned: 0,
            is_spare_condemned: false,
            written_commit: summary.hard_state.commit,
            spare: Spare::Absent,
            is_housekeeping: false,
            fatal: None,
        };
        wal.append(carried);
        wal.write_carried()?;

        // A crash may have cut either of these short.
        for file in wal.kept_files.iter().rev().skip(1) {
            job::close(&wal.files, file.sequence, file.end)?;
        }
        for &released in found.iter().filter(|&&sequence| sequence < summary.oldest_file) {
            wal.files.remove(&file_name(released))?;
        }
        Ok(wal)
    }

    /// Starts the file of this run. A node whose disk is nearly full must still be able to start.
    fn write_carried(&mut self) -> Result<(), Fault> {
        let write = self.cut().expect("no job is out");
        let mut done = self.job(Task::Write(write)).run();
        if let (Err(Fault::DiskFull { .. }), Task::Write(Write { start: Some(start), stretch, .. })) =
            (&done.result, &mut done.task)
        {
            self.newest_sectors = self.newest_sectors.min(stretch.end() + CRAMPED_FILE_SECTORS);
            start.header.sectors = self.newest_sectors;
            done = self.job(done.task).run();
        }
        self.finish(done).map(drop)
    }

    /// The latest hard state, synced or not.
    pub fn hard_state(&self) -> HardState {
        self.hard_state
    }

    /// The entry before the first one kept.
    pub fn base(&self) -> EntryId {
        self.index.base()
    }

    /// The last entry, synced or not, or else the base.
    pub fn last(&self) -> EntryId {
        self.index.last()
    }

    /// The term of a kept entry, or of the base.
    pub fn term(&self, index: RaftIndex) -> Option<Term> {
        self.index.term(index)
    }

    /// The first entry of `term`, if it is kept.
    pub fn first_of(&self, term: Term) -> Option<RaftIndex> {
        self.index.first_of(term)
    }

    /// The stamp of a kept entry.
    pub fn stamp(&self, index: RaftIndex) -> Option<Timestamp> {
        self.index.stamp(index)
    }

    /// The first entries of `range` whose data fits in `max_bytes`, and at least one unless it is empty.
    ///
    /// # Panics
    /// If `range` holds an entry that is not kept.
    pub fn entries(&self, range: Range<RaftIndex>, max_bytes: usize) -> Result<Vec<Entry>, Fault> {
        self.index.read(&self.files, range, max_bytes)
    }

    /// Whether nothing is queued and no job is out.
    #[cfg(test)]
    pub fn is_idle(&self) -> bool {
        !self.is_dirty && !self.is_housekeeping && matches!(self.writing, Writing::Nothing)
    }

    /// Whether changes wait for a job that is out: a write, or the making of the file that the next write needs.
    pub fn waits_for_disk(&self) -> bool {
        match self.writing {
            Writing::Out => true,
            Writing::Nothing => self.is_dirty && self.spare == Spare::Busy,
            Writing::Refused(_) => false,
        }
    }

    /// The memory held by entries that no write has taken yet.
    pub fn queued_bytes(&self) -> usize {
        self.index.queued_bytes()
    }

    /// Adds consecutive entries, in place of any at or after the first one's index.
    ///
    /// # Panics
    /// If they would leave a gap, or replace the base.
    pub fn append(&mut self, entries: Vec<Entry>) {
        self.is_dirty |= !entries.is_empty();
        entries.into_iter().for_each(|entry| self.index.push(entry));
    }

    /// Changes the hard state. A new commit index alone is not worth an fsync, and rides with the next.
    pub fn set_hard_state(&mut self, new: HardState) {
        self.is_dirty |= (new.term, new.vote) != (self.hard_state.term, self.hard_state.vote);
        self.hard_state = new;
    }

    /// Has the next write record the commit index, even if nothing else changes.
    pub fn save_commit(&mut self) {
        self.is_dirty |= self.hard_state.commit > self.written_commit;
    }

    /// A check of every synced write in the kept files, to run on any thread.
    pub fn check(&self) -> WalCheck {
        let closed = self.kept_files.iter().filter(|file| file.sequence < self.synced.sequence);
        WalCheck { files: self.files.clone(), kept: closed.copied().chain([self.synced]).collect() }
    }

    /// Writes no more to a damaged file, and drops it once a checkpoint has its entries. False if that is no news.
    pub fn condemn(&mut self, file: &str) -> bool {
        let is_kept = |sequence: &u64| {
            *sequence > self.condemned && self.kept_files.iter().any(|file| file.sequence == *sequence)
        };
        let Some(sequence) = sequence_of(file).filter(is_kept) else { return false };
        self.condemned = sequence;
        if self.kept_files.back().is_some_and(|newest| newest.sequence == sequence) {
            (self.newest_sectors, self.is_dirty) = (0, true);
        }
        true
    }

    /// Goes on in a file that has never held anything, and condemns all before it. Gives the last of those.
    pub fn condemn_all(&mut self) -> u64 {
        self.condemned = self.kept_files.back().map_or(0, |newest| newest.sequence);
        (self.is_spare_condemned, self.newest_sectors, self.is_dirty) = (true, 0, true);
        self.condemned
    }

    /// The last entry in `file` or before it, which a checkpoint must hold before the file can go.
    pub fn last_in(&self, file: u64) -> RaftIndex {
        self.index.last_in(file).index
    }

    /// Whether no recovery would read `file` or any before it.
    pub fn has_left(&self, file: u64) -> bool {
        self.oldest_needed > file
    }

    /// Drops every entry, and goes on from `base`, which a durable checkpoint holds.
    pub fn reset(&mut self, base: EntryId) {
        self.index.reset(base);
        self.is_dirty = true;
        while self.kept_files.len() > 1 {
            self.release_oldest();
        }
    }

    /// Entries up to `upto` are in a durable checkpoint. Drops the files that hold no later entry, except
    /// for `wal_retained_bytes` of the newest.
    pub fn release(&mut self, upto: RaftIndex) {
        self.release_but(self.retained_bytes, upto);
    }

    /// As [`Wal::release`], for a node with no peer that could want the entries, or no room for them.
    pub fn release_all(&mut self, upto: RaftIndex) {
        self.release_but(0, upto);
    }

    fn release_but(&mut self, retained_bytes: u64, upto: RaftIndex) {
        let closed = self.kept_files.range(..self.kept_files.len() - 1);
        let covered = closed.take_while(|file| self.index.last_in(file.sequence).index <= upto);
        let least = self.file_sectors / SMALL_FILE_PARTS;
        let sizes: Vec<u64> = covered.map(|file| sector::byte_offset(file.end.max(least))).collect();
        let mut retained: u64 = sizes.iter().sum();
        for size in sizes {
            if retained <= retained_bytes && self.kept_files[0].sequence > self.condemned {
                break;
            }
            retained -= size;
            self.release_oldest();
        }
    }

    fn release_oldest(&mut self) {
        if let Some(file) = self.kept_files.pop_front() {
            self.index.forget(file.sequence);
            self.released.push_back(file.sequence);
            self.is_dirty = true;
        }
    }

    /// Deletes the released files in place of recycling them, as the next start would have to.
    pub fn stop_recycling(&mut self) {
        self.recycled_files = 0;
    }

    /// Whether it is making or deleting a file, or is about to delete one.
    pub fn is_tidying(&self) -> bool {
        self.is_housekeeping || self.unneeded_files() > self.recycled_files
    }

    /// How many of the released files no recovery would read.
    fn unneeded_files(&self) -> usize {
        self.released.partition_point(|&file| file < self.oldest_needed)
    }

    /// The next job, if one can start. One write and one piece of housekeeping may be out together.
    pub fn poll_job(&mut self) -> Option<WalJob> {
        if self.fatal.is_some() {
            return None;
        }
        let task = self.next_write().map(Task::Write).or_else(|| self.next_housekeeping())?;
        Some(self.job(task))
    }

    fn job(&self, task: Task) -> WalJob {
        WalJob { files: self.files.clone(), handover: self.handover.clone(), task }
    }

    fn next_write(&mut self) -> Option<Write> {
        match mem::replace(&mut self.writing, Writing::Out) {
            Writing::Refused(write) => Some(write),
            Writing::Out => {
                self.cut_ahead();
                None
            }
            Writing::Nothing => {
                self.writing = Writing::Nothing;
                if self.is_dirty { self.cut() } else { None }
            }
        }
    }

    /// Makes a write of everything queued, unless that needs a new file and has to wait for the spare, or for a write.
    fn cut(&mut self) -> Option<Write> {
        let newest = self.kept_files.back().copied().unwrap_or_default();
        let oldest_file = self.kept_files.front().map_or(1, |file| file.sequence);
        let summary = Summary {
            hard_state: self.hard_state,
            base: self.base(),
            oldest_file,
            kept: self.index.last_placed(),
            entries: self.index.queued_heads(),
        };
        let data_bytes: usize = summary.entries.iter().map(|head| head.data_bytes as usize).sum();
        let summary = codec::encode(&summary);
        let count = u32::try_from((summary.len() + data_bytes).div_ceil(PAYLOAD_BYTES))
            .expect("a write is held in memory, so it is far below 2 TiB");

        let page_sectors = self.page_sectors;
        let padded =
            |first: u32| Stretch { first, count: (first + count).next_multiple_of(page_sectors) - first };

        // A file's last sector stays unused, so that closing it always makes it shorter.
        let (file, stretch, start) = if padded(newest.end).end() < self.newest_sectors {
            self.kept_files.pop_back();
            (newest.sequence, padded(newest.end), None)
        } else if self.spare == Spare::Busy || matches!(self.writing, Writing::Out) {
            return None;
        } else {
            let (sequence, stretch) = (newest.sequence + 1, padded(FIRST_WRITE));
            self.newest_sectors = self.file_sectors.max(stretch.end() + 1);
            let header =
                Header { sequence, sectors: self.newest_sectors, previous_end: newest.end, page_sectors };
            let is_fit = !mem::take(&mut self.is_spare_condemned);
            let spare_sectors = (self.spare == Spare::Ready && is_fit).then_some(self.file_sectors);
            self.spare = Spare::Busy;
            (sequence, stretch, Some(FileStart { header, spare_sectors }))
        };
        self.kept_files.push_back(FileUse { sequence: file, end: stretch.end() });
        let data =
            self.index.place_queued(file, sector::payload_offset(stretch.first) + summary.len() as u64);
        (self.is_dirty, self.writing, self.written_commit) = (false, Writing::Out, self.hard_state.commit);
        let synced = Synced { last: self.last(), hard_state: self.hard_state };
        Some(Write { file, stretch, summary, data, start, oldest_file, synced })
    }

    fn next_housekeeping(&mut self) -> Option<Task> {
        if self.is_housekeeping {
            return None;
        }
        let unneeded = self.unneeded_files();
        let is_half_full = self.kept_files.back().is_some_and(|file| file.end >= self.newest_sectors / 2);
        // On a full disk, files kept for recycling only stand in the way. A condemned one is of no use either.
        let has_condemned = self.released.front().is_some_and(|file| *file <= self.condemned);
        let to_recycle = if self.is_short_of_room || has_condemned { 0 } else { self.recycled_files };
        let task = if self.spare == Spare::Absent && is_half_full {
            self.spare = Spare::Busy;
            let recycled = self.released.pop_front_if(|file| *file < self.oldest_needed && !has_condemned);
            Task::Prepare { recycled, sectors: self.file_sectors }
        } else if unneeded > to_recycle {
            Task::Remove(self.released.drain(..unneeded - to_recycle).collect())
        } else {
            return None;
        };
        self.is_housekeeping = true;
        Some(task)
    }

    /// Takes a job's outcome, and says what it made durable: nothing, if it was housekeeping.
    ///
    /// After [`Fault::DiskFull`] nothing is lost, and [`Wal::poll_job`] offers the same write again. After
    /// any other fault the WAL gives out no more jobs, and reports nothing more as durable.
    pub fn finish(&mut self, done: WalDone) -> Result<Option<Synced>, Fault> {
        if let Some(fault) = &self.fatal {
            return Err(fault.clone());
        }
        if done.is_write() && !done.is_followed {
            let is_withdrawn = self.withdraw_ahead();
            assert!(is_withdrawn, "a write is finished before the one that has followed it");
        }
        match (done.task, done.result) {
            (Task::Write(write), Ok(())) => {
                if write.start.is_some() {
                    self.spare = Spare::Absent;
                }
                self.writing = if done.is_followed { Writing::Out } else { Writing::Nothing };
                (self.oldest_needed, self.is_short_of_room) = (write.oldest_file, false);
                self.synced = FileUse { sequence: write.file, end: write.stretch.end() };
                let last = self.ahead_after.take().unwrap_or(self.index.last_placed());
                self.index.mark_synced(last);
                Ok(Some(write.synced))
            }
            (Task::Write(mut write), Err(fault @ Fault::DiskFull { .. })) => {
                if let Some(start) = &mut write.start {
                    start.spare_sectors = None;
                }
                self.writing = Writing::Refused(write);
                self.is_short_of_room = true;
                Err(fault)
            }
            // No write needs housekeeping to succeed, and the next start clears up after it.
            (task, result @ (Ok(()) | Err(Fault::DiskFull { .. }))) => {
                if let Task::Prepare { .. } = task {
                    self.spare = if result.is_ok() { Spare::Ready } else { Spare::Deferred };
                }
                self.is_housekeeping = false;
                Ok(None)
            }
            (_, Err(fault)) => Err(self.fatal.insert(fault).clone()),
        }
    }
}

#[cfg(test)]
mod tests;
