//! What is being read on this node, so that work which only readers gain by is done only for them.
//!
//! These are hints, so a lost update does no harm.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use crate::model::LogId;

/// How many of a log's segment writes one read speaks for.
const WRITES_PER_READ: u8 = 64;

/// Logs that share a counter count as one: a read of either speaks for the writes of both.
const COUNTERS: usize = 1024;

/// Which logs are being read.
///
/// Putting new segments in the page cache costs a checkpoint several times what writing them does, and pushes out what
/// readers want. A follower, or a log that is only written, gains nothing by it. The files are the same either way.
pub(super) struct Demand([AtomicU8; COUNTERS]);

impl Demand {
    pub fn new() -> Self {
        Self([const { AtomicU8::new(0) }; COUNTERS])
    }

    pub fn note_read(&self, log: LogId) {
        // Readers on several cores would otherwise take the counter from one another's caches.
        if self.of(log).load(Relaxed) != WRITES_PER_READ {
            self.of(log).store(WRITES_PER_READ, Relaxed);
        }
    }

    /// Counts a write, and says whether the log has been read lately.
    pub fn note_write(&self, log: LogId) -> bool {
        self.of(log).fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
    }

    fn of(&self, log: LogId) -> &AtomicU8 {
        &self.0[log.0 as usize % COUNTERS]
    }
}

/// How the runs of the index are being searched.
#[derive(Default)]
pub(super) struct Searches {
    are_recent: AtomicBool,
    extra_lookups: AtomicU64,
}

impl Searches {
    /// Counts a search, with the lookups that having only one run would have saved it.
    pub fn note(&self, extra_lookups: usize) {
        if !self.are_recent() {
            self.are_recent.store(true, Relaxed);
        }
        if extra_lookups > 0 {
            self.extra_lookups.fetch_add(extra_lookups as u64, Relaxed);
        }
    }

    /// Whether there has been one since [`Searches::forget`].
    pub fn are_recent(&self) -> bool {
        self.are_recent.load(Relaxed)
    }

    pub fn forget(&self) {
        self.are_recent.store(false, Relaxed);
    }

    /// Those since [`Searches::clear_lookups`].
    pub fn extra_lookups(&self) -> u64 {
        self.extra_lookups.load(Relaxed)
    }

    pub fn clear_lookups(&self) {
        self.extra_lookups.store(0, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_speaks_for_the_next_writes_of_its_own_log() {
        let demand = Demand::new();
        demand.note_read(LogId(1));
        let cached = [1, 2].map(|log| (0..200).take_while(|_| demand.note_write(LogId(log))).count());
        assert_eq!(cached, [WRITES_PER_READ.into(), 0]);
    }
}
