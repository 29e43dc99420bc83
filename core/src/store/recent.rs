//! The changes between two checkpoints, in memory.
//!
//! Rows can be overwritten, so they are a persistent map and each view has its own version. Events and
//! postings only grow, so all views share them, and each ignores what lies past its own head.
//!
//! An append only queues its events, still encoded, so that even the largest is applied at once. Whoever needs them
//! first unpacks them, a few at a time: apply itself if they are few, and otherwise a job.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::{MappedRwLockReadGuard, Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};
use rpds::RedBlackTreeMapSync;

use super::postings::{self, Chunk};
use super::records::Records;
use super::times::Times;
use crate::format::packed::PackedEvents;
use crate::model::{Event, LogId, Timestamp};

/// Rows by key. No value is a tombstone.
pub(super) type Overlay = RedBlackTreeMapSync<Vec<u8>, Option<Vec<u8>>>;

#[derive(Clone, Default)]
pub(super) struct Recent {
    pub rows: Overlay,
    logs: Arc<RwLock<Logs>>,
}

#[derive(Default)]
struct Logs {
    unpacked: BTreeMap<LogId, RecentLog>,
    /// The events that follow those, for each log that has any.
    queued: BTreeMap<LogId, VecDeque<Queued>>,
    /// Its buffers serve for one event after another.
    event: Event,
}

/// The events of one append.
pub(super) struct Queued {
    pub events: PackedEvents,
    pub committed: Timestamp,
    pub counter: u64,
}

/// How much is unpacked while others wait for the lock. An event counts as this many bytes more than it has.
const UNPACK_BYTES: usize = 256 << 10;
pub(super) const UNPACK_EVENT_BYTES: usize = 256;

impl Recent {
    /// Queues events for `log`. `start` makes its part of this layer, if these are its first.
    pub fn push(&self, log: LogId, queued: Queued, start: impl FnOnce() -> RecentLog, unpacks: bool) {
        let Logs { unpacked, queued: queues, event } = &mut *self.logs.write();
        let recent = unpacked.entry(log).or_insert_with(start);
        match queued {
            mut queued if unpacks && !queues.contains_key(&log) => {
                while recent.unpack_one(&mut queued, event).is_some() {}
            }
            queued => queues.entry(log).or_default().push_back(queued),
        }
    }

    /// Whether any events of `log`, or with `None` of any log, are queued.
    pub fn has_queued(&self, log: Option<LogId>) -> bool {
        let queued = &self.logs.read().queued;
        log.map_or(!queued.is_empty(), |log| queued.contains_key(&log))
    }

    /// Unpacks some of those, and says about how much work that was.
    pub fn unpack_some(&self, log: Option<LogId>) -> usize {
        let mut logs = self.logs.write();
        let Logs { unpacked, queued, event } = &mut *logs;
        let (log, mut bytes) = (log.or(queued.keys().next().copied()).unwrap_or_default(), 0);
        let Some((queue, recent)) = queued.get_mut(&log).zip(unpacked.get_mut(&log)) else { return 0 };
        while let Some(next) = queue.front_mut().filter(|_| bytes < UNPACK_BYTES) {
            match recent.unpack_one(next, event) {
                Some(event_bytes) => bytes += UNPACK_EVENT_BYTES + event_bytes,
                None => drop(queue.pop_front()),
            }
        }
        if queue.is_empty() {
            queued.remove(&log);
        }
        RwLockWriteGuard::unlock_fair(logs);
        bytes
    }

    /// The logs, once `log` has no events queued, or with `None` once none has.
    pub fn logs(&self, log: Option<LogId>) -> MappedRwLockReadGuard<'_, BTreeMap<LogId, RecentLog>> {
        loop {
            let logs = self.logs.read();
            if log.map_or(logs.queued.is_empty(), |log| !logs.queued.contains_key(&log)) {
                return RwLockReadGuard::map(logs, |logs| &logs.unpacked);
            }
            drop(logs);
            self.unpack_some(log);
        }
    }

    /// How many bytes of the records of `log` have been unpacked.
    pub fn unpacked_bytes(&self, log: LogId) -> usize {
        self.logs.read().unpacked.get(&log).map_or(0, |recent| recent.records.size_bytes())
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
    filed: BTreeMap<u64, Chunk>,
    /// Terms and positions, all later than the others.
    unfiled: Vec<(u64, u64)>,
    /// Those that piled up with no query, sorted, in order of age.
    sorted: Vec<Vec<(u64, u64)>>,
}

impl Postings {
    /// Bounds what the first query has to wait for.
    const MOST_UNFILED: usize = 1 << 15;

    fn sort(&mut self) {
        self.unfiled.sort_unstable();
        self.unfiled.dedup();
    }

    fn file(&mut self) {
        self.sort();
        for (term, position) in self.unfiled.drain(..) {
            self.filed.entry(term).or_default().push(position);
        }
    }
}

impl RecentLog {
    pub fn new(first: u64, first_offset: u64) -> Self {
        Self { records: Records::new(first, first_offset), times: Vec::new(), postings: Mutex::default() }
    }

    /// Takes the first event of `queued`, if it has one, and says its size.
    fn unpack_one(&mut self, queued: &mut Queued, buffers: &mut Event) -> Option<usize> {
        let (Queued { events, committed, counter }, before) = (queued, self.records.size_bytes());
        let is_taken =
            events.pop_into(buffers, |event, encoded| self.push(event, encoded, *committed, *counter));
        *counter += u64::from(is_taken);
        is_taken.then(|| self.records.size_bytes() - before)
    }

    fn push(&mut self, event: &Event, encoded: &[u8], committed: Timestamp, counter: u64) {
        let (position, postings) = (self.records.positions().end, self.postings.get_mut());
        self.records.push(encoded, committed, counter);
        self.times.push(Times::of(event, committed));
        let terms = event.tags.iter().map(postings::tag_term).chain([postings::kind_term(&event.kind)]);
        postings.unfiled.extend(terms.map(|term| (term, position)));
        if postings.unfiled.len() >= Postings::MOST_UNFILED {
            postings.sort();
            postings.sorted.push(postings.unfiled.drain(..).collect());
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
        all.sort_unstable();
        all.dedup();
        all
    }
}
