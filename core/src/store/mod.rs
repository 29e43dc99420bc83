//! Events, their index, and all other replicated state.
//!
//! The store has three layers, and a [`View`] reads through all of them:
//!
//! | Layer | Holds | Where |
//! |---|---|---|
//! | Active | Changes since the last freeze | Memory (`recent`) |
//! | Frozen | Changes that checkpoints are writing, or will write next | Memory |
//! | Stored | All the rest | Segments of events, and two trees of sorted runs: rows, and the index |
//!
//! Changing the store writes nothing: until a checkpoint, the WAL is what makes a change durable. The owner
//! calls [`Store::freeze`] when enough has gathered, and runs whatever [`Store::poll_job`] offers. Those jobs
//! write checkpoints (`flush`), merge runs (`merge`) and delete files. The `manifest` file is the only commit
//! point, and opening the store discards whatever it does not name (`recovery`).
//!
//! A [`Checkpoint`] on one node and a [`Staging`] on another copy a whole store, for catching up
//! and restoring. A [`Mending`] replaces one damaged file with a peer's copy. An event that is `erased` reads as
//! empty at once, and a `purge` then takes its bytes out of the files. With an object store, old events leave the disk
//! for `objects`.

mod all_terms;
mod catalog;
mod checkpoint;
mod conditions;
mod context;
mod demand;
mod erased;
mod events;
mod extents;
mod file;
mod flush;
mod gather;
mod hot;
mod inspect;
mod jobs;
mod layers;
mod manifest;
mod matcher;
mod mending;
mod merge;
mod objects;
mod pace;
mod pass;
mod postings;
mod purge;
mod recent;
mod recent_postings;
mod records;
mod recovery;
mod row;
mod run;
mod search;
mod segment;
mod staging;
mod tables;
mod times;
mod view;

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use quorlog_model::encoding::varint;

use crate::codec::{self, Version};
use crate::disk::Files;
use crate::fault::Fault;
use crate::format::packed::PackedEvents;
use crate::limits::Limits;
use crate::model::{EntryId, LogId, Position, StoredEvent, Tag, Timestamp};
use context::Context;
use events::EventReader;
use flush::Frozen;
use hot::HotRows;
use jobs::Schedule;
use manifest::{Manifest, Stored};
use recent::{Queued, RecentLog};
use records::Records;
use recovery::Leftovers;
use tables::{AddedTag, Addition, CurrentTags, LogState, RowKey};

pub use checkpoint::Checkpoint;
pub use conditions::{Cleared, Searched};
pub(crate) use erased::Erased;
pub use file::{Contents, FileId, Original};
pub(crate) use inspect::Listed;
pub use inspect::Verified;
pub use jobs::{StoreDone, StoreJob};
pub use mending::Mending;
pub use objects::{Download, Downloaded, Object, ObjectStore, Tiers};
pub(crate) use objects::{Inventory, ObjectId, Packed};
pub(crate) use pass::Pass;
pub use postings::{kind_term, tag_term, terms_of};
pub(crate) use purge::{Retired, Strays};
pub use row::{Key, Row, Table};
pub use search::{Budget, Collector, Direction, Page};
pub use staging::{Accepted, Need, Staging};
pub use times::Clock;
pub use view::{Span, View};

/// Roughly the memory that a row, an event, a posting and a log with recent events take beyond their own bytes.
const ROW_OVERHEAD_BYTES: usize = 128;
const EVENT_OVERHEAD_BYTES: usize = 16;
const POSTING_BYTES: usize = 24;
const LOG_OVERHEAD_BYTES: usize = 512;

/// A longer row takes its draft along.
const DRAFT_BYTES: usize = 64 << 10;

/// The most sets of changes that wait for their checkpoints, however small they are.
const MOST_FROZEN: usize = 4;

/// One node's replicated state. See the [module](self) for how it works.
pub struct Store {
    view: View,
    checkpoint: Checkpoint,
    version: Version,
    pending_bytes: usize,
    /// The `pending_bytes` of every freeze so far.
    earlier_bytes: u64,
    next_run: u64,
    /// Empty between rows. It is kept for its room, as growing a buffer costs more than filling it.
    draft: Vec<u8>,
    schedule: Schedule,
}

