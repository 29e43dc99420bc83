//! How far the records of an ingest session have come.

use std::cmp::Reverse;

/// A record's place among those of its writer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    /// The writer's number for it. Any is valid, 0 too.
    pub number: u64,
    /// How many more records follow under this number. It lets a long run of them be stored in parts.
    pub following: u64,
}

impl Mark {
    /// The mark of a record that has a number to itself.
    pub fn of(number: u64) -> Self {
        Self { number, following: 0 }
    }

    pub(crate) fn rank(self) -> (u64, Reverse<u64>) {
        (self.number, Reverse(self.following))
    }
}

/// How far a session's records have come, in all epochs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// The highest mark stored or set aside in the writer's present life; `None` before the first.
    pub mark: Option<Mark>,
    /// Records that were dropped as repeats.
    pub skipped: u64,
    /// Records that were set aside.
    pub rejected: u64,
    /// How often the writer has begun a new life, in which it uses its numbers again.
    pub restarts: u64,
}
