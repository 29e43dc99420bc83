//! Each log's tail and head.
//!
//! On the disk they are rows, so a checkpoint writes only those that have changed. Format 1 lists them all in its manifest.

use std::ops::Index;
use std::sync::Arc;

use rpds::RedBlackTreeMapSync;

use super::context::Context;
use super::layers::Layers;
use super::manifest::Manifest;
use super::recent::Overlay;
use super::run::{Access, Run};
use super::tables::{self, LogState};
use super::{Key, Row, Table};
use crate::codec::{self, Version};
use crate::fault::Fault;
use crate::model::LogId;

/// Logs whose ids differ only in this many low bits share a chunk, and in this many a shelf.
const CHUNK_BITS: u32 = 3;
const SHELF_BITS: u32 = 7;

/// The logs that exist. A clone is cheap, and shares all that neither side changes.
///
/// Every append looks its log up, changes it, and so copies the path to it. Among thousands of logs, each step that is
/// particular to a few of them misses the processor's caches. So the tree has only shelves, and the chunk is the one such step.
#[derive(Clone, Default)]
pub(super) struct Catalog(RedBlackTreeMapSync<u64, Shelf>);

/// Chunks in order, each with the bits that its ids share.
type Shelf = Vec<(u64, Chunk)>;
/// Logs in order, and at least one.
type Chunk = Arc<[(LogId, LogState)]>;

impl Catalog {
    pub fn get(&self, log: &LogId) -> Option<&LogState> {
        self.chunk(log).iter().find(|(id, _)| id == log).map(|(_, state)| state)
    }

    pub fn get_mut(&mut self, log: &LogId) -> Option<&mut LogState> {
        let shelf = self.0.get_mut(&(log.0 >> SHELF_BITS))?;
        let at = place(shelf, log).ok()?;
        Arc::make_mut(&mut shelf[at].1).iter_mut().find(|(id, _)| id == log).map(|(_, state)| state)
    }

    pub fn contains_key(&self, log: &LogId) -> bool {
        self.get(log).is_some()
    }

    pub fn insert(&mut self, log: LogId, state: LogState) {
        match self.get_mut(&log) {
            Some(old) => *old = state,
            None => self.set(log, Some(state)),
        }
    }

    pub fn remove(&mut self, log: &LogId) {
        self.set(*log, None);
    }

    /// In order of id.
    pub fn iter(&self) -> impl Iterator<Item = (&LogId, &LogState)> {
        self.0.values().flatten().flat_map(|(_, chunk)| &chunk[..]).map(|(log, state)| (log, state))
    }

    fn chunk(&self, log: &LogId) -> &[(LogId, LogState)] {
        let shelf = self.0.get(&(log.0 >> SHELF_BITS));
        shelf.and_then(|shelf| Some(&shelf[place(shelf, log).ok()?].1[..])).unwrap_or_default()
    }

    fn set(&mut self, log: LogId, state: Option<LogState>) {
        let others = self.chunk(&log).iter().copied().filter(|(id, _)| *id != log);
        let mut chunk = Vec::from_iter(others.chain(state.map(|state| (log, state))));
        chunk.sort_by_key(|(id, _)| *id);
        let mut shelf = self.0.get(&(log.0 >> SHELF_BITS)).cloned().unwrap_or_default();
        let old = place(&shelf, &log).map_or_else(|at| at..at, |at| at..at + 1);
        shelf.splice(old, (!chunk.is_empty()).then(|| (log.0 >> CHUNK_BITS, chunk.into())));
        if shelf.is_empty() {
            self.0.remove_mut(&(log.0 >> SHELF_BITS));
        } else {
            shelf.shrink_to_fit();
            self.0.insert_mut(log.0 >> SHELF_BITS, shelf);
        }
    }
}

fn place(shelf: &Shelf, log: &LogId) -> Result<usize, usize> {
    shelf.binary_search_by_key(&(log.0 >> CHUNK_BITS), |(bits, _)| *bits)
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

/// Adds the rows that turn `old` into `new`.
pub(super) fn write_changes(old: &Catalog, new: &Catalog, rows: &mut Overlay) {
    let destroyed = old.iter().filter(|(log, _)| !new.contains_key(log)).map(|(log, _)| (log, None));
    let changed = new.iter().filter(|(log, state)| old.get(log) != Some(state));
    for (log, row) in
        destroyed.chain(changed.map(|(log, state)| (log, Some(codec::encode_row(Version::NEWEST, state)))))
    {
        rows.insert_mut(tables::key::<LogState>(LogId::CLUSTER, log), row);
    }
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
        for (catalog, model) in history {
            assert!(catalog.iter().eq(&model));
            assert!((0..350).map(LogId).all(|log| catalog.get(&log) == model.get(&log)));
        }
    }
}
