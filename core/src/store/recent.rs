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

use super::postings;
use super::recent_postings::RecentPostings;
use super::records::Records;
use super::tables::{self, RowKey};
use super::times::Times;
use crate::disk::Files;
use crate::format::packed::PackedEvents;
use crate::model::{EventRef, LogId, Timestamp};

/// Rows by key. No value is a tombstone.
pub(super) type Overlay = RedBlackTreeMapSync<RowKey, Option<Vec<u8>>>;

#[derive(Clone, Default)]
pub(super) struct Recent {
    pub rows: Overlay,
    /// A bit for each table that has a row in `rows`. Most lookups are in tables that have none.
    tables: [u64; 4],
    /// The logs whose [purge](super::purge) has been asked for.
    pub purges: RedBlackTreeSetSync<LogId>,
    logs: Arc<Logs>,
}

pub(super) type SharedLog = Arc<RwLock<RecentLog>>;

/// These two locks are held only for a lookup. Each log has its own, so unpacking one holds up no other.
#[derive(Default)]
struct Logs {
    #[expect(clippy::disallowed_types, reason = "it is only looked up in, or sorted")]
    unpacked: RwLock<std::collections::HashMap<LogId, SharedLog, foldhash::fast::FixedState>>,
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

fn table_bit(key: &[u8]) -> (usize, u64) {
    let table = key[tables::PREFIX_BYTES - 1];
    (usize::from(table / 64), 1 << (table % 64))
}

impl Recent {
    pub fn set_row(&mut self, key: RowKey, value: Option<Vec<u8>>) {
        let (word, bit) = table_bit(&key);
        self.tables[word] |= bit;
        self.rows.insert_mut(key, value);
    }

    pub fn row(&self, key: &[u8]) -> Option<&Option<Vec<u8>>> {
        let (word, bit) = table_bit(key);
        (self.tables[word] & bit != 0).then(|| self.rows.get(key))?
    }

    /// Queues events for `log`, or unpacks them at once if they `are_few` and none are queued before them. In that case
    /// it shows `note` their terms, and says so. `start` makes the log's part of this layer, if these are its first.
    pub fn push(
        &self,
        log: LogId,
        mut queued: Queued,
        start: impl FnOnce() -> RecentLog,
        are_few: bool,
        mut note: impl FnMut(u64),
    ) -> bool {
        let recent = self.log(log).unwrap_or_else(|| {
            let recent = Arc::new(RwLock::new(start()));
            self.logs.unpacked.write().insert(log, recent.clone());
            recent
        });
        let is_at_once = are_few && !self.has_queued(log);
        if is_at_once {
            let mut recent = recent.write();
            while recent.unpack_one(&mut queued, &mut note).is_some() {}
        } else {
            self.logs.queued.write().entry(log).or_default().push_back(queued);
        }
        is_at_once
    }

    fn log(&self, log: LogId) -> Option<SharedLog> {
        self.logs.unpacked.read().get(&log).cloned()
    }

    pub fn without_events(&self) -> Self {
        Self { logs: Arc::default(), ..self.clone() }
    }

