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
    /// The lookups that having only one run would have saved.
    pub extra_lookups: Tally,
    /// The searches that have asked every run's filter in vain.
    pub misses: Tally,
}

/// Waste that some job would end. The job is due once that has paid for it.
#[derive(Default)]
pub(super) struct Tally(AtomicU64);

impl Tally {
    fn add(&self, count: usize) {
        self.0.fetch_add(count as u64, Relaxed);
    }

    /// Starts again from nothing if it has reached `price`, and says whether it had.
    pub fn pay(&self, price: u64) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |count| (count >= price).then_some(0)).is_ok()
    }
}

impl Searches {
    /// Counts a search that has to look in this many runs.
    pub fn note(&self, runs: usize) {
        if !self.are_recent() {
            self.are_recent.store(true, Relaxed);
        }
        match runs {
            0 => self.misses.add(1),
            1 => {}
            _ => self.extra_lookups.add(runs - 1),
        }
    }

    /// Whether there has been one since [`Searches::forget`].
    pub fn are_recent(&self) -> bool {
        self.are_recent.load(Relaxed)
    }

    pub fn forget(&self) {
        self.are_recent.store(false, Relaxed);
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
