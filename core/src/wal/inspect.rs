//! Looks at a WAL that no node has open, and writes nothing.

use super::format::{Header, file_name};
use super::sector::SECTOR_BYTES;
use super::{HardState, Losses, Wal, recover, scan, sequences};
use crate::disk::Files;
use crate::fault::Fault;
use crate::model::{EntryId, RaftIndex, Timestamp};

/// What a whole WAL holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inspected {
    /// The entry before its first.
    pub base: RaftIndex,
    /// Its last entry, or the base.
    pub last: EntryId,
    /// The last entry that it knows to be committed.
    pub committed: RaftIndex,
    /// The latest stamp on its entries.
    pub latest: Timestamp,
    /// The files that recovery reads.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
}

impl Wal {
    /// The hard state and the entries that recovery would find.
    pub fn contents(files: &Files) -> Result<(HardState, Vec<EntryId>), Fault> {
        let Some(&newest) = sequences(files)?.last() else { return Ok(Default::default()) };
        let recover::Recovered { summary, carried, slots, .. } =
            recover::recover(files, newest, Losses::default())?;
        let indexes = (summary.base.index.0 + 1..).map(RaftIndex);
        let placed = slots.iter().zip(indexes).map(|(slot, index)| EntryId { index, term: slot.head.term });
        Ok((summary.hard_state, placed.chain(carried.iter().map(|entry| entry.id)).collect()))
    }

    /// Reads all that recovery would, and gives a fault for each file that fails. `None` if there is no WAL.
    pub fn inspect(files: &Files, losses: Losses) -> Result<Option<Inspected>, Vec<Fault>> {
        let found = sequences(files).map_err(|fault| vec![fault])?;
        let Some((&newest, closed)) = found.split_last() else { return Ok(None) };
        whole(files, newest, losses).map(Some).map_err(|first| {
            // Recovery stops at the first fault, and there may be more behind it.
            let others = closed.iter().filter_map(|&sequence| check_closed(files, sequence).err());
            [first.clone()].into_iter().chain(others.filter(|fault| *fault != first)).collect()
        })
    }
}

fn whole(files: &Files, newest: u64, losses: Losses) -> Result<Inspected, Fault> {
    let recover::Recovered { summary, carried, slots, kept_files } = recover::recover(files, newest, losses)?;
    let stamps = slots.iter().map(|slot| slot.head.stamp).chain(carried.iter().map(|entry| entry.stamp));
    let placed =
        slots.back().map_or(summary.base, |slot| EntryId { index: summary.kept, term: slot.head.term });
    Ok(Inspected {
        base: summary.base.index,
        last: carried.last().map_or(placed, |entry| entry.id),
        committed: summary.hard_state.commit,
        latest: stamps.max().unwrap_or_default(),
        files: kept_files.len() as u64,
        bytes: kept_files.iter().map(|file| files.size(&file_name(file.sequence))).sum::<Result<_, _>>()?,
    })
}

/// The next file says where this one ends, unless it is damaged too.
fn check_closed(files: &Files, sequence: u64) -> Result<(), Fault> {
    let next = files.read(&file_name(sequence + 1), 0, SECTOR_BYTES);
    match next.and_then(|bytes| Header::from_sector(&bytes, sequence + 1)) {
        Ok(header) => scan::closed_file(files, sequence, header.previous_end).map(drop),
        Err(_) => scan::closed_file_of_unknown_end(files, sequence),
    }
}