impl Store {
    /// Opens the store at its last checkpoint, or makes an empty one.
    pub fn open(files: Files, limits: &Limits) -> Result<Self, Fault> {
        Self::reopen(None, files, limits, None)
    }

    /// Like [`Store::open`], after [`Staging::commit`]. Views and checkpoints of `old` stay readable.
    pub fn reopen(
        old: Option<Self>,
        files: Files,
        limits: &Limits,
        objects: Option<ObjectStore>,
    ) -> Result<Self, Fault> {
        let (mut held, mut next_run) = (BTreeSet::new(), 0);
        if let Some(old) = old {
            assert_eq!(old.jobs_running(), 0, "a job of the old store could overwrite the new manifest");
            held.extend(old.checkpoint.pins());
            held.extend(old.view.stored.runs.iter().flatten().map(|run| run.file.clone()));
            held.extend(old.schedule.retired);
            next_run = old.next_run;
        }
        let manifest = recovery::manifest(&files)?;
        let cache_bytes = limits.cache_bytes - objects.as_ref().map_or(0, |_| limits.download_cache_bytes());
        let mut context = Context::new(files, &Limits { cache_bytes, ..limits.clone() }, manifest.generation);
        context.objects = objects;
        let stored = recovery::open(&context, &manifest, &mut held, Leftovers::Discard)?;
        let mut store = Self::at(context, &manifest, stored);
        store.schedule.retired.extend(held);
        store.next_run = store.next_run.max(next_run);
        Ok(store)
    }

    fn at(context: Context, manifest: &Manifest, stored: Stored) -> Self {
        let (hot, context) = (HotRows::new(context.limits.cache_bytes / 8), Arc::new(context));
        Self {
            checkpoint: Checkpoint::new(context.clone(), &stored, manifest),
            view: View { hot, ..View::of_stored(context, Arc::new(stored)) },
            version: manifest.version,
            pending_bytes: 0,
            earlier_bytes: 0,
            next_run: manifest.runs.iter().flatten().map(|run| run.number + 1).fold(0, u64::max),
            draft: Vec::new(),
            schedule: Schedule::default(),
        }
    }

    /// Whether the directory holds a checkpoint of at least one entry, or a damaged store.
    pub fn exists(files: &Files) -> Result<bool, Fault> {
        match Manifest::load(files) {
            Err(Fault::Damaged { .. }) => Ok(true),
            other => Ok(other?.is_some_and(|manifest| manifest.applied.index.0 > 0)),
        }
    }

    /// The last entry in the checkpoint that `files` hold.
    pub fn checkpointed_in(files: &Files) -> Result<EntryId, Fault> {
        Ok(Manifest::load(files)?.map(|manifest| manifest.applied).unwrap_or_default())
    }

    /// The present state. Clone it to keep it.
    pub fn view(&self) -> &View {
        &self.view
    }

    /// Records that all changes up to this entry have been made.
    pub fn set_applied(&mut self, applied: EntryId) {
        self.view.applied = applied;
    }

    /// Writes rows and manifests as `version` has them from here on. Older rows stay readable as they are.
    pub fn set_version(&mut self, version: Version) {
        self.version = version.max(self.version);
    }

    /// The last entry whose changes are durable here.
    pub fn checkpointed(&self) -> EntryId {
        self.checkpoint.applied()
    }

    /// The durable checkpoint.
    pub fn checkpoint(&self) -> Checkpoint {
        self.checkpoint.clone()
    }

    /// The first fault that any view or checkpoint of this store has met since the last call.
    pub fn take_fault(&self) -> Option<Fault> {
        self.view.context.take_fault()
    }

    /// Sets a row. Its scope is [`LogId::CLUSTER`] or a log that exists.
    pub fn put<T: Row>(&mut self, scope: LogId, key: &T::Key, row: &T) {
        codec::write_row(self.version, row, &mut self.draft);
        let value =
            if self.draft.len() > DRAFT_BYTES { mem::take(&mut self.draft) } else { self.draft.clone() };
        self.draft.clear();
        self.set_row(tables::key::<T>(scope, key), Some(value));
    }

