//! Which slow work is due, and what its outcome changes.
//!
//! At most one job writes the manifest, one deletes, one unpacks events, one frees memory, one gathers the index's `terms`,
//! and one merges each tier of each tree (`merges`). A file that has left the present state is *retired*. The durable
//! [`Checkpoint`](super::Checkpoint), a manifest being written and every view pin their files, so a retired file with no
//! other pin is safe to delete.

mod merges;
mod terms;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fmt, mem};

use super::Store;
use super::all_terms::AllTerms;
use super::context::Context;
use super::file::Pin;
use super::flush::{Flush, Flushed, Frozen};
use super::manifest::{MANIFEST, Stored};
use super::merge::{Merge, Purpose};
use super::purge::{Survey, Surveyed};
use super::recent::Recent;
use super::run::{Run, Tree};
use crate::fault::Fault;
use crate::model::Uptime;

/// A kind of job, of which one runs at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Slot {
    Unpack,
    Free,
    Delete,
    Flush,
    Merge(Tree, u8),
    Terms,
}

impl Slot {
    /// Whether the store can do without its job, if that has failed.
    fn is_optional(self) -> bool {
        matches!(self, Self::Merge(..) | Self::Terms)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Taken {
    Running,
    /// By a job whose fault another try would not mend.
    Failed,
}

#[derive(Default)]
pub(super) struct Schedule {
    slots: BTreeMap<Slot, Taken>,
    pub retired: Vec<Pin>,
    /// Layers that a checkpoint has taken the place of. Freeing one takes milliseconds.
    spent: Vec<Recent>,
    /// Merges swapped in so far, and how many of them the manifest records.
    merges: u64,
    recorded_merges: u64,
    /// How many of the oldest runs of each tree no tier may merge, as a merge across tiers has the last of them.
    reserved: [usize; 2],
    /// A survey whose merge has yet to start.
    surveyed: Option<Surveyed>,
    /// Whether the disk is nearly full. Merges then wait, unless they free space.
    is_short_of_room: bool,
    /// Set if it has written a checkpoint lately.
    busy_until: Option<Uptime>,
    /// The size of the filters of all runs whose terms have gone into the present [`AllTerms`].
    gathered_bytes: u64,
    holds_checkpoints: bool,
    outlining: Outlining,
}

/// Whether checkpoints make [outlines](super::objects).
#[derive(Default)]
struct Outlining {
    is_allowed: bool,
    /// Whether there may be some to make, even with no change to write.
    is_due: bool,
    /// The last checkpoint found no room, so the next try does without them.
    is_put_off: bool,
}

enum Work {
    Unpack(Vec<Recent>),
    Free(Vec<Recent>),
    Delete(Vec<Pin>),
    Flush(Box<Flush>, u64),
    Survey(Survey),
    Merge(Merge),
    Terms(Arc<AllTerms>, Vec<Arc<Run>>),
}

enum Outcome {
    Finished(Result<(), Fault>),
    /// With the files still to delete.
    Deleted(Vec<Pin>, Result<(), Fault>),
    /// With the count of merges that it records, and the state that it began from. A job that fails may
    /// have put its manifest in place all the same, so those files stay pinned until the store has heard.
    Flushed(Result<Box<Flushed>, Fault>, u64, Stored),
    Surveyed(Result<Surveyed, Fault>),
    Merged(Merge, Result<Option<Arc<Run>>, Fault>),
}

/// Disk work that may run on any thread. Its outcome goes to [`Store::finish`].
pub struct StoreJob {
    context: Arc<Context>,
    slot: Slot,
    work: Work,
}

/// The outcome of a [`StoreJob`].
pub struct StoreDone {
    context: Arc<Context>,
    slot: Slot,
    outcome: Outcome,
}

impl StoreJob {
    /// Whether it goes through more than a few checkpoints' runs. That takes long, and nothing waits for it.
    pub fn is_long(&self) -> bool {
        matches!(self.work, Work::Survey(_) | Work::Terms(..) | Work::Merge(Merge { tier: 1.., .. }))
    }

    /// Does the work, blocking.
    pub fn run(self) -> StoreDone {
        let Self { context, slot, work } = self;
        let outcome = match work {
            Work::Unpack(layers) => {
                tracing::debug!(rare = "unpacked_later");
                layers.iter().for_each(|layer| layer.unpack_all(&context.files));
                Outcome::Finished(Ok(()))
            }
            Work::Free(layers) => {
                layers.into_iter().for_each(|layer| layer.free(&context.files));
                Outcome::Finished(Ok(()))
            }
            Work::Delete(mut files) => {
                context.cache.forget(&files);
                let result = files.iter().try_for_each(|file| context.files.remove(file));
                files.retain(|_| result.is_err());
                Outcome::Deleted(files, result)
            }
            Work::Flush(flush, merges) => {
                let pinned = flush.base.clone();
                Outcome::Flushed(flush.run(&context).map(Box::new), merges, pinned)
            }
            Work::Survey(survey) => Outcome::Surveyed(survey.run(&context)),
            Work::Merge(merge) => {
                let output = merge.run(&context);
                Outcome::Merged(merge, output)
            }
            Work::Terms(all_terms, runs) => Outcome::Finished(all_terms.complete(&context, &runs)),
        };
        StoreDone { context, slot, outcome }
    }
}

impl StoreDone {
    /// Whether the store can do without it, if it has failed.
    pub fn is_optional(&self) -> bool {
        self.slot.is_optional()
    }
}

impl fmt::Debug for StoreJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StoreJob").field(&self.slot).finish()
    }
}

