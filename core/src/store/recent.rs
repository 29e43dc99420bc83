//! The changes between two checkpoints, in memory.
//!
//! Rows can be overwritten, so they are a persistent map and each view has its own version. Events and
//! postings only grow, so all views share them, and each ignores what lies past its own head.
//!
//! An append only queues its events, still encoded, so that even the largest is applied at once. Whoever needs them
//! first unpacks them, a few at a time: apply itself if they are few, and otherwise a job.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock, RwLockWriteGuard};
use rpds::{RedBlackTreeMapSync, RedBlackTreeSetSync};

use super::postings::{self, Chunk};
use super::records::Records;
use super::times::Times;
use crate::format::packed::PackedEvents;
use crate::model::{EventRef, LogId, Timestamp};

/// Rows by key. No value is a tombstone.
pub(super) type Overlay = RedBlackTreeMapSync<Vec<u8>, Option<Vec<u8>>>;

#[derive(Clone, Default)]
pub(super) struct Recent {
    pub rows: Overlay,
    /// The logs whose [purge](super::purge) has been asked for.
    pub purges: RedBlackTreeSetSync<LogId>,
    logs: Arc<Logs>,
}

pub(super) type SharedLog = Arc<RwLock<RecentLog>>;

/// These two locks are held only for a lookup. Each log has its own, so unpacking one holds up no other.
#[derive(Default)]
struct Logs {
    unpacked: RwLock<BTreeMap<LogId, SharedLog>>,
    /// The events that follow those. A log stays here, perhaps with an empty queue, until all are unpacked.
    queued: RwLock<BTreeMap<LogId, VecDeque<Queued>>>,
}

/// The events of one append.
pub(super) struct Queued {
    pub events: PackedEvents,
    pub committed: Timestamp,
    pub counter: u64,
    pub position: u64,
}

/// How much is unpacked while others wait for the log. An event counts as this many bytes more than it has.
const UNPACK_BYTES: usize = 256 << 10;
pub(super) const UNPACK_EVENT_BYTES: usize = 256;

impl Recent {
    /// Queues events for `log`, or unpacks them at once if they `are_few` and none are queued before them. `start`
    /// makes the log's part of this layer, if these are its first.
    pub fn push(&self, log: LogId, mut queued: Queued, start: impl FnOnce() -> RecentLog, are_few: bool) {
        let recent = self.log(log).unwrap_or_else(|| {
            let recent = Arc::new(RwLock::new(start()));
            self.logs.unpacked.write().insert(log, recent.clone());
            recent
        });
        if are_few && !self.has_queued(log) {
            let mut recent = recent.write();
            while recent.unpack_one(&mut queued).is_some() {}
        } else {
            self.logs.queued.write().entry(log).or_default().push_back(queued);
        }
    }

    fn log(&self, log: LogId) -> Option<SharedLog> {
        self.logs.unpacked.read().get(&log).cloned()
    }

    pub fn has_queued(&self, log: LogId) -> bool {
        self.logs.queued.read().contains_key(&log)
    }

    /// Some log that has events queued.
    pub fn first_queued(&self) -> Option<LogId> {
        self.logs.queued.read().keys().next().copied()
    }

    /// Unpacks some of the queued events of `log`, and says about how much work that was.
    pub fn unpack_some(&self, log: LogId) -> usize {
        let Some(recent) = self.log(log) else { return 0 };
        // Whoever takes events from a queue holds the log until they are unpacked or back, which keeps their order.
        let (mut recent, mut bytes) = (recent.write(), 0);
        let next = self.logs.queued.write().get_mut(&log).and_then(VecDeque::pop_front);
        let rest = next.and_then(|mut queued| {
            recent.reserve_for(&queued);
            while bytes < UNPACK_BYTES {
                bytes += UNPACK_EVENT_BYTES + recent.unpack_one(&mut queued)?;
            }
            Some(queued)
        });
        if let Entry::Occupied(mut queue) = self.logs.queued.write().entry(log) {
            match rest {
                Some(rest) => queue.get_mut().push_front(rest),
                None if queue.get().is_empty() => drop(queue.remove()),
                None => {}
            }
        }
        RwLockWriteGuard::unlock_fair(recent);
        bytes
    }

    pub fn unpack_all(&self) {
        while let Some(log) = self.first_queued() {
            self.unpack_some(log);
        }
    }

    /// What `look` finds in this layer's part of `log`, once that is all unpacked.
    pub fn find<T>(&self, log: LogId, look: impl FnOnce(&RecentLog) -> Option<T>) -> Option<T> {
        let recent = self.log(log)?;
        while self.has_queued(log) {
            self.unpack_some(log);
        }
        look(&recent.read())
    }

