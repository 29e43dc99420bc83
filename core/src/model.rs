//! The words that every part of the core shares: those of [`quorlog_model`], and those that no client sees.
//!
//! A node has two clocks. Time-outs follow the steady one, and only log time follows the calendar.

use quorlog_model::number;
pub use quorlog_model::{
    ClusterId, Condition, Criterion, Envelope, Event, EventRef, LogId, LogUid, Position, Query, StoredEvent,
    StoredRef, Tag, Timestamp,
};

number!(
    /// An entry's place in the Raft log. The first is 1.
    RaftIndex,
    "{}"
);
number!(
    /// A Raft term.
    Term,
    "{}"
);
number!(
    /// A Raft id. It is random, never 0, and belongs to a data directory rather than to a name.
    NodeId,
    "{:016x}"
);

impl RaftIndex {
    /// The index after this one.
    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// Names one Raft entry: two logs that hold the same id agree up to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EntryId {
    /// The entry's place.
    pub index: RaftIndex,
    /// The term of the leader that made it.
    pub term: Term,
}

/// Milliseconds on the boot clock, which never steps. Its zero means nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uptime(pub u64);

impl Uptime {
    /// The time `ms` later, or the end of time.
    #[must_use]
    pub fn after_ms(self, ms: u64) -> Self {
        Self(self.0.saturating_add(ms))
    }

    /// How long ago `earlier` was.
    pub fn ms_since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

/// One reading of both of a machine's clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// The steady clock.
    pub uptime: Uptime,
    /// The calendar clock, which may be wrong and may step.
    pub wall: Timestamp,
}
