//! The memory for the blocks of runs.
//!
//! Every lookup passes through a filter and a directory of several runs. Finding those in a shared cache would miss the
//! processor's own caches several times for each. So runs *pin* them, in up to three quarters of the memory, until the
//! run is gone. The filter of all terms counts as pinned too. The shared cache has the rest, and at least a quarter.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};

use super::block::Block;
use crate::limits::Limits;
use crate::store::file::{FileId, Name, Pin};

/// A run's number, and an offset in it.
type BlockId = (u64, u64);

/// The cache has one lock for each this many bytes. Left to itself it would count the machine's cores,
/// and a simulation would read different blocks on different machines.
const SHARD_BYTES: usize = 4 << 20;

/// A run leaves one part in this many of its own size unpinned. That holds the filters of newer runs of half its size.
const LEFT_PARTS: u64 = 24;

#[derive(Clone)]
pub(super) struct ByMemory;

impl Weighter<BlockId, Arc<Block>> for ByMemory {
    fn weight(&self, _: &BlockId, block: &Arc<Block>) -> u64 {
        block.memory_bytes() as u64
    }
}

pub(in crate::store) struct BlockCache {
    /// Clients cannot choose a [`BlockId`], so its hash needs no secret.
    pub(super) shared: Cache<BlockId, Arc<Block>, ByMemory, foldhash::fast::FixedState>,
    pinned_bytes: Arc<AtomicUsize>,
    bytes: usize,
}

/// A block that counts against the cache for as long as it is kept.
pub(super) struct Pinned {
    pub block: Block,
    _claim: Claim,
}

/// Some of the cache's memory, until this is dropped.
pub(in crate::store) struct Claim {
    bytes: usize,
    all_bytes: Arc<AtomicUsize>,
}

impl BlockCache {
    pub fn new(limits: &Limits) -> Self {
        let bytes = limits.cache_bytes;
        let options = OptionsBuilder::new()
            .shards((bytes / SHARD_BYTES).clamp(1, 64))
            .estimated_items_capacity((bytes / limits.run_block_bytes.max(1)).max(1))
            .weight_capacity(bytes as u64)
            .build()
            .expect("both capacities are given");
        let shared = Cache::with_options(options, ByMemory, Default::default(), DefaultLifecycle::default());
        Self { shared, pinned_bytes: Arc::default(), bytes }
    }

    /// Drops the blocks of the runs among `files`. Those that were popular would otherwise keep out their successors.
    pub fn forget(&self, files: &[Pin]) {
        let run_of = |file: &Pin| match Name::parse(file)?.id {
            FileId::Run(run) => Some(run),
            _ => None,
        };
        let runs = BTreeSet::from_iter(files.iter().filter_map(run_of));
        if !runs.is_empty() {
            self.shared.retain(|(run, _), _| !runs.contains(run));
        }
    }

    /// A small run is asked as often as a large one, and has far fewer blocks. So the larger a run, the more room it leaves.
    pub(super) fn can_pin(&self, run_bytes: u64) -> bool {
        self.pinned_bytes.load(Relaxed) as u64 + run_bytes / LEFT_PARTS < self.bytes as u64 / 4 * 3
    }

    pub(super) fn pin(&self, block: Block) -> Pinned {
        Pinned { _claim: self.claim(block.memory_bytes()), block }
    }

    /// The shared cache also gets back here what has been let go since the last time.
    pub fn claim(&self, bytes: usize) -> Claim {
        let pinned_bytes = self.pinned_bytes.fetch_add(bytes, Relaxed) + bytes;
        self.shared.set_capacity(self.bytes.saturating_sub(pinned_bytes).max(self.bytes / 4) as u64);
        Claim { bytes, all_bytes: self.pinned_bytes.clone() }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.all_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

/// A block from either place.
pub(super) enum Held<'a> {
    Pinned(&'a Block),
    Shared(Arc<Block>),
}

impl Deref for Held<'_> {
    type Target = Block;

    fn deref(&self) -> &Block {
        match self {
            Self::Pinned(block) => block,
            Self::Shared(block) => block,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_blocks_of_deleted_runs_are_forgotten() {
        let cache = BlockCache::new(&Limits::default());
        (1..=3).for_each(|run| cache.shared.insert((run, 10), Arc::new(Block::opaque(vec![0]))));
        cache.forget(&["run-1-2".into(), "segment-1-3-3".into()]);
        assert_eq!([1, 2, 3].map(|run| cache.shared.get(&(run, 10)).is_some()), [true, false, true]);
    }

    #[test]
    fn pinned_blocks_take_most_of_the_memory_from_the_shared_cache_and_give_it_back() {
        let cache = BlockCache::new(&Limits { cache_bytes: 10_000, ..Limits::default() });
        let pin = || cache.pin(Block::opaque(vec![0; 1000 - size_of::<Block>()]));
        let pinned = Vec::from_iter(std::iter::from_fn(|| cache.can_pin(0).then(pin)));
        assert_eq!((pinned.len(), cache.shared.capacity()), (8, 2500));
        drop(pinned);
        let _one = pin();
        assert_eq!((cache.can_pin(0), cache.shared.capacity()), (true, 9000));
    }

    #[test]
    fn large_runs_leave_small_ones_room_to_pin() {
        let cache = BlockCache::new(&Limits { cache_bytes: 10_000, ..Limits::default() });
        let _most = cache.pin(Block::opaque(vec![0; 4000 - size_of::<Block>()]));
        assert_eq!(
            [100, 80_000, 90_000, u64::MAX].map(|bytes| cache.can_pin(bytes)),
            [true, true, false, false]
        );
    }
}
