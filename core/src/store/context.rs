//! What a store shares with its views and jobs: the files, the caches, and the first fault met.

use std::sync::Arc;

use parking_lot::Mutex;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};

use super::conditions::Gaps;
use super::extents::ExtentCache;
use super::file::{FileId, Name};
use super::objects::{Hold, ObjectStore};
use super::pass::Kept;
use super::recent::Spare;
use super::run::Block;
use crate::disk::Files;
use crate::fault::Fault;
use crate::limits::Limits;
use crate::model::RaftIndex;

/// A run's number, and an offset in it.
type BlockId = (u64, u64);

/// The cache has one lock for each this many bytes. Left to itself it would count the machine's cores,
/// and a simulation would read different blocks on different machines.
const SHARD_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub(super) struct ByMemory;

impl Weighter<BlockId, Arc<Block>> for ByMemory {
    fn weight(&self, _: &BlockId, block: &Arc<Block>) -> u64 {
        block.memory_bytes() as u64
    }
}

pub(super) struct Context {
    pub files: Files,
    pub objects: Option<ObjectStore>,
    pub limits: Limits,
    pub generation: u64,
    /// Clients cannot choose a [`BlockId`], so its hash needs no secret.
    pub cache: Cache<BlockId, Arc<Block>, ByMemory, foldhash::fast::FixedState>,
    pub extents: ExtentCache,
    pub gaps: Gaps,
    pub kept: Kept,
    pub spare: Spare,
    fault: Mutex<Option<Fault>>,
}

impl Context {
    pub fn new(files: Files, limits: &Limits, generation: u64) -> Self {
        let options = OptionsBuilder::new()
            .shards((limits.cache_bytes / SHARD_BYTES).clamp(1, 64))
            .estimated_items_capacity((limits.cache_bytes / limits.run_block_bytes.max(1)).max(1))
            .weight_capacity(limits.cache_bytes as u64)
            .build()
            .expect("both capacities are given");
        let cache = Cache::with_options(options, ByMemory, Default::default(), DefaultLifecycle::default());
        let extents = ExtentCache::new(limits.cache_bytes / 4);
        let gaps = Gaps::new(limits.cache_bytes / 16);
        let (kept, spare) = (Kept::new(limits.cache_bytes / 8), Spare::default());
        Self {
            files,
            objects: None,
            limits: limits.clone(),
            generation,
            cache,
            extents,
            gaps,
            kept,
            spare,
            fault: Mutex::new(None),
        }
    }

    pub fn name(&self, id: FileId) -> Name {
        Name { generation: self.generation, id, revision: 0 }
    }

    /// A claim on the objects of the state from `applied` on.
    pub fn hold(&self, applied: RaftIndex) -> Hold {
        let hold = Hold::new(applied);
        self.objects.iter().for_each(|objects| objects.watch(&hold));
        hold
    }

    /// Passes `result` on, and keeps its fault for the store's owner, who may not be the caller.
    pub fn noted<T>(&self, result: Result<T, Fault>) -> Result<T, Fault> {
        if let Err(fault) = &result
            && fault.is_local()
        {
            self.fault.lock().get_or_insert_with(|| fault.clone());
        }
        result
    }

    pub fn take_fault(&self) -> Option<Fault> {
        self.fault.lock().take()
    }
}