    /// Sets a row that will soon be deleted. It brings the next checkpoint no nearer, so the caller bounds such rows.
    pub fn put_briefly<T: Row>(&mut self, scope: LogId, key: &T::Key, row: &T) {
        let pending_bytes = self.pending_bytes;
        self.put(scope, key, row);
        self.pending_bytes = pending_bytes;
    }

    /// Removes a row, if it is there.
    pub fn delete<T: Row>(&mut self, scope: LogId, key: &T::Key) {
        self.set_row(tables::key::<T>(scope, key), None);
    }

    /// Makes an empty log, unless it exists. The id of a destroyed log must never be used again.
    pub fn create_log(&mut self, log: LogId) {
        if !tables::scope_exists(&self.view.logs, log) {
            self.set_log(log, LogState::default());
        }
    }

    /// Has a log that has never had an event begin at `first`, as if those below had been trimmed.
    pub fn begin_log_at(&mut self, log: LogId, Position(first): Position) {
        assert_eq!(self.view.logs.get(&log), Some(&LogState::default()), "only a new log is moved");
        self.set_log(log, LogState { tail: first, head: first, ..LogState::default() });
    }

    /// Removes a log with its events and rows. Its segments go at the next checkpoint, the rest in merges.
    pub fn destroy_log(&mut self, log: LogId) {
        self.view.logs.remove(&log);
        self.pending_bytes += ROW_OVERHEAD_BYTES;
    }

    /// Adds events with rising counters, and returns the position of the first. The work does not grow with them.
    /// If they are few, it shows `note` all their terms, and says so.
    ///
    /// # Panics
    /// If the log does not exist.
    pub fn append(
        &mut self,
        log: LogId,
        events: PackedEvents,
        committed: Timestamp,
        first_counter: u64,
        note: impl FnMut(u64),
    ) -> (Position, bool) {
        let is_few = self.view.is_few(&events);
        let state = self.view.logs.get_mut(&log).expect("events are appended only to a log that exists");
        let (before, count, bytes) =
            (*state, events.count, Records::size_of(&events, committed, first_counter));
        (state.head, state.head_offset) = (state.head + count, state.head_offset + bytes);
        self.pending_bytes += bytes as usize
            + count as usize * (EVENT_OVERHEAD_BYTES + POSTING_BYTES)
            + events.totals.tags * POSTING_BYTES;
        let start = || {
            self.pending_bytes += LOG_OVERHEAD_BYTES;
            let mut recent = RecentLog::new(before.head, before.head_offset);
            let earlier =
                self.view.frozen.last().and_then(|frozen| frozen.recent.gain(log)).unwrap_or_default();
            let Context { limits, spare, .. } = &*self.view.context;
            let is_busy = (limits.checkpoint_bytes / 2..limits.checkpoint_bytes).contains(&earlier.bytes);
            recent.reserve_like(earlier, is_busy.then_some(spare));
            recent
        };
        let queued = Queued { events, committed, counter: first_counter, position: before.head };
        (Position(before.head), self.view.active.push(log, queued, start, is_few, note))
    }

    /// Raises the tail, at most to the head. Segments wholly below it go at the next checkpoint.
    pub fn trim(&mut self, log: LogId, tail: Position) -> Result<(), Fault> {
        let Some(&state) = self.view.logs.get(&log) else { return Ok(()) };
        let tail = tail.0.min(state.head);
        if tail > state.tail {
            tracing::debug!(rare = "trim");
            let tail_offset = if tail == state.head {
                state.head_offset
            } else {
                self.view.context.noted(EventReader::of_outlines(&self.view, log).offset(tail))?
            };
            self.set_log(log, LogState { tail, tail_offset, ..state });
        }
        Ok(())
    }

