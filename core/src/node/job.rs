//! Disk work that leaves the node, and comes back done.

use super::fetch::{StageDone, StageJob};
use super::offers::{ChunkDone, ChunkJob};
use crate::fault::Fault;
use crate::store::{Checkpoint, StoreDone, StoreJob};
use crate::wal::{WalDone, WalJob};

/// Blocking work on the disk. It holds all that it needs, so it can run on any thread.
pub struct Job(pub(super) Box<Work>);

/// A job that has been run, for [`super::Input::Done`].
pub struct Done(pub(super) Box<Finished>);

pub(super) enum Work {
    Wal(WalJob),
    Store(StoreJob),
    Chunk(ChunkJob),
    Stage(StageJob),
    Verify(Checkpoint, u32),
}

pub(super) enum Finished {
    Wal(WalDone),
    Store(StoreDone),
    Chunk(ChunkDone),
    Staged(StageDone),
    Verified(Result<(), Fault>),
}

impl Job {
    /// Whether acknowledgements wait for it. Such a job must not queue behind the others.
    pub fn is_urgent(&self) -> bool {
        matches!(&*self.0, Work::Wal(job) if job.is_write())
    }

    /// Whether it needs a core for long, and should leave that to any other work that wants it.
    pub fn can_give_way(&self) -> bool {
        matches!(&*self.0, Work::Store(job) if job.is_long_merge())
    }

    /// Does the work. A failure travels back inside the result.
    pub fn run(self) -> Done {
        Done(Box::new(match *self.0 {
            Work::Wal(job) => Finished::Wal(job.run()),
            Work::Store(job) => Finished::Store(job.run()),
            Work::Chunk(job) => Finished::Chunk(job.run()),
            Work::Stage(job) => Finished::Staged(job.run()),
            Work::Verify(checkpoint, part) => Finished::Verified(checkpoint.verify(part)),
        }))
    }
}
