//! One life of an agent or an edge: the time for which its numbers only rise. [`crate::machine::ingest`] judges by it.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::mark::Mark;
use super::session::Kind;
use crate::machine::state::apply::Apply;
use crate::model::{EventRef, LogId, Timestamp};
use crate::store::{Row, Table};

/// The keys of a session's two lives, beside its name.
pub(crate) const PRESENT: u8 = 0;
pub(crate) const PREVIOUS: u8 = 1;

/// What is remembered of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fingerprint {
    pub mark: Mark,
    pub hash: u64,
}

impl Fingerprint {
    /// It covers only what a writer sends alike each time. An agent's metadata comes in part from its connection.
    pub fn of(kind: Kind, mark: Mark, event: &EventRef) -> Self {
        let mut hash = xxh3_64_with_seed(&event.timestamp.0.to_le_bytes(), 0);
        hash = xxh3_64_with_seed(event.payload, hash);
        for (key, value) in event.metadata.iter().filter(|_| kind == Kind::Edge) {
            hash = xxh3_64_with_seed(value.as_bytes(), xxh3_64_with_seed(key.as_bytes(), hash));
        }
        Self { mark, hash }
    }
}

/// A life's row, filed in its log's scope.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Life {
    /// The id of its session.
    pub session: u64,
    /// How many lives came before it.
    pub earlier: u64,
    /// The highest mark that it has had.
    pub mark: Option<Mark>,
    /// The time of its first record.
    pub began: Timestamp,
    /// The latest time of any record, in this life or an earlier one.
    pub latest: Timestamp,
    /// Its first record. Unknown if format 1 took that, and the log does not show it.
    pub first: Option<Fingerprint>,
    /// Its latest records, oldest first, with none left out between them.
    pub recent: Vec<Fingerprint>,
}

impl Row for Life {
    const TABLE: Table = Table::sessions(2);
    type Key = (String, u8);
}

impl Life {
    /// Whether `mark` is above all that it has had.
    pub fn is_passed_by(&self, mark: Mark) -> bool {
        self.mark.is_none_or(|highest| mark.rank() > highest.rank())
    }

    /// The record that it had at `mark`, if that is remembered.
    pub fn recall(&self, mark: Mark) -> Option<Fingerprint> {
        let found = self.recent.binary_search_by_key(&mark.rank(), |recent| recent.mark.rank());
        found.ok().map(|index| self.recent[index]).or(self.first.filter(|first| first.mark == mark))
    }

    /// Whether it is certain that this life has not had `record`, whose mark does not pass its own.
    pub fn never_had(&self, record: Fingerprint, time: Timestamp) -> bool {
        if let Some(remembered) = self.recall(record.mark) {
            return remembered != record;
        }
        let ends = self.recent.first().zip(self.recent.last());
        time > self.latest
            || record.mark.number == 0 && self.first.is_some()
            || ends.is_some_and(|(oldest, newest)| {
                (oldest.mark.rank()..newest.mark.rank()).contains(&record.mark.rank())
            })
    }

    /// Adds a record whose mark passes its own.
    pub fn push(&mut self, record: Fingerprint, time: Timestamp) {
        if self.mark.replace(record.mark).is_none() {
            (self.first, self.began) = (Some(record), time);
        }
        self.latest = self.latest.max(time);
        self.recent.push(record);
    }
}

pub(super) fn delete(apply: &mut Apply, log: LogId, name: &str) {
    for which in [PRESENT, PREVIOUS] {
        apply.store().delete::<Life>(log, &(name.to_owned(), which));
    }
}
