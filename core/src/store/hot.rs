//! The rows that were last looked up, and the keys that had none.
//!
//! Every append asks for several: its log's, its session's, and some that are absent. With many logs, each would cost a
//! walk through the changes in memory and a probe of every run.
//!
//! All views of a store share these rows, though each view has its own state. So the store counts its changes of rows, a
//! view knows that count, and each row here says from which count on it has been as it is.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use super::Table;
use super::tables::{self, RowKey};

/// A key has its place in one set, which drops its oldest rows to stay within this.
const SET_BYTES: usize = 2 << 10;
const MOST_ROW_BYTES: usize = SET_BYTES / 2;

/// One view's way to the rows. The default has none, for a view that does not know its count.
#[derive(Clone, Default)]
pub(super) struct HotRows {
    sets: Arc<[Mutex<Set>]>,
    changes: u64,
}

#[derive(Default)]
struct Set {
    /// The count at the last change of any key that belongs here.
    changed: u64,
    /// A byte of each row's hash. They lie in place, so a lookup mostly touches no row but the one that it wants.
    marks: SmallVec<[u8; 32]>,
    /// Oldest first.
    rows: Vec<HotRow>,
}

struct HotRow {
    since: u64,
    /// The key, and then the value. Short ones lie in place, which saves a lookup one miss of the processor's cache.
    bytes: RowKey,
    key_bytes: usize,
    has_value: bool,
}

impl HotRows {
    pub fn new(bytes: usize) -> Self {
        Self { sets: (0..bytes.div_ceil(SET_BYTES)).map(|_| Mutex::default()).collect(), changes: 0 }
    }

    /// What `read` makes of the value that `key` has in this view, if that is known here.
    pub fn get<T>(&self, key: &[u8], read: impl FnOnce(Option<&[u8]>) -> T) -> Option<T> {
        let (set, mark) = self.set_of(key)?;
        let row = &set.rows[set.find(mark, key)?];
        (row.since <= self.changes).then(|| read(row.has_value.then(|| &row.bytes[row.key_bytes..])))
    }

    /// Keeps what this view has found, unless a later change may have replaced that.
    pub fn found(&self, key: &[u8], value: Option<&[u8]>) {
        if let Some((mut set, mark)) = self.set_of(key)
            && set.changed <= self.changes
            && set.find(mark, key).is_none()
        {
            set.add(mark, key, value);
        }
    }

    /// Counts a change. Only the store's own view may do that, and it must tell of every one.
    pub fn change(&mut self, key: &[u8], value: Option<&[u8]>) {
        self.changes += 1;
        let Some((mut set, mark)) = self.set_of(key) else { return };
        set.changed = self.changes;
        if let Some(at) = set.find(mark, key) {
            set.remove(at);
            set.add(mark, key, value);
        }
    }

    /// The set of `key`, and its mark. The store's own tables have none, as checkpoints write to those too.
    fn set_of(&self, key: &[u8]) -> Option<(MutexGuard<'_, Set>, u8)> {
        let hash = (!tables::in_block(key, Table::store(0))).then(|| xxh3_64(key))?;
        Some((self.sets[(hash as usize).checked_rem(self.sets.len())?].lock(), hash.to_be_bytes()[0]))
    }
}

impl HotRow {
    fn memory_bytes(&self) -> usize {
        size_of::<Self>() + if self.bytes.spilled() { self.bytes.len() } else { 0 }
    }
}

impl Set {
    fn find(&self, mark: u8, key: &[u8]) -> Option<usize> {
        let mut marked = self.marks.iter().zip(&self.rows);
        marked.position(|(its, row)| *its == mark && row.bytes[..row.key_bytes] == *key)
    }

    fn remove(&mut self, at: usize) {
        self.marks.remove(at);
        self.rows.remove(at);
    }

    fn add(&mut self, mark: u8, key: &[u8], value: Option<&[u8]>) {
        let (has_value, value) = (value.is_some(), value.unwrap_or_default());
        if key.len() + value.len() > MOST_ROW_BYTES {
            return;
        }
        let mut bytes = RowKey::with_capacity(key.len() + value.len());
        bytes.extend_from_slice(key);
        bytes.extend_from_slice(value);
        self.marks.push(mark);
        self.rows.push(HotRow { since: self.changed, bytes, key_bytes: key.len(), has_value });
        while self.rows.iter().map(HotRow::memory_bytes).sum::<usize>() > SET_BYTES {
            self.remove(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::LogId;

    fn known(view: &HotRows, key: &[u8]) -> Option<Option<Vec<u8>>> {
        view.get(key, |value| value.map(<[u8]>::to_vec))
    }

    #[test]
    fn no_view_is_shown_the_row_of_another_time() {
        let (mut store, key) = (HotRows::new(1), tables::prefix(LogId::CLUSTER, Table::logs(0)));
        let before = store.clone();
        store.change(&key, Some(b"one"));
        before.found(&key, None);
        assert_eq!(known(&store, &key), None);

        store.found(&key, Some(b"one"));
        let between = store.clone();
        assert_eq!([known(&before, &key), known(&between, &key)], [None, Some(Some(b"one".into()))]);
        store.change(&key, None);
        assert_eq!([known(&between, &key), known(&store, &key)], [None, Some(None)]);
        store.change(&key, Some(&[0; MOST_ROW_BYTES]));
        assert_eq!(known(&store, &key), None);
    }

    #[test]
    fn a_full_set_drops_its_oldest_rows() {
        let store = HotRows::new(1);
        let keys = [0, 1, 2].map(|table| tables::prefix(LogId::CLUSTER, Table::logs(table)));
        keys.iter().for_each(|key| store.found(key, Some(&[0; SET_BYTES / 3])));
        assert_eq!(keys.map(|key| known(&store, &key).is_some()), [false, true, true]);
    }
}
