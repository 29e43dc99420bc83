//! The names of WAL files, and what they hold: a [`Header`] in sector 0, then writes.
//!
//! The payload of a write is a [`Summary`] followed by the data of its entries, end to end.

use super::HardState;
use super::sector::SECTOR_BYTES;
use crate::codec::{self, Version, layout};
use crate::fault::Fault;
use crate::model::{EntryId, RaftIndex, Term, Timestamp};

const MAGIC: [u8; 4] = *b"QWAL";
const PREFIX: &str = "wal-";

/// The next file, until its first write is synced. Recovery never reads it.
pub(super) const SPARE: &str = "spare-wal";

/// The sector of a file's first write.
pub(super) const FIRST_WRITE: u32 = 1;

pub(super) fn file_name(sequence: u64) -> String {
    format!("{PREFIX}{sequence:010}")
}

/// The inverse of [`file_name`].
pub(super) fn sequence_of(name: &str) -> Option<u64> {
    name.strip_prefix(PREFIX)?.parse().ok().filter(|&sequence| file_name(sequence) == name)
}

/// Sector 0. In every format it is one sealed frame of exactly a sector.
#[derive(Clone, Copy, Debug)]
pub(super) struct Header {
    pub sequence: u64,
    /// The file's size while it is the newest.
    pub sectors: u32,
    /// The sector at which the file before this one ends.
    pub previous_end: u32,
    /// Every write ends at a multiple of this. Release 0.1 did not pad, and leaves the field's place zero.
    pub page_sectors: u32,
}

/// A sector, less the magic, format and checksum of a sealed frame.
type HeaderBody = [u8; SECTOR_BYTES - 10];

impl Header {
    pub fn to_sector(self) -> Vec<u8> {
        let fields = codec::encode(&self);
        let body: HeaderBody = std::array::from_fn(|at| fields.get(at).copied().unwrap_or(0));
        codec::seal(MAGIC, Version::FIRST, &body)
    }

    pub fn from_sector(bytes: &[u8], sequence: u64) -> Result<Self, Fault> {
        let file = file_name(sequence);
        let body: HeaderBody = codec::unseal(MAGIC, bytes).map_err(|error| error.in_file(&file))?;
        codec::decode_next::<Self>(&mut &body[..])
            .filter(|header| header.sequence == sequence)
            .ok_or_else(|| Fault::damaged(&file, "its header belongs to another file"))
    }
}

/// Opens every write. It restates everything but the entries, so the last write alone describes the log.
#[derive(Clone, Debug, Default)]
pub(super) struct Summary {
    pub hard_state: HardState,
    pub base: EntryId,
    /// Files before this one are released: they may be missing, and are never read.
    pub oldest_file: u64,
    /// Earlier writes count up to this index. The entries of this write follow it.
    pub kept: RaftIndex,
    pub entries: Vec<EntryHead>,
}

/// An entry without its data.
#[derive(Clone, Copy, Debug)]
pub(super) struct EntryHead {
    pub term: Term,
    pub stamp: Timestamp,
    pub data_bytes: u32,
}

layout! {
    struct Header { sequence: u64, sectors: u32, previous_end: u32, page_sectors: u32 }

    struct Summary {
        hard_state: HardState,
        base: EntryId,
        oldest_file: u64,
        kept: RaftIndex,
        entries: Vec<EntryHead>,
    }
    struct EntryHead { term: Term, stamp: Timestamp, data_bytes: u32 }
}

impl Summary {
    /// The summary that opens `payload`, and its length, if it agrees with itself and with the payload.
    pub fn parse(payload: &[u8], sequence: u64) -> Option<(Self, usize)> {
        let mut data = payload;
        let summary: Self = codec::decode_next(&mut data)?;
        let data_bytes: u64 = summary.entries.iter().map(|head| u64::from(head.data_bytes)).sum();
        let is_sound = data_bytes <= data.len() as u64
            && (1..=sequence).contains(&summary.oldest_file)
            && summary.base.index <= summary.kept
            && summary.kept.0.checked_add(summary.entries.len() as u64 + 1).is_some();
        is_sound.then_some((summary, payload.len() - data.len()))
    }
}
