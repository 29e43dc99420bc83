//! The store at one moment: its logs and its rows. Events are in `events`, and queries in `search`.

use std::fmt;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3;

use super::catalog::Catalog;
use super::context::Context;
use super::events::EventReader;
use super::flush::Frozen;
use super::hot::HotRows;
use super::layers::{self, Layers};
use super::manifest::Stored;
use super::objects::Reach;
use super::recent::{Recent, UNPACK_EVENT_BYTES};
use super::run::{Access, Run, Tree};
use super::tables::{self, CurrentTags, RowKey};
use super::{Key, Row, Table};
use crate::codec;
use crate::fault::Fault;
use crate::format::packed::PackedEvents;
use crate::model::{EntryId, LogId, Position, RaftIndex, Tag};

/// The events that a log keeps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// The oldest position kept.
    pub tail: Position,
    /// The next position to be written.
    pub head: Position,
    /// Their size as written, before compression. It is the same on every replica.
    pub bytes: u64,
}

/// An unchanging picture of the store. A clone costs a few counters, and keeps its files from deletion.
///
/// A log that does not exist reads as empty, and so do its rows.
#[derive(Clone)]
pub struct View {
    pub(super) context: Arc<Context>,
    pub(super) applied: EntryId,
    /// The last entry that has asked for a purge.
    pub(super) purge_wanted: RaftIndex,
    pub(super) logs: Catalog,
    pub(super) active: Recent,
    /// Oldest first.
    pub(super) frozen: Arc<Vec<Frozen>>,
    pub(super) stored: Arc<Stored>,
    pub(super) hot: HotRows,
    pub(super) reach: Reach,
}

fn lacks(what: &str) -> Fault {
    Fault::damaged("the store", format!("it lacks {what} that it should hold"))
}

impl View {
    /// The state in a checkpoint.
    pub(super) fn of_stored(context: Arc<Context>, stored: Arc<Stored>) -> Self {
        let (applied, purge_wanted, logs) = (stored.applied, stored.purges.wanted, stored.logs.clone());
        let (active, frozen, hot, reach) = Default::default();
        Self { context, applied, purge_wanted, logs, active, frozen, stored, hot, reach }
    }

    /// The last entry whose changes it shows.
    pub fn applied(&self) -> EntryId {
        self.applied
    }

    /// What `log` keeps, if it exists.
    pub fn span(&self, log: LogId) -> Option<Span> {
        self.logs.get(&log).map(|state| Span {
            tail: Position(state.tail),
            head: Position(state.head),
            bytes: state.head_offset - state.tail_offset,
        })
    }

    /// Whether any event of `log` has ever had its tags changed.
    pub fn is_retagged(&self, log: LogId) -> bool {
        self.logs.get(&log).is_some_and(|state| state.retagged)
    }

    /// The tags of an event, if they are no longer those that it was stored with.
    pub(crate) fn changed_tags(&self, log: LogId, position: Position) -> Result<Option<Vec<Tag>>, Fault> {
        let current = if self.is_retagged(log) { self.get(log, &position)? } else { None };
        Ok(current.map(|CurrentTags(tags)| tags))
    }

    /// The row under `key`.
    pub fn get<T: Row>(&self, scope: LogId, key: &T::Key) -> Result<Option<T>, Fault> {
        if !tables::scope_exists(&self.logs, scope) {
            return Ok(None);
        }
        self.context.noted(self.find(&tables::key::<T>(scope, key)))
    }

    /// The row under `key`, which another row names or every store has.
    pub fn require<T: Row>(&self, scope: LogId, key: &T::Key) -> Result<T, Fault> {
        self.get(scope, key)?.ok_or_else(|| lacks("a row"))
    }

    /// The span of a log that a row names.
    pub fn require_span(&self, log: LogId) -> Result<Span, Fault> {
        self.span(log).ok_or_else(|| lacks("a log"))
    }

    /// The rows whose keys are in `range`, in order. They are read as they are asked for.
    pub fn scan<T: Row>(&self, scope: LogId, range: impl RangeBounds<T::Key>) -> Scan<T> {
        self.scan_with(Access::Cached, scope, range)
    }

    pub(super) fn scan_with<T: Row>(
        &self,
        access: Access,
        scope: LogId,
        range: impl RangeBounds<T::Key>,
    ) -> Scan<T> {
        // No key is a prefix of another, so a key and one more byte lies between it and the next.
        let after = |key| tables::key::<T>(scope, key).into_iter().chain([0]).collect();
        let start = match range.start_bound() {
            Bound::Included(key) => tables::key::<T>(scope, key),
            Bound::Excluded(key) => after(key),
            Bound::Unbounded => tables::prefix(scope, T::TABLE),
        };
        let end = match range.end_bound() {
            Bound::Included(key) => after(key),
            Bound::Excluded(key) => tables::key::<T>(scope, key),
            Bound::Unbounded => tables::prefix(scope, Table(T::TABLE.0 + 1)),
        };
        let layers = tables::scope_exists(&self.logs, scope).then(|| self.rows(access, &start));
        Scan { context: self.context.clone(), layers, end, row: std::marker::PhantomData }
    }

    /// A hash of all rows, spans and events. It does not depend on how they are laid out in files.
    pub fn digest(&self) -> Result<u64, Fault> {
        let mut hasher = Xxh3::new();
        self.context.noted(self.hash_rows(&mut hasher).and_then(|()| self.hash_logs(&mut hasher)))?;
        Ok(hasher.digest())
    }