    /// Whether no view has this layer any more.
    pub fn is_unused(&self) -> bool {
        Arc::strong_count(&self.logs) == 1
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
                bytes += UNPACK_EVENT_BYTES + recent.unpack_one(&mut queued, drop)?;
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

    pub fn unpack_all(&self, files: &Files) {
        while let Some(log) = self.first_queued() {
            self.unpack_some(log);
            files.give_way();
        }
    }

    /// Drops a layer that [is unused](Recent::is_unused), a log at a time.
    pub fn free(self, files: &Files) {
        let logs = Arc::into_inner(self.logs).unwrap_or_default();
        logs.unpacked.into_inner().into_values().for_each(|_| files.give_way());
    }

    /// What `look` finds in this layer's part of `log`, once that is all unpacked.
    pub fn find<T>(&self, log: LogId, look: impl FnOnce(&RecentLog) -> Option<T>) -> Option<T> {
        let recent = self.log(log)?;
        while self.has_queued(log) {
            self.unpack_some(log);
        }
        look(&recent.read())
    }

    /// Every log of a layer that is frozen, all unpacked and in order.
    pub fn all_logs(&self, files: &Files) -> Vec<(LogId, SharedLog)> {
        self.unpack_all(files);
        let mut logs = Vec::from_iter(self.logs.unpacked.read().iter().map(|(id, log)| (*id, log.clone())));
        logs.sort_unstable_by_key(|(id, _)| *id);
        logs
    }

    /// How much of `log` has been unpacked, unless finding out would mean a wait.
    pub fn gain(&self, log: LogId) -> Option<Gain> {
        let recent = self.log(log)?;
        let recent = recent.try_read()?;
        Some(Gain { events: recent.times.len(), bytes: recent.records.size_bytes() })
    }
}

/// What one log has in one layer.
#[derive(Clone, Copy, Default)]
pub(super) struct Gain {
    events: usize,
    pub bytes: usize,
}

/// The memory of a busy log's records, which passes from one layer to a later one. Fresh memory would cost a page
/// fault for every few events.
pub(super) type Spare = Arc<Mutex<VecDeque<Vec<u8>>>>;

/// When checkpoints catch up, two layers can end before another begins.
const MOST_SPARE: usize = 2;

pub(super) struct RecentLog {
    pub records: Records,
    /// Where the memory of those goes.
    spare: Option<Spare>,
    times: Vec<Times>,
    pub postings: RecentPostings,
}

impl Drop for RecentLog {
    fn drop(&mut self) {
        if let Some(mut spare) = self.spare.as_ref().map(|spare| spare.lock())
            && spare.len() < MOST_SPARE
        {
            self.records.swap_memory(spare.push_back_mut(Vec::new()));
        }
    }
}

impl RecentLog {
    pub fn new(first: u64, first_offset: u64) -> Self {
        let records = Records::new(first, first_offset);
        Self { records, spare: None, times: Vec::new(), postings: RecentPostings::new() }
    }

    /// Makes room for as much as the log gained in the layer before, which saves growing under load.
    pub fn reserve_like(&mut self, earlier: Gain, spare: Option<&Spare>) {
        let [events, bytes] = [earlier.events, earlier.bytes].map(|it| it + it / 8);
        if let Some(spare) = spare {
            // Growing it would copy all of it, so one that is a little short will do.
            let memory = spare.lock().pop_front().filter(|it| it.capacity() >= earlier.bytes);
            self.records.swap_memory(&mut memory.unwrap_or_else(|| Vec::with_capacity(bytes)));
        }
        self.spare = spare.cloned();
        self.records.reserve(events, if spare.is_some() { 0 } else { bytes });
        self.times.reserve(events);
    }

    /// Makes room for all of `queued` at once, which saves copying as it grows.
    fn reserve_for(&mut self, Queued { events, committed, counter, .. }: &Queued) {
        self.records.reserve(events.count as usize, Records::size_of(events, *committed, *counter) as usize);
        self.times.reserve(events.count as usize);
    }

    /// Takes the first event of `queued`, if it has one, and says its size.
    fn unpack_one(&mut self, queued: &mut Queued, note: impl FnMut(u64)) -> Option<usize> {
        let (Queued { events, committed, counter, position }, before) = (queued, self.records.size_bytes());
        assert_eq!(*position, self.records.positions().end, "a position follows the last");
        let is_taken = events.pop(|event, encoded| self.push(event, encoded, *committed, *counter, note));
        (*counter, *position) = (*counter + u64::from(is_taken), self.records.positions().end);
        is_taken.then(|| self.records.size_bytes() - before)
    }

    fn push(
        &mut self,
        event: &EventRef,
        encoded: &[u8],
        committed: Timestamp,
        counter: u64,
        mut note: impl FnMut(u64),
    ) {
        let position = self.records.positions().end;
        self.records.push(encoded, committed, counter);
        self.times.push(Times::of(event, committed));
        postings::terms_of(event).for_each(|term| {
            note(term);
            self.postings.add(term, position);
        });
    }

    pub fn times(&self, position: u64) -> Times {
        self.times[(position - self.records.positions().start) as usize]
    }
}
