//! Rebuilds the log from its files, newest first.
//!
//! The last whole write gives the hard state, the base and the oldest file. Each earlier write then gives
//! the entries that no later one replaced.
//!
//! After a process crash or a failed fsync, the page cache can show a last write that the disk lacks, and
//! no later fsync need ever store it. So recovery does not count that write as stored: it ends the file
//! before it, and hands it back to be written again.

use std::collections::VecDeque;

use bytes::Bytes;

use super::format::{Summary, file_name};
use super::index::Slot;
use super::scan::{self, FoundWrite};
use super::{Entry, FileUse, sector};
use crate::disk::Files;
use crate::fault::Fault;
use crate::model::{EntryId, RaftIndex};

/// The log as the files hold it. The default is an empty log with no files.
#[derive(Default)]
pub(super) struct Recovered {
    /// Of the last write.
    pub summary: Summary,
    /// The entries of the last write.
    pub carried: Vec<Entry>,
    /// The entries before those.
    pub slots: VecDeque<Slot>,
    /// The files that are not released, oldest first.
    pub kept_files: VecDeque<FileUse>,
}

/// The damage that recovery may leave out. The default allows none.
#[derive(Clone, Copy, Default)]
pub struct Losses {
    /// A durable checkpoint holds the entries up to here, so a file with no later one breaks no promise.
    pub checkpointed: RaftIndex,
    /// A garbled last write, which may have held promises.
    pub last_write: bool,
}

pub(super) fn recover(files: &Files, newest: u64, losses: Losses) -> Result<Recovered, Fault> {
    let mut scanned = scan::newest_file(files, newest, losses.last_write)?;
    // A file gets its name only once its first write is synced.
    let FoundWrite { stretch, summary, data_at } = scanned
        .writes
        .pop()
        .ok_or_else(|| Fault::damaged(&file_name(newest), "its first write is incomplete"))?;
    let carried = entries_of(&summary, Bytes::from(scanned.last_payload).slice(data_at..));

    let mut recovered = Recovered { summary, carried, ..Recovered::default() };
    let mut file = FileUse { sequence: newest, end: stretch.first };
    let (mut header, mut writes) = (scanned.header, scanned.writes);
    loop {
        recovered.kept_files.push_front(file);
        for write in writes.iter().rev() {
            recovered.prepend(file.sequence, write)?;
        }
        if file.sequence == recovered.summary.oldest_file {
            break;
        }
        file = FileUse { sequence: file.sequence - 1, end: header.previous_end };
        match scan::closed_file(files, file.sequence, file.end) {
            Ok(earlier) => (header, writes) = (earlier.header, earlier.writes),
            Err(fault @ Fault::Damaged { .. })
                if recovered.start_after(file.sequence, losses.checkpointed) =>
            {
                tracing::warn!("{fault}; dropping it, as a checkpoint holds its entries");
                break;
            }
            Err(fault) => return Err(fault),
        }
    }
    if recovered.wanted() > recovered.summary.base.index {
        return Err(recovered.lacks_entry(file.sequence));
    }
    Ok(recovered)
}

fn entries_of(summary: &Summary, mut data: Bytes) -> Vec<Entry> {
    (summary.entries.iter().zip(summary.kept.0 + 1..))
        .map(|(head, index)| Entry {
            id: EntryId { index: RaftIndex(index), term: head.term },
            stamp: head.stamp,
            data: data.split_to(head.data_bytes as usize),
        })
        .collect()
}

impl Recovered {
    /// The highest entry not found yet, or the base.
    fn wanted(&self) -> RaftIndex {
        RaftIndex(self.summary.kept.0 - self.slots.len() as u64)
    }

    /// Does without `file` and those before it, unless they hold an entry after `checkpointed`. The first entry
    /// found becomes the base, since no earlier one's term is known.
    fn start_after(&mut self, file: u64, checkpointed: RaftIndex) -> bool {
        if self.wanted() > self.summary.base.index {
            let index = self.wanted().next();
            let Some(slot) = self.slots.pop_front_if(|_| index <= checkpointed) else { return false };
            self.summary.base = EntryId { index, term: slot.head.term };
        }
        self.summary.oldest_file = file + 1;
        true
    }

    /// Takes from `write` the entries that lie between the base and those found so far.
    fn prepend(&mut self, file: u64, write: &FoundWrite) -> Result<(), Fault> {
        let (base, wanted) = (self.summary.base.index, self.wanted());
        let Summary { kept, entries, .. } = &write.summary;
        if wanted <= base.max(*kept) {
            return Ok(());
        }
        let heads = entries.get(..(wanted.0 - kept.0) as usize).ok_or_else(|| self.lacks_entry(file))?;
        let data_bytes: u64 = heads.iter().map(|head| u64::from(head.data_bytes)).sum();
        let mut offset = sector::payload_offset(write.stretch.first) + write.data_at as u64 + data_bytes;
        for &head in heads.iter().rev().take((wanted.0 - base.0) as usize) {
            offset -= u64::from(head.data_bytes);
            self.slots.push_front(Slot { head, file, offset });
        }
        Ok(())
    }

    fn lacks_entry(&self, file: u64) -> Fault {
        Fault::damaged(&file_name(file), format!("it lacks entry {}", self.wanted()))
    }
}
