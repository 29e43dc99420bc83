//! The changes between two checkpoints, in memory.
//!
//! Rows can be overwritten, so they are a persistent map and each view has its own version. Events and
//! postings only grow, so all views share them, and each ignores what lies past its own head.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use rpds::RedBlackTreeMapSync;

use super::postings::{self, Chunk};
use super::records::Records;
use super::times::Times;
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
    times: Vec<Times>,
    postings: Mutex<Postings>,
}

/// Filing a posting costs more than the rest of storing its event, so it waits until a query comes.
#[derive(Default)]
struct Postings {
    /// For each term, the positions that have it, rising.
    filed: BTreeMap<u64, Chunk>,
    /// Terms and positions, all later than those filed.
    unfiled: Vec<(u64, u64)>,
}

impl Postings {
    /// Bounds what the first query has to wait for.
    const MOST_UNFILED: usize = 1 << 18;

    fn file(&mut self) {
        self.unfiled.sort_unstable();
        self.unfiled.dedup();
        for (term, position) in self.unfiled.drain(..) {
            self.filed.entry(term).or_default().push(position);
        }
    }
}

impl RecentLog {
    pub fn new(first: u64, first_offset: u64) -> Self {
        Self { records: Records::new(first, first_offset), times: Vec::new(), postings: Mutex::default() }
    }

    pub fn push(&mut self, event: &Event, committed: Timestamp, counter: u64) {
        let (position, postings) = (self.records.positions().end, self.postings.get_mut());
        self.records.push(event, committed, counter);
        self.times.push(Times::of(event, committed));
        let terms = event.tags.iter().map(postings::tag_term).chain([postings::kind_term(&event.kind)]);
        postings.unfiled.extend(terms.map(|term| (term, position)));
        if postings.unfiled.len() >= Postings::MOST_UNFILED {
            postings.file();
        }
    }

    pub fn times(&self, position: u64) -> Times {
        self.times[(position - self.records.positions().start) as usize]
    }

    /// The next few positions with `term`, starting at `from`.
    pub fn chunk(&self, term: u64, from: u64) -> Option<Chunk> {
        let mut postings = self.postings.lock();
        postings.file();
        let all = postings.filed.get(&term)?;
        let rest = &all[all.partition_point(|&position| position < from)..];
        rest.chunks(postings::CHUNK_POSITIONS).next().map(Chunk::from_slice)
    }

    /// Every term with each of its positions, in order. It is a copy, so that queries need not wait for the disk.
    pub fn all_postings(&self) -> Vec<(u64, u64)> {
        let postings = self.postings.lock();
        let filed = postings.filed.iter().flat_map(|(&term, all)| all.iter().map(move |&at| (term, at)));
        let mut all: Vec<_> = filed.chain(postings.unfiled.iter().copied()).collect();
        drop(postings);
        all.sort_unstable();
        all.dedup();
        all
    }
}
