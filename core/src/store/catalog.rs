//! Each log's tail and head.
//!
//! On the disk they are rows, so a checkpoint writes only those that have changed. Format 1 lists them all in its manifest.

use std::ops::Index;
use std::sync::Arc;

use rpds::RedBlackTreeMapSync;

use super::context::Context;
use super::layers::Layers;
use super::manifest::Manifest;
use super::run::{Access, Run};
use super::tables::{self, LogState, RowKey};
use super::{Key, Row, Table};
use crate::codec::{self, Version};
use crate::fault::Fault;
use crate::model::LogId;

/// Logs with neighbouring ids share a chunk, and neighbouring chunks a shelf.
const CHUNK_LOGS: usize = 8;
const SHELF_CHUNKS: usize = 16;

/// The logs that exist. A clone is cheap, and shares all that neither side changes.
///
/// Every append looks its log up, changes it, and so copies the path to it. Among thousands of logs, each step that is
/// particular to a few of them misses the processor's caches. So the tree has only shelves, in which an id gives the place.
#[derive(Clone, Default)]
pub(super) struct Catalog(RedBlackTreeMapSync<u64, Shelf>);

/// No shelf or chunk is kept empty.
type Shelf = [Option<Arc<Chunk>>; SHELF_CHUNKS];
type Chunk = [Option<(LogId, LogState)>; CHUNK_LOGS];

/// A log's shelf, its chunk in that, and its slot in the chunk.
fn place(log: &LogId) -> (u64, usize, usize) {
    let (chunk, slot) = (log.0 / CHUNK_LOGS as u64, log.0 % CHUNK_LOGS as u64);
    (chunk / SHELF_CHUNKS as u64, (chunk % SHELF_CHUNKS as u64) as usize, slot as usize)
}

impl Catalog {
    pub fn get(&self, log: &LogId) -> Option<&LogState> {
        let (shelf, chunk, slot) = place(log);
        self.0.get(&shelf)?[chunk].as_ref()?[slot].as_ref().map(|(_, state)| state)
    }

    pub fn get_mut(&mut self, log: &LogId) -> Option<&mut LogState> {
        let (shelf, chunk, slot) = place(log);
        Arc::make_mut(self.0.get_mut(&shelf)?[chunk].as_mut()?)[slot].as_mut().map(|(_, state)| state)
    }

    pub fn contains_key(&self, log: &LogId) -> bool {
        self.get(log).is_some()
    }

    pub fn insert(&mut self, log: LogId, state: LogState) {
        let (shelf, chunk, slot) = place(&log);
        if !self.0.contains_key(&shelf) {
            self.0.insert_mut(shelf, Shelf::default());
        }
        let chunks = self.0.get_mut(&shelf).expect("it has been added");
        Arc::make_mut(chunks[chunk].get_or_insert_default())[slot] = Some((log, state));
    }

    pub fn remove(&mut self, log: &LogId) {
        let (shelf, chunk, slot) = place(log);
        let Some(chunks) = self.0.get_mut(&shelf) else { return };
        chunks[chunk].take_if(|logs| {
            Arc::make_mut(logs)[slot] = None;
            logs.iter().all(Option::is_none)
        });
        if chunks.iter().all(Option::is_none) {
            self.0.remove_mut(&shelf);
        }
    }

    /// In order of id.
    pub fn iter(&self) -> impl Iterator<Item = (&LogId, &LogState)> {
        let chunks = self.0.values().flatten().flatten();
        chunks.flat_map(|chunk| chunk.iter().flatten()).map(|(log, state)| (log, state))
    }
}

impl Index<&LogId> for Catalog {
    type Output = LogState;

    fn index(&self, log: &LogId) -> &LogState {
        self.get(log).expect("the log exists")
    }
}

impl Row for LogState {
    const TABLE: Table = Table::store(5);
    type Key = LogId;
}

/// The rows that turn `old` into `new`.
pub(super) fn changes<'a>(
    old: &'a Catalog,
    new: &'a Catalog,
) -> impl Iterator<Item = (RowKey, Option<Vec<u8>>)> {
    let destroyed = old.iter().filter(|(log, _)| !new.contains_key(log)).map(|(log, _)| (log, None));
    let changed = new.iter().filter(|(log, state)| old.get(log) != Some(state));
    destroyed
        .chain(changed.map(|(log, state)| (log, Some(codec::encode_row(Version::NEWEST, state)))))
        .map(|(log, row)| (tables::key::<LogState>(LogId::CLUSTER, log), row))
}

/// The catalog of the checkpoint with this manifest and these runs of rows.
pub(super) fn load(context: &Context, manifest: &Manifest, runs: &[Arc<Run>]) -> Result<Catalog, Fault> {
    let mut logs = Catalog::default();
    manifest.logs.iter().for_each(|&(log, state)| logs.insert(log, state));
    let prefix = tables::prefix(LogId::CLUSTER, LogState::TABLE);
    let mut rows = Layers::seek(context, [], runs, Access::Direct, &prefix)?;
    while let Some(entry) = rows.next(context)? {
        let Some(mut key) = entry.key().strip_prefix(&prefix[..]) else { break };
        if let Some(value) = entry.value(context)? {
            let (log, state) =
                LogId::read(&mut key).zip(codec::decode_row(&value)).ok_or_else(|| entry.malformed())?;
            logs.insert(log, state);
        }
    }
    Ok(logs)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_catalog_and_its_earlier_clones_each_read_as_a_plain_map() {
        let (mut random, mut history) = (fastrand::Rng::with_seed(1), Vec::new());
        let (mut catalog, mut model) = (Catalog::default(), BTreeMap::new());
        for head in 0..2000 {
            let (log, state) = (LogId(5 * random.u64(..70)), LogState { head, ..LogState::default() });
            match random.u64(..4 + head / 200) {
                0 | 1 => (catalog.insert(log, state), model.insert(log, state)).0,
                2 => catalog.get_mut(&log).into_iter().chain(model.get_mut(&log)).for_each(|it| *it = state),
                _ => (catalog.remove(&log), model.remove(&log)).0,
            }
            history.push((catalog.clone(), model.clone()));
        }
        model.keys().for_each(|log| catalog.remove(log));
        assert!(catalog.0.is_empty());
        for (catalog, model) in history {
            assert!(catalog.iter().eq(&model));
            assert!((0..350).map(LogId).all(|log| catalog.get(&log) == model.get(&log)));
        }
    }
}
