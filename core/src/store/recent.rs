//! The changes between two checkpoints, in memory.
//!
//! Rows can be overwritten, so they are a persistent map and each view has its own version. Events and
//! postings only grow, so all views share them, and each ignores what lies past its own head.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use rpds::RedBlackTreeMapSync;

use super::postings::{self, Chunk};
use super::records::Records;
use crate::model::{Event, LogId, Timestamp};

/// Rows by key. No value is a tombstone.
pub(super) type Overlay = RedBlackTreeMapSync<Vec<u8>, Option<Vec<u8>>>;

#[derive(Clone, Default)]
pub(super) struct Recent {
    pub rows: Overlay,
    pub logs: Arc<RwLock<BTreeMap<LogId, RecentLog>>>,
}

pub(super) struct RecentLog {
    pub records: Records,
    /// Each event's [`Event::time`].
    timestamps: Vec<Timestamp>,
    /// For each term, the positions that have it, rising.
    pub postings: BTreeMap<u64, Chunk>,
}

impl RecentLog {
    pub fn new(first: u64, first_offset: u64) -> Self {
        Self { records: Records::new(first, first_offset), timestamps: Vec::new(), postings: BTreeMap::new() }
    }

    pub fn push(&mut self, event: &Event, committed: Timestamp, counter: u64) {
        let position = self.records.positions().end;
        self.records.push(event, committed, counter);
        self.timestamps.push(event.time(committed));
        for term in event.tags.iter().map(postings::tag_term).chain([postings::kind_term(&event.kind)]) {
            let positions = self.postings.entry(term).or_default();
            if positions.last() != Some(&position) {
                positions.push(position);
            }
        }
    }

    pub fn timestamp(&self, position: u64) -> Timestamp {
        self.timestamps[(position - self.records.positions().start) as usize]
    }

    /// The next few positions with `term`, starting at `from`.
    pub fn chunk(&self, term: u64, from: u64) -> Option<Chunk> {
        let all = self.postings.get(&term)?;
        let rest = &all[all.partition_point(|&position| position < from)..];
        rest.chunks(postings::CHUNK_POSITIONS).next().map(Chunk::from_slice)
    }
}