    /// Whether `events` are few enough to go through one by one in a slice of apply.
    pub(crate) fn is_few(&self, events: &PackedEvents) -> bool {
        events.count as usize * UNPACK_EVENT_BYTES + events.bytes.len() <= 2 * self.context.limits.slice_bytes
    }

    /// Whether reading the newest events of `log` would first have to unpack them.
    pub(crate) fn has_queued(&self, log: LogId) -> bool {
        self.recent().any(|recent| recent.has_queued(log))
    }

    /// The same of any log.
    pub(crate) fn has_any_queued(&self) -> bool {
        self.recent().any(|recent| recent.first_queued().is_some())
    }

    /// Unpacks some of those, and says about how much work that was.
    pub(crate) fn unpack_some(&self, log: LogId) -> usize {
        self.recent().filter(|recent| recent.has_queued(log)).map(|recent| recent.unpack_some(log)).sum()
    }

    /// The same state, for a long job that reads no event past the last checkpoint. It does not keep those in memory.
    pub(crate) fn without_recent_events(&self) -> Self {
        let frozen = self
            .frozen
            .iter()
            .map(|frozen| Frozen { recent: frozen.recent.without_events(), ..frozen.clone() });
        Self { active: self.active.without_events(), frozen: Arc::new(frozen.collect()), ..self.clone() }
    }

    /// The changes in memory, newest first.
    pub(super) fn recent(&self) -> impl DoubleEndedIterator<Item = &Recent> {
        [&self.active].into_iter().chain(self.frozen.iter().rev().map(|frozen| &frozen.recent))
    }

    /// The part of `range` that `log` keeps.
    pub(super) fn kept(&self, log: LogId, range: Range<Position>) -> Range<u64> {
        let state = self.logs.get(&log).copied().unwrap_or_default();
        let start = range.start.0.clamp(state.tail, state.head);
        start..range.end.0.clamp(start, state.head)
    }

    pub(super) fn find<T: Row>(&self, key: &[u8]) -> Result<Option<T>, Fault> {
        // The outer `None` is a value that does not decode.
        let decode =
            |value: Option<&[u8]>| value.map_or(Some(None), |value| codec::decode_row(value).map(Some));
        if let Some(Some(row)) = self.hot.get(key, decode) {
            return Ok(row);
        }
        let found = |value: Option<&[u8]>| decode(value).inspect(|_| self.hot.found(key, value));
        if let Some(value) = self.recent().find_map(|recent| recent.row(key)) {
            return found(value.as_deref()).ok_or_else(layers::unwritten_malformed);
        }
        let runs = self.stored.runs(Tree::Rows);
        for run in Run::sift(runs, &self.context, Tree::Rows, key)?.into_iter().map(|at| &runs[at]) {
            if let Some(cursor) = run.seek(&self.context, Access::Cached, key)?
                && cursor.key() == key
            {
                return found(cursor.value(&self.context)?.as_deref()).ok_or_else(|| run.malformed());
            }
        }
        self.hot.found(key, None);
        Ok(None)
    }

    fn rows(&self, access: Access, from: &[u8]) -> Result<Layers, Fault> {
        let overlays = self.recent().map(|recent| &recent.rows);
        Layers::seek(&self.context, overlays, self.stored.runs(Tree::Rows), access, from)
    }

    fn hash_rows(&self, hasher: &mut Xxh3) -> Result<(), Fault> {
        let mut rows = self.rows(Access::Direct, &[])?;
        while let Some(entry) = rows.next(&self.context)? {
            if tables::is_alive(&self.logs, entry.key())
                && !tables::in_block(entry.key(), Table::store(0))
                && let Some(value) = entry.value(&self.context)?
            {
                hasher.update(&codec::encode(&(entry.key().to_vec(), value.to_vec())));
            }
        }
        Ok(())
    }

    fn hash_logs(&self, hasher: &mut Xxh3) -> Result<(), Fault> {
        for object in self.objects() {
            hasher.update(&codec::encode(&object?));
        }
        for (&log, state) in self.logs.iter() {
            hasher.update(&codec::encode(&(
                log,
                state.tail,
                state.head,
                state.head_offset - state.tail_offset,
            )));
            let mut reader = EventReader::new(self, log);
            for position in state.tail..state.head {
                let stored = reader.event(position, state.head)?;
                hasher.update(&codec::encode(&(stored.committed, stored.counter, stored.event.to_event())));
            }
        }
        Ok(())
    }
}

impl fmt::Debug for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("View").field("applied", &self.applied).finish_non_exhaustive()
    }
}

/// The rows of [`View::scan`]. It ends after a fault.
pub struct Scan<T> {
    context: Arc<Context>,
    layers: Option<Result<Layers, Fault>>,
    end: RowKey,
    row: std::marker::PhantomData<fn() -> T>,
}

impl<T: Row> Scan<T> {
    fn next_row(&mut self) -> Result<Option<(T::Key, T)>, Fault> {
        let Some(mut layers) = self.layers.take().transpose()? else { return Ok(None) };
        while let Some(entry) = layers.next(&self.context)?.filter(|entry| entry.key() < &self.end[..]) {
            if let Some(value) = entry.value(&self.context)? {
                let key = entry.key().get(tables::PREFIX_BYTES..).and_then(|mut key| T::Key::read(&mut key));
                let row = key.zip(codec::decode_row(&value)).ok_or_else(|| entry.malformed())?;
                self.layers = Some(Ok(layers));
                return Ok(Some(row));
            }
        }
        Ok(None)
    }
}

impl<T: Row> Iterator for Scan<T> {
    type Item = Result<(T::Key, T), Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        let row = self.next_row();
        self.context.noted(row).transpose()
    }
}