impl fmt::Debug for StoreDone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StoreDone").field(&self.slot).finish()
    }
}

impl Store {
    /// The next job that is due. Several may be out at once.
    pub fn poll_job(&mut self) -> Option<StoreJob> {
        // Nobody knows which manifest the disk holds now, so no file may be touched.
        if self.schedule.slots.get(&Slot::Flush) == Some(&Taken::Failed) {
            return None;
        }
        let (slot, work) = self
            .due_unpack()
            .or_else(|| self.due_free())
            .or_else(|| self.due_delete())
            .or_else(|| self.due_terms())
            .or_else(|| self.due_flush())
            .or_else(|| self.due_merge())?;
        self.schedule.slots.insert(slot, Taken::Running);
        Some(StoreJob { context: self.view.context.clone(), slot, work })
    }

    /// Takes in a job's outcome. After [`Fault::DiskFull`] the job is offered again; after any other, not.
    pub fn finish(&mut self, done: StoreDone) -> Result<(), Fault> {
        assert!(Arc::ptr_eq(&done.context, &self.view.context), "a job outlived the store that made it");
        let result = match done.outcome {
            Outcome::Finished(result) => result,
            Outcome::Deleted(left, result) => {
                self.schedule.retired.extend(left);
                result
            }
            Outcome::Flushed(result, merges, _pinned) => {
                self.schedule.outlining.is_put_off = result.is_err();
                result.map(|flushed| self.adopt_checkpoint(*flushed, merges))
            }
            Outcome::Surveyed(result) => result.map(|surveyed| match surveyed.runs.is_empty() {
                true => self.end_purge(&surveyed),
                false => self.schedule.surveyed = Some(surveyed),
            }),
            Outcome::Merged(merge, result) => {
                if !matches!(merge.purpose, Purpose::Tier) {
                    self.schedule.reserved[merge.tree as usize] = 0;
                }
                result.map(|output| self.adopt_merge(&merge, output))
            }
        };
        match result {
            Ok(()) | Err(Fault::DiskFull { .. }) => self.schedule.slots.remove(&done.slot),
            Err(_) => self.schedule.slots.insert(done.slot, Taken::Failed),
        };
        result
    }

    /// Holds merges back while the disk is nearly full.
    pub fn set_short_of_room(&mut self, is_short: bool) {
        self.schedule.outlining.is_due |= is_short && !self.schedule.is_short_of_room;
        self.schedule.is_short_of_room = is_short;
    }

    /// Lets checkpoints drop the events that the object store has, or stops them.
    pub(crate) fn allow_outlines(&mut self, is_allowed: bool) {
        let outlining = &mut self.schedule.outlining;
        outlining.is_due |= is_allowed && !outlining.is_allowed;
        outlining.is_allowed = is_allowed;
    }

    /// The events that it keeps whole once the object store has them: none, on a disk that is nearly full.
    pub(crate) fn most_local_bytes(&self) -> u64 {
        if self.schedule.is_short_of_room { 0 } else { self.view.context.limits.local_bytes }
    }

    /// Offers again the optional jobs that have met damage.
    pub fn retry_jobs(&mut self) {
        self.schedule.slots.retain(|slot, taken| *taken == Taken::Running || !slot.is_optional());
    }

