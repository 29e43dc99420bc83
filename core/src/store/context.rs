//! What a store shares with its views and jobs: the files, the caches, and the first fault met.

use parking_lot::Mutex;

use super::conditions::Gaps;
use super::demand::{Demand, Searches};
use super::extents::ExtentCache;
use super::file::{FileId, Name};
use super::objects::{Hold, ObjectStore};
use super::pass::Kept;
use super::recent::Spare;
use super::run::BlockCache;
use crate::disk::Files;
use crate::fault::Fault;
use crate::limits::Limits;
use crate::model::RaftIndex;

pub(super) struct Context {
    pub files: Files,
    pub objects: Option<ObjectStore>,
    pub limits: Limits,
    pub generation: u64,
    pub cache: BlockCache,
    pub demand: Demand,
    pub extents: ExtentCache,
    pub searches: Searches,
    pub gaps: Gaps,
    pub kept: Kept,
    pub spare: Spare,
    fault: Mutex<Option<Fault>>,
}

impl Context {
    pub fn new(files: Files, limits: &Limits, generation: u64) -> Self {
        let extents = ExtentCache::new(limits.cache_bytes / 4);
        let gaps = Gaps::new(limits.cache_bytes / 16);
        let (kept, spare) = (Kept::new(limits.cache_bytes / 8), Spare::default());
        Self {
            files,
            objects: None,
            limits: limits.clone(),
            generation,
            cache: BlockCache::new(limits),
            demand: Demand::new(),
            extents,
            searches: Searches::default(),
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
