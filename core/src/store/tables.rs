//! Where rows are filed, which of them are still alive, and the store's own tables.
//!
//! A row's key is its scope as eight big-endian bytes, its table as one, and its [`Key`]. Its value is
//! bincode. In a log's scope, every key of the store's own tables ends in a position, and its row dies when the tail passes it.

use smallvec::SmallVec;

use super::catalog::Catalog;
use super::extents::Extent;
use super::{Key, Row, Table};
use crate::codec::layout;
use crate::model::{LogId, Position, Tag};

/// Most keys need no memory of their own, which saves a search one miss of the processor's cache at each level.
pub(super) type RowKey = SmallVec<[u8; 48]>;

pub(super) const PREFIX_BYTES: usize = 9;

/// What the store knows of one log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct LogState {
    pub tail: u64,
    pub head: u64,
    pub tail_offset: u64,
    pub head_offset: u64,
    /// Until this is set, no read looks for [`CurrentTags`] or [`AddedTag`].
    pub retagged: bool,
    /// Objects hold every event that is kept below this position, whose record has the offset that follows.
    pub uploaded: u64,
    pub uploaded_offset: u64,
    /// The tail at the last purge. An object that begins below it must be made again.
    pub purged_below: u64,
}

/// The size of the events that `logs` keep.
pub(super) fn kept_bytes(logs: &Catalog) -> u64 {
    logs.iter().map(|(_, log)| log.head_offset - log.tail_offset).sum()
}

impl Row for Extent {
    const TABLE: Table = Table::store(0);
    /// The last position in the extent.
    type Key = Position;
}

/// The tags that replace those an event was written with.
pub(super) struct CurrentTags(pub Vec<Tag>);

impl Row for CurrentTags {
    const TABLE: Table = Table::store(1);
    type Key = Position;
}

/// A posting made by retagging. The index cannot take it, as its runs hold positions in order of age.
///
/// From format 2 on it outlives its tag, as the index's postings do. A search can count each stale posting as work, and
/// stop. It could not count tombstones, since each replica drops those at its own time.
pub(super) struct AddedTag;

/// Says when an event gained a tag by retagging, so that an earlier search can be brought up to date.
pub(super) struct Addition;

impl Row for Addition {
    const TABLE: Table = Table::store(4);
    /// The term, the index of the entry, and the event.
    type Key = (u64, u64, Position);
}

layout! {
    struct Addition {}
    struct LogState {
        tail: u64,
        head: u64,
        tail_offset: u64,
        head_offset: u64,
        retagged: bool,
        #[since(2, else = 0)]
        uploaded: u64,
        #[since(2, else = 0)]
        uploaded_offset: u64,
        #[since(2, else = 0)]
        purged_below: u64,
    }
    struct CurrentTags(Vec<Tag>)
    struct AddedTag {}
}

impl Row for AddedTag {
    const TABLE: Table = Table::store(2);
    /// The term, and the event.
    type Key = (u64, Position);
}

pub(super) fn prefix(scope: LogId, table: Table) -> RowKey {
    let mut bytes = RowKey::new();
    (scope, table.0).write(&mut bytes);
    bytes
}

pub(super) fn key<T: Row>(scope: LogId, key: &T::Key) -> RowKey {
    let mut bytes = prefix(scope, T::TABLE);
    key.write(&mut bytes);
    bytes
}

/// Whether `key` is in one of the sixteen tables that start at `first`.
pub(super) fn in_block(key: &[u8], first: Table) -> bool {
    key.get(PREFIX_BYTES - 1).is_some_and(|table| table >> 4 == first.0 >> 4)
}

pub(super) fn scope_exists(logs: &Catalog, scope: LogId) -> bool {
    scope == LogId::CLUSTER || logs.contains_key(&scope)
}

/// Whether anything can still read the row under `key`. Once false, it stays false.
pub(super) fn is_alive(logs: &Catalog, key: &[u8]) -> bool {
    let Some(scope) = LogId::read(&mut &*key) else { return false };
    match (logs.get(&scope), key.last_chunk()) {
        (Some(log), Some(position)) if in_block(key, Extent::TABLE) => {
            u64::from_be_bytes(*position) >= log.tail
        }
        _ => scope_exists(logs, scope),
    }
}