    /// Has the manifest written again, if `file` is that.
    pub fn rewrite(&mut self, file: &str) -> bool {
        self.schedule.merges += u64::from(file == MANIFEST);
        file == MANIFEST
    }

    /// Holds checkpoints back, so that no segment grows, or lets them go on. False while one is being written.
    pub fn hold_checkpoints(&mut self, hold: bool) -> bool {
        self.schedule.holds_checkpoints = hold;
        self.is_free(Slot::Flush)
    }

    /// Jobs handed out and not yet finished.
    pub fn jobs_running(&self) -> usize {
        self.schedule.slots.values().filter(|&&taken| taken == Taken::Running).count()
    }

    fn is_free(&self, slot: Slot) -> bool {
        !self.schedule.slots.contains_key(&slot)
    }

    pub(super) fn is_deleting(&self) -> bool {
        !self.is_free(Slot::Delete)
    }

    fn due_unpack(&self) -> Option<(Slot, Work)> {
        let is_due = self.is_free(Slot::Unpack) && self.view.has_any_queued();
        is_due.then(|| (Slot::Unpack, Work::Unpack(self.view.recent().rev().cloned().collect())))
    }

    fn due_free(&mut self) -> Option<(Slot, Work)> {
        if !self.is_free(Slot::Free) {
            return None;
        }
        let layers: Vec<_> = self.schedule.spent.extract_if(.., |layer| layer.is_unused()).collect();
        (!layers.is_empty()).then_some((Slot::Free, Work::Free(layers)))
    }

    fn due_delete(&mut self) -> Option<(Slot, Work)> {
        if !self.is_free(Slot::Delete) {
            return None;
        }
        let files: Vec<_> = self.schedule.retired.extract_if(.., |pin| Arc::strong_count(pin) == 1).collect();
        (!files.is_empty()).then_some((Slot::Delete, Work::Delete(files)))
    }

    fn due_flush(&mut self) -> Option<(Slot, Work)> {
        let Schedule { merges, recorded_merges, holds_checkpoints, is_short_of_room, .. } = self.schedule;
        if holds_checkpoints || !self.is_free(Slot::Flush) {
            return None;
        }
        let Outlining { is_allowed, is_due, is_put_off } = self.schedule.outlining;
        let most_local_bytes = (is_allowed && !is_put_off).then(|| self.most_local_bytes());
        let is_purging = !is_short_of_room && !self.view.stored.purges.segments.is_empty();
        if !self.is_flushing() && (is_purging || is_due && most_local_bytes.is_some()) {
            let unchanged = Frozen::unchanged(&self.view.stored, [self.next_run, self.next_run + 1]);
            Arc::make_mut(&mut self.view.frozen).push(unchanged);
            self.next_run += 2;
        }
        self.schedule.outlining.is_due &= most_local_bytes.is_none();
        (self.is_flushing() || merges != recorded_merges).then(|| {
            let (base, frozen) = ((*self.view.stored).clone(), self.view.frozen.first().cloned());
            (
                Slot::Flush,
                Work::Flush(
                    Box::new(Flush { base, frozen, may_rewrite: !is_short_of_room, most_local_bytes }),
                    merges,
                ),
            )
        })
    }

    fn adopt_checkpoint(&mut self, flushed: Flushed, merges: u64) {
        if let Some(new_runs) = flushed.new_runs {
            // Merges may have finished meanwhile, so the present runs stay, not those the job started from.
            let stored = Arc::make_mut(&mut self.view.stored);
            let present = mem::replace(stored, flushed.stored);
            (stored.runs, stored.shed.merged) = (present.runs, present.shed.merged);
            stored.shed.outlined_merged = present.shed.outlined_merged;
            let is_due = |request: &(_, _)| {
                request.0 >= present.purges.wanted || present.purges.rows.contains(request)
            };
            stored.purges.rows.retain(is_due);
            self.schedule.gathered_bytes +=
                new_runs[Tree::Index as usize].as_ref().map_or(0, |run| run.filter_bytes);
            for (runs, new) in stored.runs.iter_mut().zip(new_runs) {
                runs.extend(new);
            }
            self.schedule.spent.push(Arc::make_mut(&mut self.view.frozen).remove(0).recent);
        }
        self.schedule.outlining.is_due |= flushed.can_outline;
        self.checkpoint = flushed.checkpoint;
        self.schedule.recorded_merges = merges;
        self.schedule.retired.extend(flushed.dropped);
    }
}
