//! How a file goes to the device.
//!
//! The WAL's next write queues behind whatever the device is doing, so small pieces keep appends quick. But each piece
//! costs a round trip, and a heavy load would outrun them. So a segment's pieces are in proportion to the WAL's writes.

use crate::disk::{UNCACHED_UNIT_BYTES, UNSYNCED_BYTES};

/// A piece holds at most this many of the entries that it stores, unless it is the smallest.
const PIECE_ENTRIES: u64 = 16;
const SMALLEST_PIECE_BYTES: u64 = UNCACHED_UNIT_BYTES as u64;

/// Uncached bytes are on the device already, and a sync has only its cache to empty. So this many can wait for one.
const UNFLUSHED_BYTES: u64 = 4 * UNSYNCED_BYTES as u64;

#[derive(Clone, Copy)]
pub(super) struct Pace {
    /// Whether what is written should stay in the page cache.
    pub is_cached: bool,
    /// Writes end on multiples of this. Those can be direct, and take fewer and larger entries in the page cache.
    pub piece_bytes: u64,
}

impl Pace {
    pub const USUAL: Self = Self { is_cached: true, piece_bytes: UNSYNCED_BYTES as u64 };

    /// For a checkpoint whose changes take `entry_bytes` of memory for each entry.
    pub fn of_segments(entry_bytes: u64) -> Self {
        let bytes =
            entry_bytes.saturating_mul(PIECE_ENTRIES).clamp(SMALLEST_PIECE_BYTES, Self::USUAL.piece_bytes);
        Self { piece_bytes: 1 << bytes.ilog2(), ..Self::USUAL }
    }

    /// Whether to sync a file that has just grown from one length to another.
    pub fn is_sync_due(self, from: u64, to: u64) -> bool {
        self.is_cached || to / UNFLUSHED_BYTES > from / UNFLUSHED_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_grow_with_the_entries_in_round_steps() {
        let kib = |entry_bytes| Pace::of_segments(entry_bytes).piece_bytes >> 10;
        assert_eq!([0, 7_000, 14_000, 40_000, u64::MAX].map(kib), [64, 64, 128, 256, 256]);
    }
}
