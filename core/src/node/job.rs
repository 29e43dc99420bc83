//! Slow work that leaves the node, and comes back done.

use super::admission::{AdmitDone, AdmitJob};
use super::fetch::{StageDone, StageJob};
use super::objects::{ObjectDone, ObjectJob};
use super::offers::{ChunkDone, ChunkJob};
use super::purge::SweepJob;
use super::repair::{RepairDone, RepairJob};
use super::room::RoomJob;
use super::scrub::ScrubJob;
use crate::fault::Fault;
use crate::store::{Checkpoint, StoreDone, StoreJob};
use crate::wal::{WalDone, WalJob};

/// Work that is long, or blocks on the disk. It holds all that it needs, so it can run on any thread.
pub struct Job(pub(super) Box<Work>);

/// A job that has been run, for [`super::Input::Done`].
pub struct Done(pub(super) Box<Finished>);

#[expect(clippy::large_enum_variant, reason = "it is boxed as a whole")]
pub(super) enum Work {
    Wal(WalJob),
    Store(StoreJob),
    Chunk(ChunkJob),
    Stage(StageJob),
    Verify(Checkpoint, u32),
    Scrub(ScrubJob),
    Repair(RepairJob),
    Room(RoomJob),
    Sweep(SweepJob),
    Admit(AdmitJob),
    Object(ObjectJob),
}

pub(super) enum Finished {
    Wal(WalDone),
    Store(StoreDone),
    Chunk(ChunkDone),
    Staged(StageDone),
    Verified(Result<(), Fault>),
    Scrubbed(Result<Option<Fault>, Fault>),
    Repaired(Result<RepairDone, Fault>),
    Room(Result<bool, Fault>),
    Swept(Result<(), Fault>),
    Admitted(AdmitDone),
    Object(ObjectDone),
}

impl Job {
    /// Whether acknowledgements wait for it. Such a job must not queue behind the others.
    pub fn is_urgent(&self) -> bool {
        matches!(&*self.0, Work::Wal(job) if job.is_write())
    }

    /// Whether it looks after the WAL's files. Acknowledgements soon wait for such a job too.
    pub fn keeps_wal(&self) -> bool {
        matches!(&*self.0, Work::Wal(job) if !job.is_write())
    }

    /// Whether it may wait for the object store. No other job may queue behind it.
    pub fn uses_object_store(&self) -> bool {
        matches!(&*self.0, Work::Object(_))
    }

    /// Whether it needs a core for long, and should leave that to any other work that wants it.
    pub fn can_give_way(&self) -> bool {
        self.can_rest() || matches!(&*self.0, Work::Admit(job) if job.is_long())
    }

    /// Whether it is long, and no caller waits for it.
    pub fn can_rest(&self) -> bool {
        match &*self.0 {
            Work::Store(job) => job.is_long(),
            work => matches!(work, Work::Scrub(_)),
        }
    }

    /// Does the work. A failure travels back inside the result.
    pub fn run(self) -> Done {
        Done(Box::new(match *self.0 {
            Work::Wal(job) => Finished::Wal(job.run()),
            Work::Store(job) => Finished::Store(job.run()),
            Work::Chunk(job) => Finished::Chunk(job.run()),
            Work::Stage(job) => Finished::Staged(job.run()),
            Work::Verify(checkpoint, part) => Finished::Verified(checkpoint.verify(part)),
            Work::Scrub(job) => Finished::Scrubbed(job.run()),
            Work::Repair(job) => Finished::Repaired(job.run()),
            Work::Room(job) => Finished::Room(job.run()),
            Work::Sweep(job) => Finished::Swept(job.run()),
            Work::Admit(job) => Finished::Admitted(job.run()),
            Work::Object(job) => Finished::Object(job.run()),
        }))
    }
}

impl Done {
    /// Has `deliver` send it to the node, and gives a job that can start without waiting for the node's next turn.
    /// That job's outcome must reach the node later than this one. A driver may also send it as it is.
    pub fn deliver(mut self, deliver: impl FnOnce(Self)) -> Option<Job> {
        let next = if let Finished::Wal(done) = &mut *self.0 { done.take_next() } else { None };
        deliver(self);
        next.map(|job| Job(Box::new(Work::Wal(job))))
    }
}