    /// Every log of a layer that is frozen, all unpacked.
    pub fn all_logs(&self) -> BTreeMap<LogId, SharedLog> {
        self.unpack_all();
        self.logs.unpacked.read().clone()
    }

    /// How many bytes of the records of `log` have been unpacked, unless finding out would mean a wait.
    pub fn unpacked_bytes(&self, log: LogId) -> Option<usize> {
        Some(self.log(log)?.try_read()?.records.size_bytes())
    }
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
    #[expect(
        clippy::disallowed_types,
        reason = "it is only looked up in, or sorted; clients choose the terms, so its hash needs a secret"
    )]
    filed: std::collections::HashMap<u64, Chunk>,
    /// Terms and positions, all later than the others.
    unfiled: Vec<(u64, u64)>,
    /// Those that piled up with no query, sorted, in order of age.
    sorted: Vec<Vec<(u64, u64)>>,
}

impl Postings {
    /// Bounds what the first query has to wait for.
    const MOST_UNFILED: usize = 1 << 15;

    fn set_aside(&mut self) {
        self.unfiled.sort_unstable();
        self.unfiled.dedup();
        self.sorted.push(self.unfiled.drain(..).collect());
    }

    fn file(&mut self) {
        for (term, position) in self.unfiled.drain(..) {
            let positions = self.filed.entry(term).or_default();
            // An event may have a tag twice.
            if positions.last() != Some(&position) {
                positions.push(position);
            }
        }
    }
}

impl RecentLog {
    pub fn new(first: u64, first_offset: u64) -> Self {
        Self { records: Records::new(first, first_offset), times: Vec::new(), postings: Mutex::default() }
    }

    /// Makes room for all of `queued` at once, which saves copying as it grows.
    fn reserve_for(&mut self, Queued { events, committed, counter, .. }: &Queued) {
        self.records.reserve(events.count as usize, Records::size_of(events, *committed, *counter) as usize);
        self.times.reserve(events.count as usize);
    }

    /// Takes the first event of `queued`, if it has one, and says its size.
    fn unpack_one(&mut self, queued: &mut Queued) -> Option<usize> {
        let (Queued { events, committed, counter, position }, before) = (queued, self.records.size_bytes());
        assert_eq!(*position, self.records.positions().end, "a position follows the last");
        let is_taken = events.pop(|event, encoded| self.push(event, encoded, *committed, *counter));
        (*counter, *position) = (*counter + u64::from(is_taken), self.records.positions().end);
        is_taken.then(|| self.records.size_bytes() - before)
    }

    fn push(&mut self, event: &EventRef, encoded: &[u8], committed: Timestamp, counter: u64) {
        let (position, postings) = (self.records.positions().end, self.postings.get_mut());
        self.records.push(encoded, committed, counter);
        self.times.push(Times::of(event, committed));
        postings.unfiled.extend(postings::terms_of(event).map(|term| (term, position)));
        if postings.unfiled.len() >= Postings::MOST_UNFILED {
            postings.set_aside();
        }
    }

    pub fn times(&self, position: u64) -> Times {
        self.times[(position - self.records.positions().start) as usize]
    }

    /// The next few positions with `term`, starting at `from`.
    pub fn chunk(&self, term: u64, from: u64) -> Option<Chunk> {
        let mut postings = self.postings.lock();
        postings.file();
        let filed =
            postings.filed.get(&term).map_or(&[][..], |all| &all[all.partition_point(|&at| at < from)..]);
        let mut chunk = Chunk::from_slice(&filed[..filed.len().min(postings::CHUNK_POSITIONS)]);
        let mut taken = 0;
        for sorted in &postings.sorted {
            let rest = sorted[sorted.partition_point(|&posting| posting < (term, from))..].iter();
            let found = rest.take_while(|(of, _)| *of == term).take(postings::CHUNK_POSITIONS - taken);
            chunk.extend(found.inspect(|_| taken += 1).map(|&(_, position)| position));
            if taken == postings::CHUNK_POSITIONS {
                break;
            }
        }
        if taken > 0 {
            chunk.sort_unstable();
            chunk.truncate(postings::CHUNK_POSITIONS);
        }
        (!chunk.is_empty()).then_some(chunk)
    }

    /// Every term with each of its positions, in order. It is a copy, so that queries need not wait for the disk.
    pub fn all_postings(&self) -> Vec<(u64, u64)> {
        let postings = self.postings.lock();
        let filed = postings.filed.iter().flat_map(|(&term, all)| all.iter().map(move |&at| (term, at)));
        let others = postings.sorted.iter().flatten().chain(&postings.unfiled);
        let mut all: Vec<_> = filed.chain(others.copied()).collect();
        drop(postings);
        // This sort merges the stretches that are in order already.
        all.sort();
        all.dedup();
        all
    }
}
