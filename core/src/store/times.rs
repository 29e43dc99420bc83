//! What a lookup by time goes by, and the greatest such time in each block.
//!
//! Readers differ on the time of an event whose timestamp is 0. Segments and extents hold the greatest time
//! by any clock, so every lookup can skip by those. Where the clocks differ, the extent gets a [`BlockTimes`] too.

use super::{Row, Table};
use crate::codec::layout;
use crate::model::{EventRef, Position, Timestamp};

/// A way to tell an event's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// Its timestamp, even if that is 0.
    Own,
    /// See [`EventRef::time`].
    OwnOrCommit,
    /// Its timestamp, or its commit time whenever that is 0. Entries of format 1 go by this.
    Format1,
}

/// A time by each clock.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Times {
    own: Timestamp,
    own_or_commit: Timestamp,
    format_1: Timestamp,
}

impl Times {
    pub fn of(event: &EventRef, committed: Timestamp) -> Self {
        let own = event.timestamp;
        let format_1 = if own == Timestamp(0) { committed } else { own };
        Self { own, own_or_commit: event.time(committed), format_1 }
    }

    pub fn by(self, clock: Clock) -> Timestamp {
        match clock {
            Clock::Own => self.own,
            Clock::OwnOrCommit => self.own_or_commit,
            Clock::Format1 => self.format_1,
        }
    }

    /// The greatest time by any clock.
    pub fn bound(self) -> Timestamp {
        self.own.max(self.format_1)
    }

    /// The later time by each clock.
    pub fn latest(self, other: Self) -> Self {
        Self {
            own: self.own.max(other.own),
            own_or_commit: self.own_or_commit.max(other.own_or_commit),
            format_1: self.format_1.max(other.format_1),
        }
    }
}

/// The greatest times in each block of an extent.
pub(super) struct BlockTimes(pub Vec<Times>);

impl BlockTimes {
    /// Whether it says more than its extent does.
    pub fn is_needed(&self) -> bool {
        self.0.iter().any(|times| times.own != times.format_1)
    }
}

impl Row for BlockTimes {
    const TABLE: Table = Table::store(3);
    /// As the extent's.
    type Key = Position;
}

layout! {
    struct Times { own: Timestamp, own_or_commit: Timestamp, format_1: Timestamp }
    struct BlockTimes(Vec<Times>)
}