    /// Replaces the tags of an event, if the log keeps it.
    pub fn set_tags(&mut self, log: LogId, position: Position, tags: Vec<Tag>) -> Result<(), Fault> {
        let Some(StoredEvent { event, .. }) = self.view.outlines().event(log, position)? else {
            return Ok(());
        };
        let terms = |tags: &[Tag]| tags.iter().map(tag_term).collect::<BTreeSet<_>>();
        let (old, new, is_first) = (terms(&event.tags), terms(&tags), self.version.is_first());
        if is_first {
            old.difference(&new).for_each(|&term| self.delete::<AddedTag>(log, &(term, position)));
        }
        for &term in new.difference(&old) {
            self.put(log, &(term, position), &AddedTag);
            if !is_first {
                self.put(log, &(term, self.view.applied.index.next().0, position), &Addition);
            }
        }
        self.put(log, &position, &CurrentTags(tags));
        self.set_log(log, LogState { retagged: true, ..self.view.logs[&log] });
        Ok(())
    }

    /// Roughly the memory of the changes since the last freeze. It depends on those changes alone.
    pub fn pending_bytes(&self) -> usize {
        self.pending_bytes
    }

    /// Whether some freeze has yet to become a checkpoint.
    pub fn is_flushing(&self) -> bool {
        !self.view.frozen.is_empty()
    }

    /// Whether changes come faster than checkpoints take them. Large writers should then wait.
    pub fn is_congested(&self) -> bool {
        let (frozen_bytes, usual_bytes) = (self.frozen_bytes(), self.view.context.limits.checkpoint_bytes);
        // Only one very large command takes a checkpoint far past its size, and a second would follow as quickly.
        self.is_flushing()
            && (frozen_bytes + self.pending_bytes >= 2 * usual_bytes || frozen_bytes >= usual_bytes / 8 * 9)
    }

    /// Whether there is room for more changes to wait for a checkpoint. There is more than a congested store has,
    /// as writes through a faster node still come.
    pub fn can_freeze(&self) -> bool {
        self.view.frozen.len() < MOST_FROZEN
            && self.frozen_bytes() < 3 * self.view.context.limits.checkpoint_bytes
    }

    /// Roughly the memory of all changes that no checkpoint holds.
    pub fn unwritten_bytes(&self) -> usize {
        self.frozen_bytes() + self.pending_bytes
    }

    /// The same of all changes since the store was opened, written or not.
    pub fn changed_bytes(&self) -> u64 {
        self.earlier_bytes + self.pending_bytes as u64
    }

    /// The size of all events that have been trimmed or destroyed, as of the last checkpoint.
    pub(crate) fn shed_bytes(&self) -> u64 {
        self.view.stored.shed.bytes
    }

    fn frozen_bytes(&self) -> usize {
        self.view.frozen.iter().map(|frozen| frozen.bytes).sum()
    }

    /// Sets the changes so far aside, for a checkpoint at the applied entry.
    pub fn freeze(&mut self) {
        assert!(self.view.applied.index >= self.checkpointed().index, "a checkpoint never goes back");
        Arc::make_mut(&mut self.view.frozen).push(Frozen {
            bytes: self.pending_bytes,
            applied: self.view.applied,
            purge_wanted: self.view.purge_wanted,
            version: self.version,
            logs: self.view.logs.clone(),
            recent: mem::take(&mut self.view.active),
            run_numbers: [self.next_run, self.next_run + 1],
        });
        self.next_run += 2;
        self.earlier_bytes += mem::take(&mut self.pending_bytes) as u64;
    }

    /// Freezes, and runs the store's jobs on this thread until none is left. It is for a store that is not in service.
    pub fn checkpoint_in_place(&mut self) -> Result<(), Fault> {
        self.freeze();
        while let Some(job) = self.poll_job() {
            self.finish(job.run())?;
        }
        Ok(())
    }

    fn set_row(&mut self, key: RowKey, value: Option<Vec<u8>>) {
        self.pending_bytes += ROW_OVERHEAD_BYTES + key.len() + value.as_ref().map_or(0, Vec::len);
        self.view.hot.change(&key, value.as_deref());
        self.view.active.set_row(key, value);
    }

    fn set_log(&mut self, log: LogId, state: LogState) {
        self.pending_bytes += ROW_OVERHEAD_BYTES;
        self.view.logs.insert(log, state);
    }
}

#[cfg(test)]
mod tests;
