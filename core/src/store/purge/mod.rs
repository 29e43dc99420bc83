//! A purge takes out of the files what a log no longer shows: events that have been erased or trimmed, rows that have
//! been replaced or deleted, and all that belonged to logs that have been destroyed.
//!
//! No read changes by it, so each node goes at its own pace, and writes only the files that hold such bytes.
//!
//! 1. The checkpoint that covers the request notes the segments and the logs concerned, in [`Purges`].
//! 2. Each checkpoint writes a segment's worth of those segments again (`blocks`), and more follow until none is left.
//! 3. A survey finds the oldest run that holds a dead row of those logs (`rows`), and a merge takes it with all newer ones.
//!
//! The files that this replaces are deleted like any other, once no view has them.

mod blocks;
mod rows;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

pub(super) use blocks::Rewrite;
pub(super) use rows::{Survey, Surveyed};

use super::file::{FileId, Name, Pin, UNFINISHED};
use super::{ROW_OVERHEAD_BYTES, Store, View};
use crate::codec::layout;
use crate::disk::Files;
use crate::fault::Fault;
use crate::model::{LogId, RaftIndex};

/// What a checkpoint's purges have left to do. Each item has the last request before the one that it is for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Purges {
    /// The last entry that has asked for one.
    pub wanted: RaftIndex,
    /// The segments to write again, by log and first position.
    pub segments: BTreeMap<(LogId, u64), RaftIndex>,
    /// The logs whose dead rows may be in runs.
    pub rows: BTreeSet<(RaftIndex, LogId)>,
}

layout! {
    struct Purges { wanted: RaftIndex, segments: BTreeMap<(LogId, u64), RaftIndex>, rows: BTreeSet<(RaftIndex, LogId)> }
}

impl Purges {
    /// The last request that, like all before it, has nothing left to do.
    pub fn done(&self) -> RaftIndex {
        let oldest_rows = self.rows.first().map(|(before, _)| *before);
        self.segments.values().copied().chain(oldest_rows).fold(self.wanted, RaftIndex::min)
    }
}

/// Files that have left the store, and wait to be deleted.
pub(crate) struct Retired(Vec<Weak<str>>);

impl Retired {
    pub fn are_deleted(&self) -> bool {
        self.0.iter().all(|pin| pin.strong_count() == 0)
    }
}

/// Removes what transfers, repairs and checkpoints have left unfinished. None of those may run meanwhile.
pub(crate) struct Strays {
    generation: u64,
    known: BTreeSet<Pin>,
}

impl Strays {
    pub fn remove(self, files: &Files) -> Result<(), Fault> {
        for file in files.list()? {
            let Some(name) = Name::parse(&file).filter(|_| !self.known.contains(&*file)) else { continue };
            let may_be_merging = matches!(name.id, FileId::Run(_))
                && name.generation == self.generation
                && !file.ends_with(UNFINISHED);
            if !may_be_merging {
                files.remove(&file)?;
            }
        }
        Ok(())
    }
}

impl Store {
    /// Asks for a purge of `log`, as part of the entry that is being applied. Any purge covers the destroyed logs, and
    /// that of [`LogId::CLUSTER`] covers only those.
    pub(crate) fn request_purge(&mut self, log: LogId) {
        assert!(!self.version.is_first(), "a manifest of format 1 cannot record a purge");
        self.view.purge_wanted = self.view.applied.index.next();
        self.view.active.purges.insert_mut(log);
        if let Some(state) = self.view.logs.get_mut(&log) {
            state.purged_below = state.tail;
        }
        self.pending_bytes += ROW_OVERHEAD_BYTES;
    }

    /// The files that have left the store so far. `None` while a job has some of them.
    pub(crate) fn retired(&self) -> Option<Retired> {
        (!self.is_deleting()).then(|| Retired(self.schedule.retired.iter().map(Arc::downgrade).collect()))
    }

    pub(crate) fn strays(&self) -> Strays {
        let known = self.checkpoint.pins().chain(self.schedule.retired.iter().cloned()).collect();
        Strays { generation: self.view.context.generation, known }
    }
}

impl View {
    /// The last entry that has asked for a purge.
    pub(crate) fn purge_wanted(&self) -> RaftIndex {
        self.purge_wanted
    }

    /// The last such entry whose bytes are in none of this view's files.
    pub(crate) fn purged(&self) -> RaftIndex {
        self.stored.purges.done()
    }
}
